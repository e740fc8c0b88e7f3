//! A ranking's keys, without their prefix. A board's own name comes from the engine, since it is published.

use crate::calendar::Period;

/// Hash of buckets, described in `entry.rs` and `commit.lua`.
pub const LEDGER: &str = "ledger";
/// List, described in `journal.rs`.
pub const JOURNAL: &str = "journal";
/// Hash: for each item, the day and time of its label, then the label.
pub const LABELS: &str = "labels";

/// Sorted set of a period's segments. The score is 0, or 1 for one whose board is empty.
pub fn segments(period: Period) -> String {
    format!("segments:{period}")
}

pub fn segment_board(period: Period, segment: &str) -> String {
    format!("segment:{period}:{segment}")
}

/// Hash: for each segment of a rolling window ("" overall), `ready` or how far its board is built.
pub fn window_progress(token: &str) -> String {
    format!("window:{token}")
}

pub fn window_board(token: &str, segment: &str) -> String {
    format!("window:{token}:board:{segment}")
}

/// Set of the items that changed while the board was being built and lacked them.
pub fn window_dirty(token: &str, segment: &str) -> String {
    format!("window:{token}:dirty:{segment}")
}

/// What the index holds for a period, as `apply.lua` writes it: `born:bound:full:stamp`. It is empty for a
/// migrated period that has not been written since.
pub struct PeriodInfo<'a>(pub &'a str);

impl PeriodInfo<'_> {
    /// The layout's generation when the period began.
    pub fn born(&self) -> u16 {
        self.0.split(':').next().and_then(|born| born.parse().ok()).unwrap_or(0)
    }

    /// It has left a segment out.
    pub fn is_full(&self) -> bool {
        self.0.split(':').nth(2) == Some("1")
    }
}

/// Never written, so it reads as an empty board.
pub const NO_BOARD: &str = "nothing";
