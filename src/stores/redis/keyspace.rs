//! One feature's keys. They share a hash tag, and so a shard, and have a format version of their own.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::LazyLock;
use std::time::Duration;

use chrono_tz::Tz;
use futures_util::future::BoxFuture;
use redis::{Cmd, FromRedisValue, Value};

use super::connection::{Failure, Redis, parse};
use super::{Call, Script};
use crate::config::{Config, UsageError};
use crate::stores::StoreResult;
use crate::stores::checkpoint::{Checkpoints, Commit};

const READ_TIMEOUT: Duration = Duration::from_millis(500);
const WRITE_TIMEOUT: Duration = Duration::from_secs(3);
/// The entries in a page of a scan, and the keys in one `UNLINK`.
const ITEMS_PER_COMMAND: usize = 1000;

static VERIFY: LazyLock<Script> = LazyLock::new(|| Script::new("no-writes", "check_format()"));
/// A Redis that is full or a replica refuses any script that may write, before running the script.
static WRITABLE: LazyLock<Script> = LazyLock::new(|| Script::new("", "check_format()"));
/// `SCAN` runs in a script, so that in a cluster it goes to this keyspace's shard.
static SCAN: LazyLock<Script> =
    LazyLock::new(|| Script::new("no-writes", "return redis.call('SCAN', arg(), 'MATCH', arg(), 'COUNT', 4000)"));

#[derive(Clone)]
pub struct Keyspace {
    pub redis: Redis,
    prefix: String,
    /// Raised when stored data changes in a way that an earlier release would misread or damage.
    pub format: u32,
    /// Empty where the data does not depend on a zone.
    pub zone: &'static str,
    /// The setting `redis.allow_eviction`.
    pub allows_eviction: bool,
}

impl Keyspace {
    /// For the API's answers. A dead Redis costs a reader one short timeout.
    pub fn for_reading(config: &Config, tag: &str, format: u32) -> Result<Self, UsageError> {
        Self::new(config, tag, format, READ_TIMEOUT)
    }

    pub fn for_writing(config: &Config, tag: &str, format: u32) -> Result<Self, UsageError> {
        Self::new(config, tag, format, WRITE_TIMEOUT)
    }

    /// Each keyspace has a connection of its own, so that a failing shard holds up only its own features.
    fn new(config: &Config, tag: &str, format: u32, timeout: Duration) -> Result<Self, UsageError> {
        let prefix = format!("{}:{{{tag}}}:", config.namespace);
        let redis = Redis::new(&config.redis, format!("{prefix}meta"), timeout)?;
        Ok(Self { redis, prefix, format, zone: config.time_zone.name(), allows_eviction: config.redis.allow_eviction })
    }

    /// For data whose days are counted in another zone than the setting `time_zone`.
    pub fn in_zone(self, zone: Tz) -> Self {
        Self { zone: zone.name(), ..self }
    }

    pub fn in_any_zone(self) -> Self {
        Self { zone: "", ..self }
    }

    /// A keyspace within this keyspace.
    pub fn nested(&self, name: &str) -> Self {
        Self { prefix: self.key(format_args!("{name}:")), ..self.clone() }
    }

    /// The keys of one rebuild.
    pub fn staging(&self, token: &str) -> Self {
        self.nested(&format!("rebuild:{token}"))
    }

    pub fn key(&self, name: impl std::fmt::Display) -> String {
        format!("{}{name}", self.prefix)
    }

    pub async fn run<T: FromRedisValue>(&self, script: &Script, call: &Call) -> StoreResult<T> {
        parse(self.evaluate(script, call).await)
    }

