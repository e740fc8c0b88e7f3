//! The keys that a rebuild writes, and the chain of numbered writes that proves the keys complete.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, LazyLock};

use async_trait::async_trait;

use super::store::APPLY_UPDATES;
use super::{Layout, PeriodStore};
use crate::calendar::Moment;
use crate::decode::Fields;
use crate::pipeline::{Conflicts, Outcome, Place, Projection};
use crate::stores::checkpoint::{Checkpoints, Commit, CompareAndSet};
use crate::stores::redis::{Call, Script};
use crate::stores::{StoreError, StoreResult};

static RUN_COMMAND: LazyLock<Script> = LazyLock::new(|| {
    let body = "local refused, name, command = refusal(), key(), arg()
        if refused then return refused end
        redis.call(command, name, unpack(ARGV, args_read + 1))
        expire(name, SHARED_EXPIRY)
        apply_updates()
        return 'done'";
    Script::new("", body)
});

const VALUES_PER_SCRIPT: usize = 1000;
const LOST: &str = "Redis lost some of the rebuild's writes, as by a restart or a failover; run it again";

/// Each write is numbered, and expects the number of the previous write. So a Redis that has lost a write, or has run a
/// write twice, refuses all later writes and the swap.
#[derive(Clone)]
pub struct StagedKeys {
    pub store: PeriodStore,
    pub layout: Layout,
    /// How many numbered writes have succeeded. Clones share the count.
    chain_length: Arc<AtomicU64>,
}

impl StagedKeys {
    pub(super) async fn create(store: PeriodStore, layout: Layout) -> StoreResult<Self> {
        store.create(&layout).await?;
        let staged = Self { store, layout, chain_length: Arc::default() };

        // An empty write starts the chain.
        let call = staged.numbered_call();
        staged.write(&APPLY_UPDATES, &call).await?;
        Ok(staged)
    }

    pub(super) fn projection(&self) -> Box<dyn Projection> {
        Box::new(ChainedProjection { inner: self.store.projection(), staged: self.clone() })
    }

    pub async fn clear(&self, name: &str) -> StoreResult<()> {
        let call = self.command_call(name, "UNLINK");
        self.write(&RUN_COMMAND, &call).await
    }

    /// Runs a command such as `RPUSH` or `HSET` on a key that periods share.
    pub async fn append(&self, name: &str, command: &str, values: &[impl AsRef<[u8]> + Sync]) -> StoreResult<()> {
        for chunk in values.chunks(VALUES_PER_SCRIPT) {
            let arguments: Vec<&[u8]> = chunk.iter().map(AsRef::as_ref).collect();
            let mut call = self.command_call(name, command);
            call.arg(arguments);
            self.write(&RUN_COMMAND, &call).await?;
        }
        Ok(())
    }

    /// A call for the next write of the chain.
    fn numbered_call(&self) -> Call {
        self.store.committing(&self.layout, &[self.chain_extension()])
    }

    /// A call of `RUN_COMMAND`, to which the command's values can be added.
    fn command_call(&self, name: &str, command: &str) -> Call {
        let mut call = self.numbered_call();
        call.key(self.store.keyspace.key(name)).arg(command);
        call
    }

    async fn write(&self, script: &Script, call: &Call) -> StoreResult<()> {
        let commit = self.store.keyspace.commit(script, call).await?;
        self.note_commit(commit).await?;
        if commit != Commit::Done {
            return Err(StoreError::Fatal("the rebuild's keys were changed by another process".into()));
        }
        Ok(())
    }

    /// An update that conflicts unless Redis has every write so far, and that counts no further write.
    pub(super) fn chain_check(&self) -> CompareAndSet {
        self.chain_update(0)
    }

    /// An update that conflicts unless Redis has every write so far, and that counts one more write.
    fn chain_extension(&self) -> CompareAndSet {
        self.chain_update(1)
    }

    fn chain_update(&self, added_writes: u64) -> CompareAndSet {
        let length = self.chain_length.load(SeqCst);
        let expected = if length == 0 { String::new() } else { length.to_string() };
        CompareAndSet::new("chain", expected, (length + added_writes).to_string())
    }

    /// Fails unless Redis has every numbered write.
    pub(super) async fn verify(&self) -> StoreResult<()> {
        let check = self.chain_check();
        let stored = self.store.checkpoints().await?;
        if !check.starts_at(&stored) {
            return Err(StoreError::Fatal(LOST.into()));
        }
        Ok(())
    }

    /// Settling's writes are not numbered. Once a numbered write has followed the settling, this check proves that
    /// Redis has those writes too.
    pub(super) async fn verify_settled(&self) -> StoreResult<()> {
        if !self.store.data.is_settled(&self.store.keyspace).await? {
            return Err(StoreError::Fatal(LOST.into()));
        }
        Ok(())
    }

    /// Counts a write that succeeded. After a refusal, fails if the cause is a broken chain.
    async fn note_commit(&self, commit: Commit) -> StoreResult<()> {
        if commit != Commit::Done {
            return self.verify().await;
        }
        self.chain_length.fetch_add(1, SeqCst);
        Ok(())
    }
}

/// A projection whose commits are numbered writes.
struct ChainedProjection {
    inner: Box<dyn Projection>,
    staged: StagedKeys,
}

#[async_trait]
impl Projection for ChainedProjection {
    async fn open(&mut self) -> StoreResult<()> {
        self.staged.verify().await?;
        self.inner.open().await
    }

    fn fold(&mut self, event: Fields<'_>, place: Place) -> Result<Outcome, String> {
        self.inner.fold(event, place)
    }

    fn is_full(&self) -> bool {
        self.inner.is_full()
    }

    fn clear(&mut self) {
        self.inner.clear();
    }

    async fn checkpoints(&mut self) -> StoreResult<Checkpoints> {
        self.inner.checkpoints().await
    }

    async fn commit(&mut self, updates: &[CompareAndSet]) -> StoreResult<Commit> {
        let mut updates = updates.to_vec();
        updates.push(self.staged.chain_extension());

        let commit = self.inner.commit(&updates).await?;
        self.staged.note_commit(commit).await?;
        Ok(commit)
    }

    async fn finish(&mut self) -> StoreResult<()> {
        self.inner.finish().await
    }

    async fn conflicts(&mut self) -> StoreResult<Conflicts> {
        self.inner.conflicts().await
    }

    async fn mark_gap(&mut self, until: Moment) -> StoreResult<()> {
        self.inner.mark_gap(until).await
    }
}
