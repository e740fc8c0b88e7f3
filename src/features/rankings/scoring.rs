//! How a declaration scores and ranks its items: the keys `score`, `order`, `min_count`, `ties`, `distinct` and
//! `once_per`.

use super::NAME;
use super::settings::{Declaration, Order, ScoreName, Ties, mistake};
use crate::config::{UsageError, check_range};
use crate::pipeline::periods::{ScoreKind, Scoring};

const DECIMALS_OF_AVERAGE: u8 = 2;
const MAX_MIN_COUNT: u32 = 1_000_000;

impl Declaration {
    /// With `None`, a weight that has a fraction is rejected.
    pub fn decimals(&self) -> Option<u8> {
        match self.decimals {
            Some(decimals) => Some(decimals as u8),
            None if self.score == ScoreName::Average => Some(DECIMALS_OF_AVERAGE),
            None => None,
        }
    }

    pub fn order(&self) -> Order {
        let usual_order = if self.score == ScoreName::Min { Order::Ascending } else { Order::Descending };
        self.order.unwrap_or(usual_order)
    }

    pub fn scoring(&self) -> Scoring {
        let kind = self.score_kind();
        Scoring {
            kind,
            is_ascending: self.order() == Order::Ascending,
            breaks_ties: self.ties == Ties::First,
            min_count: self.min_count,
            can_lose_lines: self.id.is_some() && kind != ScoreKind::Sum,
        }
    }

    fn score_kind(&self) -> ScoreKind {
        match self.score {
            ScoreName::Max => ScoreKind::Max,
            ScoreName::Min => ScoreKind::Min,
            ScoreName::Average => ScoreKind::Average,
            ScoreName::Latest => ScoreKind::Latest,
            ScoreName::Sum if self.distinct.is_some() && self.once_per.is_none() => ScoreKind::Distinct,
            ScoreName::Sum if self.once_per.is_some() && self.id.is_some() => ScoreKind::DistinctByDay,
            ScoreName::Sum => ScoreKind::Sum,
        }
    }

    /// Finds a key of the score that does not go with the other keys.
    pub fn check_scoring(&self, name: &str) -> Result<(), UsageError> {
        let refuse = |key: &str, cause: &str| -> Result<(), UsageError> { Err(mistake(name, key, cause)) };
        check_range(&format!("{NAME}.{name}.min_count"), self.min_count, 1..=MAX_MIN_COUNT)?;

        let keys_of_weights = [
            ("weight", self.weight.is_some()),
            ("multiplier", self.multiplier.is_some()),
            ("minus", self.minus.is_some()),
            ("score", self.score != ScoreName::Sum),
        ];
        if self.distinct.is_some()
            && let Some((key, _)) = keys_of_weights.iter().find(|(_, is_set)| *is_set)
        {
            return refuse(".distinct", &format!("excludes {key}, since it counts values and not weights"));
        }
        if self.once_per.is_some() && self.distinct.is_none() {
            return refuse(".once_per", "needs distinct, to tell what counts once");
        }

        if self.minus.is_some() && self.weight.is_none() {
            return refuse(".minus", "needs weight, from which it is subtracted");
        }
        if self.score != ScoreName::Sum && self.weight.is_none() && self.multiplier.is_none() {
            return refuse(
                ".weight",
                "is missing; without it every line weighs 1, and this score would be 1 for every item",
            );
        }
        if self.ties == Ties::First && !self.score_kind().picks_a_line() {
            return refuse(".ties", "can be \"first\" only with the score max, min or latest, which one line reaches");
        }
        Ok(())
    }
}
