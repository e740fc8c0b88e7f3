//! Merges entries into a ledger, grows it, sweeps it and purges it.

use std::sync::LazyLock;

use super::bucket::{self, Effects, Incoming};
use super::keys::{self, Ledger};
use super::lease::Lease;
use super::ledger::{CONFLICTS, HEADER, LedgerView, PASS, Snapshot, read_buckets};
use super::pass::MergePass;
use super::script::{Interruption, Settling, script};
use crate::pipeline::periods::{Layout, PeriodStore};
use crate::sources::kafka::ErasedItems;
use crate::stores::StoreResult;
use crate::stores::redis::{Call, Keyspace, Script};

static WRITE: LazyLock<Script> = LazyLock::new(|| script("", include_str!("ledger.lua")));
/// For a write that only shrinks the ledger, which a full Redis must allow.
static SHRINK: LazyLock<Script> = LazyLock::new(|| script("allow-oom", include_str!("ledger.lua")));

/// A bucket's mean size. Larger buckets save memory, and smaller buckets save copying.
const BUCKET_BYTES: u64 = 512;
const MAX_BUCKETS: u64 = 1 << 30;
/// Buckets are split in runs. The ledger may lack an eighth of its buckets before a run, but no more than this many.
const MAX_DEFERRED_SPLITS: u32 = 4000;
/// Keeps a write under about 5 ms.
const MAX_WRITE_BYTES: usize = 768 << 10;
/// How much of a pass is sorted at once.
const PART_BYTES: usize = 6 << 20;

/// The source of merged entries. The script that writes the last entries also removes their source.
pub enum Consumed<'a> {
    Nothing,
    Inbox {
        packets: usize,
        last_token: &'a [u8],
    },
    /// In a migration: members of a key, and the command that removes them. The boards count these members already.
    Members {
        name: &'a str,
        command: &'a str,
        members: Vec<&'a [u8]>,
    },
}

struct ChangedBucket {
    number: u32,
    /// A bucket without entries is removed.
    entries: Vec<u8>,
}

/// What one script is to write.
struct PendingWrite {
    buckets: Vec<ChangedBucket>,
    bucket_bytes: usize,
    effects: Effects,
    /// The view has lost conflicts that are still stored.
    has_fewer_conflicts: bool,
}

impl PendingWrite {
    fn new(layout: &Layout) -> Self {
        Self { buckets: Vec::new(), bucket_bytes: 0, effects: Effects::new(layout), has_fewer_conflicts: false }
    }

    fn is_full(&self) -> bool {
        self.bucket_bytes + self.effects.outbox.size() >= MAX_WRITE_BYTES
    }
}

/// The incoming entries of some buckets, grouped by bucket.
type Slice<'i, 'e> = Vec<&'i mut [Incoming<'e>]>;

/// Changes the ledger, for as long as no other process does.
///
/// Changes gather in `pending`. `seal` turns the pending changes into a call, and `flush` sends the calls.
pub struct LedgerWriter<'a> {
    ledger: Ledger,
    store: &'a PeriodStore,
    layout: &'a Layout,
    /// Renewed with each write. A migration has no lease.
    lease: Option<&'a Lease<'a>>,
    /// Includes the writes that are yet to be sent.
    pub view: LedgerView,
    pending: PendingWrite,
    unsent: Vec<Call>,
    /// The header that was read, and the headers of this writer's writes. Any other header shows that another process
    /// has written.
    expected_headers: Vec<Vec<u8>>,
}

impl<'a> LedgerWriter<'a> {
    pub async fn open(
        ledger: Ledger,
        store: &'a PeriodStore,
        layout: &'a Layout,
        lease: Option<&'a Lease<'a>>,
    ) -> StoreResult<Self> {
        let view = LedgerView::open(ledger, &store.keyspace).await?;
        let expected_headers = vec![view.stored_header.clone()];
        Ok(Self {
            ledger,
            store,
            layout,
            lease,
            view,
            pending: PendingWrite::new(layout),
            unsent: Vec::new(),
            expected_headers,
        })
    }

