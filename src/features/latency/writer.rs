//! The projection of timings into Redis.

use std::collections::{BTreeMap, VecDeque};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use chrono::NaiveDate;
use foldhash::HashMap;
use indexmap::IndexMap;

use super::event::Timing;
use super::histogram::Recorder;
use super::segment::{ID_BYTES, Segment};
use super::settings::LatencySettings;
use super::{days, rules};
use crate::calendar::{Moment, Period};
use crate::decode::Fields;
use crate::pipeline::periods::{Layout, PeriodStore};
use crate::pipeline::{Outcome, Projection};
use crate::stores::StoreResult;
use crate::stores::checkpoint::{Checkpoints, Commit, Move};
use crate::stores::redis::{Call, Script, expiry_arg};

static COMMIT: LazyLock<Script> = LazyLock::new(|| Script::new("", include_str!("commit.lua")));
static COMPACT: LazyLock<Script> = LazyLock::new(|| Script::new("allow-oom", include_str!("compact.lua")));

const MAX_TIMINGS: usize = 200_000;
/// Roughly the microseconds that a batch costs Redis: each sample is one, a route less, a day more.
const MAX_COST: usize = 10_000;
/// A day is compacted at this many segments, at about this many bytes of them, or once it is quiet.
const COMPACT_AT: (usize, usize, Duration) = (64, 1 << 20, Duration::from_secs(2));

#[derive(Default)]
struct Day {
    routes: IndexMap<String, Recorder, foldhash::fast::RandomState>,
    slots: HashMap<i64, Recorder>,
    samples: VecDeque<u64>,
}

pub struct Writer {
    store: PeriodStore,
    layout: Layout,
    settings: LatencySettings,
    days: BTreeMap<NaiveDate, Day>,
    timings: usize,
    cost: usize,
    route: String,
    /// The latest timing's minute, day and expiry, which the next one mostly shares.
    minute: (i64, NaiveDate, Moment),
    /// Days with more than one segment, and when this writer last added one.
    uncompacted: BTreeMap<NaiveDate, Instant>,
}

impl Writer {
    pub fn new(store: PeriodStore, settings: &LatencySettings) -> Self {
        let (days, timings, cost, route, minute, uncompacted) = Default::default();
        Self {
            layout: store.new_layout(),
            store,
            settings: settings.clone(),
            days,
            timings,
            cost,
            route,
            minute,
            uncompacted,
        }
    }

    fn expiry(&self, day: NaiveDate) -> Moment {
        self.layout.retention.expiry(&self.store.calendar, Period::day(day))
    }

    /// Under the name in `self.route`.
    fn add(&mut self, date: NaiveDate, slot: i64, timing: &Timing<'_>) {
        let is_error = timing.status.is_some_and(|status| status >= 500);
        let day = self.days.entry(date).or_insert_with(|| {
            self.cost += 50;
            Day::default()
        });
        let at = day.routes.get_index_of(&self.route).unwrap_or_else(|| {
            self.cost += self.route.len() / 256 + day.routes.len() % 2;
            day.routes.insert_full(self.route.clone(), Recorder::default()).0
        });
        day.routes[at].add(timing.micros, is_error);
        day.slots.entry(slot).or_default().add(timing.micros, is_error);
        if day.samples.len() == self.settings.max_samples as usize {
            day.samples.pop_front();
        } else {
            self.cost += 1;
        }
        day.samples.push_back(timing.micros);
        self.timings += 1;
    }

    /// A failure costs only memory until the next try, so it stops nothing.
    async fn compact(&mut self, day: NaiveDate) {
        self.uncompacted.remove(&day);
        let keyspace = &self.store.keyspace;
        let compaction = async {
            let segments = days::read_segments(keyspace, day).await?;
            let sum = Segment::sum(&segments, self.settings.max_routes)?;
            if sum.is_truncated() {
                days::mark_truncated(keyspace, day).await?;
            }
            let [_, .., last] = segments.as_slice() else { return Ok(()) };
            let mut call = Call::default();
            call.key(keyspace.key(days::segments(day))).arg(segments.len()).arg(&last[..ID_BYTES]).arg(sum.encode());
            keyspace.run::<()>(&COMPACT, &call).await
        };
        if let Err(error) = compaction.await {
            tracing::debug!("latency: {day} is not compacted: {error}");
        }
    }

