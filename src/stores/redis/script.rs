//! Lua scripts, each behind `prelude.lua`, and what they are called with.

use redis::{Arg, Cmd, ToRedisArgs};

use crate::calendar::Moment;
use crate::stores::checkpoint::{Commit, CompareAndSet};
use crate::stores::{StoreError, StoreResult};

pub struct Script {
    pub(super) source: String,
    pub(super) sha: String,
}

impl Script {
    /// `flags`: none for writes, which a full Redis refuses whole; `allow-oom`; or `no-writes`.
    pub fn new(flags: &str, body: &str) -> Self {
        let source = format!("#!lua flags={flags}\n{}{body}", include_str!("prelude.lua"));
        Self { sha: redis::Script::new(&source).get_hash().to_owned(), source }
    }
}

/// An expiry as scripts take it: Unix seconds, or 0 for [`Moment::LATEST`], which means never.
pub fn expiry_arg(expiry: Moment) -> i64 {
    if expiry >= Moment::LATEST { 0 } else { expiry.seconds().max(1) }
}

#[derive(Default)]
pub struct Call {
    layout: String,
    shared_expiry: i64,
    holder: String,
    update_keys: Vec<String>,
    update_args: Cmd,
    keys: Vec<String>,
    args: Cmd,
}

impl Call {
    /// The script refuses unless the keyspace still has this layout. `shared_expiry` is for keys that
    /// several periods share.
    pub fn expecting(layout: &str, shared_expiry: Moment) -> Self {
        Self { layout: layout.into(), shared_expiry: expiry_arg(shared_expiry), ..Self::default() }
    }

    /// The script refuses unless this token has the hold.
    pub fn holding(&mut self, token: &str) -> &mut Self {
        self.holder = token.into();
        self
    }

    pub fn key(&mut self, key: String) -> &mut Self {
        self.keys.push(key);
        self
    }

    pub fn arg(&mut self, arg: impl ToRedisArgs) -> &mut Self {
        self.args.arg(arg);
        self
    }

    /// Adds compare-and-sets of fields of the hash at `key`, or of the hash that a move names itself.
    pub fn compare_and_set(&mut self, key: &str, updates: &[CompareAndSet]) -> &mut Self {
        for step in updates {
            let (key, name, expiry) = match &step.hash {
                Some(hash) => (hash.key.as_str(), hash.name.as_str(), expiry_arg(hash.expiry).to_string()),
                None => (key, "", String::new()),
            };
            self.update_keys.push(key.into());
            self.update_args.arg(&step.field).arg(&step.from).arg(&step.to).arg(name).arg(expiry);
        }
        self
    }

    /// Appends KEYS and ARGV, each after those that the keyspace gives to every script.
    pub(super) fn write(&self, command: &mut Cmd, keys: &[String], args: impl ToRedisArgs) {
        command.arg(keys.len() + self.update_keys.len() + self.keys.len());
        command.arg(keys).arg(&self.update_keys).arg(&self.keys);
        command.arg(args).arg(&self.layout).arg(self.shared_expiry).arg(&self.holder).arg(self.update_keys.len());
        for arg in self.update_args.args_iter().chain(self.args.args_iter()) {
            if let Arg::Simple(bytes) = arg {
                command.arg(bytes);
            }
        }
    }
}

impl Commit {
    pub fn from_reply(reply: &str) -> StoreResult<Self> {
        match reply {
            "done" => Ok(Self::Done),
            "conflict" => Ok(Self::Conflict),
            "held" => Ok(Self::Held),
            _ => Err(StoreError::Transient(format!("a Redis script answered {reply:?}"))),
        }
    }
}
