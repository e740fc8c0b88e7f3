//! One pipeline's share of a rebuild.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use indexmap::IndexMap;

use super::{Rebuild, Total, mends};
use crate::decode::Amount;
use crate::drivers::feed::{Feed, IDLE};
use crate::drivers::replay::{Inputs, Recognised};
use crate::drivers::resends::{self, Resends};
use crate::drivers::sink::Sink;
use crate::pipeline::fed_files::Stamp;
use crate::pipeline::periods::PeriodStore;
use crate::pipeline::{Conflicts, Counts, NewStaging, Pipeline, Projection, Shelves, Side, Staging};
use crate::sources::kafka::DeadLetters;
use crate::stores::StoreError;
use crate::stores::checkpoint::{Beginning, Checkpoint, Checkpoints, Commit, CompareAndSet};
use crate::stores::kafka::{Partition, partitions_of};

/// How often to wait a second for one record's schema.
const MAX_WAITS_FOR_SCHEMAS: u32 = 15;
const UPDATES_PER_COMMIT: usize = 500;

#[derive(Clone, Copy, PartialEq)]
pub enum Swapped {
    No,
    /// The store did not answer.
    Perhaps,
    Yes,
}

pub struct Part {
    pub pipeline: Arc<Pipeline>,
    pub staging: Box<dyn Staging>,
    /// What the staging writes to, if that is in Redis.
    pub period_store: Option<PeriodStore>,
    pub recognised: Recognised,
    /// Its one sink writes to staging.
    feed: Feed,
    /// As of the last catch-up.
    live: Checkpoints,
    pub totals: Vec<Total>,
    /// Those that the topics' records have brought.
    pub conflicts: Conflicts,
    pub swapped: Swapped,
}

impl Rebuild<'_> {
    /// Without `shelves` the feed is not to be committed.
    pub(super) fn feed(
        &self,
        pipeline: &Arc<Pipeline>,
        projection: Box<dyn Projection>,
        shelves: Option<Arc<dyn Shelves>>,
    ) -> Result<Feed> {
        let mut feed = Feed::new(self.app, self.kafka, pipeline, &self.rejection_log)?;
        let resends = Resends::new(&pipeline.name, self.kafka.namespace(), shelves, self.runtime);
        feed.sinks.push(Sink::new(pipeline, projection, resends));
        Ok(feed)
    }

    /// Nothing holds a staging's commits but its own settler, when that has fallen behind.
    fn commit(&self, projection: &mut dyn Projection, updates: &[CompareAndSet]) -> Result<()> {
        loop {
            match self.runtime.block_on(projection.commit(updates))? {
                Commit::Done => return Ok(()),
                Commit::Held => std::thread::sleep(Duration::from_millis(50)),
                Commit::Conflict => bail!("its staging was changed; run this again"),
            }
            ensure!(!self.stop.is_cancelled(), "interrupted");
        }
    }

    /// Reads up to the cursors' limits. Unless it is to `commit`, that is only for what the cursors note, and
    /// for the dead letters.
    pub(super) fn read(&self, feed: &mut Feed, commit: bool, letters: Option<&DeadLetters>) -> Result<()> {
        feed.fetch()?;
        let limits = Vec::from_iter(feed.sinks[0].cursors.iter().map(|cursor| cursor.limit));
        let mut waits = HashMap::<_, u32>::new();
        while !feed.is_at_limits() {
            ensure!(!self.stop.is_cancelled(), "interrupted");
            if feed.fill(IDLE)? == 0 {
                feed.pass_holes()?;
                let is_same = |(name, now): (&String, &crate::stores::kafka::Topic)| {
                    feed.topics.get(name).is_none_or(|then| then.id == now.id)
                };
                ensure!(feed.current_topics()?.iter().all(is_same), "a topic was recreated");
            }
            let sink = &mut feed.sinks[0];
            let rejected = sink.take_letters();
            if let Some(undelivered) = letters.and_then(|letters| letters.send(&rejected, self.runtime).pop()) {
                bail!(undelivered.cause);
            }
            if commit {
                self.commit(sink.projection.as_mut(), &sink.resends.updates())?;
                sink.resends.clear();
                while sink.resends.is_sweep_due() {
                    let deletions = sink.resends.sweep(&Checkpoints::new(), &sink.cursors)?;
                    self.commit(sink.projection.as_mut(), &deletions)?;
                }
            } else {
                sink.projection.clear();
                sink.resends.drop_unchanged();
            }
            if let Some(obstacle) = std::mem::take(&mut sink.unavailable).pop() {
                let count =
                    waits.entry((obstacle.partition, obstacle.offset)).and_modify(|count| *count += 1).or_default();
                ensure!(*count < MAX_WAITS_FOR_SCHEMAS, obstacle.cause);
                std::thread::sleep(Duration::from_secs(1));
                sink.cursors.iter_mut().zip(&limits).for_each(|(cursor, limit)| cursor.limit = *limit);
                feed.fetch()?;
            }
        }
        Ok(self.runtime.block_on(feed.sinks[0].projection.finish())?)
    }
}

