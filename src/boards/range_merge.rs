//! The ledger after a rebuild of only some days: it must agree with the rebuilt boards inside the range,
//! and with the live ones outside it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use super::bucket::bucket_of;
use super::entry::{self, IdHash};
use super::journal::JournalRecord;
use super::keys::{INBOX, JOURNAL, LABELS, LEDGER};
use super::ledger::{CONFLICTS, HEADER, Header, LedgerView, read_buckets};
use super::merge::{changed_lines, merge};
use super::state::{IdState, Line, TieRule, day_of_number};
use crate::calendar::DateRange;
use crate::pipeline::periods::StagedKeys;
use crate::stores::redis::Keyspace;
use crate::stores::{StoreError, StoreResult};

const NEXT_LEDGER: &str = "next:ids";
const NEXT_JOURNAL: &str = "next:journal";
const LABELS_AT_ONCE: usize = 500;

/// An id on both sides.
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

/// The state to keep for an id. `corrections` gets what the boards then need to agree with that state.
fn choose<'a>(
    Sides { live, staged }: Sides<'a>,
    range: DateRange,
    corrections: &mut JournalRecord,
) -> Option<IdState<'a>> {
    let counts_nothing = |state: &IdState<'_>| state.counted().next().is_none();
    // A state whose lines all lie in days that the other side provides says nothing.
    let mut staged =
        staged.filter(|state| counts_nothing(state) || state.lines.iter().any(|line| counts_inside(line, range)));
    if let Some(staged) = &mut staged {
        staged.lines.retain(|line| !counts_outside(line, range));
    }

    match (live, staged) {
        (Some(live), staged) if live.lines.iter().any(|line| counts_outside(line, range)) => {
            Some(keep_live(live, staged.unwrap_or_default(), range, corrections))
        }
        (Some(mut live), Some(staged)) if counts_nothing(&live) && counts_nothing(&staged) => {
            merge(&mut live, staged);
            Some(live)
        }
        (_, Some(staged)) => Some(staged),
        (live, None) => live.filter(counts_nothing),
    }
}

/// The live boards go on counting the id, so only staged lines of the same version can stand beside its lines.
fn keep_live<'a>(
    mut live: IdState<'a>,
    mut staged: IdState<'a>,
    range: DateRange,
    corrections: &mut JournalRecord,
) -> IdState<'a> {
    let replaced: BTreeSet<&str> =
        live.lines.iter().filter(|line| counts_inside(line, range)).map(|line| line.item).collect();
    live.lines.retain(|line| !counts_inside(line, range));
    let outside: BTreeSet<&str> = live.lines.iter().map(|line| line.item).collect();
    let is_alike = live.precedence == staged.precedence;
    let fits = |line: &Line<'_>| match live.tie_rule {
        TieRule::ByItem => replaced.contains(line.item) || !outside.contains(line.item),
        TieRule::WholeRecord | TieRule::OneLine => !replaced.is_empty(),
    };

    let (joining, surplus): (Vec<Line<'_>>, _) = staged.lines.iter().partition(|line| is_alike && fits(line));
    staged.lines = surplus.into();
    changed_lines(&staged, &IdState::default(), |change| corrections.add_line(change));
    if joining.is_empty() {
        return live;
    }

    // All the lines of a state have one generation, and the staged lines have the current one.
    let mut joined =
        IdState { generation: staged.generation, last_day: live.last_day.max(staged.last_day), ..live.clone() };
    changed_lines(&live, &joined, |change| corrections.add_line(change));
    joined.lines.extend(joining);
    joined.lines.sort_unstable();
    joined
}

/// The buckets of `ledger` that hold the ids which a ledger of more buckets has in `wanted`.
async fn read(keyspace: &Keyspace, ledger: &LedgerView, wanted: Range<u32>) -> StoreResult<Vec<Vec<u8>>> {
    let numbers: BTreeSet<u32> = wanted.map(|number| bucket_of(&number.to_be_bytes(), ledger.header.buckets)).collect();
    // While commits are held, only a sweep changes the live ledger. If the hold lapses, the swap is refused.
    Ok(read_buckets(keyspace, Vec::from_iter(numbers)).await?.buckets)
}

