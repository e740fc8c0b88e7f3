//! `tallyd replay --rebuild`

use anyhow::{Result, bail};
use tokio::runtime::Handle;

use super::output::table;
use super::replay::{Evictions, Options, describe, warn_of_expired};
use super::{Exit, stop_on_signal};
use crate::app::App;
use crate::calendar::Window;
use crate::config::UsageError;
use crate::decode::{Decoder, Stream};
use crate::drivers::replay::Rebuild;
use crate::sources::files::{Input, Rejects};
use crate::stores::kafka::Kafka;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Feature {
    /// Reservations
    Ranking,
    /// The ranking's names and statuses
    Accommodations,
    /// Response times
    Latency,
    /// Forms and applications
    #[value(alias = "applications")]
    Statistics,
}

impl Feature {
    fn stream(self) -> Stream {
        match self {
            Self::Ranking => Stream::Ranking,
            Self::Accommodations => Stream::Accommodations,
            Self::Latency => Stream::Latency,
            Self::Statistics => Stream::Applications,
        }
    }
}

pub fn run(
    options: &Options,
    window: Window,
    app: &App,
    runtime: &Handle,
    files: (&[Input], &Decoder, &mut Rejects),
) -> Result<Exit> {
    let (inputs, decoder, rejects) = files;
    let is_stored = |stream: &Stream| app.database.is_managed() || matches!(stream, Stream::Ranking | Stream::Latency);
    if !options.only.iter().all(|feature| is_stored(&feature.stream())) {
        return Err(
            UsageError("--only: in external mode that feature has nothing of tallyd's to rebuild".into()).into()
        );
    }
    // A feature without topics may have been filled from files, so it is rebuilt only when named.
    let is_wanted = |stream: &Stream| match options.only.as_slice() {
        [] => !stream.topics(&app.config).is_empty(),
        only => only.iter().any(|feature| feature.stream() == *stream),
    };
    let streams: Vec<Stream> = Stream::ALL.into_iter().filter(is_stored).filter(is_wanted).collect();
    let (kafka, stop) = (Kafka::new(&app.config)?, stop_on_signal()?);
    let (dry_run, may_lower, force) = (options.dry_run, options.yes, options.force);
    let rebuild = Rebuild { app, kafka: &kafka, runtime, stop: &stop, window, dry_run, may_lower, force };
    let report = rebuild.run(&streams, inputs, decoder, rejects)?;
    if report.replaced {
        let evictions = Evictions::new(app, runtime);
        streams.iter().for_each(|stream| evictions.after(*stream));
    }
    warn_of_expired(&report.summary);
    options.format.print(&report, |report| {
        let rows =
            report.totals.iter().map(|total| [total.of.clone(), total.before.to_string(), total.after.to_string()]);
        let ending = if report.replaced { "The figures were replaced." } else { "Nothing was changed." };
        format!("{}\n\n{}\n{ending}", table(["TOTAL", "BEFORE", "AFTER"], rows), describe(&report.summary))
    })?;
    if !report.replaced && !dry_run {
        bail!("a total would go down. If files were replayed, name them too; if the new totals are right, add --yes");
    }
    Ok(Exit::after(report.summary.counts.rejected))
}
