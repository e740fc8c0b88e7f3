//! One pipeline's share of a rebuild.

use std::sync::Arc;

use anyhow::{Result, ensure};
use indexmap::IndexMap;
use rdkafka::Offset;

use super::reading::Batches;
use super::{Rebuild, Total, mends};
use crate::decode::Amount;
use crate::drivers::feed::Feed;
use crate::drivers::replay::{Inputs, Recognised};
use crate::drivers::resends;
use crate::drivers::sink::Sink;
use crate::pipeline::fed_files::Stamp;
use crate::pipeline::periods::PeriodStore;
use crate::pipeline::{Conflicts, Counts, NewStaging, Pipeline, Side, Staging};
use crate::sources::kafka::{Cursor, DeadLetters};
use crate::stores::StoreError;
use crate::stores::checkpoint::{Beginning, Checkpoint, Checkpoints, Commit, CompareAndSet};
use crate::stores::kafka::{Bounds, Partition, partitions_of};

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
    /// The feed's one sink writes to staging.
    feed: Feed,
    /// The live checkpoints, as of the last catch-up.
    live: Checkpoints,
    pub totals: Vec<Total>,
    /// The conflicts that the topics' records have brought.
    pub conflicts: Conflicts,
    pub swapped: Swapped,
}

impl Part {
    /// `None` for a pipeline that stores nothing. `inputs` is given if the rebuild's files are for this pipeline.
    pub fn start(rebuild: &Rebuild<'_>, pipeline: &Arc<Pipeline>, inputs: Option<&Inputs<'_>>) -> Result<Option<Self>> {
        let starting = pipeline.start_staging(rebuild.request.range, rebuild.dry_run, &rebuild.app.calendar);
        let Some(NewStaging { staging, period_store }) = rebuild.runtime.block_on(starting)? else { return Ok(None) };

        let mut projection = staging.projection();
        rebuild.runtime.block_on(projection.open())?;
        let mut feed = rebuild.feed(pipeline, projection, Some(staging.shelves()))?;
        feed.sinks[0].resends.known_mends = Arc::new(mends::find(rebuild, pipeline, staging.as_ref())?);

        let recognised = match inputs {
            Some(inputs) => inputs.recognise(pipeline, rebuild.runtime)?,
            None => Recognised::default(),
        };
        Ok(Some(Self {
            pipeline: pipeline.clone(),
            staging,
            period_store,
            recognised,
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

    /// How the topics' records have ended.
    pub fn counts(&self) -> Counts {
        self.sink().counts
    }

    fn has_cursor(&self, partition: &Partition) -> bool {
        self.sink().partitions().any(|other| other == partition)
    }

    /// Brings staging to the live checkpoints. A rebuild of everything may go past the live checkpoints, since its swap
    /// replaces them. So such a rebuild needs no worker to have run.
    pub fn catch_up(&mut self, rebuild: &Rebuild<'_>, dead_letters: Option<&DeadLetters>) -> Result<()> {
        self.live = rebuild.runtime.block_on(self.staging.live_checkpoints())?;
        self.add_new_partitions()?;

        let partitions: Vec<Partition> = self.sink().partitions().cloned().collect();
        let ends = rebuild.kafka.offsets(&partitions, Offset::End)?;
        let is_everything = self.staging.range().is_everything();
        for (cursor, end) in self.feed.sinks[0].cursors.iter_mut().zip(ends) {
            let live = Checkpoint::decode(self.live.get(&cursor.partition.to_string()))?;
            cursor.limit = catch_up_limit(cursor, &live, end, is_everything)?;
        }

        rebuild.read(&mut self.feed, Batches::Commit, dead_letters)
    }

    /// Places a cursor at the start of each partition that has no cursor yet.
    fn add_new_partitions(&mut self) -> Result<()> {
        let known_topics = std::mem::take(&mut self.feed.topics);
        let mut new_partitions = partitions_of(&self.feed.current_topics()?);
        new_partitions.retain(|partition| !self.has_cursor(partition));
        self.feed.place(&new_partitions, &[Checkpoints::new()])?;

        for (name, known) in &known_topics {
            let is_same_topic = self.feed.topics.get(name).is_some_and(|current| current.id == known.id);
            ensure!(is_same_topic, "a topic was deleted or recreated");
        }
        Ok(())
    }

    /// Readies the swap, and notes what it would change. The live totals are read first. So even where commits are not
    /// held, as in a dry run, the staged totals lack no record that the live totals have.
    pub fn compare(&mut self, rebuild: &Rebuild<'_>, dead_letters: Option<&DeadLetters>) -> Result<()> {
        let live_totals = rebuild.runtime.block_on(self.staging.totals(Side::Live))?;

        self.catch_up(rebuild, dead_letters)?;
        self.test_overlaps(rebuild)?;
        self.merge_shelves(rebuild)?;
        self.conflicts = rebuild.runtime.block_on(self.sink_mut().projection.conflicts())?;
        rebuild.runtime.block_on(self.staging.prepare())?;

        let staged_totals = rebuild.runtime.block_on(self.staging.totals(Side::Staged))?;
        self.totals = pair_totals(live_totals, staged_totals);
        Ok(())
    }

    pub fn would_lower_a_total(&self) -> bool {
        self.totals.iter().any(|total| total.after.is_less_than(total.before))
    }

    /// The swap replaces the shelves whole, so a rebuild of only some days copies what the other days need.
    fn merge_shelves(&mut self, rebuild: &Rebuild<'_>) -> Result<()> {
        let range = self.staging.range();
        if range.is_everything() {
            return Ok(());
        }
        let Some(live) = self.pipeline.shelves() else { return Ok(()) };

        let mut updates =
            rebuild.runtime.block_on(resends::merge_mends(live.as_ref(), self.staging.shelves().as_ref(), range))?;
        updates.extend(self.keep_other_files(rebuild)?);
        for chunk in updates.chunks(UPDATES_PER_COMMIT) {
            rebuild.commit(self.sink_mut().projection.as_mut(), chunk)?;
        }
        Ok(())
    }

    /// Reads the partitions that had rejected records again, as far as staging has come, and sends the dead letters.
    pub fn send_rejected(&self, rebuild: &Rebuild<'_>, dead_letters: &DeadLetters) -> Result<()> {
        let rejecting: Vec<&Cursor> =
            self.sink().cursors.iter().filter(|cursor| cursor.checkpoint.rejected > 0).collect();
        let partitions: Vec<Partition> = rejecting.iter().map(|cursor| cursor.partition.clone()).collect();

        let mut feed = rebuild.feed(&self.pipeline, self.pipeline.projection(), None)?;
        feed.sinks[0].resends.known_mends = self.sink().resends.known_mends.clone();
        feed.place(&partitions, &[Checkpoints::new()])?;
        for cursor in &mut feed.sinks[0].cursors {
            let staged = rejecting.iter().find(|staged| staged.partition == cursor.partition);
            cursor.limit = staged.map_or(0, |staged| staged.checkpoint.next);
        }

        rebuild.read(&mut feed, Batches::Discard, Some(dead_letters))
    }

    /// Puts staging in the place of the live data, and returns whether that was done.
    pub fn swap(&mut self, rebuild: &Rebuild<'_>) -> Result<bool> {
        let updates = self.swap_updates(rebuild)?;
        let result = rebuild.runtime.block_on(self.staging.swap(&updates));
        self.swapped = match result {
            Ok(Commit::Done) => Swapped::Yes,
            Ok(_) | Err(StoreError::Fatal(_)) => Swapped::No,
            Err(_) => Swapped::Perhaps,
        };
        let is_swapped = result? == Commit::Done;

        rebuild.runtime.block_on(self.staging.hold().release())?;
        Ok(is_swapped)
    }

    /// The swap compares the live checkpoints although it has the hold: in SQL, a worker judges the hold by its own
    /// clock.
    fn swap_updates(&self, rebuild: &Rebuild<'_>) -> Result<Vec<CompareAndSet>> {
        let is_everything = self.staging.range().is_everything();
        let mut updates = Vec::new();
        for cursor in &self.sink().cursors {
            let field = cursor.partition.to_string();
            let live_text = self.live.get(&field);
            let checkpoint = checkpoint_after_swap(&cursor.checkpoint, live_text, is_everything)?;
            updates.push(CompareAndSet::new(field, live_text.cloned().unwrap_or_default(), checkpoint.encode()));
        }

        if is_everything {
            // What came from a topic that is no longer read is gone, so that topic's checkpoints go too.
            for (field, live_text) in &self.live {
                if Partition::parse(field).is_some_and(|partition| !self.has_cursor(&partition)) {
                    updates.push(CompareAndSet::new(field.clone(), live_text.clone(), Checkpoint::default().encode()));
                }
            }
        }

        if self.pipeline.periods().is_some() {
            let has_files = self.has_files(rebuild)? || (Stamp::of(&self.live).has_files && !is_everything);
            updates.push(Stamp::renew(&self.live, has_files));
        }
        if is_everything && let Some(beginning) = Beginning::of(&self.live) {
            updates.push(Beginning { lost: false, ..beginning }.replacing(&self.live));
        }
        Ok(updates)
    }
}

/// The offset up to which staging reads the cursor's partition. `end` is the partition's current end.
fn catch_up_limit(cursor: &Cursor, live: &Checkpoint, end: i64, is_everything: bool) -> Result<i64> {
    let Bounds { first, end: end_when_placed } = cursor.bounds;
    let is_same_log = !live.is_from_other_log(cursor.checkpoint.topic_id.as_ref(), end);
    let live_position = if is_same_log { live.next.max(first) } else { 0 };
    if is_everything {
        return Ok(live_position.max(end_when_placed));
    }

    ensure!(
        is_same_log && live_position >= cursor.checkpoint.next,
        "the checkpoint of {} does not fit its log; let a worker catch up first",
        cursor.partition
    );
    Ok(live_position)
}

fn checkpoint_after_swap(staged: &Checkpoint, live_text: Option<&String>, is_everything: bool) -> Result<Checkpoint> {
    if live_text.is_none() {
        return Ok(staged.clone());
    }
    let live = Checkpoint::decode(live_text)?;
    if is_everything {
        return Ok(Checkpoint { gaps: live.gaps, ..staged.clone() });
    }

    // The rebuilt ids must not lie later in the log than the records that follow them.
    let greatest_time = live.greatest_time.max(staged.greatest_time);
    let span = match staged.span {
        Some(staged_span) => Some(staged_span.joined(live.span)),
        None => live.span,
    };
    Ok(Checkpoint { greatest_time, span, ..live })
}

/// Pairs the live and the staged totals by what they count. A total that one side lacks is zero there.
fn pair_totals(live: Vec<(String, Amount)>, staged: Vec<(String, Amount)>) -> Vec<Total> {
    let zero = Amount::whole(0);
    let mut totals: IndexMap<String, Total> = IndexMap::new();
    for (subject, before) in live {
        totals.insert(subject.clone(), Total { of: subject, before, after: zero });
    }

    let live_count = totals.len();
    for (subject, after) in staged {
        let total = totals.entry(subject.clone()).or_insert(Total { of: subject, before: zero, after: zero });
        total.after = after;
    }

    // The totals that only staging has would otherwise trail the live totals.
    if live_count > 0 && totals.len() > live_count {
        totals.sort_keys();
    }
    totals.into_values().collect()
}
