//! The hours in which a distinct value was seen, for one item and one board. Nothing here knows Redis.
//!
//! ```text
//! state    = item | segment | sighting...
//! sighting = day | hour | generation | count
//! ```
//!
//! The state is framed as an id's state is (see `entry.rs`), under a hash of the value, the item and the segment. All
//! parts are in postcard's encoding. A change that waits for the ledger of values is a state of one sighting.

use std::cmp::Reverse;

use smallvec::SmallVec;

use super::entry::{self, Entry, IdHasher, damaged, put, take};
use super::journal::{ChangeKey, JournalPacket};
use super::line_changes::{Direction, LineChange, differences};
use super::scores::{HourOfDay, ScoredLine};
use super::state::{IdHash, day_number, day_of_number};
use crate::calendar::{DateRange, Unit};
use crate::pipeline::periods::{Layout, Retention};
use crate::stores::StoreResult;

/// A value with fewer sightings than this keeps them all.
const MIN_SIGHTINGS_TO_TRIM: usize = 16;
/// No event's day lies further ahead of today than this.
const MAX_DAYS_AHEAD: u16 = 2;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Sighting {
    at: HourOfDay,
    /// Within an hour the newest generation comes first, because it counts in the most periods.
    generation: Reverse<u16>,
    /// How many lines with an id have the value. Always 1 in a ranking without ids.
    count: i64,
}

/// A sighting as the boards count it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Link {
    at: HourOfDay,
    generation: Reverse<u16>,
    seen_before: Option<HourOfDay>,
}

#[derive(Clone)]
struct Sightings<'a> {
    item: &'a str,
    /// Empty for the overall board.
    segment: &'a str,
    /// Sorted.
    list: SmallVec<[Sighting; 4]>,
}

impl<'a> Sightings<'a> {
    fn of(entry: Entry<'a>) -> StoreResult<Self> {
        let mut bytes = entry.state_bytes();
        let (item, segment) = take(&mut bytes).ok_or_else(damaged)?;

        let mut list = SmallVec::new();
        while !bytes.is_empty() {
            let (day, hour, generation, count) = take(&mut bytes).ok_or_else(damaged)?;
            list.push(Sighting { at: HourOfDay { day, hour }, generation: Reverse(generation), count });
        }
        Ok(Self { item, segment, list })
    }

    fn emptied(&self) -> Self {
        Self { item: self.item, segment: self.segment, list: SmallVec::new() }
    }

    /// A value without a sighting has no entry.
    fn write(&self, id: &IdHash, out: &mut Vec<u8>) {
        if self.list.is_empty() {
            return;
        }
        entry::write_framed(out, id, |out| {
            put(out, &(self.item, self.segment));
            for Sighting { at, generation, count } in &self.list {
                put(out, &(at.day, at.hour, generation.0, count));
            }
        });
    }

    fn add(&mut self, offered: Sighting, is_counted: bool) {
        let found =
            self.list.binary_search_by_key(&(offered.at, offered.generation), |known| (known.at, known.generation));
        match found {
            Ok(index) if is_counted => self.list[index].count = self.list[index].count.saturating_add(offered.count),
            Ok(_) => {}
            Err(index) => self.list.insert(index, offered),
        }
    }

    /// Reports the difference between two sequences of links to the journal.
    fn report(
        &self,
        before: impl Iterator<Item = Link>,
        after: impl Iterator<Item = Link>,
        journal: &mut JournalPacket,
    ) {
        differences(before, after, |link, direction| {
            let key = ChangeKey {
                item: self.item.as_bytes(),
                day: link.at.day,
                hour: link.at.hour,
                generation: link.generation.0,
                segments: self.segment.as_bytes(),
            };
            let tally = journal.scorer.tally(&ScoredLine { seen_before: link.seen_before, ..ScoredLine::default() });
            journal.add_tally(&key, tally, direction);
        });
    }
}

/// The last day on which the entry's value was seen.
pub fn last_day(entry: Entry<'_>) -> StoreResult<u16> {
    Ok(Sightings::of(entry)?.list.last().map_or(0, |sighting| sighting.at.day))
}

pub fn item_of(entry: Entry<'_>) -> StoreResult<&str> {
    Ok(Sightings::of(entry)?.item)
}

/// Turns lines into entries for the ledger of values.
pub struct SightingWriter {
    hasher: IdHasher,
    scratch: Vec<u8>,
}

impl SightingWriter {
    pub fn new(layout: &Layout) -> Self {
        Self { hasher: IdHasher::new(&layout.salt), scratch: Vec::new() }
    }

