//! The weight of the latest line. A line's mark is the inverse of its arrival, and then its weight.

use super::line::{ScoredLine, inverse, weight_bytes, weight_of_bytes};
use super::score::{Listing, Score};
use super::tally::Tally;

pub struct Latest;

impl Score for Latest {
    fn tally(&self, line: &ScoredLine) -> Tally {
        let mut key = inverse(&line.arrival);
        key.extend_from_slice(&weight_bytes(line.weight));
        Tally::marked(key)
    }

    fn listing(&self, tally: &Tally) -> Option<Listing> {
        let (arrival, weight) = tally.best()?.split_last_chunk()?;
        Some(Listing { units: weight_of_bytes(*weight).into(), arrival: inverse(arrival) })
    }
}
