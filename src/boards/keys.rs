//! A ranking's keys, without their prefix. The overall board's name is published, so it comes from the engine.

use crate::calendar::Period;

/// List, described in `inbox.rs`.
pub const INBOX: &str = "inbox";
/// Hash, described in `ledger.rs`.
pub const LEDGER: &str = "ids";
/// List, described in `journal.rs`.
pub const JOURNAL: &str = "journal";
/// How much of the journal's first packets is on the boards already; see `apply.rs`.
pub const APPLIED: &str = "applied";
/// Hash of each item's label, described in `label.rs`.
pub const LABELS: &str = "labels";
/// The token of the process that is settling.
pub const LEASE: &str = "settler";

/// Sorted set of a period's segments. The score is 1 if the segment's board is empty, and otherwise 0.
pub fn segments(period: Period) -> String {
    format!("segments:{period}")
}

pub fn segment_board(period: Period, segment: &str) -> String {
    format!("segment:{period}:{segment}")
}

/// Hash with a field for each segment of a rolling window, and the field "" for the overall board. A value is `ready`,
/// or says how far the board is built.
pub fn window_progress(token: &str) -> String {
    format!("window:{token}")
}

pub fn window_board(token: &str, segment: &str) -> String {
    format!("window:{token}:board:{segment}")
}

/// Set of the items that changed while the window's board was being built and did not have them yet.
pub fn window_dirty(token: &str, segment: &str) -> String {
    format!("window:{token}:dirty:{segment}")
}

/// Never written, so it reads as an empty board.
pub const NO_BOARD: &str = "nothing";
