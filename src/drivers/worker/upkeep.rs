//! A pipeline's work that no record starts.

use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::progress::Progress;
use crate::metrics::METRICS;
use crate::pipeline::Invalidator;
use crate::stores::{StoreError, StoreResult};

const EVICT_EVERY: Duration = Duration::from_millis(200);
const TIDY_EVERY: Duration = Duration::from_secs(1);
const THOROUGH_EVERY_ROUNDS: u64 = 600;

pub async fn invalidate(invalidator: Invalidator, progress: Arc<Progress>, stop: CancellationToken) -> StoreResult<()> {
    loop {
        let last_round = stop.is_cancelled();
        if last_round {
            // For the last batch, which is being committed now.
            tokio::time::sleep(EVICT_EVERY).await;
        }
        match invalidator.drain().await {
            Err(StoreError::Fatal(cause)) => return Err(StoreError::Fatal(cause)),
            _ if last_round => return Ok(()),
            drained => progress.eviction.note(&drained),
        }
        stop.run_until_cancelled(tokio::time::sleep(EVICT_EVERY)).await;
    }
}

/// Migrates and tidies a store, and watches one that no lane reads into.
pub async fn tidy(progress: Arc<Progress>, stop: CancellationToken) -> StoreResult<()> {
    let pipeline = &progress.pipeline;
    let mut note = None;
    let mut round = async |is_thorough: bool| {
        // The lanes create a store that they read into, since they tell at once whether it was lost.
        if let Some(store) = pipeline.periods()
            && (pipeline.topics.is_empty() || store.exists().await?)
        {
            let new_note = store.retention_note(&store.tidy(is_thorough).await?);
            new_note.iter().filter(|_| new_note != note).for_each(|note| tracing::warn!("{note}"));
            note = new_note;
            if let Some(conflicts) = store.data.conflicts(store).await? {
                METRICS.conflicts.with_label_values(&[&pipeline.name]).set(conflicts.count as i64);
            }
        }
        if pipeline.topics.is_empty() && !progress.losses.is_unchanged(&pipeline.projection().checkpoints().await?) {
            progress.losses.open(pipeline.projection().as_mut()).await?;
        }
        StoreResult::Ok(())
    };
    let mut done = 0;
    while let Some(result) = stop.run_until_cancelled(round(done % THOROUGH_EVERY_ROUNDS == 0)).await {
        match result {
            Ok(()) => done += 1,
            Err(fatal @ StoreError::Fatal(_)) => return Err(fatal),
            // The lanes and the probes report what is down.
            Err(error) => tracing::debug!("{}: upkeep waits: {error}", pipeline.name),
        }
        stop.run_until_cancelled(tokio::time::sleep(TIDY_EVERY)).await;
    }
    Ok(())
}
