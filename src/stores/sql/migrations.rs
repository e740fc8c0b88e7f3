//! Brings the managed tables up to date. Any number of processes may do so at once.

use super::{Connection, Dialect, Param};
use crate::stores::{StoreError, StoreResult};

/// SQLite's and PostgreSQL's, oldest first. The format version is how many have been applied.
const MIGRATIONS: [(&str, &str); 1] = [(
    include_str!("../../../schemas/sql/sqlite/0001_tables.sql"),
    include_str!("../../../schemas/sql/postgres/0001_tables.sql"),
)];

/// "tallyd" in ASCII.
const ADVISORY_LOCK: i64 = 0x7461_6c6c_7964;

pub async fn version(connection: &mut Connection) -> StoreResult<usize> {
    let stored = connection.number("select max(version) from tallyd_format", &[]).await?;
    usize::try_from(stored).ok().filter(|stored| *stored <= MIGRATIONS.len()).ok_or_else(|| {
        StoreError::Fatal(format!(
            "the database has format {stored} and this tallyd knows up to {}; \
            run the release that wrote it, or use another database",
            MIGRATIONS.len()
        ))
    })
}

pub async fn apply(connection: &mut Connection) -> StoreResult<()> {
    // Without a lock or the right to create tables, where there is nothing to do.
    if version(connection).await.is_ok_and(|version| version == MIGRATIONS.len()) {
        return Ok(());
    }
    let postgres = connection.dialect() == Dialect::Postgres;
    connection.begin().await?;
    if postgres {
        connection.script(&format!("select pg_advisory_xact_lock({ADVISORY_LOCK})")).await?;
    }
    connection.script("create table if not exists tallyd_format (version bigint primary key)").await?;
    for (at, (for_sqlite, for_postgres)) in MIGRATIONS.iter().enumerate().skip(version(connection).await?) {
        connection.script(if postgres { for_postgres } else { for_sqlite }).await?;
        connection.execute("insert into tallyd_format values ($1)", &[Param::int(at as i64 + 1)]).await?;
    }
    connection.script("commit").await
}
