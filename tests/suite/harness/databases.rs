use std::any::Any;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex};

use sqlx::{AssertSqlSafe, Connection, Row};
use tempfile::TempDir;

use super::process::unprivileged;
use super::{Process, block_on, docker, eventually, free_port, run, unique};

fn try_sql(url: &str, text: &str) -> Result<Vec<Vec<String>>, String> {
    macro_rules! rows {
        ($connection:ty) => {{
            let mut connection = <$connection>::connect(url).await?;
            let rows = sqlx::raw_sql(AssertSqlSafe(text)).fetch_all(&mut connection).await?;
            connection.close().await?;
            let cell = |text: sqlx::Result<Option<String>>| text.unwrap().unwrap_or_default();
            rows.iter().map(|row| (0..row.len()).map(|at| cell(row.try_get_unchecked(at))).collect()).collect()
        }};
    }
    let rows = async {
        sqlx::Result::Ok(match &url[..5] {
            "postg" => rows!(sqlx::PgConnection),
            "mysql" => rows!(sqlx::MySqlConnection),
            _ => rows!(sqlx::SqliteConnection),
        })
    };
    block_on(rows).map_err(|error: sqlx::Error| error.to_string())
}

/// Runs statements on any of the three databases, and returns their rows as text.
#[track_caller]
pub fn sql(url: &str, text: &str) -> Vec<Vec<String>> {
    try_sql(url, text).unwrap()
}

/// A server that all tests share, and what keeps it alive.
type Shared = (String, Mutex<Box<dyn Any + Send>>);

fn shared(url: String, keeper: impl Any + Send) -> Shared {
    eventually(|| try_sql(&url, "select 1"));
    (url, Mutex::new(Box::new(keeper)))
}

fn new_database(server: &Shared) -> String {
    let name = format!("test_{}", unique());
    sql(&server.0, &format!("create database {name}"));
    format!("{}/{name}", server.0)
}

/// The URL of a new, empty database.
pub fn postgres_database() -> String {
    static SERVER: LazyLock<Shared> = LazyLock::new(|| {
        let port = free_port();
        if docker::is_wanted() {
            return shared(postgres_url(port), docker::postgres(port));
        }
        let dir = TempDir::new().unwrap().keep();
        initdb(&dir);
        let mut command = unprivileged("sh", &dir);
        shared(
            postgres_url(port),
            Process::start(
                command.args(Process::keeper(&dir, "TERM")).arg("postgres").args(postgres_arguments(port)),
                &dir,
            ),
        )
    });
    new_database(&SERVER)
}

pub fn mariadb_database() -> String {
    static SERVER: LazyLock<Shared> = LazyLock::new(|| {
        if !docker::is_wanted() {
            let dir = TempDir::new().unwrap().keep();
            let mut keeper = unprivileged("sh", &dir);
            keeper.args(Process::keeper(&dir, "KILL")).arg("mariadbd");
            return start_mariadb(keeper, &dir, &[]);
        }
        let port = free_port();
        shared(format!("mysql://root@127.0.0.1:{port}"), docker::mariadb(port))
    });
    new_database(&SERVER)
}

/// `command` runs `mariadbd`. Its data lies in `dir/data`.
pub fn start_mariadb(mut command: Command, dir: &Path, more: &[&str]) -> Shared {
    let (port, common) = (free_port(), ["--no-defaults".into(), format!("--datadir={}/data", dir.display())]);
    run(unprivileged("mariadb-install-db", dir)
        .args(&common)
        .args(["--auth-root-authentication-method=normal", "--skip-test-db"]));
    command.args(&common).arg(format!("--port={port}")).args(more);
    command.args([
        "--bind-address=127.0.0.1",
        "--socket=mysql.sock",
        "--character-set-server=utf8mb4",
        "--innodb-flush-log-at-trx-commit=0",
    ]);
    shared(format!("mysql://root@127.0.0.1:{port}"), Process::start(&mut command, dir))
}

fn postgres_url(port: u16) -> String {
    format!("postgres://postgres@127.0.0.1:{port}")
}

fn initdb(dir: &Path) {
    run(unprivileged("initdb", dir).args([
        "-D",
        "data",
        "-U",
        "postgres",
        "-A",
        "trust",
        "-E",
        "UTF8",
        "--no-locale",
        "--no-sync",
    ]));
}

fn postgres_arguments(port: u16) -> Vec<String> {
    ["-D", "data", "-h", "127.0.0.1", "-p", &port.to_string(), "-k", "", "-F", "-N", "500"].map(Into::into).into()
}

/// A test's own PostgreSQL, to be stopped and restored.
pub struct Postgres {
    process: Option<Process>,
    port: u16,
    dir: TempDir,
}

impl Postgres {
    pub fn new() -> Self {
        let mut server = Self { process: None, port: free_port(), dir: TempDir::new().unwrap() };
        initdb(server.dir.path());
        server.start();
        server
    }

    pub fn url(&self) -> String {
        format!("{}/postgres", postgres_url(self.port))
    }

    pub fn data(&self) -> PathBuf {
        self.dir.path().join("data")
    }

    pub fn start(&mut self) {
        let mut command = unprivileged("postgres", self.dir.path());
        self.process = Some(Process::start(command.args(postgres_arguments(self.port)), self.dir.path()));
        eventually(|| try_sql(&self.url(), "select 1"));
    }

    pub fn stop(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.stop(libc::SIGINT);
        }
    }

    /// Restarts, copying one folder over another while stopped: `data` is the live one.
    pub fn restart_copying(&mut self, from: &str, to: &str) {
        self.stop();
        std::fs::remove_dir_all(self.dir.path().join(to)).ok();
        run(Command::new("cp").args(["-a", from, to]).current_dir(&self.dir));
        self.start();
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.stop();
    }
}
