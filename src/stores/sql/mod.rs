//! The database: tallyd's own tables in managed mode, the user's in external mode.

mod authorities;
mod connection;
mod migrations;
mod source;

use std::collections::HashSet;
use std::io::Write;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub use connection::{Connection, Dialect, Param, Row};
pub use source::{Cells, Select, Source, SourceSpec};
use tokio::sync::{OnceCell, Semaphore};

use self::connection::Server;
use super::{StoreError, StoreResult};
use crate::config::{Config, Mode, TABLE_PREFIX, UsageError};
use crate::metrics::METRICS;
use crate::util::lock;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const MIGRATION_TIMEOUT: Duration = Duration::from_secs(3600);
/// For one read, its wait for a connection included.
pub const READ_TIMEOUT: Duration = Duration::from_secs(5);
const READ_CONNECTIONS: usize = 8;
/// Reads that run or wait; one more is refused.
const MAX_READS: usize = 256;

/// sqlx's pool reports a dead server as its own timeout and has no bound on waiters, so the few
/// connections for reads are kept here.
#[derive(Clone)]
pub struct Database(Arc<Inner>);

struct Inner {
    server: Server,
    managed: bool,
    namespace: String,
    table_prefix: Option<Arc<str>>,
    access: Access,
    migrating: Arc<tokio::sync::Mutex<()>>,
    admitted: Semaphore,
    running: Semaphore,
    idle: Mutex<Vec<Connection>>,
    /// The characters beyond ASCII that it can store; `None` if it can store all.
    repertoire: OnceCell<Option<HashSet<char>>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Use,
    /// Neither migrates nor claims the tables, so that looking at them stops no running process.
    Inspect,
}

pub async fn within<T>(limit: Duration, work: impl Future<Output = StoreResult<T>>) -> StoreResult<T> {
    let late = |_| StoreError::Transient(format!("the database did not answer within {} s", limit.as_secs()));
    tokio::time::timeout(limit, work).await.map_err(late)?
}

impl Database {
    /// Connects on first use.
    pub fn new(config: &Config, access: Access) -> Result<Self, UsageError> {
        let (managed, prefix) = (config.database.mode == Mode::Managed, config.database.table_prefix.as_str());
        Ok(Self(Arc::new(Inner {
            server: Server::new(&config.database)?,
            managed,
            namespace: config.namespace.clone(),
            table_prefix: (managed && prefix != TABLE_PREFIX).then(|| prefix.into()),
            access,
            migrating: Arc::default(),
            admitted: Semaphore::new(MAX_READS),
            running: Semaphore::new(READ_CONNECTIONS),
            idle: Mutex::default(),
            repertoire: OnceCell::new(),
        })))
    }

    pub fn dialect(&self) -> Dialect {
        self.0.server.dialect()
    }

    pub fn is_managed(&self) -> bool {
        self.0.managed
    }

    /// A connection of the caller's own, to a database whose tables are up to date.
    pub async fn connect(&self) -> StoreResult<Connection> {
        let connect = self.0.server.connect(self.0.table_prefix.clone());
        let mut connection = within(CONNECT_TIMEOUT, Box::pin(connect)).await?;
        if self.0.managed {
            // In a task of its own: a large table takes longer than a reader waits, and would never be done.
            let (turn, access) = (self.0.migrating.clone().lock_owned().await, self.0.access);
            let migrated = tokio::spawn(within(MIGRATION_TIMEOUT, async move {
                let _turn = turn;
                migrations::apply(&mut connection, access).await.map(|()| connection)
            }));
            connection = migrated.await.map_err(|error| StoreError::Transient(error.to_string()))??;
            within(READ_TIMEOUT, Box::pin(migrations::verify(&mut connection, &self.0.namespace, self.0.access)))
                .await?;
        }
        Ok(connection)
    }

