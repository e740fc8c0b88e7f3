//! Reads what a day holds, and notes the limits that a day has reached.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use chrono::NaiveDate;

use super::keys::{self, List};
use crate::calendar::Period;
use crate::stores::redis::{Call, Keyspace, Script};
use crate::stores::{StoreError, StoreResult};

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

pub struct StoredDay {
    pub is_truncated: bool,
    /// With their numbers of timings.
    pub services: BTreeMap<String, u64>,
    /// Some of the timings were stored without detail.
    pub lacks_detail: bool,
    pub objectives: Vec<Vec<u8>>,
}

pub async fn read_day(keyspace: &Keyspace, day: NaiveDate, with_objectives: bool) -> StoreResult<StoredDay> {
    let objectives = if with_objectives { List::Objectives.name(day, "") } else { "nothing".into() };
    let mut call = Call::default();
    for name in [keys::services(day), keys::format_1(day), keys::lacks_detail(day), objectives] {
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

/// A day's value in the index is the name of the first limit that it has reached.
pub async fn mark_truncated(keyspace: &Keyspace, day: NaiveDate, limit: &str) -> StoreResult<()> {
    if keyspace.run(&MARK, Call::default().arg(Period::day(day).to_string()).arg(limit)).await? {
        tracing::warn!("{}", truncation_note(day, limit));
    }
    Ok(())
}
