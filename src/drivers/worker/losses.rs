//! Notices a store that has lost a projection. The topics refill the store, but what came from files is gone. So the
//! periods are marked incomplete, unless this process knows that the topics hold all that the store had.
//!
//! Two things outlast the store: what this process has seen of it, and the offsets that workers commit to
//! Kafka for the sake of lag tools.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rdkafka::Offset;
use rdkafka::consumer::Consumer;

use crate::app::App;
use crate::calendar::Calendar;
use crate::metrics::METRICS;
use crate::pipeline::fed_files::Stamp;
use crate::pipeline::{Pipeline, Projection};
use crate::sources::kafka::{Cursor, ErasureLog};
use crate::stores::checkpoint::{Beginning, Checkpoint, Checkpoints, Commit};
use crate::stores::kafka::{Bounds, Kafka, Partition, TIMEOUT, offset_list, partitions_of};
use crate::stores::{StoreError, StoreResult};
use crate::util::lock;

/// After a longer time without a look at the store, a file may have come and gone unseen.
const TRUSTED_FOR: Duration = Duration::from_secs(60);
const MAX_OPEN_ATTEMPTS: usize = 3;

/// Stands for a pipeline in the metadata of its group's offsets, since a new pipeline may join an old group.
pub fn mark_of(pipeline: &Pipeline) -> String {
    format!("{:08x} ", xxhash_rust::xxh3::xxh3_64(pipeline.name.as_bytes()) as u32)
}

pub struct LossWatch {
    pipeline: Arc<Pipeline>,
    kafka: Kafka,
    calendar: Calendar,
    erasures: ErasureLog,
    /// The store's beginning, as this process last saw it.
    known: tokio::sync::Mutex<Option<Beginning>>,
    last_look: Mutex<Option<Look>>,
}

/// The checkpoints that this process has seen in the store, and when.
#[derive(Clone)]
struct Look {
    taken_at: Instant,
    checkpoints: Checkpoints,
}

impl Look {
    fn now(checkpoints: &Checkpoints) -> Self {
        Self { taken_at: Instant::now(), checkpoints: checkpoints.clone() }
    }
}

impl LossWatch {
    pub fn new(pipeline: &Arc<Pipeline>, kafka: &Kafka, app: &App) -> Self {
        Self {
            pipeline: pipeline.clone(),
            kafka: kafka.clone(),
            calendar: app.calendar.clone(),
            erasures: app.erasures.clone(),
            known: tokio::sync::Mutex::default(),
            last_look: Mutex::default(),
        }
    }

    /// Opens the projection, makes sure that its store has a beginning, and returns its checkpoints.
    pub async fn open(&self, projection: &mut dyn Projection) -> StoreResult<Checkpoints> {
        // A store that was emptied has lost its copy of the erasures, and must have them again before any record.
        if self.pipeline.erasures().is_some()
            && !self.pipeline.topics.is_empty()
            && Beginning::of(&projection.checkpoints().await?).is_none()
        {
            let erasures = self.erasures.clone();
            self.kafka.ask(move |kafka| erasures.read_on(kafka)).await?;
        }
        projection.open().await?;
        let mut known = self.known.lock().await;
        for _ in 0..MAX_OPEN_ATTEMPTS {
            let stored = projection.checkpoints().await?;
            if !self.pipeline.is_stored() {
                return Ok(stored);
            }

            let found = Beginning::of(&stored);
            let has_other_beginning = known.is_some_and(|known| found.is_none_or(|found| found.at != known.at));
            let has_seen_loss = has_other_beginning || self.has_lost_files(&stored);
            let has_no_checkpoint = stored.keys().all(|field| Partition::parse(field).is_none());
            let beginning = match found {
                Some(found) => Beginning { lost: found.lost || has_seen_loss, ..found },
                None if !has_seen_loss && has_no_checkpoint && self.has_offsets_in_kafka().await? => {
                    // The offsets may come from a worker that has begun the store while Kafka was being asked.
                    if Beginning::of(&projection.checkpoints().await?).is_some() {
                        continue;
                    }
                    Beginning { at: self.calendar.now(), lost: true }
                }
                None => Beginning { at: self.calendar.now(), lost: has_seen_loss },
            };

            let is_beginning_stored = found.is_some_and(|found| found.lost == beginning.lost);
            let is_new_loss = beginning.lost && (has_seen_loss || !is_beginning_stored);
            if is_new_loss || !is_beginning_stored {
                let commit = self.store_beginning(projection, beginning, &stored, is_new_loss).await?;
                if commit != Commit::Done {
                    projection.open().await?;
                    continue;
                }
            }

            if is_new_loss {
                METRICS.store_losses.with_label_values(&[&self.pipeline.name]).inc();
                tracing::warn!("{}: {}", self.pipeline.name, Beginning::loss_message(&self.pipeline.name));
            }
            *known = Some(beginning);
            *lock(&self.last_look) = if is_new_loss { None } else { Some(Look::now(&stored)) };
            return Ok(stored);
        }
        Err(StoreError::Transient("its store is being rebuilt or changed".into()))
    }

