//! Rolling windows. A window's board is built from its hours or days, in steps, when it is first read. `sums` builds
//! the board of a plain sum, and `tallies` the board of any other score.

mod registry;
mod sums;
mod tallies;

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use self::registry::{BUILD_AHEAD, BoardOfWindow, Meta, READY, StepOutcome};
pub use self::registry::{Registry, Relation, Window};
use self::sums::SumBuilder;
pub use self::tallies::DIRTY_LUA;
use self::tallies::TallyBuilder;
use super::{Engine, Interval, keys};
use crate::calendar::Calendar;
use crate::stores::StoreResult;
use crate::stores::redis::Keyspace;
use crate::util::lock;

/// How long a reader waits for a board. After that the building goes on in the background.
const READER_TIMEOUT: Duration = Duration::from_secs(2);
const BACKGROUND_TIMEOUT: Duration = Duration::from_secs(600);
const MAX_BACKGROUND_JOBS: usize = 16;

/// A board that is being built in the background.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Job {
    interval: Interval,
    segment: String,
}

pub struct Windows {
    engine: Engine,
    keyspace: Keyspace,
    calendar: Calendar,
    /// Only one step runs at a time, so that building leaves Redis to other clients in between.
    step_turn: tokio::sync::Mutex<()>,
    background_jobs: Mutex<HashSet<Job>>,
}

impl Windows {
    pub fn new(engine: Engine, keyspace: Keyspace, calendar: Calendar) -> Arc<Self> {
        Arc::new(Self { engine, keyspace, calendar, step_turn: Default::default(), background_jobs: Mutex::default() })
    }

    /// The name of the window's board; `None` while the board is being built.
    pub async fn board(
        self: &Arc<Self>,
        interval: Interval,
        segment: &str,
        waiting_since: Instant,
    ) -> StoreResult<Option<String>> {
        let board = self.build(interval, segment, waiting_since + READER_TIMEOUT).await?;

        let time_left = self.calendar.end(interval.last).0 - self.calendar.now().0;
        if board.is_none() {
            self.build_in_background(interval, segment);
        } else if (0..BUILD_AHEAD).contains(&time_left) {
            self.build_in_background(interval.next(&self.calendar), segment);
        }
        Ok(board)
    }

    /// The boards of several segments; `None` while any of them is being built. The boards that are ready share one
    /// look-up.
    pub async fn boards(self: &Arc<Self>, interval: Interval, segments: &[String]) -> StoreResult<Option<Vec<String>>> {
        let started = Instant::now();
        let ready_boards = self.ready_boards(interval, segments).await?;

        let mut boards = Vec::new();
        for (segment, ready) in segments.iter().zip(ready_boards) {
            let board = if ready.is_some() { ready } else { self.board(interval, segment, started).await? };
            let Some(board) = board else { return Ok(None) };
            boards.push(board);
        }
        Ok(Some(boards))
    }

    /// For each segment, the name of its board if the board is ready.
    async fn ready_boards(&self, interval: Interval, segments: &[String]) -> StoreResult<Vec<Option<String>>> {
        let Some(meta) = Meta::read(&self.keyspace, &self.calendar).await? else {
            return Ok(vec![None; segments.len()]);
        };
        let Some(window) = meta.find(interval) else { return Ok(vec![None; segments.len()]) };
        if segments.is_empty() {
            return Ok(Vec::new());
        }

        let progress_key = self.keyspace.key(keys::window_progress(&window.token));
        let progresses: Vec<Option<String>> =
            self.keyspace.redis.run(redis::cmd("HMGET").arg(progress_key).arg(segments)).await?;

        let mut boards = Vec::with_capacity(segments.len());
        for (segment, progress) in segments.iter().zip(progresses) {
            let is_ready = progress.as_deref() == Some(READY);
            boards.push(is_ready.then(|| keys::window_board(&window.token, segment)));
        }
        Ok(boards)
    }

    fn build_in_background(self: &Arc<Self>, interval: Interval, segment: &str) {
        let job = Job { interval, segment: segment.to_owned() };
        let mut jobs = lock(&self.background_jobs);
        if jobs.len() >= MAX_BACKGROUND_JOBS {
            return;
        }
        let is_new = jobs.insert(job.clone());
        if !is_new {
            return;
        }

        let windows = self.clone();
        tokio::spawn(async move {
            // The next reader meets any error itself.
            windows.build(job.interval, &job.segment, Instant::now() + BACKGROUND_TIMEOUT).await.ok();
            lock(&windows.background_jobs).remove(&job);
        });
    }

    /// Registers the window if need be, and builds its board step by step. Returns the board's name, or `None` if the
    /// board is not ready by the deadline or the keyspace is not ready.
    async fn build(&self, interval: Interval, segment: &str, deadline: Instant) -> StoreResult<Option<String>> {
        let keyspace = &self.keyspace;
        let mut sum_builder = SumBuilder::default();
        let mut tally_builder = TallyBuilder::default();
        loop {
            let Some(meta) = Meta::read(keyspace, &self.calendar).await? else {
                return Ok(Some(keys::NO_BOARD.into()));
            };
            let is_late = Instant::now() >= deadline;
            let Some(window) = meta.find(interval) else {
                if is_late || !meta.layout.is_ready() {
                    return Ok(None);
                }
                meta.register(keyspace, interval).await?;
                continue;
            };

            let board = BoardOfWindow { engine: &self.engine, keyspace, meta: &meta, interval, window, segment };
            let progress: Option<String> =
                keyspace.redis.run(redis::cmd("HGET").arg(board.progress_key()).arg(segment)).await?;
            if progress.as_deref() == Some(READY) {
                return Ok(Some(board.name()));
            }

            let turn = tokio::time::timeout_at(deadline.into(), self.step_turn.lock()).await;
            let Ok(_turn) = turn else { return Ok(None) };
            if is_late {
                return Ok(None);
            }

            let outcome = if meta.layout.scoring().is_plain_sum() {
                sum_builder.step(&board).await?
            } else {
                tally_builder.step(&board).await?
            };
            match outcome {
                StepOutcome::Ready => return Ok(Some(board.name())),
                StepOutcome::Empty => return Ok(Some(keys::NO_BOARD.into())),
                StepOutcome::Unfinished => {}
            }
        }
    }
}