    /// Runs `work` on a shared connection, which it hands back with [`PooledConnection::finish`].
    pub async fn read<T, F: Future<Output = StoreResult<T>>>(
        &self,
        work: impl FnOnce(PooledConnection) -> F,
    ) -> StoreResult<T> {
        let _admitted = self.0.admitted.try_acquire().map_err(|_| {
            METRICS.http_refused.inc();
            StoreError::Overloaded("too many queries are waiting for the database".into())
        })?;
        let read = async {
            let _running = self.0.running.acquire().await;
            work(PooledConnection { connection: self.checked_out().await?, home: self.clone() }).await
        };
        within(READ_TIMEOUT, Box::pin(read)).await
    }

    async fn checked_out(&self) -> StoreResult<Connection> {
        // The server may have closed it, by a restart or for idleness.
        while let Some(mut connection) = self.pop_idle() {
            if connection.script("select 1").await.is_ok() {
                return Ok(connection);
            }
        }
        let mut connection = self.connect().await?;
        // A query that is given up must not run on.
        let (millis, seconds) = (READ_TIMEOUT.as_millis(), READ_TIMEOUT.as_secs());
        match self.dialect() {
            Dialect::Sqlite => {}
            Dialect::Postgres => connection.script(&format!("set statement_timeout = {millis}")).await?,
            // MySQL has the one, MariaDB the other, and a proxy may have neither.
            Dialect::MySql => {
                connection.script(&format!("set max_execution_time = {millis}")).await.ok();
                connection.script(&format!("set max_statement_time = {seconds}")).await.ok();
            }
        }
        Ok(connection)
    }

    fn pop_idle(&self) -> Option<Connection> {
        lock(&self.0.idle).pop()
    }

    /// Asks PostgreSQL which characters it can store, so that [`Self::can_store`] knows.
    pub async fn learn_repertoire(&self) -> StoreResult<()> {
        let learn = async || {
            let text = |row: &dyn Row| Ok(row.text(0)?.unwrap_or_default().to_owned());
            let mut connection = self.connect().await?;
            let encoding = connection.all("select current_setting('server_encoding')", &[], text).await?.concat();
            if matches!(encoding.as_str(), "UTF8" | "SQL_ASCII") {
                return Ok(None);
            }
            connection.script(concat!("begin;", include_str!("repertoire.sql"))).await?;
            let all = connection.all("select current_setting('tallyd.repertoire')", &[], text).await?.concat();
            Ok(Some(all.chars().collect()))
        };
        if self.dialect() == Dialect::Postgres {
            self.0.repertoire.get_or_try_init(|| within(Duration::from_secs(60), Box::pin(learn()))).await?;
        }
        Ok(())
    }

    pub fn can_store(&self, text: &str) -> bool {
        let known = self.0.repertoire.get().and_then(Option::as_ref);
        known.is_none_or(|known| text.chars().all(|c| c.is_ascii() || known.contains(&c)))
    }

    /// Blocks. Whether tallyd's own SQLite file could grow; reading it works on a full disk too.
    pub fn has_room(&self) -> std::io::Result<()> {
        let (Server::Sqlite(options), true) = (&self.0.server, self.0.managed) else { return Ok(()) };
        let path = std::path::absolute(options.get_filename())?;
        let mut file = tempfile::tempfile_in(path.parent().unwrap_or(&path))?;
        // A file system may pack zeros away.
        file.write_all(&Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(1 << 20)))?;
        file.sync_all()
    }

    /// Fails for good if the tables are of a later format, or another namespace's.
    pub async fn verify(&self) -> StoreResult<()> {
        self.read(async |mut connection| {
            if self.0.managed {
                migrations::verify(&mut connection, &self.0.namespace, self.0.access).await?;
            }
            connection.finish(())
        })
        .await
    }
}

/// A shared connection. Dropped without `finish`, as on an error or a timeout, it is closed.
pub struct PooledConnection {
    connection: Connection,
    home: Database,
}

impl PooledConnection {
    pub fn finish<T>(self, result: T) -> StoreResult<T> {
        lock(&self.home.0.idle).push(self.connection);
        Ok(result)
    }
}

impl Deref for PooledConnection {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.connection
    }
}

impl DerefMut for PooledConnection {
    fn deref_mut(&mut self) -> &mut Connection {
        &mut self.connection
    }
}
