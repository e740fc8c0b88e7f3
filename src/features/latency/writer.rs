//! The projection of timings into Redis.

use std::collections::{BTreeMap, VecDeque};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use chrono::{Days, NaiveDate};
use foldhash::HashMap;
use indexmap::IndexMap;

use super::histogram::Recorder;
use super::segment::{ID_BYTES, Segment};
use super::{keys, rules};
use crate::calendar::{Calendar, Moment};
use crate::config::LatencySettings;
use crate::decode::{Event, Timing};
use crate::pipeline::{Outcome, Periods, Projection};
use crate::stores::StoreResult;
use crate::stores::checkpoint::{Checkpoints, Commit, Move};
use crate::stores::redis::{Call, Script, Space};

static COMMIT: LazyLock<Script> = LazyLock::new(|| Script::new("", include_str!("commit.lua")));
static COMPACT: LazyLock<Script> = LazyLock::new(|| Script::new("allow-oom", include_str!("compact.lua")));

const MAX_TIMINGS: usize = 200_000;
/// Roughly the microseconds that a batch costs Redis: each sample is one, a route less, a day more.
const MAX_COST: usize = 10_000;
/// A day is compacted at this many segments, at about this many bytes of them, or once it is quiet.
const COMPACT_AT: (usize, usize, Duration) = (64, 1 << 20, Duration::from_secs(2));

/// A timing that is to be counted.
#[derive(Clone, Copy)]
pub struct Request {
    pub day: NaiveDate,
    slot: i64,
    micros: u64,
    is_error: bool,
}

#[derive(Default)]
struct Day {
    routes: IndexMap<String, Recorder, foldhash::fast::RandomState>,
    slots: HashMap<i64, Recorder>,
    samples: VecDeque<u64>,
}

pub struct Writer {
    space: Space,
    calendar: Calendar,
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
    pub fn new(space: Space, calendar: Calendar, settings: &LatencySettings) -> Self {
        let (days, timings, cost, route, minute, uncompacted) = Default::default();
        Self { space, calendar, settings: settings.clone(), days, timings, cost, route, minute, uncompacted }
    }

    /// The request and its route, or how the timing ends instead.
    pub fn judge(&mut self, timing: &Timing<'_>, now: Moment) -> Result<(Request, &str), Outcome> {
        if !rules::is_measured(timing, &self.settings) {
            return Err(Outcome::Ignored);
        }
        let minute = timing.occurred_at.seconds() / 60;
        if minute != self.minute.0 {
            let day = self.calendar.day_of(timing.occurred_at);
            self.minute = (minute, day, if day == self.minute.1 { self.minute.2 } else { self.expiry(day) });
        }
        if self.minute.2 <= now {
            return Err(Outcome::Expired);
        }
        self.route.clear();
        rules::write_route(timing, &mut self.route);
        let is_error = timing.status.is_some_and(|status| status >= 500);
        Ok((Request { day: self.minute.1, slot: minute / 5 * 300, micros: timing.micros, is_error }, &self.route))
    }

    pub fn add(&mut self, request: Request, route: &str) {
        let day = self.days.entry(request.day).or_insert_with(|| {
            self.cost += 50;
            Day::default()
        });
        let at = day.routes.get_index_of(route).unwrap_or_else(|| {
            self.cost += route.len() / 256 + day.routes.len() % 2;
            day.routes.insert_full(route.into(), Recorder::default()).0
        });
        day.routes[at].add(request.micros, request.is_error);
        day.slots.entry(request.slot).or_default().add(request.micros, request.is_error);
        if day.samples.len() == self.settings.max_samples as usize {
            day.samples.pop_front();
        } else {
            self.cost += 1;
        }
        day.samples.push_back(request.micros);
        self.timings += 1;
    }

