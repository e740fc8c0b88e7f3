//! Moves what writers have committed through the ledger to the boards. Any process may do so at any time.
//!
//! A lease keeps settlers from wasting each other's work. Nothing else rests on the lease: each script checks that
//! what it changes is still what its settler read.

use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;

use super::{Engine, apply, inbox, keys};
use crate::calendar::Moment;
use crate::pipeline::periods::{Layout, PeriodStore};
use crate::stores::redis::{Call, Script};
use crate::stores::{StoreError, StoreResult};
use crate::util::{lock, unique_token};

static HEAD: LazyLock<Script> = LazyLock::new(|| script("allow-oom", include_str!("head.lua")));
static RELEASE: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "allow-oom",
        "local lease = key() if redis.call('GET', lease) == arg() then redis.call('DEL', lease) end",
    )
});

/// How long the figures wait for a settler that has died.
const LEASE_MILLIS: u64 = 2000;
const RENEW_AFTER: Duration = Duration::from_millis(400);
/// A process that must see its records settled takes the lease from another after this long.
const FORCE_AFTER: Duration = Duration::from_secs(5);
const GIVE_UP_AFTER: Duration = Duration::from_secs(60);
pub const RETRY_AFTER: Duration = Duration::from_millis(10);

/// A round with more records than this takes one of the process's permits, which bound its memory however many
/// rankings it has.
const SMALL_ROUND_RECORDS: usize = 4;
static LARGE_ROUNDS: Semaphore = Semaphore::const_new(2);

/// A script that may use the functions of `shared.lua`.
pub fn script(flags: &str, body: &str) -> Script {
    Script::new(flags, &[include_str!("shared.lua"), body].concat())
}

/// Does `work` while Redis runs what `waiting` sends, so that neither waits for the other.
pub async fn while_waiting<A, B>(waiting: impl Future<Output = A>, work: impl FnOnce() -> B) -> (A, B) {
    let working = async {
        // The connection's own task has to run before a command leaves.
        tokio::task::yield_now().await;
        work()
    };
    futures_util::future::join(waiting, working).await
}

/// Why a settler stops short.
pub enum Interruption {
    /// Another process is settling, or has changed what this one read.
    Overtaken,
    /// The keyspace has another layout by now.
    Outdated,
    Failed(StoreError),
}

pub type Settling<T> = Result<T, Interruption>;

impl From<StoreError> for Interruption {
    fn from(error: StoreError) -> Self {
        Self::Failed(error)
    }
}

impl Interruption {
    /// Reads a settling script's reply.
    pub fn check(reply: &str) -> Settling<()> {
        match reply {
            "done" => Ok(()),
            "outdated" => Err(Self::Outdated),
            _ => Err(Self::Overtaken),
        }
    }
}

/// Whether work is finished, or has to be tried again. Under a changed layout there is nothing left to do.
pub fn is_finished(result: Settling<()>) -> StoreResult<bool> {
    match result {
        Ok(()) | Err(Interruption::Outdated) => Ok(true),
        Err(Interruption::Overtaken) => Ok(false),
        Err(Interruption::Failed(error)) => Err(error),
    }
}

/// What the threads of one process share about settling one ranking.
pub struct Settler {
    token: String,
    /// Locked during a round. Holds the time at which the last round that had work ended.
    turn: tokio::sync::Mutex<Instant>,
}

impl Default for Settler {
    fn default() -> Self {
        Self { token: unique_token(), turn: tokio::sync::Mutex::new(Instant::now()) }
    }
}

impl Settler {
    /// Waits for a round that is under way, and says for how long this process has then had no work.
    pub async fn idle_time(&self) -> Duration {
        self.turn.lock().await.elapsed()
    }
}

/// What waits for a settler.
pub struct Backlog {
    pub inbox_records: usize,
    pub journal_records: usize,
    /// The value of the key `applied`.
    pub applied: String,
    /// The registry of windows, as it is stored.
    pub windows: String,
    pub now: Moment,
}