    /// Merges the entries, in the order of their buckets, so that entries which share a bucket share its read and its
    /// write. Merging an id's entry twice changes nothing, so an interrupted merge of ids is simply done again. If the
    /// view has a pass, the merge goes on from there, and stores its progress with each write.
    pub async fn merge(&mut self, pass: &MergePass<'_>, consumed: Consumed<'_>) -> Settling<()> {
        let first_bucket = self.view.pass.as_ref().map_or(0, |progress| progress.next_bucket);
        // A split would move entries from the merged buckets to the others.
        if first_bucket == 0 {
            self.grow(pass.bytes() as u64).await?;
        }

        let bucket_count = self.view.header.buckets;
        let is_on_boards = matches!(consumed, Consumed::Members { .. });
        for part in pass.parts(bucket_count, PART_BYTES) {
            let unmerged = part.start.max(first_bucket)..part.end;
            self.merge_part(pass.sorted(bucket_count, unmerged)?, is_on_boards).await?;
        }

        self.seal(&consumed);
        self.flush(&WRITE).await
    }

    /// Leaves the last slice's changes pending.
    async fn merge_part(&mut self, mut incoming: Vec<Incoming<'_>>, is_on_boards: bool) -> Settling<()> {
        let by_bucket: Slice<'_, '_> = incoming.chunk_by_mut(|left, right| left.bucket == right.bucket).collect();
        let mut waiting = by_bucket.into_iter();
        let mut slice: Slice<'_, '_> = waiting.by_ref().take(self.view.buckets_at_once()).collect();
        let mut stored = self.read(numbers_of(&slice)).await?;

        // While a slice is merged, Redis reads the next slice and writes the previous slice. No two slices share a
        // bucket.
        while waiting.len() > 0 {
            let next_slice: Slice<'_, '_> = waiting.by_ref().take(self.view.buckets_at_once()).collect();
            let reading = read_buckets(self.ledger, &self.store.keyspace, numbers_of(&next_slice));
            let writing = send(self.store, self.lease, &WRITE, std::mem::take(&mut self.unsent));
            let merging = || -> StoreResult<()> {
                self.merge_slice(slice, stored, is_on_boards)?;
                self.seal(&Consumed::Nothing);
                Ok(())
            };
            let ((snapshot, written), merged) =
                while_waiting(futures_util::future::join(reading, writing), merging).await;

            written?;
            merged?;
            stored = self.unless_overtaken(snapshot?)?;
            slice = next_slice;
        }
        Ok(self.merge_slice(slice, stored, is_on_boards)?)
    }

    /// If the boards count the entries already (`is_on_boards`), the merge's effects are discarded.
    fn merge_slice(&mut self, slice: Slice<'_, '_>, stored: Vec<Vec<u8>>, is_on_boards: bool) -> StoreResult<()> {
        let mut discarded = Effects::new(self.layout);
        for (offers, old) in slice.into_iter().zip(stored) {
            offers.sort_by_key(|offer| offer.entry.sort_key());
            let effects = if is_on_boards { &mut discarded } else { &mut self.pending.effects };
            let new = bucket::merge_into(self.ledger, &old, offers, effects)?;
            self.replace(offers[0].bucket, &old, new);
            if let Some(progress) = &mut self.view.pass {
                progress.next_bucket = offers[0].bucket + 1;
            }
            self.seal_if_full();
        }
        Ok(())
    }

    /// Splits buckets in turn, until the ledger has room for `more_bytes`.
    async fn grow(&mut self, more_bytes: u64) -> Settling<()> {
        let header = &mut self.view.header;
        let wanted = ((header.bytes + more_bytes) / BUCKET_BYTES).min(MAX_BUCKETS) as u32;
        // An empty ledger has nothing to split.
        if header.bytes == 0 {
            header.buckets = header.buckets.max(wanted);
        }

        // Splitting in runs lets a bucket's mean size swing by an eighth.
        let deferred_splits = (header.buckets / 8).min(MAX_DEFERRED_SPLITS);
        if wanted <= header.buckets + deferred_splits {
            return Ok(());
        }

        while self.view.header.buckets < wanted {
            self.split_next_buckets(wanted).await?;
        }
        Ok(())
    }

