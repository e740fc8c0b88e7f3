//! Brings the managed tables up to date, and keeps them for one namespace. Any number of processes may do so at once.

use super::{Connection, Dialect, Param};
use crate::stores::{StoreError, StoreResult};

/// SQLite's and PostgreSQL's, oldest first. The format version is how many have been applied.
const MIGRATIONS: [(&str, &str); 4] = [
    (
        include_str!("../../../schemas/sql/sqlite/0001_tables.sql"),
        include_str!("../../../schemas/sql/postgres/0001_tables.sql"),
    ),
    (
        include_str!("../../../schemas/sql/sqlite/0002_owner_and_region.sql"),
        include_str!("../../../schemas/sql/postgres/0002_owner_and_region.sql"),
    ),
    (
        include_str!("../../../schemas/sql/sqlite/0003_questions_and_erasure.sql"),
        include_str!("../../../schemas/sql/postgres/0003_questions_and_erasure.sql"),
    ),
    (
        include_str!("../../../schemas/sql/sqlite/0004_visibility_and_releases.sql"),
        include_str!("../../../schemas/sql/postgres/0004_visibility_and_releases.sql"),
    ),
];
const FIRST_WITH_OWNER: usize = 2;

/// "tallyd" in ASCII.
const ADVISORY_LOCK: i64 = 0x7461_6c6c_7964;

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Use,
    /// Neither migrates nor claims the tables, so that looking at them stops no running process.
    Inspect,
}

/// In another encoding, one character could make PostgreSQL refuse a whole batch. SQL_ASCII stores any bytes.
async fn require_utf8(connection: &mut Connection) -> StoreResult<()> {
    let encoding = connection.texts("select current_setting('server_encoding')", &[]).await?.concat();
    if matches!(encoding.as_str(), "UTF8" | "SQL_ASCII") {
        return Ok(());
    }
    Err(StoreError::Fatal(format!(
        "the database has the encoding {encoding}, and tallyd's tables need UTF8. Create a database with \
        `createdb --encoding UTF8 --template template0`, copy any tables of tallyd's there with pg_dump, \
        and name that database in database.url"
    )))
}

async fn version(connection: &mut Connection) -> StoreResult<usize> {
    let stored = connection.number("select max(version) from tallyd_format", &[]).await?;
    usize::try_from(stored).ok().filter(|stored| *stored <= MIGRATIONS.len()).ok_or_else(|| {
        StoreError::Fatal(format!(
            "the database has format {stored} and this tallyd knows up to {}; \
            run the release that wrote it, or use another database",
            MIGRATIONS.len()
        ))
    })
}

/// The first namespace that uses the tables owns them.
pub async fn verify(connection: &mut Connection, namespace: &str, access: Access) -> StoreResult<()> {
    if version(connection).await? < FIRST_WITH_OWNER {
        return Ok(());
    }
    loop {
        match connection.texts("select namespace from tallyd_owner", &[]).await?.pop() {
            None if access == Access::Use => {
                let claim = "insert into tallyd_owner (id, namespace) values (1, $1) on conflict do nothing";
                connection.execute(claim, &[Param::text(namespace)]).await?;
            }
            Some(owner) if owner != namespace => {
                return Err(StoreError::Fatal(format!(
                    "the database's tables belong to the namespace {owner}, and this is {namespace}. Give it tables \
                    of its own with database.table_prefix, or hand these over: update {} set namespace = '{namespace}'",
                    connection.prefixed("tallyd_owner")
                )));
            }
            _ => return Ok(()),
        }
    }
}

/// In one transaction, so a process that is killed leaves the tables as they were.
pub async fn apply(connection: &mut Connection, access: Access) -> StoreResult<()> {
    let postgres = connection.dialect() == Dialect::Postgres;
    if postgres {
        require_utf8(connection).await?;
    }
    // Without a lock or the right to create tables, where there is nothing to do.
    if version(connection).await.is_ok_and(|version| version == MIGRATIONS.len() || access == Access::Inspect) {
        return Ok(());
    }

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