/// This process's turn at settling a ranking.
pub struct Lease<'a> {
    pub engine: &'a Engine,
    pub store: &'a PeriodStore,
    pub layout: &'a Layout,
    renewed_at: Mutex<Instant>,
}

impl Lease<'_> {
    async fn take(&self, is_forced: bool) -> Settling<Backlog> {
        let keyspace = &self.store.keyspace;
        let mut call = self.layout.call(&self.store.calendar);
        for name in [keys::LEASE, keys::INBOX, keys::JOURNAL, keys::APPLIED] {
            call.key(keyspace.key(name));
        }
        call.arg(&self.engine.settler.token).arg(LEASE_MILLIS).arg(is_forced);
        let (reply, inbox_records, journal_records, applied, windows, seconds): (String, _, _, _, _, i64) =
            keyspace.run(&HEAD, &call).await?;
        Interruption::check(&reply)?;
        *lock(&self.renewed_at) = Instant::now();
        Ok(Backlog { inbox_records, journal_records, applied, windows, now: self.store.earlier_now(seconds) })
    }

    pub async fn renew(&self) -> Settling<()> {
        let is_due = lock(&self.renewed_at).elapsed() >= RENEW_AFTER;
        if is_due {
            self.take(false).await?;
        }
        Ok(())
    }

    /// Settles all that waited when the lease was taken.
    async fn settle(&self, mut backlog: Backlog) -> Settling<()> {
        let is_large = backlog.inbox_records + backlog.journal_records > SMALL_ROUND_RECORDS;
        let _permit = if is_large { LARGE_ROUNDS.acquire().await.ok() } else { None };
        if is_large {
            backlog = self.take(false).await?;
        }

        // The whole inbox goes first, so that its changes are netted together.
        let mut inbox_left = backlog.inbox_records;
        while inbox_left > 0 {
            inbox_left -= inbox::merge_pass(self, inbox_left).await?;
            backlog = self.take(false).await?;
        }

        let mut journal_left = backlog.journal_records;
        while journal_left > 0 {
            journal_left = journal_left.saturating_sub(apply::apply_pass(self, &backlog).await?);
            if journal_left > 0 {
                backlog = self.take(false).await?;
                journal_left = journal_left.min(backlog.journal_records);
            }
        }
        Ok(())
    }
}

impl Engine {
    /// Does the work under the lease.
    pub(super) async fn with_lease(
        &self,
        store: &PeriodStore,
        layout: &Layout,
        is_forced: bool,
        work: Work,
    ) -> Settling<()> {
        let mut last_round_end = self.settler.turn.lock().await;
        let lease = Lease { engine: self, store, layout, renewed_at: Mutex::new(Instant::now()) };
        let backlog = lease.take(is_forced).await?;
        let has_backlog = backlog.inbox_records + backlog.journal_records > 0;

        let result = match work {
            Work::Settle => lease.settle(backlog).await,
            Work::Sweep(progress) => super::sweep::step(&lease, progress).await,
        };
        if has_backlog && matches!(work, Work::Settle) {
            *last_round_end = Instant::now();
        }

        let mut release = Call::default();
        release.key(store.keyspace.key(keys::LEASE)).arg(&self.settler.token);
        // A lease that cannot be released lapses.
        store.keyspace.run::<()>(&RELEASE, &release).await.ok();
        result
    }

    /// One try at settling all that is committed. Returns `false` if another process was in the way.
    pub(super) async fn try_settle(&self, store: &PeriodStore, layout: &Layout) -> StoreResult<bool> {
        is_finished(self.with_lease(store, layout, false, Work::Settle).await)
    }

    /// Returns once all that is committed by now is on the boards.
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

#[derive(Clone, Copy)]
pub enum Work {
    Settle,
    Sweep(super::sweep::Progress),
}
