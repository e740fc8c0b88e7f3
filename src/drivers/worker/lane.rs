//! A thread that fills and commits a group's batches, for its share of the worker's partitions. To a store it
//! is a worker like any other. After a rebalance, an error or a checkpoint that is not the expected one it does
//! the same thing: drop the batches, read the checkpoints, start there.
//!
//! A pipeline that fails rests while the others go on, and those that are far behind get a second consumer.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::group::Group;
use super::progress::Progress;
use crate::app::App;
use crate::config::UsageError;
use crate::drivers::feed::{Feed, IDLE, MAX_AGE, Sink};
use crate::metrics::METRICS;
use crate::sources::kafka::{Cursor, DeadLetters, EarlyRecords};
use crate::status::sources;
use crate::stores::checkpoint::{Checkpoint, Checkpoints, Commit, Move};
use crate::stores::kafka::{Kafka, Partition};
use crate::stores::{StoreError, StoreResult};
use crate::util::lock;

/// No topic is deleted, created and refilled unnoticed within this time.
const LOOK_AROUND_EVERY: Duration = Duration::from_millis(250);
const COMPARE_EVERY: Duration = Duration::from_secs(1);
const RETRY_LETTERS_AFTER: Duration = Duration::from_secs(5);
const BACKOFF: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(1));
/// In offsets: a pipeline this far behind the foremost catches up apart from it.
const FAR_BEHIND: i64 = 20_000;

/// A pipeline, as this lane sees it.
struct Member {
    progress: Arc<Progress>,
    number: usize,
    /// After a failure: when to try again, and how long that wait was.
    retry: Option<(Instant, Duration)>,
    /// Partitions that stop before a record which could not be dead-lettered, until a time.
    blocked: HashMap<Partition, (i64, Instant)>,
    committed_at: Instant,
}

/// How a session's step ends, short of an error that concerns all of the lane's pipelines.
#[derive(PartialEq)]
enum Next {
    GoOn,
    Seek,
}

pub struct Lane {
    number: usize,
    app: Arc<App>,
    kafka: Kafka,
    group: Arc<Group>,
    letters: DeadLetters,
    early: Arc<EarlyRecords>,
    runtime: Handle,
    /// By name.
    members: HashMap<String, Member>,
    /// That of the foremost pipelines, and once it is needed that of the ones behind.
    feeds: Vec<Feed>,
    resting: Vec<Sink>,
    missing_topics: Vec<String>,
}

impl Member {
    fn is_due(&self) -> bool {
        self.retry.is_none_or(|(at, _)| at <= Instant::now())
    }

    /// Passes on only an error that must end the process.
    fn fails(&mut self, error: StoreError) -> StoreResult<Next> {
        if let StoreError::Fatal(_) = error {
            return Err(error);
        }
        // A hiccup that the first retry mends is no outage.
        if self.retry.is_some() {
            self.progress.lane_fails(self.number, error.to_string());
        }
        let wait = self.retry.map_or(BACKOFF.0, |(_, wait)| (wait * 2).min(BACKOFF.1));
        self.retry = Some((Instant::now() + wait, wait));
        Ok(Next::Seek)
    }

    fn works(&mut self) {
        self.retry = None;
        self.progress.lane_works(self.number);
    }

