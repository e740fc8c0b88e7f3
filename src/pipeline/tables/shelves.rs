//! Reads a projection's shelves from the database.

use async_trait::async_trait;

use super::TableWriter;
use super::statements::table_suffix;
use crate::pipeline::{ShelfPage, Shelves, Side};
use crate::stores::StoreResult;
use crate::stores::checkpoint::Shelf;
use crate::stores::sql::{Connection, Param};

const PAGE_ROWS: usize = 1000;

impl TableWriter {
    /// Returns each name with its text. `condition` has `name` as its parameter `$3`.
    async fn select_from_shelf(&self, shelf: Shelf, condition: &str, name: &str) -> StoreResult<Vec<(String, String)>> {
        let suffix = table_suffix(self.side);
        let sql = format!(
            "select name, value from tallyd_shelves{suffix} where projection = $1 and shelf = $2 and {condition}"
        );
        let params = [self.set.name.as_str(), shelf.name(), name].map(Param::text);

        // Only the rebuild's own connection sees the staged shelves.
        if self.side == Side::Staged {
            let mut connection = self.take_connection().await?;
            let rows = connection.text_pairs(&sql, &params).await?;
            self.put_back(connection);
            return Ok(rows);
        }

        let read = async |mut connection: Connection| {
            let rows = connection.text_pairs(&sql, &params).await?;
            connection.release_with(rows)
        };
        self.database.read(read).await
    }
}

#[async_trait]
impl Shelves for TableWriter {
    async fn get(&self, shelf: Shelf, name: &str) -> StoreResult<String> {
        let mut entries = self.select_from_shelf(shelf, "name = $3", name).await?;
        Ok(entries.pop().map(|(_, text)| text).unwrap_or_default())
    }

    async fn page(&self, shelf: Shelf, cursor: &str) -> StoreResult<ShelfPage> {
        let condition = format!("name > $3 order by name limit {PAGE_ROWS}");
        let entries = self.select_from_shelf(shelf, &condition, cursor).await?;
        // Only a full page can have a next page. The cursor is the page's last name.
        let next = entries.get(PAGE_ROWS - 1).map(|(name, _)| name.clone());
        Ok(ShelfPage { entries, next })
    }
}
