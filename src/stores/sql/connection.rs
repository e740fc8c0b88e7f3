//! One connection to any of the three databases, behind one small interface.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use futures_util::future::BoxFuture;
use sqlx::mysql::MySqlRow;
use sqlx::pool::PoolConnection;
use sqlx::postgres::PgRow;
use sqlx::sqlite::SqliteRow;
use sqlx::{AssertSqlSafe, Column as _, Executor, MySql, Postgres, Row as _, SqlSafeStr, Sqlite, Statement, TypeInfo};

use crate::config::TABLE_PREFIX;
use crate::stores::{StoreError, StoreResult};

const RETURN_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    Sqlite,
    Postgres,
    MySql,
}

impl Dialect {
    /// The placeholder of the `n`th parameter, counted from 1.
    pub fn mark(self, n: usize) -> String {
        if self == Self::Postgres { format!("${n}") } else { "?".into() }
    }

    pub fn as_text(self, expression: &str) -> String {
        format!("cast({expression} as {})", if self == Self::MySql { "char" } else { "text" })
    }
}

/// `None` sorts first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Param {
    Int(Option<i64>),
    Text(Option<String>),
    Bytes(Vec<u8>),
}

impl Param {
    pub fn text(text: &str) -> Self {
        Self::Text(Some(text.into()))
    }

    pub fn int(number: i64) -> Self {
        Self::Int(Some(number))
    }

    pub fn as_text(&self) -> Option<&str> {
        if let Self::Text(text) = self { text.as_deref() } else { None }
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Int(None) | Self::Text(None))
    }
}

pub trait Row {
    fn text(&self, column: usize) -> StoreResult<Option<&str>>;
    fn int(&self, column: usize) -> StoreResult<Option<i64>>;
}

macro_rules! rows {
    ($($row:ty),*) => {$(
        impl Row for $row {
            // tallyd wrote the select list, so it knows the types; checking them costs a lookup a cell.
            fn text(&self, column: usize) -> StoreResult<Option<&str>> {
                Ok(self.try_get_unchecked(column)?)
            }

            fn int(&self, column: usize) -> StoreResult<Option<i64>> {
                Ok(self.try_get_unchecked(column)?)
            }
        }
    )*};
}

rows!(SqliteRow, PgRow, MySqlRow);

/// A column of a query's result.
pub struct Column {
    pub name: String,
    pub sql_type: String,
}

/// Dropping a connection closes it, which rolls back. So an error or a cancelled call leaves nothing for the next user.
pub struct Connection {
    pub(super) driver: Driver,
    /// Only in managed mode, where every statement is tallyd's own, and only if the prefix is not the default.
    pub(super) table_prefix: Option<Arc<str>>,
}

pub(super) enum Driver {
    Sqlite(Handle<Sqlite>),
    Postgres(Handle<Postgres>),
    MySql(Handle<MySql>),
}

pub(super) enum Handle<DB: sqlx::Database> {
    Own(DB::Connection),
    /// `None` once the pool has the connection back.
    Pooled(Option<PoolConnection<DB>>),
}

impl<DB: sqlx::Database> Handle<DB> {
    fn connection(&mut self) -> sqlx::Result<&mut DB::Connection> {
        match self {
            Self::Own(connection) => Ok(connection),
            Self::Pooled(connection) => connection.as_deref_mut().ok_or(sqlx::Error::PoolClosed),
        }
    }

    /// The pool pings the connection first. Without a limit, a server that has vanished would keep the pool's slot.
    fn return_to_pool(&mut self) {
        if let Self::Pooled(connection) = self
            && let Some(mut connection) = connection.take()
        {
            tokio::spawn(tokio::time::timeout(RETURN_TIMEOUT, connection.return_to_pool()));
        }
    }
}

impl<DB: sqlx::Database> Drop for Handle<DB> {
    /// The pool would wait for a query that was given up, and a lost server never ends that query.
    fn drop(&mut self) {
        if let Self::Pooled(connection) = self {
            connection.take().map(PoolConnection::detach);
        }
    }
}

macro_rules! on_any {
    ($self:ident, $handle:ident => $body:expr) => {
        match &mut $self.driver {
            Driver::Sqlite($handle) => $body,
            Driver::Postgres($handle) => $body,
            Driver::MySql($handle) => $body,
        }
    };
}

type Visit<'a> = dyn FnMut(&dyn Row) -> StoreResult<()> + Send + 'a;

impl Connection {
    pub fn dialect(&self) -> Dialect {
        match self.driver {
            Driver::Sqlite(_) => Dialect::Sqlite,
            Driver::Postgres(_) => Dialect::Postgres,
            Driver::MySql(_) => Dialect::MySql,
        }
    }

    /// Ends a read that has succeeded, and hands the connection back to its pool.
    pub fn release_with<T>(mut self, result: T) -> StoreResult<T> {
        on_any!(self, handle => handle.return_to_pool());
        Ok(result)
    }

