//! One folder for each feature. A feature takes its settings, and gives pipelines and routes.

pub mod accommodations;
pub mod forms;
pub mod latency;
pub mod rankings;

use crate::calendar::Calendar;
use crate::config::{Config, MappingSettings, Settings, UsageError};
use crate::pipeline::periods::DeclaredKeyspaces;
use crate::pipeline::{Liveness, Pipeline};
use crate::sources::kafka::ErasureLog;
use crate::stores::redis::Keyspace;
use crate::stores::sql::{Database, Source};
use crate::web::{Opening, Routes, Tokens};

/// What features are built from. No field connects to its store before its first use.
pub struct Context {
    pub config: Config,
    /// The setting `features`.
    pub enabled: Vec<String>,
    pub calendar: Calendar,
    /// The connections that answer requests.
    pub database: Database,
    /// Separate connections, so that a flood of requests cannot keep a worker from its checkpoints.
    pub worker_database: Database,
    pub declared_keyspaces: DeclaredKeyspaces,
    pub erasures: ErasureLog,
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
    /// The scopes of tokens that open some of the routes.
    pub openings: Vec<Opening>,
    /// The queries that the feature's answers are read from.
    pub sources: Vec<Source>,
    /// The mappings that the feature's settings imply, each with its topic.
    pub mappings: Vec<(String, MappingSettings)>,
}

pub type Build = fn(&mut Settings, &Context) -> Result<Feature, UsageError>;
