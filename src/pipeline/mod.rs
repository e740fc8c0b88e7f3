//! A pipeline takes one family of events from topics or files into a store. Features make them; the
//! worker, `replay`, `--rebuild`, `status`, `check` and `prune` drive any of them alike.

mod conflicts;
pub mod covered;
mod eviction;
pub mod fed_files;
pub mod heartbeat;
mod hold;
mod liveness;

pub mod periods;
mod place;
mod projection;
mod shelves;

mod staging;

mod tables;

use std::sync::Arc;

use async_trait::async_trait;
pub use conflicts::{Conflict, Conflicts};
pub use eviction::{Evictor, Invalidator, TheirKeys, TopicEvictions};
pub use liveness::Liveness;

pub use hold::{Hold, keep_holding};
pub use place::{Place, topic_order};
pub use projection::{Counts, DryRunReport, Outcome, Projection, Verdict, When};
pub use shelves::{ShelfPage, Shelves};
pub use staging::{Side, Staging};

pub use tables::{People, Table, TableRows, TableSet, Tables, digest};

use self::fed_files::FedFiles;
use self::periods::{PeriodStore, RedisStaging};
use self::tables::SqlStaging;
use crate::calendar::{Calendar, DateRange};
use crate::config::texts;
use crate::decode::Schema;
use crate::stores::StoreResult;
use crate::stores::redis::Keyspace;
use crate::stores::sql::Database;

pub struct Pipeline {
    /// As the status and the metrics call it.
    pub name: String,
    /// The name that the user gave it, if the settings declare it. A built-in pipeline reads tallyd's own event types.
    pub declared_name: Option<String>,
    /// Another name that `--only` takes.
    pub alias: Option<&'static str>,
    /// Ends the name of its consumer group. Pipelines of one group have the same topics, and share consumers.
    pub group: String,
    pub topics: Vec<String>,
    /// How many threads of a worker share out its partitions.
    pub lanes: usize,
    pub schema: Arc<Schema>,
    /// The settings that decide what it stores, each as the keys that lead to it. Workers must agree on them.
    pub shared_settings: Vec<Vec<String>>,
    pub store: Store,
    pub ids: Option<Arc<dyn Explain>>,
}

pub enum Store {
    /// Figures by period, in Redis.
    Periods(PeriodStore),
    /// tallyd's own tables, and the cache over them.
    Tables(Tables, Evictor),
    /// The user's tables, so events only evict the cache.
    External(Evictor),
}

pub struct NewStaging {
    pub staging: Box<dyn Staging>,
    /// What the staging writes to, if that is in Redis.
    pub period_store: Option<PeriodStore>,
}

/// Answers "is this id counted?".
#[async_trait]
pub trait Explain: Send + Sync {
    /// What `tallyd explain` takes for it.
    fn name(&self) -> &str;

    /// As JSON.
    async fn explain(&self, id: &str) -> StoreResult<String>;
}

impl Store {
    /// Whichever of the two `database.mode` asks for.
    pub fn in_database(database: &Database, set: &'static TableSet, evictor: Evictor) -> Self {
        if database.is_managed() { Self::Tables(Tables::new(database, set), evictor) } else { Self::External(evictor) }
    }
}

impl Pipeline {
    pub fn is_declared(&self) -> bool {
        self.declared_name.is_some()
    }

    pub fn reads(&self, topic: &str) -> bool {
        self.topics.iter().any(|own| own == topic)
    }