    /// With `database.table_prefix` in the tables' names.
    pub(super) fn prefixed<'a>(&self, sql: &'a str) -> Cow<'a, str> {
        self.table_prefix.as_ref().map_or(sql.into(), |prefix| sql.replace(TABLE_PREFIX, prefix).into())
    }

    /// `sql` comes from code and settings; what users wrote travels in `params`.
    pub async fn each(
        &mut self,
        sql: &str,
        params: &[Param],
        mut visit: impl FnMut(&dyn Row) -> StoreResult<()> + Send,
    ) -> StoreResult<()> {
        self.fetch(sql, params, &mut visit).await
    }

    /// Boxed and not generic, so that the three drivers are compiled once and not for each caller.
    fn fetch<'a>(
        &'a mut self,
        sql: &'a str,
        params: &'a [Param],
        visit: &'a mut Visit<'_>,
    ) -> BoxFuture<'a, StoreResult<()>> {
        Box::pin(async move {
            let sql: &str = &self.prefixed(sql);
            on_any!(self, handle => {
                let mut query = sqlx::query(AssertSqlSafe(sql));
                for param in params {
                    query = match param {
                        Param::Int(number) => query.bind(*number),
                        Param::Text(text) => query.bind(text.as_deref()),
                        Param::Bytes(bytes) => query.bind(bytes.as_slice()),
                    };
                }
                let mut rows = handle.connection()?.fetch(query);
                while let Some(row) = rows.try_next().await? {
                    visit(&row)?;
                }
            });
            Ok(())
        })
    }

    pub async fn all<T: Send>(
        &mut self,
        sql: &str,
        params: &[Param],
        read: impl Fn(&dyn Row) -> StoreResult<T> + Send + Sync,
    ) -> StoreResult<Vec<T>> {
        let mut rows = Vec::new();
        self.each(sql, params, |row| read(row).map(|row| rows.push(row))).await?;
        Ok(rows)
    }

    /// The first column of the last row, which must be a 64-bit integer; 0 if there is none.
    pub async fn number(&mut self, sql: &str, params: &[Param]) -> StoreResult<i64> {
        Ok(self.all(sql, params, |row| row.int(0)).await?.pop().flatten().unwrap_or(0))
    }

    /// The first column of each row. Null is the empty text.
    pub async fn texts(&mut self, sql: &str, params: &[Param]) -> StoreResult<Vec<String>> {
        self.all(sql, params, |row| Ok(row.text(0)?.unwrap_or_default().to_owned())).await
    }

    /// The first two columns of each row. Null is the empty text.
    pub async fn text_pairs(&mut self, sql: &str, params: &[Param]) -> StoreResult<Vec<(String, String)>> {
        let pair =
            |row: &dyn Row| Ok((row.text(0)?.unwrap_or_default().into(), row.text(1)?.unwrap_or_default().into()));
        self.all(sql, params, pair).await
    }

    pub async fn execute(&mut self, sql: &str, params: &[Param]) -> StoreResult<()> {
        self.each(sql, params, |_| Ok(())).await
    }

    /// Any number of statements, with no parameters.
    pub async fn script(&mut self, sql: &str) -> StoreResult<()> {
        let sql: &str = &self.prefixed(sql);
        on_any!(self, handle => handle.connection()?.execute(sqlx::raw_sql(AssertSqlSafe(sql))).await.map(drop)?);
        Ok(())
    }

    pub async fn begin(&mut self) -> StoreResult<()> {
        self.script(match self.dialect() {
            Dialect::Sqlite => "begin immediate",
            // The server ends the transaction of a frozen process, whose locks would stop the others.
            // A plan that was made for an empty table must not be kept while that fills.
            _ => {
                "begin isolation level read committed; set local idle_in_transaction_session_timeout = '5s'; \
                set local plan_cache_mode = force_custom_plan; set local jit = off"
            }
        })
        .await
    }

    /// The queries until `commit` see the database as of one moment.
    pub async fn begin_reading(&mut self) -> StoreResult<()> {
        self.script(if self.dialect() == Dialect::Sqlite { "begin" } else { "begin isolation level repeatable read" })
            .await
    }

    /// The columns that `sql` selects. `Fatal` is the database's objection to the query.
    pub async fn columns(&mut self, sql: &str) -> StoreResult<Vec<Column>> {
        let sql = AssertSqlSafe(sql).into_sql_str();
        let mut columns = Vec::new();
        on_any!(self, handle => {
            let statement = match handle.connection()?.prepare(sql).await {
                Err(sqlx::Error::Database(error)) => return Err(StoreError::Fatal(error.message().into())),
                prepared => prepared?,
            };
            for column in statement.columns() {
                columns.push(Column { name: column.name().into(), sql_type: column.type_info().name().into() });
            }
        });
        Ok(columns)
    }
}
