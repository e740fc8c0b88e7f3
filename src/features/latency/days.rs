//! Reads what a day holds, and notes the limits that a day has reached.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use chrono::NaiveDate;

use super::keys::{self, List};
use crate::calendar::Period;
use crate::stores::redis::{Call, Keyspace, Script};
use crate::stores::{StoreError, StoreResult};

/// Marks a day in the index of periods, unless the day has a mark. Returns whether the mark was set.
static MARK: LazyLock<Script> = LazyLock::new(|| {
    let body = "local day, mark = arg(), arg()
        return redis.call('HGET', PERIODS, day) == '' and redis.call('HSET', PERIODS, day, mark) == 0";
    Script::new("allow-oom", body)
});

static READ_DAY: LazyLock<Script> = LazyLock::new(|| {
    let body = "check_format() return { redis.call('HGET', PERIODS, arg()) or '', redis.call('HGETALL', key()),
        redis.call('EXISTS', key()), redis.call('EXISTS', key()), redis.call('LRANGE', key(), 0, -1) }";
    Script::new("no-writes", body)
});

/// A key that never exists. `READ_DAY` reads it as an empty list.
const NO_LIST: &str = "nothing";

pub struct StoredDay {
    /// The day has reached `max_routes` or `max_services`.
    pub is_truncated: bool,
    /// Each service, with its number of timings.
    pub services: BTreeMap<String, u64>,
    /// Some of the timings were stored without detail.
    pub lacks_detail: bool,
    /// The stored chunks of the objectives. Only [`read_day_with_objectives`] reads them.
    pub objectives: Vec<Vec<u8>>,
}

impl StoredDay {
    pub fn timing_count(&self) -> u64 {
        self.services.values().sum()
    }
}

pub async fn read_day(keyspace: &Keyspace, day: NaiveDate) -> StoreResult<StoredDay> {
    read_day_and_list(keyspace, day, NO_LIST.into()).await
}

pub async fn read_day_with_objectives(keyspace: &Keyspace, day: NaiveDate) -> StoreResult<StoredDay> {
    read_day_and_list(keyspace, day, List::Objectives.name(day, "")).await
}

async fn read_day_and_list(keyspace: &Keyspace, day: NaiveDate, objectives_list: String) -> StoreResult<StoredDay> {
    let mut call = Call::default();
    for name in [keys::services(day), keys::format_1(day), keys::lacks_detail(day), objectives_list] {
        call.key(keyspace.key(name));
    }
    call.arg(Period::day(day).to_string());

    let (mark, services, is_in_format_1, lacks_detail, objectives): (String, _, bool, _, _) =
        keyspace.run(&READ_DAY, &call).await?;
    if is_in_format_1 {
        return Err(StoreError::Transient(format!("{day} is still in format 1; start a worker, which migrates it")));
    }
    Ok(StoredDay { is_truncated: !mark.is_empty(), services, lacks_detail, objectives })
}

pub async fn read_list(keyspace: &Keyspace, name: &str) -> StoreResult<Vec<Vec<u8>>> {
    keyspace.redis.run(redis::cmd("LRANGE").arg(keyspace.key(name)).arg(0).arg(-1)).await
}

pub fn truncation_note(day: NaiveDate, limit: &str) -> String {
    format!("{day} has reached latency.{limit}, so further ones count under (other)")
}

/// A day's mark in the index of periods is the name of the first limit that the day has reached.
pub async fn mark_truncated(keyspace: &Keyspace, day: NaiveDate, limit: &str) -> StoreResult<()> {
    let mut call = Call::default();
    call.arg(Period::day(day).to_string()).arg(limit);

    let is_first_mark: bool = keyspace.run(&MARK, &call).await?;
    if is_first_mark {
        tracing::warn!("{}", truncation_note(day, limit));
    }
    Ok(())
}
