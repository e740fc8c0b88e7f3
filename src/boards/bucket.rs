//! A bucket of the ledger: entries one after another, sorted by id. Nothing here knows Redis.

use super::conflicts::FoundConflicts;
use super::entry::{self, Entry};
use super::journal::JournalRecord;
use super::merge::{changed_lines, merge};
use crate::pipeline::periods::Layout;
use crate::stores::StoreResult;

/// The ledger grows by linear hashing: the buckets below a split point have been halved once more.
pub fn bucket_of(id: &[u8], buckets: u32) -> u32 {
    let hash = id.first_chunk().copied().map_or(0, u32::from_be_bytes);
    let level = 1 << buckets.max(1).ilog2();
    let address = hash % (2 * level);
    if address < buckets.max(1) { address } else { address - level }
}

/// An entry on its way into the ledger.
#[derive(Clone, Copy)]
pub struct Incoming<'a> {
    pub entry: Entry<'a>,
    /// The writer that committed the entry, so that a replay can tell its own conflicts.
    pub writer: u32,
    pub bucket: u32,
}

/// What changing buckets does outside them.
pub struct Effects {
    pub journal: JournalRecord,
    pub conflicts: FoundConflicts,
    /// How many more ids are in conflict than before.
    pub ids_in_conflict: i64,
}

impl Effects {
    pub fn new(layout: &Layout) -> Self {
        let conflicts = FoundConflicts::new(layout.decimals());
        Self { journal: JournalRecord::new(layout), conflicts, ids_in_conflict: 0 }
    }
}

/// Returns the new bucket. `incoming` is sorted by id.
pub fn merge_into(mut stored: &[u8], incoming: &[Incoming<'_>], effects: &mut Effects) -> StoreResult<Vec<u8>> {
    debug_assert!(incoming.is_sorted_by_key(|each| each.entry.id()));
    let incoming_bytes: usize = incoming.iter().map(|each| each.entry.bytes().len()).sum();
    let mut merged = Vec::with_capacity(stored.len() + incoming_bytes);

    for of_one_id in incoming.chunk_by(|left, right| left.entry.id() == right.entry.id()) {
        let id = of_one_id[0].entry.id();
        let before = copy_up_to(of_one_id[0].entry.order(), &mut stored, &mut merged)?.map(Entry::state).transpose()?;

        let is_new = before.is_none();
        let mut offers = of_one_id.iter();
        let mut after = match &before {
            Some(before) => before.clone(),
            None => offers.next().map(|first| first.entry.state()).transpose()?.unwrap_or_default(),
        };
        for each in offers {
            if let Some(clash) = merge(&mut after, each.entry.state()?) {
                effects.conflicts.add(each.writer, &clash);
            }
        }

        let before = before.unwrap_or_default();
        changed_lines(&before, &after, |change| effects.journal.add_line(change));
        effects.ids_in_conflict += i64::from(after.in_conflict) - i64::from(before.in_conflict);
        match of_one_id {
            [only] if is_new => merged.extend_from_slice(only.entry.bytes()),
            _ => entry::write(&mut merged, id, &after),
        }
    }
    merged.extend_from_slice(stored);
    Ok(merged)
}

/// Moves the entries before `id` from `stored` to `merged`, and takes that id's entry if it is the next.
fn copy_up_to<'a>(id: u128, stored: &mut &'a [u8], merged: &mut Vec<u8>) -> StoreResult<Option<Entry<'a>>> {
    let mut rest = *stored;
    let mut passed = 0;
    let mut found = None;
    while let Some(entry) = Entry::take(&mut rest)? {
        if entry.order() >= id {
            found = Some(entry).filter(|entry| entry.order() == id);
            break;
        }
        passed += entry.bytes().len();
    }
    merged.extend_from_slice(&stored[..passed]);
    *stored = &stored[passed + found.map_or(0, |entry| entry.bytes().len())..];
    Ok(found)
}

/// The bucket without the ids whose last day lies before `horizon`.
pub fn without_expired(stored: &[u8], horizon: u16, effects: &mut Effects) -> StoreResult<Vec<u8>> {
    let mut kept = Vec::with_capacity(stored.len());
    for entry in entry::entries(stored)? {
        let state = entry.state()?;
        if state.last_day >= horizon {
            kept.extend_from_slice(entry.bytes());
        } else {
            effects.ids_in_conflict -= i64::from(state.in_conflict);
        }
    }
    Ok(kept)
}

/// The entries that belong in the bucket `number` of a ledger with so many `buckets`.
pub fn share_of(stored: &[u8], number: u32, buckets: u32) -> StoreResult<Vec<u8>> {
    let mut share = Vec::with_capacity(stored.len());
    let mut rest = stored;
    while let Some(entry) = Entry::take(&mut rest)? {
        if bucket_of(entry.id(), buckets) == number {
            share.extend_from_slice(entry.bytes());
        }
    }
    Ok(share)
}
