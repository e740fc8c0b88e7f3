//! A ranking's keys, without their prefix. The overall board's name is published, so it comes from the engine.

use crate::calendar::Period;
use crate::pipeline::periods::Scoring;

/// List, described in `inbox.rs`.
pub const INBOX: &str = "inbox";
/// Hash, described in `ledger.rs`.
pub const LEDGER: &str = "ids";
/// List: the inbox of the ledger of values.
pub const SIGHTINGS: &str = "sightings";
/// Hash: the ledger of distinct values, whose entries are described in `sightings.rs`.
pub const VALUES: &str = "values";
/// List, described in `journal.rs`.
pub const JOURNAL: &str = "journal";
/// How much of the journal's first packets is on the boards already; see `apply`.
pub const APPLIED: &str = "applied";
/// Hash of each item's label, described in `label.rs`.
pub const LABELS: &str = "labels";
/// Hash, described in `change_log.lua`.
pub const CHANGE_LOG: &str = "changed";
/// The token of the process that is settling.
pub const LEASE: &str = "settler";

/// A ranking's two ledgers are stored in the same way, and differ in their entries.
#[derive(Clone, Copy, PartialEq)]
pub enum Ledger {
    Ids,
    Values,
}

impl Ledger {
    /// The ledger that a writer's entries are for.
    pub fn of_writers(scoring: Scoring) -> Self {
        if scoring.kind.counts_values() && !scoring.can_lose_lines { Self::Values } else { Self::Ids }
    }

    /// The ledgers that a ranking may have, in the order in which lines pass through them.
    pub fn all_of(scoring: Scoring) -> &'static [Self] {
        if scoring.kind.counts_values() { &[Self::Ids, Self::Values] } else { &[Self::Ids] }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Ids => LEDGER,
            Self::Values => VALUES,
        }
    }

    pub fn inbox(self) -> &'static str {
        match self {
            Self::Ids => INBOX,
            Self::Values => SIGHTINGS,
        }
    }
}

/// Hash of each item's cell on a board, described in `scores/cell.rs`.
pub fn tallies(board: &str) -> String {
    format!("tallies:{board}")
}

/// Sorted set of what a board's cells have spilled, each member as item, NUL and page (see `scores/pages.rs`). All
/// scores are 0.
pub fn spilled_lines(board: &str) -> String {
    format!("lines:{board}")
}

/// Sorted set that has a board's items in the order of their ranks, where no rank is shared. A member is the arrival of
/// the item's listing, the item, and the arrival's length (1). The scores are negated if the board descends.
pub fn order(board: &str) -> String {
    format!("order:{board}")
}

/// Sorted set of a period's segments. The score is 1 if the segment's board is empty, and otherwise 0.
pub fn segments(period: Period) -> String {
    format!("segments:{period}")
}

pub fn segment_board(period: Period, segment: &str) -> String {
    format!("segment:{period}:{segment}")
}

/// Hash with a field for each segment of a rolling window, and the field "" for the overall board. A value is `ready`,
/// or says how far the board is built or refreshed.
pub fn window_progress(token: &str) -> String {
    format!("window:{token}")
}

pub fn window_board(token: &str, segment: &str) -> String {
    format!("window:{token}:board:{segment}")
}

/// The items whose score in the window must be worked out again: a set for plain sums, and otherwise a hash.
pub fn window_dirty(token: &str, segment: &str) -> String {
    format!("window:{token}:dirty:{segment}")
}

/// Hash of the dirty items that readers are working off; see `window/tallies.rs`.
pub fn window_round(token: &str, segment: &str) -> String {
    format!("window:{token}:round:{segment}")
}

/// The token of the window that a key belongs to.
pub fn window_of(name: &str) -> Option<&str> {
    let board = ["tallies:", "order:"].iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name);
    board.strip_prefix("window:")?.split(':').next()
}

/// Never written, so it reads as an empty board.
pub const NO_BOARD: &str = "nothing";