impl Part {
    /// `None` for a pipeline that stores nothing. It has `inputs` if the rebuild's files are for it.
    pub fn start(rebuild: &Rebuild<'_>, pipeline: &Arc<Pipeline>, inputs: Option<&Inputs<'_>>) -> Result<Option<Self>> {
        let started = rebuild.runtime.block_on(pipeline.start_staging(
            rebuild.request.range,
            rebuild.dry_run,
            &rebuild.app.calendar,
        ))?;
        let Some(NewStaging { staging, period_store }) = started else { return Ok(None) };
        let mut projection = staging.projection();
        rebuild.runtime.block_on(projection.open())?;
        let mut feed = rebuild.feed(pipeline, projection, Some(staging.shelves()))?;
        feed.sinks[0].resends.known_mends = mends::find(rebuild, pipeline, staging.as_ref())?.into();
        let recognised = inputs.map(|inputs| inputs.recognise(pipeline, rebuild.runtime)).transpose()?;
        Ok(Some(Self {
            pipeline: pipeline.clone(),
            recognised: recognised.unwrap_or_default(),
            staging,
            period_store,
            feed,
            live: Checkpoints::new(),
            totals: Vec::new(),
            conflicts: Conflicts::default(),
            swapped: Swapped::No,
        }))
    }

    pub fn sink(&self) -> &Sink {
        &self.feed.sinks[0]
    }

    pub fn sink_mut(&mut self) -> &mut Sink {
        &mut self.feed.sinks[0]
    }

    /// The swap replaces the shelves whole, so a rebuild of only some days copies what the other days need.
    fn merge_shelves(&mut self, rebuild: &Rebuild<'_>) -> Result<()> {
        let range = self.staging.range();
        let Some(live) = self.pipeline.shelves().filter(|_| !range.is_everything()) else { return Ok(()) };
        let mut updates =
            rebuild.runtime.block_on(resends::merge_mends(live.as_ref(), self.staging.shelves().as_ref(), range))?;
        updates.extend(self.keep_other_files(rebuild)?);
        updates
            .chunks(UPDATES_PER_COMMIT)
            .try_for_each(|updates| rebuild.commit(self.sink_mut().projection.as_mut(), updates))
    }

    pub fn counts(&self) -> Counts {
        self.feed.sinks[0].counts
    }

    /// Brings staging to the live checkpoints. A rebuild of everything may go past them, since it
    /// takes the checkpoints along; so it needs no worker to have run.
    pub fn catch_up(&mut self, rebuild: &Rebuild<'_>, letters: Option<&DeadLetters>) -> Result<()> {
        self.live = rebuild.runtime.block_on(self.staging.live_checkpoints())?;
        let known = std::mem::take(&mut self.feed.topics);
        let feed = &mut self.feed;
        let mut new = partitions_of(&feed.current_topics()?);
        new.retain(|partition| feed.sinks[0].cursors.iter().all(|cursor| cursor.partition != *partition));
        feed.place(&new, &[Checkpoints::new()])?;
        let are_same = known.iter().all(|(name, then)| feed.topics.get(name).is_some_and(|now| now.id == then.id));
        ensure!(are_same, "a topic was deleted or recreated");
        let cursors = &mut feed.sinks[0].cursors;
        let partitions: Vec<Partition> = cursors.iter().map(|cursor| cursor.partition.clone()).collect();
        for (cursor, end) in cursors.iter_mut().zip(rebuild.kafka.offsets(&partitions, rdkafka::Offset::End)?) {
            let live = Checkpoint::decode(self.live.get(&cursor.partition.to_string()))?;
            let position =
                (!live.is_from_other_log(cursor.at.topic_id.as_ref(), end)).then_some(live.next.max(cursor.bounds.0));
            cursor.limit = match position {
                _ if self.staging.range().is_everything() => position.unwrap_or(0).max(cursor.bounds.1),
                Some(position) if position >= cursor.at.next => position,
                _ => bail!("the checkpoint of {} does not fit its log; let a worker catch up first", cursor.partition),
            };
        }
        rebuild.read(feed, true, letters)
    }

