//! `GET /api/v1/admin/latency/objectives`

use std::sync::Arc;

use axum::extract::State;
use axum::http::Uri;
use chrono::{DateTime, FixedOffset};
use serde::Serialize;
use utoipa::ToSchema;

use super::chunk::{Chunk, NO_NAME_LIMIT, SLOT, slot_start};
use super::days;
use super::figures::Measured;
use super::histogram::Histogram;
use super::objective::{CHECKED_SLOT, Counts, Objective};
use super::reader::{Reader, run_blocking};
use super::selection::{Selection, mark_before};
use crate::calendar::{Calendar, Moment, Period};
use crate::stores::StoreResult;
use crate::web::{Answer, Problem};

/// No burn rate looks this far back from the window's end.
const BURN_RATE_HORIZON: i64 = 7 * Moment::HOUR;

/// An objective's counts in its window, which ends with the current five minutes.
pub struct Attainment<'a> {
    pub name: &'a str,
    pub objective: &'a Objective,
    window: Selection,
    /// In order of time. The slots before [`BURN_RATE_HORIZON`] are merged into the first.
    slots: Vec<SlotCounts>,
    pub is_complete: bool,
}

struct SlotCounts {
    start: Moment,
    counts: Counts,
}

/// The bad requests that are allowed and that were seen, as whole numbers of tiny parts of a request. Floating point
/// would not do: 1 − 0.99 is not 0.01 in binary, and a budget that is just met must have exactly 0 left.
struct Budget {
    allowed: i128,
    used: i128,
}

impl Budget {
    const PARTS_PER_REQUEST: i128 = 1_000_000_000_000;
}

impl Attainment<'_> {
    /// `sum` is the sum of the day's list of objectives. `timing_count` is the number of all the day's timings.
    fn add_day(&mut self, day_start: Moment, sum: &Chunk, timing_count: u64) {
        let mut checked_count = 0;
        for cell in sum.cells_of(&self.objective.digest()) {
            if cell.slot == CHECKED_SLOT {
                checked_count = cell.histogram.count;
                continue;
            }
            let start = slot_start(day_start, cell.slot);
            if self.window.has_time(start) {
                let Histogram { count, errors, is_estimated, .. } = cell.histogram;
                self.add_slot(start, Counts { total: count, bad: errors, is_estimated });
            }
        }
        self.is_complete &= checked_count == timing_count;
    }

    fn add_slot(&mut self, start: Moment, counts: Counts) {
        let is_before_horizon = start.0 < self.window.to.0 - BURN_RATE_HORIZON;
        if is_before_horizon && let Some(first) = self.slots.first_mut() {
            first.counts.absorb(counts);
            return;
        }
        self.slots.push(SlotCounts { start, counts });
    }

    fn counts_since(&self, time: Moment) -> Counts {
        let mut sum = Counts::default();
        for slot in self.slots.iter().filter(|slot| slot.start >= time) {
            sum.absorb(slot.counts);
        }
        sum
    }

    /// The counts of the whole window.
    pub fn counts(&self) -> Counts {
        self.counts_since(self.window.from)
    }

    /// `None` if there was no request since `time`.
    fn budget_since(&self, time: Moment) -> Option<Budget> {
        let Counts { total, bad, .. } = self.counts_since(time);
        if total == 0 {
            return None;
        }
        let allowed_share = 1.0 - self.objective.target;
        let allowed_per_request = (allowed_share * Budget::PARTS_PER_REQUEST as f64).round().max(1.0) as i128;
        Some(Budget {
            allowed: allowed_per_request * i128::from(total),
            used: Budget::PARTS_PER_REQUEST * i128::from(bad),
        })
    }

    /// The share of the requests that are good.
    pub fn ratio(&self) -> Option<f64> {
        let counts = self.counts();
        if counts.total == 0 {
            return None;
        }
        Some(counts.good() as f64 / counts.total as f64)
    }

    pub fn budget_left(&self) -> Option<f64> {
        let Budget { allowed, used } = self.budget_since(self.window.from)?;
        Some((allowed - used) as f64 / allowed as f64)
    }

    /// The burn rate over the current five minutes and the `minutes` before them.
    pub fn burn_rate(&self, minutes: i64) -> Option<f64> {
        let since = Moment(self.window.to.0 - SLOT - minutes * 60 * Moment::SECOND);
        let Budget { allowed, used } = self.budget_since(since)?;
        Some(used as f64 / allowed as f64)
    }
}

