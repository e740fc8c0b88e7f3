//! In SQL the shelves are rows of `tallyd_shelves`. A rebuild has a temporary copy, whose name ends in `_staged`.

use std::collections::HashMap;

use super::statements::{Selection, among, insert, table_suffix};
use crate::pipeline::Side;
use crate::stores::StoreResult;
use crate::stores::checkpoint::CompareAndSet;
use crate::stores::sql::{Connection, Param};

/// The columns that identify one of a projection's entries.
const ENTRY_COLUMNS: &[&str] = &["shelf", "name"];

/// The values of [`ENTRY_COLUMNS`] for an update. `None` if the update is not on a shelf.
fn entry_of(update: &CompareAndSet) -> Option<[&str; 2]> {
    let shelf = update.shelf?;
    Some([shelf.name(), update.field.as_str()])
}

/// Whether the live shelves hold what the updates expect.
pub async fn are_as_expected(
    connection: &mut Connection,
    projection: &str,
    updates: &[CompareAndSet],
) -> StoreResult<bool> {
    let entries: Vec<[&str; 2]> = updates.iter().filter_map(entry_of).collect();
    if entries.is_empty() {
        return Ok(true);
    }

    let Selection { condition, params } = among(connection.dialect(), ENTRY_COLUMNS, entries);
    let sql =
        format!("select shelf || name, value from tallyd_shelves where projection = '{projection}' and {condition}");
    let stored: HashMap<String, String> = connection.text_pairs(&sql, &params).await?.into_iter().collect();

    for update in updates {
        let Some([shelf, name]) = entry_of(update) else { continue };
        let stored_text = stored.get(&format!("{shelf}{name}")).map_or("", String::as_str);
        if stored_text.as_bytes() != update.from {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Applies the updates that are on a shelf. An update to the empty text deletes its entry.
pub async fn write(
    connection: &mut Connection,
    projection: &str,
    side: Side,
    updates: &[CompareAndSet],
) -> StoreResult<()> {
    let mut deleted_entries: Vec<[&str; 2]> = Vec::new();
    let mut rows: Vec<Vec<Param>> = Vec::new();
    for update in updates {
        let Some([shelf, name]) = entry_of(update) else { continue };
        if update.to.is_empty() {
            deleted_entries.push([shelf, name]);
        } else {
            rows.push(vec![
                Param::text(projection),
                Param::text(shelf),
                Param::text(name),
                Param::text(&update.text()),
            ]);
        }
    }

    let suffix = table_suffix(side);
    if !deleted_entries.is_empty() {
        let Selection { condition, params } = among(connection.dialect(), ENTRY_COLUMNS, deleted_entries);
        let sql = format!("delete from tallyd_shelves{suffix} where projection = '{projection}' and {condition}");
        connection.execute(&sql, &params).await?;
    }

    let head = format!("insert into tallyd_shelves{suffix} (projection, shelf, name, value)");
    let tail = "on conflict (projection, shelf, name) do update set value = excluded.value";
    insert(connection, &head, tail, rows).await
}
