//! A keyspace of periods, as the settings describe it.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use async_trait::async_trait;

use super::store_erasures::StoreErasures;
use super::{DeclaredKeyspace, Definition, Layout, PeriodData, Retention};
use crate::calendar::Calendar;
use crate::pipeline::{Hold, Projection};
use crate::stores::checkpoint::{Checkpoints, CompareAndSet, DataKey};
use crate::stores::redis::{Call, Keyspace, Script};
use crate::stores::{StoreError, StoreResult};

/// Only applies updates. The script must run on a full Redis too, so that a full Redis can be pruned.
pub(super) static APPLY_UPDATES: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "allow-oom",
        "local refused = refusal() if refused then return refused end apply_updates() return 'done'",
    )
});
static HOLD: LazyLock<Script> = LazyLock::new(|| Script::new("allow-oom", include_str!("hold.lua")));

/// How long to wait for other processes' holds.
const PATIENCE: Duration = Duration::from_secs(120);
/// The pause between two attempts grows by this much each time.
const PAUSE_INCREMENT: Duration = Duration::from_millis(10);
const MAX_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct PeriodStore {
    /// The name of the store's table in the settings, such as `latency`.
    pub name: String,
    pub keyspace: Keyspace,
    pub calendar: Calendar,
    /// The retention that the settings ask for. The stored retention may be longer.
    pub retention: Retention,
    pub definition: Option<Definition>,
    /// The settings let anybody read the figures.
    pub is_public: bool,
    /// Set for a store that the user declared, so that `prune` finds the store once the declaration is gone.
    pub declared: Option<DeclaredKeyspace>,
    /// Set if the store holds items of rankings.
    pub erasures: Option<StoreErasures>,
    pub data: Arc<dyn PeriodData>,
}

pub(super) struct RedisHold {
    pub keyspace: Keyspace,
    pub token: String,
}

#[async_trait]
impl Hold for RedisHold {
    async fn set(&self, millis: i64, is_renewal: bool) -> StoreResult<bool> {
        self.keyspace.run(&HOLD, Call::default().arg(&self.token).arg(millis).arg(is_renewal)).await
    }
}

/// Repeats `attempt` until it returns a result. An attempt returns `None` while other processes hold or change the
/// keyspace.
pub(super) async fn retry_while_busy<T, F: Future<Output = StoreResult<Option<T>>>>(
    attempt: impl Fn() -> F,
) -> StoreResult<T> {
    let started = Instant::now();
    let mut pause = Duration::ZERO;
    while started.elapsed() < PATIENCE {
        if let Some(result) = attempt().await? {
            return Ok(result);
        }
        tokio::time::sleep(pause).await;
        pause = (pause + PAUSE_INCREMENT).min(MAX_PAUSE);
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
            retention: Retention { boundaries: calendar.boundaries, ..retention },
            definition: None,
            is_public: false,
            declared: None,
            erasures: None,
            data,
        }
    }

    pub fn projection(&self) -> Box<dyn Projection> {
        self.data.writer(self.clone())
    }

    /// The layout that a writer uses until the writer has opened the keyspace, as in a dry run.
    pub fn new_layout(&self) -> Layout {
        Layout::new(self.retention.clone(), self.definition.clone())
    }

    pub async fn checkpoints(&self) -> StoreResult<Checkpoints> {
        self.keyspace.checkpoints("checkpoints").await
    }

    /// A call for a commit, which applies `updates` to the checkpoints and the shelves.
    pub fn committing(&self, layout: &Layout, updates: &[CompareAndSet]) -> Call {
        let mut call = layout.call(&self.calendar);

        let mut updates = updates.to_vec();
        for update in &mut updates {
            if let Some(shelf) = update.shelf {
                let expiry = layout.retention.shared_expiry(&self.calendar);
                update.hash = Some(DataKey { key: self.keyspace.key(shelf.name()), name: String::new(), expiry });
            }
        }
        call.compare_and_set(&self.keyspace.key("checkpoints"), &updates);
        call
    }

    /// Reads the stored layout, without changing anything.
    pub async fn peek(&self) -> StoreResult<Option<Layout>> {
        Ok(self.meta().await?.layout)
    }

    pub fn has_other_definition(&self, layout: &Layout) -> bool {
        match (&layout.definition, &self.definition) {
            (Some(stored), Some(declared)) => !stored.agrees_with(declared),
            (Some(_), None) | (None, Some(_)) => true,
            (None, None) => false,
        }
    }

    /// If this layout has another definition than the settings, says why nothing may be added to the stored figures.
    pub async fn mismatch(&self, layout: &Layout) -> Option<String> {
        if !self.has_other_definition(layout) {
            return None;
        }

        let name = &self.name;
        let recount = format!(
            "replace its figures with what its topics and files still hold: `{}`",
            self.recount_command().await
        );
        if let Some(stored) = &layout.definition
            && let Some(declared) = &self.definition
            && stored.is_daily_sum_of(declared)
        {
            return Some(format!(
                "{name} has counted a distinct value again on each day, and its settings now count a value once in a \
                period; add `once_per = \"day\"` to go on as before, or {recount}"
            ));
        }
        Some(format!("the meaning of {name} was changed since it was counted; change it back, or {recount}"))
    }

    /// The command that replaces all figures, however the totals compare and however far back the topics reach.
    pub async fn recount_command(&self) -> String {
        self.fed_files().await.unwrap_or_default().rebuild_command(&self.name, &["--yes", "--force"])
    }
}
