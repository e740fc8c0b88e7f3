//! The projection of timings into Redis. A batch that touches more keys than one script should is written in
//! steps: its commit stores the later ones, and any process can then write those.

use std::ops::Range;
use std::sync::LazyLock;

use async_trait::async_trait;
use chrono::NaiveDate;

use super::batch::{Batch, IdHash, Part};
use super::chunk::{ID_BYTES, SLOT, after_id, with_id};
use super::compaction::Compactor;
use super::event::Timing;
use super::keys::{self, List, NO_SERVICE, OTHER};
use super::settings::LatencySettings;
use super::{days, rules};
use crate::calendar::{Moment, Period};
use crate::decode::Fields;
use crate::metrics::METRICS;
use crate::pipeline::periods::{Layout, PeriodStore};
use crate::pipeline::{Outcome, Place, Projection, When};
use crate::stores::StoreResult;
use crate::stores::checkpoint::{Checkpoints, Commit, CompareAndSet};
use crate::stores::redis::{Script, expiry_arg};

static COMMIT: LazyLock<Script> = LazyLock::new(|| Script::new("", include_str!("commit.lua")));

/// Roughly the microseconds that a step costs Redis.
const MAX_COST: usize = 8000;

fn cost(part: &Part) -> usize {
    15 + part.samples.len() + part.chunks.iter().map(|(_, chunk)| 10 + chunk.len() / 400).sum::<usize>()
}

/// The day that the latest timing fell in, which the next one mostly shares.
#[derive(Default)]
struct Day {
    span: Range<i64>,
    date: NaiveDate,
    expiry: Moment,
}

enum Step<'a> {
    /// With the steps that are left pending.
    Commit(&'a [CompareAndSet], &'a [Vec<u8>]),
    Pending(&'a [u8]),
}

enum Written {
    As(Commit),
    /// Nothing, since Redis has the ids at these places.
    Known(Vec<usize>),
}

pub struct Writer {
    store: PeriodStore,
    layout: Layout,
    settings: LatencySettings,
    batch: Batch,
    /// Of the batch's timings with ids.
    latest_sent: Moment,
    day: Day,
    route: String,
    compactor: Compactor,
    may_have_pending: bool,
}

impl Writer {
    pub fn new(store: PeriodStore, layout: Layout, settings: &LatencySettings) -> Self {
        let (batch, latest_sent, day, route, may_have_pending) = Default::default();
        let compactor = Compactor::new(&store.keyspace, settings.max_routes);
        let settings = settings.clone();
        Self { store, layout, settings, batch, latest_sent, day, route, compactor, may_have_pending }
    }

    fn expiry(&self, period: Period) -> Moment {
        self.layout.retention.expiry(&self.store.calendar, period)
    }

    fn id_hash(&self, id: &str, service: &str, time: Moment) -> IdHash {
        // What was remembered of a day before it expired must not keep it from being filled again.
        let has_expired = self.layout.expired_before.is_some_and(|day| self.day.date < day);
        let seed = if has_expired { self.layout.generation.into() } else { 0 };
        let whole = [id.as_bytes(), service.as_bytes(), self.route.as_bytes(), &time.0.to_be_bytes()].join(&0);
        let [hash @ .., _, _, _, _] = xxhash_rust::xxh3::xxh3_128_with_seed(&whole, seed).to_be_bytes();
        hash
    }

    fn steps(&self) -> Vec<Vec<Part>> {
        let now = self.store.calendar.now();
        let mut steps = vec![Vec::new()];
        let mut sum = 2 * self.batch.ids.len().min(MAX_COST / 4);
        for part in self.batch.parts(&self.settings, |day| self.expiry(List::Detail(0).period(day)) > now) {
            sum += cost(&part);
            match steps.last_mut() {
                Some(step) if sum <= MAX_COST || step.is_empty() => step.push(part),
                _ => {
                    sum = cost(&part);
                    steps.push(vec![part]);
                }
            }
        }
        steps
    }

    async fn run(&self, step: &Step<'_>, parts: &[Part]) -> StoreResult<(String, Vec<usize>, bool)> {
        let keyspace = &self.store.keyspace;
        let settings = &self.settings;
        let (updates, later, id, ids): (_, _, &[u8], _) = match step {
            Step::Commit(updates, later) => {
                (*updates, *later, b"", Vec::from_iter(self.batch.ids.keys().map(|id| &id[..])))
            }
            Step::Pending(id) => (&[][..], &[][..], id, Vec::new()),
        };
        let mut call = self.store.committing(&self.layout, updates);
        for name in [keys::PENDING].into_iter().chain(keys::IDS) {
            call.key(keyspace.key(name));
        }
        call.arg(id).arg(settings.max_samples).arg(settings.max_services).arg(settings.max_ids);
        call.arg(settings.dedupe_window.as_secs()).arg(self.latest_sent.seconds());
        call.arg(ids.len()).arg(ids).arg(later.len()).arg(later).arg(parts.len());
        for part in parts {
            let day = Period::day(part.day);
            call.key(keyspace.key(keys::services(part.day))).key(keyspace.key(keys::samples(part.day)));
            call.arg(day.to_string()).arg(expiry_arg(self.expiry(day))).arg(&part.service).arg(part.count);
            call.arg(part.samples.len()).arg(Vec::from_iter(part.samples.iter().map(|micros| *micros as f64 / 1000.0)));
            call.arg(part.chunks.len());
            for (list, chunk) in &part.chunks {
                let period = list.period(part.day);
                call.key(keyspace.key(list.name(part.day, &part.service)));
                call.arg(period.to_string()).arg(expiry_arg(self.expiry(period))).arg(&chunk[..]);
            }
        }
        keyspace.run(&COMMIT, &call).await
    }

