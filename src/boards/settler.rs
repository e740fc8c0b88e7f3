//! Moves what writers have committed through the ledger to the boards. Any process may do so at any time.
//!
//! A writer's commit wakes `background`, which starts a round. A round is one lease: merge passes over each
//! ledger's inbox, and then apply passes over the journal. A merge pass writes a ledger in slices, and an apply pass
//! writes the boards in steps. Each slice and each step is one script.

use std::time::{Duration, Instant};

use tokio::sync::Semaphore;

use super::keys::Ledger;
use super::lease::{Backlog, Lease};
use super::script::{Settling, is_finished};
use super::sweep::{self, Progress};
use super::{Engine, apply, inbox};
use crate::pipeline::periods::{Layout, PeriodStore};
use crate::stores::{StoreError, StoreResult};

/// A process that must see its records settled takes the lease from another process after this long.
pub const FORCE_AFTER: Duration = Duration::from_secs(5);
const GIVE_UP_AFTER: Duration = Duration::from_secs(60);
pub const RETRY_AFTER: Duration = Duration::from_millis(10);

/// A round with more packets than this takes a permit from `LARGE_ROUNDS`. The permits bound the process's memory,
/// however many rankings the process has.
const SMALL_ROUND_PACKETS: usize = 4;
static LARGE_ROUNDS: Semaphore = Semaphore::const_new(2);

#[derive(Clone, Copy)]
enum Work {
    Settle,
    Sweep(Progress),
}

impl Lease<'_> {
    /// Settles all packets that waited when the lease was taken.
    async fn settle(&self, mut backlog: Backlog) -> Settling<()> {
        let is_large = backlog.packets() > SMALL_ROUND_PACKETS;
        let _permit = if is_large { LARGE_ROUNDS.acquire().await.ok() } else { None };
        if is_large {
            // The wait for a permit may have been long.
            backlog = self.refresh().await?;
        }

        // The whole inbox goes first, so that its changes are netted together.
        for ledger in Ledger::all_of(self.layout.scoring()) {
            let mut inbox_left = backlog.packets_for(*ledger);
            while inbox_left > 0 {
                let merged_packets = inbox::merge_pass(self, *ledger, inbox_left).await?;
                inbox_left = inbox_left.saturating_sub(merged_packets);
                backlog = self.refresh().await?;
            }
        }

        let mut journal_left = backlog.journal_packets;
        while journal_left > 0 {
            let applied_packets = apply::apply_pass(self, &backlog).await?;
            journal_left = journal_left.saturating_sub(applied_packets);
            if journal_left > 0 {
                backlog = self.refresh().await?;
                journal_left = journal_left.min(backlog.journal_packets);
            }
        }
        Ok(())
    }
}

impl Engine {
    /// Does the work under the lease.
    async fn with_lease(&self, store: &PeriodStore, layout: &Layout, is_forced: bool, work: Work) -> Settling<()> {
        let mut last_round_end = self.settler.turn.lock().await;
        let lease = Lease::new(self, store, layout);
        let backlog = lease.take(is_forced).await?;
        let has_backlog = backlog.packets() > 0;

        let result = match work {
            Work::Settle => lease.settle(backlog).await,
            Work::Sweep(progress) => sweep::step(&lease, progress).await,
        };
        if has_backlog && matches!(work, Work::Settle) {
            *last_round_end = Instant::now();
        }

        lease.release().await;
        result
    }

    /// One step of the sweep, if a sweep is due.
    pub(super) async fn sweep(&self, store: &PeriodStore, layout: &Layout) -> StoreResult<()> {
        let Some(progress) = sweep::next_progress(store, layout).await? else { return Ok(()) };
        // A step that is overtaken is done again by a later call.
        is_finished(self.with_lease(store, layout, false, Work::Sweep(progress)).await)?;
        Ok(())
    }

    /// Tries once to settle all committed packets. Returns `false` if another process was in the way.
    pub(super) async fn try_settle(&self, store: &PeriodStore, layout: &Layout) -> StoreResult<bool> {
        is_finished(self.with_lease(store, layout, false, Work::Settle).await)
    }

    /// Returns once all packets that are committed by now are on the boards.
    pub(super) async fn settle_all(&self, store: &PeriodStore, layout: &Layout) -> StoreResult<()> {
        let started = Instant::now();
        let mut waiting_since = started;
        while started.elapsed() < GIVE_UP_AFTER {
            let is_forced = waiting_since.elapsed() >= FORCE_AFTER;
            if is_finished(self.with_lease(store, layout, is_forced, Work::Settle).await)? {
                return Ok(());
            }

            if is_forced {
                waiting_since = Instant::now();
            }
            tokio::time::sleep(RETRY_AFTER).await;
        }
        Err(StoreError::Transient("other processes have kept this one from settling the ranking for a minute".into()))
    }
}
