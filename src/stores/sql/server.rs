//! The database that `database.url` names, and sqlx's pool of connections to it.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use futures_util::future::BoxFuture;
use sqlx::mysql::{MySqlConnectOptions, MySqlSslMode};
use sqlx::pool::PoolOptions;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode};
use sqlx::{AssertSqlSafe, ConnectOptions, Executor, MySql, Pool, Postgres, Sqlite, SqliteConnection};

use super::connection::{Dialect, Driver, Handle};
use super::error::is_sqlite_busy;
use crate::config::{DatabaseSettings, Mode, UsageError};

/// For one read, its wait for a connection included.
pub const READ_TIMEOUT: Duration = Duration::from_secs(5);
pub const POOL_SIZE: u32 = 8;

pub enum Server {
    Sqlite(Pool<Sqlite>),
    Postgres(Pool<Postgres>),
    MySql(Pool<MySql>),
}

impl Server {
    /// Does not connect.
    pub fn new(settings: &DatabaseSettings) -> Result<Self, UsageError> {
        let url = settings.url.as_str();
        let is_external = settings.mode == Mode::External;
        let server = match url.split(':').next() {
            Some("sqlite") if url.contains(":memory:") || url.contains("mode=memory") => {
                return Err(UsageError("database.url: SQLite needs a file, which its connections share".into()));
            }
            Some("sqlite") => sqlite_pool(url, is_external).map(Self::Sqlite),
            Some("postgres" | "postgresql") => postgres_pool(url).map(Self::Postgres),
            Some("mysql" | "mariadb") if is_external => mysql_pool(url).map(Self::MySql),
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
            Self::Postgres(_) => Dialect::Postgres,
            Self::MySql(_) => Dialect::MySql,
        }
    }

    pub fn sqlite_file(&self) -> Option<PathBuf> {
        let Self::Sqlite(pool) = self else { return None };
        Some(pool.connect_options().get_filename().into())
    }

    /// A connection outside the pool.
    pub(super) fn connect(&self) -> BoxFuture<'_, sqlx::Result<Driver>> {
        Box::pin(async move {
            Ok(match self {
                Self::Sqlite(pool) => Driver::Sqlite(Handle::Own(connect_sqlite(&pool.connect_options()).await?)),
                Self::Postgres(pool) => Driver::Postgres(Handle::Own(pool.connect_options().connect().await?)),
                Self::MySql(pool) => Driver::MySql(Handle::Own(pool.connect_options().connect().await?)),
            })
        })
    }

    /// The server may have closed this connection meanwhile.
    pub(super) fn take_idle(&self) -> Option<Driver> {
        Some(match self {
            Self::Sqlite(pool) => Driver::Sqlite(Handle::Pooled(Some(pool.try_acquire()?))),
            Self::Postgres(pool) => Driver::Postgres(Handle::Pooled(Some(pool.try_acquire()?))),
            Self::MySql(pool) => Driver::MySql(Handle::Pooled(Some(pool.try_acquire()?))),
        })
    }

    /// Makes a new connection for the pool, or waits for one that is in use.
    pub(super) fn acquire(&self) -> BoxFuture<'_, sqlx::Result<Driver>> {
        Box::pin(async move {
            Ok(match self {
                Self::Sqlite(pool) => Driver::Sqlite(Handle::Pooled(Some(pool.acquire().await?))),
                Self::Postgres(pool) => Driver::Postgres(Handle::Pooled(Some(pool.acquire().await?))),
                Self::MySql(pool) => Driver::MySql(Handle::Pooled(Some(pool.acquire().await?))),
            })
        })
    }
}

/// Connections stay open, and `Database` tests each before use. That test is how a dead server is noticed at once.
fn pool_options<DB: sqlx::Database>() -> PoolOptions<DB> {
    PoolOptions::new()
        .max_connections(POOL_SIZE)
        .idle_timeout(None)
        .max_lifetime(None)
        .test_before_acquire(false)
        .acquire_slow_threshold(READ_TIMEOUT)
}

fn sqlite_pool(url: &str, is_external: bool) -> sqlx::Result<Pool<Sqlite>> {
    let options = SqliteConnectOptions::from_str(url)?.busy_timeout(Duration::from_secs(10)).row_buffer_size(1024);
    let options = if is_external {
        options.read_only(true)
    } else {
        options.create_if_missing(true).journal_mode(SqliteJournalMode::Wal)
    };
    Ok(pool_options().connect_lazy_with(options))
}

fn postgres_pool(url: &str) -> sqlx::Result<Pool<Postgres>> {
    // PgBouncer refuses a client that sets `extra_float_digits`.
    let mut options = PgConnectOptions::from_str(url)?.extra_float_digits(None);
    // Whoever insists on TLS gets the certificate verified too.
    if matches!(options.get_ssl_mode(), PgSslMode::Require) {
        options = options.ssl_mode(PgSslMode::VerifyFull);
    }

    // A query that is given up must not run on.
    let pool = pool_options::<Postgres>().after_connect(|connection, _| {
        let limit = format!("set statement_timeout = {}", READ_TIMEOUT.as_millis());
        Box::pin(async move { connection.execute(AssertSqlSafe(limit)).await.map(drop) })
    });
    Ok(pool.connect_lazy_with(options))
}

fn mysql_pool(url: &str) -> sqlx::Result<Pool<MySql>> {
    // sqlx's default would change what `||` means in the user's queries.
    let mut options = MySqlConnectOptions::from_str(url)?.pipes_as_concat(false);
    if matches!(options.get_ssl_mode(), MySqlSslMode::Required) {
        options = options.ssl_mode(MySqlSslMode::VerifyIdentity);
    }

    // MySQL has the first limit, MariaDB has the second, and a proxy may have neither.
    let pool = pool_options::<MySql>().after_connect(|connection, _| {
        let limits = [
            format!("set max_execution_time = {}", READ_TIMEOUT.as_millis()),
            format!("set max_statement_time = {}", READ_TIMEOUT.as_secs()),
        ];
        Box::pin(async move {
            for limit in limits {
                connection.execute(AssertSqlSafe(limit)).await.ok();
            }
            Ok(())
        })
    });
    Ok(pool.connect_lazy_with(options))
}

/// When two processes turn a new file to WAL at once, one of them gets SQLITE_BUSY without any wait.
async fn connect_sqlite(options: &SqliteConnectOptions) -> sqlx::Result<SqliteConnection> {
    loop {
        match options.connect().await {
            Err(error) if is_sqlite_busy(&error) => {
                tokio::time::sleep(Duration::from_millis(fastrand::u64(5..50))).await;
            }
            result => return result,
        }
    }
}
