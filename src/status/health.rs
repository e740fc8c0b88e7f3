//! Probes the stores: for readiness, for the log, and to stop at data of another format or zone.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio_util::sync::CancellationToken;

use crate::app::App;
use crate::metrics::METRICS;
use crate::stores::kafka::Kafka;
use crate::stores::redis::Keyspace;
use crate::stores::{Outage, StoreError, StoreResult};

/// On the writers' connections, which no flood of readers can hold up.
pub async fn probe_redis(app: &App) -> StoreResult<()> {
    let keyspaces: Vec<&Keyspace> = app.pipelines.iter().map(|pipeline| pipeline.keyspace()).collect();
    let keyspaces = if keyspaces.is_empty() { vec![&app.status] } else { keyspaces };
    let mut results = join_all(keyspaces.iter().map(|keyspace| keyspace.verify())).await;
    results.sort_by_key(|result| !matches!(result, Err(StoreError::Fatal(_))));
    if let Err(error) = results.into_iter().collect::<StoreResult<()>>() {
        let is_mismatch = matches!(error, StoreError::Fatal(_));
        return Err(if is_mismatch { other_zone(app).await.unwrap_or(error) } else { error });
    }
    join_all(keyspaces.iter().map(|keyspace| keyspace.verify_writable())).await.into_iter().collect()
}

/// The error for stores that were counted in another time zone, if there are any.
async fn other_zone(app: &App) -> Option<StoreError> {
    let mut findings = Vec::new();
    let mut commands = Vec::new();
    for store in app.pipelines.iter().filter_map(|pipeline| pipeline.periods()) {
        if let Some(zone) = store.other_zone().await.ok()? {
            findings.push(format!("{} counts days in {zone}", store.name));
            commands.push(store.recount_command().await);
        }
    }
    let cause = format!(
        "{}, but time_zone is {}; set it back, or replace the figures with what the topics and files still hold: `{}`",
        findings.join(", "),
        app.calendar.zone.name(),
        commands.join("; ")
    );
    (!findings.is_empty()).then_some(StoreError::Fatal(cause))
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

    /// With either store there is something to serve, and taking every replica out would serve less.
    pub fn can_serve(&self) -> bool {
        let [redis, database, _] = &self.outages;
        redis.cause().is_none() || (self.app.database.is_some() && database.cause().is_none())
    }

    pub fn can_work(&self) -> bool {
        self.outages.iter().all(|outage| outage.cause().is_none())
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
        let (redis, database) = tokio::join!(probe_redis(&self.app), self.app.verify_database());
        self.note(0, redis).and(self.app.database.as_ref().map_or(Ok(()), |_| self.note(1, database)))
    }

    async fn probe_kafka(&self) -> StoreResult<()> {
        let Some(kafka) = &self.kafka else { return Ok(()) };
        self.note(2, kafka.ask(|kafka| kafka.topics(&[kafka.dead_letter_topic().into()]).map(drop)).await)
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
