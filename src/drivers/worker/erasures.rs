//! Follows the erasure topic, and removes the erased items from any store that still has them.

use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::app::App;
use crate::pipeline::Pipeline;
use crate::sources::kafka::{ErasureLog, ErasureScope};
use crate::stores::kafka::Kafka;
use crate::stores::{Outage, StoreError, StoreResult};

const PAUSE: Duration = Duration::from_secs(1);

pub async fn follow_topic(log: ErasureLog, kafka: Kafka, stop: CancellationToken) -> StoreResult<()> {
    let outage = Outage::new("following the erasure topic");
    let follow = async {
        loop {
            let log = log.clone();
            // The lanes and the probes report a Kafka that is down.
            match kafka.ask(move |kafka| log.read_on(kafka)).await {
                Err(StoreError::Transient(cause)) => tracing::debug!("the erasure topic waits: {cause}"),
                read => outage.note(&read),
            }
            tokio::time::sleep(PAUSE).await;
        }
    };
    stop.run_until_cancelled(follow).await;
    Ok(())
}

/// The rankings come first, since a ranking would take an item that has lost only its entry for unknown, and list it.
pub async fn keep_purged(app: Arc<App>, stop: CancellationToken) -> StoreResult<()> {
    let mut stores: Vec<PurgedStore<'_>> =
        app.pipelines.iter().filter_map(|pipeline| PurgedStore::of(pipeline)).collect();
    stores.sort_by_key(|store| store.pipeline.periods().is_none());

    let keep = async {
        loop {
            let version = app.erasures.version();
            let mut has_failed = false;
            for store in &mut stores {
                let is_ranking = store.pipeline.periods().is_some();
                let must_wait = !is_ranking && (has_failed || app.erasures.version() != version);
                if !must_wait && let Err(error) = store.purge_if_needed(version).await {
                    tracing::debug!("{}: erasing waits: {error}", store.pipeline.name);
                    has_failed |= is_ranking;
                }
            }
            tokio::time::sleep(PAUSE).await;
        }
    };
    stop.run_until_cancelled(keep).await;
    Ok(())
}

struct PurgedStore<'a> {
    pipeline: &'a Pipeline,
    scope: &'a ErasureScope,
    /// The log's version at which the scope had `erasure_count` erasures.
    counted_at: usize,
    erasure_count: usize,
}

impl<'a> PurgedStore<'a> {
    fn of(pipeline: &'a Pipeline) -> Option<Self> {
        Some(Self { pipeline, scope: pipeline.erasures()?, counted_at: 0, erasure_count: 0 })
    }

    async fn purge_if_needed(&mut self, version: usize) -> StoreResult<()> {
        if self.counted_at != version {
            self.counted_at = version;
            self.erasure_count = self.scope.digests().len();
        }
        if self.erasure_count > 0 && self.pipeline.awaits_purge(self.erasure_count).await? {
            self.pipeline.purge_erased_items().await?;
        }
        Ok(())
    }
}
