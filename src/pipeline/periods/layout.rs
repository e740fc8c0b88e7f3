//! What all writers of a keyspace must agree on. It is stored beside the data, and every script that
//! writes compares it, so a writer that has missed a change writes nothing.

use std::collections::BTreeMap;

use chrono::NaiveDate;
use serde::{Deserialize, Serialize};

use super::Retention;
use crate::calendar::Calendar;
use crate::stores::checkpoint::CompareAndSet;
use crate::stores::redis::Call;
use crate::stores::{StoreError, StoreResult};
use crate::util::unique_token;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Layout {
    /// The longest that any writer has asked for since the last `prune`.
    pub retention: Retention,
    /// Keys the hashes of ids. It is new only when the keyspace is.
    pub salt: String,
    /// Rises with the retention. A period that begins then, or begins anew, holds no event of an earlier
    /// generation, so none must be taken out of it.
    pub generation: u16,
    /// Earlier days had expired when the retention was raised.
    pub expired_before: Option<NaiveDate>,
    pub definition: Option<Definition>,
    pub(super) stage: Stage,
    /// Makes each layout differ from all before it.
    pub revision: String,
    /// As it is stored; empty if it is not.
    #[serde(skip)]
    text: String,
}

/// What the user declared the figures to mean.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    pub digest: String,
    pub decimals: u8,
    /// By topic, a digest of how its records are read. Topics may come and go without a change of meaning.
    #[serde(default)]
    pub mappings: BTreeMap<String, String>,
}

impl Definition {
    pub fn agrees_with(&self, other: &Self) -> bool {
        let is_read_alike =
            |(topic, digest): (&String, &String)| other.mappings.get(topic).is_none_or(|theirs| theirs == digest);
        self.digest == other.digest && self.decimals == other.decimals && self.mappings.iter().all(is_read_alike)
    }

    /// With the topics that only `other` has; `None` if there are none.
    pub(super) fn with_topics_of(&self, other: &Self) -> Option<Self> {
        let mut mappings = other.mappings.clone();
        mappings.extend(self.mappings.clone());
        (mappings.len() > self.mappings.len()).then(|| Self { mappings, ..self.clone() })
    }
}

/// Whoever opens a keyspace that is not ready finishes the work.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Stage {
    Ready,
    /// From format 1, which had no layout.
    Migrating,
    /// From a later format.
    Converting,
    /// The rebuild with this token has been accepted, and its keys are being renamed.
    Swapping(String),
}

impl Layout {
    pub fn new(retention: Retention, definition: Option<Definition>) -> Self {
        let salt = unique_token();
        let revision = unique_token();
        Self {
            retention,
            salt,
            generation: 0,
            expired_before: None,
            definition,
            stage: Stage::Ready,
            revision,
            text: String::new(),
        }
    }

    pub fn parse(text: &str) -> StoreResult<Self> {
        let damaged = |error: serde_json::Error| StoreError::Transient(format!("a stored layout is damaged: {error}"));
        Ok(Self { text: text.into(), ..serde_json::from_str(text).map_err(damaged)? })
    }

    /// Some keys may still be those from before a rebuild.
    pub fn is_swapping(&self) -> bool {
        matches!(self.stage, Stage::Swapping(_))
    }

    pub fn is_ready(&self) -> bool {
        self.stage == Stage::Ready
    }

    pub fn decimals(&self) -> u8 {
        self.definition.as_ref().map_or(0, |definition| definition.decimals)
    }

    /// A call that is refused if the keyspace has another layout by then.
    pub fn call(&self, calendar: &Calendar) -> Call {
        Call::expecting(&self.text, self.retention.shared_expiry(calendar))
    }

    /// A changed copy, to be stored in this one's place.
    pub(super) fn changed(&self, change: impl FnOnce(&mut Self)) -> Self {
        let mut next = self.clone();
        change(&mut next);
        next.text = serde_json::to_string(&next).unwrap_or_default();
        next
    }

    pub(super) fn text(&self) -> &str {
        &self.text
    }

    /// For the meta hash.
    pub(super) fn update_to(&self, next: &Self) -> CompareAndSet {
        CompareAndSet::new("layout", self.text.clone(), next.text.clone())
    }
}
