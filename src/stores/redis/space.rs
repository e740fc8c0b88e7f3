//! One feature's keys, all under one hash tag, and the scripts that run on them.

use std::sync::LazyLock;
use std::time::Duration;

use chrono::NaiveDate;
use redis::{Arg, Cmd, FromRedisValue, ToRedisArgs};

use super::connection::{Redis, refusal};
use crate::calendar::Moment;
use crate::config::{Config, UsageError};
use crate::stores::checkpoint::{Checkpoints, Commit, Move};
use crate::stores::{StoreError, StoreResult};

/// Raised when stored data changes in a way that an earlier release would misread.
const FORMAT: u32 = 1;

static VERIFY: LazyLock<Script> = LazyLock::new(|| Script::new("no-writes", "check_format()"));
/// Redis refuses a script that may write before running it, if it is full or a replica.
static WRITABLE: LazyLock<Script> = LazyLock::new(|| Script::new("", "check_format()"));

pub struct Script {
    source: String,
    sha: String,
}

impl Script {
    /// `flags`: none for writes, which a full Redis refuses whole; `allow-oom`; or `no-writes`.
    pub fn new(flags: &str, body: &str) -> Self {
        let source = format!("#!lua flags={flags}\n{}{body}", include_str!("prelude.lua"));
        Self { sha: redis::Script::new(&source).get_hash().to_owned(), source }
    }
}

/// What a script is given beyond what the prelude reads by itself.
#[derive(Default)]
pub struct Call {
    move_keys: Vec<String>,
    move_args: Cmd,
    keys: Vec<String>,
    args: Cmd,
}

impl Call {
    pub fn key(&mut self, key: String) -> &mut Self {
        self.keys.push(key);
        self
    }

    pub fn arg(&mut self, arg: impl ToRedisArgs) -> &mut Self {
        self.args.arg(arg);
        self
    }

    /// The script writes only if this field still is `from`, and then makes it `to`.
    pub fn swap(&mut self, key: String, field: &str, from: &[u8], to: &[u8]) -> &mut Self {
        self.move_keys.push(key);
        self.move_args.arg(field).arg(from).arg(to);
        self
    }

    pub fn moving(key: &str, moves: &[Move]) -> Self {
        let mut call = Self::default();
        for step in moves {
            call.swap(key.into(), &step.field, step.from.as_bytes(), step.to.as_bytes());
        }
        call
    }
}

#[derive(Clone)]
pub struct Space {
    pub redis: Redis,
    prefix: String,
    /// Empty where the data does not depend on a zone.
    zone: &'static str,
    /// When all of a rebuild's staging keys expire.
    deadline: Option<Moment>,
}

impl Space {
    /// Each space has a connection of its own, so that one sick shard holds up one feature.
    pub fn new(config: &Config, tag: &str, timeout: Duration) -> Result<Self, UsageError> {
        let prefix = format!("{}:{{{tag}}}:", config.namespace);
        let redis = Redis::new(&config.redis, format!("{prefix}meta"), timeout)?;
        Ok(Self { redis, prefix, zone: config.time_zone.name(), deadline: None })
    }

    pub fn in_any_zone(self) -> Self {
        Self { zone: "", ..self }
    }

    pub fn staging(&self, token: &str, deadline: Moment) -> Self {
        Self { prefix: self.key(format_args!("rebuild:{token}:")), deadline: Some(deadline), ..self.clone() }
    }

    pub fn zone(&self) -> &'static str {
        self.zone
    }

    pub fn key(&self, name: impl std::fmt::Display) -> String {
        format!("{}{name}", self.prefix)
    }

    /// A call that makes `moves`. A rebuild's are kept in its marker, and so expire with it.
    pub fn moving(&self, moves: &[Move]) -> Call {
        Call::moving(&self.key(if self.deadline.is_some() { "meta" } else { "checkpoints" }), moves)
    }

    pub async fn run<T: FromRedisValue>(&self, script: &Script, call: &Call) -> StoreResult<T> {
        let command = |name: &str, script: &str| {
            let mut command = redis::cmd(name);
            command.arg(script).arg(3 + call.move_keys.len() + call.keys.len());
            command.arg(self.key("meta")).arg(self.key("hold")).arg(self.key("periods"));
            command.arg(&call.move_keys).arg(&call.keys);
            command.arg(FORMAT).arg(self.zone).arg(self.deadline.map_or(0, Moment::seconds)).arg(call.move_keys.len());
            for arg in call.move_args.args_iter().chain(call.args.args_iter()) {
                if let Arg::Simple(bytes) = arg {
                    command.arg(bytes);
                }
            }
            command
        };
        match self.redis.try_run(&command("EVALSHA", &script.sha)).await? {
            Err(error) if error.code() == Some("NOSCRIPT") => self.redis.run(&command("EVAL", &script.source)).await,
            answer => answer.map_err(|error| refusal(&error)),
        }
    }

    /// Fails for good if the stored format or time zone is another.
    pub async fn verify(&self) -> StoreResult<()> {
        self.run(&VERIFY, &Call::default()).await
    }

    pub async fn verify_writable(&self) -> StoreResult<()> {
        self.run(&WRITABLE, &Call::default()).await
    }

    pub async fn checkpoints(&self, key: &str) -> StoreResult<Checkpoints> {
        self.verify().await?;
        self.redis.run(redis::cmd("HGETALL").arg(key)).await
    }

    /// The first days of the periods that may hold data.
    pub async fn periods(&self) -> StoreResult<Vec<NaiveDate>> {
        let names: Vec<String> = self.redis.run(redis::cmd("HKEYS").arg(self.key("periods"))).await?;
        Ok(names.iter().filter_map(|name| name.parse().ok()).collect())
    }
}

impl Commit {
    pub fn from_reply(reply: &str) -> StoreResult<Self> {
        match reply {
            "done" => Ok(Self::Done),
            "moved" => Ok(Self::Moved),
            "held" => Ok(Self::Held),
            _ => Err(StoreError::Transient(format!("a Redis script answered {reply:?}"))),
        }
    }
}
