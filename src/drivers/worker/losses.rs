//! Notices a store that has lost a projection. The topics refill it, but what came from files is gone, so
//! its periods are incomplete unless this process knows that the topics hold all that it had.
//!
//! Two things outlast the store: what this process has seen of it, and the offsets that workers commit to
//! Kafka for the sake of lag tools.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rdkafka::Offset;
use rdkafka::consumer::Consumer;

use crate::calendar::Calendar;
use crate::metrics::METRICS;
use crate::pipeline::fed_files::Stamp;
use crate::pipeline::{Pipeline, Projection};
use crate::sources::kafka::Cursor;
use crate::stores::checkpoint::{Beginning, Checkpoint, Checkpoints, Commit};
use crate::stores::kafka::{Kafka, Partition, TIMEOUT, offset_list, partitions_of};
use crate::stores::{StoreError, StoreResult};
use crate::util::lock;

/// After a longer time without a look at the store, a file may have come and gone unseen.
const TRUSTED_FOR: Duration = Duration::from_secs(60);

/// Stands for a pipeline in the metadata of its group's offsets, since a new one may join an old group.
pub fn mark_of(pipeline: &Pipeline) -> String {
    format!("{:08x} ", xxhash_rust::xxh3::xxh3_64(pipeline.name.as_bytes()) as u32)
}

pub struct LossWatch {
    pipeline: Arc<Pipeline>,
    kafka: Kafka,
    calendar: Calendar,
    /// The store's beginning, as this process last saw it.
    known: tokio::sync::Mutex<Option<Beginning>>,
    /// The checkpoints that it had then.
    last_look: Mutex<Option<(Instant, Checkpoints)>>,
}

impl LossWatch {
    pub fn new(pipeline: &Arc<Pipeline>, kafka: &Kafka, calendar: &Calendar) -> Self {
        Self {
            pipeline: pipeline.clone(),
            kafka: kafka.clone(),
            calendar: calendar.clone(),
            known: Default::default(),
            last_look: Mutex::default(),
        }
    }

    /// Opens the projection, makes sure that its store has a beginning, and returns its checkpoints.
    pub async fn open(&self, projection: &mut dyn Projection) -> StoreResult<Checkpoints> {
        projection.open().await?;
        let mut known = self.known.lock().await;
        for _ in 0..3 {
            let stored = projection.checkpoints().await?;
            let found = Beginning::of(&stored);
            let is_other = known.is_some_and(|known| found.is_none_or(|found| found.at != known.at))
                || self.has_lost_files(&stored);
            let has_no_checkpoint = stored.keys().all(|field| Partition::parse(field).is_none());
            let beginning = match found {
                _ if !self.pipeline.is_stored() => return Ok(stored),
                Some(found) => Beginning { lost: found.lost || is_other, ..found },
                None if !is_other && has_no_checkpoint && self.was_read().await? => {
                    // The offsets may be those of a worker that has begun the store while Kafka was being asked.
                    if Beginning::of(&projection.checkpoints().await?).is_some() {
                        continue;
                    }
                    Beginning { at: self.calendar.now(), lost: true }
                }
                None => Beginning { at: self.calendar.now(), lost: is_other },
            };
            let is_stored = found.is_some_and(|found| found.lost == beginning.lost);
            let mut updates = vec![beginning.replacing(&stored)];
            let is_new_loss = beginning.lost && (is_other || !is_stored);
            if is_new_loss && self.pipeline.periods().is_some() && !self.do_topics_hold_all().await? {
                projection.mark_gap(self.calendar.now()).await?;
                // What is missing now must not be taken to be in the topics after a further loss.
                updates.push(Stamp::renew(&stored, true));
            }
            if (!is_stored || is_new_loss) && projection.commit(&updates).await? != Commit::Done {
                projection.open().await?;
                continue;
            }
            if is_new_loss {
                METRICS.store_losses.with_label_values(&[&self.pipeline.name]).inc();
                tracing::warn!("{}: {}", self.pipeline.name, Beginning::loss_of(&self.pipeline.name));
            }
            *known = Some(beginning);
            *lock(&self.last_look) = Some((Instant::now(), stored.clone())).filter(|_| !is_new_loss);
            return Ok(stored);
        }
        Err(StoreError::Transient("its store is being rebuilt or changed".into()))
    }

