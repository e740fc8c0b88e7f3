//! One connection to any of the three databases, behind one small interface.

use std::borrow::Cow;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use sqlx::error::DatabaseError;
use sqlx::mysql::{MySqlConnectOptions, MySqlDatabaseError, MySqlRow, MySqlSslMode};
use sqlx::postgres::{PgConnectOptions, PgRow, PgSslMode};
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqliteRow};
use sqlx::{AssertSqlSafe, Column, ConnectOptions, Executor, Row as _, SqlSafeStr, Statement, TypeInfo};

use super::authorities::Authorities;
use crate::config::{DatabaseSettings, Mode, TABLE_PREFIX, UsageError};
use crate::stores::{StoreError, StoreResult};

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

pub const UNSTORABLE: &str = "the database cannot convert a text to its character set or collation";

/// The server's own message may quote the text.
fn is_about_characters(error: &dyn DatabaseError) -> bool {
    let number = error.try_downcast_ref::<MySqlDatabaseError>().map(MySqlDatabaseError::number);
    // An untranslatable character; collations that cannot be mixed; a parameter that cannot be converted.
    error.code().is_some_and(|code| code == "22P05") || matches!(number, Some(1267 | 1270 | 1271 | 3854 | 3988))
}

impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        // A prepared statement that exists already, or is gone. Going on would run one in another's place.
        if error
            .as_database_error()
            .and_then(DatabaseError::code)
            .is_some_and(|code| code == "42P05" || code == "26000")
        {
            return Self::Fatal("a pooler shares this connection with other clients; put it in session mode".into());
        }
        Self::Transient(match error {
            sqlx::Error::Database(error) if is_about_characters(error.as_ref()) => UNSTORABLE.into(),
            sqlx::Error::Database(error) => format!("the database refused: {}", error.message()),
            sqlx::Error::Io(error) => format!("the database is unreachable: {error}"),
            error => format!("the database failed: {error}"),
        })
    }
}

pub enum Server {
    Sqlite(SqliteConnectOptions),
    Postgres(PgConnectOptions, Authorities),
    MySql(MySqlConnectOptions, Authorities),
}

impl Server {
    pub fn new(settings: &DatabaseSettings) -> Result<Self, UsageError> {
        let (url, external) = (settings.url.as_str(), settings.mode == Mode::External);
        let server = match url.split(':').next() {
            Some("sqlite") if url.contains(":memory:") || url.contains("mode=memory") => {
                return Err(UsageError("database.url: SQLite needs a file, which its connections share".into()));
            }
            Some("sqlite") => SqliteConnectOptions::from_str(url).map(|options| {
                let options = options.busy_timeout(Duration::from_secs(10)).row_buffer_size(1024);
                Self::Sqlite(match external {
                    true => options.read_only(true),
                    false => options.create_if_missing(true).journal_mode(SqliteJournalMode::Wal),
                })
            }),
            // Whoever insists on TLS gets its certificate verified too.
            Some("postgres" | "postgresql") => PgConnectOptions::from_str(url).map(|options| {
                let options = match options.get_ssl_mode() {
                    PgSslMode::Require => options.ssl_mode(PgSslMode::VerifyFull),
                    _ => options,
                };
                // PgBouncer refuses a client that sets it.
                Self::Postgres(options.extra_float_digits(None), Authorities::of(url, Dialect::Postgres))
            }),
            Some("mysql" | "mariadb") if external => MySqlConnectOptions::from_str(url).map(|options| {
                let options = match options.get_ssl_mode() {
                    MySqlSslMode::Required => options.ssl_mode(MySqlSslMode::VerifyIdentity),
                    _ => options,
                };
                // It would change what `||` means in the user's queries.
                Self::MySql(options.pipes_as_concat(false), Authorities::of(url, Dialect::MySql))
            }),
            Some("mysql" | "mariadb") => {
                return Err(UsageError("database.url: MySQL is only read; set database.mode = \"external\"".into()));
            }
            _ => return Err(UsageError("database.url: must start with sqlite://, postgres:// or mysql://".into())),
        };
        server.map_err(|error| UsageError(format!("database.url: {error}")))
    }

