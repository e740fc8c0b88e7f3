//! Brings the managed tables up to date, and reserves them for one namespace.
//! Any number of processes may do so at once.

use super::{Connection, Dialect, Param};
use crate::stores::{StoreError, StoreResult};

struct Migration {
    sqlite: &'static str,
    postgres: &'static str,
}

/// Oldest first. The format version is the number of migrations that have been applied.
const MIGRATIONS: [Migration; 4] = [
    Migration {
        sqlite: include_str!("../../../schemas/sql/sqlite/0001_tables.sql"),
        postgres: include_str!("../../../schemas/sql/postgres/0001_tables.sql"),
    },
    Migration {
        sqlite: include_str!("../../../schemas/sql/sqlite/0002_owner_and_region.sql"),
        postgres: include_str!("../../../schemas/sql/postgres/0002_owner_and_region.sql"),
    },
    Migration {
        sqlite: include_str!("../../../schemas/sql/sqlite/0003_questions_and_erasure.sql"),
        postgres: include_str!("../../../schemas/sql/postgres/0003_questions_and_erasure.sql"),
    },
    Migration {
        sqlite: include_str!("../../../schemas/sql/sqlite/0004_visibility_and_releases.sql"),
        postgres: include_str!("../../../schemas/sql/postgres/0004_visibility_and_releases.sql"),
    },
];
/// The first format version that has the table `tallyd_owner`.
const FIRST_WITH_OWNER: usize = 2;

/// "tallyd" in ASCII.
const ADVISORY_LOCK: i64 = 0x7461_6c6c_7964;

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Use,
    /// Neither migrates nor claims the tables, so that an inspection stops no running process.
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
    match usize::try_from(stored) {
        Ok(version) if version <= MIGRATIONS.len() => Ok(version),
        _ => Err(StoreError::Fatal(format!(
            "the database has format {stored} and this tallyd knows up to {}; \
            run the release that wrote it, or use another database",
            MIGRATIONS.len()
        ))),
    }
}

/// Fails if another namespace owns the tables. The first namespace that uses the tables becomes their owner.
pub async fn verify(connection: &mut Connection, namespace: &str, access: Access) -> StoreResult<()> {
    if version(connection).await? < FIRST_WITH_OWNER {
        return Ok(());
    }

    // Another process may win the claim, so the owner is read again after a claim.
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

/// Migrates in one transaction, so a process that is killed leaves the tables as they were.
pub async fn apply(connection: &mut Connection, access: Access) -> StoreResult<()> {
    let is_postgres = connection.dialect() == Dialect::Postgres;
    if is_postgres {
        require_utf8(connection).await?;
    }

    // Where there is nothing to migrate, neither a lock nor the right to create tables is needed.
    if version(connection).await.is_ok_and(|version| version == MIGRATIONS.len() || access == Access::Inspect) {
        return Ok(());
    }

    connection.begin().await?;
    if is_postgres {
        connection.script(&format!("select pg_advisory_xact_lock({ADVISORY_LOCK})")).await?;
    }
    connection.script("create table if not exists tallyd_format (version bigint primary key)").await?;

    let applied = version(connection).await?;
    for (index, migration) in MIGRATIONS.iter().enumerate().skip(applied) {
        connection.script(if is_postgres { migration.postgres } else { migration.sqlite }).await?;
        connection.execute("insert into tallyd_format values ($1)", &[Param::int(index as i64 + 1)]).await?;
    }
    connection.script("commit").await
}
