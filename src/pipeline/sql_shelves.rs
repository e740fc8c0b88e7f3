//! In SQL the shelves are rows of `tallyd_shelves`. A rebuild has a temporary copy, whose name ends in `_staged`.

use std::collections::HashMap;

use async_trait::async_trait;

use super::people::among;
use super::transaction::insert;
use super::{ShelfPage, Shelves, Tables};
use crate::stores::StoreResult;
use crate::stores::checkpoint::{Move, Shelf};
use crate::stores::sql::{Connection, Param, Row};

const PAGE_ROWS: usize = 1000;

fn name_and_value(row: &dyn Row) -> StoreResult<(String, String)> {
    Ok((row.text(0)?.unwrap_or_default().into(), row.text(1)?.unwrap_or_default().into()))
}

/// The shelf and the name of each move that is made on a shelf.
fn places<'a>(moves: impl Iterator<Item = &'a Move>) -> Vec<[&'a str; 2]> {
    moves.filter_map(|step| Some([step.shelf?.name(), step.field.as_str()])).collect()
}

/// Whether the live shelves hold what the moves expect.
pub async fn are_as_expected(connection: &mut Connection, projection: &str, moves: &[Move]) -> StoreResult<bool> {
    let places = places(moves.iter());
    if places.is_empty() {
        return Ok(true);
    }
    let (chosen, list) = among(connection.dialect(), &["shelf", "name"], places);
    let sql = format!("select shelf || name, value from tallyd_shelves where projection = '{projection}' and {chosen}");
    let stored: HashMap<String, String> = connection.all(&sql, &list, name_and_value).await?.into_iter().collect();
    let is_expected = |step: &Move| {
        let Some(shelf) = step.shelf else { return true };
        stored.get(&format!("{}{}", shelf.name(), step.field)).map_or("", String::as_str).as_bytes() == step.from
    };
    Ok(moves.iter().all(is_expected))
}

pub async fn write(connection: &mut Connection, projection: &str, suffix: &str, moves: &[Move]) -> StoreResult<()> {
    let emptied = places(moves.iter().filter(|step| step.to.is_empty()));
    if !emptied.is_empty() {
        let (chosen, list) = among(connection.dialect(), &["shelf", "name"], emptied);
        let sql = format!("delete from tallyd_shelves{suffix} where projection = '{projection}' and {chosen}");
        connection.execute(&sql, &list).await?;
    }
    let row = |step: &Move| Some([projection, step.shelf?.name(), &step.field, &step.text()].map(Param::text).into());
    let rows = moves.iter().filter(|step| !step.to.is_empty()).filter_map(row).collect();
    let head = format!("insert into tallyd_shelves{suffix} (projection, shelf, name, value)");
    insert(connection, (&head, "on conflict (projection, shelf, name) do update set value = excluded.value"), rows)
        .await
}

/// Reads on the connection of these tables if they are staged, since no other connection sees them.
pub struct SqlShelves(pub Tables);

impl SqlShelves {
    async fn select(&self, shelf: Shelf, condition: &str, name: &str) -> StoreResult<Vec<(String, String)>> {
        let Self(tables) = self;
        let suffix = if tables.staged { "_staged" } else { "" };
        let sql = format!(
            "select name, value from tallyd_shelves{suffix} where projection = $1 and shelf = $2 and {condition}"
        );
        let params = [tables.set.name, shelf.name(), name].map(Param::text);
        if tables.staged {
            let mut connection = tables.take_connection().await?;
            let rows = connection.all(&sql, &params, name_and_value).await?;
            return tables.keep(connection, rows);
        }
        let read = async |mut connection: Connection| {
            let rows = connection.all(&sql, &params, name_and_value).await?;
            connection.finish(rows)
        };
        tables.database.read(read).await
    }
}

#[async_trait]
impl Shelves for SqlShelves {
    async fn get(&self, shelf: Shelf, name: &str) -> StoreResult<String> {
        Ok(self.select(shelf, "name = $3", name).await?.pop().map(|(_, value)| value).unwrap_or_default())
    }

    async fn page(&self, shelf: Shelf, cursor: &str) -> StoreResult<ShelfPage> {
        let entries = self.select(shelf, &format!("name > $3 order by name limit {PAGE_ROWS}"), cursor).await?;
        let next = entries.get(PAGE_ROWS - 1).map(|(name, _)| name.clone());
        Ok(ShelfPage { entries, next })
    }
}
