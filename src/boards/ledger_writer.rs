//! Merges entries into the ledger, grows it and sweeps it.

use std::ops::Range;
use std::sync::LazyLock;

use super::bucket::{self, Effects, Incoming};
use super::keys;
use super::lease::Lease;
use super::ledger::{CONFLICTS, HEADER, LedgerView, Snapshot, read_buckets};
use super::pass::MergePass;
use super::script::{Interruption, Settling, script, while_waiting};
use crate::pipeline::periods::{Layout, PeriodStore};
use crate::stores::StoreResult;
use crate::stores::redis::{Call, Script};

static WRITE: LazyLock<Script> = LazyLock::new(|| script("", include_str!("ledger.lua")));
/// For a write that only shrinks the ledger, which a full Redis must allow.
static SHRINK: LazyLock<Script> = LazyLock::new(|| script("allow-oom", include_str!("ledger.lua")));

/// A bucket's mean size. Larger buckets save memory, and smaller ones save copying.
const BUCKET_BYTES: u64 = 512;
/// Keeps a write under about 5 ms.
const MAX_WRITE_BYTES: usize = 768 << 10;
/// How much of a pass is sorted at once.
const PART_BYTES: usize = 6 << 20;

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

/// The entries of some buckets, each bucket's together.
type Slice<'i, 'e> = Vec<&'i mut [Incoming<'e>]>;

/// Changes the ledger, for as long as no other process does.
pub struct LedgerWriter<'a> {
    store: &'a PeriodStore,
    layout: &'a Layout,
    /// Renewed with each write. A migration has none.
    lease: Option<&'a Lease<'a>>,
    /// Includes the writes that are yet to be sent.
    pub view: LedgerView,
    update: Update,
    unsent: Vec<Call>,
    /// The header that was read, and those of this writer's writes. Any other shows that another process has written.
    own_headers: Vec<Vec<u8>>,
}

impl<'a> LedgerWriter<'a> {
    pub async fn open(store: &'a PeriodStore, layout: &'a Layout, lease: Option<&'a Lease<'a>>) -> StoreResult<Self> {
        let view = LedgerView::open(&store.keyspace).await?;
        let own_headers = vec![view.stored_header.clone()];
        Ok(Self { store, layout, lease, view, update: Update::new(layout), unsent: Vec::new(), own_headers })
    }

    /// Merges the entries, in the order of their buckets, so that entries which share a bucket share its read and its
    /// write. Merging an entry twice changes nothing, so an interrupted merge is simply done again.
    pub async fn merge(&mut self, pass: &MergePass<'_>, consumed: Consumed<'_>) -> Settling<()> {
        self.grow(pass.bytes() as u64).await?;
        let buckets = self.view.header.buckets;
        let is_counted = matches!(consumed, Consumed::Members { .. });
        for part in pass.parts(buckets, PART_BYTES) {
            self.merge_part(pass.sorted(buckets, part)?, is_counted).await?;
        }
        self.seal(&consumed);
        self.flush(&WRITE).await
    }

    /// Leaves the last slice's changes in the update.
    async fn merge_part(&mut self, mut incoming: Vec<Incoming<'_>>, is_counted: bool) -> Settling<()> {
        let mut waiting = Vec::from_iter(incoming.chunk_by_mut(|left, right| left.bucket == right.bucket)).into_iter();

        // While a slice is merged, Redis reads the next one and writes the one before. No two share a bucket.
        let mut slice: Slice<'_, '_> = waiting.by_ref().take(self.view.buckets_at_once()).collect();
        let mut stored = self.read(numbers_of(&slice)).await?;
        while waiting.len() > 0 {
            let next_slice: Slice<'_, '_> = waiting.by_ref().take(self.view.buckets_at_once()).collect();
            let reading = read_buckets(&self.store.keyspace, numbers_of(&next_slice));
            let writing = send(self.store, self.lease, &WRITE, std::mem::take(&mut self.unsent));
            let merging = || self.merge_slice(slice, stored, is_counted).map(|()| self.seal(&Consumed::Nothing));
            let ((snapshot, written), merged) =
                while_waiting(futures_util::future::join(reading, writing), merging).await;
            written?;
            merged?;
            stored = self.own_buckets(snapshot?)?;
            slice = next_slice;
        }
        Ok(self.merge_slice(slice, stored, is_counted)?)
    }

    fn merge_slice(&mut self, slice: Slice<'_, '_>, stored: Vec<Vec<u8>>, is_counted: bool) -> StoreResult<()> {
        let mut discarded = is_counted.then(|| Effects::new(self.layout));
        for (entries, old) in slice.into_iter().zip(stored) {
            entries.sort_by_key(|each| each.entry.order());
            let new = bucket::merge_into(&old, entries, discarded.as_mut().unwrap_or(&mut self.update.effects))?;
            self.replace(entries[0].bucket, &old, new);
            self.seal_if_full();
        }
        Ok(())
    }

