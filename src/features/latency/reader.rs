//! Reads response times one list at a time, so that neither Redis nor this process holds much at once.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::http::Uri;
use chrono::NaiveDate;
use tokio::sync::Semaphore;

use super::chunk::Chunk;
use super::keys::{self, List};
use super::selection::Selection;
use super::settings::LatencySettings;
use super::totals::{Grouping, Totals};
use super::{NAME, days};
use crate::calendar::{Calendar, Moment, Period};
use crate::metrics::METRICS;
use crate::pipeline::periods::{Coverage, Retention};
use crate::pipeline::{Caveats, Liveness, Reason};
use crate::stores::redis::Keyspace;
use crate::stores::{Outage, StoreError, StoreResult};
use crate::web::{Answer, Code, Problem, Recent};

/// As [`Grouping::slots_per_point`]: one point for each day.
pub const WHOLE_DAY: u16 = u16::MAX;

/// A day has 25 hours when the clocks go back by an hour.
const MAX_SHORT_RANGE: i64 = Moment::DAY + Moment::HOUR;
const MAX_SHORT_READS: usize = 8;
const MAX_LONG_READS: usize = 2;
/// A read starts again if a rebuild is swapped in meanwhile.
const MAX_ATTEMPTS: usize = 5;
const MAX_HOURS_PER_DAY: u8 = 26;

pub struct Reader {
    pub keyspace: Keyspace,
    pub calendar: Calendar,
    pub settings: LatencySettings,
    pub liveness: Liveness,
    retention: Retention,
    recent: Recent<String, Answer>,
    /// Limits the concurrent reads of up to a day. They never wait for longer reads, which have their own limit.
    pub short_reads: Semaphore,
    long_reads: Semaphore,
    outage: Outage,
}

/// What is to be read of one day.
#[derive(Default)]
struct DayPlan {
    /// The lists to read for each selected service.
    lists: Vec<List>,
    /// All of the day's services, with their numbers of timings.
    services: BTreeMap<String, u64>,
    /// Whether any of the day's part of the answer is stored.
    is_kept: bool,
    caveats: Caveats,
    is_truncated: bool,
}

impl DayPlan {
    fn expired() -> Self {
        Self { caveats: Caveats::of(Reason::Expired), ..Self::default() }
    }
}

impl Reader {
    pub fn new(
        keyspace: Keyspace,
        liveness: Liveness,
        calendar: &Calendar,
        retention: Retention,
        settings: &LatencySettings,
    ) -> Arc<Self> {
        // Creates the counter, so that it is published as 0 before the first fallback.
        METRICS.fallbacks.with_label_values(&[NAME]);
        Arc::new(Self {
            keyspace,
            liveness,
            calendar: calendar.clone(),
            retention,
            settings: settings.clone(),
            recent: Recent::new(Answer::size),
            short_reads: Semaphore::new(MAX_SHORT_READS),
            long_reads: Semaphore::new(MAX_LONG_READS),
            outage: Outage::new("reading response times"),
        })
    }

    /// Requests with the same URI share one answer for a moment.
    pub async fn answer<F>(self: Arc<Self>, uri: Uri, make: fn(Arc<Self>, Uri) -> F) -> Result<Answer, Problem>
    where
        F: Future<Output = Result<Answer, Problem>> + Send + 'static,
    {
        // Redis is probed for every request, so that a cached answer never hides an outage.
        match self.keyspace.redis.run::<()>(redis::cmd("EXISTS").arg(self.keyspace.key("meta"))).await {
            Ok(()) => self.recent.get(uri.to_string(), |_| make(self.clone(), uri)).await.map(Arc::unwrap_or_clone),
            Err(_) => make(self, uri).await,
        }
    }

    /// `None` while Redis is unavailable.
    pub fn unless_down<T>(&self, read: StoreResult<T>) -> Result<Option<T>, Problem> {
        match read {
            Ok(read) => {
                self.outage.end();
                Ok(Some(read))
            }
            Err(error) => {
                self.outage.begin(Problem::unless_overloaded(error)?);
                METRICS.fallbacks.with_label_values(&[NAME]).inc();
                Ok(None)
            }
        }
    }

    pub async fn coverage(&self) -> StoreResult<Coverage> {
        Coverage::read(&self.keyspace).await
    }

    /// The day's latest durations, sorted, in microseconds.
    pub async fn samples(&self, day: NaiveDate) -> StoreResult<Vec<u64>> {
        let read_all = redis::cmd("LRANGE").arg(self.keyspace.key(keys::samples(day))).arg(0).arg(-1).to_owned();
        let millis: Vec<f64> = self.keyspace.redis.run(&read_all).await?;
        let mut samples: Vec<u64> = millis.iter().map(|millis| (millis * 1000.0).round() as u64).collect();
        samples.sort_unstable();
        Ok(samples)
    }

    fn has_expired(&self, period: Period) -> bool {
        self.retention.expiry(&self.calendar, period) <= self.calendar.now()
    }

    pub async fn totals(&self, selection: Selection, grouping: Grouping) -> Result<Totals, Problem> {
        if selection.days(&self.calendar).all(|day| self.has_expired(Period::day(day))) {
            let retention_days = self.settings.retention_days;
            let cause = format!("response times are kept for {retention_days} days after their day ends");
            return Err(Code::OutOfRetention.because(cause));
        }

        let reads = if selection.micros() > MAX_SHORT_RANGE { &self.long_reads } else { &self.short_reads };
        let _permit = reads.acquire().await;
        let fetched = self.fetch(&selection, grouping).await;
        let Some(totals) = self.unless_down(fetched)? else { return Ok(Totals::unavailable(selection, grouping)) };

        totals.ok_or_else(|| {
            Code::OutOfRetention.because(format!(
                "a route's five-minute figures are kept for {} days, and not for days that an earlier release stored; \
                ask for whole days",
                self.settings.detail_retention_days()
            ))
        })
    }

