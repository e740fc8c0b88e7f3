//! Puts the features together from the settings. Nothing here connects until it is used.

mod routing;

use std::collections::BTreeMap;
use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use indexmap::IndexSet;
pub use routing::{Outgoing, Routed, Router};

use crate::calendar::{Calendar, Moment};
use crate::config::{Config, Format, MappingSettings, Settings, UsageError};
use crate::decode::{Decoder, NamedSource, Schema, SchemaSource};
use crate::features::{Build, Context, accommodations, forms, latency, rankings};
use crate::metrics::METRICS;
use crate::pipeline::periods::Catalog;
use crate::pipeline::{Pipeline, Store};
use crate::stores::StoreResult;
use crate::stores::redis::Keyspace;
use crate::stores::registry::Registry;
use crate::stores::sql::{Access, Database, Source};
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
    pub registry: Option<Registry>,
    /// Where traces that come over HTTP are published.
    pub trace_topic: Option<String>,
    /// Where workers say how they are, and the same for those who ask.
    pub status: Keyspace,
    pub status_reader: Keyspace,
    pub catalog: Catalog,
    /// Also of the features that are left out, whose events a mapping may still name.
    schemas: Vec<Arc<Schema>>,
    sources: Vec<Source>,
    named_sources: OnceLock<HashMap<String, Vec<(String, NamedSource)>>>,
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
            status_reader: Keyspace::for_reading(&config, "status", 1)?,
            config,
        };
        let mut pipelines = Vec::new();
        let mut routes = Routes::default();
        let mut schemas = Vec::new();
        let mut sources = Vec::new();
        let mut mappings = Vec::new();
        let mut unused_queries = context.config.database.queries.clone();
        for (name, build) in FEATURES {
            let feature = build(&mut settings, &context)?;
            schemas.extend(feature.pipelines.iter().map(|pipeline| pipeline.schema.clone()));
            unused_queries.retain(|query, _| feature.sources.iter().all(|source| source.name() != query));
            if name.is_none_or(|name| context.enabled.iter().any(|enabled| enabled == name)) {
                pipelines.extend(feature.pipelines.into_iter().map(Arc::new));
                routes = routes.merge(feature.routes);
                sources.extend(feature.sources);
                mappings.extend(feature.mappings);
            }
        }
        if let Some(query) = unused_queries.keys().next() {
            return Err(UsageError::in_settings(format_args!("database.queries.{query}: no feature has such a query")));
        }
        // The status lists the built-in pipelines in Redis, then those in SQL, then the declared pipelines.
        pipelines.sort_by_key(|pipeline| (pipeline.is_declared(), pipeline.periods().is_none()));
        pipelines.iter().for_each(|pipeline| METRICS.add_projection(&pipeline.name));

        let Context { mut config, calendar, worker_database, catalog, tokens, status_reader, .. } = context;
        let trace_topic = mappings.iter().find(|(_, it)| it.format == Format::Otlp).map(|(topic, _)| topic.clone());
        if let Some((topic, _)) = mappings.iter().find(|(topic, _)| config.mappings.contains_key(topic)) {
            return Err(UsageError::in_settings(format_args!("mappings.{topic}: that topic has a built-in mapping")));
        }
        config.mappings.extend(mappings);
        let registry = config.schema_registry.url.as_deref().map(Registry::new).transpose()?;
        let needs_database = pipelines.iter().any(|pipeline| !matches!(pipeline.store, Store::Periods(_)));
        let database = needs_database.then_some(worker_database);
        let settings = settings.finish()?;
        let app = Self {
            config,
            settings,
            calendar,
            pipelines,
            routes,
            tokens,
            database,
            registry,
            trace_topic,
            status,
            status_reader,
            catalog,
            schemas,
            sources,
            named_sources: OnceLock::new(),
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

    pub fn readers_of(&self, topic: &str) -> Vec<Arc<Pipeline>> {
        self.pipelines.iter().filter(|pipeline| pipeline.reads(topic)).cloned().collect()
    }

    /// Whether JSON or lines of text can be published to it.
    pub fn takes_text(&self, topic: &str) -> bool {
        self.config.mappings.get(topic).is_none_or(|mapping| mapping.format.is_json())
    }

    /// Those that take tallyd's own event types.
    pub fn built_in_pipelines(&self) -> Vec<Arc<Pipeline>> {
        self.pipelines.iter().filter(|pipeline| !pipeline.is_declared()).cloned().collect()
    }

    /// Each of `readers` is known to it by its place there.
    pub fn decoder(&self, mapping: &MappingSettings, readers: &[Arc<Pipeline>]) -> Result<Decoder, String> {
        let readers: Vec<Arc<Schema>> = readers.iter().map(|pipeline| pipeline.schema.clone()).collect();
        let registry = self.registry.clone().map(|registry| Arc::new(registry) as Arc<dyn SchemaSource>);
        Decoder::new(&self.config, mapping, &self.schemas, &readers, registry)
    }

    /// With the mapping of that name, if there is one.
    pub fn topic_decoder(&self, topic: &str, readers: &[Arc<Pipeline>]) -> Result<Decoder, UsageError> {
        let mapping = self.config.mappings.get(topic).cloned().unwrap_or_default();
        self.decoder(&mapping, readers)
            .map_err(|cause| UsageError::in_settings(format_args!("mappings.{topic}: {cause}")))
    }

    /// The sources that the settings name for the pipeline, each with its topic. Finding them compiles mappings.
    pub fn named_sources(&self, pipeline: &Pipeline) -> Result<&[(String, NamedSource)], UsageError> {
        if self.named_sources.get().is_none() {
            let mut all = HashMap::<String, Vec<_>>::new();
            for (pipeline, topic) in self.pipelines.iter().flat_map(|it| it.topics.iter().map(move |topic| (it, topic)))
            {
                let decoder = self.topic_decoder(topic, std::slice::from_ref(pipeline))?;
                let named = decoder.named_sources(0).map(|(named, _)| (topic.clone(), named));
                all.entry(pipeline.name.clone()).or_default().extend(named);
            }
            self.named_sources.set(all).ok();
        }
        Ok(self.named_sources.get().and_then(|all| all.get(&pipeline.name)).map_or(&[], Vec::as_slice))
    }

    /// A digest of each setting that decides what the pipeline stores.
    pub fn shared_settings(&self, pipeline: &Pipeline) -> BTreeMap<String, u64> {
        let digest = |path: &Vec<String>| {
            let value = path[1..].iter().fold(self.settings.get(&path[0]), |table, key| table?.get(key));
            Some((path.join("."), xxhash_rust::xxh3::xxh3_64(serde_json::json!(value?).to_string().as_bytes())))
        };
        pipeline.shared_settings.iter().chain([&vec!["time_zone".into()]]).filter_map(digest).collect()
    }

    /// Fails for good if the tables are of a later format, or another namespace's.
    pub async fn verify_database(&self) -> StoreResult<()> {
        match &self.database {
            Some(database) => database.verify().await,
            None => Ok(()),
        }
    }

    /// Runs each query of external mode. `Fatal` is a query that will not do; another error is a database that is down.
    pub async fn try_queries(&self) -> StoreResult<()> {
        if self.database.as_ref().is_none_or(Database::is_managed) {
            return Ok(());
        }
        for source in &self.sources {
            source.try_out().await?;
        }
        Ok(())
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
