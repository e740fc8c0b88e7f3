//! Tells a reader that keeps copies of boards which items have changed. Each step of a settler adds a note to the log.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use super::entry::damaged;
use super::{Engine, FORMAT, keys};
use crate::pipeline::periods::{Layout, Scoring};
use crate::stores::StoreResult;
use crate::stores::redis::{Call, Keyspace, Script};
use crate::util::unique_token;

/// Gives a script `add_note`.
pub const LUA: &str = include_str!("change_log.lua");

static FOLLOW: LazyLock<Script> = LazyLock::new(|| Script::new("allow-oom", include_str!("follow.lua")));

type FollowReply = (Option<u32>, Option<String>, String, u64, bool, Option<Vec<Vec<u8>>>);

/// What one step has changed. It is stored in postcard's encoding.
#[derive(Default, Serialize, Deserialize)]
pub struct Note {
    pub boards: Vec<ChangedBoard>,
    /// The items with a new label.
    pub relabelled: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct ChangedBoard {
    pub period: String,
    /// Empty for the overall board.
    pub segment: String,
    /// Each item is followed by a NUL.
    pub items: String,
}

/// How far a reader has followed the log.
#[derive(Default)]
pub struct LogFollower {
    origin: String,
    next_note: u64,
    /// The layout's revision, and whether the layout was ready.
    revision: Option<(String, bool)>,
    /// How the boards are ordered.
    pub scoring: Scoring,
    /// False while something may change the boards without a note: a swap, a migration or a worker of an earlier format.
    pub is_trustworthy: bool,
}

pub enum LogPage {
    Notes {
        notes: Vec<Note>,
        has_more: bool,
    },
    /// Anything may have changed. Later pages tell all changes from now on.
    Lost,
}

impl LogFollower {
    pub(super) async fn next_page(&mut self, engine: &Engine, keyspace: &Keyspace) -> StoreResult<LogPage> {
        let mut call = Call::default();
        call.key(keyspace.key(keys::CHANGE_LOG)).arg(&self.origin).arg(self.next_note).arg(unique_token());
        let (format, layout, origin, next_note, has_more, stored_notes): FollowReply =
            keyspace.run(&FOLLOW, &call).await?;

        let layout = layout.as_deref().map(Layout::parse).transpose()?;
        let revision = layout.as_ref().map(|layout| (layout.revision.clone(), layout.is_ready()));
        let is_same_revision = revision == self.revision;
        let mut notes = Vec::new();
        for stored in stored_notes.iter().flatten() {
            notes.push(postcard::from_bytes(stored).map_err(|_| damaged())?);
        }

        *self = Self {
            origin,
            next_note,
            revision,
            scoring: layout.as_ref().map(|layout| engine.scoring_for_reading(layout)).unwrap_or_default(),
            is_trustworthy: format == Some(FORMAT) && layout.is_some_and(|layout| layout.is_ready()),
        };
        Ok(if stored_notes.is_some() && is_same_revision { LogPage::Notes { notes, has_more } } else { LogPage::Lost })
    }
}
