//! A day's keys, without their prefix.

use std::sync::LazyLock;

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
use crate::stores::redis::{Call, Keyspace, Script};

/// A day's value in the index, once it has reached `max_routes`.
const TRUNCATED: &str = "truncated";
static MARK: LazyLock<Script> = LazyLock::new(|| {
    let body = "local day, mark = arg(), arg()
        return redis.call('HGET', PERIODS, day) == '' and redis.call('HSET', PERIODS, day, mark) == 0";
    Script::new("allow-oom", body)
});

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

fn truncation_note(day: NaiveDate, earlier_days: usize) -> String {
    let earlier = if earlier_days > 0 { format!(", as have {earlier_days} earlier days") } else { String::new() };
    format!(
        "{day} has reached latency.max_routes{earlier}, so further routes count under (other); latency.routes can join them"
    )
}

pub async fn mark_truncated(keyspace: &Keyspace, day: NaiveDate) -> StoreResult<()> {
    if keyspace.run(&MARK, Call::default().arg(Period::day(day).to_string()).arg(TRUNCATED)).await? {
        tracing::warn!("{}", truncation_note(day, 0));
    }
    Ok(())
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

    async fn notes(&self, store: &PeriodStore) -> StoreResult<Vec<String>> {
        let marked = store.index().await?.into_iter().filter(|(_, mark)| mark == TRUNCATED);
        let days = Vec::from_iter(marked.filter_map(|(name, _)| Some(Period::parse(&name)?.first_day)));
        Ok(days.iter().max().map(|latest| truncation_note(*latest, days.len() - 1)).into_iter().collect())
    }

    fn periods_in_format_1(&self, date: NaiveDate) -> Vec<Period> {
        vec![Period::day(date)]
    }
}
