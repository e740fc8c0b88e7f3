//! Reads what a projection keeps beside its data. See [`Shelf`].

use std::collections::BTreeMap;

use async_trait::async_trait;

use crate::stores::StoreResult;
use crate::stores::checkpoint::Shelf;

pub struct ShelfPage {
    /// Each name with its text.
    pub entries: Vec<(String, String)>,
    /// The cursor of the next page; `None` after the last.
    pub next: Option<String>,
}

#[async_trait]
pub trait Shelves: Send + Sync {
    /// Returns the entry's text, which is empty if there is no such entry.
    async fn get(&self, shelf: Shelf, name: &str) -> StoreResult<String>;

    /// Returns about a thousand entries. The first page has the empty cursor.
    async fn page(&self, shelf: Shelf, cursor: &str) -> StoreResult<ShelfPage>;

    async fn all(&self, shelf: Shelf) -> StoreResult<BTreeMap<String, String>> {
        let mut entries = BTreeMap::new();
        let mut next = Some(String::new());
        while let Some(cursor) = next {
            let page = self.page(shelf, &cursor).await?;
            entries.extend(page.entries);
            next = page.next;
        }
        Ok(entries)
    }
}
