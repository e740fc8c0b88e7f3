//! Probes the stores, for readiness and for the log. Data of another format or time zone stops the process.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use indexmap::IndexMap;
use tokio_util::sync::CancellationToken;

use crate::app::App;
use crate::metrics::METRICS;
use crate::pipeline::periods::PeriodStore;
use crate::stores::kafka::Kafka;
use crate::stores::redis::Keyspace;
use crate::stores::{Outage, StoreError, StoreResult};

const PROBE_INTERVAL: Duration = Duration::from_secs(1);

/// Uses the writers' connections, which no flood of readers can hold up.
pub async fn probe_redis(app: &App) -> StoreResult<()> {
    let mut keyspaces: Vec<&Keyspace> = app.pipelines.iter().filter_map(|pipeline| pipeline.keyspace()).collect();
    if keyspaces.is_empty() {
        keyspaces.push(&app.status);
    }

    let results = join_all(keyspaces.iter().map(|keyspace| keyspace.verify())).await;
    let errors: Vec<StoreError> = results.into_iter().filter_map(Result::err).collect();
    // A mismatch of format or time zone wins over any other error.
    let mismatch = errors.iter().find(|error| matches!(error, StoreError::Fatal(_))).cloned();
    if let Some(mismatch) = mismatch {
        return Err(time_zone_error(app).await.unwrap_or(mismatch));
    }
    if let Some(error) = errors.into_iter().next() {
        return Err(error);
    }

    join_all(keyspaces.iter().map(|keyspace| keyspace.verify_writable())).await.into_iter().collect()
}

/// The error for stores that were counted in another time zone, if there are any.
async fn time_zone_error(app: &App) -> Option<StoreError> {
    // What the stores count days in, under the setting that now names another zone.
    let mut findings_by_setting: IndexMap<String, Vec<String>> = IndexMap::new();
    let mut commands = Vec::new();
    for store in app.pipelines.iter().filter_map(|pipeline| pipeline.periods()) {
        if let Some(zone) = store.other_zone().await.ok()? {
            let findings = findings_by_setting.entry(zone_setting(store)).or_default();
            findings.push(format!("{} counts days in {zone}", store.name));
            commands.push(store.recount_command().await);
        }
    }
    if commands.is_empty() {
        return None;
    }

    let mut conflicts = Vec::new();
    for (setting, findings) in findings_by_setting {
        conflicts.push(format!("{}, but {setting}", findings.join(", ")));
    }
    let cause = format!(
        "{}; set it back, or replace the figures with what the topics and files still hold: `{}`",
        conflicts.join("; "),
        commands.join("; ")
    );
    Some(StoreError::Fatal(cause))
}

/// Says which key of the settings gives the store its zone, and what the zone is.
fn zone_setting(store: &PeriodStore) -> String {
    let zone = store.calendar.zone;
    match store.calendar.global_zone {
        Some(_) => format!("{}.time_zone is {zone}", store.name),
        None => format!("time_zone is {zone}"),
    }
}

/// The result of the latest probe of one store.
struct StoreHealth {
    metric_label: &'static str,
    outage: Outage,
}

impl StoreHealth {
    fn new(metric_label: &'static str, name_in_log: &str) -> Self {
        Self { metric_label, outage: Outage::new(name_in_log) }
    }

    fn is_up(&self) -> bool {
        self.outage.cause().is_none()
    }

    /// Passes a `Fatal` error on. Any other result goes to the log and the metrics.
    fn note(&self, result: StoreResult<()>) -> StoreResult<()> {
        if let Err(StoreError::Fatal(_)) = result {
            return result;
        }
        self.outage.note(&result);
        METRICS.store_up.with_label_values(&[self.metric_label]).set(i64::from(result.is_ok()));
        Ok(())
    }
}

pub struct Health {
    app: Arc<App>,
    /// `None` unless the process is a worker, since only a worker depends on Kafka.
    kafka_client: Option<Kafka>,
    redis: StoreHealth,
    database: StoreHealth,
    kafka: StoreHealth,
}

impl Health {
    pub fn new(app: &Arc<App>, kafka: Option<&Kafka>) -> Arc<Self> {
        Arc::new(Self {
            app: app.clone(),
            kafka_client: kafka.cloned(),
            redis: StoreHealth::new("redis", "Redis"),
            database: StoreHealth::new("database", "the database"),
            kafka: StoreHealth::new("kafka", "Kafka"),
        })
    }

    /// Either store is enough to give some answers. Requiring both would take every replica out of service at once.
    pub fn can_serve(&self) -> bool {
        self.redis.is_up() || (self.app.database.is_some() && self.database.is_up())
    }

    pub fn can_work(&self) -> bool {
        self.redis.is_up() && self.database.is_up() && self.kafka.is_up()
    }

    /// Probes Redis and the database. Returns only `Fatal` errors.
    pub async fn probe_stores(&self) -> StoreResult<()> {
        let (redis, database) = tokio::join!(probe_redis(&self.app), self.app.verify_database());
        let redis = self.redis.note(redis);
        let database = if self.app.database.is_some() { self.database.note(database) } else { Ok(()) };
        redis.and(database)
    }

    async fn probe_kafka(&self) -> StoreResult<()> {
        let Some(client) = &self.kafka_client else { return Ok(()) };
        let topics = client.ask(|kafka| kafka.topics(&[kafka.dead_letter_topic().into()])).await;
        self.kafka.note(topics.map(|_| ()))
    }

    /// Probes all stores until `stop`, or until an error is `Fatal`.
    pub async fn watch(self: Arc<Self>, stop: CancellationToken) -> StoreResult<()> {
        let stores = async {
            loop {
                tokio::time::sleep(PROBE_INTERVAL).await;
                self.probe_stores().await?;
            }
        };
        let kafka = async {
            loop {
                self.probe_kafka().await?;
                tokio::time::sleep(PROBE_INTERVAL).await;
            }
        };

        tokio::select! {
            failed = stores => failed,
            failed = kafka => failed,
            () = stop.cancelled() => Ok(()),
        }
    }
}
