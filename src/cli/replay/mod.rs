//! `tallyd replay`

mod options;
mod printed;
mod rebuild;

use anyhow::Result;
pub use options::{EXAMPLES, Options};
use tokio::runtime::Handle;

use self::printed::{Printed, warn_of_likely_mistakes};
use super::Exit;
use crate::app::App;
use crate::config::UsageError;
use crate::drivers::replay::{Loader, Pass, Summary, Target};
use crate::stores::kafka::Kafka;
use crate::terminal::printable_json;
use crate::util::without_log;

pub fn run(options: &Options, app: &App, runtime: &Handle) -> Result<Exit> {
    if let (Some(since), Some(until)) = (options.since, options.until)
        && since > until
    {
        return Err(UsageError("--since is after --until".into()).into());
    }
    if options.rebuild {
        return rebuild::run(options, app, runtime);
    }

    let mut files = options.files.open_rereadable(app, &[])?;
    files.readers.iter().try_for_each(|pipeline| options.check_dates_fit(pipeline))?;
    if !options.dry_run
        && files.readers.iter().any(|pipeline| pipeline.erasures().is_some())
        && let Ok(kafka) = Kafka::new(&app.config)
    {
        without_log(|| app.erasures.read_on_if_reachable(&kafka));
    }

    let targets = files.readers.iter().map(Target::live).collect();
    let pass = if options.dry_run { Pass::DryRun } else { Pass::Store };
    let loader = Loader { app, runtime, request: options.request(&files), pass, targets };
    if !options.dry_run && !options.add {
        loader.test_overlaps(&mut files)?;
    }
    let summary = loader.load_all(&mut files)?;

    advise_on_rejected_lines(&summary);
    warn_of_likely_mistakes(&summary);
    options.format.print(&Printed::new(&summary), |printed| {
        let preview: String =
            summary.preview.iter().map(|event| format!("{}\n", printable_json(event.get()))).collect();
        let ending = if options.dry_run { ". Dry run: nothing was stored" } else { "" };
        format!("{preview}{}{ending}", printed.for_people())
    })?;
    Ok(Exit::for_rejected(summary.counts.rejected + summary.conflicts))
}

/// A line without an id can count twice, so the user has to replay its correction with care.
fn advise_on_rejected_lines(summary: &Summary) {
    if summary.counts.rejected == 0 || !summary.has_lines_without_ids {
        return;
    }
    tracing::warn!("mend the bad lines in a file of their own, as --rejects writes it, and replay that with --add");
    if summary.has_lines_taken_in_part {
        tracing::warn!(
            "replay a mended line only into the rankings that rejected it, since the others have counted it"
        );
    }
}
