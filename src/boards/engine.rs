//! One ranking: its rules, the names of its boards, and what its writers in this process share.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Rules, keys};
use crate::calendar::Period;
use crate::pipeline::periods::{Definition, Layout, Scoring};
use crate::util::unique_token;

const MIN_GATHER_TIME: Duration = Duration::from_secs(1);
const GATHER_TIME_PER_RANKING: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub struct Engine {
    pub rules: Arc<dyn Rules>,
    /// The key of a period's overall board, without its prefix.
    pub board_name: fn(Period) -> String,
    /// What the settings declare, for a declared ranking. Figures are written by the definition in their layout.
    pub definition: Option<Definition>,
    pub max_segments: u32,
    /// What a period's total counts, such as "reservations" in "reservations in the week of 2026-08-24".
    pub total_of: String,
    /// How many rankings read the same topics, including this ranking.
    pub rankings_of_topics: u32,
    pub(super) settler: Arc<SettlingTurn>,
}

impl Engine {
    pub fn new(rules: Arc<dyn Rules>, total_of: &str) -> Self {
        Self {
            rules,
            board_name: |period: Period| period.to_string(),
            definition: None,
            max_segments: 0,
            rankings_of_topics: 1,
            total_of: total_of.into(),
            settler: Arc::default(),
        }
    }

    /// While a backlog drains, records gather for this long, so that many records share a bucket and a score.
    /// Rankings of the same topics drain together, and so share the time that Redis has for settling.
    pub(super) fn gather_time(&self) -> Duration {
        MIN_GATHER_TIME.max(GATHER_TIME_PER_RANKING * self.rankings_of_topics)
    }

    /// Stored figures are read as they were written, but in the order of the settings if those agree with the figures.
    pub(super) fn scoring_for_reading(&self, layout: &Layout) -> Scoring {
        let mut scoring = layout.scoring();
        if let Some(stored) = &layout.definition
            && let Some(declared) = &self.definition
            && stored.agrees_with(declared)
        {
            scoring.is_ascending = declared.scoring.is_ascending;
        }
        scoring
    }

    /// A board's key, without its prefix. `segment` is empty for the overall board.
    pub(super) fn board(&self, period: Period, segment: &str) -> String {
        if segment.is_empty() { (self.board_name)(period) } else { keys::segment_board(period, segment) }
    }
}

/// What the threads of one process share about settling one ranking.
pub struct SettlingTurn {
    /// Names this process as the holder of the lease.
    pub token: String,
    /// Locked during a round. Holds the time at which the last round that had work ended.
    pub turn: tokio::sync::Mutex<Instant>,
}

impl Default for SettlingTurn {
    fn default() -> Self {
        Self { token: unique_token(), turn: tokio::sync::Mutex::new(Instant::now()) }
    }
}

impl SettlingTurn {
    /// Waits for a round that is under way, and then returns the time since the last round that had work.
    pub async fn idle_time(&self) -> Duration {
        self.turn.lock().await.elapsed()
    }
}
