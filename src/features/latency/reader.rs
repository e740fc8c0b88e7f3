//! Reads response times one list at a time, so that neither Redis nor this process holds much at once.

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
use crate::pipeline::Liveness;
use crate::pipeline::periods::{Coverage, Retention};
use crate::stores::redis::Keyspace;
use crate::stores::{Outage, StoreError, StoreResult};
use crate::web::{Answer, Code, Problem, Recent};

/// A point for each day.
pub const WHOLE_DAY: u16 = u16::MAX;

pub struct Reader {
    pub keyspace: Keyspace,
    pub calendar: Calendar,
    pub settings: LatencySettings,
    pub liveness: Liveness,
    retention: Retention,
    recent: Recent<String, Answer>,
    /// For ranges of up to a day and for longer ones, so that the short ones never wait for those.
    pub turns: [Semaphore; 2],
    outage: Outage,
}

/// How much of a day's part of the answer is stored.
#[derive(PartialEq)]
enum Stored {
    All,
    Some,
    Nothing,
}

impl Reader {
    pub fn new(
        keyspace: Keyspace,
        liveness: Liveness,
        calendar: &Calendar,
        retention: Retention,
        settings: &LatencySettings,
    ) -> Arc<Self> {
        METRICS.fallbacks.with_label_values(&[NAME]);
        Arc::new(Self {
            keyspace,
            liveness,
            calendar: calendar.clone(),
            retention,
            settings: settings.clone(),
            recent: Recent::new(Answer::size),
            turns: [Semaphore::new(8), Semaphore::new(2)],
            outage: Outage::new("reading response times"),
        })
    }

    /// Requests that are alike share one answer for a moment.
    pub async fn answer<F>(self: Arc<Self>, uri: Uri, make: fn(Arc<Self>, Uri) -> F) -> Result<Answer, Problem>
    where
        F: Future<Output = Result<Answer, Problem>> + Send + 'static,
    {
        // Asked every time, so that an answer kept from a moment ago never hides an outage.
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

    /// Sorted, in microseconds.
    pub async fn samples(&self, day: NaiveDate) -> StoreResult<Vec<u64>> {
        let all = redis::cmd("LRANGE").arg(self.keyspace.key(keys::samples(day))).arg(0).arg(-1).to_owned();
        let millis: Vec<f64> = self.keyspace.redis.run(&all).await?;
        let mut samples: Vec<u64> = millis.iter().map(|millis| (millis * 1000.0).round() as u64).collect();
        samples.sort_unstable();
        Ok(samples)
    }

    fn has_expired(&self, period: Period) -> bool {
        self.retention.expiry(&self.calendar, period) <= self.calendar.now()
    }

    pub async fn totals(&self, selection: Selection, grouping: Grouping) -> Result<Totals, Problem> {
        let LatencySettings { retention_days, detail_days, .. } = self.settings;
        if selection.days(&self.calendar).all(|day| self.has_expired(Period::day(day))) {
            let why = format!("response times are kept for {retention_days} days after their day ends");
            return Err(Code::OutOfRetention.because(why));
        }
        let _turn =
            self.turns[usize::from(selection.to.0 - selection.from.0 > Moment::DAY + Moment::HOUR)].acquire().await;
        match self.unless_down(self.fetch(&selection, grouping).await)? {
            None => Ok(Totals::new(selection, grouping)),
            Some(Some(totals)) => Ok(totals),
            Some(None) => Err(Code::OutOfRetention.because(format!(
                "a route's five-minute figures are kept for {} days, and not for days that an earlier release stored; \
                ask for whole days",
                detail_days.min(retention_days)
            ))),
        }
    }

    /// `None`: it takes detail, and none is there.
    async fn fetch(&self, selection: &Selection, grouping: Grouping) -> StoreResult<Option<Totals>> {
        for _ in 0..5 {
            let coverage = self.coverage().await?;
            let mut stored = Vec::new();
            let mut totals = Totals::new(selection.clone(), grouping);
            for day in selection.days(&self.calendar) {
                let of_day;
                (totals, of_day) = self.add_day(totals, day, &coverage).await?;
                stored.push(of_day);
            }
            // Otherwise a rebuild was swapped in meanwhile.
            if self.coverage().await?.revision() == coverage.revision() {
                totals.is_available = true;
                totals.is_complete = stored.iter().all(|of_day| *of_day == Stored::All);
                totals.is_stale = self.liveness.is_stale().await;
                return Ok(stored.iter().any(|of_day| *of_day != Stored::Nothing).then_some(totals));
            }
        }
        Err(StoreError::Overloaded("the response times keep being replaced".into()))
    }

    /// The least lists that tell what is asked of that day.
    fn lists(&self, Totals { selection, grouping, .. }: &Totals, day: NaiveDate) -> Vec<List> {
        let start = self.calendar.start_of(day, 0);
        let end = self.calendar.start_of(day, 1);
        let by_slot =
            selection.from > start || selection.to < end || grouping.step.is_some_and(|step| step != WHOLE_DAY);
        let hour = |time: Moment| ((time.0 - start.0) / Moment::HOUR) as u8;
        match (by_slot, grouping.route || selection.route.is_some()) {
            (false, _) => vec![List::Routes],
            (true, false) => vec![List::Slots],
            (true, true) => (hour(selection.from.max(start))..=hour(Moment(selection.to.min(end).0 - 1)))
                .map(List::Detail)
                .collect(),
        }
    }

    async fn add_day(&self, mut totals: Totals, day: NaiveDate, coverage: &Coverage) -> StoreResult<(Totals, Stored)> {
        let lists = self.lists(&totals, day);
        let start = self.calendar.start_of(day, 0);
        let Some(&first) = lists.first().filter(|list| !self.has_expired(list.period(day))) else {
            return Ok((totals, Stored::Nothing));
        };
        let stored = days::read_day(&self.keyspace, day, false).await?;
        let is_detail = matches!(first, List::Detail(_));
        totals.is_truncated |= stored.is_truncated;
        let is_whole = [Period::day(day), first.period(day)]
            .iter()
            .all(|period| coverage.is_whole(*period, Period::day(day), &self.calendar));
        let has_timings = !stored.services.is_empty();
        let how_much = if is_whole && !(is_detail && stored.lacks_detail) {
            Stored::All
        } else if is_detail && has_timings && !self.has_detail(day).await? {
            Stored::Nothing
        } else {
            Stored::Some
        };
        for service in stored.services.keys() {
            for list in if totals.selection.has_service(service) { &lists[..] } else { &[] } {
                let chunks = days::read_list(&self.keyspace, &list.name(day, service)).await?;
                totals = self.add_list(totals, service, start, chunks).await?;
            }
        }
        Ok((totals, how_much))
    }

    async fn has_detail(&self, day: NaiveDate) -> StoreResult<bool> {
        let hours = Vec::from_iter((0..26).map(|hour| List::Detail(hour).period(day).to_string()));
        let listed = redis::cmd("HMGET").arg(self.keyspace.key("periods")).arg(hours).to_owned();
        Ok(self.keyspace.redis.run::<Vec<Option<String>>>(&listed).await?.iter().any(Option::is_some))
    }

    /// Off the threads that answer requests.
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
        let adding = tokio::task::spawn_blocking(move || {
            totals.add(&service, day_start, Chunk::sum(chunks.iter().map(|stored| Chunk::decode(stored)), max_routes)?);
            Ok(totals)
        });
        adding.await.unwrap_or_else(|error| Err(StoreError::Transient(error.to_string())))
    }
}
