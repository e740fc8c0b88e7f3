//! Hands out connections: pooled ones for reads, and a writer's own.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::{Mutex, Semaphore};

use super::connection::{Connection, Dialect};
use super::migrations::{self, Access};
use super::server::{POOL_SIZE, READ_TIMEOUT, Server};
use crate::config::{Config, Mode, TABLE_PREFIX, UsageError};
use crate::metrics::METRICS;
use crate::stores::{StoreError, StoreResult};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const MIGRATION_TIMEOUT: Duration = Duration::from_secs(3600);
/// Reads that run or wait. A further read is refused.
const MAX_READS: usize = 256;

#[derive(Clone)]
pub struct Database(Arc<Inner>);

struct Inner {
    server: Server,
    is_managed: bool,
    namespace: String,
    table_prefix: Option<Arc<str>>,
    access: Access,
    migrating: Arc<Mutex<()>>,
    admitted_reads: Semaphore,
    /// True at the start, and after a read has failed.
    needs_probe: AtomicBool,
    probing: Mutex<()>,
}

pub async fn within<T>(limit: Duration, work: impl Future<Output = StoreResult<T>>) -> StoreResult<T> {
    let late = |_| StoreError::Transient(format!("the database did not answer within {} s", limit.as_secs()));
    tokio::time::timeout(limit, work).await.map_err(late)?
}

impl Database {
    /// Connects on first use.
    pub fn new(config: &Config, access: Access) -> Result<Self, UsageError> {
        let is_managed = config.database.mode == Mode::Managed;
        let prefix = config.database.table_prefix.as_str();
        Ok(Self(Arc::new(Inner {
            server: Server::new(&config.database)?,
            is_managed,
            namespace: config.namespace.clone(),
            table_prefix: (is_managed && prefix != TABLE_PREFIX).then(|| prefix.into()),
            access,
            migrating: Arc::default(),
            admitted_reads: Semaphore::new(MAX_READS),
            needs_probe: AtomicBool::new(true),
            probing: Mutex::default(),
        })))
    }

    pub fn dialect(&self) -> Dialect {
        self.0.server.dialect()
    }

    pub fn is_managed(&self) -> bool {
        self.0.is_managed
    }

