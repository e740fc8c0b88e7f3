//! What the database says of a ranking's items.

use std::collections::HashMap;

use serde_json::value::RawValue;

use super::catalog_changes::Changes;
use super::content::Failure;
use crate::pipeline::Liveness;
use crate::stores::StoreResult;
use crate::stores::sql::{Cells, Select, Source};

const ITEMS_PER_QUERY: usize = 500;

#[derive(Clone)]
pub struct Entry {
    pub is_listed: bool,
    pub label: Option<String>,
    /// A JSON object whose members are scalars or arrays of scalars. `None` for an item that the catalog lacks.
    pub details: Option<Box<RawValue>>,
}

impl Entry {
    pub fn without_details(is_listed: bool) -> Self {
        Self { is_listed, label: None, details: None }
    }
}

type ReadRow = dyn Fn(&Cells<'_>) -> StoreResult<Entry> + Send + Sync;

pub struct Catalog {
    /// Its key is the item. Without a source, every item is unknown.
    pub source: Option<Source>,
    pub read_row: Box<ReadRow>,
    pub changes: Changes,
    /// The members of the details that a filter may name.
    pub fields: Vec<String>,
    pub list_unknown: bool,
    /// Set if answers are stale while the catalog's own pipeline stands still or is behind.
    pub liveness: Option<Liveness>,
}

impl Catalog {
    /// An entry for each item, in their order. An unknown item may have been unlisted before the catalog lost its
    /// entries, and so is not listed after a loss.
    pub(super) async fn look_up(&self, items: &[String], has_lost_entries: bool) -> Result<Vec<Entry>, Failure> {
        let mut found: HashMap<String, Entry> = HashMap::with_capacity(items.len());
        if let Some(source) = &self.source {
            for some_items in items.chunks(ITEMS_PER_QUERY) {
                let keys: Vec<&str> = some_items.iter().map(String::as_str).collect();
                let add = |row: &Cells<'_>| {
                    found.insert(row.key()?.into(), (self.read_row)(row)?);
                    Ok(())
                };
                source.each(Select::Keys(&keys), add).await.or(Err(Failure::Database))?;
            }
        }

        let lists_unknown = self.list_unknown && !has_lost_entries;
        let entry_of = |item: &String| found.remove(item).unwrap_or(Entry::without_details(lists_unknown));
        Ok(items.iter().map(entry_of).collect())
    }
}
