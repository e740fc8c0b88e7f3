//! Tells a reader that keeps copies of boards which items have changed. Each step of a settler adds a note to the log.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::entry::damaged;
use super::{Engine, FORMAT, keys};
use crate::pipeline::periods::{Layout, Scoring};
use crate::stores::StoreResult;
use crate::stores::redis::{Call, Keyspace, Script};
use crate::util::unique_token;

/// Gives a script `add_note`.
pub const LUA: &str = include_str!("change_log.lua");

static FOLLOW: LazyLock<Script> = LazyLock::new(|| Script::new("no-writes", include_str!("follow.lua")));
/// Begins the log if there is none, and keeps it for a minute.
static KEEP: LazyLock<Script> = LazyLock::new(|| {
    let body = "local log = key()
        check_format()
        if not expect(log, 'hash') then
          redis.call('HSET', log, 'epoch', arg(), 'first', 0, 'next', 0, 'bytes', 0)
        end
        return redis.call('EXPIRE', log, 60)";
    Script::new("allow-oom", body)
});

const KEEP_EVERY: Duration = Duration::from_secs(10);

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
    /// When this reader last asked Redis to keep the log.
    kept_at: Option<Instant>,
    /// The layout's revision, and whether the layout was ready.
    revision: Option<(String, bool)>,
    /// How the boards are ordered.
    pub scoring: Scoring,
    /// False while the boards may change without a note: there is no log, or there is a swap, a migration or a worker of
    /// an earlier format.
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

/// A Redis that refuses writes can still be read. Any other failure comes again with the next command.
async fn keep_log(keyspace: &Keyspace) {
    let mut call = Call::default();
    call.key(keyspace.key(keys::CHANGE_LOG)).arg(unique_token());
    if let Err(error) = keyspace.run::<()>(&KEEP, &call).await {
        tracing::debug!("the log of changed items is not kept: {error}");
    }
}

impl LogFollower {
    pub(super) async fn next_page(&mut self, engine: &Engine, keyspace: &Keyspace) -> StoreResult<LogPage> {
        let mut kept_at = self.kept_at;
        if kept_at.is_none_or(|kept_at| kept_at.elapsed() >= KEEP_EVERY) {
            keep_log(keyspace).await;
            kept_at = Some(Instant::now());
        }

        let mut call = Call::default();
        call.key(keyspace.key(keys::CHANGE_LOG)).arg(&self.origin).arg(self.next_note);
        let (format, layout, origin, next_note, has_more, stored_notes): FollowReply =
            keyspace.run(&FOLLOW, &call).await?;
        let has_log = !origin.is_empty();
        let has_log_vanished = !has_log && !self.origin.is_empty();
        if has_log_vanished {
            kept_at = None;
        }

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
            kept_at,
            revision,
            scoring: layout.as_ref().map(|layout| engine.scoring_for_reading(layout)).unwrap_or_default(),
            is_trustworthy: has_log && format == Some(FORMAT) && layout.is_some_and(|layout| layout.is_ready()),
        };
        Ok(if stored_notes.is_some() && is_same_revision { LogPage::Notes { notes, has_more } } else { LogPage::Lost })
    }
}
