//! Commits one pipeline's batches for a lane, and knows when to try again after a failure.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::progress::Progress;
use crate::calendar::{Calendar, Moment};
use crate::drivers::sink::Sink;
use crate::metrics::METRICS;
use crate::pipeline::Counts;
use crate::pipeline::fed_files::Stamp;
use crate::sources::kafka::{Cursor, DeadLetters, Obstacle};
use crate::stores::checkpoint::{Checkpoints, Commit, CompareAndSet};
use crate::stores::kafka::Partition;
use crate::stores::{StoreError, StoreResult};

const RETRY_LETTERS_AFTER: Duration = Duration::from_secs(5);
const RETRY_SCHEMAS_AFTER: Duration = Duration::from_secs(1);
pub const MIN_BACKOFF: Duration = Duration::from_millis(50);
const MAX_BACKOFF: Duration = Duration::from_secs(1);

/// A pipeline, as one lane sees it.
pub struct Committer {
    pub progress: Arc<Progress>,
    lane: usize,
    /// `None` while the store works.
    retry: Option<Retry>,
    blocked: HashMap<Partition, Blockage>,
    pub committed_at: Instant,
}

/// When to try again after a failure.
#[derive(Clone, Copy)]
struct Retry {
    due_at: Instant,
    /// The wait that ends at `due_at`.
    backoff: Duration,
}

/// A partition stops before `offset` until it is time to try that record again.
struct Blockage {
    offset: i64,
    until: Instant,
}

/// What a commit borrows from its lane.
pub struct CommitContext<'a> {
    pub dead_letters: &'a DeadLetters,
    pub runtime: &'a Handle,
    pub calendar: &'a Calendar,
    pub stop: &'a CancellationToken,
}

/// What the lane has to do next.
#[derive(PartialEq)]
pub enum Next {
    GoOn,
    /// Drop the batches, and read on from the stored checkpoints.
    Seek,
}

impl Committer {
    pub fn new(progress: &Arc<Progress>, lane: usize) -> Self {
        Self { progress: progress.clone(), lane, retry: None, blocked: HashMap::new(), committed_at: Instant::now() }
    }

    /// Whether the pipeline is still waiting after a failure.
    pub fn is_backing_off(&self) -> bool {
        self.retry.is_some_and(|retry| retry.due_at > Instant::now())
    }

    /// Schedules a retry. Returns the error only if it must end the process.
    pub fn note_failure(&mut self, error: StoreError) -> StoreResult<()> {
        if let StoreError::Fatal(_) = error {
            return Err(error);
        }

        // A failure is reported as an outage only if the first retry fails too.
        if self.retry.is_some() {
            self.progress.lane_fails(self.lane, self.explain(&error));
        }

        let backoff = self.retry.map_or(MIN_BACKOFF, |retry| (retry.backoff * 2).min(MAX_BACKOFF));
        self.retry = Some(Retry { due_at: Instant::now() + backoff, backoff });
        Ok(())
    }

    fn note_success(&mut self) {
        self.retry = None;
        self.progress.lane_works(self.lane);
    }

    fn explain(&self, error: &StoreError) -> String {
        let StoreError::Damaged(cause) = error else { return error.to_string() };
        let command = Handle::current().block_on(self.progress.pipeline.rebuild_command(&[]));
        format!("{cause}; count again with `{command}`")
    }

    fn block(&mut self, obstacle: &Obstacle, wait: Duration) {
        let blockage = Blockage { offset: obstacle.offset, until: Instant::now() + wait };
        self.blocked.insert(obstacle.partition.clone(), blockage);
        self.progress.partition_waits(&obstacle.partition, &obstacle.cause);
    }

    /// Forgets the blockages that have run out, and those of partitions that the lane no longer reads.
    pub fn drop_stale_blockages(&mut self, lane_partitions: &[Partition]) {
        self.blocked
            .retain(|partition, blockage| blockage.until > Instant::now() && lane_partitions.contains(partition));
    }

    /// The offset before which the partition has to stop; `i64::MAX` unless the partition is blocked.
    pub fn limit_of(&self, partition: &Partition) -> i64 {
        self.blocked.get(partition).map_or(i64::MAX, |blockage| blockage.offset)
    }

    /// Delivers the batch's dead letters, and then commits the batch with its checkpoints.
    pub fn commit(&mut self, sink: &mut Sink, context: &CommitContext<'_>) -> StoreResult<Next> {
        let runtime = context.runtime;
        let now = context.calendar.now();
        for obstacle in sink.unavailable.drain(..) {
            self.block(&obstacle, RETRY_SCHEMAS_AFTER);
        }

        let mut updates: Vec<CompareAndSet> =
            sink.cursors.iter().filter(|cursor| is_ready(cursor, now)).map(Cursor::update).collect();
        self.committed_at = Instant::now();
        if updates.is_empty() {
            debug_assert_eq!(sink.counts, Counts::default(), "a batch with records has a checkpoint to commit");
            return Ok(Next::GoOn);
        }

        let letters = sink.take_letters();
        debug_assert_eq!(letters.len() as u64, sink.counts.rejected, "each rejected record has a dead letter");
        let undelivered = context.dead_letters.send(&letters, runtime);
        if !undelivered.is_empty() {
            // In reverse, so that each partition ends up blocked at its first undelivered letter.
            for obstacle in undelivered.iter().rev() {
                self.block(obstacle, RETRY_LETTERS_AFTER);
            }
            return Ok(Next::Seek);
        }

        mark_gaps(sink, context)?;
        store_overlaps(sink, runtime)?;
        updates.extend(sink.resends.updates());
        if commit_when_not_held(sink, &updates, context)? != Commit::Done {
            return Ok(Next::Seek);
        }

        self.note_success();
        for cursor in &mut sink.cursors {
            if is_ready(cursor, now) {
                self.progress.report_commit(cursor);
            }
        }
        self.progress.report_batch(sink, &letters);
        sink.resends.clear();

        sweep_posts(sink, runtime)?;
        Ok(Next::GoOn)
    }

