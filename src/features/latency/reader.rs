//! Reads a day's response times.

use std::sync::{Arc, LazyLock};

use chrono::NaiveDate;

use super::days;
use super::segment::Segment;
use super::settings::LatencySettings;
use crate::calendar::{Calendar, Period};
use crate::metrics::METRICS;
use crate::pipeline::periods::{Coverage, Retention};
use crate::stores::redis::{Call, Keyspace, Script};
use crate::stores::{Outage, StoreError, StoreResult};
use crate::web::{Code, Problem, Recent};

static READ: LazyLock<Script> = LazyLock::new(|| {
    let body = "check_format() return { redis.call('HMGET', META, 'layout', 'kept'),
        redis.call('LRANGE', key(), 0, -1), redis.call('LRANGE', key(), 0, -1) }";
    Script::new("no-writes", body)
});

#[derive(Default)]
pub struct Day {
    pub available: bool,
    pub complete: bool,
    pub sum: Segment,
    /// Sorted, in microseconds.
    pub samples: Vec<u64>,
}

pub struct Reader {
    keyspace: Keyspace,
    pub calendar: Calendar,
    retention: Retention,
    settings: LatencySettings,
    recent: Recent<NaiveDate, Day>,
    outage: Outage,
}

impl Reader {
    pub fn new(keyspace: Keyspace, calendar: &Calendar, retention: Retention, settings: &LatencySettings) -> Arc<Self> {
        METRICS.fallbacks.with_label_values(&[super::NAME]);
        Arc::new(Self {
            keyspace,
            calendar: calendar.clone(),
            retention,
            settings: settings.clone(),
            recent: Recent::new(|day: &Day| day.sum.size() + size_of_val(day.samples.as_slice())),
            outage: Outage::new("reading response times"),
        })
    }

    /// Today by default.
    pub async fn day(self: &Arc<Self>, date: Option<NaiveDate>) -> Result<(NaiveDate, Arc<Day>), Problem> {
        let date = date.unwrap_or_else(|| self.calendar.today());
        if self.retention.expiry(&self.calendar, Period::day(date)) <= self.calendar.now() {
            let days = self.settings.retention_days;
            return Err(
                Code::OutOfRetention.because(format!("response times are kept for {days} days after their day ends"))
            );
        }
        let reader = self.clone();
        let fetch = async move { reader.fetch(date).await.or_else(|error| reader.without_redis(error)) };
        // Asked every time, so that a day kept from a moment ago never hides an outage.
        let day = match self.keyspace.redis.run::<()>(redis::cmd("EXISTS").arg(self.keyspace.key("meta"))).await {
            Ok(()) => self.recent.get(date, |_| fetch).await?,
            Err(error) => self.without_redis(error)?.into(),
        };
        if !day.available {
            METRICS.fallbacks.with_label_values(&[super::NAME]).inc();
        }
        Ok((date, day))
    }

    fn without_redis(&self, error: StoreError) -> Result<Day, Problem> {
        self.outage.begin(Problem::unless_overloaded(error)?);
        Ok(Day::default())
    }

    async fn fetch(&self, date: NaiveDate) -> StoreResult<Day> {
        let mut call = Call::default();
        call.key(self.keyspace.key(days::segments(date))).key(self.keyspace.key(days::samples(date)));
        let (meta, segments, samples): (_, Vec<Vec<u8>>, Vec<f64>) = self.keyspace.run(&READ, &call).await?;
        let mut samples: Vec<u64> = samples.iter().map(|millis| (millis * 1000.0).round() as u64).collect();
        samples.sort_unstable();
        let (sum, complete) = (
            Segment::sum(&segments, self.settings.max_routes)?,
            Coverage::parse(meta).is_whole(Period::day(date), &self.calendar),
        );
        self.outage.end();
        Ok(Day { available: true, complete, sum, samples })
    }
}
