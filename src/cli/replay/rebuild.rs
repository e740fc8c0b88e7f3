//! `tallyd replay --rebuild`

use std::sync::Arc;

use anyhow::{Result, bail};
use serde::Serialize;
use tokio::runtime::Handle;

use super::Options;
use super::printed::{Printed, warn_of_likely_mistakes};
use crate::app::App;
use crate::cli::Exit;
use crate::cli::output::table;
use crate::cli::signals::stop_on_signal;
use crate::config::UsageError;
use crate::drivers::rebuild::{Rebuild, Report, Total};
use crate::pipeline::{DeclaredKind, Pipeline};
use crate::sources::kafka::RejectionLog;
use crate::stores::kafka::Kafka;

#[derive(Serialize)]
struct PrintedRebuild<'a> {
    #[serde(flatten)]
    records: Printed<'a>,
    totals: &'a [Total],
    replaced: bool,
}

impl PrintedRebuild<'_> {
    fn for_people(&self) -> String {
        let rows =
            self.totals.iter().map(|total| [total.of.clone(), total.before.to_string(), total.after.to_string()]);
        let ending = if self.replaced { "The figures were replaced." } else { "Nothing was changed." };
        format!("{}\n\n{}\n{ending}", table(["TOTAL", "BEFORE", "AFTER"], rows), self.records.for_people())
    }
}

pub fn run(options: &Options, app: &App, runtime: &Handle) -> Result<Exit> {
    let pipelines = chosen_pipelines(options, app)?;
    // If only declared rankings are rebuilt, the files can only be for those rankings. The same holds for catalogs.
    let are_all = |kind: DeclaredKind| pipelines.iter().all(|pipeline| pipeline.name_as(kind).is_some());
    let are_all_declared = are_all(DeclaredKind::Ranking) || are_all(DeclaredKind::Catalog);
    let has_files = !options.files.files.is_empty();
    let default_readers: &[Arc<Pipeline>] = if are_all_declared && has_files { &pipelines } else { &[] };
    let mut files = options.files.open_rereadable(app, default_readers)?;

    let kafka = Kafka::new(&app.config)?;
    let stop = stop_on_signal()?;
    let rebuild = Rebuild {
        app,
        kafka: &kafka,
        runtime,
        stop: &stop,
        rejection_log: RejectionLog::new(),
        request: options.request(&files),
        command: command_line(),
        dry_run: options.dry_run,
        may_lower: options.yes,
        force: options.force,
    };
    let Report { summary, totals, replaced } = rebuild.run(&pipelines, &mut files)?;

    warn_of_likely_mistakes(&summary);
    let printed = PrintedRebuild { records: Printed::new(&summary), totals: &totals, replaced };
    options.format.print(&printed, |printed| printed.for_people())?;
    if !replaced && !options.dry_run {
        bail!("a total would go down. If the new totals are right, run `{}`", rebuild.command_with(&["--yes"]));
    }
    Ok(Exit::for_rejected(summary.counts.rejected + summary.conflicts))
}

/// The words of this process's command line, with the program's plain name in place of its path.
fn command_line() -> Vec<String> {
    let mut words = vec!["tallyd".to_owned()];
    words.extend(std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()));
    words
}

/// The pipelines that `--only`, `--ranking` and `--catalog` name. Without those, all stored pipelines that have topics.
fn chosen_pipelines(options: &Options, app: &App) -> Result<Vec<Arc<Pipeline>>, UsageError> {
    for name in &options.only {
        check_only_name(name, app)?;
    }
    let named = options.files.named_pipelines(app)?;

    let is_chosen = |pipeline: &&Arc<Pipeline>| {
        if options.only.is_empty() && named.is_empty() {
            // A pipeline without topics may have been filled from files, so it is rebuilt only when it is named.
            return pipeline.is_stored() && !pipeline.topics.is_empty() && options.check_dates_fit(pipeline).is_ok();
        }
        options.only.iter().any(|name| has_name(pipeline, name)) || named.iter().any(|own| Arc::ptr_eq(own, pipeline))
    };
    let chosen: Vec<Arc<Pipeline>> = app.pipelines.iter().filter(is_chosen).cloned().collect();
    chosen.iter().try_for_each(|pipeline| options.check_dates_fit(pipeline))?;
    Ok(chosen)
}

fn check_only_name(name: &str, app: &App) -> Result<(), UsageError> {
    let Some(pipeline) = app.pipelines.iter().find(|pipeline| has_name(pipeline, name)) else {
        let names: Vec<&str> = app.pipelines.iter().map(|pipeline| pipeline.alias.unwrap_or(&pipeline.name)).collect();
        return Err(UsageError(format!("--only: {name:?} is none of {}", names.join(", "))));
    };
    if !pipeline.is_stored() {
        return Err(UsageError("--only: in external mode that feature has nothing of tallyd's to rebuild".into()));
    }
    Ok(())
}

fn has_name(pipeline: &Pipeline, name: &str) -> bool {
    pipeline.name.eq_ignore_ascii_case(name) || pipeline.alias.is_some_and(|alias| alias.eq_ignore_ascii_case(name))
}
