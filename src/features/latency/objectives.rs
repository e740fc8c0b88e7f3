//! `GET /api/v1/admin/latency/objectives`

use std::sync::Arc;

use axum::extract::State;
use axum::http::Uri;
use chrono::{DateTime, FixedOffset};
use serde::Serialize;
use utoipa::ToSchema;

use super::chunk::{Cell, Chunk, SLOT};
use super::days;
use super::figures::Measured;
use super::objective::{LOOKED_AT, Objective};
use super::reader::Reader;
use super::selection::{Selection, mark_before};
use crate::calendar::{Moment, Period};
use crate::stores::{StoreError, StoreResult};
use crate::web::{Answer, Problem};

/// An objective's counts in its window, which ends with the current five minutes.
pub struct Attainment<'a> {
    pub name: &'a str,
    pub objective: &'a Objective,
    window: Selection,
    /// In order: each five minutes' start, requests and bad requests. Those that no burn rate reaches are one.
    slots: Vec<(Moment, u64, u64)>,
    pub is_complete: bool,
}

/// Bad requests, in whole parts of a request: 1 − 0.99 is not 0.01 in binary, and a budget that is just met must be 0.
struct Budget {
    allowed: i128,
    used: i128,
}

impl Budget {
    const PARTS: i128 = 1_000_000_000_000;
}

impl Attainment<'_> {
    fn add(&mut self, start: Moment, count: u64, bad: u64) {
        match self.slots.first_mut().filter(|_| start.0 < self.window.to.0 - 7 * Moment::HOUR) {
            Some(old) => *old = (old.0, old.1 + count, old.2 + bad),
            None => self.slots.push((start, count, bad)),
        }
    }

    /// The requests from that time on, and the bad ones.
    fn since(&self, time: Moment) -> (u64, u64) {
        self.slots
            .iter()
            .filter(|(start, ..)| *start >= time)
            .fold((0, 0), |sum, slot| (sum.0 + slot.1, sum.1 + slot.2))
    }

    /// All requests, and the good ones.
    pub fn counts(&self) -> (u64, u64) {
        let (total, bad) = self.since(self.window.from);
        (total, total - bad)
    }

    /// `None` without a request from that time on.
    fn budget(&self, since: Moment) -> Option<Budget> {
        let (total, bad) = self.since(since);
        let allowed_share = ((1.0 - self.objective.target) * Budget::PARTS as f64).round().max(1.0) as i128;
        (total > 0)
            .then(|| Budget { allowed: allowed_share * i128::from(total), used: Budget::PARTS * i128::from(bad) })
    }

    pub fn ratio(&self) -> Option<f64> {
        let (total, good) = self.counts();
        (total > 0).then(|| good as f64 / total as f64)
    }

    pub fn budget_left(&self) -> Option<f64> {
        let Budget { allowed, used } = self.budget(self.window.from)?;
        Some((allowed - used) as f64 / allowed as f64)
    }

    /// Over so many whole minutes before the current five, and those.
    pub fn burn_rate(&self, minutes: i64) -> Option<f64> {
        let Budget { allowed, used } = self.budget(Moment(self.window.to.0 - SLOT - minutes * 60 * Moment::SECOND))?;
        Some(used as f64 / allowed as f64)
    }
}

pub async fn attainments(reader: &Reader) -> StoreResult<Vec<Attainment<'_>>> {
    let calendar = &reader.calendar;
    let settings = &reader.settings;
    let coverage = reader.coverage().await?;
    let to = Moment(mark_before(calendar.now()).0 + SLOT);
    let mut all = Vec::from_iter(settings.objectives.iter().map(|(name, objective)| {
        let from = Moment(to.0 - i64::from(objective.window_days(settings.retention_days)) * Moment::DAY);
        let is_complete =
            coverage.is_whole(Period::day(calendar.day_of(from)), Period::day(calendar.today()), calendar);
        Attainment { name, objective, window: Selection::between(from, to), slots: Vec::new(), is_complete }
    }));
    let Some(from) = all.iter().map(|one| one.window.from).min() else { return Ok(all) };
    let _turn = reader.turns[0].acquire().await;
    for day in Selection::between(from, to).days(calendar) {
        let stored = days::read_day(&reader.keyspace, day, true).await?;
        let start = calendar.start_of(day, 0);
        let chunks = stored.objectives;
        let sum =
            tokio::task::spawn_blocking(move || Chunk::sum(chunks.iter().map(|bytes| Chunk::decode(bytes)), u32::MAX));
        let sum = sum.await.map_err(|error| StoreError::Transient(error.to_string()))??;
        for one in all.iter_mut().filter(|one| one.window.from < calendar.start_of(day, 1)) {
            let digest = one.objective.digest();
            let mut looked_at = 0;
            let name = sum.names.iter().position(|name| *name == digest).unwrap_or(sum.names.len()) as u32;
            // A sum's cells are in the order of their names.
            let own = sum.cells[sum.cells.partition_point(|cell| cell.name < name)..].iter();
            for Cell { slot, histogram, .. } in own.take_while(|cell| cell.name == name) {
                match Moment(start.0 + i64::from(*slot) * SLOT) {
                    _ if *slot == LOOKED_AT => looked_at = histogram.count,
                    time if (one.window.from..to).contains(&time) => one.add(time, histogram.count, histogram.errors),
                    _ => {}
                }
            }
            one.is_complete &= looked_at == stored.services.values().sum::<u64>();
        }
    }
    Ok(all)
}

/// The three shares are null while there is no request.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct ObjectiveFigures<'a> {
    name: &'a str,
    total: u64,
    good: u64,
    ratio: Option<f64>,
    target: f64,
    budget_left: Option<f64>,
    burn_rate1h: Option<f64>,
    /// The window's start; if the counts are not complete, that of their first five minutes, or null.
    since: Option<DateTime<FixedOffset>>,
    /// False if some of the window's timings were stored without this objective, or are missing.
    complete: bool,
}

#[derive(Serialize, ToSchema)]
struct LatencyObjectives<'a> {
    state: Measured,
    /// The pipeline is stopped or stalled, so the latest timings may be missing.
    stale: bool,
    objectives: Vec<ObjectiveFigures<'a>>,
}

/// How the objectives stand
#[utoipa::path(get, path = "/api/v1/admin/latency/objectives", tag = "latency",
    responses((status = 200, description = "The objectives, by name", body = LatencyObjectives)))]
pub async fn latency_objectives(State(reader): State<Arc<Reader>>, uri: Uri) -> Result<Answer, Problem> {
    reader.answer(uri, list).await
}

async fn list(reader: Arc<Reader>, _: Uri) -> Result<Answer, Problem> {
    let all = reader.unless_down(attainments(&reader).await)?;
    let objectives = Vec::from_iter(all.iter().flatten().map(|one| {
        let since = if one.is_complete { Some(one.window.from) } else { one.slots.first().map(|(start, ..)| *start) };
        let (total, good) = one.counts();
        ObjectiveFigures {
            name: one.name,
            total,
            good,
            ratio: one.ratio(),
            target: one.objective.target,
            budget_left: one.budget_left(),
            burn_rate1h: one.burn_rate(60),
            since: since.map(|time| reader.calendar.local(time)),
            complete: one.is_complete,
        }
    }));
    let state = Measured::new(all.is_some(), objectives.is_empty());
    let stale = all.is_some() && reader.liveness.is_stale().await;
    Ok(Answer::private(&LatencyObjectives { state, stale, objectives }))
}
