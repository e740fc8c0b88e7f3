//! Evicts cache entries whenever the database changes. The progress of evictions is a checkpoint in Redis, so a Redis
//! that has gone back in time gets the evictions again.

use std::collections::{BTreeSet, VecDeque};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures_util::future::try_join_all;

use super::tables::{NotedChange, last_seq};
use super::{Outcome, Place, Projection};
use crate::decode::Fields;
use crate::stores::checkpoint::{Checkpoints, Commit, CompareAndSet};
use crate::stores::redis::{Call, Keyspace, Redis, Script};
use crate::stores::sql::{Connection, Database};
use crate::stores::{StoreError, StoreResult};
use crate::util::unique_token;

static EVICT: LazyLock<Script> = LazyLock::new(|| Script::new("allow-oom", include_str!("evict.lua")));

/// The most ids in one eviction.
const MAX_IDS: usize = 500;
/// The hash that holds the checkpoints of evictions.
const CHECKPOINTS: &str = "evictions";

#[derive(Clone)]
pub struct Evictor {
    pub keyspace: Keyspace,
    /// In external mode, the id that an event says has changed.
    pub id_of: fn(Fields<'_>) -> Result<String, String>,
    /// An id's keys in the keyspace, without the prefix. `None` if the cache lies in the API processes, which
    /// follow [`Self::CHANGES`].
    pub keys: Option<fn(&str) -> Vec<String>>,
    /// In external mode, a key of the keyspace that only this kind of event deletes.
    pub further_key: fn(Fields<'_>) -> Option<String>,
    pub theirs: Option<TheirKeys>,
}

/// What is to be evicted.
#[derive(Default)]
struct Changed {
    ids: BTreeSet<String>,
    further_keys: BTreeSet<String>,
}

/// Other programs' cache entries.
#[derive(Clone)]
pub struct TheirKeys {
    /// The setting that names the entries.
    pub setting: &'static str,
    pub patterns: Vec<String>,
    /// The text that stands for the id in the patterns.
    pub placeholder: &'static str,
    /// A separate connection, so that trouble with these entries' shards does not open the keyspace's breaker.
    pub redis: Redis,
}

impl TheirKeys {
    /// Deletes the keys one by one. In a cluster the keys lie in other slots, which a script cannot reach.
    async fn delete(&self, ids: &BTreeSet<String>) -> StoreResult<()> {
        let mut deletions: Vec<redis::Cmd> = Vec::new();
        for id in ids {
            for pattern in &self.patterns {
                let key = pattern.replace(self.placeholder, id);
                deletions.push(redis::cmd("UNLINK").arg(key).to_owned());
            }
        }

        let deleted = try_join_all(deletions.iter().map(|deletion| self.redis.run::<()>(deletion))).await;
        match deleted {
            Ok(_) => Ok(()),
            Err(error) => Err(StoreError::Transient(format!("{}: {error}", self.setting))),
        }
    }
}

impl Evictor {
    /// The key of the log of changed ids. The log is a list, which `evict.lua` describes.
    pub const CHANGES: &str = "changes";

    async fn checkpoints(&self) -> StoreResult<Checkpoints> {
        self.keyspace.checkpoints(CHECKPOINTS).await
    }

    async fn evict(&self, changed: &Changed, updates: &[CompareAndSet]) -> StoreResult<Commit> {
        let their_deletion = match &self.theirs {
            Some(theirs) => theirs.delete(&changed.ids).await,
            None => Ok(()),
        };

        // If other programs' keys could not be deleted, tallyd's own keys are still deleted, but the checkpoint stays.
        let updates: &[CompareAndSet] = if their_deletion.is_ok() { updates } else { &[] };
        let call = self.eviction_call(changed, updates);
        let commit = self.keyspace.commit(&EVICT, &call).await?;

        their_deletion?;
        Ok(commit)
    }

    /// The keys and arguments of `evict.lua`.
    fn eviction_call(&self, changed: &Changed, updates: &[CompareAndSet]) -> Call {
        let mut call = Call::default();
        call.compare_and_set(&self.keyspace.key(CHECKPOINTS), updates);

        let mut stamp = String::new();
        let mut logged_ids = String::new();
        if self.keys.is_none() && !changed.ids.is_empty() {
            stamp = unique_token();
            for id in &changed.ids {
                logged_ids.push('\n');
                logged_ids.push_str(id);
            }
        }
        call.key(self.keyspace.key(Self::CHANGES)).arg(stamp).arg(logged_ids);

        if let Some(keys_of) = self.keys {
            for id in &changed.ids {
                for key in keys_of(id) {
                    call.key(self.keyspace.key(key));
                }
            }
        }
        for key in &changed.further_keys {
            call.key(self.keyspace.key(key));
        }
        call
    }
}

/// Managed mode: follows the changes that commits note in the database.
pub struct ChangeFollower {
    pub evictor: Evictor,
    pub database: Database,
    pub name: String,
}

impl ChangeFollower {
    /// The field of the checkpoint, which holds the last change that was evicted.
    const FIELD: &str = "changes";

    /// Returns once every change so far is evicted.
    pub async fn drain(&self) -> StoreResult<()> {
        while self.evict_next_changes().await? {}
        Ok(())
    }

    /// Returns whether there may be more changes.
    async fn evict_next_changes(&self) -> StoreResult<bool> {
        let checkpoint = self.evictor.checkpoints().await?.remove(Self::FIELD).unwrap_or_default();
        // A missing or damaged checkpoint lies before every change.
        let (seq, id): (i64, String) = serde_json::from_str(&checkpoint).unwrap_or_default();
        let changes = self.changes_after(NotedChange { seq, id }).await?;
        let Some(last_change) = changes.last() else {
            return Ok(false);
        };

        let next_checkpoint = serde_json::json!([last_change.seq, last_change.id]).to_string();
        let update = CompareAndSet::new(Self::FIELD, checkpoint, next_checkpoint);
        let is_full_page = changes.len() == MAX_IDS;
        let changed = Changed { ids: changes.into_iter().map(|change| change.id).collect(), ..Changed::default() };
        let commit = self.evictor.evict(&changed, &[update]).await?;
        Ok(is_full_page || commit != Commit::Done)
    }

    /// The next page of changes. If the database has gone back in time, the changes are read from the start.
    async fn changes_after(&self, last_evicted: NotedChange) -> StoreResult<Vec<NotedChange>> {
        let read = async |mut connection: Connection| {
            let has_gone_back = last_seq(&mut connection, &self.name).await? < last_evicted.seq;
            let start = if has_gone_back { NotedChange::default() } else { last_evicted };
            let changes = start.following(&mut connection, &self.name, MAX_IDS).await?;
            connection.release_with(changes)
        };
        self.database.read(read).await
    }
}

/// External mode: follows the topics. Producers publish before they commit, and replicas lag, so each eviction is
/// repeated after a while. Only the repeat advances the stored checkpoint.
pub struct TopicEvictions {
    evictor: Evictor,
    batch: Changed,
    /// Oldest first.
    repeats: VecDeque<Repeat>,
}

/// An eviction that waits to be made a second time.
struct Repeat {
    due_at: Instant,
    changed: Changed,
    updates: Vec<CompareAndSet>,
}

impl TopicEvictions {
    const REPEAT_AFTER: Duration = Duration::from_secs(3);
    const MAX_REPEATS: usize = 500;

    pub fn new(evictor: Evictor) -> Self {
        Self { evictor, batch: Changed::default(), repeats: VecDeque::new() }
    }
}

#[async_trait]
impl Projection for TopicEvictions {
    async fn open(&mut self) -> StoreResult<()> {
        self.clear();
        Ok(())
    }

    fn fold(&mut self, event: Fields<'_>, _: Place) -> Result<Outcome, String> {
        self.batch.ids.insert((self.evictor.id_of)(event)?);
        if let Some(key) = (self.evictor.further_key)(event) {
            self.batch.further_keys.insert(key);
        }
        Ok(Outcome::Applied(None))
    }

    fn is_full(&self) -> bool {
        self.batch.ids.len() >= MAX_IDS
    }

    fn clear(&mut self) {
        self.batch = Changed::default();
    }

    /// The checkpoints as they will be after the waiting repeats. If the repeats no longer follow on from the stored
    /// checkpoints, the repeats are dropped, so that the worker seeks.
    async fn checkpoints(&mut self) -> StoreResult<Checkpoints> {
        let stored = self.evictor.checkpoints().await?;
        let mut after_repeats = stored.clone();
        for update in self.repeats.iter().flat_map(|repeat| &repeat.updates) {
            if !update.starts_at(&after_repeats) {
                self.repeats.clear();
                return Ok(stored);
            }
            after_repeats.insert(update.field.clone(), update.text());
        }
        Ok(after_repeats)
    }

    async fn commit(&mut self, updates: &[CompareAndSet]) -> StoreResult<Commit> {
        if self.repeats.len() >= Self::MAX_REPEATS {
            self.tick().await?;
            return Ok(Commit::Held);
        }
        if !self.batch.ids.is_empty() {
            self.evictor.evict(&self.batch, &[]).await?;
        }

        let changed = std::mem::take(&mut self.batch);
        if !updates.is_empty() {
            let due_at = Instant::now() + Self::REPEAT_AFTER;
            self.repeats.push_back(Repeat { due_at, changed, updates: updates.to_vec() });
        }
        debug_assert!(self.repeats.len() <= Self::MAX_REPEATS, "the queue of repeats is bounded");
        Ok(Commit::Done)
    }

    async fn tick(&mut self) -> StoreResult<()> {
        while let Some(repeat) = self.repeats.front() {
            if repeat.due_at > Instant::now() {
                break;
            }
            let commit = self.evictor.evict(&repeat.changed, &repeat.updates).await?;
            if commit == Commit::Done {
                self.repeats.pop_front();
            } else {
                self.repeats.clear();
            }
        }
        Ok(())
    }
}
