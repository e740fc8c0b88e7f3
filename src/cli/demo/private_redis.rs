//! A Redis of the demo's own, which does not outlive it.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Result, bail};

/// Ends Redis and removes its folder when standard input closes, which happens however the demo ends.
const KEEPER: &str = r#"
server=$(command -v redis-server || command -v valkey-server) || exit 127
"$server" --bind 127.0.0.1 --port "$2" --dir "$1" --save '' --logfile redis.log </dev/null &
read -r _
kill $!
wait
rm -rf "$1"
"#;

pub struct PrivateRedis {
    pub url: String,
    keeper: Child,
}

impl PrivateRedis {
    pub async fn start(folder: &Path) -> Result<Self> {
        let port = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
        let mut command = Command::new("/bin/sh");
        command
            .args(["-c", KEEPER, "sh"])
            .arg(folder)
            .arg(port.to_string())
            .stdin(Stdio::piped())
            .stdout(Stdio::null());
        // In a group of its own, so that Ctrl-C leaves it up for the workers' last commits.
        let mut redis = Self { url: format!("redis://127.0.0.1:{port}"), keeper: command.process_group(0).spawn()? };
        for _ in 0..500 {
            if redis.keeper.try_wait()?.is_some() {
                bail!(
                    "the demo needs redis-server or valkey-server on PATH: apt install redis-server, or brew install redis"
                );
            }
            if tokio::net::TcpStream::connect(("127.0.0.1", port)).await.is_ok() {
                return Ok(redis);
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        bail!("Redis did not start: {}", std::fs::read_to_string(folder.join("redis.log")).unwrap_or_default())
    }
}

impl Drop for PrivateRedis {
    fn drop(&mut self) {
        // Closes standard input first.
        self.keeper.wait().ok();
    }
}
