//! How far a projection has read a partition. A checkpoint is stored beside the data, and committed with the data.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::{StoreError, StoreResult};
use crate::calendar::{Moment, TimeSpan};

/// The stored text of each checkpoint, by `<topic>:<partition>`. Commits compare the text, not its decoded value.
pub type Checkpoints = HashMap<String, String>;

/// An update of one field. A commit writes only if the field still holds `from`, and then sets the field to `to`.
#[derive(Clone, Debug)]
pub struct CompareAndSet {
    pub field: String,
    /// Empty where nothing is stored yet.
    pub from: Vec<u8>,
    pub to: Vec<u8>,
    /// The Redis hash that has the field, unless the field is in the hash of the checkpoints.
    pub hash: Option<DataKey>,
    /// The shelf that has the field, unless the field is a checkpoint.
    pub shelf: Option<Shelf>,
}

/// Named texts that a projection keeps beside its data. Updates write the texts, in the same commit as the data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Shelf {
    /// The records that the projection has taken from HTTP requests with an `Idempotency-Key`.
    Posts,
    /// The dead letters that the projection has counted after all.
    Mends,
    /// The files that were replayed into the projection.
    Files,
}

impl Shelf {
    /// In the order of the variants. The names are stored, so they must never change.
    pub const NAMES: [&str; 3] = ["posts", "mends", "fed-files"];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }

    /// An empty text stands for no entry.
    pub fn change(self, name: &str, from: &str, to: &str) -> CompareAndSet {
        CompareAndSet { shelf: Some(self), ..CompareAndSet::new(name, from, to) }
    }
}

#[derive(Clone, Debug)]
pub struct DataKey {
    pub key: String,
    /// The key's name in the keyspace's index, where a change of retention finds it. Empty if the key is not listed.
    pub name: String,
    pub expiry: Moment,
}

impl CompareAndSet {
    pub fn new(field: impl Into<String>, from: impl Into<Vec<u8>>, to: impl Into<Vec<u8>>) -> Self {
        Self { field: field.into(), from: from.into(), to: to.into(), hash: None, shelf: None }
    }

    /// Whether the stored field holds `from`.
    pub fn starts_at(&self, stored: &Checkpoints) -> bool {
        let current = stored.get(&self.field).map_or("", String::as_str);
        current.as_bytes() == self.from
    }

    /// `to` as text, which a checkpoint always is.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.to).into()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Commit {
    Done,
    /// A checkpoint or the keyspace's layout was not as expected. Nothing was written.
    Conflict,
    /// A rebuild or a change of retention holds commits back for a moment, or the store's queue is full.
    /// Nothing was written.
    Held,
}

/// When a store began to hold a projection. This is stored among the checkpoints, and so is lost with them.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Beginning {
    pub at: Moment,
    /// The store began anew after losing its data. A rebuild of everything clears this flag.
    pub lost: bool,
}

impl Beginning {
    pub const FIELD: &str = "began";

    /// Tells the user that the projection `name` has lost its data, and how to fix the loss.
    pub fn loss_message(name: &str) -> String {
        format!(
            "the store has lost its checkpoints, or gone back to before a replay. The topics are read again, but what came \
            from files, or what Kafka no longer holds, is gone. Run `tallyd replay --rebuild --only {name} --force`, followed by \
            the files that you had replayed"
        )
    }

    pub fn of(stored: &Checkpoints) -> Option<Self> {
        serde_json::from_str(stored.get(Self::FIELD)?).ok()
    }

    pub fn replacing(self, stored: &Checkpoints) -> CompareAndSet {
        let from = stored.get(Self::FIELD).cloned().unwrap_or_default();
        CompareAndSet::new(Self::FIELD, from, serde_json::to_vec(&self).unwrap_or_default())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Checkpoint {
    /// The offset of the next record to read.
    pub next: i64,
    /// Tells a topic from a later topic of the same name. Brokers before Kafka 2.8 have no topic ids.
    pub topic_id: Option<String>,
    /// The last counted record. Every seek reads this record again, to check that the log has not changed.
    pub last: Option<Mark>,
    /// The greatest timestamp among the counted records, each capped at the time of its reading.
    pub newest: Option<Moment>,
    /// The greatest timestamp among the counted records as they were stamped, in Unix milliseconds. This time orders
    /// the records of different partitions, and so must not depend on when the records were read.
    pub greatest_time: u64,
    /// The counted records' timestamps that lie beyond `newest`, in ascending order. Only the furthest few are kept.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ahead: Vec<Moment>,
    /// Set when the log has changed. Records are skipped until a record is newer than this time.
    pub skip_until: Option<Moment>,
    /// The span of the events' own times. Only a projection whose events have no ids keeps it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub span: Option<TimeSpan>,
    pub rejected: u64,
    /// The latest few gaps, oldest first.
    pub gaps: Vec<Gap>,
}

/// Enough of a record to recognise it when it is read again.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    pub offset: i64,
    pub time: Option<Moment>,
    pub hash: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Gap {
    pub cause: GapCause,
    pub from: i64,
    pub to: i64,
    pub noticed_at: Moment,
    /// How many records were skipped after the gap.
    #[serde(default)]
    pub skipped: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum GapCause {
    /// Kafka deleted the offsets `from..to` before they were counted.
    Retention,
    /// The topic was recreated or truncated: the position was `from`, and reading began again at `to`.
    LogChanged,
}

impl GapCause {
    pub fn describe(self, from: i64, to: i64) -> String {
        match self {
            Self::Retention => format!("Kafka deleted offsets {from} to {} before they were counted", to - 1),
            Self::LogChanged => format!(
                "the topic was recreated or truncated after offset {from}; reading goes on with the first record that is \
                newer than those counted"
            ),
        }
    }
}

impl Checkpoint {
    const MAX_GAPS: usize = 5;

    pub fn decode(text: Option<&String>) -> StoreResult<Self> {
        let Some(text) = text else { return Ok(Self::default()) };
        serde_json::from_str(text)
            .map_err(|error| StoreError::Transient(format!("a stored checkpoint is damaged: {error}")))
    }

    pub fn encode(&self) -> String {
        let text = serde_json::to_string(self).unwrap_or_default();
        debug_assert!(!text.is_empty(), "an empty text would delete the checkpoint");
        text
    }

    /// Whether this checkpoint belongs to another log than Kafka's current log, which has `topic_id` and `end`.
    pub fn is_from_other_log(&self, topic_id: Option<&String>, end: i64) -> bool {
        let was_recreated = match (&self.topic_id, topic_id) {
            (Some(stored_id), Some(current_id)) => stored_id != current_id,
            _ => false,
        };
        was_recreated || self.next > end
    }

    /// Moves to the offset `to` without counting anything, and records the gap.
    pub fn jump(&mut self, cause: GapCause, to: i64, now: Moment) {
        debug_assert!(cause == GapCause::LogChanged || to > self.next, "retention only moves a checkpoint forward");

        if cause == GapCause::LogChanged {
            self.last = None;
            self.skip_until = self.newest;
            // The offsets start again, but the new log's records must be ordered after the old log's.
            self.greatest_time = self.greatest_time.saturating_add(1);
        }

        self.gaps.push(Gap { cause, from: self.next, to, noticed_at: now, skipped: 0 });
        let excess = self.gaps.len().saturating_sub(Self::MAX_GAPS);
        self.gaps.drain(..excess);
        self.next = to;
    }
}