    /// Boxed and not generic, so that it is compiled once and not for each caller.
    fn evaluate<'a>(&'a self, script: &'a Script, call: &'a Call) -> BoxFuture<'a, Result<Value, Failure>> {
        Box::pin(async move {
            match self.redis.try_run(&self.script_command("EVALSHA", &script.sha, call)).await {
                Err(Failure::Refused(error)) if error.code() == Some("NOSCRIPT") => {
                    self.redis.try_run(&self.script_command("EVAL", &script.source, call)).await
                }
                answer => answer,
            }
        })
    }

    fn script_command(&self, command_name: &str, sha_or_source: &str, call: &Call) -> Cmd {
        let shared_keys = ["meta", "hold", "periods"].map(|name| self.key(name));
        let mut command = redis::cmd(command_name);
        command.arg(sha_or_source);
        call.write(&mut command, &shared_keys, self.format, self.zone);
        command
    }

    /// Runs a script that answers `done`, `conflict` or `held`.
    pub async fn commit(&self, script: &Script, call: &Call) -> StoreResult<Commit> {
        Commit::from_reply(&self.run::<String>(script, call).await?)
    }

    /// Fails for good if the stored format is later than `format`, or the stored time zone is not `zone`.
    pub async fn verify(&self) -> StoreResult<()> {
        self.run(&VERIFY, &Call::default()).await
    }

    pub async fn verify_writable(&self) -> StoreResult<()> {
        self.run(&WRITABLE, &Call::default()).await
    }

    pub async fn checkpoints(&self, name: &str) -> StoreResult<Checkpoints> {
        self.verify().await?;
        self.redis.run(redis::cmd("HGETALL").arg(self.key(name))).await
    }

    /// One page of `HSCAN` or `ZSCAN`, with the cursor of the next page. The cursor is 0 after the last page.
    pub async fn scan_page<K: FromRedisValue, V: FromRedisValue>(
        &self,
        command: &str,
        name: &str,
        cursor: u64,
    ) -> StoreResult<(u64, Vec<(K, V)>)> {
        self.redis.run(redis::cmd(command).arg(self.key(name)).arg(cursor).arg("COUNT").arg(ITEMS_PER_COMMAND)).await
    }

    /// A whole hash (`HSCAN`) or sorted set (`ZSCAN`), read in pieces that do not hold Redis up.
    pub async fn scan<K: FromRedisValue + Eq + Hash, V: FromRedisValue>(
        &self,
        command: &str,
        name: &str,
    ) -> StoreResult<HashMap<K, V>> {
        let mut entries = HashMap::new();
        let mut cursor = 0;
        loop {
            let (next, page) = self.scan_page(command, name, cursor).await?;
            entries.extend(page);
            cursor = next;
            if cursor == 0 {
                return Ok(entries);
            }
        }
    }

    /// A whole set, read in pieces. A member may come twice.
    pub async fn members(&self, name: &str) -> StoreResult<Vec<String>> {
        let mut members = Vec::new();
        let mut cursor = 0u64;
        loop {
            let mut command = redis::cmd("SSCAN");
            command.arg(self.key(name)).arg(cursor).arg("COUNT").arg(ITEMS_PER_COMMAND);
            let (next, page): (u64, Vec<String>) = self.redis.run(&command).await?;
            members.extend(page);
            cursor = next;
            if cursor == 0 {
                return Ok(members);
            }
        }
    }

    /// The names of the keys that begin with `start`, without the keyspace's prefix. This walks every key in Redis,
    /// so it is only for rare work.
    pub async fn names(&self, start: &str) -> StoreResult<Vec<String>> {
        let mut names = Vec::new();
        let mut cursor = 0u64;
        let pattern = self.key(format_args!("{start}*"));
        loop {
            let (next, keys): (u64, Vec<String>) = self.run(&SCAN, Call::default().arg(cursor).arg(&pattern)).await?;
            names.extend(keys.iter().filter_map(|key| key.strip_prefix(&self.prefix)).map(str::to_owned));
            cursor = next;
            if cursor == 0 {
                return Ok(names);
            }
        }
    }

    pub async fn remove_all_but(&self, kept: &str) -> StoreResult<()> {
        let mut names = self.names("").await?;
        names.retain(|name| name != kept);
        self.remove(&names).await
    }

    pub async fn remove(&self, names: &[String]) -> StoreResult<()> {
        for chunk in names.chunks(ITEMS_PER_COMMAND) {
            let keys: Vec<String> = chunk.iter().map(|name| self.key(name)).collect();
            self.redis.run::<()>(redis::cmd("UNLINK").arg(keys)).await?;
        }
        Ok(())
    }
}
