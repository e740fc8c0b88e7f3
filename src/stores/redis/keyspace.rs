//! One feature's keys. They share a hash tag, and so a shard, and have a format version of their own.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::LazyLock;
use std::time::Duration;

use futures_util::future::BoxFuture;
use redis::{FromRedisValue, Value};

use super::connection::{Failure, Redis, parse};
use super::{Call, Script};
use crate::config::{Config, UsageError};
use crate::stores::StoreResult;
use crate::stores::checkpoint::{Checkpoints, Commit};

static VERIFY: LazyLock<Script> = LazyLock::new(|| Script::new("no-writes", "check_format()"));
/// Redis refuses a script that may write before running it, if it is full or a replica.
static WRITABLE: LazyLock<Script> = LazyLock::new(|| Script::new("", "check_format()"));
/// As a script, so that in a cluster it goes to this keyspace's shard.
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
    /// For answers: a dead Redis costs a reader this one short timeout.
    pub fn for_reading(config: &Config, tag: &str, format: u32) -> Result<Self, UsageError> {
        Self::new(config, tag, format, Duration::from_millis(500))
    }

    pub fn for_writing(config: &Config, tag: &str, format: u32) -> Result<Self, UsageError> {
        Self::new(config, tag, format, Duration::from_secs(3))
    }

    /// Each has a connection of its own, so that one sick shard holds up one feature.
    fn new(config: &Config, tag: &str, format: u32, timeout: Duration) -> Result<Self, UsageError> {
        let prefix = format!("{}:{{{tag}}}:", config.namespace);
        let redis = Redis::new(&config.redis, format!("{prefix}meta"), timeout)?;
        Ok(Self { redis, prefix, format, zone: config.time_zone.name(), allows_eviction: config.redis.allow_eviction })
    }

    pub fn in_any_zone(self) -> Self {
        Self { zone: "", ..self }
    }

    /// The keys of one rebuild: a keyspace within this one.
    pub fn staging(&self, token: &str) -> Self {
        Self { prefix: self.key(format_args!("rebuild:{token}:")), ..self.clone() }
    }

    pub fn key(&self, name: impl std::fmt::Display) -> String {
        format!("{}{name}", self.prefix)
    }

    pub async fn run<T: FromRedisValue>(&self, script: &Script, call: &Call) -> StoreResult<T> {
        parse(self.evaluate(script, call).await)
    }

    /// Boxed and not generic, so that it is compiled once and not for each caller.
    fn evaluate<'a>(&'a self, script: &'a Script, call: &'a Call) -> BoxFuture<'a, Result<Value, Failure>> {
        let command = move |name: &str, script: &str| {
            let mut command = redis::cmd(name);
            let keys = ["meta", "hold", "periods"].map(|name| self.key(name));
            call.write(command.arg(script), &keys, (self.format, self.zone));
            command
        };
        Box::pin(async move {
            match self.redis.try_run(&command("EVALSHA", &script.sha)).await {
                Err(Failure::Refused(error)) if error.code() == Some("NOSCRIPT") => {
                    self.redis.try_run(&command("EVAL", &script.source)).await
                }
                answer => answer,
            }
        })
    }

    /// Runs a script that answers `done`, `conflict` or `held`.
    pub async fn commit(&self, script: &Script, call: &Call) -> StoreResult<Commit> {
        Commit::from_reply(&self.run::<String>(script, call).await?)
    }

    /// Fails for good if the stored format is a later one, or the time zone another.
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

    /// One page of `HSCAN` or `ZSCAN`, and the cursor of the next; 0 after the last.
    pub async fn scan_page<K: FromRedisValue, V: FromRedisValue>(
        &self,
        command: &str,
        name: &str,
        cursor: u64,
    ) -> StoreResult<(u64, Vec<(K, V)>)> {
        self.redis.run(redis::cmd(command).arg(self.key(name)).arg(cursor).arg("COUNT").arg(1000)).await
    }

    /// A whole hash (`HSCAN`) or sorted set (`ZSCAN`), read in pieces that do not hold Redis up.
    pub async fn scan<K: FromRedisValue + Eq + Hash, V: FromRedisValue>(
        &self,
        command: &str,
        name: &str,
    ) -> StoreResult<HashMap<K, V>> {
        let mut all = HashMap::new();
        let mut cursor = 0;
        loop {
            let (next, page) = self.scan_page(command, name, cursor).await?;
            all.extend(page);
            cursor = next;
            if cursor == 0 {
                return Ok(all);
            }
        }
    }

    /// The keys whose names start so, without the prefix. It walks all keys of the Redis, so it is for rare work.
    pub async fn names(&self, start: &str) -> StoreResult<Vec<String>> {
        let mut names = Vec::new();
        let mut cursor = 0u64;
        let pattern = self.key(format_args!("{start}*"));
        loop {
            let keys: Vec<String>;
            (cursor, keys) = self.run(&SCAN, Call::default().arg(cursor).arg(&pattern)).await?;
            names.extend(keys.iter().filter_map(|key| key.strip_prefix(&self.prefix)).map(str::to_owned));
            if cursor == 0 {
                return Ok(names);
            }
        }
    }

    pub async fn remove_all_but(&self, kept: &str) -> StoreResult<()> {
        let mut names = self.names("").await?;
        names.retain(|name| name != kept);
        for names in names.chunks(1000) {
            let keys: Vec<String> = names.iter().map(|name| self.key(name)).collect();
            self.redis.run::<()>(redis::cmd("UNLINK").arg(keys)).await?;
        }
        Ok(())
    }
}
