//! Parses the command line and dispatches.

mod check;
mod dead_letters;
mod demo;
mod erase;
mod explain;
mod file_options;
mod letter_export;
mod mends;
mod output;
mod prune;

mod replay;
mod send;
mod service;
mod signals;
mod status;
pub mod testing;
mod token;

use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;
use tokio::runtime::Runtime;
use tokio::signal::unix::SignalKind;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use self::service::Roles;
use self::signals::stop_on_signal;
use crate::app::App;
use crate::calendar::Moment;
use crate::config::{LogFormat, LogLevel, LogSettings, Settings, UsageError};
use crate::stores::sql::Access;

const EXAMPLES: &str = "Examples:
  tallyd demo                        try it, with no servers or settings
  tallyd check --config prod.toml    see whether the settings and servers are fit
  tallyd run --config prod.toml      consume and serve
  tallyd replay export.csv --type reservation.created

Any setting can come from the environment, as TALLYD_KAFKA__BROKERS does for kafka.brokers.
Exit status: 0 done, 1 failed, 2 wrong usage or settings, 3 done but some records were rejected,
4 the status is degraded.";

/// Exact rankings, response times and form statistics from events on Kafka
#[derive(Parser)]
#[command(version, after_help = EXAMPLES)]
struct Cli {
    /// The settings file [default: ./tallyd.toml, if it exists]
    #[arg(long, global = true, env = "TALLYD_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Task(Box<Task>),
    /// Print a script that completes tallyd's commands in a shell
    #[command(after_help = "Example:\n  source <(tallyd completions bash)")]
    Completions { shell: Shell },
}

/// The commands that read the settings.
#[derive(Subcommand)]
enum Task {
    /// Run everything on this machine, with a built-in broker and sample traffic
    #[command(after_help = "Examples:\n  tallyd demo\n  TALLYD_HTTP__LISTEN=127.0.0.1:9000 tallyd demo --empty")]
    Demo(demo::Options),
    /// Run the consumers and the read API
    #[command(after_help = "Example:\n  TALLYD_KAFKA__BROKERS=kafka:9092 tallyd run")]
    Run,
    /// Run the consumers
    #[command(after_help = "Example:\n  TALLYD_WORKER__LISTEN=0.0.0.0:9090 tallyd worker")]
    Worker,
    /// Run the read API
    #[command(after_help = "Example:\n  TALLYD_HTTP__LISTEN=0.0.0.0:8080 tallyd serve")]
    Serve,
    /// Publish the events in files to their topics
    #[command(
        after_help = "Examples:\n  tallyd send events.jsonl\n  tail -n 0 -F access.jsonl | tallyd send - --mapping nginx"
    )]
    Send(send::Options),
    /// Backfill from files, or with --rebuild count the topics again
    #[command(after_help = replay::EXAMPLES)]
    Replay(replay::Options),
    /// List the rejected records, each with its cause
    #[command(
        after_help = "Examples:\n  tallyd dead-letters\n  tallyd dead-letters --error reservedAt --export --resolve > to-mend.jsonl"
    )]
    DeadLetters(dead_letters::Options),
    /// Say whether a ranking counts an id
    #[command(after_help = "Example:\n  tallyd explain reservations r-1001")]
    Explain(explain::Options),
    /// Remove what is kept beyond the settings' retention, and rankings that are no longer declared
    #[command(after_help = "Examples:\n  tallyd prune\n  tallyd prune --yes")]
    Prune(prune::Options),
    /// Remove an applicant for good
    #[command(after_help = "Example:\n  tallyd erase --form 7 --application a-1001")]
    Erase(erase::Options),
    /// Print a token that opens only some routes
    #[command(after_help = "Example:\n  tallyd token --scope forms:7 --expires 30d")]
    Token(token::Options),
    /// Show each store's state and each partition's lag
    #[command(after_help = "Example:\n  tallyd status --json | jq '.projections[].lag'")]
    Status(output::Format),
    /// Try the settings and the servers, and give the mend for each fault
    #[command(after_help = "Examples:\n  tallyd check\n  tallyd check --for worker --config prod.toml")]
    Check(check::Options),
}

