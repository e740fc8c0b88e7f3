//! How a reader learns which entries of a catalog have changed.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use super::content::Failure;
use crate::pipeline::{Defect, Evictor, NotedChange, TableSet, last_seq};
use crate::stores::redis::{Call, Keyspace, Script};
use crate::stores::sql::{Connection, Database};
use crate::stores::{Outage, StoreResult};

static EVICTED: LazyLock<Script> = LazyLock::new(|| Script::new("no-writes", include_str!("evicted.lua")));

const CHANGES_PER_QUERY: usize = 1000;
/// A change in the user's own tables shows within this time.
const MAX_AGE_OF_UNANNOUNCED: Duration = Duration::from_secs(2);

pub enum Changes {
    /// tallyd's own table, whose commits note the ids that they change.
    Noted { database: Database, set: Arc<TableSet>, outage: Outage },
    /// The user's table, with events that an [`Evictor`] logs. A change without an event shows within `max_age`.
    Evicted { keyspace: Keyspace, max_age: Duration },
    /// The user's table, which has to be read again and again.
    Unannounced,
}

/// How far a reader has followed a catalog's changes.
#[derive(Clone, Default)]
pub struct Position {
    /// The last change that was read.
    noted: Option<NotedChange>,
    /// The last commit of which all changes were read.
    last_seq: i64,
    pub defect: Option<Defect>,
    incarnation: String,
    stamp: String,
}

pub enum ChangePage {
    Ids {
        ids: Vec<String>,
        has_more: bool,
    },
    /// Any entry may have changed. Later pages tell all changes from now on.
    Lost,
}

impl ChangePage {
    const EMPTY: Self = Self::Ids { ids: Vec::new(), has_more: false };
}

impl Changes {
    pub fn noted(database: &Database, set: &Arc<TableSet>) -> Self {
        let outage = Outage::new(format!("following the changes of {}", set.name));
        Self::Noted { database: database.clone(), set: set.clone(), outage }
    }

    /// For how long an entry may be trusted; `None` if every change is told.
    pub(super) fn max_age(&self) -> Option<Duration> {
        match self {
            Self::Noted { .. } => None,
            Self::Evicted { max_age, .. } => Some(*max_age),
            Self::Unannounced => Some(MAX_AGE_OF_UNANNOUNCED),
        }
    }

    pub(super) async fn next_page(&self, position: &mut Position) -> Result<ChangePage, Failure> {
        match self {
            Self::Noted { database, set, outage } => {
                let read = async |mut connection: Connection| {
                    let page = position.read_noted(&mut connection, set).await?;
                    connection.release_with(page)
                };
                let page = database.read(read).await;
                outage.note(&page);
                page.or(Err(Failure::Database))
            }
            Self::Evicted { keyspace, .. } => Ok(position.read_evicted(keyspace).await?),
            Self::Unannounced => Ok(ChangePage::EMPTY),
        }
    }
}

impl Position {
    pub fn has_lost_entries(&self) -> bool {
        self.defect == Some(Defect::Lost)
    }

    async fn read_noted(&mut self, connection: &mut Connection, set: &TableSet) -> StoreResult<ChangePage> {
        let seq = last_seq(connection, &set.name).await?;
        if self.noted.is_some() && seq == self.last_seq {
            return Ok(ChangePage::EMPTY);
        }
        let had_lost_entries = self.has_lost_entries();
        self.defect = set.defect(connection).await?;

        // A lower number means that the database was restored from a copy.
        let is_continued = seq > self.last_seq && self.has_lost_entries() == had_lost_entries;
        let Some(noted) = self.noted.as_ref().filter(|_| is_continued) else {
            self.noted = Some(NotedChange { seq: seq + 1, id: String::new() });
            self.last_seq = seq;
            return Ok(ChangePage::Lost);
        };

        let changes = noted.following(connection, &set.name, CHANGES_PER_QUERY).await?;
        let has_more = changes.len() == CHANGES_PER_QUERY;
        if let Some(last) = changes.last() {
            self.noted = Some(last.clone());
        }
        if !has_more {
            self.last_seq = seq;
        }
        Ok(ChangePage::Ids { ids: changes.into_iter().map(|change| change.id).collect(), has_more })
    }

    async fn read_evicted(&mut self, keyspace: &Keyspace) -> StoreResult<ChangePage> {
        let mut call = Call::default();
        call.key(keyspace.key(Evictor::CHANGES)).arg(&self.stamp);
        let (incarnation, stamp, entries): (String, String, Option<Vec<String>>) =
            keyspace.run(&EVICTED, &call).await?;

        let is_same_redis = incarnation == self.incarnation;
        self.incarnation = incarnation;
        self.stamp = stamp;
        let Some(entries) = entries.filter(|_| is_same_redis) else { return Ok(ChangePage::Lost) };

        // An entry's first line is a stamp.
        let ids = entries.iter().flat_map(|entry| entry.split('\n').skip(1)).map(String::from).collect();
        Ok(ChangePage::Ids { ids, has_more: false })
    }
}
