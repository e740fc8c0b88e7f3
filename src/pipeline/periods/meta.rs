//! A keyspace's hash `meta`, and what Redis says of its evictions.

use std::sync::LazyLock;

use super::complete_since::{CompleteSince, CoverageReply};
use super::store::APPLY_UPDATES;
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
    /// Redis's evictions, as `evictions()` in the prelude gives them.
    pub evictions: String,
    /// The stored text, which an update has to expect.
    complete_since_text: String,
}

impl Meta {
    pub fn is_before(&self, format: u32) -> bool {
        self.format.is_some_and(|stored| stored < format)
    }

    pub fn complete_since(&self) -> CompleteSince {
        CompleteSince::parse(&self.complete_since_text)
    }

    pub fn update_complete_since(&self, to: &CompleteSince) -> CompareAndSet {
        CompareAndSet::new("kept", self.complete_since_text.clone(), to.text())
    }

    pub fn update_public(&self, to: bool) -> CompareAndSet {
        let text = |is_public: bool| if is_public { "1" } else { "" };
        CompareAndSet::new("public", text(self.is_public), text(to))
    }
}

/// A warning, if these two Redis settings let Redis evict keys. Both settings are empty where `INFO` is forbidden.
pub fn eviction_risk(max_memory: &str, policy: &str) -> Option<String> {
    if matches!(max_memory, "" | "0") || matches!(policy, "" | "noeviction") {
        return None;
    }
    Some(format!("Redis has maxmemory with the policy {policy}, so it may silently drop counts"))
}

impl PeriodStore {
    pub(super) async fn meta(&self) -> StoreResult<Meta> {
        let (format, coverage): (Option<u32>, CoverageReply) = self.keyspace.run(&READ, &Call::default()).await?;
        let (layout, complete_since, public, evictions) = coverage;
        let layout = layout.as_deref().map(Layout::parse).transpose()?;
        Ok(Meta {
            format,
            layout,
            is_public: public.is_some(),
            evictions,
            complete_since_text: complete_since.unwrap_or_default(),
        })
    }

    /// Returns whether the updates were applied.
    pub(super) async fn set_meta(&self, mut call: Call, updates: &[CompareAndSet]) -> StoreResult<bool> {
        call.compare_and_set(&self.keyspace.key("meta"), updates);
        let commit = self.keyspace.commit(&APPLY_UPDATES, &call).await?;
        Ok(commit == Commit::Done)
    }

    pub(super) async fn meta_field(&self, field: &str) -> StoreResult<Option<String>> {
        self.keyspace.redis.run(redis::cmd("HGET").arg(self.keyspace.key("meta")).arg(field)).await
    }

    pub async fn exists(&self) -> StoreResult<bool> {
        Ok(self.meta().await?.format.is_some())
    }

    /// The time zone that the keyspace's days were counted in, if the settings name another zone.
    pub async fn other_zone(&self) -> StoreResult<Option<String>> {
        let zone = self.meta_field("zone").await?;
        Ok(zone.filter(|zone| zone != self.calendar.zone.name()))
    }

    /// An evicting Redis drops data, which has an expiry, and keeps the checkpoints, which have no expiry.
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