    async fn write(&mut self, step: Step<'_>, mut parts: Vec<Part>) -> StoreResult<Written> {
        let (reply, numbers, has_forgotten) = loop {
            match self.run(&step, &parts).await? {
                (reply, left_out, _) if reply == "full" => {
                    parts
                        .iter_mut()
                        .zip(0..)
                        .filter(|(_, at)| left_out.contains(at))
                        .for_each(|(part, _)| part.service = OTHER.into());
                }
                (reply, known, _) if reply == "known" => return Ok(Written::Known(known)),
                other => break other,
            }
        };
        let commit = Commit::from_reply(&reply)?;
        if commit == Commit::Done {
            self.compactor.note(&parts, &numbers);
            for part in parts.iter().filter(|part| part.service == OTHER) {
                days::mark_truncated(&self.store.keyspace, part.day, "max_services").await.ok();
            }
        }
        if has_forgotten {
            METRICS.ids_forgotten.inc();
            tracing::warn!(
                "latency: ids were forgotten before dedupe_window allows, so a repeat may count twice; raise latency.max_ids"
            );
        }
        Ok(Written::As(commit))
    }

    /// Returns once no step is pending, or the layout has changed.
    pub async fn write_pending(&mut self) -> StoreResult<()> {
        let first = redis::cmd("LINDEX").arg(self.store.keyspace.key(keys::PENDING)).arg(0).to_owned();
        let mut refused: Option<Vec<u8>> = None;
        while let Some(stored) = self.store.keyspace.redis.run::<Option<Vec<u8>>>(&first).await? {
            // Had another process written it, it would be gone.
            if refused.is_some_and(|refused| refused == stored) {
                break;
            }
            let parts: Vec<Part> = after_id(&stored)?;
            let written = self.write(Step::Pending(&stored[..ID_BYTES]), parts).await?;
            refused = (!matches!(written, Written::As(Commit::Done))).then_some(stored);
        }
        self.may_have_pending = false;
        Ok(())
    }
}

#[async_trait]
impl Projection for Writer {
    async fn open(&mut self) -> StoreResult<()> {
        self.clear();
        self.layout = self.store.open().await?;
        self.day = Day::default();
        self.write_pending().await
    }

    fn fold(&mut self, event: Fields<'_>, _: Place) -> Result<Outcome, String> {
        let timing = Timing::read(event)?;
        if !rules::is_measured(&timing, &self.settings) {
            return Ok(Outcome::Ignored);
        }
        let time = timing.occurred_at;
        let calendar = &self.store.calendar;
        if !self.day.span.contains(&time.0) {
            let date = calendar.day_of(time);
            let span = calendar.start_of(date, 0).0..calendar.start_of(date, 1).0;
            self.day = Day { span, date, expiry: self.expiry(Period::day(date)) };
        }
        if self.day.expiry <= event.now {
            return Ok(Outcome::Expired);
        }
        self.route.clear();
        rules::write_route(&timing, &self.settings.routes, &mut self.route);
        let service = timing.service.unwrap_or(NO_SERVICE);
        let is_new = timing.request_id.as_ref().is_none_or(|id| {
            self.latest_sent = self.latest_sent.max(event.sent_at().unwrap_or(time).min(event.now));
            self.batch.add_id(self.id_hash(id.as_str(), service, time))
        });
        if is_new {
            let slot = ((time.0 - self.day.span.start) / SLOT).clamp(0, 511) as u16;
            self.batch.add((self.day.date, slot), service, &self.route, (timing.micros, timing.is_error()));
        }
        Ok(Outcome::Applied(Some(When { time, day: self.day.date })))
    }

    fn is_full(&self) -> bool {
        self.batch.is_full(&self.settings)
    }

    fn clear(&mut self) {
        self.batch.clear();
    }

    async fn checkpoints(&mut self) -> StoreResult<Checkpoints> {
        self.store.checkpoints().await
    }

    async fn commit(&mut self, updates: &[CompareAndSet]) -> StoreResult<Commit> {
        if self.batch.is_empty() && updates.is_empty() {
            return Ok(Commit::Done);
        }
        // Steps that cannot be written must not pile up.
        if self.may_have_pending {
            self.write_pending().await?;
        }
        loop {
            let mut steps = self.steps().into_iter();
            let first = steps.next().unwrap_or_default();
            let later = Vec::from_iter(steps.map(|step| with_id(&step)));
            match self.write(Step::Commit(updates, &later), first).await? {
                Written::Known(places) => self.batch.drop_known(&places),
                Written::As(Commit::Done) => {
                    self.clear();
                    // The batch is committed whatever happens here; the next call meets the error again.
                    self.may_have_pending = !later.is_empty();
                    if self.may_have_pending {
                        self.write_pending().await.ok();
                    }
                    self.compactor.compact_grown().await;
                    return Ok(Commit::Done);
                }
                Written::As(refusal) => return Ok(refusal),
            }
        }
    }

    async fn tick(&mut self) -> StoreResult<()> {
        self.compactor.compact_waiting().await;
        Ok(())
    }

    async fn finish(&mut self) -> StoreResult<()> {
        if self.may_have_pending {
            self.write_pending().await?;
        }
        self.compactor.compact_all().await;
        Ok(())
    }

    async fn mark_gap(&mut self, until: Moment) -> StoreResult<()> {
        self.store.mark_gap(until).await
    }
}
