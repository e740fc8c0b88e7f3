//! `tallyd replay`

mod options;
mod printed;
mod rebuild;

use anyhow::Result;
pub use options::{EXAMPLES, Options};
use tokio::runtime::Handle;

use self::printed::Printed;
use super::Exit;
use crate::app::App;
use crate::calendar::DateRange;
use crate::config::UsageError;
use crate::drivers::replay::{Loader, Pass, Target};
use crate::terminal::printable_json;

pub fn run(options: &Options, app: &App, runtime: &Handle) -> Result<Exit> {
    let range = DateRange { since: options.since, until: options.until };
    let dry_run = options.dry_run;
    if options.since.zip(options.until).is_some_and(|(since, until)| since > until) {
        return Err(UsageError("--since is after --until".into()).into());
    }
    if options.rebuild {
        return rebuild::run(options, range, app, runtime);
    }
    let mut files = options.files.rereadable(app, &[])?;
    let targets = files.readers.iter().map(Target::live).collect();
    let request = options.request(range, &files);
    let loader = Loader { app, runtime, request, pass: if dry_run { Pass::DryRun } else { Pass::Store }, targets };
    if !dry_run && !options.add {
        loader.test_overlaps(&mut files)?;
    }
    let summary = loader.load_all(&mut files)?;
    if summary.counts.rejected > 0 && summary.has_lines_without_ids {
        tracing::warn!("mend the bad lines in a file of their own, as --rejects writes it, and replay that with --add");
        if summary.has_lines_taken_in_part {
            tracing::warn!(
                "replay a mended line only into the rankings that rejected it, since the others have counted it"
            );
        }
    }
    options.format.print(&Printed::new(&summary), |printed| {
        let preview: String =
            summary.preview.iter().map(|event| format!("{}\n", printable_json(event.get()))).collect();
        format!("{preview}{}{}", printed.for_people(), if dry_run { ". Dry run: nothing was stored" } else { "" })
    })?;
    Ok(Exit::after(summary.counts.rejected + summary.conflicts))
}