    /// Splits as many buckets as one read brings, but stops at `wanted` buckets and at the next power of two.
    async fn split_next_buckets(&mut self, wanted: u32) -> Settling<()> {
        let old_count = self.view.header.buckets;
        let level = bucket::level_of(old_count);
        let splits = (wanted.min(2 * level) - old_count).min(self.view.buckets_at_once() as u32);
        let first = old_count - level;
        let numbers = first..first + splits;

        let stored = self.read(numbers.clone().collect()).await?;
        for (number, old) in numbers.zip(stored) {
            let new_number = number + level;
            debug_assert_eq!(new_number, self.view.header.buckets, "a split adds the next bucket");
            self.view.header.buckets += 1;

            let bucket_count = self.view.header.buckets;
            self.replace(number, &old, bucket::share_of(&old, number, bucket_count)?);
            self.replace(new_number, &[], bucket::share_of(&old, new_number, bucket_count)?);
            self.seal_if_full();
        }

        self.seal(&Consumed::Nothing);
        self.flush(&WRITE).await
    }

    /// Drops the entries whose last day lies before `horizon`, as [`Self::shrink`] says.
    pub async fn sweep(&mut self, first: u32, horizon: u16) -> Settling<Option<u32>> {
        let ledger = self.ledger;
        self.shrink(first, |old, effects| bucket::without_expired(ledger, old, horizon, effects)).await
    }

    /// Takes the erased items out of the conflicts, and out of the buckets as [`Self::shrink`] says.
    pub async fn purge(&mut self, first: u32, erased: &ErasedItems) -> Settling<Option<u32>> {
        self.pending.has_fewer_conflicts = self.view.conflicts.remove_erased(erased);
        let ledger = self.ledger;
        self.shrink(first, |old, effects| bucket::without_erased(ledger, old, erased, effects)).await
    }

    /// Rewrites as many buckets from `first` on as one read brings, and returns the next bucket if there is one.
    async fn shrink(
        &mut self,
        first: u32,
        rewrite: impl Fn(&[u8], &mut Effects) -> StoreResult<Vec<u8>>,
    ) -> Settling<Option<u32>> {
        let bucket_count = self.view.header.buckets;
        let end = bucket_count.min(first + self.view.buckets_at_once() as u32);

        let stored = self.read((first..end).collect()).await?;
        for (number, old) in (first..end).zip(stored) {
            let new = rewrite(&old, &mut self.pending.effects)?;
            self.replace(number, &old, new);
            self.seal_if_full();
        }

        self.seal(&Consumed::Nothing);
        self.flush(&SHRINK).await?;
        Ok(if end < bucket_count { Some(end) } else { None })
    }

    async fn read(&self, numbers: Vec<u32>) -> Settling<Vec<Vec<u8>>> {
        self.unless_overtaken(read_buckets(self.ledger, &self.store.keyspace, numbers).await?)
    }

    /// The snapshot's buckets, unless its header shows that another process has written.
    fn unless_overtaken(&self, snapshot: Snapshot) -> Settling<Vec<Vec<u8>>> {
        let is_expected = self.expected_headers.iter().rev().any(|header| *header == snapshot.header);
        if is_expected { Ok(snapshot.buckets) } else { Err(Interruption::Overtaken) }
    }

    fn replace(&mut self, number: u32, old: &[u8], new: Vec<u8>) {
        if new != old {
            self.view.header.note_change(old.len(), new.len());
            self.pending.bucket_bytes += new.len();
            self.pending.buckets.push(ChangedBucket { number, entries: new });
        }
    }

    fn seal_if_full(&mut self) {
        if self.pending.is_full() {
            self.seal(&Consumed::Nothing);
        }
    }

