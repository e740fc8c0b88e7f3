//! Keeps erased items out of a projection's tables. `tallyd_erased_items` is the database's copy of the erasure topic.

use std::time::Duration;

use super::TableSet;
use super::statements::{Selection, among, insert, table_suffix};
use super::transaction::{Transaction, begin};
use crate::pipeline::Side;
use crate::sources::kafka::ErasedItems;
use crate::stores::sql::{Connection, Param};
use crate::stores::{StoreError, StoreResult};

const IDS_PER_QUERY: usize = 10_000;
const HOLD_RETRIES: u32 = 1200;
const HOLD_RETRY_PAUSE: Duration = Duration::from_millis(100);

/// A projection's stored erasures, as a writer last read them.
#[derive(Clone, Default)]
pub struct StoredErasures {
    pub items: ErasedItems,
    count: i64,
}

impl StoredErasures {
    pub async fn refresh(&mut self, connection: &mut Connection, projection: &str) -> StoreResult<()> {
        let sql = "select count(*) from tallyd_erased_items where projection = $1";
        let count = connection.number(sql, &[Param::text(projection)]).await?;
        if count != self.count {
            *self = Self { items: ErasedItems::new(digests(connection, projection, "1 = 1").await?), count };
        }
        Ok(())
    }
}

async fn digests(connection: &mut Connection, projection: &str, condition: &str) -> StoreResult<Vec<String>> {
    let sql = format!("select digest from tallyd_erased_items where projection = $1 and {condition}");
    connection.texts(&sql, &[Param::text(projection)]).await
}

/// Whether the projection has stored and purged at least so many erasures, and has none left to purge.
pub async fn is_purged(connection: &mut Connection, projection: &str, count: usize) -> StoreResult<bool> {
    let sql = "select case when min(is_purged) = 1 then count(*) end from tallyd_erased_items where projection = $1";
    Ok(connection.number(sql, &[Param::text(projection)]).await? >= count as i64)
}

/// Opens a transaction that no commit of the projection overlaps. It waits for a rebuild's hold to end.
async fn begin_patiently(connection: &mut Connection, projection: &str) -> StoreResult<()> {
    for _ in 0..HOLD_RETRIES {
        if let Transaction::Open(_) = begin(connection, projection, &[], None).await? {
            return Ok(());
        }
        tokio::time::sleep(HOLD_RETRY_PAUSE).await;
    }
    Err(StoreError::Transient("another process has held commits back for two minutes".into()))
}

/// Stores the erasures that this process knows of. No later commit writes their items.
pub async fn adopt(connection: &mut Connection, set: &TableSet) -> StoreResult<()> {
    let mut lacking = set.erasures.as_ref().map(|scope| scope.digests()).unwrap_or_default();
    if lacking.is_empty() {
        return Ok(());
    }
    let stored: foldhash::HashSet<String> = digests(connection, &set.name, "1 = 1").await?.into_iter().collect();
    lacking.retain(|digest| !stored.contains(digest));
    if lacking.is_empty() {
        return Ok(());
    }

    let rows = lacking.iter().map(|digest| vec![Param::text(&set.name), Param::text(digest), Param::int(0)]).collect();
    begin_patiently(connection, &set.name).await?;
    let head = "insert into tallyd_erased_items (projection, digest, is_purged)";
    insert(connection, head, "on conflict do nothing", rows).await?;
    connection.script("commit").await
}

/// Deletes the live rows of the stored erasures that are not purged yet.
pub async fn purge_live(connection: &mut Connection, set: &TableSet) -> StoreResult<()> {
    let projection = set.name.as_str();
    let unpurged = digests(connection, projection, "is_purged = 0").await?;
    if unpurged.is_empty() {
        return Ok(());
    }

    let erased = ErasedItems::new(unpurged.clone());
    delete_rows(connection, set, Side::Live, &erased).await?;
    delete_ids(connection, "tallyd_changes", &format!("projection = '{projection}'"), &erased).await?;

    let purged: Vec<[&String; 1]> = unpurged.iter().map(|digest| [digest]).collect();
    let Selection { condition, params } = among(connection.dialect(), &["digest"], purged);
    let sql = format!("update tallyd_erased_items set is_purged = 1 where projection = '{projection}' and {condition}");
    connection.begin().await?;
    connection.execute(&sql, &params).await?;
    connection.script("update tallyd_erasure set erasures = erasures + 1; commit").await
}

/// Deletes from a rebuild's copy the items that were erased while the rebuild ran.
pub async fn purge_staged(connection: &mut Connection, set: &TableSet) -> StoreResult<()> {
    if set.erasures.is_none() {
        return Ok(());
    }
    let erased = ErasedItems::new(digests(connection, &set.name, "1 = 1").await?);
    if erased.is_empty() {
        return Ok(());
    }
    delete_rows(connection, set, Side::Staged, &erased).await
}

async fn delete_rows(connection: &mut Connection, set: &TableSet, side: Side, erased: &ErasedItems) -> StoreResult<()> {
    for table in set.tables {
        let name = format!("{}{}", table.name, table_suffix(side));
        delete_ids(connection, &name, &set.own_rows(), erased).await?;
    }
    Ok(())
}

/// Only digests are known, so every `id` among the rows that `own_rows` selects is looked at.
async fn delete_ids(connection: &mut Connection, table: &str, own_rows: &str, erased: &ErasedItems) -> StoreResult<()> {
    let select = format!("select id from {table} where {own_rows} and id > $1 order by id limit {IDS_PER_QUERY}");
    let delete = format!("delete from {table} where {own_rows} and id = $1");
    let mut after = String::new();
    loop {
        let mut ids = connection.texts(&select, &[Param::text(&after)]).await?;
        for id in ids.iter().filter(|id| erased.contains(id)) {
            connection.execute(&delete, &[Param::text(id)]).await?;
        }

        let Some(last) = ids.pop() else { return Ok(()) };
        after = last;
    }
}
