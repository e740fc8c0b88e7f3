//! A pipeline takes one family of events from topics or files into a store. Features make pipelines. The worker,
//! `replay`, `--rebuild`, `status`, `check` and `prune` drive every pipeline in the same way.

mod caveats;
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
pub use caveats::{Caveats, Reason};
pub use conflicts::{Conflict, Conflicts};
pub use eviction::{ChangeFollower, Evictor, TheirKeys, TopicEvictions};
pub use hold::{Hold, keep_holding};
use indexmap::IndexSet;
pub use liveness::Liveness;
pub use place::{Place, topic_order};
pub use projection::{Counts, DryRunReport, Outcome, Projection, Verdict, When};
pub use shelves::{ShelfPage, Shelves};
pub use staging::{Side, Staging};
pub use tables::{
    DeclaredTables, Defect, NotedChange, People, Table, TableRows, TableSet, TableWriter, digest, last_seq,
    stored_catalogs,
};

use self::fed_files::FedFiles;
use self::periods::{PeriodStore, RedisStaging};
use self::tables::SqlStaging;
use crate::calendar::{Calendar, DateRange};
use crate::config::texts;
use crate::decode::Schema;
use crate::sources::kafka::ErasureScope;
use crate::stores::StoreResult;
use crate::stores::redis::Keyspace;
use crate::stores::sql::Connection;

pub struct Pipeline {
    /// The pipeline's name in the status and the metrics.
    pub name: String,
    /// `None` for a built-in pipeline, which reads tallyd's own event types.
    pub declared: Option<Declared>,
    /// Another name that `--only` takes.
    pub alias: Option<&'static str>,
    /// The last part of the consumer group's name. Pipelines of one group have the same topics, and share consumers.
    pub group: String,
    pub topics: Vec<String>,
    /// How many threads of a worker share out the partitions.
    pub lanes: usize,
    pub schema: Arc<Schema>,
    /// The settings that decide what is stored, each as a path of keys. Workers must agree on these settings.
    pub shared_settings: Vec<Vec<String>>,
    pub store: Store,
    /// Answers `tallyd explain`, if the pipeline can.
    pub explainer: Option<Arc<dyn Explain>>,
}

/// A pipeline that the settings declare.
#[derive(Clone, PartialEq)]
pub struct Declared {
    pub kind: DeclaredKind,
    /// The user's name for the pipeline.
    pub name: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum DeclaredKind {
    Ranking,
    Catalog,
}

impl DeclaredKind {
    /// The kind's word in options such as `--ranking`, and with an `s` in the settings.
    pub fn word(self) -> &'static str {
        match self {
            Self::Ranking => "ranking",
            Self::Catalog => "catalog",
        }
    }
}

pub enum Store {
    /// Figures by period, in Redis.
    Periods(PeriodStore),
    /// tallyd's own tables, and the cache in Redis over them if there is one.
    Tables(TableWriter, Option<Evictor>),
    /// The user's tables, so events only evict the cache.
    External(Evictor),
}

pub struct NewStaging {
    pub staging: Box<dyn Staging>,
    /// The store that the staging writes to. `None` for a staging in SQL.
    pub period_store: Option<PeriodStore>,
}

/// Answers "is this id counted?".
#[async_trait]
pub trait Explain: Send + Sync {
    /// The name by which `tallyd explain` selects the pipeline.
    fn name(&self) -> &str;

    /// Returns the answer as JSON.
    async fn explain(&self, id: &str) -> StoreResult<String>;
}

impl Pipeline {
    pub fn is_declared(&self) -> bool {
        self.declared.is_some()
    }

    /// The user's name for the pipeline, if the pipeline is declared as this kind.
    pub fn name_as(&self, kind: DeclaredKind) -> Option<&str> {
        let declared = self.declared.as_ref()?;
        (declared.kind == kind).then_some(&declared.name)
    }

    pub fn reads(&self, topic: &str) -> bool {
        self.topics.iter().any(|name| name == topic)
    }

    /// Makes a pipeline with one lane, in a group that is also called `name`. `table` is the path of a table in the
    /// settings, and `shared_settings` names keys of that table.
    pub fn new(
        name: &str,
        topics: &[String],
        schema: Schema,
        table: &[&str],
        shared_settings: &[&str],
        store: Store,
    ) -> Self {
        let distinct_topics: IndexSet<String> = topics.iter().cloned().collect();

        let mut setting_paths: Vec<Vec<String>> = Vec::new();
        for &key in shared_settings {
            let mut path = texts(table);
            path.push(key.to_owned());
            setting_paths.push(path);
        }
        for topic in &distinct_topics {
            setting_paths.push(texts(&["mappings", topic.as_str()]));
        }
        if !matches!(store, Store::Periods(_)) {
            setting_paths.push(texts(&["database", "mode"]));
            setting_paths.push(texts(&["database", "table_prefix"]));
        }

        Self {
            name: name.into(),
            declared: None,
            alias: None,
            group: name.into(),
            topics: distinct_topics.into_iter().collect(),
            lanes: 1,
            schema: Arc::new(schema),
            shared_settings: setting_paths,
            store,
            explainer: None,
        }
    }