    /// Turns the pending changes into a call of `ledger.lua`. The call expects the header of the previous call.
    fn seal(&mut self, consumed: &Consumed<'_>) {
        debug_assert!(self.expected_headers.last() == Some(&self.view.stored_header), "the calls form a chain");
        let PendingWrite { buckets, effects, has_fewer_conflicts, .. } =
            std::mem::replace(&mut self.pending, PendingWrite::new(self.layout));
        let has_changes = !buckets.is_empty() || effects.outbox.size() > 0;

        let new_conflicts = effects.conflicts.log;
        let has_other_conflicts = has_fewer_conflicts || !new_conflicts.is_empty();
        if !has_changes && !has_other_conflicts && matches!(consumed, Consumed::Nothing) {
            return;
        }

        let header = &mut self.view.header;
        header.ids_in_conflict = header.ids_in_conflict.saturating_add_signed(effects.ids_in_conflict);
        let new_header = header.stamped();
        let mut named_fields = vec![(HEADER, new_header.clone())];
        if has_other_conflicts {
            self.view.conflicts.extend(new_conflicts);
            named_fields.push((CONFLICTS, self.view.conflicts.bytes()));
        }

        if let Some(progress) = &self.view.pass {
            let has_ended = matches!(consumed, Consumed::Inbox { .. });
            let stored = if has_ended { Vec::new() } else { postcard::to_stdvec(progress).unwrap_or_default() };
            named_fields.push((PASS, stored));
        }

        let keyspace = &self.store.keyspace;
        let mut call = self.layout.call(&self.store.calendar);
        call.key(keyspace.key(self.ledger.name())).key(keyspace.key(keys::JOURNAL)).key(keyspace.key(keys::SIGHTINGS));
        call.arg(&self.view.stored_header).arg(effects.outbox.journal.bytes()).arg(effects.outbox.sightings_packet());
        add_fields(&mut call, &named_fields, &buckets);
        add_consumed(&mut call, self.ledger, keyspace, consumed);

        self.unsent.push(call);
        self.expected_headers.push(new_header.clone());
        self.view.stored_header = new_header;
    }

    /// Sends all sealed calls. A later read must see the header of the last call.
    async fn flush(&mut self, script: &Script) -> Settling<()> {
        debug_assert!(self.pending.buckets.is_empty(), "all changes are sealed before a flush");
        self.expected_headers = vec![self.view.stored_header.clone()];
        send(self.store, self.lease, script, std::mem::take(&mut self.unsent)).await
    }
}

/// Adds the fields that the script sets, and then the fields that it removes.
fn add_fields(call: &mut Call, named_fields: &[(&str, Vec<u8>)], buckets: &[ChangedBucket]) {
    let (emptied, filled): (Vec<&ChangedBucket>, Vec<&ChangedBucket>) =
        buckets.iter().partition(|bucket| bucket.entries.is_empty());

    call.arg(named_fields.len() + filled.len()).arg(named_fields);
    for bucket in filled {
        call.arg(&bucket.number.to_be_bytes()).arg(&bucket.entries);
    }

    call.arg(emptied.len());
    for bucket in emptied {
        call.arg(&bucket.number.to_be_bytes());
    }
}

/// Adds the key that the entries came from, and what the script takes out of that key.
fn add_consumed(call: &mut Call, ledger: Ledger, keyspace: &Keyspace, consumed: &Consumed<'_>) {
    match consumed {
        Consumed::Nothing => {}
        Consumed::Inbox { packets, last_token } => {
            call.key(keyspace.key(ledger.inbox())).arg("LTRIM").arg(packets).arg(last_token);
        }
        Consumed::Members { name, command, members } => {
            call.key(keyspace.key(name)).arg(command).arg(members);
        }
    }
}

fn numbers_of(slice: &Slice<'_, '_>) -> Vec<u32> {
    slice.iter().map(|offers| offers[0].bucket).collect()
}

/// Runs the calls in order, and then renews the lease.
async fn send(store: &PeriodStore, lease: Option<&Lease<'_>>, script: &Script, calls: Vec<Call>) -> Settling<()> {
    for call in calls {
        let reply: String = store.keyspace.run(script, &call).await?;
        Interruption::check(&reply)?;
    }

    match lease {
        Some(lease) => lease.renew().await,
        None => Ok(()),
    }
}

/// Does `work` while Redis runs the commands that `waiting` sends, so that neither waits for the other.
async fn while_waiting<A, B>(waiting: impl Future<Output = A>, work: impl FnOnce() -> B) -> (A, B) {
    let working = async {
        // The connection's own task has to run before a command leaves.
        tokio::task::yield_now().await;
        work()
    };
    futures_util::future::join(waiting, working).await
}
