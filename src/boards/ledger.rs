//! The ledger in Redis: a hash whose fields are buckets, named by their number, since a field costs Redis some 60
//! bytes. Buckets are read with plain commands, because Redis hashes every byte that enters Lua.
//!
//! The field `header` changes with every write, and a write is refused unless the header is the one that was read.

use std::ops::Range;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use super::bucket::{self, Effects, Incoming, bucket_of};
use super::conflicts::ConflictLog;
use super::entry::damaged;
use super::keys;
use super::settler::{Interruption, Lease, Settling, script};
use crate::pipeline::periods::{Layout, PeriodStore};
use crate::stores::StoreResult;
use crate::stores::redis::{Keyspace, Script};

static WRITE: LazyLock<Script> = LazyLock::new(|| script("", include_str!("ledger.lua")));
/// For a write that only shrinks the ledger, which a full Redis must allow.
static SHRINK: LazyLock<Script> = LazyLock::new(|| script("allow-oom", include_str!("ledger.lua")));

pub const HEADER: &str = "header";
pub const CONFLICTS: &str = "conflicts";

/// A bucket's mean size. Larger buckets save memory, and smaller ones save copying.
const BUCKET_BYTES: u64 = 512;
/// These keep a read and a write under about 5 ms.
const MAX_BUCKETS_AT_ONCE: usize = 1000;
const MAX_READ_BYTES: usize = 8 << 20;
const MAX_WRITE_BYTES: usize = 512 << 10;

#[derive(Clone, Serialize, Deserialize)]
pub struct Header {
    pub buckets: u32,
    pub bytes: u64,
    /// No bucket has ever been larger.
    pub largest_bucket: usize,
    pub ids_in_conflict: u64,
    /// Makes each header differ from all before it, also after Redis has gone back in time.
    stamp: u64,
}

impl Header {
    pub fn new(buckets: u32) -> Self {
        Self { buckets, bytes: 0, largest_bucket: 0, ids_in_conflict: 0, stamp: 0 }
    }

    pub fn parse(bytes: &[u8]) -> StoreResult<Self> {
        if bytes.is_empty() { Ok(Self::new(1)) } else { postcard::from_bytes(bytes).map_err(|_| damaged()) }
    }

    pub fn stamped(&self) -> Vec<u8> {
        let stamp = uuid::Uuid::new_v4().as_u64_pair().1;
        postcard::to_stdvec(&Self { stamp, ..self.clone() }).unwrap_or_default()
    }

    pub fn note_change(&mut self, old_bytes: usize, new_bytes: usize) {
        self.bytes = (self.bytes + new_bytes as u64).saturating_sub(old_bytes as u64);
        self.largest_bucket = self.largest_bucket.max(new_bytes);
    }
}

/// The ledger as it was when this was opened.
pub struct LedgerView<'a> {
    keyspace: &'a Keyspace,
    pub header: Header,
    stored_header: Vec<u8>,
}

impl<'a> LedgerView<'a> {
    pub async fn open(keyspace: &'a Keyspace) -> StoreResult<Self> {
        let stored_header: Vec<u8> =
            keyspace.redis.run(redis::cmd("HGET").arg(keyspace.key(keys::LEDGER)).arg(HEADER)).await?;
        Ok(Self { keyspace, header: Header::parse(&stored_header)?, stored_header })
    }

    pub fn buckets_at_once(&self) -> usize {
        (MAX_READ_BYTES / self.header.largest_bucket.max(1)).clamp(1, MAX_BUCKETS_AT_ONCE)
    }

    pub async fn read(&self, numbers: impl IntoIterator<Item = u32>) -> Settling<Vec<Vec<u8>>> {
        let mut command = redis::cmd("HMGET");
        command.arg(self.keyspace.key(keys::LEDGER));
        for number in numbers {
            command.arg(&number.to_be_bytes());
        }
        let mut buckets: Vec<Vec<u8>> = self.keyspace.redis.run(command.arg(HEADER)).await?;
        if buckets.pop().as_ref() != Some(&self.stored_header) {
            return Err(Interruption::Overtaken);
        }
        Ok(buckets)
    }