    /// Readies the swap, and notes what it would change. The live totals come first, so that where commits
    /// are not held, as in a dry run, the staged ones lack nothing that those have.
    pub fn compare(&mut self, rebuild: &Rebuild<'_>, letters: Option<&DeadLetters>) -> Result<()> {
        let before = rebuild.runtime.block_on(self.staging.totals(Side::Live))?;
        self.catch_up(rebuild, letters)?;
        self.test_overlaps(rebuild)?;
        self.merge_shelves(rebuild)?;
        self.conflicts = rebuild.runtime.block_on(self.feed.sinks[0].projection.conflicts())?;
        rebuild.runtime.block_on(self.staging.prepare())?;
        let zero = Amount::whole(0);
        let mut totals: IndexMap<String, [Amount; 2]> =
            before.into_iter().map(|(of, before)| (of, [before, zero])).collect();
        let known = totals.len();
        for (of, after) in rebuild.runtime.block_on(self.staging.totals(Side::Staged))? {
            totals.entry(of).or_insert([zero; 2])[1] = after;
        }
        if known > 0 && totals.len() > known {
            totals.sort_keys();
        }
        self.totals = totals.into_iter().map(|(of, [before, after])| Total { of, before, after }).collect();
        Ok(())
    }

    pub fn send_rejected(&self, rebuild: &Rebuild<'_>, letters: &DeadLetters) -> Result<()> {
        let rejecting = Vec::from_iter(self.feed.sinks[0].cursors.iter().filter(|cursor| cursor.at.rejected > 0));
        let mut feed = rebuild.feed(&self.pipeline, self.pipeline.projection(), None)?;
        feed.sinks[0].resends.known_mends = self.sink().resends.known_mends.clone();
        feed.place(&Vec::from_iter(rejecting.iter().map(|cursor| cursor.partition.clone())), &[Checkpoints::new()])?;
        for cursor in &mut feed.sinks[0].cursors {
            cursor.limit =
                rejecting.iter().find(|read| read.partition == cursor.partition).map_or(0, |read| read.at.next);
        }
        rebuild.read(&mut feed, false, Some(letters))
    }

    /// Checkpoints are compared too: in SQL, a worker judges the hold by its own clock.
    pub fn swap(&mut self, rebuild: &Rebuild<'_>) -> Result<bool> {
        let mut updates = Vec::new();
        let is_everything = self.staging.range().is_everything();
        for cursor in &self.feed.sinks[0].cursors {
            let field = cursor.partition.to_string();
            let live = self.live.get(&cursor.partition.to_string());
            let to = match live {
                None => cursor.at.encode(),
                // The rebuilt ids must not lie later in the log than the records that follow them.
                Some(_) if !is_everything => {
                    let live = Checkpoint::decode(live)?;
                    let greatest_time = live.greatest_time.max(cursor.at.greatest_time);
                    let span = cursor.at.span.map_or(live.span, |span| Some(span.joined(live.span)));
                    Checkpoint { greatest_time, span, ..live }.encode()
                }
                Some(_) => Checkpoint { gaps: Checkpoint::decode(live)?.gaps, ..cursor.at.clone() }.encode(),
            };
            updates.push(CompareAndSet::new(field, live.cloned().unwrap_or_default(), to));
        }
        // What came from a topic that is no longer read is gone, so its positions go too.
        for (field, live) in self.live.iter().filter(|_| is_everything) {
            let is_read =
                |partition: Partition| self.feed.sinks[0].cursors.iter().any(|cursor| cursor.partition == partition);
            if Partition::parse(field).is_some_and(|partition| !is_read(partition)) {
                updates.push(CompareAndSet::new(field.clone(), live.clone(), Checkpoint::default().encode()));
            }
        }
        if self.pipeline.periods().is_some() {
            let has_files = self.has_files(rebuild)? || (Stamp::of(&self.live).has_files && !is_everything);
            updates.push(Stamp::renew(&self.live, has_files));
        }
        let beginning = Beginning::of(&self.live).filter(|_| is_everything);
        updates.extend(beginning.map(|beginning| Beginning { lost: false, ..beginning }.replacing(&self.live)));
        let swapped = rebuild.runtime.block_on(self.staging.swap(&updates));
        self.swapped = match swapped {
            Ok(Commit::Done) => Swapped::Yes,
            Ok(_) | Err(StoreError::Fatal(_)) => Swapped::No,
            Err(_) => Swapped::Perhaps,
        };
        let is_swapped = swapped? == Commit::Done;
        rebuild.runtime.block_on(self.staging.hold().release())?;
        Ok(is_swapped)
    }
}