    /// Compacts the days to which this writer has added nothing for `quiet`.
    async fn compact_quiet(&mut self, quiet: Duration) -> StoreResult<()> {
        while let Some((&day, _)) = self.uncompacted.iter().find(|(_, written)| written.elapsed() >= quiet) {
            self.compact(day).await;
        }
        Ok(())
    }
}

#[async_trait]
impl Projection for Writer {
    async fn open(&mut self) -> StoreResult<()> {
        self.clear();
        (self.layout, self.minute) = (self.store.open().await?, Default::default());
        Ok(())
    }

    fn fold(&mut self, event: Fields<'_>) -> Result<Outcome, String> {
        let timing = Timing::read(event)?;
        if !rules::is_measured(&timing, &self.settings) {
            return Ok(Outcome::Ignored);
        }
        let minute = timing.occurred_at.seconds() / 60;
        if minute != self.minute.0 {
            let day = self.store.calendar.day_of(timing.occurred_at);
            self.minute = (minute, day, if day == self.minute.1 { self.minute.2 } else { self.expiry(day) });
        }
        let (_, day, expiry) = self.minute;
        if expiry <= event.now {
            return Ok(Outcome::Expired);
        }
        self.route.clear();
        rules::write_route(&timing, &self.settings.routes, &mut self.route);
        self.add(day, minute / 5 * 300, &timing);
        Ok(Outcome::Applied(Some(day)))
    }

    fn is_full(&self) -> bool {
        self.timings >= MAX_TIMINGS || self.cost >= MAX_COST
    }

    fn clear(&mut self) {
        self.days.clear();
        (self.timings, self.cost) = (0, 0);
    }

    async fn checkpoints(&mut self) -> StoreResult<Checkpoints> {
        self.store.checkpoints().await
    }

    async fn commit(&mut self, moves: &[Move]) -> StoreResult<Commit> {
        if self.days.is_empty() && moves.is_empty() {
            return Ok(Commit::Done);
        }
        let (mut call, keyspace) = (self.store.committing(&self.layout, moves), &self.store.keyspace);
        call.arg(self.settings.max_samples).arg(self.days.len());
        let mut sizes: Vec<(NaiveDate, usize, bool)> = Vec::new();
        for (date, day) in &mut self.days {
            let segment = Segment {
                routes: day.routes.iter_mut().map(|(route, recorder)| (route.clone(), recorder.histogram())).collect(),
                slots: day.slots.iter_mut().map(|(slot, recorder)| (*slot, recorder.histogram())).collect(),
            };
            let (segment, period) = (segment.encode(), Period::day(*date));
            sizes.push((*date, segment.len(), day.routes.len() > self.settings.max_routes as usize));
            call.key(keyspace.key(days::segments(*date))).key(keyspace.key(days::samples(*date)));
            call.arg(period.to_string()).arg(expiry_arg(self.layout.retention.expiry(&self.store.calendar, period)));
            call.arg(segment).arg(day.samples.len());
            for micros in &day.samples {
                call.arg(*micros as f64 / 1000.0);
            }
        }
        let (reply, lengths): (String, Vec<usize>) = keyspace.run(&COMMIT, &call).await?;
        let commit = Commit::from_reply(&reply)?;
        if commit == Commit::Done {
            self.clear();
        }
        // Compaction is also what notices that a day has too many routes.
        for ((date, size, _), length) in
            sizes.into_iter().zip(lengths).filter(|((.., has_many), length)| *has_many || *length > 1)
        {
            self.uncompacted.insert(date, Instant::now());
            if length >= COMPACT_AT.0 || length * size >= COMPACT_AT.1 {
                self.compact(date).await;
            }
        }
        Ok(commit)
    }

    async fn tick(&mut self) -> StoreResult<()> {
        self.compact_quiet(COMPACT_AT.2).await
    }

    async fn finish(&mut self) -> StoreResult<()> {
        self.compact_quiet(Duration::ZERO).await
    }

    async fn mark_gap(&mut self, until: Moment) -> StoreResult<()> {
        self.store.mark_gap(until).await
    }
}
