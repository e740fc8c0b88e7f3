//! The catalogs that the database holds, so that a catalog can be found when its declaration is gone.

use crate::stores::StoreResult;
use crate::stores::sql::{Database, Param};

const TABLES: [&str; 5] =
    ["tallyd_catalog_entries", "tallyd_changes", "tallyd_checkpoints", "tallyd_shelves", "tallyd_erased_items"];

/// The names of their projections.
pub async fn list(database: &Database) -> StoreResult<Vec<String>> {
    let mut connection = database.connect().await?;
    let names = connection.texts("select name from tallyd_writers where name like 'catalogs.%'", &[]).await?;
    connection.release_with(names)
}

pub async fn remove(database: &Database, projection: &str) -> StoreResult<()> {
    let params = [Param::text(projection)];
    let mut connection = database.connect().await?;
    connection.begin().await?;
    connection.execute("delete from tallyd_writers where name = $1", &params).await?;
    for table in TABLES {
        connection.execute(&format!("delete from {table} where projection = $1"), &params).await?;
    }
    connection.script("commit").await
}
