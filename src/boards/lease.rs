//! A lease keeps settlers from wasting each other's work. Correctness does not rest on the lease: each script checks
//! that the data it changes has not changed since the settler read it.

use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use super::keys::Ledger;
use super::script::{Interruption, Settling, script};
use super::{Engine, keys};
use crate::calendar::Moment;
use crate::pipeline::periods::{Layout, PeriodStore};
use crate::stores::redis::{Call, Script};
use crate::util::lock;

static HEAD: LazyLock<Script> = LazyLock::new(|| script("allow-oom", include_str!("head.lua")));
static RELEASE: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "allow-oom",
        "local lease = key() if redis.call('GET', lease) == arg() then redis.call('DEL', lease) end",
    )
});

type HeadReply = (String, usize, usize, usize, String, String, i64, bool);

/// How long the figures wait for a settler that has died.
const LEASE_MILLIS: u64 = 2000;
const RENEW_AFTER: Duration = Duration::from_millis(400);

/// What waits for a settler.
pub struct Backlog {
    pub inbox_packets: usize,
    pub sighting_packets: usize,
    pub journal_packets: usize,
    /// The value of the key `applied`.
    pub applied: String,
    /// The registry of windows, as it is stored.
    pub windows: String,
    pub now: Moment,
    /// A reader follows the log of changes.
    pub is_followed: bool,
}

impl Backlog {
    pub fn packets(&self) -> usize {
        self.inbox_packets + self.sighting_packets + self.journal_packets
    }

    pub fn packets_for(&self, ledger: Ledger) -> usize {
        match ledger {
            Ledger::Ids => self.inbox_packets,
            Ledger::Values => self.sighting_packets,
        }
    }
}

/// This process's turn at settling a ranking.
pub struct Lease<'a> {
    pub engine: &'a Engine,
    pub store: &'a PeriodStore,
    pub layout: &'a Layout,
    renewed_at: Mutex<Instant>,
}

impl<'a> Lease<'a> {
    /// The lease is not held until `take` has succeeded.
    pub fn new(engine: &'a Engine, store: &'a PeriodStore, layout: &'a Layout) -> Self {
        Self { engine, store, layout, renewed_at: Mutex::new(Instant::now()) }
    }

    /// A lease that cannot be released lapses.
    pub async fn release(&self) {
        let mut call = Call::default();
        call.key(self.store.keyspace.key(keys::LEASE)).arg(&self.engine.settler.token);
        self.store.keyspace.run::<()>(&RELEASE, &call).await.ok();
    }

    /// Takes or renews the lease, and reads the backlog. With `is_forced` it takes the lease from another process.
    pub async fn take(&self, is_forced: bool) -> Settling<Backlog> {
        let keyspace = &self.store.keyspace;
        let mut call = self.layout.call(&self.store.calendar);
        for name in [keys::LEASE, keys::INBOX, keys::SIGHTINGS, keys::JOURNAL, keys::APPLIED, keys::CHANGE_LOG] {
            call.key(keyspace.key(name));
        }
        call.arg(&self.engine.settler.token).arg(LEASE_MILLIS).arg(is_forced);

        let (reply, inbox_packets, sighting_packets, journal_packets, applied, windows, seconds, is_followed): HeadReply =
            keyspace.run(&HEAD, &call).await?;
        Interruption::check(&reply)?;

        *lock(&self.renewed_at) = Instant::now();
        Ok(Backlog {
            inbox_packets,
            sighting_packets,
            journal_packets,
            applied,
            windows,
            now: self.store.earlier_now(seconds),
            is_followed,
        })
    }

    /// Renews the lease now, and reads the backlog again.
    pub async fn refresh(&self) -> Settling<Backlog> {
        self.take(false).await
    }

    /// Renews the lease, unless it was renewed a short while ago.
    pub async fn renew(&self) -> Settling<()> {
        let is_due = lock(&self.renewed_at).elapsed() >= RENEW_AFTER;
        if is_due {
            self.refresh().await?;
        }
        Ok(())
    }
}
