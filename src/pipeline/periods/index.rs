//! The index is the hash `periods`. It lists everything that a keyspace holds, so a change of retention can find every
//! key whose expiry must change.

use std::collections::{BTreeSet, HashMap};
use std::sync::LazyLock;

use chrono::NaiveDate;

use super::{Layout, PeriodStore, Retention};
use crate::calendar::{Moment, Period};
use crate::stores::StoreResult;
use crate::stores::checkpoint::Shelf;
use crate::stores::redis::{Call, Script, expiry_arg};

static EXPIRE: LazyLock<Script> = LazyLock::new(|| Script::new("allow-oom", include_str!("expire.lua")));
static NOW: LazyLock<Script> = LazyLock::new(|| Script::new("no-writes", "return now_seconds()"));

pub(super) const INDEX: &str = "periods";
const KEYS_PER_SCRIPT: usize = 2000;
/// The expiry that makes `expire.lua` delete a key.
const EXPIRED: Moment = Moment(0);

/// What a name in the index stands for.
#[derive(Clone, Copy)]
pub(super) enum IndexEntry {
    Period(Period),
    /// Names a hash that has, for each chunk of each file, a bitmap of the lines that count in this day.
    CountedLines(NaiveDate),
    /// Names a hash that has the fingerprints of all files that start with the same record.
    Files,
}

impl IndexEntry {
    pub fn counted_lines(day: NaiveDate) -> String {
        format!("counted:{day}")
    }

    pub fn files(first_record: u128) -> String {
        format!("files:{first_record:032x}")
    }

    pub fn parse(name: &str) -> Option<Self> {
        match name.split_once(':') {
            Some(("counted", day)) => day.parse().ok().map(Self::CountedLines),
            Some(("files", _)) => Some(Self::Files),
            _ => Period::parse(name).map(Self::Period),
        }
    }

    pub fn first_day(self) -> Option<NaiveDate> {
        match self {
            Self::Period(period) => Some(period.first_day),
            Self::CountedLines(day) => Some(day),
            Self::Files => None,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ExpiryChange {
    /// Postpones expiries, and removes nothing.
    Extend,
    /// May bring expiries forward, and removes what has expired under the new retention.
    Shorten,
    /// Only removes what has expired.
    RemoveExpired,
}

struct KeyExpiry {
    /// Without the keyspace's prefix.
    key: String,
    expiry: Moment,
}

#[derive(Default)]
struct ExpiryPlan {
    keys: Vec<KeyExpiry>,
    /// The names to take out of the index.
    expired_names: Vec<String>,
}

impl PeriodStore {
    pub async fn index(&self) -> StoreResult<HashMap<String, String>> {
        self.keyspace.scan("HSCAN", INDEX).await
    }

    /// The periods that may hold data.
    pub async fn periods(&self) -> StoreResult<BTreeSet<Period>> {
        Ok(self.index().await?.keys().filter_map(|name| Period::parse(name)).collect())
    }

    /// The keys that a name in the index stands for.
    pub(super) async fn keys_of(&self, name: &str) -> StoreResult<Vec<String>> {
        match IndexEntry::parse(name) {
            Some(IndexEntry::Period(period)) => self.data.keys(&self.keyspace, period).await,
            _ => Ok(vec![name.into()]),
        }
    }

    /// The earlier of Redis's time and this process's, so that a clock which is ahead removes nothing early.
    pub fn earlier_now(&self, redis_seconds: i64) -> Moment {
        Moment(redis_seconds * Moment::SECOND).min(self.calendar.now())
    }

    pub async fn safe_now(&self) -> StoreResult<Moment> {
        let redis_seconds: i64 = self.keyspace.run(&NOW, &Call::default()).await?;
        Ok(self.earlier_now(redis_seconds))
    }

    /// Brings the keys' expiries in line with `retention`. Nothing is written once `layout` is no longer the stored
    /// layout.
    pub(super) async fn set_expiries(
        &self,
        layout: &Layout,
        retention: &Retention,
        change: ExpiryChange,
    ) -> StoreResult<()> {
        let plan = self.plan_expiries(retention, change).await?;
        debug_assert!(change != ExpiryChange::Extend || plan.expired_names.is_empty(), "extending removes nothing");
        let may_shorten = change == ExpiryChange::Shorten;

        for keys in plan.keys.chunks(KEYS_PER_SCRIPT) {
            let mut call = layout.call(&self.calendar);
            call.arg(may_shorten);
            for KeyExpiry { key, expiry } in keys {
                call.key(self.keyspace.key(key)).arg(expiry_arg(*expiry));
            }
            self.keyspace.commit(&EXPIRE, &call).await?;
        }

        // The names leave the index last, so that every key that a killed process leaves behind is still listed.
        for names in plan.expired_names.chunks(KEYS_PER_SCRIPT) {
            let mut call = layout.call(&self.calendar);
            call.arg(may_shorten).arg(names);
            self.keyspace.commit(&EXPIRE, &call).await?;
        }
        Ok(())
    }

    async fn plan_expiries(&self, retention: &Retention, change: ExpiryChange) -> StoreResult<ExpiryPlan> {
        let now = self.safe_now().await?;
        let shared_expiry = retention.shared_expiry(&self.calendar);
        let removes_expired = change != ExpiryChange::Extend;
        let changes_unexpired = change != ExpiryChange::RemoveExpired;

        let mut plan = ExpiryPlan::default();
        for name in self.index().await?.into_keys() {
            let Some(entry) = IndexEntry::parse(&name) else { continue };
            let expiry = match entry {
                IndexEntry::Period(period) => retention.expiry(&self.calendar, period),
                IndexEntry::CountedLines(day) => retention.last_expiry(&self.calendar, day),
                IndexEntry::Files => {
                    let key = self.keyspace.key(&name);
                    let exists: bool = self.keyspace.redis.run(redis::cmd("EXISTS").arg(key)).await?;
                    if exists { shared_expiry } else { EXPIRED }
                }
            };

            let has_expired = expiry <= now;
            if has_expired && removes_expired {
                for key in self.keys_of(&name).await? {
                    plan.keys.push(KeyExpiry { key, expiry: EXPIRED });
                }
                plan.expired_names.push(name);
            } else if !has_expired && changes_unexpired {
                for key in self.keys_of(&name).await? {
                    plan.keys.push(KeyExpiry { key, expiry });
                }
            }
        }

        if changes_unexpired {
            for &key in self.data.shared_keys().iter().chain(&Shelf::NAMES).chain(&[INDEX]) {
                plan.keys.push(KeyExpiry { key: key.to_owned(), expiry: shared_expiry });
            }
        }
        Ok(plan)
    }
}
