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
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use self::service::Roles;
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
    /// Remove what is kept beyond the settings' retention, and rankings and catalogs that are no longer declared
    #[command(after_help = "Examples:\n  tallyd prune\n  tallyd prune --yes")]
    Prune(prune::Options),
    /// Remove an item of rankings, or an applicant, for good
    #[command(after_help = "Examples:\n  tallyd erase --item player-7\n  tallyd erase --form 7 --application a-1001")]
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

impl Task {
    fn database_access(&self) -> Access {
        match self {
            Self::Status(_) | Self::Check(_) => Access::Inspect,
            Self::Replay(options) if options.dry_run => Access::Inspect,
            _ => Access::Use,
        }
    }
}

/// The process's exit status.
#[derive(Clone, Copy)]
enum Exit {
    Done = 0,
    Failed = 1,
    WrongUsage = 2,
    Rejected = 3,
    Degraded = 4,
}

impl Exit {
    fn for_rejected(rejected: u64) -> Self {
        if rejected > 0 { Self::Rejected } else { Self::Done }
    }
}

pub fn main() -> ExitCode {
    // If librdkafka set OpenSSL up, OpenSSL would free its state at exit, while other threads still use that state.
    openssl::init();

    let exit = match run(Cli::parse()) {
        Ok(exit) => exit,
        // The reader of the output has seen enough, as `head` does.
        Err(error) if is_broken_pipe(&error) => Exit::Done,
        Err(error) => {
            writeln!(std::io::stderr(), "tallyd: {error:#}").ok();
            if error.is::<UsageError>() { Exit::WrongUsage } else { Exit::Failed }
        }
    };
    ExitCode::from(exit as u8)
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe)
}

fn run(cli: Cli) -> Result<Exit> {
    let task = match cli.command {
        Command::Task(task) => *task,
        Command::Completions { shell } => return print_completions(shell),
    };

    let settings = Settings::load(cli.config.as_deref())?;
    let app = App::new(settings, task.database_access(), Moment::now)?;
    start_log(&app.config.log);

    let runtime = Runtime::new()?;
    let exit = dispatch(task, cli.config, &app, &runtime);
    // A Kafka client whose broker is down may never finish closing.
    runtime.shutdown_background();
    exit
}

fn print_completions(shell: Shell) -> Result<Exit> {
    // If `generate` wrote to standard output itself, it would panic on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "tallyd", &mut script);
    std::io::stdout().write_all(&script)?;
    Ok(Exit::Done)
}

fn dispatch(task: Task, settings_file: Option<PathBuf>, app: &Arc<App>, runtime: &Runtime) -> Result<Exit> {
    let _context = runtime.enter();
    match task {
        Task::Demo(options) => {
            let stop = signals::stop_on_signal_or_hangup()?;
            runtime.block_on(demo::run(&options, app, stop))
        }
        Task::Run => run_service(Roles::Run, settings_file, app, runtime),
        Task::Worker => run_service(Roles::Worker, settings_file, app, runtime),
        Task::Serve => run_service(Roles::Serve, settings_file, app, runtime),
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

fn run_service(roles: Roles, settings_file: Option<PathBuf>, app: &Arc<App>, runtime: &Runtime) -> Result<Exit> {
    signals::read_tokens_on_hangup(settings_file, app.tokens.clone())?;
    let stop = signals::stop_on_signal()?;
    runtime.block_on(service::run(app.clone(), roles, stop))?;
    Ok(Exit::Done)
}

fn start_log(settings: &LogSettings) {
    let level = match settings.level {
        LogLevel::Error => LevelFilter::ERROR,
        LogLevel::Warn => LevelFilter::WARN,
        LogLevel::Info => LevelFilter::INFO,
        LogLevel::Debug => LevelFilter::DEBUG,
    };

    // Only tallyd's own lines are logged. Libraries log statements and connection parameters, which may hold payloads
    // and passwords.
    let log = tracing_subscriber::registry().with(Targets::new().with_target("tallyd", level));
    let lines =
        tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    match settings.format {
        LogFormat::Json => log.with(lines.json().flatten_event(true)).init(),
        LogFormat::Text if std::io::stderr().is_terminal() => log.with(lines).init(),
        LogFormat::Text => log.with(lines.with_ansi(false)).init(),
    }
}