    /// `None` also while a lane is opening the store.
    pub fn beginning(&self) -> Option<Beginning> {
        *self.known.try_lock().ok()?
    }

    /// Whether these checkpoints are of the store that this process knows.
    pub fn is_unchanged(&self, stored: &Checkpoints) -> bool {
        let Some(found) = Beginning::of(stored) else { return !self.pipeline.is_stored() };
        // A lane is opening the store.
        let Ok(known) = self.known.try_lock() else { return true };
        let is_unchanged = known.is_some_and(|known| known.at == found.at) && !self.has_lost_files(stored);
        if is_unchanged {
            *lock(&self.last_look) = Some((Instant::now(), stored.clone()));
        }
        is_unchanged
    }

    /// A partition's first commit may come between the last look and a loss.
    pub fn note_commit(&self, cursor: &Cursor) {
        if let Some((_, seen)) = lock(&self.last_look).as_mut() {
            seen.entry(cursor.partition.to_string()).or_insert_with(|| cursor.at.encode());
        }
    }

    /// Whether the store has gone back to before a replay that this process has seen in it.
    fn has_lost_files(&self, stored: &Checkpoints) -> bool {
        let seen = lock(&self.last_look).as_ref().map(|(_, seen)| Stamp::of(seen)).unwrap_or_default();
        seen.has_files && Stamp::of(stored).number < seen.number
    }

    /// Whether the store had no file a moment ago, and all of its records are still in the topics.
    async fn do_topics_hold_all(&self) -> StoreResult<bool> {
        let last_look = lock(&self.last_look).clone().filter(|(at, _)| at.elapsed() < TRUSTED_FOR);
        let Some((_, stored)) = last_look.filter(|(_, stored)| !Stamp::of(stored).has_files) else {
            return Ok(false);
        };
        let names = self.pipeline.topics.clone();
        let ask = move |kafka: &Kafka| {
            let topics = kafka.topics(&names)?;
            let partitions = partitions_of(&topics);
            let bounds = kafka.bounds(&partitions)?;
            for (partition, text) in stored.iter().filter_map(|(field, text)| Some((Partition::parse(field)?, text))) {
                let checkpoint = Checkpoint::decode(Some(text))?;
                let Some(at) = partitions.iter().position(|other| *other == partition) else { return Ok(false) };
                let (first, end) = bounds[at];
                if first > 0
                    || !checkpoint.gaps.is_empty()
                    || checkpoint.is_from_other_log(topics[&partition.topic].id.as_ref(), end)
                {
                    return Ok(false);
                }
            }
            Ok(true)
        };
        self.kafka.ask(ask).await
    }

    async fn was_read(&self) -> StoreResult<bool> {
        let pipeline = self.pipeline.clone();
        let ask = move |kafka: &Kafka| {
            let partitions = partitions_of(&kafka.topics(&pipeline.topics)?);
            if partitions.is_empty() {
                return Ok(false);
            }
            let wanted = offset_list(partitions.iter().map(|partition| (partition, Offset::Invalid)))?;
            let committed = kafka.reader(&pipeline.group)?.committed_offsets(wanted, TIMEOUT)?;
            let mark = mark_of(&pipeline);
            let is_ours = |metadata: &str| metadata.is_empty() || metadata.contains(&mark);
            Ok(committed
                .elements()
                .iter()
                .any(|found| matches!(found.offset(), Offset::Offset(1..)) && is_ours(found.metadata())))
        };
        self.kafka.ask(ask).await
    }
}
