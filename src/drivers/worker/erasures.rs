//! Follows the erasure topic, and removes the erased items from any store that still has them.

use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::pipeline::Pipeline;
use crate::sources::kafka::{ErasureLog, ErasureScope};
use crate::stores::StoreResult;
use crate::stores::kafka::Kafka;

const PAUSE: Duration = Duration::from_secs(1);

pub async fn follow_topic(log: ErasureLog, kafka: Kafka, stop: CancellationToken) -> StoreResult<()> {
    let follow = async {
        loop {
            let log = log.clone();
            // The lanes and the probes report what is down.
            if let Err(error) = kafka.ask(move |kafka| log.read_on(kafka)).await {
                tracing::debug!("the erasure topic waits: {error}");
            }
            tokio::time::sleep(PAUSE).await;
        }
    };
    stop.run_until_cancelled(follow).await;
    Ok(())
}

pub async fn keep_purged(pipeline: Arc<Pipeline>, scope: ErasureScope, stop: CancellationToken) -> StoreResult<()> {
    let keep = async {
        // The scope's version, and the number of its erasures at that version.
        let mut known = (0, 0);
        loop {
            let version = scope.version();
            if version != known.0 {
                known = (version, scope.digests().len());
            }
            if let Err(error) = purge_if_needed(&pipeline, known.1).await {
                tracing::debug!("{}: erasing waits: {error}", pipeline.name);
            }
            tokio::time::sleep(PAUSE).await;
        }
    };
    stop.run_until_cancelled(keep).await;
    Ok(())
}

async fn purge_if_needed(pipeline: &Pipeline, erasure_count: usize) -> StoreResult<()> {
    if erasure_count > 0 && pipeline.awaits_purge(erasure_count).await? {
        pipeline.purge_erased_items().await?;
    }
    Ok(())
}
