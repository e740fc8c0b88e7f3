//! What the user declared the figures to mean. The definition is stored in the layout, so that figures are always
//! written and read by the definition under which they were begun.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    pub digest: String,
    pub decimals: u8,
    /// By topic, a digest of how the topic's records are read. Adding or removing a topic does not change the
    /// definition.
    #[serde(default)]
    pub mappings: BTreeMap<String, String>,
    #[serde(default)]
    pub scoring: Scoring,
    /// In the settings' definition: distinct values are counted only by day and overall, so a stored sum that takes
    /// each value once a day has the same figures.
    #[serde(skip)]
    pub equals_daily_sum: bool,
}

impl Definition {
    /// Whether figures that were stored under this definition are also the figures of `declared`.
    pub fn agrees_with(&self, declared: &Self) -> bool {
        let has_same_scores =
            self.scoring.agrees_with(declared.scoring) || (declared.equals_daily_sum && self.is_daily_sum_of(declared));
        has_same_scores && self.reads_records_as(declared)
    }

    /// Whether this definition differs from `declared` only in that it counts a distinct value again on each day.
    pub fn is_daily_sum_of(&self, declared: &Self) -> bool {
        let daily_sum = Scoring { kind: ScoreKind::Sum, ..declared.scoring };
        declared.scoring.kind == ScoreKind::Distinct
            && self.scoring.agrees_with(daily_sum)
            && self.reads_records_as(declared)
    }

    fn reads_records_as(&self, other: &Self) -> bool {
        if self.digest != other.digest || self.decimals != other.decimals {
            return false;
        }
        self.mappings.iter().all(|(topic, digest)| other.mappings.get(topic).is_none_or(|theirs| theirs == digest))
    }

    /// A copy that also has the topics that only `other` has. `None` if there are no such topics.
    pub(super) fn with_topics_of(&self, other: &Self) -> Option<Self> {
        let mut mappings = other.mappings.clone();
        mappings.extend(self.mappings.clone());
        if mappings.len() == self.mappings.len() {
            return None;
        }
        Some(Self { mappings, ..self.clone() })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ScoreKind {
    /// Also `once_per = "day"` without ids, where the ledger of ids lets each value through once a day.
    Sum,
    Max,
    Min,
    Average,
    Latest,
    Distinct,
    /// `once_per = "day"` with ids. A value is another value on each day.
    DistinctByDay,
}

impl ScoreKind {
    /// Whether the score is the weight of one line.
    pub fn picks_a_line(self) -> bool {
        matches!(self, Self::Max | Self::Min | Self::Latest)
    }

    pub fn counts_values(self) -> bool {
        matches!(self, Self::Distinct | Self::DistinctByDay)
    }
}

/// How an item's lines become its score and its rank.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Scoring {
    pub kind: ScoreKind,
    pub is_ascending: bool,
    /// The setting `ties = "first"`.
    pub breaks_ties: bool,
    pub min_count: u32,
    /// The ranking has ids, so a line can be taken out again. Never set for a sum, which can always subtract.
    pub can_lose_lines: bool,
}

impl Default for Scoring {
    fn default() -> Self {
        Self { kind: ScoreKind::Sum, is_ascending: false, breaks_ties: false, min_count: 1, can_lose_lines: false }
    }
}

impl Scoring {
    /// A board with shared ranks can be read from either end, so its order may change.
    fn agrees_with(self, other: Self) -> bool {
        if self.breaks_ties {
            return self == other;
        }
        Self { is_ascending: other.is_ascending, ..self } == other
    }

    /// Redis adds a plain sum by itself. Any other score is worked out from a tally.
    #[inline]
    pub fn is_plain_sum(self) -> bool {
        self.kind == ScoreKind::Sum && self.min_count == 1
    }

    pub fn shows_count(self) -> bool {
        self.kind == ScoreKind::Average || self.min_count > 1
    }

    /// Whether a line's exact time and its place in the log can decide a score or a rank.
    pub fn orders_by_arrival(self) -> bool {
        self.kind == ScoreKind::Latest || self.breaks_ties
    }

    /// Whether every line is kept, so that the next best line can follow a retracted line.
    pub fn keeps_every_line(self) -> bool {
        self.kind.picks_a_line() && self.can_lose_lines
    }
}
