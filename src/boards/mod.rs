//! The ranking engine, under both the accommodation ranking and the rankings that users declare. Rust merges
//! the ids. Lua checks, adds the scores and enforces the limits.
//!
//! ```text
//! writers ──append + checkpoint──▶ inbox ──settler──▶ ledger + journal ──settler──▶ boards
//! ```
//!
//! 1. A feature's [`Rules`] turn a record into a [`Change`].
//! 2. A `writer` packs each change as an `entry`, and appends a batch of entries to the **inbox** in the script
//!    that advances the checkpoints. A ranking without ids appends its changes straight to the journal.
//! 3. The `settler` merges a large part of the inbox into the **ledger**, which holds each id's state. The lines that
//!    left and the lines that came go to the **journal**. `merge` is the one rule for what an id counts for.
//! 4. Lines with a distinct value pass through a second ledger, of `sightings`, on their way to the journal.
//! 5. The settler nets the journal, and `apply` changes the **boards**, a sorted set for each period and segment. Redis
//!    adds a plain sum by itself. Any other of the `scores` is worked out in Rust, from the item's tally.

mod apply;
mod background;
mod batch;
mod board_writes;
mod bucket;
mod cells;
mod change;
mod change_log;
mod conflicts;
mod copying;
mod dry_run;
mod elements;
mod engine;
mod entry;
mod explain;
mod format_1;
mod format_2;
mod history;
mod inbox;
mod interval;
mod journal;
mod keys;
mod label;
mod lease;
mod ledger;
mod ledger_writer;
mod line_changes;
mod merge;
mod migration;
mod outbox;
mod pass;
mod period_data;
mod period_info;
mod purge;
mod queue;
mod range_merge;
mod reader;
mod scores;
mod script;
mod segment_lists;
mod settler;
mod sightings;
mod spilled;
mod state;

mod sweep;
#[cfg(test)]
mod tests;
mod window;
mod writer;

pub use change::{Action, Change, Contribution, Identity, Label, Rules, Version};
pub use change_log::{LogFollower, LogPage, Note};
pub use engine::Engine;
pub use explain::{Explainer, Explanation};
pub use history::Point;
pub use interval::{Interval, Span, retention_for};
pub use reader::{Description, Reader, Row, Rows};
pub use state::{TieRule, line_bytes};

/// The format of a ranking's keyspace.
pub const FORMAT: u32 = 3;
