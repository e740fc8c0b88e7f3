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

use super::committer::{BACKOFF, Committer, Next, watch_files};
use super::group::Group;
use super::progress::Progress;
use crate::app::App;
use crate::config::UsageError;
use crate::drivers::feed::{Feed, IDLE, MAX_AGE};
use crate::drivers::resends::Resends;
use crate::drivers::sink::Sink;
use crate::sources::kafka::{Cursor, DeadLetters, RejectionLog};
use crate::status::sources;
use crate::stores::StoreResult;
use crate::stores::checkpoint::{Checkpoint, Checkpoints};
use crate::stores::kafka::{Kafka, Partition};
use crate::util::lock;

/// No topic is deleted, created and refilled unnoticed within this time.
const LOOK_AROUND_EVERY: Duration = Duration::from_millis(250);
const COMPARE_EVERY: Duration = Duration::from_secs(1);
const STORE: &str =
    "its store, which may be locked, slow, migrating or held by a rebuild, or for the dead-letter topic";
/// In offsets: a pipeline this far behind the foremost catches up apart from it.
const FAR_BEHIND: i64 = 20_000;

pub struct Lane {
    number: usize,
    app: Arc<App>,
    kafka: Kafka,
    group: Arc<Group>,
    letters: DeadLetters,
    rejection_log: Arc<RejectionLog>,
    runtime: Handle,
    /// By name.
    members: HashMap<String, Committer>,
    /// That of the foremost pipelines, and once it is needed that of the ones behind.
    feeds: Vec<Feed>,
    resting: Vec<Sink>,
    missing_topics: Vec<String>,
}

impl Lane {
    pub fn new(
        number: usize,
        app: &Arc<App>,
        kafka: &Kafka,
        group: &Arc<Group>,
        (letters, rejection_log): (&DeadLetters, &Arc<RejectionLog>),
    ) -> Result<Self, UsageError> {
        let member = |progress: &Arc<Progress>| (progress.pipeline.name.clone(), Committer::new(progress, number));
        let sink = |progress: &Arc<Progress>| {
            let pipeline = &progress.pipeline;
            let resends = Resends::new(&pipeline.name, kafka.namespace(), pipeline.shelves(), &Handle::current());
            Sink::new(pipeline, pipeline.projection(), resends)
        };
        Ok(Self {
            number,
            app: app.clone(),
            kafka: kafka.clone(),
            group: group.clone(),
            letters: letters.clone(),
            rejection_log: rejection_log.clone(),
            runtime: Handle::current(),
            members: group.members.iter().map(member).collect(),
            feeds: vec![Feed::new(app, kafka, group.first(), rejection_log)?],
            resting: group.members.iter().map(sink).collect(),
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
        let mut looked = Instant::now();
        let mut compared = Instant::now();
        let mut idle = IDLE;
        while !stop.is_cancelled() {
            let look_around = looked.elapsed() >= LOOK_AROUND_EVERY;
            let compare = look_around && compared.elapsed() >= COMPARE_EVERY;
            let mut read = 0;
            for feed in self.feeds.iter_mut().filter(|feed| !feed.sinks.is_empty()) {
                self.group.step(self.number, "Kafka");
                let filled = feed.fill(idle)?;
                read += filled;
                if look_around {
                    feed.pass_holes()?;
                    if feed.current_topics()? != feed.topics {
                        return Ok(());
                    }
                }
                self.group.step(self.number, STORE);
                if compare {
                    // An unreachable Redis is reported by others.
                    self.runtime.block_on(sources::note(&self.app.status, feed.named_sources())).ok();
                }
                let is_draining = !feed.has_run_dry;
                for sink in &mut feed.sinks {
                    let Some(member) = self.members.get_mut(&sink.pipeline.name) else { continue };
                    let mut step = || {
                        let is_due = !is_draining || sink.is_full() || member.committed_at.elapsed() >= MAX_AGE;
                        if is_due && member.commit(sink, (&self.letters, &self.runtime, &self.app), stop)? == Next::Seek
                        {
                            return Ok(Next::Seek);
                        }
                        if feed.has_run_dry && (filled == 0 || !sink.cursors.iter().any(Cursor::has_backlog)) {
                            sink.projection.has_caught_up();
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
                self.group.step(self.number, STORE);
                std::thread::sleep(BACKOFF.0 / 2);
            }
            looked = if look_around { Instant::now() } else { looked };
            compared = if compare { Instant::now() } else { compared };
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
        self.group.step(self.number, STORE);
        let mut opened: Vec<(String, Checkpoints, i64)> = Vec::new();
        for sink in &mut self.resting {
            let Some(member) = self.members.get_mut(&sink.pipeline.name).filter(|member| member.is_due()) else {
                continue;
            };
            member.blocked.retain(|partition, (_, until)| *until > Instant::now() && own.contains(partition));
            lock(&member.progress.waiting).retain(|partition, _| assignment.contains(partition));
            let mut open = || {
                let stored = self.runtime.block_on(member.progress.losses.open(sink.projection.as_mut()))?;
                watch_files(sink, &stored, &self.runtime)?;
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
        let foremost = opened.iter().map(|(.., position)| *position).max().unwrap_or(0);
        let mut stored = [Vec::new(), Vec::new()];
        for (name, checkpoints, position) in opened {
            let feed = usize::from(foremost - position > FAR_BEHIND);
            if feed == self.feeds.len() {
                self.feeds.push(Feed::new(&self.app, &self.kafka, self.group.first(), &self.rejection_log)?);
            }
            self.feeds[feed].sinks.extend(self.resting.extract_if(.., |sink| sink.pipeline.name == name));
            stored[feed].push(checkpoints);
        }
        for (feed, stored) in self.feeds.iter_mut().zip(stored).filter(|(feed, _)| !feed.sinks.is_empty()) {
            self.group.step(self.number, "Kafka");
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
