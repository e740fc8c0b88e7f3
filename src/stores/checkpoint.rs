//! How far a projection has read a partition. It is stored with the data and moves with it.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::{StoreError, StoreResult};
use crate::calendar::{Moment, TimeSpan};

/// As stored, by `<topic>:<partition>`. Commits compare the text itself.
pub type Checkpoints = HashMap<String, String>;

/// A compare-and-set of one field: a commit writes only if it still is `from`, and then makes it `to`.
#[derive(Clone, Debug)]
pub struct CompareAndSet {
    pub field: String,
    /// Empty where nothing is stored yet.
    pub from: Vec<u8>,
    pub to: Vec<u8>,
    /// The Redis hash that has the field, if that is not the one of the checkpoints.
    pub hash: Option<DataKey>,
    /// The shelf that has the field, if the field is no checkpoint.
    pub shelf: Option<Shelf>,
}

/// Texts by name that a projection keeps beside its data. They are written by moves, and so with the data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Shelf {
    /// The records of HTTP requests with an `Idempotency-Key` that it has taken.
    Posts,
    /// The dead letters that it has counted after all.
    Mends,
    /// The files that it was fed.
    Files,
}

impl Shelf {
    /// These are stored.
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
    /// Its name in the keyspace's index, by which a change of retention finds it; empty if it is not listed.
    pub name: String,
    pub expiry: Moment,
}

impl CompareAndSet {
    pub fn new(field: impl Into<String>, from: impl Into<Vec<u8>>, to: impl Into<Vec<u8>>) -> Self {
        Self { field: field.into(), from: from.into(), to: to.into(), hash: None, shelf: None }
    }

    pub fn starts_at(&self, stored: &Checkpoints) -> bool {
        stored.get(&self.field).map_or("", String::as_str).as_bytes() == self.from
    }

    /// `to`, for a checkpoint, which is text.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.to).into()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Commit {
    Done,
    /// A checkpoint or the keyspace's layout was not the expected one. Nothing was written.
    Conflict,
    /// A rebuild or a change of retention holds commits back for a moment. Nothing was written.
    Held,
}

/// When a store began to hold a projection. It lies among the checkpoints, and so vanishes with them.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Beginning {
    pub at: Moment,
    /// It began anew, having lost what it had. A rebuild of everything clears this.
    pub lost: bool,
}

impl Beginning {
    pub const FIELD: &str = "began";

    /// What happened to the projection of that name, and the mend.
    pub fn loss_of(name: &str) -> String {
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
    pub next: i64,
    /// Tells a topic from a later one of the same name. Brokers before Kafka 2.8 have none.
    pub topic_id: Option<String>,
    /// Read again on every seek, to see that the log is still the one that was counted.
    pub last: Option<Mark>,
    /// The greatest timestamp among the counted records, each capped at the time of its reading.
    pub newest: Option<Moment>,
    /// The greatest timestamp among the counted records as they were stamped, in Unix milliseconds. It orders the
    /// records of different partitions, and so must not depend on when they were read.
    pub greatest_time: u64,
    /// The counted records' timestamps that lie beyond `newest`; the furthest few.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ahead: Vec<Moment>,
    /// After the log changed: records are passed over until one is newer than this.
    pub skip_until: Option<Moment>,
    /// Of the events' own times, in a projection whose events have no ids.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub span: Option<TimeSpan>,
    pub rejected: u64,
    /// The latest few.
    pub gaps: Vec<Gap>,
}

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
    /// Records that were passed over after it.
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
        text.map_or(Ok(Self::default()), |text| serde_json::from_str(text))
            .map_err(|error| StoreError::Transient(format!("a stored checkpoint is damaged: {error}")))
    }

    pub fn encode(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    /// Whether this position belongs to a log other than the one that Kafka has now.
    pub fn is_from_other_log(&self, topic_id: Option<&String>, end: i64) -> bool {
        self.next > end || self.topic_id.as_ref().zip(topic_id).is_some_and(|(then, now)| then != now)
    }

    pub fn jump(&mut self, cause: GapCause, to: i64, now: Moment) {
        if cause == GapCause::LogChanged {
            self.last = None;
            self.skip_until = self.newest;
            // The offsets start again, and yet the new log's records are the later ones.
            self.greatest_time += 1;
        }
        self.gaps.push(Gap { cause, from: self.next, to, noticed_at: now, skipped: 0 });
        self.gaps.drain(..self.gaps.len().saturating_sub(Self::MAX_GAPS));
        self.next = to;
    }
}
