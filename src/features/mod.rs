//! One folder for each feature. A feature takes its settings, and gives pipelines and routes.

pub mod accommodations;
pub mod forms;
pub mod latency;
pub mod rankings;

use crate::calendar::Calendar;
use crate::config::{Config, MappingSettings, Settings, UsageError};
use crate::pipeline::periods::Catalog;
use crate::pipeline::{Liveness, Pipeline};
use crate::stores::redis::Keyspace;
use crate::stores::sql::{Database, Source};
use crate::web::{Routes, Tokens};

/// What features are built from. Nothing in it connects until it is used.
pub struct Context {
    pub config: Config,
    /// The setting `features`.
    pub enabled: Vec<String>,
    pub calendar: Calendar,
    /// For answers. A flood of them must not keep a worker from its checkpoints, so that has its own.
    pub database: Database,
    pub worker_database: Database,
    pub catalog: Catalog,
    pub tokens: Tokens,
    /// Where readers find the workers' heartbeats.
    pub status_reader: Keyspace,
}

impl Context {
    pub fn liveness(&self, pipeline: &Pipeline) -> Liveness {
        Liveness::new(&self.status_reader, &pipeline.name, &pipeline.topics)
    }
}

#[derive(Default)]
pub struct Feature {
    pub pipelines: Vec<Pipeline>,
    pub routes: Routes,
    /// The queries that its answers are read from.
    pub sources: Vec<Source>,
    /// By topic, those that its settings stand for.
    pub mappings: Vec<(String, MappingSettings)>,
}

pub type Build = fn(&mut Settings, &Context) -> Result<Feature, UsageError>;