    /// With one lane, in a group of its own name. `meaning` names keys of the settings' table at `table`.
    pub fn new(
        name: &str,
        topics: &[String],
        schema: Schema,
        (table, shared_settings): (&[&str], &[&str]),
        store: Store,
    ) -> Self {
        let topics = Vec::from_iter(topics.iter().cloned().collect::<indexmap::IndexSet<String>>());
        let of_topics = topics.iter().map(|topic| vec!["mappings", topic]);
        let of_database = ["mode", "table_prefix"].into_iter().filter(|_| !matches!(store, Store::Periods(_)));
        let own = shared_settings.iter().map(|key| [table, &[key]].concat());
        let shared_settings =
            own.chain(of_topics).chain(of_database.map(|key| vec!["database", key])).map(|path| texts(&path)).collect();
        let (name, group, schema) = (name.into(), name.into(), Arc::new(schema));
        Self {
            name,
            declared_name: None,
            alias: None,
            group,
            topics,
            lanes: 1,
            schema,
            shared_settings,
            store,
            ids: None,
        }
    }

    pub fn projection(&self) -> Box<dyn Projection> {
        match &self.store {
            Store::Periods(store) => store.projection(),
            Store::Tables(tables, _) => Box::new(tables.on_new_connection()),
            Store::External(evictor) => Box::new(TopicEvictions::new(evictor.clone())),
        }
    }

    /// `None` if it stores nothing.
    pub fn shelves(&self) -> Option<Arc<dyn Shelves>> {
        match &self.store {
            Store::Periods(store) => Some(Arc::new(store.clone())),
            Store::Tables(tables, _) => Some(Arc::new(tables.clone())),
            Store::External(_) => None,
        }
    }

    /// Whether a record that comes twice counts twice.
    pub fn lacks_ids(&self) -> bool {
        self.periods().is_some_and(|store| !store.data.has_ids())
    }

    /// The files that its store was fed, as far as their figures are still kept.
    pub async fn fed_files(&self) -> StoreResult<FedFiles> {
        match &self.store {
            Store::Periods(store) => store.fed_files().await,
            Store::Tables(tables, _) => FedFiles::read(tables).await,
            Store::External(_) => Ok(FedFiles::default()),
        }
    }

    /// The command that rebuilds it from its topics and its files. A store that cannot be read names no file.
    pub async fn rebuild_command(&self, options: &[&str]) -> String {
        self.fed_files().await.unwrap_or_default().rebuild_command(&self.name, options)
    }

    /// The name by which its dead letters are known. The readers of typed events share the empty name, since one of them
    /// rejects a record for all.
    pub fn rejecter(&self) -> &str {
        if self.is_declared() { &self.name } else { "" }
    }

    pub fn periods(&self) -> Option<&PeriodStore> {
        if let Store::Periods(store) = &self.store { Some(store) } else { None }
    }

    pub fn keyspace(&self) -> &Keyspace {
        match &self.store {
            Store::Periods(store) => &store.keyspace,
            Store::Tables(_, evictor) | Store::External(evictor) => &evictor.keyspace,
        }
    }

    /// Why it rejects a record. A declared pipeline names itself, since others may take the same record.
    pub fn rejection(&self, why: String) -> String {
        if self.is_declared() { format!("{}: {why}", self.name) } else { why }
    }

    /// Whether it stores figures, which can be lost and rebuilt.
    pub fn is_stored(&self) -> bool {
        !matches!(self.store, Store::External(_))
    }

    pub fn invalidator(&self) -> Option<Invalidator> {
        let Store::Tables(tables, evictor) = &self.store else { return None };
        Some(Invalidator { evictor: evictor.clone(), database: tables.database.clone(), name: tables.set.name })
    }

    /// `None` if the pipeline stores nothing.
    pub async fn start_staging(
        &self,
        range: DateRange,
        dry_run: bool,
        calendar: &Calendar,
    ) -> StoreResult<Option<NewStaging>> {
        Ok(match &self.store {
            Store::Periods(store) => {
                let staging = RedisStaging::start(store, range, dry_run).await?;
                Some(NewStaging { period_store: Some(staging.staged_store().clone()), staging: Box::new(staging) })
            }
            Store::Tables(tables, _) => {
                let staging = SqlStaging::start(tables, range, calendar).await?;
                Some(NewStaging { period_store: None, staging: Box::new(staging) })
            }
            Store::External(_) => None,
        })
    }
}