/// How a command that raised no error ends.
#[derive(Clone, Copy)]
enum Exit {
    Done = 0,
    Failed = 1,
    Rejected = 3,
    Degraded = 4,
}

impl Exit {
    fn after(rejected: u64) -> Self {
        if rejected > 0 { Self::Rejected } else { Self::Done }
    }
}

pub fn main() -> ExitCode {
    // Set up by librdkafka instead, OpenSSL would free its state at exit, under threads that still use it.
    openssl::init();
    match run(Cli::parse()) {
        Ok(exit) => ExitCode::from(exit as u8),
        // Whoever reads the output has seen enough, as `head` does.
        Err(error)
            if error.downcast_ref().is_some_and(|e: &std::io::Error| e.kind() == std::io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            writeln!(std::io::stderr(), "tallyd: {error:#}").ok();
            ExitCode::from(if error.is::<UsageError>() { 2 } else { 1 })
        }
    }
}

fn run(cli: Cli) -> Result<Exit> {
    let task = match cli.command {
        Command::Task(task) => *task,
        Command::Completions { shell } => return print_completions(shell),
    };
    let only_looks = match &task {
        Task::Replay(options) => options.dry_run,
        task => matches!(task, Task::Status(_) | Task::Check(_)),
    };
    let app = App::new(
        Settings::load(cli.config.as_deref())?,
        if only_looks { Access::Inspect } else { Access::Use },
        Moment::now,
    )?;
    start_log(&app.config.log);
    let runtime = Runtime::new()?;
    let exit = dispatch(task, cli.config, &app, &runtime);
    // A Kafka client whose broker is down may never finish closing.
    runtime.shutdown_background();
    exit
}

fn print_completions(shell: Shell) -> Result<Exit> {
    // Given standard output, `generate` would panic on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "tallyd", &mut script);
    std::io::stdout().write_all(&script)?;
    Ok(Exit::Done)
}

fn dispatch(task: Task, config: Option<PathBuf>, app: &Arc<App>, runtime: &Runtime) -> Result<Exit> {
    let _context = runtime.enter();
    let service = |roles: Roles| {
        signals::read_tokens_on_hangup(config, app.tokens.clone())?;
        runtime.block_on(service::run(app.clone(), roles, stop_on_signal()?)).map(|()| Exit::Done)
    };
    match task {
        Task::Demo(options) => {
            // It goes with its terminal. Under `nohup` it has none, and SIGHUP has to stay ignored.
            let kinds = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()];
            let stop = signals::stop_on(&kinds[..if std::io::stdout().is_terminal() { 3 } else { 2 }])?;
            runtime.block_on(demo::run(&options, app, stop))
        }
        Task::Run => service(Roles::Run),
        Task::Worker => service(Roles::Worker),
        Task::Serve => service(Roles::Serve),
        Task::Send(options) => send::run(&options, app, runtime.handle()),
        Task::Replay(options) => replay::run(&options, app, runtime.handle()),
        Task::DeadLetters(options) => dead_letters::run(&options, app, runtime.handle()),
        Task::Erase(options) => erase::run(&options, app, runtime.handle()),
        Task::Token(options) => token::run(&options, app),
        Task::Explain(options) => runtime.block_on(explain::run(&options, app)),
        Task::Prune(options) => runtime.block_on(prune::run(&options, app)),
        Task::Status(format) => runtime.block_on(status::run(format, app)),
        Task::Check(options) => runtime.block_on(check::run(&options, app)),
    }
}

fn start_log(settings: &LogSettings) {
    let level = match settings.level {
        LogLevel::Error => LevelFilter::ERROR,
        LogLevel::Warn => LevelFilter::WARN,
        LogLevel::Info => LevelFilter::INFO,
        LogLevel::Debug => LevelFilter::DEBUG,
    };
    // Libraries log statements and connection parameters, which may hold payloads and passwords.
    let log = tracing_subscriber::registry().with(Targets::new().with_target("tallyd", level));
    let lines =
        tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    match settings.format {
        LogFormat::Json => log.with(lines.json().flatten_event(true)).init(),
        LogFormat::Text if std::io::stderr().is_terminal() => log.with(lines).init(),
        LogFormat::Text => log.with(lines.with_ansi(false)).init(),
    }
}