    fn commit(
        &mut self,
        sink: &mut Sink,
        lane: (&DeadLetters, &Handle, &App),
        stop: &CancellationToken,
    ) -> StoreResult<Next> {
        let ((dead_letters, runtime, app), now) = (lane, lane.2.calendar.now());
        // The step over a gap waits until it is known how far the loss may reach.
        let is_ready =
            |cursor: &Cursor| cursor.has_moved() && (cursor.new_gaps.is_empty() || cursor.lost_until(now).is_some());
        let moves: Vec<Move> = sink.cursors.iter().filter(|cursor| is_ready(cursor)).map(Cursor::step).collect();
        self.committed_at = Instant::now();
        if moves.is_empty() {
            return Ok(Next::GoOn);
        }
        let letters = sink.take_letters();
        let undelivered = dead_letters.send(&letters, runtime);
        for letter in undelivered.iter().rev() {
            self.blocked.insert(letter.partition.clone(), (letter.offset, Instant::now() + RETRY_LETTERS_AFTER));
            self.progress.partition_waits(&letter.partition, &letter.cause);
        }
        if !undelivered.is_empty() {
            return Ok(Next::Seek);
        }
        let gaps = sink.cursors.iter().filter(|cursor| !cursor.new_gaps.is_empty());
        if let Some(until) = gaps.filter_map(|cursor| cursor.lost_until(app.calendar.now())).max() {
            runtime.block_on(sink.projection.mark_gap(until))?;
        }
        loop {
            let timer = METRICS.commit_seconds.with_label_values(&[&sink.pipeline.name]).start_timer();
            let commit = runtime.block_on(sink.projection.commit(&moves))?;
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
        Ok(Next::GoOn)
    }

    /// Finds a store that has gone back in time, even while no record comes.
    fn compare(&mut self, sink: &mut Sink, runtime: &Handle) -> StoreResult<Next> {
        let stored = runtime.block_on(sink.projection.checkpoints())?;
        let differs =
            |cursor: &Cursor| stored.get(&cursor.partition.to_string()).map_or("", String::as_str) != cursor.stored;
        let may_retry_letters = self.blocked.values().any(|(_, until)| *until <= Instant::now());
        if sink.cursors.iter().any(differs) || may_retry_letters || !self.progress.losses.is_unchanged(&stored) {
            return Ok(Next::Seek);
        }
        if sink.cursors.iter().all(|cursor| cursor.committed_next() >= cursor.bounds.1.min(cursor.limit)) {
            self.works();
        }
        self.progress.publish(&sink.cursors);
        Ok(Next::GoOn)
    }
}

impl Lane {
    pub fn new(
        number: usize,
        app: &Arc<App>,
        kafka: &Kafka,
        group: &Arc<Group>,
        (letters, early): (&DeadLetters, &Arc<EarlyRecords>),
    ) -> Result<Self, UsageError> {
        let member = |progress: &Arc<Progress>| {
            let member = Member {
                progress: progress.clone(),
                number,
                retry: None,
                blocked: HashMap::new(),
                committed_at: Instant::now(),
            };
            (progress.pipeline.name.clone(), member)
        };
        Ok(Self {
            number,
            app: app.clone(),
            kafka: kafka.clone(),
            group: group.clone(),
            letters: letters.clone(),
            early: early.clone(),
            runtime: Handle::current(),
            members: group.members.iter().map(member).collect(),
            feeds: vec![Feed::new(app, kafka, group.first(), early)?],
            resting: group
                .members
                .iter()
                .map(|member| Sink::new(&member.pipeline, member.pipeline.projection()))
                .collect(),
            missing_topics: Vec::new(),
        })
    }

    pub fn run(mut self, stop: &CancellationToken) -> StoreResult<()> {
        while !stop.is_cancelled() {
            if let Err(error) = self.session(stop) {
                self.members.values_mut().try_for_each(|member| member.fails(error.clone()).map(drop))?;
            }
        }
        for sink in self.feeds.iter_mut().flat_map(|feed| &mut feed.sinks) {
            self.runtime.block_on(sink.projection.finish()).ok();
        }
        Ok(())
    }

    /// Reads from the stored checkpoints for as long as all stays as expected.
    fn session(&mut self, stop: &CancellationToken) -> StoreResult<()> {
        let assignment = lock(&self.group.assignment).clone();
        self.seek(&assignment)?;
        let (mut looked, mut compared, mut idle) = (Instant::now(), Instant::now(), IDLE);
        while !stop.is_cancelled() {
            let look_around = looked.elapsed() >= LOOK_AROUND_EVERY;
            let (compare, mut read) = (look_around && compared.elapsed() >= COMPARE_EVERY, 0);
            for feed in self.feeds.iter_mut().filter(|feed| !feed.sinks.is_empty()) {
                read += feed.fill(idle)?;
                if look_around {
                    feed.pass_holes()?;
                    if feed.current_topics()? != feed.topics {
                        return Ok(());
                    }
                }
                if compare {
                    // An unreachable Redis is reported by others.
                    self.runtime.block_on(sources::note(&self.app.status, feed.named_sources())).ok();
                }
                let is_draining = feed.sinks.iter().any(Sink::is_full);
                for sink in &mut feed.sinks {
                    let Some(member) = self.members.get_mut(&sink.pipeline.name) else { continue };
                    let mut step = || {
                        let is_due = !is_draining || sink.is_full() || member.committed_at.elapsed() >= MAX_AGE;
                        if is_due && member.commit(sink, (&self.letters, &self.runtime, &self.app), stop)? == Next::Seek
                        {
                            return Ok(Next::Seek);
                        }
                        if look_around {
                            self.runtime.block_on(sink.projection.tick())?;
                        }
                        if compare { member.compare(sink, &self.runtime) } else { Ok(Next::GoOn) }
                    };
                    if step().or_else(|error| member.fails(error))? == Next::Seek {
                        return Ok(());
                    }
                }
            }
            // With two feeds, neither waits while the other has records.
            let active = self.feeds.iter().filter(|feed| !feed.sinks.is_empty()).count();
            idle = if active > 1 && read > 0 { Duration::ZERO } else { IDLE / active.max(1) as u32 };
            if active == 0 {
                std::thread::sleep(BACKOFF.0 / 2);
            }
            (looked, compared) =
                (if look_around { Instant::now() } else { looked }, if compare { Instant::now() } else { compared });
            if *lock(&self.group.assignment) != assignment || self.may_rejoin()? || (compare && self.has_caught_up()) {
                return Ok(());
            }
        }
        Ok(())
    }

