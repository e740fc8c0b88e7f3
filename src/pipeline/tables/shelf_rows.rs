//! In SQL the shelves are rows of `tallyd_shelves`. A rebuild has a temporary copy, whose name ends in `_staged`.

use std::collections::HashMap;

use super::statements::{among, insert};
use crate::stores::StoreResult;
use crate::stores::checkpoint::CompareAndSet;
use crate::stores::sql::{Connection, Param};

/// The shelf and the name of each move that is made on a shelf.
fn places<'a>(updates: impl Iterator<Item = &'a CompareAndSet>) -> Vec<[&'a str; 2]> {
    updates.filter_map(|step| Some([step.shelf?.name(), step.field.as_str()])).collect()
}

/// Whether the live shelves hold what the moves expect.
pub async fn are_as_expected(
    connection: &mut Connection,
    projection: &str,
    updates: &[CompareAndSet],
) -> StoreResult<bool> {
    let places = places(updates.iter());
    if places.is_empty() {
        return Ok(true);
    }
    let (chosen, list) = among(connection.dialect(), &["shelf", "name"], places);
    let sql = format!("select shelf || name, value from tallyd_shelves where projection = '{projection}' and {chosen}");
    let stored: HashMap<String, String> = connection.text_pairs(&sql, &list).await?.into_iter().collect();
    let is_expected = |step: &CompareAndSet| {
        let Some(shelf) = step.shelf else { return true };
        stored.get(&format!("{}{}", shelf.name(), step.field)).map_or("", String::as_str).as_bytes() == step.from
    };
    Ok(updates.iter().all(is_expected))
}

pub async fn write(
    connection: &mut Connection,
    projection: &str,
    suffix: &str,
    updates: &[CompareAndSet],
) -> StoreResult<()> {
    let emptied = places(updates.iter().filter(|step| step.to.is_empty()));
    if !emptied.is_empty() {
        let (chosen, list) = among(connection.dialect(), &["shelf", "name"], emptied);
        let sql = format!("delete from tallyd_shelves{suffix} where projection = '{projection}' and {chosen}");
        connection.execute(&sql, &list).await?;
    }
    let row = |step: &CompareAndSet| {
        Some([projection, step.shelf?.name(), &step.field, &step.text()].map(Param::text).into())
    };
    let rows = updates.iter().filter(|step| !step.to.is_empty()).filter_map(row).collect();
    let head = format!("insert into tallyd_shelves{suffix} (projection, shelf, name, value)");
    insert(connection, (&head, "on conflict (projection, shelf, name) do update set value = excluded.value"), rows)
        .await
}
