//! One ranking's score, together with the settings that all kinds of score share.

use super::average::Average;
use super::distinct::Distinct;
use super::latest::Latest;
use super::line::{ScoredLine, put_arrival};
use super::max::Max;
use super::min::Min;
use super::score::{Listing, Score};
use super::sum::Sum;
use super::tally::{MarkKey, Tally};
use crate::boards::state::{CountedLine, IdHash};
use crate::calendar::Period;
use crate::pipeline::periods::{Layout, ScoreKind, Scoring};

#[derive(Clone, Copy)]
pub struct Scorer {
    pub scoring: Scoring,
    score: &'static dyn Score,
    /// What a distinct value is worth, in units of the last decimal. 1 for the other scores.
    scale: i128,
}

impl Scorer {
    pub fn new(layout: &Layout) -> Self {
        let scoring = layout.scoring();
        let score: &dyn Score = match scoring.kind {
            ScoreKind::Sum => &Sum,
            ScoreKind::Max => &Max,
            ScoreKind::Min => &Min,
            ScoreKind::Average => &Average,
            ScoreKind::Latest => &Latest,
            ScoreKind::Distinct | ScoreKind::DistinctByDay => &Distinct,
        };
        let scale = if scoring.kind.counts_values() { 10i128.saturating_pow(layout.decimals().into()) } else { 1 };
        Self { scoring, score, scale }
    }

    /// Whether an item's tally says no more than its score. A period then stores only its boards.
    pub fn is_score_whole_tally(&self) -> bool {
        let scoring = self.scoring;
        scoring.kind.picks_a_line() && !scoring.can_lose_lines && !scoring.orders_by_arrival() && !scoring.shows_count()
    }

    #[inline]
    pub fn tally(&self, line: &ScoredLine) -> Tally {
        self.score.tally(line)
    }

    /// The tally of a line of the id `id`.
    #[inline]
    pub fn tally_of_line(&self, id: &IdHash, line: &CountedLine<'_>) -> Tally {
        let mut scored = ScoredLine { weight: line.worth.weight, ..ScoredLine::default() };
        if self.scoring.orders_by_arrival() {
            put_arrival(&mut scored.arrival, line);
        }
        if self.scoring.keeps_every_line() {
            // An item's lines within one id differ in their positions, so no two lines have the same mark.
            let [id_start @ .., _, _, _, _] = *id;
            let tag = u64::from_be_bytes(id_start).wrapping_add(line.position.into());
            scored.arrival.extend_from_slice(&tag.to_be_bytes());
        }
        self.tally(&scored)
    }

    /// Adds `other` to `tally`. The result is not netted.
    #[inline]
    pub fn add(&self, tally: &mut Tally, other: &Tally) {
        if self.scoring.kind.picks_a_line() && !self.scoring.can_lose_lines {
            tally.add_best(other);
        } else {
            tally.add(other);
        }
    }

    /// Nets a tally, and makes it the tally for `period`.
    pub fn confine(&self, tally: &mut Tally, period: Period) {
        tally.net();
        self.score.confine(tally, period);
    }

    /// Adds one period's tally to the tally of a window that begins with the period `first`. A window's tally holds
    /// only what its score needs.
    pub fn add_to_window(&self, window: &mut Tally, mut tally: Tally, first: Period) {
        self.score.confine(&mut tally, first);
        if self.scoring.kind.picks_a_line() {
            window.add_best(&tally);
        } else {
            window.add_numbers(&tally);
        }
    }

    /// The arrival of the line that gives this netted tally its score. `None` where lines do not keep their times.
    pub fn arrival(&self, tally: &Tally) -> Option<MarkKey> {
        if !self.scoring.orders_by_arrival() {
            return None;
        }
        Some(self.score.listing(tally)?.arrival)
    }

    /// `None` if an item with this netted tally is not listed.
    pub fn listing(&self, tally: &Tally) -> Option<Listing> {
        if tally.count < self.scoring.min_count.max(1).into() {
            return None;
        }

        let mut listing = self.score.listing(tally)?;
        listing.units = listing.units.saturating_mul(self.scale);
        if !self.scoring.breaks_ties {
            listing.arrival.clear();
        }
        Some(listing)
    }
}
