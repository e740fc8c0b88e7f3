//! Reads a pipeline's topics for a rebuild, through a feed with one sink.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};

use super::Rebuild;
use crate::drivers::feed::{Feed, IDLE};
use crate::drivers::resends::Resends;
use crate::drivers::sink::Sink;
use crate::pipeline::{Pipeline, Projection, Shelves};
use crate::sources::kafka::DeadLetters;
use crate::stores::checkpoint::{Checkpoints, Commit, CompareAndSet};

const RETRY_HELD_AFTER: Duration = Duration::from_millis(50);
const RETRY_SCHEMAS_AFTER: Duration = Duration::from_secs(1);
/// How often to wait for one record's schema.
const MAX_WAITS_FOR_SCHEMAS: u32 = 15;

/// What a reading does with its batches.
#[derive(Clone, Copy)]
pub(super) enum Batches {
    Commit,
    /// The reading is only for what the cursors and the resends note, and for the dead letters.
    Discard,
}

impl Rebuild<'_> {
    /// A feed with one sink. Without `shelves`, its batches must not be committed.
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

    /// Commits to staging. Only the staging's own settler holds these commits back, when it has fallen behind.
    pub(super) fn commit(&self, projection: &mut dyn Projection, updates: &[CompareAndSet]) -> Result<()> {
        loop {
            match self.runtime.block_on(projection.commit(updates))? {
                Commit::Done => return Ok(()),
                Commit::Held => std::thread::sleep(RETRY_HELD_AFTER),
                Commit::Conflict => bail!("its staging was changed; run this again"),
            }
            ensure!(!self.stop.is_cancelled(), "interrupted");
        }
    }

    /// Reads up to the cursors' limits. Rejected records are sent to `dead_letters`, if that is given.
    pub(super) fn read(&self, feed: &mut Feed, batches: Batches, dead_letters: Option<&DeadLetters>) -> Result<()> {
        debug_assert_eq!(feed.sinks.len(), 1, "a rebuild's feed has one sink");
        feed.fetch()?;
        let limits: Vec<i64> = feed.sinks[0].cursors.iter().map(|cursor| cursor.limit).collect();
        let mut waits_by_record: HashMap<_, u32> = HashMap::new();

        while !feed.is_at_limits() {
            ensure!(!self.stop.is_cancelled(), "interrupted");
            if feed.fill(IDLE)? == 0 {
                feed.pass_holes()?;
                ensure!(!has_recreated_topic(feed)?, "a topic was recreated");
            }

            let sink = &mut feed.sinks[0];
            self.end_batch(sink, batches, dead_letters)?;

            if let Some(obstacle) = std::mem::take(&mut sink.unavailable).pop() {
                let waits = waits_by_record.entry((obstacle.partition, obstacle.offset)).or_default();
                ensure!(*waits < MAX_WAITS_FOR_SCHEMAS, obstacle.cause);
                *waits += 1;
                std::thread::sleep(RETRY_SCHEMAS_AFTER);

                // The obstacles have lowered their cursors' limits.
                for (cursor, limit) in sink.cursors.iter_mut().zip(&limits) {
                    cursor.limit = *limit;
                }
                feed.fetch()?;
            }
        }

        self.runtime.block_on(feed.sinks[0].projection.finish())?;
        Ok(())
    }

    fn end_batch(&self, sink: &mut Sink, batches: Batches, dead_letters: Option<&DeadLetters>) -> Result<()> {
        let letters = sink.take_letters();
        if let Some(dead_letters) = dead_letters
            && let Some(undelivered) = dead_letters.send(&letters, self.runtime).pop()
        {
            bail!(undelivered.cause);
        }

        match batches {
            Batches::Commit => {
                self.commit(sink.projection.as_mut(), &sink.resends.updates())?;
                sink.resends.clear();
                while sink.resends.is_sweep_due() {
                    let deletions = sink.resends.sweep(&Checkpoints::new(), &sink.cursors)?;
                    self.commit(sink.projection.as_mut(), &deletions)?;
                }
            }
            Batches::Discard => {
                sink.projection.clear();
                sink.resends.drop_unchanged();
            }
        }
        Ok(())
    }
}

fn has_recreated_topic(feed: &Feed) -> Result<bool> {
    let current_topics = feed.current_topics()?;
    Ok(current_topics.iter().any(|(name, current)| feed.topics.get(name).is_some_and(|known| known.id != current.id)))
}
