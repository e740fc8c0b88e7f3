//! A keyspace's hash `meta`, and what Redis says of its evictions.

use std::sync::LazyLock;

use super::complete_since::CompleteSince;
use super::store::SET;
use super::{Layout, PeriodStore};
use crate::stores::checkpoint::{Commit, CompareAndSet};
use crate::stores::redis::{Call, Script};
use crate::stores::{StoreError, StoreResult};

static READ: LazyLock<Script> = LazyLock::new(|| {
    Script::new("no-writes", "check_format() return { redis.call('HGET', META, 'format'), coverage() }")
});
static POLICY: LazyLock<Script> = LazyLock::new(|| {
    Script::new("no-writes", "return { info('memory', 'maxmemory'), info('memory', 'maxmemory_policy') }")
});

pub(super) struct Meta {
    pub format: Option<u32>,
    pub layout: Option<Layout>,
    /// See `Coverage::is_public`.
    pub is_public: bool,
    /// As `evictions()` in the prelude gives them.
    pub evictions: String,
    complete_since: String,
}

impl Meta {
    pub fn is_before(&self, format: u32) -> bool {
        self.format.is_some_and(|stored| stored < format)
    }

    pub fn complete_since(&self) -> CompleteSince {
        CompleteSince::parse(&self.complete_since)
    }

    pub fn update_complete_since(&self, to: &CompleteSince) -> CompareAndSet {
        CompareAndSet::new("kept", self.complete_since.clone(), to.text())
    }

    pub fn update_public(&self, to: bool) -> CompareAndSet {
        let text = |is_public: bool| if is_public { "1" } else { "" };
        CompareAndSet::new("public", text(self.is_public), text(to))
    }
}

/// Why Redis may evict keys under these two of its settings, if it may. They are empty where `INFO` is forbidden.
pub fn eviction_risk(max_memory: &str, policy: &str) -> Option<String> {
    let may_evict = !matches!(max_memory, "" | "0") && !matches!(policy, "" | "noeviction");
    may_evict.then(|| format!("Redis has maxmemory with the policy {policy}, so it may silently drop counts"))
}

impl PeriodStore {
    pub(super) async fn meta(&self) -> StoreResult<Meta> {
        let (format, (layout, complete_since, public, evictions)): (Option<u32>, super::complete_since::CoverageReply) =
            self.keyspace.run(&READ, &Call::default()).await?;
        let layout = layout.as_deref().map(Layout::parse).transpose()?;
        Ok(Meta {
            format,
            layout,
            is_public: public.is_some(),
            evictions,
            complete_since: complete_since.unwrap_or_default(),
        })
    }

    pub(super) async fn set_meta(&self, mut call: Call, updates: &[CompareAndSet]) -> StoreResult<bool> {
        Ok(self.keyspace.commit(&SET, call.compare_and_set(&self.keyspace.key("meta"), updates)).await? == Commit::Done)
    }

    pub async fn exists(&self) -> StoreResult<bool> {
        Ok(self.meta().await?.format.is_some())
    }

    /// The zone that its days were counted in, if that is not the zone of the settings.
    pub async fn other_zone(&self) -> StoreResult<Option<String>> {
        let zone: Option<String> =
            self.keyspace.redis.run(redis::cmd("HGET").arg(self.keyspace.key("meta")).arg("zone")).await?;
        Ok(zone.filter(|zone| zone != self.calendar.zone.name()))
    }

    /// An evicting Redis drops data, which has an expiry, and keeps the checkpoints, which have none.
    pub async fn verify_eviction_policy(&self) -> StoreResult<()> {
        if self.keyspace.allows_eviction {
            return Ok(());
        }
        let (max_memory, policy): (String, String) = self.keyspace.run(&POLICY, &Call::default()).await?;
        match eviction_risk(&max_memory, &policy) {
            Some(risk) => Err(StoreError::Transient(format!(
                "{risk}; set maxmemory-policy to noeviction, or accept that with redis.allow_eviction = true"
            ))),
            None => Ok(()),
        }
    }
}