    /// Whether a resting pipeline's store works again.
    fn may_rejoin(&mut self) -> StoreResult<bool> {
        for sink in &mut self.resting {
            if let Some(member) = self.members.get_mut(&sink.pipeline.name).filter(|member| member.is_due()) {
                match self.runtime.block_on(sink.projection.open()) {
                    Ok(()) => return Ok(true),
                    Err(error) => member.fails(error).map(drop)?,
                }
            }
        }
        Ok(false)
    }

    fn has_caught_up(&self) -> bool {
        let foremost = |feed: &Feed| {
            feed.sinks.iter().map(|sink| sink.cursors.iter().map(|cursor| cursor.at.next).sum::<i64>()).max()
        };
        match &self.feeds[..] {
            [front, behind] => {
                foremost(front).zip(foremost(behind)).is_some_and(|(front, behind)| front - behind < FAR_BEHIND / 4)
            }
            _ => false,
        }
    }

    fn seek(&mut self, assignment: &[Partition]) -> StoreResult<()> {
        self.resting.extend(self.feeds.iter_mut().flat_map(Feed::reset));
        let own = Vec::from_iter(assignment.iter().skip(self.number).step_by(self.group.first().lanes).cloned());
        let mut opened: Vec<(String, Checkpoints, i64)> = Vec::new();
        for sink in &mut self.resting {
            let Some(member) = self.members.get_mut(&sink.pipeline.name).filter(|member| member.is_due()) else {
                continue;
            };
            member.blocked.retain(|partition, (_, until)| *until > Instant::now() && own.contains(partition));
            lock(&member.progress.waiting).retain(|partition, _| assignment.contains(partition));
            let mut open = || {
                let stored = self.runtime.block_on(member.progress.losses.open(sink.projection.as_mut()))?;
                let positions = own
                    .iter()
                    .map(|partition| Checkpoint::decode(stored.get(&partition.to_string())).map(|at| at.next));
                Ok((sink.pipeline.name.clone(), positions.sum::<StoreResult<i64>>()?, stored))
            };
            match open() {
                Ok((name, position, stored)) => opened.push((name, stored, position)),
                Err(error) => member.fails(error).map(drop)?,
            }
        }
        let (foremost, mut stored) =
            (opened.iter().map(|(.., position)| *position).max().unwrap_or(0), [Vec::new(), Vec::new()]);
        for (name, checkpoints, position) in opened {
            let feed = usize::from(foremost - position > FAR_BEHIND);
            if feed == self.feeds.len() {
                self.feeds.push(Feed::new(&self.app, &self.kafka, self.group.first(), &self.early)?);
            }
            self.feeds[feed].sinks.extend(self.resting.extract_if(.., |sink| sink.pipeline.name == name));
            stored[feed].push(checkpoints);
        }
        for (feed, stored) in self.feeds.iter_mut().zip(stored).filter(|(feed, _)| !feed.sinks.is_empty()) {
            feed.place(&own, &stored)?;
            for sink in &mut feed.sinks {
                let Some(member) = self.members.get(&sink.pipeline.name) else { continue };
                for cursor in &mut sink.cursors {
                    cursor.limit = member.blocked.get(&cursor.partition).map_or(i64::MAX, |(offset, _)| *offset);
                }
                member.progress.publish(&sink.cursors);
            }
            let missing = feed.missing_topics();
            for topic in missing.iter().filter(|topic| self.number == 0 && !self.missing_topics.contains(topic)) {
                tracing::warn!("{}: the topic {topic} does not exist; waiting for it", self.group.first().group);
            }
            self.missing_topics = missing;
            feed.fetch()?;
        }
        Ok(())
    }
}
