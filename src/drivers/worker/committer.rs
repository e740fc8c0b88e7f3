//! Commits one pipeline's batches for a lane, and knows when to try again after a failure.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::progress::Progress;
use crate::app::App;
use crate::drivers::sink::Sink;
use crate::metrics::METRICS;
use crate::pipeline::fed_files::Stamp;
use crate::sources::kafka::{Cursor, DeadLetters, Obstacle};
use crate::stores::checkpoint::{Checkpoints, Commit, CompareAndSet};
use crate::stores::kafka::Partition;
use crate::stores::{StoreError, StoreResult};

const RETRY_LETTERS_AFTER: Duration = Duration::from_secs(5);
const RETRY_SCHEMAS_AFTER: Duration = Duration::from_secs(1);
pub const BACKOFF: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(1));

/// A pipeline, as one lane sees it.
pub struct Committer {
    pub progress: Arc<Progress>,
    number: usize,
    /// After a failure: when to try again, and how long that wait was.
    retry: Option<(Instant, Duration)>,
    /// Partitions that stop before an obstacle, until a time.
    pub blocked: HashMap<Partition, (i64, Instant)>,
    pub committed_at: Instant,
}

/// How a session's step ends, short of an error that concerns all of the lane's pipelines.
#[derive(PartialEq)]
pub enum Next {
    GoOn,
    Seek,
}

impl Committer {
    pub fn new(progress: &Arc<Progress>, number: usize) -> Self {
        Self { progress: progress.clone(), number, retry: None, blocked: HashMap::new(), committed_at: Instant::now() }
    }

    pub fn is_due(&self) -> bool {
        self.retry.is_none_or(|(at, _)| at <= Instant::now())
    }

    /// Passes on only an error that must end the process.
    pub fn fails(&mut self, error: StoreError) -> StoreResult<Next> {
        if let StoreError::Fatal(_) = error {
            return Err(error);
        }
        // A hiccup that the first retry mends is no outage.
        if self.retry.is_some() {
            self.progress.lane_fails(self.number, self.explain(&error));
        }
        let wait = self.retry.map_or(BACKOFF.0, |(_, wait)| (wait * 2).min(BACKOFF.1));
        self.retry = Some((Instant::now() + wait, wait));
        Ok(Next::Seek)
    }

    fn explain(&self, error: &StoreError) -> String {
        let StoreError::Damaged(cause) = error else { return error.to_string() };
        let command = Handle::current().block_on(self.progress.pipeline.rebuild_command(&[]));
        format!("{cause}; count again with `{command}`")
    }

    fn block(&mut self, Obstacle { partition, offset, cause }: &Obstacle, wait: Duration) {
        self.blocked.insert(partition.clone(), (*offset, Instant::now() + wait));
        self.progress.partition_waits(partition, cause);
    }

    fn works(&mut self) {
        self.retry = None;
        self.progress.lane_works(self.number);
    }

    pub fn commit(
        &mut self,
        sink: &mut Sink,
        lane: (&DeadLetters, &Handle, &App),
        stop: &CancellationToken,
    ) -> StoreResult<Next> {
        let (dead_letters, runtime, app) = lane;
        let now = lane.2.calendar.now();
        sink.unavailable.drain(..).for_each(|record| self.block(&record, RETRY_SCHEMAS_AFTER));
        // The step over a gap waits until it is known how far the loss may reach.
        let is_ready =
            |cursor: &Cursor| cursor.has_moved() && (cursor.new_gaps.is_empty() || cursor.lost_until(now).is_some());
        let mut updates: Vec<CompareAndSet> =
            sink.cursors.iter().filter(|cursor| is_ready(cursor)).map(Cursor::step).collect();
        self.committed_at = Instant::now();
        if updates.is_empty() {
            return Ok(Next::GoOn);
        }
        let letters = sink.take_letters();
        let undelivered = dead_letters.send(&letters, runtime);
        undelivered.iter().rev().for_each(|letter| self.block(letter, RETRY_LETTERS_AFTER));
        if !undelivered.is_empty() {
            return Ok(Next::Seek);
        }
        let gaps = sink.cursors.iter().filter(|cursor| !cursor.new_gaps.is_empty());
        if let Some(until) = gaps.filter_map(|cursor| cursor.lost_until(app.calendar.now())).max() {
            runtime.block_on(sink.projection.mark_gap(until))?;
        }
        store_overlaps(sink, runtime)?;
        updates.extend(sink.resends.updates());
        loop {
            let timer = METRICS.commit_seconds.with_label_values(&[&sink.pipeline.name]).start_timer();
            let commit = runtime.block_on(sink.projection.commit(&updates))?;
            drop(timer);
            match commit {
                Commit::Done => break,
                Commit::Held if !stop.is_cancelled() => std::thread::sleep(BACKOFF.0),
                Commit::Held | Commit::Conflict => return Ok(Next::Seek),
            }
        }
        self.works();
        sink.cursors.iter_mut().filter(|cursor| is_ready(cursor)).for_each(|cursor| self.progress.report_step(cursor));
        self.progress.report_batch(sink, &letters);
        sink.resends.clear();
        while sink.resends.is_sweep_due() {
            let stored = runtime.block_on(sink.projection.checkpoints())?;
            let deletions = sink.resends.sweep(&stored, &sink.cursors)?;
            // If another lane was first, the next round finds what is left.
            runtime.block_on(sink.projection.commit(&deletions))?;
        }
        Ok(Next::GoOn)
    }

    /// Finds a store that has gone back in time, even while no record comes.
    pub fn compare(&mut self, sink: &mut Sink, runtime: &Handle) -> StoreResult<Next> {
        let stored = runtime.block_on(sink.projection.checkpoints())?;
        let differs =
            |cursor: &Cursor| stored.get(&cursor.partition.to_string()).map_or("", String::as_str) != cursor.stored;
        let may_retry = self.blocked.values().any(|(_, until)| *until <= Instant::now());
        if sink.cursors.iter().any(differs) || may_retry || !self.progress.losses.is_unchanged(&stored) {
            return Ok(Next::Seek);
        }
        if let Some(store) = sink.pipeline.periods() {
            runtime.block_on(store.verify_eviction_policy())?;
        }
        watch_files(sink, &stored, runtime)?;
        if sink.cursors.iter().all(|cursor| cursor.committed_next() >= cursor.bounds.1.min(cursor.limit)) {
            self.works();
        }
        self.progress.publish(&sink.cursors);
        Ok(Next::GoOn)
    }
}

/// Reads the store's files again if `stored` says that they have changed.
pub fn watch_files(sink: &mut Sink, stored: &Checkpoints, runtime: &Handle) -> StoreResult<()> {
    let Some(files) = &mut sink.files else { return Ok(()) };
    let stamp = Stamp::of(stored);
    if files.stamp != stamp {
        files.watch(&runtime.block_on(sink.pipeline.fed_files())?, stamp);
    }
    files.mark_checked();
    store_overlaps(sink, runtime)
}

/// Comes before the commit of the records that overlap.
fn store_overlaps(sink: &mut Sink, runtime: &Handle) -> StoreResult<()> {
    if let Some((files, store)) = sink.files.as_mut().zip(sink.pipeline.periods())
        && !files.overlaps.is_empty()
    {
        runtime.block_on(store.mark_overlaps(&files.overlaps))?;
        files.overlaps.clear();
    }
    Ok(())
}
