use std::fs::File;
use std::net::{TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use super::{Check, eventually, within};

/// Below the range of outgoing connections, so that a server that is restarted finds it free.
pub fn free_port() -> u16 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    loop {
        let port = 20_000 + (std::process::id() * 997 % 12_000 + NEXT.fetch_add(1, Ordering::Relaxed)) % 12_000;
        if TcpListener::bind(("127.0.0.1", port as u16)).is_ok() {
            return port as u16;
        }
    }
}

/// Returns standard output, and fails the test unless the command succeeds.
#[track_caller]
pub fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(output.status.success(), "{command:?}: {out}{err}");
    out
}

/// For servers that refuse to run as root.
pub fn unprivileged(program: &str, dir: &Path) -> Command {
    let mut command = Command::new(program);
    if unsafe { libc::geteuid() } == 0 {
        std::os::unix::fs::chown(dir, Some(65534), Some(65534)).unwrap();
        command.uid(65534).gid(65534);
    }
    command.current_dir(dir);
    command
}

/// Is killed when dropped.
pub struct Process {
    pub child: Child,
    log: PathBuf,
}

impl Process {
    pub fn start(command: &mut Command, dir: &Path) -> Self {
        let log = dir.join(format!("{}.log", super::unique()));
        let file = File::create(&log).unwrap();
        let child = command.stdin(Stdio::piped()).stdout(file.try_clone().unwrap()).stderr(file).spawn();
        Self { child: child.unwrap_or_else(|error| panic!("{command:?}: {error}")), log }
    }

    /// The arguments that make `sh` run a server until the test process ends, however it ends; `dir` goes
    /// with it. For servers in statics, which are never dropped.
    pub fn keeper(dir: &Path, signal: &str) -> [String; 3] {
        let script = format!(r#""$@" </dev/null & read -r _; kill -{signal} $!; wait; rm -rf "$0""#);
        ["-c".into(), script, dir.display().to_string()]
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap()).into()
    }

    #[track_caller]
    pub fn wait_for_port(&self, port: u16) {
        eventually(|| TcpStream::connect(("127.0.0.1", port)).map_err(|error| format!("{error}: {}", self.log())));
    }

    pub fn signal(&self, signal: i32) {
        assert_eq!(unsafe { libc::kill(self.child.id() as i32, signal) }, 0);
    }

    #[track_caller]
    pub fn exit_code_within(&mut self, seconds: u64) -> Option<i32> {
        within(seconds, || self.child.try_wait().unwrap().ok_or_else(|| format!("still running: {}", self.log())))
            .code()
    }

    /// For a command that may meet conflicts, and then exits with status 3.
    #[track_caller]
    pub fn succeeds_within(&mut self, seconds: u64) -> Check {
        match self.exit_code_within(seconds) {
            Some(0) => Ok(()),
            Some(3) if self.log().contains("conflict") => Ok(()),
            code => Err(format!("exited with {code:?}: {}", self.log())),
        }
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Lets a server with processes of its own end them.
    pub fn stop(&mut self, signal: i32) {
        if self.is_running() {
            self.signal(signal);
            self.child.wait().unwrap();
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.stop(libc::SIGKILL);
        if std::thread::panicking() && self.log.exists() {
            let log = self.log();
            let lines: Vec<&str> = log.lines().collect();
            eprintln!("--- the end of a process's log\n{}", lines[lines.len().saturating_sub(15)..].join("\n"));
        }
    }
}
