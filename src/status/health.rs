//! Probes the stores: for readiness, for the log, and to stop at data of another format or zone.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio_util::sync::CancellationToken;

use crate::app::App;
use crate::metrics::METRICS;
use crate::stores::kafka::Kafka;
use crate::stores::redis::Space;
use crate::stores::{Outage, StoreError, StoreResult};

pub async fn probe_redis(spaces: [&Space; 3]) -> StoreResult<()> {
    let mut results = join_all(spaces.map(Space::verify)).await;
    results.sort_by_key(|result| !matches!(result, Err(StoreError::Fatal(_))));
    results.into_iter().collect::<StoreResult<()>>()?;
    join_all(spaces.map(Space::verify_writable)).await.into_iter().collect()
}

/// Runs a blocking call to Kafka.
pub async fn ask<T: Send + 'static>(
    kafka: &Kafka,
    call: impl FnOnce(&Kafka) -> StoreResult<T> + Send + 'static,
) -> StoreResult<T> {
    let kafka = kafka.clone();
    let answer = tokio::task::spawn_blocking(move || call(&kafka)).await;
    answer.unwrap_or_else(|error| Err(StoreError::Transient(error.to_string())))
}

pub struct Health {
    app: Arc<App>,
    /// Only a worker depends on it.
    kafka: Option<Kafka>,
    /// Redis, the database and Kafka.
    outages: [Outage; 3],
}

impl Health {
    pub fn new(app: &Arc<App>, kafka: Option<&Kafka>) -> Arc<Self> {
        Arc::new(Self {
            app: app.clone(),
            kafka: kafka.cloned(),
            outages: ["Redis", "the database", "Kafka"].map(Outage::new),
        })
    }

    /// Redis, the database and Kafka, as of the last probe.
    pub fn up(&self) -> [bool; 3] {
        self.outages.each_ref().map(|outage| outage.cause().is_none())
    }

    fn note(&self, store: usize, result: StoreResult<()>) -> StoreResult<()> {
        if let Err(StoreError::Fatal(_)) = result {
            return result;
        }
        self.outages[store].note(&result);
        METRICS.store_up.with_label_values(&[["redis", "database", "kafka"][store]]).set(result.is_ok().into());
        Ok(())
    }

    /// Fails only for good.
    pub async fn probe_stores(&self) -> StoreResult<()> {
        let (redis, database) =
            tokio::join!(probe_redis(self.app.readers.features()), self.app.worker_database.verify());
        self.note(0, redis).and(self.note(1, database))
    }

    async fn probe_kafka(&self) -> StoreResult<()> {
        let Some(kafka) = &self.kafka else { return Ok(()) };
        self.note(2, ask(kafka, |kafka| kafka.topics(&[kafka.dead_letter_topic().into()]).map(drop)).await)
    }

    pub async fn watch(self: Arc<Self>, stop: CancellationToken) -> StoreResult<()> {
        let pause = || tokio::time::sleep(Duration::from_secs(1));
        let stores = async {
            loop {
                pause().await;
                self.probe_stores().await?;
            }
        };
        let kafka = async {
            loop {
                self.probe_kafka().await?;
                pause().await;
            }
        };
        tokio::select! {
            failed = stores => failed,
            failed = kafka => failed,
            () = stop.cancelled() => Ok(()),
        }
    }
}