    /// Appends an entry for each of the line's boards.
    pub fn write(&mut self, change: &LineChange<'_>, out: &mut Vec<u8>) {
        let line = &change.line;
        let sighting = Sighting {
            at: HourOfDay { day: line.worth.day, hour: line.worth.hour },
            generation: Reverse(change.generation),
            count: if change.direction == Direction::Loss { -1 } else { 1 },
        };

        // The segments end in a NUL, so the last piece is the overall board's empty segment.
        for segment in line.worth.segments.split('\0') {
            self.scratch.clear();
            self.scratch.extend_from_slice(&line.worth.value.unwrap_or_default());
            self.scratch.extend_from_slice(line.item.as_bytes());
            self.scratch.push(0);
            self.scratch.extend_from_slice(segment.as_bytes());

            let sightings = Sightings { item: line.item, segment, list: SmallVec::from_slice(&[sighting]) };
            sightings.write(&self.hasher.hash(&self.scratch), out);
        }
    }
}

/// Merges the entries of one value, and tells the journal what that changes.
pub struct SightingMerger {
    /// Lines can leave, so a sighting counts its lines. Otherwise merging an entry twice changes nothing.
    is_counted: bool,
    has_hours: bool,
    /// The retention of the periods that expire.
    dated_retention: Retention,
}

impl SightingMerger {
    pub fn new(layout: &Layout) -> Self {
        let mut dated_retention = layout.retention.clone();
        dated_retention.days.remove(&Unit::All);
        let has_hours = dated_retention.days.contains_key(&Unit::Hour);
        Self { is_counted: layout.scoring().can_lose_lines, has_hours, dated_retention }
    }

    /// The sightings that can count in a period. A further sighting in the same shortest period cannot.
    fn links<'s>(&self, sightings: &'s Sightings<'_>) -> impl Iterator<Item = Link> + use<'s> {
        let has_hours = self.has_hours;
        let mut previous = None;
        sightings.list.iter().filter_map(move |sighting| {
            let at = HourOfDay { day: sighting.at.day, hour: if has_hours { sighting.at.hour } else { 0 } };
            let seen_before = previous.replace(at);
            (seen_before != Some(at)).then_some(Link { at, generation: sighting.generation, seen_before })
        })
    }

    /// Appends the value's new entry to `merged`. There is at least one offer.
    pub fn merge<'a>(
        &self,
        known: Option<Entry<'a>>,
        offers: impl Iterator<Item = Entry<'a>>,
        journal: &mut JournalPacket,
        merged: &mut Vec<u8>,
    ) -> StoreResult<()> {
        let mut offers = offers.peekable();
        let Some(first_offer) = offers.peek().copied() else { return Ok(()) };
        let before = match known {
            Some(entry) => Sightings::of(entry)?,
            None => Sightings::of(first_offer)?.emptied(),
        };

        let mut after = before.clone();
        for offer in offers {
            for sighting in Sightings::of(offer)?.list {
                after.add(sighting, self.is_counted);
            }
        }
        // A count is negative if a line leaves after a sweep has dropped its expired value.
        after.list.retain(|sighting| sighting.count > 0);

        after.report(self.links(&before), self.links(&after), journal);
        self.trim(&mut after);
        after.write(first_offer.id(), merged);
        Ok(())
    }

    /// Drops the sightings that no period needs any more. The first sighting stays for the period `all`, and the last
    /// expired sighting stays because the next sighting's link names it.
    fn trim(&self, sightings: &mut Sightings<'_>) {
        let list = &mut sightings.list;
        // Counted sightings leave with their ids.
        if list.len() < MIN_SIGHTINGS_TO_TRIM || self.is_counted {
            return;
        }

        let earliest_today = day_of_number(list[list.len() - 1].at.day.saturating_sub(MAX_DAYS_AHEAD));
        let horizon = day_number(self.dated_retention.horizon(earliest_today));
        let expired = list.partition_point(|sighting| sighting.at.day < horizon);
        if expired > 2 {
            list.drain(1..expired - 1);
        }
    }

    /// For a rebuild of the days in `range`: appends an entry with the staged sightings inside the range and the live
    /// sightings outside. `corrections` gets the changes that make the boards agree with that entry.
    pub fn join_at_range(
        &self,
        live: Option<Entry<'_>>,
        staged: Option<Entry<'_>>,
        range: DateRange,
        corrections: &mut JournalPacket,
        joined_entries: &mut Vec<u8>,
    ) -> StoreResult<()> {
        let Some(either) = live.or(staged) else { return Ok(()) };
        let mut joined = Sightings::of(either)?.emptied();
        let mut links_on_boards = Vec::new();

        for (side, provides_range) in [(live, false), (staged, true)] {
            let Some(entry) = side else { continue };
            let sightings = Sightings::of(entry)?;
            let is_provided = |at: HourOfDay| range.contains(day_of_number(at.day)) == provides_range;
            joined.list.extend(sightings.list.iter().copied().filter(|sighting| is_provided(sighting.at)));
            links_on_boards.extend(self.links(&sightings).filter(|link| is_provided(link.at)));
        }
        joined.list.sort_unstable();
        links_on_boards.sort_unstable();

        joined.report(links_on_boards.into_iter(), self.links(&joined), corrections);
        joined.write(either.id(), joined_entries);
        Ok(())
    }
}
