//! A thread that fills and commits a group's batches, for its share of the worker's partitions. To a store, a lane is
//! a worker like any other. After a rebalance, an error or an unexpected checkpoint, a lane always does the same: it
//! drops its batches, reads the checkpoints, and starts there.
//!
//! A pipeline that fails rests while the others go on. Pipelines that are far behind get a second consumer.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::committer::{CommitContext, Committer, MIN_BACKOFF, Next, watch_files};
use super::group::Group;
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

/// No topic can be deleted, created and refilled unnoticed within this time.
const LOOK_AROUND_EVERY: Duration = Duration::from_millis(250);
const COMPARE_EVERY: Duration = Duration::from_secs(1);

// What a stalled lane is reported to wait for.
const KAFKA: &str = "Kafka";
const STORE: &str =
    "its store, which may be locked, slow, migrating or held by a rebuild, or for the dead-letter topic";

/// A pipeline that lags the foremost by more offsets than this catches up on a feed of its own.
const FAR_BEHIND: i64 = 20_000;
/// The two feeds become one again when they are fewer offsets apart than this.
const CLOSE_BEHIND: i64 = FAR_BEHIND / 4;

// Indexes into `Lane::feeds`.
const FRONT_FEED: usize = 0;
const LAGGING_FEED: usize = 1;

pub struct Lane {
    number: usize,
    app: Arc<App>,
    kafka: Kafka,
    group: Arc<Group>,
    dead_letters: DeadLetters,
    rejection_log: Arc<RejectionLog>,
    runtime: Handle,
    /// By the pipeline's name.
    committers: HashMap<String, Committer>,
    /// The front feed serves the foremost pipelines. The lagging feed is made when a pipeline first falls far behind.
    feeds: Vec<Feed>,
    /// The sinks that are in no feed.
    resting: Vec<Sink>,
    missing_topics: Vec<String>,
}

/// The periodic work that is due in one round of a session.
#[derive(Clone, Copy)]
struct Chores {
    /// Check the topics, and let the projections do the work that no batch waits for.
    is_look_around_due: bool,
    /// Compare the cursors with the stored checkpoints.
    is_comparison_due: bool,
}

/// How a feed's last fill ended.
#[derive(Clone, Copy)]
struct Fill {
    records: u64,
    has_run_dry: bool,
}

/// A pipeline whose store has just been opened.
struct Opened {
    name: String,
    checkpoints: Checkpoints,
    /// The sum of its offsets in the lane's partitions.
    position: i64,
}

impl Lane {
    pub fn new(
        number: usize,
        app: &Arc<App>,
        kafka: &Kafka,
        group: &Arc<Group>,
        dead_letters: &DeadLetters,
        rejection_log: &Arc<RejectionLog>,
    ) -> Result<Self, UsageError> {
        debug_assert!(number < group.first().lanes, "a lane is one of its group's lanes");
        let runtime = Handle::current();
        let front_feed = Feed::new(app, kafka, group.first(), rejection_log)?;

        let mut committers = HashMap::new();
        let mut resting = Vec::new();
        for progress in &group.members {
            let pipeline = &progress.pipeline;
            let resends = Resends::new(&pipeline.name, kafka.namespace(), pipeline.shelves(), &runtime);
            committers.insert(pipeline.name.clone(), Committer::new(progress, number));
            resting.push(Sink::new(pipeline, pipeline.projection(), resends));
        }

        Ok(Self {
            number,
            app: app.clone(),
            kafka: kafka.clone(),
            group: group.clone(),
            dead_letters: dead_letters.clone(),
            rejection_log: rejection_log.clone(),
            runtime,
            committers,
            feeds: vec![front_feed],
            resting,
            missing_topics: Vec::new(),
        })
    }

    pub fn run(mut self, stop: &CancellationToken) -> StoreResult<()> {
        while !stop.is_cancelled() {
            // An error that ends a session concerns all of the lane's pipelines.
            if let Err(error) = self.session(stop) {
                for committer in self.committers.values_mut() {
                    committer.note_failure(error.clone())?;
                }
            }
        }

        for sink in self.feeds.iter_mut().flat_map(|feed| &mut feed.sinks) {
            self.runtime.block_on(sink.projection.finish()).ok();
        }
        Ok(())
    }

