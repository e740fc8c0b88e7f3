//! Makes the ledgers that follow a rebuild of only some days. A ledger must agree with the rebuilt boards inside the
//! range of days, and with the live boards outside the range.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use super::bucket::bucket_of;
use super::entry::{self, Entry};
use super::journal::JournalPacket;
use super::keys::{APPLIED, JOURNAL, LABELS, Ledger, SIGHTINGS};
use super::ledger::{CONFLICTS, HEADER, Header, LedgerView, read_buckets};
use super::merge::merge;
use super::outbox::Outbox;
use super::queue;
use super::sightings::SightingMerger;
use super::state::{IdHash, IdState, Line, TieRule, day_of_number};
use crate::calendar::DateRange;
use crate::pipeline::periods::{Layout, StagedKeys};
use crate::stores::redis::Keyspace;
use crate::stores::{StoreError, StoreResult};

const LABELS_AT_ONCE: usize = 500;

/// The staged key that the swap is to give this name.
fn next(name: &str) -> String {
    format!("next:{name}")
}

/// An id's or a value's entries in the live ledger and in the staged ledger.
#[derive(Default)]
struct Sides<'a> {
    live: Option<Entry<'a>>,
    staged: Option<Entry<'a>>,
}

fn counts_inside(line: &Line<'_>, range: DateRange) -> bool {
    line.worth.is_some_and(|worth| range.contains(day_of_number(worth.day)))
}

fn counts_outside(line: &Line<'_>, range: DateRange) -> bool {
    line.worth.is_some() && !counts_inside(line, range)
}

/// The state to keep for an id. `corrections` gets the changes that make the boards agree with that state.
fn choose<'a>(
    id: &IdHash,
    live: Option<IdState<'a>>,
    staged: Option<IdState<'a>>,
    range: DateRange,
    corrections: &mut Outbox,
) -> Option<IdState<'a>> {
    let staged = staged.and_then(|staged| without_lines_outside(staged, range));
    let Some(mut live) = live else { return staged };

    if live.lines.iter().any(|line| counts_outside(line, range)) {
        return Some(keep_live(id, live, staged.unwrap_or_default(), range, corrections));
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
    id: &IdHash,
    mut live: IdState<'a>,
    mut staged: IdState<'a>,
    range: DateRange,
    corrections: &mut Outbox,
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
    corrections.add_difference(id, &staged, &IdState::default());
    if joining.is_empty() {
        return live;
    }

    // All the lines of a state have one generation, and the staged lines have the current generation.
    let mut joined =
        IdState { generation: staged.generation, last_day: live.last_day.max(staged.last_day), ..live.clone() };
    corrections.add_difference(id, &live, &joined);
    joined.lines.extend(joining);
    joined.lines.sort_unstable();
    joined
}

/// Reads the buckets of `ledger` whose ids go to the buckets `wanted` of the new ledger.
async fn read_sources(
    ledger: Ledger,
    keyspace: &Keyspace,
    view: &LedgerView,
    wanted: Range<u32>,
) -> StoreResult<Vec<Vec<u8>>> {
    // A bucket's number serves as the start of an id in that bucket.
    let numbers: BTreeSet<u32> = wanted.map(|number| bucket_of(&number.to_be_bytes(), view.header.buckets)).collect();
    let numbers: Vec<u32> = numbers.into_iter().collect();
    let snapshot = read_buckets(ledger, keyspace, numbers).await?;

    // While commits are held, only a sweep changes a live ledger. If the hold lapses, the swap is refused. But the
    // ledger of values may grow when it takes the sightings of swept ids.
    if Header::parse(&snapshot.header)?.buckets != view.header.buckets {
        return Err(StoreError::Fatal("the ranking's ledger has grown during the rebuild; run it again".into()));
    }
    Ok(snapshot.buckets)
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

fn sides_by_id<'a>(live: Vec<Entry<'a>>, staged: Vec<Entry<'a>>) -> BTreeMap<&'a IdHash, Sides<'a>> {
    let mut ids: BTreeMap<&'a IdHash, Sides<'a>> = BTreeMap::new();
    for entry in live {
        ids.entry(entry.id()).or_default().live = Some(entry);
    }
    for entry in staged {
        ids.entry(entry.id()).or_default().staged = Some(entry);
    }
    ids
}

