//! Evicts what was cached from the database whenever that changes. How far evictions have come is a
//! checkpoint in Redis, so a Redis that went back in time gets them again.

use std::collections::{BTreeSet, VecDeque};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures_util::future::try_join_all;

use super::{Outcome, Projection};
use crate::calendar::Moment;
use crate::decode::{Event, Stream};
use crate::stores::checkpoint::{Checkpoints, Commit, Move};
use crate::stores::redis::{Call, Redis, Script, Space};
use crate::stores::sql::{Database, Param, Row};
use crate::stores::{StoreError, StoreResult, unique_token};

static EVICT: LazyLock<Script> = LazyLock::new(|| Script::new("allow-oom", include_str!("evict.lua")));

const MAX_IDS: usize = 500;

#[derive(Clone)]
pub struct Evictor {
    pub space: Space,
    /// An id's keys in `space`, without prefix.
    pub keys: fn(&str) -> Vec<String>,
    /// Other programs' keys, with `{formId}` for the id.
    pub also: Vec<String>,
    /// For those, so that trouble with their shards does not trip the breaker of `space`.
    pub their_redis: Redis,
}

impl Evictor {
    async fn checkpoints(&self) -> StoreResult<Checkpoints> {
        self.space.checkpoints(&self.space.key("evictions")).await
    }

    async fn evict(&self, ids: &BTreeSet<String>, moves: &[Move]) -> StoreResult<Commit> {
        // In a cluster these lie in other slots, where a script cannot reach.
        let theirs = ids.iter().flat_map(|id| self.also.iter().map(|key| key.replace("{formId}", id)));
        let deletions: Vec<redis::Cmd> = theirs.map(|key| redis::cmd("UNLINK").arg(key).to_owned()).collect();
        let deleted = try_join_all(deletions.iter().map(|deletion| self.their_redis.run::<()>(deletion))).await;

        // If that failed, tallyd's own keys still go, and the checkpoint waits.
        let mut call = Call::moving(&self.space.key("evictions"), if deleted.is_ok() { moves } else { &[] });
        call.arg(if ids.is_empty() { String::new() } else { unique_token() });
        for key in ids.iter().flat_map(|id| (self.keys)(id)) {
            call.key(self.space.key(key));
        }
        let reply: String = self.space.run(&EVICT, &call).await?;
        deleted.map_err(|error| StoreError::Transient(format!("statistics.also_evict: {error}")))?;
        Commit::from_reply(&reply)
    }
}

/// Managed mode: follows the changes that commits note in the database.
pub struct Invalidator {
    pub evictor: Evictor,
    pub database: Database,
    pub stream: Stream,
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
        let stream = Param::text(self.stream.name());
        let read = async |mut connection: crate::stores::sql::Lent| {
            let sql = "select seq from tallyd_projections where name = $1";
            let went_back = connection.number(sql, std::slice::from_ref(&stream)).await? < seq;
            let (seq, id) = if went_back { (0, "") } else { (seq, id.as_str()) };
            let sql = format!(
                "select seq, id from tallyd_changes where projection = $1 and (seq, id) > ($2, $3) \
                order by seq, id limit {MAX_IDS}"
            );
            let change = |row: &dyn Row| Ok((row.int(0)?.unwrap_or(0), row.text(1)?.unwrap_or_default().to_owned()));
            let changes = connection.all(&sql, &[stream.clone(), Param::int(seq), Param::text(id)], change).await?;
            connection.finish(changes)
        };
        let changes = self.database.read(read).await?;
        let Some(last) = changes.last() else {
            return Ok(false);
        };
        let step = Move { field: "changes".into(), from, to: serde_json::json!(last).to_string() };
        let full = changes.len() == MAX_IDS;
        let commit = self.evictor.evict(&changes.into_iter().map(|(_, id)| id).collect(), &[step]).await?;
        Ok(full || commit != Commit::Done)
    }
}

/// External mode: follows the topics. Producers publish before they commit and replicas lag, so each
/// eviction is repeated after a while, and only the repeat moves the stored checkpoint.
pub struct TopicEvictions {
    evictor: Evictor,
    batch: BTreeSet<String>,
    repeats: VecDeque<(Instant, BTreeSet<String>, Vec<Move>)>,
}

impl TopicEvictions {
    const REPEAT_AFTER: Duration = Duration::from_secs(3);
    const MAX_REPEATS: usize = 500;

    pub fn new(evictor: Evictor) -> Self {
        Self { evictor, batch: BTreeSet::new(), repeats: VecDeque::new() }
    }
}

#[async_trait]
impl Projection for TopicEvictions {
    fn fold(&mut self, event: Event<'_>, _now: Moment) -> Outcome {
        match event {
            Event::FormTouched { form_id } => self.batch.insert(form_id.into_string()),
            Event::AccommodationTouched { .. } => self.batch.insert("*".into()),
            _ => return Outcome::Ignored,
        };
        Outcome::Applied
    }

    fn is_full(&self) -> bool {
        self.batch.len() >= MAX_IDS
    }

    fn clear(&mut self) {
        self.batch.clear();
    }

    /// As they will be once the waiting repeats are made. Repeats that no longer follow on from what
    /// is stored are dropped, so that the worker seeks.
    async fn checkpoints(&mut self) -> StoreResult<Checkpoints> {
        let stored = self.evictor.checkpoints().await?;
        let mut coming = stored.clone();
        for step in self.repeats.iter().flat_map(|(_, _, moves)| moves) {
            if !step.starts_at(&coming) {
                self.repeats.clear();
                return Ok(stored);
            }
            coming.insert(step.field.clone(), step.to.clone());
        }
        Ok(coming)
    }

    async fn commit(&mut self, moves: &[Move]) -> StoreResult<Commit> {
        if self.repeats.len() >= Self::MAX_REPEATS {
            self.tick().await?;
            return Ok(Commit::Held);
        }
        if !self.batch.is_empty() {
            self.evictor.evict(&self.batch, &[]).await?;
        }
        let ids = std::mem::take(&mut self.batch);
        if !moves.is_empty() {
            self.repeats.push_back((Instant::now() + Self::REPEAT_AFTER, ids, moves.to_vec()));
        }
        Ok(Commit::Done)
    }

    async fn tick(&mut self) -> StoreResult<()> {
        while let Some((_, ids, moves)) = self.repeats.front().filter(|(due, ..)| *due <= Instant::now()) {
            match self.evictor.evict(ids, moves).await? {
                Commit::Done => drop(self.repeats.pop_front()),
                _ => self.repeats.clear(),
            }
        }
        Ok(())
    }
}
