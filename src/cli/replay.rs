//! `tallyd replay`

use std::collections::HashMap;

use anyhow::Result;
use chrono::NaiveDate;
use tokio::runtime::Handle;

use super::file_options::FileOptions;
use super::output::Format;
use super::{Exit, rebuild};
use crate::app::App;
use crate::calendar::{Window, parse_date};
use crate::config::UsageError;
use crate::decode::Stream;
use crate::drivers::replay::{Loader, Summary};
use crate::pipeline::Projection;
use crate::sources::files::Input;
use crate::terminal::printable_json;

pub const EXAMPLES: &str = "Examples:
  tallyd replay events.jsonl.gz
  tallyd replay export.csv --type reservation.created --rejects bad.csv
  tallyd replay access.jsonl --mapping nginx --dry-run
  tallyd replay --rebuild --only latency --since 2026-08-24

Replaying a file again, even renamed or grown, counts nothing twice.";

#[derive(clap::Args)]
#[command(mut_arg("files", |files| files.required_unless_present("rebuild")))]
pub struct Options {
    #[command(flatten)]
    pub files: FileOptions,
    /// Only events from this day on
    #[arg(long, value_name = "DATE", value_parser = parse_date)]
    since: Option<NaiveDate>,
    /// Only events up to and including this day
    #[arg(long, value_name = "DATE", value_parser = parse_date)]
    until: Option<NaiveDate>,
    /// Report what would happen, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub format: Format,
    /// Count the topics again, and the files if any, and replace the stored figures
    #[arg(long, help_heading = "Rebuilding")]
    rebuild: bool,
    /// Rebuild only these
    #[arg(
        long,
        value_name = "FEATURE",
        value_delimiter = ',',
        ignore_case = true,
        requires = "rebuild",
        help_heading = "Rebuilding"
    )]
    pub only: Vec<rebuild::Feature>,
    /// Replace the figures even if a total goes down
    #[arg(long, requires = "rebuild", help_heading = "Rebuilding")]
    pub yes: bool,
    /// Rebuild even periods that Kafka no longer holds in full
    #[arg(long, requires = "rebuild", help_heading = "Rebuilding")]
    pub force: bool,
}

pub fn run(options: &Options, app: &App, runtime: &Handle) -> Result<Exit> {
    let window = Window { since: options.since, until: options.until };
    if options.since.zip(options.until).is_some_and(|(since, until)| since > until) {
        return Err(UsageError("--since is after --until".into()).into());
    }
    let (decoder, inputs, mut rejects) =
        (options.files.decoder(app)?, options.files.inputs()?, options.files.rejects()?);
    let inputs: Vec<Input> = inputs.into_iter().map(Input::rereadable).collect::<Result<_>>()?;
    if options.rebuild {
        return rebuild::run(options, window, app, runtime, (&inputs, &decoder, &mut rejects));
    }
    let streams = [Stream::Ranking, Stream::Accommodations, Stream::Applications];
    let mut projections = streams.map(|stream| app.projection(stream));
    let evictions = Evictions::new(app, runtime);
    let loader = Loader {
        app,
        decoder: &decoder,
        runtime,
        rejects: &mut rejects,
        window,
        dry_run: options.dry_run,
        projections: streams
            .into_iter()
            .zip(projections.iter_mut().map(|p| p.as_mut() as &mut dyn Projection))
            .collect::<HashMap<_, _>>(),
        timings: Some(app.latency_writer()),
        committed: &|stream| evictions.after(stream),
        summary: Summary::default(),
    };
    let summary = loader.load_all(&inputs)?;
    warn_of_expired(&summary);
    if summary.counts.rejected > 0 && summary.has_timings && !options.dry_run {
        tracing::warn!(
            "mend the bad lines in a file of their own, as --rejects writes it: an edited file is another file, \
            and all its timings would count again"
        );
    }
    options.format.print(&summary, |summary| {
        let preview: String =
            summary.preview.iter().map(|event| format!("{}\n", printable_json(event.get()))).collect();
        format!("{preview}{}{}", describe(summary), if options.dry_run { ". Dry run: nothing was stored" } else { "" })
    })?;
    Ok(Exit::after(summary.counts.rejected))
}

/// Evicts what was written, with no need for a worker.
pub struct Evictions<'a> {
    app: &'a App,
    runtime: &'a Handle,
    warned: std::cell::Cell<bool>,
}

impl<'a> Evictions<'a> {
    pub fn new(app: &'a App, runtime: &'a Handle) -> Self {
        Self { app, runtime, warned: false.into() }
    }

    pub fn after(&self, stream: Stream) {
        let drained = self.app.invalidator(stream).map(|invalidator| self.runtime.block_on(invalidator.drain()));
        if let Some(Err(error)) = drained.filter(|drained| drained.is_err() && !self.warned.replace(true)) {
            tracing::warn!("the rows are stored, but cached answers are left for a worker to evict: {error}");
        }
    }
}

pub fn describe(summary: &Summary) -> String {
    let counts = summary.counts.by_name().map(|(name, count)| match (name, summary.already_counted) {
        ("applied", known @ 1..) => format!("{count} applied ({known} of them timings that were counted before)"),
        _ => format!("{count} {name}"),
    });
    format!("{} read: {}", summary.read, counts.join(", "))
}

pub fn warn_of_expired(summary: &Summary) {
    for stream in &summary.expired_in {
        tracing::warn!("some events are too old to be kept; to keep them, raise {}.retention_days", stream.name());
    }
}
