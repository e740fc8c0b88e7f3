//! A bucket of the ledger: entries one after another, sorted by id. Nothing here knows Redis.

use super::conflicts::FoundConflicts;
use super::entry::{self, Entry};
use super::keys::Ledger;
use super::merge::merge;
use super::outbox::Outbox;
use super::sightings::{self, SightingMerger};
use super::state::IdState;
use crate::pipeline::periods::Layout;
use crate::sources::kafka::ErasedItems;
use crate::stores::StoreResult;

/// The number of an id's bucket. The ledger grows by linear hashing: its buckets are split in turn, so the buckets
/// below the split point have been halved once more than the others.
pub fn bucket_of(id: &[u8], bucket_count: u32) -> u32 {
    let bucket_count = bucket_count.max(1);
    let hash = id.first_chunk().copied().map_or(0, u32::from_be_bytes);
    let level = level_of(bucket_count);

    let number_once_split = hash % (2 * level);
    let number = if number_once_split < bucket_count { number_once_split } else { number_once_split - level };
    debug_assert!(number < bucket_count, "an id's bucket exists");
    number
}

/// The greatest power of two up to `bucket_count`. Splitting the bucket `n` adds the bucket `n + level`.
#[inline]
pub fn level_of(bucket_count: u32) -> u32 {
    1 << bucket_count.ilog2()
}

/// An entry on its way into the ledger.
#[derive(Clone, Copy)]
pub struct Incoming<'a> {
    pub entry: Entry<'a>,
    /// The writer that committed the entry, so that a replay can tell its own conflicts.
    pub writer: u32,
    pub bucket: u32,
}

/// What a change of buckets means for the boards and for the conflicts.
pub struct Effects {
    pub outbox: Outbox,
    pub conflicts: FoundConflicts,
    /// How many more ids are in conflict than before.
    pub ids_in_conflict: i64,
    sighting_merger: SightingMerger,
}

impl Effects {
    pub fn new(layout: &Layout) -> Self {
        let conflicts = FoundConflicts::new(layout.decimals());
        Self {
            outbox: Outbox::new(layout),
            conflicts,
            ids_in_conflict: 0,
            sighting_merger: SightingMerger::new(layout),
        }
    }
}

/// Returns the bucket `stored` with the incoming entries merged in. `incoming` is sorted by id.
pub fn merge_into(
    ledger: Ledger,
    stored: &[u8],
    incoming: &[Incoming<'_>],
    effects: &mut Effects,
) -> StoreResult<Vec<u8>> {
    debug_assert!(incoming.is_sorted_by_key(|offer| offer.entry.id()), "the incoming entries are sorted by id");
    let incoming_bytes: usize = incoming.iter().map(|offer| offer.entry.bytes().len()).sum();
    let mut merged = Vec::with_capacity(stored.len() + incoming_bytes);

    let mut rest = stored;
    for offers in incoming.chunk_by(|left, right| left.entry.id() == right.entry.id()) {
        let known = copy_up_to(offers[0].entry.sort_key(), &mut rest, &mut merged)?;
        match ledger {
            Ledger::Ids => merge_id(known, offers, effects, &mut merged)?,
            Ledger::Values => {
                let entries = offers.iter().map(|offer| offer.entry);
                effects.sighting_merger.merge(known, entries, &mut effects.outbox.journal, &mut merged)?;
            }
        }
    }
    merged.extend_from_slice(rest);

    debug_assert!(is_well_formed(&merged) || !is_well_formed(stored), "a merge keeps a bucket well formed");
    Ok(merged)
}

/// Whether a bucket has whole entries, sorted by id, and no id twice. A damaged bucket may not.
fn is_well_formed(bucket: &[u8]) -> bool {
    let Ok(entries) = entry::entries(bucket) else { return false };
    entries.is_sorted_by(|left, right| left.id() < right.id())
}

/// Merges the offers for one id with the id's stored entry, and appends the resulting entry to `merged`.
#[inline]
fn merge_id<'a>(
    known: Option<Entry<'a>>,
    offers: &[Incoming<'a>],
    effects: &mut Effects,
    merged: &mut Vec<u8>,
) -> StoreResult<()> {
    let is_new = known.is_none();
    let before = known.map(Entry::state).transpose()?.unwrap_or_default();

    // A new id starts from its first offer.
    let first_offer = offers[0].entry;
    let mut after = if is_new { first_offer.state()? } else { before.clone() };
    let further_offers = if is_new { &offers[1..] } else { offers };
    for offer in further_offers {
        if let Some(clash) = merge(&mut after, offer.entry.state()?) {
            effects.conflicts.add(offer.writer, &clash);
        }
    }

    effects.outbox.add_difference(first_offer.id(), &before, &after);
    effects.ids_in_conflict += i64::from(after.is_in_conflict) - i64::from(before.is_in_conflict);

    if further_offers.is_empty() {
        merged.extend_from_slice(first_offer.bytes());
    } else {
        entry::write(merged, first_offer.id(), &after);
    }
    Ok(())
}

/// Moves the entries that sort before `sort_key` from `stored` to `merged`. If the next entry has that very key, it is
/// taken off `stored` too, and returned.
fn copy_up_to<'a>(sort_key: u128, stored: &mut &'a [u8], merged: &mut Vec<u8>) -> StoreResult<Option<Entry<'a>>> {
    let mut rest = *stored;
    let mut earlier_bytes = 0;
    let mut found = None;
    while let Some(entry) = Entry::take(&mut rest)? {
        if entry.sort_key() >= sort_key {
            if entry.sort_key() == sort_key {
                found = Some(entry);
            }
            break;
        }
        earlier_bytes += entry.bytes().len();
    }

    merged.extend_from_slice(&stored[..earlier_bytes]);
    let found_bytes = found.map_or(0, |entry| entry.bytes().len());
    *stored = &stored[earlier_bytes + found_bytes..];
    Ok(found)
}