    /// Commits the batch with the moves in `call`, and keeps a file's fingerprints until a given time.
    pub async fn commit_with(&mut self, mut call: Call, fingerprints: Option<(String, Moment)>) -> StoreResult<Commit> {
        let oldest = self.calendar.today() - Days::new(u64::from(self.settings.retention_days) + 1);
        call.arg(self.settings.max_samples).arg(oldest.to_string()).arg(self.days.len());
        let mut sizes: Vec<(NaiveDate, usize)> = Vec::new();
        for (date, day) in &mut self.days {
            let segment = Segment {
                routes: day.routes.iter_mut().map(|(route, recorder)| (route.clone(), recorder.histogram())).collect(),
                slots: day.slots.iter_mut().map(|(slot, recorder)| (*slot, recorder.histogram())).collect(),
            };
            let segment = segment.encode();
            sizes.push((*date, segment.len()));
            for key in Self::keys(*date) {
                call.key(self.space.key(key));
            }
            let expiry = rules::expiry(&self.calendar, *date, &self.settings);
            call.arg(date.to_string()).arg(expiry.seconds()).arg(segment).arg(day.samples.len());
            for micros in &day.samples {
                call.arg(*micros as f64 / 1000.0);
            }
        }
        if let Some((key, expiry)) = fingerprints {
            call.key(key).arg(expiry.seconds());
        }
        let (reply, lengths): (String, Vec<usize>) = self.space.run(&COMMIT, &call).await?;
        let commit = Commit::from_reply(&reply)?;
        if commit == Commit::Done {
            self.clear();
        }
        for ((date, size), length) in sizes.into_iter().zip(lengths).filter(|(_, length)| *length > 1) {
            self.uncompacted.insert(date, Instant::now());
            if length >= COMPACT_AT.0 || length * size >= COMPACT_AT.1 {
                self.compact(date).await;
            }
        }
        Ok(commit)
    }

    async fn segments(&self, day: NaiveDate) -> StoreResult<Vec<Vec<u8>>> {
        self.space.redis.run(redis::cmd("LRANGE").arg(self.space.key(keys::segments(day))).arg(0).arg(-1)).await
    }

    /// A failure costs only memory until the next try, so it stops nothing.
    async fn compact(&mut self, day: NaiveDate) {
        self.uncompacted.remove(&day);
        let compaction = async {
            let segments = self.segments(day).await?;
            let sum = Segment::sum(&segments, self.settings.max_routes)?;
            let [_, .., last] = segments.as_slice() else { return Ok(()) };
            let mut call = Call::default();
            call.key(self.space.key(keys::segments(day))).arg(segments.len()).arg(&last[..ID_BYTES]).arg(sum.encode());
            self.space.run::<()>(&COMPACT, &call).await
        };
        if let Err(error) = compaction.await {
            tracing::debug!("latency: {day} is not compacted: {error}");
        }
    }

    /// Compacts the days to which this writer has added nothing for `quiet`.
    pub async fn compact_quiet(&mut self, quiet: Duration) {
        while let Some((&day, _)) = self.uncompacted.iter().find(|(_, written)| written.elapsed() >= quiet) {
            self.compact(day).await;
        }
    }
}

#[async_trait]
impl Projection for Writer {
    fn fold(&mut self, event: Event<'_>, now: Moment) -> Outcome {
        let Event::Timing(timing) = event else { return Outcome::Ignored };
        match self.judge(&timing, now) {
            Err(outcome) => outcome,
            Ok((request, _)) => {
                let route = std::mem::take(&mut self.route);
                self.add(request, &route);
                self.route = route;
                Outcome::Applied
            }
        }
    }

    fn is_full(&self) -> bool {
        self.timings >= MAX_TIMINGS || self.cost >= MAX_COST
    }

    fn clear(&mut self) {
        self.days.clear();
        (self.timings, self.cost) = (0, 0);
    }

    async fn checkpoints(&mut self) -> StoreResult<Checkpoints> {
        self.space.checkpoints(&self.space.key("checkpoints")).await
    }

    async fn commit(&mut self, moves: &[Move]) -> StoreResult<Commit> {
        if self.days.is_empty() && moves.is_empty() {
            return Ok(Commit::Done);
        }
        self.commit_with(self.space.moving(moves), None).await
    }

    async fn tick(&mut self) -> StoreResult<()> {
        self.compact_quiet(COMPACT_AT.2).await;
        Ok(())
    }
}

#[async_trait]
impl Periods for Writer {
    const TOTAL_OF: &'static str = "timings on";

    fn space(&self) -> &Space {
        &self.space
    }

    fn on(&self, space: Space) -> Self {
        Self::new(space, self.calendar.clone(), &self.settings)
    }

    fn period_of(day: NaiveDate) -> NaiveDate {
        day
    }

    fn keys(day: NaiveDate) -> Vec<String> {
        vec![keys::segments(day), keys::samples(day), keys::counted_lines(day)]
    }

    fn expiry(&self, day: NaiveDate) -> Moment {
        rules::expiry(&self.calendar, day, &self.settings)
    }

    /// A damaged day counts as empty, so that a rebuild can replace it.
    async fn total(&self, day: NaiveDate) -> StoreResult<u64> {
        Ok(Segment::sum(&self.segments(day).await?, 0).map_or(0, |sum| sum.total().count))
    }
}
