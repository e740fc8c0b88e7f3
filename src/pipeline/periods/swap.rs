//! The live side of a rebuild: renaming its keys into place, and removing those of one that was killed.

use std::sync::LazyLock;

use super::layout::Stage;
use super::{Layout, PeriodStore};
use crate::stores::StoreResult;
use crate::stores::checkpoint::Commit;
use crate::stores::redis::{Call, Script};

static SWAP: LazyLock<Script> = LazyLock::new(|| Script::new("allow-oom", include_str!("swap.lua")));
static LEASE: LazyLock<Script> =
    LazyLock::new(|| Script::new("allow-oom", "redis.call('HSET', key(), arg(), now_seconds() + arg())"));
/// Without its checkpoints a staging can no longer be swapped in, whatever its rebuild does on waking.
static END_LEASE: LazyLock<Script> = LazyLock::new(|| {
    let body = "local leases, checkpoints, token, is_own = key(), key(), arg(), arg() == '1'
        if layout_changed() or not is_own and tonumber(redis.call('HGET', leases, token) or 0) > now_seconds() then
          return 0
        end
        redis.call('UNLINK', checkpoints)
        return 1";
    Script::new("allow-oom", body)
});

/// Hash: the token of each rebuild, and until when it counts as alive.
const LEASES: &str = "stagings";
const LEASE_SECONDS: u32 = 20;
/// List, in staging: for each key to rename, its staged name, a NUL and its live name.
pub(super) const PLAN: &str = "plan";
const RENAMES_PER_SCRIPT: usize = 1000;

impl PeriodStore {
    /// Makes the plan's next renames. `zone` is given on the first step, whose `call` accepts the rebuild.
    pub(super) async fn swap_step(
        &self,
        mut call: Call,
        swapping: &Layout,
        token: &str,
        zone: &str,
    ) -> StoreResult<Commit> {
        let staged = self.keyspace.staging(token);
        let redis = &self.keyspace.redis;
        let length: usize = redis.run(redis::cmd("LLEN").arg(staged.key(PLAN))).await?;
        let next: Vec<String> =
            redis.run(redis::cmd("LRANGE").arg(staged.key(PLAN)).arg(0).arg(RENAMES_PER_SCRIPT - 1)).await?;
        let ready = swapping.changed(|ready| ready.stage = Stage::Ready);
        call.key(staged.key("meta")).key(staged.key(PLAN)).arg(zone).arg(length).arg(ready.text());
        for (from, to) in next.iter().filter_map(|entry| entry.split_once('\0')) {
            call.key(staged.key(from)).key(self.keyspace.key(to));
        }
        match self.keyspace.run::<String>(&SWAP, &call).await?.as_str() {
            "swapped" => Ok(Commit::Done),
            refusal => Commit::from_reply(refusal),
        }
    }

    pub(super) async fn finish_swap(&self, swapping: &Layout, token: &str) -> StoreResult<()> {
        while self.swap_step(swapping.call(&self.calendar), swapping, token, "").await? == Commit::Done {}
        Ok(())
    }

    pub(super) async fn renew_staging(&self, token: &str) -> StoreResult<()> {
        self.keyspace.run(&LEASE, Call::default().key(self.keyspace.key(LEASES)).arg(token).arg(LEASE_SECONDS)).await
    }

    /// `layout` must not be that of an unfinished swap.
    pub(super) async fn remove_abandoned_staging(&self, layout: &Layout) -> StoreResult<()> {
        let tokens: Vec<String> = self.keyspace.redis.run(redis::cmd("HKEYS").arg(self.keyspace.key(LEASES))).await?;
        for token in tokens {
            self.remove_staging(layout, &token, false).await?;
        }
        Ok(())
    }

    pub(super) async fn remove_staging(&self, layout: &Layout, token: &str, is_own: bool) -> StoreResult<()> {
        let staged = self.keyspace.staging(token);
        let mut call = layout.call(&self.calendar);
        call.key(self.keyspace.key(LEASES)).key(staged.key("checkpoints")).arg(token).arg(is_own);
        if self.keyspace.run(&END_LEASE, &call).await? {
            staged.remove_all_but("").await?;
            self.keyspace.redis.run::<()>(redis::cmd("HDEL").arg(self.keyspace.key(LEASES)).arg(token)).await?;
        }
        Ok(())
    }
}
