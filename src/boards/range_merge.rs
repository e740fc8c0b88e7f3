//! Makes the ledger that follows a rebuild of only some days. The ledger must agree with the rebuilt boards inside the
//! range of days, and with the live boards outside the range.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use super::bucket::bucket_of;
use super::entry::{self, Entry, IdHash};
use super::journal::JournalPacket;
use super::keys::{JOURNAL, LABELS, LEDGER};
use super::ledger::{CONFLICTS, HEADER, Header, LedgerView, read_buckets};
use super::merge::{changed_lines, merge};
use super::queue;
use super::state::{IdState, Line, TieRule, day_of_number};
use crate::calendar::DateRange;
use crate::pipeline::periods::StagedKeys;
use crate::stores::redis::Keyspace;
use crate::stores::{StoreError, StoreResult};

const NEXT_LEDGER: &str = "next:ids";
const NEXT_JOURNAL: &str = "next:journal";
const LABELS_AT_ONCE: usize = 500;

/// An id's states in the live ledger and in the staged ledger.
#[derive(Default)]
struct Sides<'a> {
    live: Option<IdState<'a>>,
    staged: Option<IdState<'a>>,
}

fn counts_inside(line: &Line<'_>, range: DateRange) -> bool {
    line.worth.is_some_and(|worth| range.contains(day_of_number(worth.day)))
}

fn counts_outside(line: &Line<'_>, range: DateRange) -> bool {
    line.worth.is_some() && !counts_inside(line, range)
}

/// The state to keep for an id. `corrections` gets the changes that make the boards agree with that state.
fn choose<'a>(sides: Sides<'a>, range: DateRange, corrections: &mut JournalPacket) -> Option<IdState<'a>> {
    let staged = sides.staged.and_then(|staged| without_lines_outside(staged, range));
    let Some(mut live) = sides.live else { return staged };

    if live.lines.iter().any(|line| counts_outside(line, range)) {
        return Some(keep_live(live, staged.unwrap_or_default(), range, corrections));
    }
    // All the live lines lie inside the range, where the rebuild replaces them.
    if !live.counts_nothing() {
        return staged;
    }

    match staged {
        Some(staged) if staged.counts_nothing() => {
            merge(&mut live, staged);
            Some(live)
        }
        Some(staged) => Some(staged),
        None => Some(live),
    }
}

/// The live side provides the days outside the range. A staged state whose lines all count in those days says nothing,
/// and so gives `None`.
fn without_lines_outside(mut staged: IdState<'_>, range: DateRange) -> Option<IdState<'_>> {
    let has_line_inside = staged.lines.iter().any(|line| counts_inside(line, range));
    if !has_line_inside && !staged.counts_nothing() {
        return None;
    }
    staged.lines.retain(|line| !counts_outside(line, range));
    Some(staged)
}

/// The live boards go on counting the id, so only staged lines of the same version can stand beside the live lines.
fn keep_live<'a>(
    mut live: IdState<'a>,
    mut staged: IdState<'a>,
    range: DateRange,
    corrections: &mut JournalPacket,
) -> IdState<'a> {
    let replaced_items: BTreeSet<&str> =
        live.lines.iter().filter(|line| counts_inside(line, range)).map(|line| line.item).collect();
    live.lines.retain(|line| !counts_inside(line, range));
    let remaining_items: BTreeSet<&str> = live.lines.iter().map(|line| line.item).collect();

    let is_same_version = live.precedence == staged.precedence;
    let fits = |line: &Line<'_>| match live.tie_rule {
        TieRule::ByItem => replaced_items.contains(line.item) || !remaining_items.contains(line.item),
        TieRule::WholeRecord | TieRule::OneLine => !replaced_items.is_empty(),
    };
    let (joining, surplus): (Vec<Line<'_>>, _) = staged.lines.iter().partition(|line| is_same_version && fits(line));

    // The rebuilt boards count the surplus lines, and must lose them.
    staged.lines = surplus.into();
    changed_lines(&staged, &IdState::default(), |change| corrections.add_line(change));
    if joining.is_empty() {
        return live;
    }

    // All the lines of a state have one generation, and the staged lines have the current generation.
    let mut joined =
        IdState { generation: staged.generation, last_day: live.last_day.max(staged.last_day), ..live.clone() };
    changed_lines(&live, &joined, |change| corrections.add_line(change));
    joined.lines.extend(joining);
    joined.lines.sort_unstable();
    joined
}

/// Reads the buckets of `ledger` whose ids go to the buckets `wanted` of the new ledger.
async fn read_sources(keyspace: &Keyspace, ledger: &LedgerView, wanted: Range<u32>) -> StoreResult<Vec<Vec<u8>>> {
    // A bucket's number serves as the start of an id in that bucket.
    let numbers: BTreeSet<u32> = wanted.map(|number| bucket_of(&number.to_be_bytes(), ledger.header.buckets)).collect();
    let numbers: Vec<u32> = numbers.into_iter().collect();
    // While commits are held, only a sweep changes the live ledger. If the hold lapses, the swap is refused.
    Ok(read_buckets(keyspace, numbers).await?.buckets)
}

