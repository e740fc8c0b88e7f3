//! Puts the features together from the settings. Nothing here connects until it is used.

use std::collections::BTreeMap;
use std::sync::Arc;

use indexmap::IndexSet;

use crate::calendar::{Calendar, Moment};
use crate::config::{Config, MappingSettings, Settings, UsageError};
use crate::decode::{Decoder, Schema};
use crate::features::{Build, Context, accommodations, forms, latency, rankings};
use crate::metrics::METRICS;
use crate::pipeline::periods::Catalog;
use crate::pipeline::{Pipeline, Store};
use crate::stores::redis::Keyspace;
use crate::stores::sql::{Access, Database, Source};
use crate::stores::{StoreError, StoreResult};
use crate::web::{Routes, Tokens};

/// Each under its name in the setting `features`. One without a name is always on.
const FEATURES: &[(Option<&str>, Build)] = &[
    (Some("ranking"), accommodations::feature),
    (Some("latency"), latency::feature),
    (Some("statistics"), forms::feature),
    (None, rankings::feature),
];

pub struct App {
    pub config: Config,
    /// All of them, with their defaults filled in.
    pub settings: toml::Table,
    pub calendar: Calendar,
    pub pipelines: Vec<Arc<Pipeline>>,
    pub routes: Routes,
    pub tokens: Tokens,
    /// `None` if no feature needs one.
    pub database: Option<Database>,
    /// Where workers say how they are, and the same for those who ask.
    pub status: Keyspace,
    pub status_reader: Keyspace,
    pub catalog: Catalog,
    /// Also of the features that are left out, whose events a mapping may still name.
    schemas: Vec<Arc<Schema>>,
    sources: Vec<Source>,
}

impl App {
    pub fn new(
        mut settings: Settings,
        access: Access,
        clock: impl Fn() -> Moment + Send + Sync + 'static,
    ) -> Result<Arc<Self>, UsageError> {
        let config = Config::take(&mut settings)?;
        let status = Keyspace::for_writing(&config, "status", 1)?.in_any_zone();
        let context = Context {
            enabled: take_features(&mut settings)?,
            calendar: Calendar::new(config.time_zone, clock),
            database: Database::new(&config, access)?,
            worker_database: Database::new(&config, access)?,
            catalog: Catalog(status.clone()),
            tokens: Tokens::new(&config.http),
            config,
        };
        let (mut pipelines, mut routes, mut schemas, mut sources) =
            (Vec::new(), Routes::default(), Vec::new(), Vec::new());
        let mut unused_queries = context.config.database.queries.clone();
        for (name, build) in FEATURES {
            let feature = build(&mut settings, &context)?;
            schemas.extend(feature.pipelines.iter().map(|pipeline| pipeline.schema.clone()));
            unused_queries.retain(|query, _| feature.sources.iter().all(|source| source.name() != query));
            if name.is_none_or(|name| context.enabled.iter().any(|enabled| enabled == name)) {
                pipelines.extend(feature.pipelines.into_iter().map(Arc::new));
                routes = routes.merge(feature.routes);
                sources.extend(feature.sources);
            }
        }
        if let Some(query) = unused_queries.keys().next() {
            return Err(UsageError::in_settings(format_args!("database.queries.{query}: no feature has such a query")));
        }
        // Programs read the status by position: the built-in ones in Redis, those in SQL, then the declared ones.
        pipelines.sort_by_key(|pipeline| (!pipeline.schema.has_types(), pipeline.periods().is_none()));
        pipelines.iter().for_each(|pipeline| METRICS.add_projection(&pipeline.name));

        let Context { config, calendar, worker_database, catalog, tokens, .. } = context;
        let needs_database = pipelines.iter().any(|pipeline| !matches!(pipeline.store, Store::Periods(_)));
        let (database, status_reader) =
            (needs_database.then_some(worker_database), Keyspace::for_reading(&config, "status", 1)?);
        let settings = settings.finish()?;
        let app = Self {
            config,
            settings,
            calendar,
            pipelines,
            routes,
            tokens,
            database,
            status,
            status_reader,
            catalog,
            schemas,
            sources,
        };
        app.config.check_topics(&app.input_topics())?;
        for name in app.config.mappings.keys() {
            app.topic_decoder(name, &[])?;
        }
        Ok(Arc::new(app))
    }

    /// Every topic that a consumer reads, once.
    pub fn input_topics(&self) -> Vec<String> {
        Vec::from_iter(self.pipelines.iter().flat_map(|pipeline| pipeline.topics.clone()).collect::<IndexSet<String>>())
    }

    /// Those that take tallyd's own event types.
    pub fn typed_pipelines(&self) -> Vec<Arc<Pipeline>> {
        self.pipelines.iter().filter(|pipeline| pipeline.schema.has_types()).cloned().collect()
    }

    /// Each of `readers` is known to it by its place there.
    pub fn decoder(&self, mapping: &MappingSettings, readers: &[Arc<Pipeline>]) -> Result<Decoder, String> {
        let readers: Vec<Arc<Schema>> = readers.iter().map(|pipeline| pipeline.schema.clone()).collect();
        Decoder::new(&self.config, mapping, &self.schemas, &readers)
    }

    /// With the mapping of that name, if there is one.
    pub fn topic_decoder(&self, topic: &str, readers: &[Arc<Pipeline>]) -> Result<Decoder, UsageError> {
        let mapping = self.config.mappings.get(topic).cloned().unwrap_or_default();
        self.decoder(&mapping, readers)
            .map_err(|cause| UsageError::in_settings(format_args!("mappings.{topic}: {cause}")))
    }

    /// A digest of each setting that decides what the pipeline stores.
    pub fn meaning(&self, pipeline: &Pipeline) -> BTreeMap<String, u64> {
        let digest = |path: &Vec<String>| {
            let value = path[1..].iter().fold(self.settings.get(&path[0]), |table, key| table?.get(key));
            Some((path.join("."), xxhash_rust::xxh3::xxh3_64(serde_json::json!(value?).to_string().as_bytes())))
        };
        pipeline.meaning.iter().chain([&vec!["time_zone".into()]]).filter_map(digest).collect()
    }

    /// Fails for good if the tables are of a later format, or another namespace's.
    pub async fn verify_database(&self) -> StoreResult<()> {
        match &self.database {
            Some(database) => database.verify().await,
            None => Ok(()),
        }
    }

    /// The outer error is a query of the user's that will not do; the inner one a database that is down.
    pub async fn try_queries(&self) -> Result<StoreResult<()>, UsageError> {
        for source in
            self.sources.iter().filter(|_| self.database.as_ref().is_some_and(|database| !database.is_managed()))
        {
            match source.try_out().await {
                Err(StoreError::Fatal(cause)) => return Err(UsageError(cause)),
                Err(error) => return Ok(Err(error)),
                Ok(()) => {}
            }
        }
        Ok(Ok(()))
    }
}

fn take_features(settings: &mut Settings) -> Result<Vec<String>, UsageError> {
    let all: Vec<String> = FEATURES.iter().filter_map(|(name, _)| name.map(Into::into)).collect();
    let enabled = settings.take("features", all.clone())?;
    match enabled.iter().find(|name| !all.contains(name)) {
        Some(unknown) => {
            Err(UsageError::in_settings(format_args!("features: {unknown:?} is none of {}", all.join(", "))))
        }
        None => Ok(enabled),
    }
}

#[cfg(test)]
pub mod tests;
