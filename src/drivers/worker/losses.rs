//! Notices a store that has lost a projection. The topics refill it, but what came from files is gone.
//!
//! Two things outlast the store: what this process has seen of it, and the offsets that workers commit to
//! Kafka for the sake of lag tools.

use std::sync::Arc;

use rdkafka::Offset;
use rdkafka::consumer::Consumer;

use crate::calendar::Calendar;
use crate::metrics::METRICS;
use crate::pipeline::{Pipeline, Projection};
use crate::stores::checkpoint::{Beginning, Checkpoints, Commit};
use crate::stores::kafka::{Kafka, TIMEOUT, offset_list, partitions_of};
use crate::stores::{StoreError, StoreResult};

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
}

impl LossWatch {
    pub fn new(pipeline: &Arc<Pipeline>, kafka: &Kafka, calendar: &Calendar) -> Self {
        Self { pipeline: pipeline.clone(), kafka: kafka.clone(), calendar: calendar.clone(), known: Default::default() }
    }

    /// Opens the projection, makes sure that its store has a beginning, and returns its checkpoints.
    pub async fn open(&self, projection: &mut dyn Projection) -> StoreResult<Checkpoints> {
        projection.open().await?;
        let mut known = self.known.lock().await;
        for _ in 0..3 {
            let stored = projection.checkpoints().await?;
            let found = Beginning::of(&stored);
            let is_other = known.is_some_and(|known| found.is_none_or(|found| found.at != known.at));
            let beginning = match found {
                _ if !self.pipeline.is_stored() => return Ok(stored),
                Some(found) => Beginning { lost: found.lost || is_other, ..found },
                None => Beginning {
                    at: self.calendar.now(),
                    lost: is_other || (stored.is_empty() && self.was_read().await?),
                },
            };
            let is_stored = found.is_some_and(|found| found.lost == beginning.lost);
            if !is_stored && projection.commit(&[beginning.replacing(&stored)]).await? != Commit::Done {
                projection.open().await?;
                continue;
            }
            if beginning.lost && (is_other || !is_stored) {
                METRICS.store_losses.with_label_values(&[&self.pipeline.name]).inc();
                tracing::warn!("{}: {}", self.pipeline.name, Beginning::LOST);
            }
            *known = Some(beginning);
            return Ok(stored);
        }
        Err(StoreError::Transient("its store is being rebuilt or changed".into()))
    }

    /// `None` also while a lane is opening the store.
    pub fn beginning(&self) -> Option<Beginning> {
        *self.known.try_lock().ok()?
    }

    pub fn is_unchanged(&self, stored: &Checkpoints) -> bool {
        !self.pipeline.is_stored()
            || Beginning::of(stored).is_some_and(|found| {
                self.known.try_lock().map_or(true, |known| known.is_some_and(|known| known.at == found.at))
            })
    }

    async fn was_read(&self) -> StoreResult<bool> {
        let pipeline = self.pipeline.clone();
        let ask = move |kafka: &Kafka| {
            let partitions = partitions_of(&kafka.topics(&pipeline.topics)?);
            if partitions.is_empty() {
                return Ok(false);
            }
            let wanted = offset_list(partitions.iter().map(|partition| (partition, Offset::Invalid)))?;
            let (committed, mark) =
                (kafka.reader(&pipeline.group)?.committed_offsets(wanted, TIMEOUT)?, mark_of(&pipeline));
            let is_ours = |metadata: &str| metadata.is_empty() || metadata.contains(&mark);
            Ok(committed
                .elements()
                .iter()
                .any(|found| matches!(found.offset(), Offset::Offset(1..)) && is_ours(found.metadata())))
        };
        self.kafka.ask(ask).await
    }
}