pub async fn read_attainments(reader: &Reader) -> StoreResult<Vec<Attainment<'_>>> {
    let calendar = &reader.calendar;
    let settings = &reader.settings;
    let coverage = reader.coverage().await?;
    let to = Moment(mark_before(calendar.now()).0 + SLOT);

    let mut attainments = Vec::new();
    for (name, objective) in &settings.objectives {
        let window_days = objective.window_days(settings.retention_days);
        let from = Moment(to.0 - i64::from(window_days) * Moment::DAY);
        let first_day = Period::day(calendar.day_of(from));
        let is_complete = coverage.is_complete(first_day, Period::day(calendar.today()), calendar);
        let window = Selection::between(from, to);
        attainments.push(Attainment { name, objective, window, slots: Vec::new(), is_complete });
    }
    let Some(earliest) = attainments.iter().map(|attainment| attainment.window.from).min() else {
        return Ok(attainments);
    };

    let _permit = reader.short_reads.acquire().await;
    for day in Selection::between(earliest, to).days(calendar) {
        let stored = days::read_day_with_objectives(&reader.keyspace, day).await?;
        let timing_count = stored.timing_count();
        let chunks = stored.objectives;
        let sum = run_blocking(move || Chunk::sum(&chunks, NO_NAME_LIMIT)).await?;

        let day_start = calendar.start_of(day, 0);
        let day_end = calendar.start_of(day, 1);
        for attainment in &mut attainments {
            if attainment.window.from < day_end {
                attainment.add_day(day_start, &sum, timing_count);
            }
        }
    }
    Ok(attainments)
}

/// The three shares are null while there is no request.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct ObjectiveFigures<'a> {
    name: &'a str,
    /// Null if the objective covers all services.
    service: Option<&'a str>,
    /// Null if the objective covers all routes.
    route: Option<&'a str>,
    /// A good request takes at most this long, and is no error.
    under_ms: f64,
    window_days: u32,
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
    /// Some of the requests were counted from sampled spans.
    estimated: bool,
}

impl<'a> ObjectiveFigures<'a> {
    fn of(attainment: &Attainment<'a>, calendar: &Calendar) -> Self {
        let counts = attainment.counts();
        let since = if attainment.is_complete {
            Some(attainment.window.from)
        } else {
            attainment.slots.first().map(|slot| slot.start)
        };
        Self {
            name: attainment.name,
            service: attainment.objective.service.as_deref(),
            route: attainment.objective.route.as_deref(),
            under_ms: attainment.objective.under_ms,
            window_days: (attainment.window.micros() / Moment::DAY) as u32,
            total: counts.total,
            good: counts.good(),
            ratio: attainment.ratio(),
            target: attainment.objective.target,
            budget_left: attainment.budget_left(),
            burn_rate1h: attainment.burn_rate(60),
            since: since.map(|time| calendar.local(time)),
            complete: attainment.is_complete,
            estimated: counts.is_estimated,
        }
    }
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
    reader.answer(uri, list_objectives).await
}

async fn list_objectives(reader: Arc<Reader>, _: Uri) -> Result<Answer, Problem> {
    let attainments = reader.unless_down(read_attainments(&reader).await)?;
    let is_available = attainments.is_some();
    let objectives: Vec<ObjectiveFigures<'_>> =
        attainments.iter().flatten().map(|attainment| ObjectiveFigures::of(attainment, &reader.calendar)).collect();

    let state = Measured::new(is_available, objectives.is_empty());
    let stale = is_available && reader.liveness.is_stale().await;
    Ok(Answer::private(&LatencyObjectives { state, stale, objectives }))
}
