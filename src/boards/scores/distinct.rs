//! The number of distinct values.
//!
//! A line here is a sighting of a value (see `sightings.rs`), and its mark says when the value was last seen before.
//! A sighting counts in a period or a window only if that earlier sighting lies before its start. So each value counts
//! once, and a window is worked out from its hours or days without a look at any value.

use super::line::ScoredLine;
use super::score::{Listing, Score};
use super::tally::{MarkKey, Tally};
use crate::boards::interval::longest_window_days;
use crate::boards::state::day_number;
use crate::calendar::{Period, Unit};

pub struct Distinct;

fn mark_key(day: u16, hour: u8) -> MarkKey {
    let [day_high, day_low] = day.to_be_bytes();
    MarkKey::from_slice(&[day_high, day_low, hour])
}

impl Score for Distinct {
    fn tally(&self, line: &ScoredLine) -> Tally {
        match line.seen_before {
            Some(before) => Tally::marked(mark_key(before.day, before.hour)),
            None => Tally::weighing(0),
        }
    }

    fn listing(&self, tally: &Tally) -> Option<Listing> {
        Some(Listing::of(tally.count))
    }

    /// Takes out the sightings whose value was seen before within the period. Of the other marks, it keeps those that
    /// a window of such periods can reach.
    fn confine(&self, tally: &mut Tally, first: Period) {
        let first_day = day_number(first.first_day);
        let start = mark_key(first_day, first.hour);
        let reach = mark_key(first_day.saturating_sub(longest_window_days(first.unit)), 0);

        for mut mark in std::mem::take(&mut tally.marks) {
            if mark.key >= start {
                tally.count -= mark.count;
            } else if mark.key >= reach {
                if first.unit != Unit::Hour
                    && let Some(hour) = mark.key.last_mut()
                {
                    *hour = 0;
                }
                tally.marks.push(mark);
            }
        }
        tally.net();
    }
}