    pub fn dialect(&self) -> Dialect {
        match self {
            Self::Sqlite(_) => Dialect::Sqlite,
            Self::Postgres(..) => Dialect::Postgres,
            Self::MySql(..) => Dialect::MySql,
        }
    }

    pub async fn connect(&self, table_prefix: Option<Arc<str>>) -> StoreResult<Connection> {
        let driver = match self {
            Self::Sqlite(options) => Driver::Sqlite(connect_sqlite(options).await?),
            Self::Postgres(options, authorities) => {
                let root = authorities.for_server(options.get_host(), options.get_port(), Dialect::Postgres).await;
                let options = root.into_iter().fold(options.clone(), PgConnectOptions::ssl_root_cert_from_pem);
                Driver::Postgres(options.connect().await.inspect_err(|error| authorities.forget_after(error))?)
            }
            Self::MySql(options, authorities) => {
                let root = authorities.for_server(options.get_host(), options.get_port(), Dialect::MySql).await;
                let options = root.into_iter().fold(options.clone(), MySqlConnectOptions::ssl_ca_from_pem);
                Driver::MySql(options.connect().await.inspect_err(|error| authorities.forget_after(error))?)
            }
        };
        Ok(Connection { driver, table_prefix })
    }
}

/// When two processes turn a new file to WAL at once, one gets SQLITE_BUSY without any wait.
async fn connect_sqlite(options: &SqliteConnectOptions) -> sqlx::Result<sqlx::SqliteConnection> {
    loop {
        match options.connect().await {
            Err(sqlx::Error::Database(error)) if error.message().contains("is locked") => {
                tokio::time::sleep(Duration::from_millis(fastrand::u64(5..50))).await;
            }
            result => return result,
        }
    }
}

/// After an error or a cancelled call it is dropped, not reused, which also rolls back.
pub struct Connection {
    driver: Driver,
    /// Only in managed mode, where every statement is tallyd's own, and only if it is not the default.
    table_prefix: Option<Arc<str>>,
}

enum Driver {
    Sqlite(sqlx::SqliteConnection),
    Postgres(sqlx::PgConnection),
    MySql(sqlx::MySqlConnection),
}

macro_rules! on_any {
    ($self:ident, $connection:ident => $body:expr) => {
        match &mut $self.driver {
            Driver::Sqlite($connection) => $body,
            Driver::Postgres($connection) => $body,
            Driver::MySql($connection) => $body,
        }
    };
}

impl Connection {
    pub fn dialect(&self) -> Dialect {
        match self.driver {
            Driver::Sqlite(_) => Dialect::Sqlite,
            Driver::Postgres(_) => Dialect::Postgres,
            Driver::MySql(_) => Dialect::MySql,
        }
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
        let sql: &str = &self.prefixed(sql);
        on_any!(self, connection => {
            let mut query = sqlx::query(AssertSqlSafe(sql));
            for param in params {
                query = match param {
                    Param::Int(number) => query.bind(*number),
                    Param::Text(text) => query.bind(text.as_deref()),
                    Param::Bytes(bytes) => query.bind(bytes.as_slice()),
                };
            }
            let mut rows = connection.fetch(query);
            while let Some(row) = rows.try_next().await? {
                visit(&row)?;
            }
        });
        Ok(())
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

    pub async fn execute(&mut self, sql: &str, params: &[Param]) -> StoreResult<()> {
        self.each(sql, params, |_| Ok(())).await
    }

    /// Any number of statements, with no parameters.
    pub async fn script(&mut self, sql: &str) -> StoreResult<()> {
        let sql: &str = &self.prefixed(sql);
        on_any!(self, connection => connection.execute(sqlx::raw_sql(AssertSqlSafe(sql))).await.map(drop)?);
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

    /// The names and types of what `sql` selects, or the database's objection to it.
    pub async fn columns(&mut self, sql: &str) -> StoreResult<Result<Vec<(String, String)>, String>> {
        on_any!(self, connection => match connection.prepare(AssertSqlSafe(sql).into_sql_str()).await {
            Ok(statement) => {
                let columns = statement.columns().iter();
                Ok(Ok(columns.map(|column| (column.name().into(), column.type_info().name().into())).collect()))
            }
            Err(sqlx::Error::Database(error)) => Ok(Err(error.message().into())),
            Err(error) => Err(error.into()),
        })
    }
}
