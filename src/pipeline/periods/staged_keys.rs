//! The keys that a rebuild writes, and the chain that proves them whole.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, LazyLock};

use async_trait::async_trait;

use super::store::SET;
use super::{Layout, PeriodStore};
use crate::calendar::Moment;
use crate::decode::Fields;
use crate::pipeline::{Conflicts, Outcome, Place, Projection};
use crate::stores::checkpoint::{Checkpoints, Commit, CompareAndSet};
use crate::stores::redis::{Call, Script};
use crate::stores::{StoreError, StoreResult};

static APPEND: LazyLock<Script> = LazyLock::new(|| {
    let body = "local refused, name, command = refusal(), key(), arg()
        if refused then return refused end
        redis.call(command, name, unpack(ARGV, args_read + 1))
        expire(name, SHARED_EXPIRY)
        apply_updates()
        return 'done'";
    Script::new("", body)
});

const LOST: &str = "Redis lost some of the rebuild's writes, as by a restart or a failover; run it again";

/// Each write is numbered, and expects the number of the one before. So a Redis that has
/// lost some, or has run one twice, refuses all that follow, and the swap.
#[derive(Clone)]
pub struct StagedKeys {
    pub store: PeriodStore,
    pub layout: Layout,
    length: Arc<AtomicU64>,
}

impl StagedKeys {
    pub(super) async fn create(store: PeriodStore, layout: Layout) -> StoreResult<Self> {
        store.create(&layout).await?;
        let staged = Self { store, layout, length: Arc::default() };
        staged.write(&SET, |_| {}).await?;
        Ok(staged)
    }

    pub(super) fn projection(&self) -> Box<dyn Projection> {
        Box::new(Chained(self.store.projection(), self.clone()))
    }

    async fn write(&self, script: &Script, add: impl FnOnce(&mut Call)) -> StoreResult<()> {
        let mut call = self.store.committing(&self.layout, &[self.link(1)]);
        add(&mut call);
        match self.note(self.store.keyspace.commit(script, &call).await?).await? {
            Commit::Done => Ok(()),
            _ => Err(StoreError::Fatal("the rebuild's keys were changed by another process".into())),
        }
    }

    pub async fn clear(&self, name: &str) -> StoreResult<()> {
        self.append(name, "UNLINK", &[""; 0]).await
    }

    /// Runs a command such as `RPUSH` or `HSET` on a key that periods share.
    pub async fn append(&self, name: &str, command: &str, values: &[impl AsRef<[u8]> + Sync]) -> StoreResult<()> {
        for values in values.chunks(1000).chain((command == "UNLINK").then_some(values)) {
            let add = |call: &mut Call| {
                call.key(self.store.keyspace.key(name))
                    .arg(command)
                    .arg(Vec::from_iter(values.iter().map(AsRef::as_ref)));
            };
            self.write(&APPEND, add).await?;
        }
        Ok(())
    }

    pub(super) fn link(&self, step: u64) -> CompareAndSet {
        let length = self.length.load(SeqCst);
        CompareAndSet::new(
            "chain",
            if length == 0 { String::new() } else { length.to_string() },
            (length + step).to_string(),
        )
    }

    pub(super) async fn verify(&self) -> StoreResult<()> {
        self.link(0).starts_at(&self.store.checkpoints().await?).then_some(()).ok_or(StoreError::Fatal(LOST.into()))
    }

    /// Settling's writes are not numbered. Once a numbered write has followed them, this proves them whole too.
    pub(super) async fn verify_settled(&self) -> StoreResult<()> {
        let is_settled = self.store.data.is_settled(&self.store.keyspace).await?;
        is_settled.then_some(()).ok_or(StoreError::Fatal(LOST.into()))
    }

    async fn note(&self, commit: Commit) -> StoreResult<Commit> {
        match commit {
            Commit::Done => drop(self.length.fetch_add(1, SeqCst)),
            _ => self.verify().await?,
        }
        Ok(commit)
    }
}

struct Chained(Box<dyn Projection>, StagedKeys);

#[async_trait]
impl Projection for Chained {
    async fn open(&mut self) -> StoreResult<()> {
        self.1.verify().await?;
        self.0.open().await
    }

    fn fold(&mut self, event: Fields<'_>, place: Place) -> Result<Outcome, String> {
        self.0.fold(event, place)
    }

    fn is_full(&self) -> bool {
        self.0.is_full()
    }

    fn clear(&mut self) {
        self.0.clear();
    }

    async fn checkpoints(&mut self) -> StoreResult<Checkpoints> {
        self.0.checkpoints().await
    }

    async fn commit(&mut self, updates: &[CompareAndSet]) -> StoreResult<Commit> {
        let commit = self.0.commit(&[updates, &[self.1.link(1)]].concat()).await?;
        self.1.note(commit).await
    }

    async fn finish(&mut self) -> StoreResult<()> {
        self.0.finish().await
    }

    async fn conflicts(&mut self) -> StoreResult<Conflicts> {
        self.0.conflicts().await
    }

    async fn mark_gap(&mut self, until: Moment) -> StoreResult<()> {
        self.0.mark_gap(until).await
    }
}
