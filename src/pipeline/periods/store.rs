//! A keyspace of periods, as the settings describe it.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use async_trait::async_trait;

use super::{CatalogEntry, Definition, Layout, PeriodData, Retention};
use crate::calendar::Calendar;
use crate::pipeline::{Hold, Projection};
use crate::stores::checkpoint::{Checkpoints, CompareAndSet, DataKey};
use crate::stores::redis::{Call, Keyspace, Script};
use crate::stores::{StoreError, StoreResult};

/// It makes only moves, which a full Redis must allow, so that it can be pruned.
pub(super) static SET: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "allow-oom",
        "local refused = refusal() if refused then return refused end apply_updates() return 'done'",
    )
});
static HOLD: LazyLock<Script> = LazyLock::new(|| Script::new("allow-oom", include_str!("hold.lua")));

/// For others' holds.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub struct PeriodStore {
    /// Its table in the settings, such as `latency`.
    pub name: String,
    pub keyspace: Keyspace,
    pub calendar: Calendar,
    /// What the settings ask for.
    pub retention: Retention,
    pub definition: Option<Definition>,
    /// The settings let anybody read it.
    pub is_public: bool,
    /// For one that the user declared, so that `prune` finds it once the declaration is gone.
    pub catalog: Option<CatalogEntry>,
    pub data: Arc<dyn PeriodData>,
}

pub(super) struct RedisHold {
    pub keyspace: Keyspace,
    pub token: String,
}

#[async_trait]
impl Hold for RedisHold {
    async fn set(&self, millis: i64, renewal: bool) -> StoreResult<bool> {
        self.keyspace.run(&HOLD, Call::default().arg(&self.token).arg(millis).arg(renewal)).await
    }
}

/// Repeats `attempt` until it has a result. It has none while others hold or change the keyspace.
pub(super) async fn persist<T, F: Future<Output = StoreResult<Option<T>>>>(attempt: impl Fn() -> F) -> StoreResult<T> {
    let started = Instant::now();
    let mut pause = 0;
    while started.elapsed() < PATIENCE {
        if let Some(result) = attempt().await? {
            return Ok(result);
        }
        tokio::time::sleep(Duration::from_millis(pause)).await;
        pause = (pause + 10).min(100);
    }
    Err(StoreError::Transient("another process has held commits back for two minutes".into()))
}

impl PeriodStore {
    pub fn new(
        name: &str,
        keyspace: Keyspace,
        calendar: &Calendar,
        retention: Retention,
        data: Arc<dyn PeriodData>,
    ) -> Self {
        Self {
            name: name.into(),
            keyspace,
            calendar: calendar.clone(),
            retention,
            definition: None,
            is_public: false,
            catalog: None,
            data,
        }
    }

    pub fn projection(&self) -> Box<dyn Projection> {
        self.data.writer(self.clone())
    }

    /// What a writer goes by until it has opened the keyspace, as in a dry run.
    pub fn new_layout(&self) -> Layout {
        Layout::new(self.retention.clone(), self.definition.clone())
    }

    pub async fn checkpoints(&self) -> StoreResult<Checkpoints> {
        self.keyspace.checkpoints("checkpoints").await
    }

    /// A call for a commit.
    pub fn committing(&self, layout: &Layout, updates: &[CompareAndSet]) -> Call {
        let mut call = layout.call(&self.calendar);
        let locate = |step: &CompareAndSet| {
            let Some(shelf) = step.shelf else { return step.clone() };
            let expiry = layout.retention.shared_expiry(&self.calendar);
            CompareAndSet {
                hash: Some(DataKey { key: self.keyspace.key(shelf.name()), name: String::new(), expiry }),
                ..step.clone()
            }
        };
        call.compare_and_set(&self.keyspace.key("checkpoints"), &Vec::from_iter(updates.iter().map(locate)));
        call
    }

    /// The stored layout, without changing anything.
    pub async fn peek(&self) -> StoreResult<Option<Layout>> {
        Ok(self.meta().await?.layout)
    }

    pub fn has_other_definition(&self, layout: &Layout) -> bool {
        match (&layout.definition, &self.definition) {
            (Some(stored), Some(own)) => !stored.agrees_with(own),
            (stored, own) => stored.is_some() != own.is_some(),
        }
    }

    /// Why nothing may be added to what is stored under this layout, if it may not.
    pub async fn mismatch(&self, layout: &Layout) -> Option<String> {
        if !self.has_other_definition(layout) {
            return None;
        }
        Some(format!(
            "the meaning of {} was changed since it was counted; change it back, or replace its figures with what its \
            topics and files still hold: `{}`",
            self.name,
            self.recount_command().await
        ))
    }

    /// For when all figures have to be replaced, however they compare and however far the topics reach.
    pub async fn recount_command(&self) -> String {
        self.fed_files().await.unwrap_or_default().rebuild_command(&self.name, &["--yes", "--force"])
    }
}
