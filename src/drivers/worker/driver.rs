//! Fills and commits one projection's batches. After a rebalance, an error or a checkpoint that is not
//! the expected one it does the same thing: drop the batch, read the checkpoints, start there.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::Message;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::cursor::Cursor;
use super::dead_letters::DeadLetters;
use super::feed::Feed;
use super::member::Shared;
use crate::metrics::METRICS;
use crate::pipeline::Projection;
use crate::stores::checkpoint::{Commit, GapCause, Move};
use crate::stores::kafka::Partition;
use crate::stores::{StoreError, StoreResult, lock};

/// No topic is deleted, created and refilled unnoticed within this time.
const LOOK_AROUND_EVERY: Duration = Duration::from_millis(250);
const COMPARE_EVERY: Duration = Duration::from_secs(1);
const RETRY_LETTERS_AFTER: Duration = Duration::from_secs(5);
const REPORT_REJECTS_EVERY: Duration = Duration::from_secs(10);
const BACKOFF: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(1));

/// One of `of` drivers that share out a worker's partitions. To the store it is a worker like any other.
#[derive(Clone, Copy)]
pub struct Lane {
    pub number: usize,
    pub of: usize,
}

pub struct Driver {
    lane: Lane,
    projection: Box<dyn Projection>,
    feed: Feed,
    letters: DeadLetters,
    shared: Arc<Shared>,
    runtime: Handle,
    /// Partitions that stop before a record which could not be dead-lettered, until a time.
    blocked: HashMap<Partition, (i64, Instant)>,
    missing_topics: Vec<String>,
    rejects_reported: Option<Instant>,
}

impl Driver {
    pub fn new(
        lane: Lane,
        projection: Box<dyn Projection>,
        feed: Feed,
        letters: DeadLetters,
        shared: Arc<Shared>,
    ) -> Self {
        let (blocked, missing_topics, rejects_reported) = Default::default();
        Self {
            lane,
            projection,
            feed,
            letters,
            shared,
            runtime: Handle::current(),
            blocked,
            missing_topics,
            rejects_reported,
        }
    }

    pub fn run(mut self, stop: &CancellationToken) -> StoreResult<()> {
        let (mut backoff, mut failed_before) = (BACKOFF.0, false);
        while !stop.is_cancelled() {
            let started = Instant::now();
            match self.session(stop) {
                Ok(()) => failed_before = false,
                Err(StoreError::Transient(cause)) => {
                    // A hiccup that the first retry mends is no outage.
                    if failed_before {
                        self.shared.lane_fails(self.lane.number, cause);
                    }
                    self.feed.reset().ok();
                    backoff = if started.elapsed() > 10 * BACKOFF.1 { BACKOFF.0 } else { (backoff * 2).min(BACKOFF.1) };
                    failed_before = true;
                    self.runtime.block_on(stop.run_until_cancelled(tokio::time::sleep(backoff)));
                }
                Err(fatal) => return Err(fatal),
            }
        }
        Ok(())
    }

    /// Reads from the stored checkpoints for as long as all stays as expected.
    fn session(&mut self, stop: &CancellationToken) -> StoreResult<()> {
        let assignment = lock(&self.shared.assignment).clone();
        self.seek(&assignment)?;
        let (mut looked, mut compared) = (Instant::now(), Instant::now());
        while !stop.is_cancelled() {
            self.feed.fill(self.projection.as_mut())?;
            let look_around = looked.elapsed() >= LOOK_AROUND_EVERY;
            if look_around {
                looked = Instant::now();
                self.feed.pass_holes()?;
                if self.feed.current_topics()? != self.feed.topics {
                    return Ok(());
                }
            }
            if !self.commit(stop)? || *lock(&self.shared.assignment) != assignment {
                return Ok(());
            }
            if look_around {
                self.runtime.block_on(self.projection.tick())?;
            }
            if compared.elapsed() >= COMPARE_EVERY {
                compared = Instant::now();
                let stored = self.runtime.block_on(self.projection.checkpoints())?;
                let differs = |partition: &Partition, ours: &str| {
                    stored.get(&partition.to_string()).map_or("", String::as_str) != ours
                };
                if self.feed.cursors.iter().any(|cursor| differs(&cursor.partition, &cursor.stored))
                    || self.blocked.values().any(|(_, until)| *until <= compared)
                {
                    return Ok(());
                }
                if self.feed.cursors.iter().all(|cursor| cursor.at.next >= cursor.bounds.1.min(cursor.limit)) {
                    self.shared.lane_works(self.lane.number);
                }
                self.correct_reports();
            }
        }
        Ok(())
    }