    pub async fn conflicts(&self) -> StoreResult<ConflictLog> {
        let key = self.keyspace.key(keys::LEDGER);
        let bytes: Vec<u8> = self.keyspace.redis.run(redis::cmd("HGET").arg(key).arg(CONFLICTS)).await?;
        Ok(ConflictLog::parse(&bytes))
    }
}

/// What merged entries came from. The script that writes the last of them removes it.
pub enum Consumed<'a> {
    Nothing,
    Inbox {
        records: usize,
        last_token: &'a [u8],
    },
    /// In a migration: members of a key, and the command that removes them. The boards count them already.
    Members {
        name: &'a str,
        command: &'a str,
        members: Vec<&'a [u8]>,
    },
}

/// What one script writes.
struct Update {
    /// An empty bucket is removed.
    buckets: Vec<(u32, Vec<u8>)>,
    bytes: usize,
    effects: Effects,
}

impl Update {
    fn new(layout: &Layout) -> Self {
        Self { buckets: Vec::new(), bytes: 0, effects: Effects::new(layout) }
    }

    fn is_full(&self) -> bool {
        self.bytes + self.effects.journal.size() >= MAX_WRITE_BYTES
    }
}

/// Changes the ledger, for as long as no other process does.
pub struct Ledger<'a> {
    store: &'a PeriodStore,
    layout: &'a Layout,
    pub view: LedgerView<'a>,
    update: Update,
    /// Renewed with each write. A migration has none.
    lease: Option<&'a Lease<'a>>,
}

impl<'a> Ledger<'a> {
    pub async fn open(store: &'a PeriodStore, layout: &'a Layout, lease: Option<&'a Lease<'a>>) -> StoreResult<Self> {
        let view = LedgerView::open(&store.keyspace).await?;
        Ok(Self { store, layout, view, update: Update::new(layout), lease })
    }

    /// Merges the entries, in the order of their buckets, so that entries which share a bucket share its read and its
    /// write. Merging an entry twice changes nothing, so an interrupted merge is simply done again.
    pub async fn merge(&mut self, mut incoming: Vec<Incoming<'_>>, consumed: Consumed<'_>) -> Settling<()> {
        self.grow(incoming.iter().map(|each| each.entry.bytes().len() as u64).sum()).await?;
        for each in &mut incoming {
            each.bucket = bucket_of(each.entry.id(), self.view.header.buckets);
        }
        // The sorts are stable, so that of two records in conflict the later is reported.
        incoming.sort_by_key(|each| each.bucket);
        let mut by_bucket = Vec::from_iter(incoming.chunk_by_mut(|left, right| left.bucket == right.bucket)).into_iter();

        let is_counted = matches!(consumed, Consumed::Members { .. });
        while by_bucket.len() > 0 {
            let slice = Vec::from_iter(by_bucket.by_ref().take(self.view.buckets_at_once()));
            let stored = self.view.read(Vec::from_iter(slice.iter().map(|entries| entries[0].bucket))).await?;
            for (entries, old) in slice.into_iter().zip(stored) {
                entries.sort_by_key(|each| each.entry.id());
                let mut discarded = is_counted.then(|| Effects::new(self.layout));
                let new = bucket::merge_into(&old, entries, discarded.as_mut().unwrap_or(&mut self.update.effects))?;
                self.replace(entries[0].bucket, &old, new);
                if self.update.is_full() {
                    self.write(&WRITE, &Consumed::Nothing).await?;
                }
            }
            if by_bucket.len() > 0 {
                self.write(&WRITE, &Consumed::Nothing).await?;
            }
        }
        self.write(&WRITE, &consumed).await
    }

