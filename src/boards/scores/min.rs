//! The least weight. A line's mark is its weight and then its arrival, so the earliest of equal lines is the best.

use super::line::{ScoredLine, weight_bytes, weight_of_bytes};
use super::score::{Listing, Score};
use super::tally::{MarkKey, Tally};

pub struct Min;

impl Score for Min {
    fn tally(&self, line: &ScoredLine) -> Tally {
        let mut key = MarkKey::from_slice(&weight_bytes(line.weight));
        key.extend_from_slice(&line.arrival);
        Tally::marked(key)
    }

    fn listing(&self, tally: &Tally) -> Option<Listing> {
        let (weight, arrival) = tally.best()?.split_first_chunk()?;
        Some(Listing { units: weight_of_bytes(*weight).into(), arrival: MarkKey::from_slice(arrival) })
    }
}
