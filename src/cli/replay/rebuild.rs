//! `tallyd replay --rebuild`

use std::sync::Arc;

use anyhow::{Result, bail};
use serde::Serialize;
use tokio::runtime::Handle;

use super::Options;
use super::printed::Printed;
use crate::app::App;
use crate::calendar::DateRange;
use crate::cli::output::table;
use crate::cli::{Exit, stop_on_signal};
use crate::config::UsageError;
use crate::drivers::rebuild::{Rebuild, Report, Total};
use crate::pipeline::Pipeline;
use crate::sources::kafka::RejectionLog;
use crate::stores::kafka::Kafka;

#[derive(Serialize)]
struct PrintedRebuild<'a> {
    #[serde(flatten)]
    records: Printed<'a>,
    totals: &'a [Total],
    replaced: bool,
}

fn chosen(options: &Options, app: &App) -> Result<Vec<Arc<Pipeline>>, UsageError> {
    let is_named = |pipeline: &Pipeline, name: &String| {
        pipeline.alias.into_iter().chain([pipeline.name.as_str()]).any(|own| own.eq_ignore_ascii_case(name))
    };
    for name in &options.only {
        let Some(pipeline) = app.pipelines.iter().find(|pipeline| is_named(pipeline, name)) else {
            let names = Vec::from_iter(app.pipelines.iter().map(|pipeline| pipeline.alias.unwrap_or(&pipeline.name)));
            return Err(UsageError(format!("--only: {name:?} is none of {}", names.join(", "))));
        };
        if !pipeline.is_stored() {
            return Err(UsageError("--only: in external mode that feature has nothing of tallyd's to rebuild".into()));
        }
    }
    let rankings = options.files.rankings(app)?;
    let is_chosen = |pipeline: &&Arc<Pipeline>| match options.only.as_slice() {
        // One without topics may have been filled from files, so it is rebuilt only when named.
        [] if rankings.is_empty() => pipeline.is_stored() && !pipeline.topics.is_empty(),
        only => {
            only.iter().any(|name| is_named(pipeline, name))
                || rankings.iter().any(|ranking| Arc::ptr_eq(ranking, pipeline))
        }
    };
    Ok(app.pipelines.iter().filter(is_chosen).cloned().collect())
}

pub fn run(options: &Options, range: DateRange, app: &App, runtime: &Handle) -> Result<Exit> {
    let pipelines = chosen(options, app)?;
    // Where only declared rankings are rebuilt, the files can only be theirs.
    let are_declared = !pipelines.is_empty() && pipelines.iter().all(|pipeline| pipeline.is_declared());
    let mut files = options
        .files
        .rereadable(app, if are_declared && !options.files.files.is_empty() { &pipelines } else { &[] })?;
    let kafka = Kafka::new(&app.config)?;
    let stop = stop_on_signal()?;
    let dry_run = options.dry_run;
    let may_lower = options.yes;
    let force = options.force;
    let request = options.request(range, &files);
    let arguments = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
    let command = ["tallyd".into()].into_iter().chain(arguments).collect();
    let rebuild = Rebuild {
        app,
        kafka: &kafka,
        runtime,
        stop: &stop,
        rejection_log: RejectionLog::new(),
        request,
        command,
        dry_run,
        may_lower,
        force,
    };
    let Report { summary, totals, replaced } = rebuild.run(&pipelines, &mut files)?;
    options.format.print(
        &PrintedRebuild { records: Printed::new(&summary), totals: &totals, replaced },
        |printed| {
            let rows = totals.iter().map(|total| [total.of.clone(), total.before.to_string(), total.after.to_string()]);
            let ending = if replaced { "The figures were replaced." } else { "Nothing was changed." };
            format!("{}\n\n{}\n{ending}", table(["TOTAL", "BEFORE", "AFTER"], rows), printed.records.for_people())
        },
    )?;
    if !replaced && !dry_run {
        bail!("a total would go down. If the new totals are right, run `{}`", rebuild.command_with(&["--yes"]));
    }
    Ok(Exit::after(summary.counts.rejected + summary.conflicts))
}
