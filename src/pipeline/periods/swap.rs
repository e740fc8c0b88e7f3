//! The live side of a rebuild: renaming staged keys into place, and removing the keys of a killed rebuild.

use std::sync::LazyLock;

use super::layout::Stage;
use super::{Layout, PeriodStore};
use crate::stores::StoreResult;
use crate::stores::checkpoint::Commit;
use crate::stores::redis::{Call, Script};

static SWAP: LazyLock<Script> = LazyLock::new(|| Script::new("allow-oom", include_str!("swap.lua")));
static LEASE: LazyLock<Script> =
    LazyLock::new(|| Script::new("allow-oom", "redis.call('HSET', key(), arg(), now_seconds() + arg())"));
/// Deletes a staging's checkpoints, if the lease has lapsed or is the caller's own. Without its checkpoints the staging
/// can no longer be swapped in, even if its rebuild wakes up.
static END_LEASE: LazyLock<Script> = LazyLock::new(|| {
    let body = "local leases, checkpoints, token, is_own = key(), key(), arg(), arg() == '1'
        if layout_changed() or not is_own and tonumber(redis.call('HGET', leases, token) or 0) > now_seconds() then
          return 0
        end
        redis.call('UNLINK', checkpoints)
        return 1";
    Script::new("allow-oom", body)
});

/// Hash: the token of each rebuild, and until when the rebuild counts as alive.
const LEASES: &str = "stagings";
const LEASE_SECONDS: u32 = 20;
/// List, in staging: for each key to rename, its staged name, a NUL and its live name.
pub(super) const PLAN: &str = "plan";
const RENAMES_PER_SCRIPT: usize = 1000;

pub(super) fn plan_entry(staged_name: &str, live_name: &str) -> String {
    format!("{staged_name}\0{live_name}")
}

impl PeriodStore {
    /// Makes the plan's next renames. The first step's `call` accepts the rebuild. `zone` is empty on all later steps.
    pub(super) async fn swap_step(
        &self,
        mut call: Call,
        swapping: &Layout,
        token: &str,
        zone: &str,
    ) -> StoreResult<Commit> {
        debug_assert!(swapping.is_swapping_in(token), "the layout names the rebuild that is swapped in");
        let staged = self.keyspace.staging(token);
        let redis = &self.keyspace.redis;
        let plan_length: usize = redis.run(redis::cmd("LLEN").arg(staged.key(PLAN))).await?;
        let next_entries: Vec<String> =
            redis.run(redis::cmd("LRANGE").arg(staged.key(PLAN)).arg(0).arg(RENAMES_PER_SCRIPT - 1)).await?;

        let ready = swapping.changed(|ready| ready.stage = Stage::Ready);
        call.key(staged.key("meta")).key(staged.key(PLAN)).arg(zone).arg(plan_length).arg(ready.text());
        for (staged_name, live_name) in next_entries.iter().filter_map(|entry| entry.split_once('\0')) {
            call.key(staged.key(staged_name)).key(self.keyspace.key(live_name));
        }

        match self.keyspace.run::<String>(&SWAP, &call).await?.as_str() {
            "swapped" => Ok(Commit::Done),
            refusal => Commit::from_reply(refusal),
        }
    }

    /// The last step stores the ready layout, so the step after that conflicts and ends the loop.
    pub(super) async fn finish_swap(&self, swapping: &Layout, token: &str) -> StoreResult<()> {
        while self.swap_step(swapping.call(&self.calendar), swapping, token, "").await? == Commit::Done {}
        Ok(())
    }

    pub(super) async fn renew_staging(&self, token: &str) -> StoreResult<()> {
        self.keyspace.run(&LEASE, Call::default().key(self.keyspace.key(LEASES)).arg(token).arg(LEASE_SECONDS)).await
    }

    /// Removes the keys of every rebuild whose lease has lapsed.
    pub(super) async fn remove_abandoned_staging(&self, layout: &Layout) -> StoreResult<()> {
        debug_assert!(!layout.is_swapping(), "an unfinished swap still needs its staged keys");
        let tokens: Vec<String> = self.keyspace.redis.run(redis::cmd("HKEYS").arg(self.keyspace.key(LEASES))).await?;
        for token in tokens {
            self.remove_staging(layout, &token, false).await?;
        }
        Ok(())
    }

    /// Unless the staging `is_own`, it is removed only if its lease has lapsed.
    pub(super) async fn remove_staging(&self, layout: &Layout, token: &str, is_own: bool) -> StoreResult<()> {
        let staged = self.keyspace.staging(token);
        let mut call = layout.call(&self.calendar);
        call.key(self.keyspace.key(LEASES)).key(staged.key("checkpoints")).arg(token).arg(is_own);

        let has_lease_ended: bool = self.keyspace.run(&END_LEASE, &call).await?;
        if has_lease_ended {
            staged.remove_all_but("").await?;
            self.keyspace.redis.run::<()>(redis::cmd("HDEL").arg(self.keyspace.key(LEASES)).arg(token)).await?;
        }
        Ok(())
    }
}
