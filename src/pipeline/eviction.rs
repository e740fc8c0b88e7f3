//! Evicts what was cached from the database whenever that changes. How far evictions have come is a
//! checkpoint in Redis, so a Redis that went back in time gets them again.

use std::collections::{BTreeSet, VecDeque};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures_util::future::try_join_all;

use super::tables::last_seq;
use super::{Outcome, Place, Projection};
use crate::decode::Fields;
use crate::stores::checkpoint::{Checkpoints, Commit, CompareAndSet};
use crate::stores::redis::{Call, Keyspace, Redis, Script};
use crate::stores::sql::{Connection, Database, Param, Row};
use crate::stores::{StoreError, StoreResult};
use crate::util::unique_token;

static EVICT: LazyLock<Script> = LazyLock::new(|| Script::new("allow-oom", include_str!("evict.lua")));

const MAX_IDS: usize = 500;

#[derive(Clone)]
pub struct Evictor {
    pub keyspace: Keyspace,
    /// In external mode, the id that an event says has changed.
    pub id_of: fn(Fields<'_>) -> Result<String, String>,
    /// An id's keys in the keyspace, without prefix. With `None`, the cache lies in the API processes, which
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
    /// The setting that names them.
    pub setting: &'static str,
    pub patterns: Vec<String>,
    /// What stands for the id in those.
    pub placeholder: &'static str,
    /// A connection of their own, so that trouble with their shards does not open the keyspace's breaker.
    pub redis: Redis,
}

impl TheirKeys {
    /// One by one: in a cluster they lie in other slots, where a script cannot reach.
    async fn delete(&self, ids: &BTreeSet<String>) -> StoreResult<()> {
        let keys = ids.iter().flat_map(|id| self.patterns.iter().map(|key| key.replace(self.placeholder, id)));
        let deletions: Vec<redis::Cmd> = keys.map(|key| redis::cmd("UNLINK").arg(key).to_owned()).collect();
        let deleted = try_join_all(deletions.iter().map(|deletion| self.redis.run::<()>(deletion))).await;
        deleted.map(drop).map_err(|error| StoreError::Transient(format!("{}: {error}", self.setting)))
    }
}

impl Evictor {
    /// A list, described in `evict.lua`.
    pub const CHANGES: &str = "changes";

    async fn checkpoints(&self) -> StoreResult<Checkpoints> {
        self.keyspace.checkpoints("evictions").await
    }

    async fn evict(&self, Changed { ids, further_keys }: &Changed, updates: &[CompareAndSet]) -> StoreResult<Commit> {
        let deleted = match &self.theirs {
            Some(theirs) => theirs.delete(ids).await,
            None => Ok(()),
        };
        // If that failed, tallyd's own keys still go, and the checkpoint waits.
        let mut call = Call::default();
        call.compare_and_set(&self.keyspace.key("evictions"), if deleted.is_ok() { updates } else { &[] });
        call.key(self.keyspace.key(Self::CHANGES));
        match self.keys {
            None if !ids.is_empty() => {
                call.arg(unique_token()).arg(String::from_iter(ids.iter().flat_map(|id| ["\n", id])))
            }
            _ => call.arg("").arg(""),
        };
        for key in
            self.keys.iter().flat_map(|keys| ids.iter().flat_map(|id| keys(id))).chain(further_keys.iter().cloned())
        {
            call.key(self.keyspace.key(key));
        }
        let commit = self.keyspace.commit(&EVICT, &call).await?;
        deleted.map(|()| commit)
    }
}

/// Managed mode: follows the changes that commits note in the database.
pub struct Invalidator {
    pub evictor: Evictor,
    pub database: Database,
    pub name: &'static str,
}

impl Invalidator {
    /// Returns once every change so far is evicted.
    pub async fn drain(&self) -> StoreResult<()> {
        while self.step().await? {}
        Ok(())
    }

    /// Returns whether there may be more.
    async fn step(&self) -> StoreResult<bool> {
        let from = self.evictor.checkpoints().await?.remove("changes").unwrap_or_default();
        let (seq, id): (i64, String) = serde_json::from_str(&from).unwrap_or_default();
        let name = Param::text(self.name);
        let read = async |mut connection: Connection| {
            let went_back = last_seq(&mut connection, self.name).await? < seq;
            let (seq, id) = if went_back { (0, "") } else { (seq, id.as_str()) };
            let sql = format!(
                "select seq, id from tallyd_changes where projection = $1 and (seq, id) > ($2, $3) \
                order by seq, id limit {MAX_IDS}"
            );
            let change = |row: &dyn Row| Ok((row.int(0)?.unwrap_or(0), row.text(1)?.unwrap_or_default().to_owned()));
            let changes = connection.all(&sql, &[name.clone(), Param::int(seq), Param::text(id)], change).await?;
            connection.finish(changes)
        };
        let changes = self.database.read(read).await?;
        let Some(last) = changes.last() else {
            return Ok(false);
        };
        let step = CompareAndSet::new("changes", from, serde_json::json!(last).to_string());
        let full = changes.len() == MAX_IDS;
        let changed = Changed { ids: changes.into_iter().map(|(_, id)| id).collect(), ..Changed::default() };
        let commit = self.evictor.evict(&changed, &[step]).await?;
        Ok(full || commit != Commit::Done)
    }
}

/// External mode: follows the topics. Producers publish before they commit and replicas lag, so each
/// eviction is repeated after a while, and only the repeat moves the stored checkpoint.
pub struct TopicEvictions {
    evictor: Evictor,
    batch: Changed,
    repeats: VecDeque<(Instant, Changed, Vec<CompareAndSet>)>,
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
        self.batch.further_keys.extend((self.evictor.further_key)(event));
        Ok(Outcome::Applied(None))
    }

    fn is_full(&self) -> bool {
        self.batch.ids.len() >= MAX_IDS
    }

    fn clear(&mut self) {
        self.batch = Changed::default();
    }

    /// As they will be once the waiting repeats are made. Repeats that no longer follow on from what
    /// is stored are dropped, so that the worker seeks.
    async fn checkpoints(&mut self) -> StoreResult<Checkpoints> {
        let stored = self.evictor.checkpoints().await?;
        let mut coming = stored.clone();
        for step in self.repeats.iter().flat_map(|(_, _, updates)| updates) {
            if !step.starts_at(&coming) {
                self.repeats.clear();
                return Ok(stored);
            }
            coming.insert(step.field.clone(), step.text());
        }
        Ok(coming)
    }

    async fn commit(&mut self, updates: &[CompareAndSet]) -> StoreResult<Commit> {
        if self.repeats.len() >= Self::MAX_REPEATS {
            self.tick().await?;
            return Ok(Commit::Held);
        }
        if !self.batch.ids.is_empty() {
            self.evictor.evict(&self.batch, &[]).await?;
        }
        let ids = std::mem::take(&mut self.batch);
        if !updates.is_empty() {
            self.repeats.push_back((Instant::now() + Self::REPEAT_AFTER, ids, updates.to_vec()));
        }
        Ok(Commit::Done)
    }

    async fn tick(&mut self) -> StoreResult<()> {
        while let Some((_, ids, updates)) = self.repeats.front().filter(|(due, ..)| *due <= Instant::now()) {
            match self.evictor.evict(ids, updates).await? {
                Commit::Done => drop(self.repeats.pop_front()),
                _ => self.repeats.clear(),
            }
        }
        Ok(())
    }
}