    /// Reads on from the stored checkpoints, and returns when the lane has to seek again.
    fn session(&mut self, stop: &CancellationToken) -> StoreResult<()> {
        let assignment = lock(&self.group.assignment).clone();
        self.seek(&assignment)?;

        let mut looked_around_at = Instant::now();
        let mut compared_at = Instant::now();
        let mut idle = IDLE;
        while !stop.is_cancelled() {
            let is_look_around_due = looked_around_at.elapsed() >= LOOK_AROUND_EVERY;
            let is_comparison_due = is_look_around_due && compared_at.elapsed() >= COMPARE_EVERY;
            let chores = Chores { is_look_around_due, is_comparison_due };

            let mut records_read = 0;
            for feed_index in 0..self.feeds.len() {
                if self.feeds[feed_index].sinks.is_empty() {
                    continue;
                }
                let fill = self.fill(feed_index, idle)?;
                records_read += fill.records;
                if is_look_around_due && self.look_around(feed_index)? == Next::Seek {
                    return Ok(());
                }
                if self.serve_sinks(feed_index, fill, chores, stop)? == Next::Seek {
                    return Ok(());
                }
            }
            idle = self.pace(records_read);

            if is_look_around_due {
                looked_around_at = Instant::now();
            }
            if is_comparison_due {
                compared_at = Instant::now();
            }

            let is_reassigned = *lock(&self.group.assignment) != assignment;
            if is_reassigned || self.may_rejoin()? || (is_comparison_due && self.has_lagging_feed_caught_up()) {
                return Ok(());
            }
        }
        Ok(())
    }

    fn fill(&mut self, feed_index: usize, idle: Duration) -> StoreResult<Fill> {
        self.group.note_wait(self.number, KAFKA);
        let feed = &mut self.feeds[feed_index];
        let records = feed.fill(idle)?;
        Ok(Fill { records, has_run_dry: feed.has_run_dry })
    }

    /// Passes the offsets that hold no record, and asks for a seek if the topics have changed.
    fn look_around(&mut self, feed_index: usize) -> StoreResult<Next> {
        let feed = &mut self.feeds[feed_index];
        feed.pass_holes()?;
        if feed.current_topics()? == feed.topics { Ok(Next::GoOn) } else { Ok(Next::Seek) }
    }

    /// Does the work in the stores that follows a fill. An error of one store counts against its pipeline alone.
    fn serve_sinks(
        &mut self,
        feed_index: usize,
        fill: Fill,
        chores: Chores,
        stop: &CancellationToken,
    ) -> StoreResult<Next> {
        self.group.note_wait(self.number, STORE);
        let feed = &mut self.feeds[feed_index];
        if chores.is_comparison_due {
            // An unreachable Redis is reported elsewhere.
            self.runtime.block_on(sources::note(&self.app.status, feed.named_sources())).ok();
        }

        let context = CommitContext {
            dead_letters: &self.dead_letters,
            runtime: &self.runtime,
            calendar: &self.app.calendar,
            stop,
        };
        for sink in &mut feed.sinks {
            let Some(committer) = self.committers.get_mut(&sink.pipeline.name) else { continue };
            match serve_sink(sink, committer, fill, chores, &context) {
                Ok(Next::GoOn) => {}
                Ok(Next::Seek) => return Ok(Next::Seek),
                Err(error) => {
                    committer.note_failure(error)?;
                    return Ok(Next::Seek);
                }
            }
        }
        Ok(Next::GoOn)
    }

    /// Returns how long each feed may wait for a record in the next round. Sleeps if all pipelines are resting.
    fn pace(&self, records_read: u64) -> Duration {
        let active_feeds = self.feeds.iter().filter(|feed| !feed.sinks.is_empty()).count();
        if active_feeds == 0 {
            self.group.note_wait(self.number, STORE);
            std::thread::sleep(MIN_BACKOFF / 2);
            return IDLE;
        }

        // With two feeds, neither waits while the other has records.
        if active_feeds > 1 && records_read > 0 {
            return Duration::ZERO;
        }
        IDLE / active_feeds as u32
    }

    /// Whether a resting pipeline's store works again.
    fn may_rejoin(&mut self) -> StoreResult<bool> {
        for sink in &mut self.resting {
            let Some(committer) = self.committers.get_mut(&sink.pipeline.name) else { continue };
            if committer.is_backing_off() {
                continue;
            }
            match self.runtime.block_on(sink.projection.open()) {
                Ok(()) => return Ok(true),
                Err(error) => committer.note_failure(error)?,
            }
        }
        Ok(false)
    }

    fn has_lagging_feed_caught_up(&self) -> bool {
        let Some(front) = self.feeds.get(FRONT_FEED).and_then(foremost_position) else { return false };
        let Some(lagging) = self.feeds.get(LAGGING_FEED).and_then(foremost_position) else { return false };
        front - lagging < CLOSE_BEHIND
    }

    /// Drops the batches, and starts fetching at the stored checkpoints. `assignment` is the whole worker's.
    fn seek(&mut self, assignment: &[Partition]) -> StoreResult<()> {
        for feed in &mut self.feeds {
            self.resting.extend(feed.reset());
        }
        debug_assert_eq!(self.resting.len(), self.group.members.len(), "each pipeline has exactly one sink");

        let lanes = self.group.first().lanes;
        let partitions: Vec<Partition> = assignment.iter().skip(self.number).step_by(lanes).cloned().collect();
        let opened = self.open_stores(assignment, &partitions)?;
        let checkpoints_by_feed = self.move_sinks_to_feeds(opened)?;

        for (feed_index, checkpoints) in checkpoints_by_feed.iter().enumerate() {
            if !checkpoints.is_empty() {
                self.start_feed(feed_index, &partitions, checkpoints)?;
            }
        }
        Ok(())
    }