    /// Splits buckets in turn, until the ledger has room for so many more bytes.
    async fn grow(&mut self, more_bytes: u64) -> Settling<()> {
        let wanted = ((self.view.header.bytes + more_bytes) / BUCKET_BYTES).min(1 << 30) as u32;
        if self.view.header.bytes == 0 {
            self.view.header.buckets = self.view.header.buckets.max(wanted);
        }
        // A few splits are not worth a script of their own.
        if wanted <= self.view.header.buckets + (self.view.header.buckets / 64).min(100) {
            return Ok(());
        }
        while self.view.header.buckets < wanted {
            let buckets = self.view.header.buckets;
            let level = 1 << buckets.ilog2();
            let splits = (wanted.min(2 * level) - buckets).min(self.view.buckets_at_once() as u32);
            let numbers = buckets - level..buckets - level + splits;
            for (number, old) in numbers.clone().zip(self.view.read(numbers).await?) {
                self.view.header.buckets += 1;
                let buckets = self.view.header.buckets;
                self.replace(number, &old, bucket::share_of(&old, number, buckets)?);
                self.replace(number + level, &[], bucket::share_of(&old, number + level, buckets)?);
                if self.update.is_full() {
                    self.write(&WRITE, &Consumed::Nothing).await?;
                }
            }
            self.write(&WRITE, &Consumed::Nothing).await?;
        }
        Ok(())
    }

    /// Drops the ids of these buckets whose last day lies before `horizon`.
    pub async fn sweep(&mut self, numbers: Range<u32>, horizon: u16) -> Settling<()> {
        for (number, old) in numbers.clone().zip(self.view.read(numbers).await?) {
            let new = bucket::without_expired(&old, horizon, &mut self.update.effects)?;
            self.replace(number, &old, new);
            if self.update.is_full() {
                self.write(&SHRINK, &Consumed::Nothing).await?;
            }
        }
        self.write(&SHRINK, &Consumed::Nothing).await
    }

    fn replace(&mut self, number: u32, old: &[u8], new: Vec<u8>) {
        if new != old {
            self.view.header.note_change(old.len(), new.len());
            self.update.bytes += new.len();
            self.update.buckets.push((number, new));
        }
    }

    async fn write(&mut self, script: &Script, consumed: &Consumed<'_>) -> Settling<()> {
        if let Some(lease) = self.lease {
            lease.renew().await?;
        }
        let Update { buckets, effects, .. } = std::mem::replace(&mut self.update, Update::new(self.layout));
        let found = effects.conflicts.log;
        if buckets.is_empty() && found.is_empty() && matches!(consumed, Consumed::Nothing) {
            return Ok(());
        }

        let header = &mut self.view.header;
        header.ids_in_conflict = header.ids_in_conflict.saturating_add_signed(effects.ids_in_conflict);
        let new_header = header.stamped();
        let mut fields: Vec<(Vec<u8>, Vec<u8>)> = vec![(HEADER.into(), new_header.clone())];
        if !found.is_empty() {
            let mut log = self.view.conflicts().await?;
            log.extend(found);
            fields.push((CONFLICTS.into(), log.bytes()));
        }

        let keyspace = &self.store.keyspace;
        let mut call = self.layout.call(&self.store.calendar);
        call.key(keyspace.key(keys::LEDGER)).key(keyspace.key(keys::JOURNAL));
        call.arg(&self.view.stored_header).arg(effects.journal.bytes());
        let (emptied, filled): (Vec<_>, Vec<_>) = buckets.iter().partition(|(_, bucket)| bucket.is_empty());
        call.arg(fields.len() + filled.len()).arg(fields);
        for (number, bucket) in filled {
            call.arg(&number.to_be_bytes()).arg(bucket);
        }
        call.arg(emptied.len());
        for (number, _) in emptied {
            call.arg(&number.to_be_bytes());
        }
        match consumed {
            Consumed::Nothing => &mut call,
            Consumed::Inbox { records, last_token } => {
                call.key(keyspace.key(keys::INBOX)).arg("LTRIM").arg(records).arg(last_token)
            }
            Consumed::Members { name, command, members } => call.key(keyspace.key(name)).arg(command).arg(members),
        };

        Interruption::check(&keyspace.run::<String>(script, &call).await?)?;
        self.view.stored_header = new_header;
        Ok(())
    }
}
