//! Reads a projection's shelves from the database.

use async_trait::async_trait;

use super::Tables;
use crate::pipeline::{ShelfPage, Shelves};
use crate::stores::StoreResult;
use crate::stores::checkpoint::Shelf;
use crate::stores::sql::{Connection, Param};

const PAGE_ROWS: usize = 1000;

impl Tables {
    /// Staged shelves are read on the connection of these tables, since no other connection sees them.
    async fn select_from_shelf(&self, shelf: Shelf, condition: &str, name: &str) -> StoreResult<Vec<(String, String)>> {
        let suffix = if self.staged { "_staged" } else { "" };
        let sql = format!(
            "select name, value from tallyd_shelves{suffix} where projection = $1 and shelf = $2 and {condition}"
        );
        let params = [self.set.name, shelf.name(), name].map(Param::text);
        if self.staged {
            let mut connection = self.take_connection().await?;
            let rows = connection.text_pairs(&sql, &params).await?;
            return self.keep(connection, rows);
        }
        let read = async |mut connection: Connection| {
            let rows = connection.text_pairs(&sql, &params).await?;
            connection.finish(rows)
        };
        self.database.read(read).await
    }
}

#[async_trait]
impl Shelves for Tables {
    async fn get(&self, shelf: Shelf, name: &str) -> StoreResult<String> {
        Ok(self.select_from_shelf(shelf, "name = $3", name).await?.pop().map(|(_, value)| value).unwrap_or_default())
    }

    async fn page(&self, shelf: Shelf, cursor: &str) -> StoreResult<ShelfPage> {
        let entries =
            self.select_from_shelf(shelf, &format!("name > $3 order by name limit {PAGE_ROWS}"), cursor).await?;
        let next = entries.get(PAGE_ROWS - 1).map(|(name, _)| name.clone());
        Ok(ShelfPage { entries, next })
    }
}
