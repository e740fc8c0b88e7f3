//! The demo's own Redis, which does not outlive the demo.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Result, bail};

const START_ATTEMPTS: u32 = 500;
const START_PAUSE: Duration = Duration::from_millis(20);

/// Starts Redis in the folder `$1` on the port `$2`. When standard input closes, the script ends Redis and removes the
/// folder. Standard input closes however the demo ends.
const SUPERVISOR_SCRIPT: &str = r#"
server=$(command -v redis-server || command -v valkey-server) || exit 127
"$server" --bind 127.0.0.1 --port "$2" --dir "$1" --save '' --logfile redis.log </dev/null &
read -r _
kill $!
wait
rm -rf "$1"
"#;

pub struct PrivateRedis {
    pub url: String,
    supervisor: Child,
}

impl PrivateRedis {
    pub async fn start(folder: &Path) -> Result<Self> {
        let port = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
        let supervisor = Command::new("/bin/sh")
            .args(["-c", SUPERVISOR_SCRIPT, "sh"])
            .arg(folder)
            .arg(port.to_string())
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            // In a process group of its own, Redis survives Ctrl-C and can take the workers' last commits.
            .process_group(0)
            .spawn()?;
        let mut redis = Self { url: format!("redis://127.0.0.1:{port}"), supervisor };

        for _ in 0..START_ATTEMPTS {
            if redis.supervisor.try_wait()?.is_some() {
                bail!(
                    "the demo needs redis-server or valkey-server on PATH: apt install redis-server, or brew install redis"
                );
            }
            if tokio::net::TcpStream::connect(("127.0.0.1", port)).await.is_ok() {
                return Ok(redis);
            }
            tokio::time::sleep(START_PAUSE).await;
        }
        bail!("Redis did not start: {}", std::fs::read_to_string(folder.join("redis.log")).unwrap_or_default())
    }
}

impl Drop for PrivateRedis {
    fn drop(&mut self) {
        // `wait` first closes the script's standard input.
        self.supervisor.wait().ok();
    }
}