    /// A connection of the caller's own, to a database whose tables are up to date.
    pub fn connect(&self) -> BoxFuture<'_, StoreResult<Connection>> {
        Box::pin(async move {
            let driver = within(CONNECT_TIMEOUT, async { Ok(self.0.server.connect().await?) }).await?;
            let mut connection = Connection { driver, table_prefix: self.0.table_prefix.clone() };
            if self.0.is_managed {
                connection = self.migrate(connection).await?;
                within(READ_TIMEOUT, migrations::verify(&mut connection, &self.0.namespace, self.0.access)).await?;
            }
            Ok(connection)
        })
    }

    /// Runs in a task of its own. A large table takes longer than a reader waits, and would otherwise never be done.
    async fn migrate(&self, mut connection: Connection) -> StoreResult<Connection> {
        let turn = self.0.migrating.clone().lock_owned().await;
        let access = self.0.access;
        let migration = tokio::spawn(within(MIGRATION_TIMEOUT, async move {
            let _turn = turn;
            migrations::apply(&mut connection, access).await?;
            Ok(connection)
        }));
        migration.await.map_err(|error| StoreError::Transient(error.to_string()))?
    }

    /// Runs `work`, which is a read or a short write, on a pooled connection,
    /// which `work` hands back with [`Connection::release_with`].
    pub async fn read<T, F: Future<Output = StoreResult<T>>>(
        &self,
        work: impl FnOnce(Connection) -> F,
    ) -> StoreResult<T> {
        let _admitted = self.0.admitted_reads.try_acquire().map_err(|_| {
            METRICS.http_refused.inc();
            StoreError::Overloaded("too many queries are waiting for the database".into())
        })?;
        let result = within(READ_TIMEOUT, Box::pin(async { work(self.acquire().await?).await })).await;
        if result.is_err() {
            self.0.needs_probe.store(true, Relaxed);
        }
        result
    }

    fn acquire(&self) -> BoxFuture<'_, StoreResult<Connection>> {
        Box::pin(async move {
            // A restart of the server, or its limit on idleness, may have closed every connection in the pool.
            let mut retries = POOL_SIZE;
            loop {
                let driver = match self.0.server.take_idle() {
                    Some(driver) => driver,
                    None => {
                        let _probe = self.probe().await?;
                        self.0.server.acquire().await?
                    }
                };
                let mut connection = Connection { driver, table_prefix: self.0.table_prefix.clone() };
                match connection.script("select 1").await {
                    Ok(()) => return Ok(connection),
                    Err(error) if retries == 0 => return Err(error),
                    Err(_) => self.0.needs_probe.store(true, Relaxed),
                }
                retries -= 1;
            }
        })
    }

    /// The pool retries a dead server until it times out. A direct connection names the cause at once, and migrates.
    async fn probe(&self) -> StoreResult<Option<Connection>> {
        let _turn = self.0.probing.lock().await;
        if !self.0.needs_probe.load(Relaxed) {
            return Ok(None);
        }
        let connection = self.connect().await?;
        self.0.needs_probe.store(false, Relaxed);
        Ok(Some(connection))
    }

    /// Blocks. Tests whether tallyd's own SQLite file could grow, since reading works on a full disk too.
    pub fn has_room(&self) -> std::io::Result<()> {
        let Some(path) = self.0.server.sqlite_file().filter(|_| self.0.is_managed) else { return Ok(()) };
        let path = std::path::absolute(path)?;
        let mut file = tempfile::tempfile_in(path.parent().unwrap_or(&path))?;
        // A file system may compress zeros away.
        let noise: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(1 << 20).collect();
        file.write_all(&noise)?;
        file.sync_all()
    }

    /// Fails for good if the tables are of a later format, or another namespace's.
    pub async fn verify(&self) -> StoreResult<()> {
        self.read(async |mut connection| {
            if self.0.is_managed {
                migrations::verify(&mut connection, &self.0.namespace, self.0.access).await?;
            }
            connection.release_with(())
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::config::Settings;

    fn database_in(folder: &tempfile::TempDir) -> Database {
        let settings = format!("database.url = 'sqlite://{}/db'", folder.path().display());
        let config = Config::take(&mut Settings::parse(&settings, []).unwrap()).unwrap();
        Database::new(&config, Access::Use).unwrap()
    }

    #[tokio::test]
    async fn a_read_past_the_limit_is_refused_at_once() {
        let folder = tempfile::tempdir().unwrap();
        let database = database_in(&folder);
        database.verify().await.unwrap();

        let mut reads = Vec::new();
        for _ in 0..MAX_READS {
            let mut read = Box::pin(database.read(|_| std::future::pending::<StoreResult<()>>()));
            assert!((&mut read).now_or_never().is_none());
            reads.push(read);
        }
        assert!(matches!(database.verify().now_or_never(), Some(Err(StoreError::Overloaded(_)))));

        drop(reads);
        database.verify().await.unwrap();
    }

    #[tokio::test]
    async fn idle_connections_serve_after_a_failed_read_although_no_new_connection_can_be_made() {
        let folder = tempfile::tempdir().unwrap();
        let database = database_in(&folder);
        let first = database.acquire().await.unwrap();
        database.acquire().await.unwrap().release_with(()).unwrap();
        let Server::Sqlite(pool) = &database.0.server else { unreachable!() };
        while pool.num_idle() == 0 {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        drop(first);
        database.0.needs_probe.store(true, Relaxed);
        folder.close().unwrap();

        assert!(database.connect().await.is_err());
        database.read(async |connection| connection.release_with(())).await.unwrap();
    }

    #[tokio::test]
    async fn only_a_read_that_finishes_leaves_its_connection_to_later_reads() {
        let folder = tempfile::tempdir().unwrap();
        let database = database_in(&folder);
        let marks = || {
            database.read(async |mut connection| {
                let marks = connection.number("select count(*) from sqlite_temp_master", &[]).await?;
                connection.release_with(marks)
            })
        };
        let mark = |finishes: bool| {
            database.read(async move |mut connection| {
                connection.script("create temporary table if not exists mark (id)").await?;
                if finishes { connection.release_with(()) } else { Err(StoreError::Transient("given up".into())) }
            })
        };

        mark(false).await.unwrap_err();
        for _ in 0..2 * POOL_SIZE {
            assert_eq!(marks().await.unwrap(), 0);
        }
        // The pool hands its connections out in turn.
        mark(true).await.unwrap();
        let mut found = 0;
        for _ in 0..20 * POOL_SIZE {
            found += marks().await.unwrap();
        }
        assert!(found > 0);
    }
}