    /// Leaves out the pipelines that are backing off, and those whose stores fail now.
    fn open_stores(&mut self, assignment: &[Partition], partitions: &[Partition]) -> StoreResult<Vec<Opened>> {
        self.group.note_wait(self.number, STORE);
        let mut opened = Vec::new();
        for sink in &mut self.resting {
            let Some(committer) = self.committers.get_mut(&sink.pipeline.name) else { continue };
            if committer.is_backing_off() {
                continue;
            }

            committer.drop_stale_blockages(partitions);
            lock(&committer.progress.waiting).retain(|partition, _| assignment.contains(partition));
            match open_store(sink, committer, partitions, &self.runtime) {
                Ok(pipeline) => opened.push(pipeline),
                Err(error) => committer.note_failure(error)?,
            }
        }
        Ok(opened)
    }

    /// Returns, for each feed, the checkpoints of its sinks in the sinks' order.
    fn move_sinks_to_feeds(&mut self, opened: Vec<Opened>) -> StoreResult<[Vec<Checkpoints>; 2]> {
        let foremost = opened.iter().map(|pipeline| pipeline.position).max().unwrap_or(0);
        let mut checkpoints_by_feed = [Vec::new(), Vec::new()];
        for Opened { name, checkpoints, position } in opened {
            let feed_index = if foremost - position > FAR_BEHIND { LAGGING_FEED } else { FRONT_FEED };
            if feed_index == self.feeds.len() {
                self.feeds.push(Feed::new(&self.app, &self.kafka, self.group.first(), &self.rejection_log)?);
            }
            self.feeds[feed_index].sinks.extend(self.resting.extract_if(.., |sink| sink.pipeline.name == name));
            checkpoints_by_feed[feed_index].push(checkpoints);
        }
        Ok(checkpoints_by_feed)
    }

    fn start_feed(
        &mut self,
        feed_index: usize,
        partitions: &[Partition],
        checkpoints: &[Checkpoints],
    ) -> StoreResult<()> {
        self.group.note_wait(self.number, KAFKA);
        let feed = &mut self.feeds[feed_index];
        debug_assert!(feed.sinks.iter().all(|sink| sink.cursors.is_empty()), "no cursor outlives a seek");
        feed.place(partitions, checkpoints)?;

        for sink in &mut feed.sinks {
            let Some(committer) = self.committers.get(&sink.pipeline.name) else { continue };
            for cursor in &mut sink.cursors {
                cursor.limit = committer.limit_of(&cursor.partition);
            }
            committer.progress.publish(&sink.cursors);
        }

        // Only the first lane warns, and only when a topic goes missing.
        let missing_topics = feed.missing_topics();
        for topic in &missing_topics {
            if self.number == 0 && !self.missing_topics.contains(topic) {
                tracing::warn!("{}: the topic {topic} does not exist; waiting for it", self.group.first().group);
            }
        }
        self.missing_topics = missing_topics;

        feed.fetch()
    }
}

/// Commits the sink's batch if that is due, and does the sink's chores.
fn serve_sink(
    sink: &mut Sink,
    committer: &mut Committer,
    fill: Fill,
    chores: Chores,
    context: &CommitContext<'_>,
) -> StoreResult<Next> {
    let is_commit_due = fill.has_run_dry || sink.is_full() || committer.committed_at.elapsed() >= MAX_AGE;
    if is_commit_due && committer.commit(sink, context)? == Next::Seek {
        return Ok(Next::Seek);
    }

    if fill.has_run_dry && (fill.records == 0 || !sink.cursors.iter().any(Cursor::has_backlog)) {
        sink.projection.has_caught_up();
    }
    if chores.is_look_around_due {
        context.runtime.block_on(sink.projection.tick())?;
    }
    if chores.is_comparison_due {
        return committer.compare(sink, context.runtime);
    }
    Ok(Next::GoOn)
}

fn open_store(
    sink: &mut Sink,
    committer: &Committer,
    partitions: &[Partition],
    runtime: &Handle,
) -> StoreResult<Opened> {
    let checkpoints = runtime.block_on(committer.progress.losses.open(sink.projection.as_mut()))?;
    watch_files(sink, &checkpoints, runtime)?;

    let mut position = 0;
    for partition in partitions {
        position += Checkpoint::decode(checkpoints.get(&partition.to_string()))?.next;
    }
    Ok(Opened { name: sink.pipeline.name.clone(), checkpoints, position })
}

/// The greatest sum of offsets among the feed's sinks; `None` if the feed has no sink.
fn foremost_position(feed: &Feed) -> Option<i64> {
    feed.sinks.iter().map(|sink| sink.cursors.iter().map(|cursor| cursor.checkpoint.next).sum::<i64>()).max()
}