    /// After a new loss that the topics cannot make good, this first marks the periods incomplete.
    async fn store_beginning(
        &self,
        projection: &mut dyn Projection,
        beginning: Beginning,
        stored: &Checkpoints,
        is_new_loss: bool,
    ) -> StoreResult<Commit> {
        let mut updates = vec![beginning.replacing(stored)];
        if is_new_loss && self.pipeline.periods().is_some() && !self.can_topics_refill_store().await? {
            projection.mark_gap(self.calendar.now()).await?;
            // After a further loss, what is missing now must not be taken to be in the topics.
            updates.push(Stamp::renew(stored, true));
        }
        projection.commit(&updates).await
    }

    /// `None` also while a lane is opening the store.
    pub fn beginning(&self) -> Option<Beginning> {
        *self.known.try_lock().ok()?
    }

    /// Whether these checkpoints come from the store that this process knows. If so, they become the last look.
    pub fn is_unchanged(&self, stored: &Checkpoints) -> bool {
        let Some(found) = Beginning::of(stored) else { return !self.pipeline.is_stored() };
        let Ok(known) = self.known.try_lock() else {
            // A lane is opening the store.
            return true;
        };

        let is_unchanged = known.is_some_and(|known| known.at == found.at) && !self.has_lost_files(stored);
        if is_unchanged {
            *lock(&self.last_look) = Some(Look::now(stored));
        }
        is_unchanged
    }

    /// Adds a partition to the last look, since its first commit may come between that look and a loss.
    pub fn note_commit(&self, cursor: &Cursor) {
        if let Some(look) = lock(&self.last_look).as_mut() {
            look.checkpoints.entry(cursor.partition.to_string()).or_insert_with(|| cursor.checkpoint.encode());
        }
    }

    /// Whether the store has gone back to before a replay that this process has seen in it.
    fn has_lost_files(&self, stored: &Checkpoints) -> bool {
        let seen = lock(&self.last_look).as_ref().map(|look| Stamp::of(&look.checkpoints)).unwrap_or_default();
        seen.has_files && Stamp::of(stored).number < seen.number
    }

    /// Whether the store had no file a moment ago, and all of its records are still in the topics.
    async fn can_topics_refill_store(&self) -> StoreResult<bool> {
        let last_look = lock(&self.last_look).clone();
        let Some(Look { taken_at, checkpoints }) = last_look else { return Ok(false) };
        if taken_at.elapsed() >= TRUSTED_FOR || Stamp::of(&checkpoints).has_files {
            return Ok(false);
        }

        let topic_names = self.pipeline.topics.clone();
        self.kafka.ask(move |kafka: &Kafka| are_logs_whole(kafka, &topic_names, &checkpoints)).await
    }

    async fn has_offsets_in_kafka(&self) -> StoreResult<bool> {
        let pipeline = self.pipeline.clone();
        self.kafka.ask(move |kafka: &Kafka| has_committed_offsets(kafka, &pipeline)).await
    }
}

/// Whether each checkpoint's partition still has every record that was counted from it.
fn are_logs_whole(kafka: &Kafka, topic_names: &[String], checkpoints: &Checkpoints) -> StoreResult<bool> {
    let topics = kafka.topics(topic_names)?;
    let partitions = partitions_of(&topics);
    let bounds = kafka.bounds(&partitions)?;

    for (field, text) in checkpoints {
        let Some(partition) = Partition::parse(field) else { continue };
        let checkpoint = Checkpoint::decode(Some(text))?;
        let Some(index) = partitions.iter().position(|other| *other == partition) else { return Ok(false) };

        let Bounds { first, end } = bounds[index];
        let topic_id = topics[&partition.topic].id.as_ref();
        if first > 0 || !checkpoint.gaps.is_empty() || checkpoint.is_from_other_log(topic_id, end) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Whether the group's offsets in Kafka show that some worker has read records for this pipeline.
fn has_committed_offsets(kafka: &Kafka, pipeline: &Pipeline) -> StoreResult<bool> {
    let partitions = partitions_of(&kafka.topics(&pipeline.topics)?);
    if partitions.is_empty() {
        return Ok(false);
    }

    let wanted = offset_list(partitions.iter().map(|partition| (partition, Offset::Invalid)))?;
    let committed = kafka.reader(&pipeline.group)?.committed_offsets(wanted, TIMEOUT)?;
    let mark = mark_of(pipeline);
    let is_for_pipeline = |metadata: &str| metadata.is_empty() || metadata.contains(&mark);
    for element in committed.elements() {
        if matches!(element.offset(), Offset::Offset(1..)) && is_for_pipeline(element.metadata()) {
            return Ok(true);
        }
    }
    Ok(false)
}
