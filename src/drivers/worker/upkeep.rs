//! A pipeline's background work, which runs whether or not records come.

use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::progress::Progress;
use crate::metrics::METRICS;
use crate::pipeline::ChangeFollower;
use crate::stores::{StoreError, StoreResult};

const EVICT_EVERY: Duration = Duration::from_millis(200);
const TIDY_EVERY: Duration = Duration::from_secs(1);
const THOROUGH_EVERY_ROUNDS: u64 = 600;

/// Evicts the cached answers that commits have made stale.
pub async fn follow_changes(
    change_follower: ChangeFollower,
    progress: Arc<Progress>,
    stop: CancellationToken,
) -> StoreResult<()> {
    loop {
        let is_last_round = stop.is_cancelled();
        if is_last_round {
            // Waits for the last batch, which is being committed now.
            tokio::time::sleep(EVICT_EVERY).await;
        }

        match change_follower.drain().await {
            Err(StoreError::Fatal(cause)) => return Err(StoreError::Fatal(cause)),
            _ if is_last_round => return Ok(()),
            drained => progress.eviction.note(&drained),
        }
        stop.run_until_cancelled(tokio::time::sleep(EVICT_EVERY)).await;
    }
}

/// Migrates and tidies the pipeline's store. If no lane reads into the store, this also watches it for losses.
pub async fn tidy(progress: Arc<Progress>, stop: CancellationToken) -> StoreResult<()> {
    let mut last_note: Option<String> = None;
    let mut rounds_done: u64 = 0;
    loop {
        let is_thorough = rounds_done.is_multiple_of(THOROUGH_EVERY_ROUNDS);
        let round = tidy_once(&progress, is_thorough, &mut last_note);
        match stop.run_until_cancelled(round).await {
            None => return Ok(()),
            Some(Ok(())) => rounds_done += 1,
            Some(Err(fatal @ StoreError::Fatal(_))) => return Err(fatal),
            // The lanes and the probes report what is down.
            Some(Err(error)) => tracing::debug!("{}: upkeep waits: {error}", progress.pipeline.name),
        }
        stop.run_until_cancelled(tokio::time::sleep(TIDY_EVERY)).await;
    }
}

/// `last_note` is the last round's warning about the retention, which is not logged again.
async fn tidy_once(progress: &Progress, is_thorough: bool, last_note: &mut Option<String>) -> StoreResult<()> {
    let pipeline = &progress.pipeline;
    let has_lanes = !pipeline.topics.is_empty();

    // Creating a store is left to the lanes that read into it, since they can tell at once whether it was lost.
    if let Some(store) = pipeline.periods()
        && (!has_lanes || store.exists().await?)
    {
        let layout = store.tidy(is_thorough).await?;
        let note = store.retention_note(&layout);
        if note != *last_note
            && let Some(note) = &note
        {
            tracing::warn!("{note}");
        }
        *last_note = note;

        if let Some(conflicts) = store.data.conflicts(store).await? {
            METRICS.conflicts.with_label_values(&[&pipeline.name]).set(conflicts.count as i64);
        }
    }

    if !has_lanes {
        let stored = pipeline.projection().checkpoints().await?;
        if !progress.losses.is_unchanged(&stored) {
            progress.losses.open(pipeline.projection().as_mut()).await?;
        }
    }
    Ok(())
}