/// The entries that go to the buckets `wanted` of a ledger with `bucket_count` buckets.
fn entries_for<'a>(sources: &'a [Vec<u8>], wanted: &Range<u32>, bucket_count: u32) -> StoreResult<Vec<Entry<'a>>> {
    let mut entries = Vec::new();
    for bucket in sources {
        entries.extend(entry::entries(bucket)?);
    }
    entries.retain(|entry| wanted.contains(&bucket_of(entry.id(), bucket_count)));
    Ok(entries)
}

fn sides_by_id<'a>(live: Vec<Entry<'a>>, staged: Vec<Entry<'a>>) -> StoreResult<BTreeMap<&'a IdHash, Sides<'a>>> {
    let mut ids: BTreeMap<&'a IdHash, Sides<'a>> = BTreeMap::new();
    for entry in live {
        ids.entry(entry.id()).or_default().live = Some(entry.state()?);
    }
    for entry in staged {
        ids.entry(entry.id()).or_default().staged = Some(entry.state()?);
    }
    Ok(ids)
}

/// Chooses each id's state, and returns the new buckets as arguments for `HSET`. `header` takes account of the buckets.
fn new_fields(
    ids: BTreeMap<&IdHash, Sides<'_>>,
    range: DateRange,
    header: &mut Header,
    corrections: &mut JournalPacket,
) -> Vec<Vec<u8>> {
    let mut buckets = BTreeMap::<u32, Vec<u8>>::new();
    for (id, sides) in ids {
        if let Some(state) = choose(sides, range, corrections) {
            header.ids_in_conflict += u64::from(state.is_in_conflict);
            entry::write(buckets.entry(bucket_of(id, header.buckets)).or_default(), id, &state);
        }
    }

    let mut fields = Vec::new();
    for (number, bucket) in buckets {
        header.note_change(0, bucket.len());
        fields.push(number.to_be_bytes().to_vec());
        fields.push(bucket);
    }
    fields
}

/// The live labels stay. The staged labels go to the new journal, so that each replaces a live label if it is newer.
async fn journal_staged_labels(staged: &StagedKeys) -> StoreResult<()> {
    let labels: HashMap<String, Vec<u8>> = staged.store.keyspace.scan("HSCAN", LABELS).await?;
    let labels: Vec<(String, Vec<u8>)> = labels.into_iter().collect();
    for page in labels.chunks(LABELS_AT_ONCE) {
        let mut packet = JournalPacket::new(&staged.layout);
        for (item, label) in page {
            packet.add_label(item, label);
        }
        staged.append(NEXT_JOURNAL, "RPUSH", &[packet.bytes()]).await?;
    }
    Ok(())
}

/// Returns the staged keys that it made, each with the name that the swap is to give it.
pub async fn merge_ledgers(
    live: &Keyspace,
    staged: &StagedKeys,
    range: DateRange,
) -> StoreResult<Vec<(String, String)>> {
    let live_ledger = LedgerView::open(live).await?;
    let staged_ledger = LedgerView::open(&staged.store.keyspace).await?;
    // The count is a power of two, so that each new bucket comes from one old bucket on either side.
    let bucket_count = live_ledger.header.buckets.max(staged_ledger.header.buckets).next_power_of_two();
    let buckets_at_once = live_ledger.buckets_at_once().min(staged_ledger.buckets_at_once());
    let mut header = Header::new(bucket_count);
    staged.clear(NEXT_LEDGER).await?;
    staged.clear(NEXT_JOURNAL).await?;

    for first in (0..bucket_count).step_by(buckets_at_once) {
        let wanted = first..bucket_count.min(first + buckets_at_once as u32);
        let live_buckets = read_sources(live, &live_ledger, wanted.clone()).await?;
        let staged_buckets = read_sources(&staged.store.keyspace, &staged_ledger, wanted.clone()).await?;
        let live_entries = entries_for(&live_buckets, &wanted, bucket_count)?;
        let staged_entries = entries_for(&staged_buckets, &wanted, bucket_count)?;

        let mut corrections = JournalPacket::new(&staged.layout);
        let fields = new_fields(sides_by_id(live_entries, staged_entries)?, range, &mut header, &mut corrections);
        staged.append(NEXT_LEDGER, "HSET", &fields).await?;
        if corrections.size() > 0 {
            staged.append(NEXT_JOURNAL, "RPUSH", &[corrections.bytes()]).await?;
        }
    }

    let mut conflicts = live_ledger.conflicts;
    conflicts.extend(staged_ledger.conflicts);
    staged.append(NEXT_LEDGER, "HSET", &[HEADER.into(), header.stamped(), CONFLICTS.into(), conflicts.bytes()]).await?;
    journal_staged_labels(staged).await?;

    // The staging's chain of writes does not include a settler's writes. If Redis has lost any of those, the only sign
    // is that packets wait to be settled again.
    if !queue::are_empty(&staged.store.keyspace).await? {
        return Err(StoreError::Fatal("Redis lost some of the rebuild's writes; run it again".into()));
    }
    Ok(vec![(NEXT_LEDGER.into(), LEDGER.into()), (NEXT_JOURNAL.into(), JOURNAL.into())])
}