    /// Compares the cursors with the stored checkpoints. This finds a store that has gone back in time, even while no
    /// record comes.
    pub fn compare(&mut self, sink: &mut Sink, runtime: &Handle) -> StoreResult<Next> {
        let stored = runtime.block_on(sink.projection.checkpoints())?;
        let has_other_checkpoint = sink.cursors.iter().any(|cursor| {
            let stored_text = stored.get(&cursor.partition.to_string()).map_or("", String::as_str);
            stored_text != cursor.stored
        });
        let has_blockage_run_out = self.blocked.values().any(|blockage| blockage.until <= Instant::now());
        if has_other_checkpoint || has_blockage_run_out || !self.progress.losses.is_unchanged(&stored) {
            return Ok(Next::Seek);
        }

        if let Some(store) = sink.pipeline.periods() {
            runtime.block_on(store.verify_eviction_policy())?;
        }
        watch_files(sink, &stored, runtime)?;

        // With nothing left to commit, no commit can show that the store works again.
        if sink.cursors.iter().all(|cursor| cursor.committed_next() >= cursor.bounds.end.min(cursor.limit)) {
            self.note_success();
        }
        self.progress.publish(&sink.cursors);
        Ok(Next::GoOn)
    }
}

/// Whether the cursor has a checkpoint to commit. A cursor that has jumped over a gap waits until it is known how far
/// the loss may reach.
fn is_ready(cursor: &Cursor, now: Moment) -> bool {
    cursor.has_moved() && (cursor.new_gaps.is_empty() || cursor.lost_until(now).is_some())
}

/// Tells the projection up to what time new gaps may have lost records.
fn mark_gaps(sink: &mut Sink, context: &CommitContext<'_>) -> StoreResult<()> {
    let with_gaps = sink.cursors.iter().filter(|cursor| !cursor.new_gaps.is_empty());
    let lost_until = with_gaps.filter_map(|cursor| cursor.lost_until(context.calendar.now())).max();
    if let Some(lost_until) = lost_until {
        context.runtime.block_on(sink.projection.mark_gap(lost_until))?;
    }
    Ok(())
}

/// Tries again for as long as commits are held. Returns `Held` only if the process is stopping.
fn commit_when_not_held(
    sink: &mut Sink,
    updates: &[CompareAndSet],
    context: &CommitContext<'_>,
) -> StoreResult<Commit> {
    loop {
        let timer = METRICS.commit_seconds.with_label_values(&[&sink.pipeline.name]).start_timer();
        let commit = context.runtime.block_on(sink.projection.commit(updates))?;
        drop(timer);

        if commit != Commit::Held || context.stop.is_cancelled() {
            return Ok(commit);
        }
        std::thread::sleep(MIN_BACKOFF);
    }
}

/// Deletes the requests that can no longer be repeated from the shelf of posts.
fn sweep_posts(sink: &mut Sink, runtime: &Handle) -> StoreResult<()> {
    while sink.resends.is_sweep_due() {
        let stored = runtime.block_on(sink.projection.checkpoints())?;
        let deletions = sink.resends.sweep(&stored, &sink.cursors)?;
        // If another lane was first, this conflicts, and the next round finds what is left.
        runtime.block_on(sink.projection.commit(&deletions))?;
    }
    Ok(())
}

/// Reads the store's list of files again if the stamp in `stored` says that the list has changed.
pub fn watch_files(sink: &mut Sink, stored: &Checkpoints, runtime: &Handle) -> StoreResult<()> {
    let Some(files) = &mut sink.files else { return Ok(()) };
    let stamp = Stamp::of(stored);
    if files.stamp != stamp {
        files.watch(&runtime.block_on(sink.pipeline.fed_files())?, stamp);
    }
    files.mark_checked();
    store_overlaps(sink, runtime)
}

/// Must come before the commit of the records that overlap a file.
fn store_overlaps(sink: &mut Sink, runtime: &Handle) -> StoreResult<()> {
    if let Some(files) = &mut sink.files
        && let Some(store) = sink.pipeline.periods()
        && !files.overlaps.is_empty()
    {
        runtime.block_on(store.mark_overlaps(&files.overlaps))?;
        files.overlaps.clear();
    }
    Ok(())
}