/// Chooses each id's state, and returns the new buckets as arguments for `HSET`. `header` takes account of the buckets.
fn new_fields(
    ledger: Ledger,
    ids: BTreeMap<&IdHash, Sides<'_>>,
    range: DateRange,
    layout: &Layout,
    header: &mut Header,
    corrections: &mut Outbox,
) -> StoreResult<Vec<Vec<u8>>> {
    let sighting_merger = SightingMerger::new(layout);
    let mut buckets = BTreeMap::<u32, Vec<u8>>::new();
    for (id, Sides { live, staged }) in ids {
        let bucket = buckets.entry(bucket_of(id, header.buckets)).or_default();
        if ledger == Ledger::Values {
            sighting_merger.join_at_range(live, staged, range, &mut corrections.journal, bucket)?;
            continue;
        }

        let live = live.map(Entry::state).transpose()?;
        let staged = staged.map(Entry::state).transpose()?;
        if let Some(state) = choose(id, live, staged, range, corrections) {
            header.ids_in_conflict += u64::from(state.is_in_conflict);
            entry::write(bucket, id, &state);
        }
    }
    buckets.retain(|_, bucket| !bucket.is_empty());

    let mut fields = Vec::new();
    for (number, bucket) in buckets {
        header.note_change(0, bucket.len());
        fields.push(number.to_be_bytes().to_vec());
        fields.push(bucket);
    }
    Ok(fields)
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
        staged.append(&next(JOURNAL), "RPUSH", &[packet.bytes()]).await?;
    }
    Ok(())
}

/// Writes the next ledger, and appends its corrections to the next journal and the next sightings.
async fn merge_ledger(ledger: Ledger, live: &Keyspace, staged: &StagedKeys, range: DateRange) -> StoreResult<()> {
    let live_view = LedgerView::open(ledger, live).await?;
    let staged_view = LedgerView::open(ledger, &staged.store.keyspace).await?;
    // The count is a power of two, so that each new bucket comes from one old bucket on either side.
    let bucket_count = live_view.header.buckets.max(staged_view.header.buckets).next_power_of_two();
    let buckets_at_once = live_view.buckets_at_once().min(staged_view.buckets_at_once());
    let mut header = Header::new(bucket_count);
    let next_ledger = next(ledger.name());

    for first in (0..bucket_count).step_by(buckets_at_once) {
        let wanted = first..bucket_count.min(first + buckets_at_once as u32);
        let live_buckets = read_sources(ledger, live, &live_view, wanted.clone()).await?;
        let staged_buckets = read_sources(ledger, &staged.store.keyspace, &staged_view, wanted.clone()).await?;
        let live_entries = entries_for(&live_buckets, &wanted, bucket_count)?;
        let staged_entries = entries_for(&staged_buckets, &wanted, bucket_count)?;

        let ids = sides_by_id(live_entries, staged_entries);
        let mut corrections = Outbox::new(&staged.layout);
        let fields = new_fields(ledger, ids, range, &staged.layout, &mut header, &mut corrections)?;
        staged.append(&next_ledger, "HSET", &fields).await?;
        for (list, packet) in [(JOURNAL, corrections.journal.bytes()), (SIGHTINGS, corrections.sightings_packet())] {
            if !packet.is_empty() {
                staged.append(&next(list), "RPUSH", &[packet]).await?;
            }
        }
    }

    let mut conflicts = live_view.conflicts;
    conflicts.extend(staged_view.conflicts);
    staged.append(&next_ledger, "HSET", &[HEADER.into(), header.stamped(), CONFLICTS.into(), conflicts.bytes()]).await
}

/// Returns the staged keys that it made, each with the name that the swap is to give it.
pub async fn merge_ledgers(
    live: &Keyspace,
    staged: &StagedKeys,
    range: DateRange,
) -> StoreResult<Vec<(String, String)>> {
    let ledgers = Ledger::all_of(staged.layout.scoring());
    let mut names = vec![JOURNAL, APPLIED, SIGHTINGS];
    names.extend(ledgers.iter().map(|ledger| ledger.name()));
    for name in &names {
        staged.clear(&next(name)).await?;
    }

    for ledger in ledgers {
        merge_ledger(*ledger, live, staged, range).await?;
    }
    journal_staged_labels(staged).await?;

    // The staging's chain of writes does not include a settler's writes. If Redis has lost any of those, the only sign
    // is that packets wait to be settled again.
    if !queue::are_empty(&staged.store.keyspace).await? {
        return Err(StoreError::Fatal("Redis lost some of the rebuild's writes; run it again".into()));
    }
    Ok(names.into_iter().map(|name| (next(name), name.into())).collect())
}