/// Returns the staged keys that it made, each with the name that it is to have.
pub async fn merge_ledgers(
    live: &Keyspace,
    staged: &StagedKeys,
    range: DateRange,
) -> StoreResult<Vec<(String, String)>> {
    let live_ledger = LedgerView::open(live).await?;
    let staged_ledger = LedgerView::open(&staged.store.keyspace).await?;
    // A power of two, so that each new bucket comes from one old bucket on either side.
    let buckets = live_ledger.header.buckets.max(staged_ledger.header.buckets).next_power_of_two();
    let at_once = live_ledger.buckets_at_once().min(staged_ledger.buckets_at_once());
    let mut header = Header::new(buckets);
    staged.clear(NEXT_LEDGER).await?;
    staged.clear(NEXT_JOURNAL).await?;

    for first in (0..buckets).step_by(at_once) {
        let wanted = first..buckets.min(first + at_once as u32);
        let live_buckets = read(live, &live_ledger, wanted.clone()).await?;
        let staged_buckets = read(&staged.store.keyspace, &staged_ledger, wanted.clone()).await?;
        let mut ids: BTreeMap<&IdHash, Sides<'_>> = BTreeMap::new();
        for (is_live, stored) in [(true, &live_buckets), (false, &staged_buckets)] {
            for bucket in stored {
                for entry in entry::entries(bucket)? {
                    if wanted.contains(&bucket_of(entry.id(), buckets)) {
                        let sides = ids.entry(entry.id()).or_default();
                        *(if is_live { &mut sides.live } else { &mut sides.staged }) = Some(entry.state()?);
                    }
                }
            }
        }

        let mut merged = BTreeMap::<u32, Vec<u8>>::new();
        let mut corrections = JournalRecord::new(&staged.layout);
        for (id, sides) in ids {
            if let Some(state) = choose(sides, range, &mut corrections) {
                header.ids_in_conflict += u64::from(state.in_conflict);
                entry::write(merged.entry(bucket_of(id, buckets)).or_default(), id, &state);
            }
        }
        let mut fields: Vec<Vec<u8>> = Vec::new();
        for (number, bucket) in merged {
            header.note_change(0, bucket.len());
            fields.extend([number.to_be_bytes().into(), bucket]);
        }
        staged.append(NEXT_LEDGER, "HSET", &fields).await?;
        if corrections.size() > 0 {
            staged.append(NEXT_JOURNAL, "RPUSH", &[corrections.bytes()]).await?;
        }
    }
    let mut conflicts = live_ledger.conflicts;
    conflicts.extend(staged_ledger.conflicts);
    staged.append(NEXT_LEDGER, "HSET", &[HEADER.into(), header.stamped(), CONFLICTS.into(), conflicts.bytes()]).await?;

    // The live labels stay, and the newer of the staged ones replace them.
    let labels: HashMap<String, Vec<u8>> = staged.store.keyspace.scan("HSCAN", LABELS).await?;
    for labels in Vec::from_iter(labels).chunks(LABELS_AT_ONCE) {
        let mut record = JournalRecord::new(&staged.layout);
        labels.iter().for_each(|(item, label)| record.add_label(item, label));
        staged.append(NEXT_JOURNAL, "RPUSH", &[record.bytes()]).await?;
    }
    // A settler's writes are no links of the staging's chain, so their loss shows only here.
    let unsettled = [INBOX, JOURNAL].map(|name| staged.store.keyspace.key(name));
    if staged.store.keyspace.redis.run::<u8>(redis::cmd("EXISTS").arg(&unsettled)).await? > 0 {
        return Err(StoreError::Fatal("Redis lost some of the rebuild's writes; run it again".into()));
    }
    Ok(vec![(NEXT_LEDGER.into(), LEDGER.into()), (NEXT_JOURNAL.into(), JOURNAL.into())])
}