/// The bucket without the entries whose last day lies before `horizon`.
pub fn without_expired(ledger: Ledger, stored: &[u8], horizon: u16, effects: &mut Effects) -> StoreResult<Vec<u8>> {
    let mut kept = Vec::with_capacity(stored.len());
    for entry in entry::entries(stored)? {
        let last_day = match ledger {
            Ledger::Ids => entry.state()?.last_day,
            Ledger::Values => sightings::last_day(entry)?,
        };
        if last_day >= horizon {
            kept.extend_from_slice(entry.bytes());
        } else if ledger == Ledger::Ids {
            let state = entry.state()?;
            effects.ids_in_conflict -= i64::from(state.is_in_conflict);
            // The id can no longer be retracted, so its sightings must not hide those of a replay under a longer
            // retention.
            if effects.outbox.journal.scorer.scoring.kind.counts_values() {
                effects.outbox.add_difference(entry.id(), &state, &IdState::default());
            }
        }
    }
    Ok(kept)
}

/// The bucket without a trace of the erased items. The boards are not told.
pub fn without_erased(
    ledger: Ledger,
    stored: &[u8],
    erased: &ErasedItems,
    effects: &mut Effects,
) -> StoreResult<Vec<u8>> {
    let mut kept = Vec::with_capacity(stored.len());
    for entry in entry::entries(stored)? {
        if ledger == Ledger::Values {
            if !erased.contains(sightings::item_of(entry)?) {
                kept.extend_from_slice(entry.bytes());
            }
            continue;
        }

        let mut state = entry.state()?;
        if state.blank_erased_items(erased) {
            effects.ids_in_conflict -= i64::from(std::mem::take(&mut state.is_in_conflict));
            entry::write(&mut kept, entry.id(), &state);
        } else {
            kept.extend_from_slice(entry.bytes());
        }
    }
    Ok(kept)
}

/// The entries of `stored` that belong in the bucket `number` of a ledger with `bucket_count` buckets.
pub fn share_of(stored: &[u8], number: u32, bucket_count: u32) -> StoreResult<Vec<u8>> {
    let mut share = Vec::with_capacity(stored.len());
    let mut rest = stored;
    while let Some(entry) = Entry::take(&mut rest)? {
        if bucket_of(entry.id(), bucket_count) == number {
            share.extend_from_slice(entry.bytes());
        }
    }
    Ok(share)
}
