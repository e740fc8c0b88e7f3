use std::process::Command;

use redis::FromRedisValue;
use tempfile::TempDir;

use super::{Process, docker, eventually, free_port};

/// A test's own Redis. It saves only when told to.
pub struct RedisServer {
    pub port: u16,
    server: Server,
}

enum Server {
    Local(Process, Vec<String>, TempDir),
    Docker(Box<docker::Running>),
}

fn spawn(arguments: &[String], dir: &TempDir) -> Process {
    let has_redis = Command::new("redis-server").arg("--version").output().is_ok();
    let program =
        std::env::var("TALLYD_TEST_REDIS").unwrap_or(if has_redis { "redis-server" } else { "valkey-server" }.into());
    Process::start(Command::new(program).args(arguments).current_dir(dir), dir.path())
}

impl RedisServer {
    pub fn start() -> Self {
        if !docker::is_wanted() {
            return Self::local(&[]);
        }
        let port = free_port();
        Self { port, server: Server::Docker(Box::new(docker::redis(port))) }
    }

    pub fn local(extra: &[&str]) -> Self {
        let (port, dir) = (free_port(), TempDir::new().unwrap());
        let fixed =
            ["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", "", "--repl-diskless-sync-delay", "0"];
        let arguments: Vec<String> = fixed.iter().chain(extra).map(|argument| argument.to_string()).collect();
        let process = spawn(&arguments, &dir);
        process.wait_for_port(port);
        Self { port, server: Server::Local(process, arguments, dir) }
    }

    pub fn sentinel(settings: &str) -> Self {
        let (port, dir) = (free_port(), TempDir::new().unwrap());
        std::fs::write(dir.path().join("sentinel.conf"), format!("bind 127.0.0.1\nport {port}\n{settings}\n")).unwrap();
        let arguments = vec!["sentinel.conf".into(), "--sentinel".into()];
        let process = spawn(&arguments, &dir);
        process.wait_for_port(port);
        Self { port, server: Server::Local(process, arguments, dir) }
    }

    /// Makes Redis evict one key that is not tallyd's, and leaves its policy as one that may evict.
    pub fn evict_a_key(&self) {
        self.run(&["SET", "theirs", &"x".repeat(40 << 20), "EX", "2"]);
        self.run(&[
            "CONFIG",
            "SET",
            "maxmemory-policy",
            "volatile-ttl",
            "maxmemory",
            "30mb",
            "maxmemory-samples",
            "64",
        ]);
        eventually(|| super::same(self.get::<String>(&["INFO", "stats"]).contains("evicted_keys:0\r"), false));
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn try_run<T: FromRedisValue>(&self, words: &[&str]) -> Result<T, String> {
        let connection = redis::Client::open(self.url()).unwrap().get_connection();
        connection
            .and_then(|mut connection| redis::cmd(words[0]).arg(&words[1..]).query(&mut connection))
            .map_err(|e| e.to_string())
    }

    #[track_caller]
    pub fn get<T: FromRedisValue>(&self, words: &[&str]) -> T {
        self.try_run(words).unwrap()
    }

    #[track_caller]
    pub fn run(&self, words: &[&str]) {
        self.get::<redis::Value>(words);
    }

    pub fn keys(&self, pattern: &str) -> Vec<String> {
        self.get(&["KEYS", pattern])
    }

    pub fn kill(&mut self) {
        match &mut self.server {
            Server::Local(process, ..) => process.stop(libc::SIGKILL),
            Server::Docker(container) => container.stop_with_timeout(Some(0)).unwrap(),
        }
    }

    /// From the last `SAVE`, or empty.
    pub fn restart(&mut self) {
        self.kill();
        match &mut self.server {
            Server::Local(process, arguments, dir) => *process = spawn(arguments, dir),
            Server::Docker(container) => container.start().unwrap(),
        }
        eventually(|| self.try_run::<i64>(&["DBSIZE"]));
    }

    pub fn forget_snapshot(&self) {
        let Server::Local(.., dir) = &self.server else { panic!("only a local server's files can be reached") };
        std::fs::remove_file(dir.path().join("dump.rdb")).ok();
    }

    pub fn set_frozen(&self, frozen: bool) {
        match &self.server {
            Server::Local(process, ..) => process.signal(if frozen { libc::SIGSTOP } else { libc::SIGCONT }),
            Server::Docker(container) if frozen => super::block_on(container.pause()).unwrap(),
            Server::Docker(container) => super::block_on(container.unpause()).unwrap(),
        }
    }
}