    pub fn projection(&self) -> Box<dyn Projection> {
        match &self.store {
            Store::Periods(store) => store.projection(),
            Store::Tables(tables, _) => Box::new(tables.on_new_connection()),
            Store::External(evictor) => Box::new(TopicEvictions::new(evictor.clone())),
        }
    }

    /// `None` if the pipeline stores nothing.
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

    /// The files that the store was fed, except files whose figures have all expired.
    pub async fn fed_files(&self) -> StoreResult<FedFiles> {
        match &self.store {
            Store::Periods(store) => store.fed_files().await,
            Store::Tables(tables, _) => FedFiles::read(tables).await,
            Store::External(_) => Ok(FedFiles::default()),
        }
    }

    /// The command that rebuilds the pipeline from its topics and files. If the store cannot be read, the command
    /// names no file.
    pub async fn rebuild_command(&self, options: &[&str]) -> String {
        self.fed_files().await.unwrap_or_default().rebuild_command(&self.name, options)
    }

    /// The name that the pipeline's dead letters carry. Built-in pipelines share the empty name, since one built-in
    /// pipeline rejects a record on behalf of all the others.
    pub fn rejecter(&self) -> &str {
        if self.is_declared() { &self.name } else { "" }
    }

    pub fn periods(&self) -> Option<&PeriodStore> {
        if let Store::Periods(store) = &self.store { Some(store) } else { None }
    }

    /// `None` for a pipeline that writes nothing to Redis.
    pub fn keyspace(&self) -> Option<&Keyspace> {
        match &self.store {
            Store::Periods(store) => Some(&store.keyspace),
            Store::Tables(_, evictor) => evictor.as_ref().map(|evictor| &evictor.keyspace),
            Store::External(evictor) => Some(&evictor.keyspace),
        }
    }

    /// `None` if the pipeline stores no items of rankings.
    pub fn erasures(&self) -> Option<&ErasureScope> {
        match &self.store {
            Store::Periods(store) => store.erasures.as_ref().map(|erasures| &erasures.scope),
            Store::Tables(tables, _) => tables.set.erasures.as_ref(),
            Store::External(_) => None,
        }
    }

    /// Returns once the store keeps out every erased item that this process knows of, and has no trace of any.
    pub async fn purge_erased_items(&self) -> StoreResult<()> {
        match &self.store {
            Store::Periods(store) => store.purge_erased_items().await,
            Store::Tables(tables, _) => tables.purge_erased_items().await,
            Store::External(_) => Ok(()),
        }
    }

    /// Whether a store that exists has work for [`Self::purge_erased_items`]. `count` is the number of its erasures
    /// that this process knows of.
    pub async fn awaits_purge(&self, count: usize) -> StoreResult<bool> {
        match &self.store {
            Store::Periods(store) => {
                let layout = store.peek().await?;
                Ok(layout.is_some_and(|layout| layout.purged < layout.erased.max(count as u64)))
            }
            Store::Tables(tables, _) => {
                let read = async |mut connection: Connection| {
                    let is_purged = tables::is_purged(&mut connection, &self.name, count).await?;
                    connection.release_with(!is_purged)
                };
                tables.database.read(read).await
            }
            Store::External(_) => Ok(false),
        }
    }

    /// The message for a rejected record. A declared pipeline names itself, since other pipelines may take the record.
    pub fn rejection(&self, why: String) -> String {
        if self.is_declared() { format!("{}: {why}", self.name) } else { why }
    }

    /// Whether the pipeline stores figures, which can be lost and rebuilt.
    pub fn is_stored(&self) -> bool {
        !matches!(self.store, Store::External(_))
    }

    pub fn change_follower(&self) -> Option<ChangeFollower> {
        let Store::Tables(tables, Some(evictor)) = &self.store else { return None };
        Some(ChangeFollower { evictor: evictor.clone(), database: tables.database.clone(), name: self.name.clone() })
    }

    /// `None` if the pipeline stores nothing.
    pub async fn start_staging(
        &self,
        range: DateRange,
        dry_run: bool,
        calendar: &Calendar,
    ) -> StoreResult<Option<NewStaging>> {
        match &self.store {
            Store::Periods(store) => {
                let staging = RedisStaging::start(store, range, dry_run).await?;
                let period_store = Some(staging.staged_store().clone());
                Ok(Some(NewStaging { staging: Box::new(staging), period_store }))
            }
            Store::Tables(tables, _) => {
                let staging = SqlStaging::start(tables, range, dry_run, calendar).await?;
                Ok(Some(NewStaging { staging: Box::new(staging), period_store: None }))
            }
            Store::External(_) => Ok(None),
        }
    }
}