    /// `None` if the answer needs detail, and none of the days has any.
    async fn fetch(&self, selection: &Selection, grouping: Grouping) -> StoreResult<Option<Totals>> {
        for _ in 0..MAX_ATTEMPTS {
            let coverage = self.coverage().await?;
            let mut totals = Totals::new(selection.clone(), grouping);
            let mut is_any_kept = false;
            for day in selection.days(&self.calendar) {
                let plan = self.plan_day(selection, grouping, day, &coverage).await?;
                is_any_kept |= plan.is_kept;
                if !is_any_kept {
                    totals.kept_from = Some(self.calendar.start_of(day, 1));
                }
                totals = self.add_day(totals, day, &plan).await?;
            }

            let has_rebuild_swapped = self.coverage().await?.revision() != coverage.revision();
            if has_rebuild_swapped {
                continue;
            }

            if self.liveness.is_stale().await {
                totals.caveats.add(Reason::CountingStopped);
            }
            return Ok(is_any_kept.then_some(totals));
        }
        Err(StoreError::Overloaded("the response times keep being replaced".into()))
    }

    /// The fewest lists that answer the question for this day.
    fn lists(&self, selection: &Selection, grouping: Grouping, day: NaiveDate) -> Vec<List> {
        let day_start = self.calendar.start_of(day, 0);
        let day_end = self.calendar.start_of(day, 1);

        let is_part_of_day = selection.from > day_start || selection.to < day_end;
        let needs_slots = is_part_of_day || grouping.slots_per_point.is_some_and(|slots| slots != WHOLE_DAY);
        if !needs_slots {
            return vec![List::Routes];
        }
        let needs_routes = grouping.by_route || selection.route.is_some();
        if !needs_routes {
            return vec![List::Slots];
        }

        let hour_of = |time: Moment| ((time.0 - day_start.0) / Moment::HOUR) as u8;
        let first_hour = hour_of(selection.from.max(day_start));
        let last_hour = hour_of(Moment(selection.to.min(day_end).0 - 1));
        (first_hour..=last_hour).map(List::Detail).collect()
    }

    async fn plan_day(
        &self,
        selection: &Selection,
        grouping: Grouping,
        day: NaiveDate,
        coverage: &Coverage,
    ) -> StoreResult<DayPlan> {
        let lists = self.lists(selection, grouping, day);
        let Some(first_list) = lists.first().copied() else { return Ok(DayPlan::expired()) };
        let first_period = first_list.period(day);
        if self.has_expired(first_period) {
            return Ok(DayPlan::expired());
        }

        let stored_day = days::read_day(&self.keyspace, day).await?;
        let needs_detail = matches!(first_list, List::Detail(_));
        let mut caveats = coverage.caveats(Period::day(day), Period::day(day), &self.calendar);
        caveats.extend(&coverage.caveats(first_period, Period::day(day), &self.calendar));
        if needs_detail && stored_day.lacks_detail {
            caveats.add(Reason::Expired);
        }

        let has_timings = !stored_day.services.is_empty();
        let may_lack_detail = needs_detail && has_timings && !caveats.is_complete();
        let is_kept = !may_lack_detail || self.has_detail(day).await?;
        Ok(DayPlan { lists, services: stored_day.services, is_kept, caveats, is_truncated: stored_day.is_truncated })
    }

    /// Whether the index of periods has any hour of the day.
    async fn has_detail(&self, day: NaiveDate) -> StoreResult<bool> {
        let hours: Vec<String> =
            (0..MAX_HOURS_PER_DAY).map(|hour| List::Detail(hour).period(day).to_string()).collect();
        let read_entries = redis::cmd("HMGET").arg(self.keyspace.key("periods")).arg(hours).to_owned();
        let entries: Vec<Option<String>> = self.keyspace.redis.run(&read_entries).await?;
        Ok(entries.iter().any(Option::is_some))
    }

    async fn add_day(&self, mut totals: Totals, day: NaiveDate, plan: &DayPlan) -> StoreResult<Totals> {
        totals.is_truncated |= plan.is_truncated;
        totals.caveats.extend(&plan.caveats);
        let day_start = self.calendar.start_of(day, 0);
        for service in plan.services.keys() {
            if !totals.selection.has_service(service) {
                continue;
            }
            for list in &plan.lists {
                let chunks = days::read_list(&self.keyspace, &list.name(day, service)).await?;
                totals = self.add_list(totals, service, day_start, chunks).await?;
            }
        }
        Ok(totals)
    }

    async fn add_list(
        &self,
        mut totals: Totals,
        service: &str,
        day_start: Moment,
        chunks: Vec<Vec<u8>>,
    ) -> StoreResult<Totals> {
        if chunks.is_empty() {
            return Ok(totals);
        }
        let service = service.to_owned();
        let max_routes = self.settings.max_routes;
        run_blocking(move || {
            totals.add(&service, day_start, Chunk::sum(&chunks, max_routes)?);
            Ok(totals)
        })
        .await
    }
}

/// Keeps `work` off the threads that answer requests.
pub async fn run_blocking<T: Send + 'static>(work: impl FnOnce() -> StoreResult<T> + Send + 'static) -> StoreResult<T> {
    match tokio::task::spawn_blocking(work).await {
        Ok(result) => result,
        Err(error) => Err(StoreError::Transient(error.to_string())),
    }
}