    /// Splits buckets in turn, until the ledger has room for so many more bytes.
    async fn grow(&mut self, more_bytes: u64) -> Settling<()> {
        let wanted = ((self.view.header.bytes + more_bytes) / BUCKET_BYTES).min(1 << 30) as u32;
        if self.view.header.bytes == 0 {
            self.view.header.buckets = self.view.header.buckets.max(wanted);
        }
        // Splitting in runs lets a bucket's mean size swing by an eighth.
        if wanted <= self.view.header.buckets + (self.view.header.buckets / 8).min(4000) {
            return Ok(());
        }
        while self.view.header.buckets < wanted {
            let buckets = self.view.header.buckets;
            let level = 1 << buckets.ilog2();
            let splits = (wanted.min(2 * level) - buckets).min(self.view.buckets_at_once() as u32);
            let numbers = buckets - level..buckets - level + splits;
            for (number, old) in numbers.clone().zip(self.read(numbers.collect()).await?) {
                self.view.header.buckets += 1;
                let buckets = self.view.header.buckets;
                self.replace(number, &old, bucket::share_of(&old, number, buckets)?);
                self.replace(number + level, &[], bucket::share_of(&old, number + level, buckets)?);
                self.seal_if_full();
            }
            self.seal(&Consumed::Nothing);
            self.flush(&WRITE).await?;
        }
        Ok(())
    }

    /// Drops the ids of these buckets whose last day lies before `horizon`.
    pub async fn sweep(&mut self, numbers: Range<u32>, horizon: u16) -> Settling<()> {
        for (number, old) in numbers.clone().zip(self.read(numbers.collect()).await?) {
            let new = bucket::without_expired(&old, horizon, &mut self.update.effects)?;
            self.replace(number, &old, new);
            self.seal_if_full();
        }
        self.seal(&Consumed::Nothing);
        self.flush(&SHRINK).await
    }

    async fn read(&self, numbers: Vec<u32>) -> Settling<Vec<Vec<u8>>> {
        self.own_buckets(read_buckets(&self.store.keyspace, numbers).await?)
    }

    fn own_buckets(&self, snapshot: Snapshot) -> Settling<Vec<Vec<u8>>> {
        let is_own = self.own_headers.iter().rev().any(|header| *header == snapshot.header);
        if is_own { Ok(snapshot.buckets) } else { Err(Interruption::Overtaken) }
    }

    fn replace(&mut self, number: u32, old: &[u8], new: Vec<u8>) {
        if new != old {
            self.view.header.note_change(old.len(), new.len());
            self.update.bytes += new.len();
            self.update.buckets.push((number, new));
        }
    }

    fn seal_if_full(&mut self) {
        if self.update.is_full() {
            self.seal(&Consumed::Nothing);
        }
    }

    /// Makes a call of the update, which expects the header of the call before it.
    fn seal(&mut self, consumed: &Consumed<'_>) {
        let Update { buckets, effects, .. } = std::mem::replace(&mut self.update, Update::new(self.layout));
        let found = effects.conflicts.log;
        if buckets.is_empty() && found.is_empty() && matches!(consumed, Consumed::Nothing) {
            return;
        }

        let header = &mut self.view.header;
        header.ids_in_conflict = header.ids_in_conflict.saturating_add_signed(effects.ids_in_conflict);
        let new_header = header.stamped();
        let mut fields = vec![(HEADER, new_header.clone())];
        if !found.is_empty() {
            self.view.conflicts.extend(found);
            fields.push((CONFLICTS, self.view.conflicts.bytes()));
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

        self.unsent.push(call);
        self.own_headers.push(new_header.clone());
        self.view.stored_header = new_header;
    }

    /// Sends all calls. A read after this must see the last of them.
    async fn flush(&mut self, script: &Script) -> Settling<()> {
        self.own_headers = vec![self.view.stored_header.clone()];
        send(self.store, self.lease, script, std::mem::take(&mut self.unsent)).await
    }
}

fn numbers_of(slice: &Slice<'_, '_>) -> Vec<u32> {
    slice.iter().map(|entries| entries[0].bucket).collect()
}

async fn send(store: &PeriodStore, lease: Option<&Lease<'_>>, script: &Script, calls: Vec<Call>) -> Settling<()> {
    for call in calls {
        Interruption::check(&store.keyspace.run::<String>(script, &call).await?)?;
    }
    match lease {
        Some(lease) => lease.renew().await,
        None => Ok(()),
    }
}
