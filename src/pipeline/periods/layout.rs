//! What all writers of a keyspace must agree on. The layout is stored beside the data. Every script that
//! writes compares the layout, so a writer that has missed a change writes nothing.

use chrono::NaiveDate;
use serde::{Deserialize, Serialize};

use super::{Definition, Retention, Scoring};
use crate::calendar::Calendar;
use crate::stores::checkpoint::CompareAndSet;
use crate::stores::redis::Call;
use crate::stores::{StoreError, StoreResult};
use crate::util::unique_token;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Layout {
    /// The longest retention that any writer has asked for since the last `prune`.
    pub retention: Retention,
    /// The key for hashing ids. Only a new keyspace gets a new salt.
    pub salt: String,
    /// Rises whenever the retention is raised. A period that begins at that time, or begins anew, holds no event of an
    /// earlier generation. So no such event must be subtracted from the period.
    pub generation: u16,
    /// Earlier days had expired when the retention was raised.
    pub expired_before: Option<NaiveDate>,
    pub definition: Option<Definition>,
    /// How many erased items the writers must keep out.
    #[serde(default)]
    pub erased: u64,
    /// What `erased` was when the last traces of those items were removed.
    #[serde(default)]
    pub purged: u64,
    pub(super) stage: Stage,
    /// Makes each layout differ from all earlier layouts.
    pub revision: String,
    /// The layout's JSON, as it is stored. Empty for a layout that is not stored.
    #[serde(skip)]
    text: String,
}

/// Whoever opens a keyspace that is not ready finishes the work.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Stage {
    Ready,
    /// A migration is under way from format 1, which had no layout.
    Migrating,
    /// A migration is under way from a format that has a layout.
    Converting,
    /// The rebuild with this token has been accepted, and its keys are being renamed.
    Swapping(String),
}

impl Layout {
    pub fn new(retention: Retention, definition: Option<Definition>) -> Self {
        Self {
            retention,
            salt: unique_token(),
            generation: 0,
            expired_before: None,
            definition,
            erased: 0,
            purged: 0,
            stage: Stage::Ready,
            revision: unique_token(),
            text: String::new(),
        }
    }

    pub fn parse(text: &str) -> StoreResult<Self> {
        let damaged = |error: serde_json::Error| StoreError::Transient(format!("a stored layout is damaged: {error}"));
        Ok(Self { text: text.into(), ..serde_json::from_str(text).map_err(damaged)? })
    }

    /// Whether a swap is under way, so that some keys may still date from before the rebuild.
    pub fn is_swapping(&self) -> bool {
        matches!(self.stage, Stage::Swapping(_))
    }

    /// Whether the swap of the rebuild with this token is under way.
    pub(super) fn is_swapping_in(&self, token: &str) -> bool {
        matches!(&self.stage, Stage::Swapping(accepted) if accepted == token)
    }

    pub fn is_ready(&self) -> bool {
        self.stage == Stage::Ready
    }

    pub fn decimals(&self) -> u8 {
        self.definition.as_ref().map_or(0, |definition| definition.decimals)
    }

    pub fn scoring(&self) -> Scoring {
        self.definition.as_ref().map(|definition| definition.scoring).unwrap_or_default()
    }

    /// A call that is refused if the keyspace has another layout by then.
    pub fn call(&self, calendar: &Calendar) -> Call {
        Call::expecting(&self.text, self.retention.shared_expiry(calendar))
    }

    /// A changed copy, to be stored in place of this layout.
    pub(super) fn changed(&self, change: impl FnOnce(&mut Self)) -> Self {
        let mut next = self.clone();
        change(&mut next);
        next.text = serde_json::to_string(&next).unwrap_or_default();
        next
    }

    pub(super) fn text(&self) -> &str {
        &self.text
    }

    /// The update of the meta hash that replaces this layout with `next`.
    pub(super) fn update_to(&self, next: &Self) -> CompareAndSet {
        debug_assert!(!next.text.is_empty(), "an empty text would delete the layout");
        debug_assert!(next.salt == self.salt, "a keyspace keeps its salt");
        debug_assert!(next.generation >= self.generation, "the generation never falls");
        CompareAndSet::new("layout", self.text.clone(), next.text.clone())
    }
}
