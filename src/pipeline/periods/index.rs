//! The hash `periods`, which lists all that a keyspace holds, and so all whose expiry a retention sets.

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

/// A name in the index.
#[derive(Clone, Copy)]
pub(super) enum Listed {
    Period(Period),
    /// The hash of that name has, for each chunk of each file, a bitmap of the lines that count in this day.
    CountedLines(NaiveDate),
    /// The hash of that name has the fingerprints of the files that start with one record.
    Files,
}

impl Listed {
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
pub(super) enum Change {
    Extend,
    /// Also removes what has expired under the new retention.
    Shorten,
    /// Only removes what has expired.
    Forget,
}

impl PeriodStore {
    pub async fn index(&self) -> StoreResult<HashMap<String, String>> {
        self.keyspace.scan("HSCAN", INDEX).await
    }

    /// Those that may hold data.
    pub async fn periods(&self) -> StoreResult<BTreeSet<Period>> {
        Ok(self.index().await?.keys().filter_map(|name| Period::parse(name)).collect())
    }

    pub(super) async fn keys_of(&self, name: &str) -> StoreResult<Vec<String>> {
        match Listed::parse(name) {
            Some(Listed::Period(period)) => self.data.keys(&self.keyspace, period).await,
            _ => Ok(vec![name.into()]),
        }
    }

    /// The earlier of Redis's time and this process's, so that a clock which is ahead removes nothing early.
    pub fn earlier_now(&self, redis_seconds: i64) -> Moment {
        Moment(redis_seconds * Moment::SECOND).min(self.calendar.now())
    }

    pub async fn safe_now(&self) -> StoreResult<Moment> {
        Ok(self.earlier_now(self.keyspace.run(&NOW, &Call::default()).await?))
    }

    /// It does nothing once `layout` is no longer the stored one.
    pub(super) async fn set_expiries(&self, layout: &Layout, retention: &Retention, change: Change) -> StoreResult<()> {
        let now = self.safe_now().await?;
        let shared = retention.shared_expiry(&self.calendar);
        let mut keys: Vec<(String, Moment)> = Vec::new();
        let mut gone: Vec<String> = Vec::new();
        for name in self.index().await?.into_keys() {
            let exists = redis::cmd("EXISTS").arg(self.keyspace.key(&name)).to_owned();
            let expiry = match Listed::parse(&name) {
                Some(Listed::Period(period)) => retention.expiry(&self.calendar, period),
                Some(Listed::CountedLines(day)) => retention.last_expiry(&self.calendar, day),
                Some(Listed::Files) if self.keyspace.redis.run(&exists).await? => shared,
                Some(Listed::Files) => Moment(0),
                None => continue,
            };
            let has_expired = expiry <= now;
            if if has_expired { change != Change::Extend } else { change != Change::Forget } {
                let expiry = if has_expired { Moment(0) } else { expiry };
                keys.extend(self.keys_of(&name).await?.into_iter().map(|key| (key, expiry)));
                gone.extend(has_expired.then_some(name));
            }
        }
        if change != Change::Forget {
            keys.extend(
                self.data
                    .shared_keys()
                    .iter()
                    .chain(&Shelf::NAMES)
                    .chain(&[INDEX])
                    .map(|name| ((*name).to_owned(), shared)),
            );
        }
        // The names go last, so that whatever a killed process leaves is still listed.
        let steps = keys.chunks(KEYS_PER_SCRIPT).map(|keys| (keys, &[][..]));
        let steps: Vec<_> = steps.chain(gone.chunks(KEYS_PER_SCRIPT).map(|names| (&[][..], names))).collect();
        for (keys, names) in steps {
            let mut call = layout.call(&self.calendar);
            call.arg(change == Change::Shorten);
            for (name, expiry) in keys {
                call.key(self.keyspace.key(name)).arg(expiry_arg(*expiry));
            }
            self.keyspace.commit(&EXPIRE, call.arg(names)).await?;
        }
        Ok(())
    }
}
