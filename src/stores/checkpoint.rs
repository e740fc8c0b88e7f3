//! How far a projection has read a partition. It is stored with the data and moves with it.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::{StoreError, StoreResult};
use crate::calendar::Moment;

/// As stored, by `<topic>:<partition>`. Commits compare the text itself.
pub type Checkpoints = HashMap<String, String>;

/// One checkpoint's step. `from` is empty where none is stored yet.
#[derive(Clone, Debug)]
pub struct Move {
    pub field: String,
    pub from: String,
    pub to: String,
}

impl Move {
    pub fn starts_at(&self, stored: &Checkpoints) -> bool {
        stored.get(&self.field).map_or("", String::as_str) == self.from
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Commit {
    Done,
    /// A checkpoint was not the expected one. Nothing was written.
    Moved,
    /// A rebuild is about to swap its data in. Nothing was written.
    Held,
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
    /// After the log changed: records are passed over until one is newer than this.
    pub skip_until: Option<Moment>,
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
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum GapCause {
    /// Kafka deleted the offsets `from..to` before they were counted.
    Retention,
    /// The topic was recreated or truncated: the position was `from`, and reading began again at `to`.
    LogChanged,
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
            (self.last, self.skip_until) = (None, self.newest);
        }
        self.gaps.push(Gap { cause, from: self.next, to, noticed_at: now });
        self.gaps.drain(..self.gaps.len().saturating_sub(Self::MAX_GAPS));
        self.next = to;
    }
}
