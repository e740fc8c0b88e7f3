//! A day's keys, without their prefix.

use async_trait::async_trait;
use chrono::NaiveDate;

use super::segment::Segment;
use super::settings::LatencySettings;
use super::writer::Writer;
use crate::calendar::Period;
use crate::decode::Amount;
use crate::pipeline::Projection;
use crate::pipeline::periods::{Layout, PeriodData, PeriodStore};
use crate::stores::StoreResult;
use crate::stores::redis::Keyspace;

/// List of segments, whose sum is the day.
pub fn segments(day: NaiveDate) -> String {
    format!("histograms:{day}")
}

/// List of milliseconds, published.
pub fn samples(day: NaiveDate) -> String {
    format!("api:response-time:{day}")
}

pub async fn read_segments(keyspace: &Keyspace, day: NaiveDate) -> StoreResult<Vec<Vec<u8>>> {
    keyspace.redis.run(redis::cmd("LRANGE").arg(keyspace.key(segments(day))).arg(0).arg(-1)).await
}

pub struct Days(pub LatencySettings);

#[async_trait]
impl PeriodData for Days {
    fn writer(&self, store: PeriodStore) -> Box<dyn Projection> {
        Box::new(Writer::new(store, &self.0))
    }

    fn has_ids(&self) -> bool {
        false
    }

    async fn keys(&self, _keyspace: &Keyspace, day: Period) -> StoreResult<Vec<String>> {
        Ok(vec![segments(day.first_day), samples(day.first_day)])
    }

    /// A damaged day counts as empty, so that a rebuild can replace it.
    async fn total(&self, store: &PeriodStore, _layout: &Layout, day: Period) -> StoreResult<Option<(String, Amount)>> {
        let sum = Segment::sum(&read_segments(&store.keyspace, day.first_day).await?, 0);
        Ok(Some((format!("timings on {}", day.first_day), Amount::whole(sum.map_or(0, |sum| sum.total().count)))))
    }

    fn periods_in_format_1(&self, date: NaiveDate) -> Vec<Period> {
        vec![Period::day(date)]
    }
}