    fn seek(&mut self, assignment: &[Partition]) -> StoreResult<()> {
        self.projection.clear();
        self.feed.reset()?;
        let stored = self.runtime.block_on(self.projection.checkpoints())?;
        let own: Vec<Partition> = assignment.iter().skip(self.lane.number).step_by(self.lane.of).cloned().collect();
        self.feed.place(&own, &stored)?;
        self.blocked.retain(|partition, (_, until)| *until > Instant::now() && own.contains(partition));
        lock(&self.shared.waiting).retain(|partition, _| assignment.contains(partition));
        for cursor in &mut self.feed.cursors {
            cursor.limit = self.blocked.get(&cursor.partition).map_or(i64::MAX, |(offset, _)| *offset);
        }
        self.publish_positions();
        let missing = self.feed.missing_topics();
        for topic in missing.iter().filter(|topic| self.lane.number == 0 && !self.missing_topics.contains(topic)) {
            tracing::warn!("{}: the topic {topic} does not exist; waiting for it", self.shared.stream.name());
        }
        self.missing_topics = missing;
        self.feed.fetch()
    }

    /// `false`: the batch has to be dropped.
    fn commit(&mut self, stop: &CancellationToken) -> StoreResult<bool> {
        let moves: Vec<Move> = self.feed.cursors.iter().filter_map(|cursor| cursor.step()).collect();
        if moves.is_empty() {
            return Ok(true);
        }
        if !self.send_letters() {
            return Ok(false);
        }
        loop {
            let timer = METRICS.commit_seconds.with_label_values(&[self.shared.stream.name()]).start_timer();
            let commit = self.runtime.block_on(self.projection.commit(&moves))?;
            drop(timer);
            match commit {
                Commit::Done => break,
                Commit::Held if !stop.is_cancelled() => std::thread::sleep(BACKOFF.0),
                Commit::Held | Commit::Moved => return Ok(false),
            }
        }
        self.report_commit();
        Ok(true)
    }

    fn send_letters(&mut self) -> bool {
        let undelivered = self.letters.send(&self.feed.letters, &self.runtime);
        for letter in undelivered.iter().rev() {
            self.blocked.insert(letter.partition.clone(), (letter.offset, Instant::now() + RETRY_LETTERS_AFTER));
            if lock(&self.shared.waiting).insert(letter.partition.clone(), letter.cause.clone()).is_none() {
                tracing::warn!("{}: {} has stopped: {}", self.shared.stream.name(), letter.partition, letter.cause);
            }
        }
        undelivered.is_empty()
    }

    fn report_commit(&mut self) {
        let name = self.shared.stream.name();
        self.shared.lane_works(self.lane.number);
        for cursor in &mut self.feed.cursors {
            let partition = &cursor.partition;
            if cursor.limit == i64::MAX
                && cursor.step().is_some()
                && lock(&self.shared.waiting).remove(partition).is_some()
            {
                tracing::info!("{name}: {partition} is working again");
            }
            for gap in cursor.new_gaps.drain(..) {
                METRICS.gaps.with_label_values(&[name]).inc();
                let (from, to) = (gap.from, gap.to);
                match gap.cause {
                    GapCause::Retention => {
                        tracing::warn!(
                            "{name}: gap in {partition}: Kafka deleted offsets {from} to {} before they were counted",
                            to - 1
                        );
                    }
                    GapCause::LogChanged => tracing::warn!(
                        "{name}: gap in {partition}: the topic was recreated or truncated after offset {from}; \
                        going on with the first record that is newer than the last one counted"
                    ),
                }
            }
            cursor.mark_committed();
        }
        for (outcome, count) in std::mem::take(&mut self.feed.counts).by_name() {
            METRICS.records.with_label_values(&[name, outcome]).inc_by(count);
        }
        let letters = std::mem::take(&mut self.feed.letters);
        if let Some(first) =
            letters.first().filter(|_| self.rejects_reported.is_none_or(|at| at.elapsed() >= REPORT_REJECTS_EVERY))
        {
            self.rejects_reported = Some(Instant::now());
            let (topic, partition, offset) = (first.record.topic(), first.record.partition(), first.record.offset());
            tracing::warn!(
                "{name}: rejected {} from {topic}:{partition} at offset {offset} on; `tallyd dead-letters` says why",
                letters.len()
            );
        }
        self.publish_positions();
    }

    /// The lane that had a partition before a rebalance may have reported on it late.
    fn correct_reports(&self) {
        self.publish_positions();
        let is_read = |cursor: &&Cursor| cursor.limit == i64::MAX && cursor.at.next >= cursor.bounds.1;
        for cursor in self.feed.cursors.iter().filter(is_read) {
            lock(&self.shared.waiting).remove(&cursor.partition);
        }
    }

    fn publish_positions(&self) {
        let positions = self.feed.cursors.iter().map(|cursor| (cursor.partition.clone(), cursor.at.next));
        lock(&self.shared.positions).extend(positions);
    }
}
