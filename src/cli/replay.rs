//! `tallyd replay`

use anyhow::Result;
use chrono::NaiveDate;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::runtime::Handle;

use super::file_options::{FileOptions, ranking_name};
use super::output::{Format, conflict_lines, table};
use super::{Exit, rebuild};
use crate::app::App;
use crate::calendar::{DateRange, parse_date};
use crate::config::UsageError;
use crate::drivers::replay::{Files, Loader, Pass, Request, Summary, Target};
use crate::pipeline::{Conflicts, Counts};
use crate::terminal::{printable, printable_json};

pub const EXAMPLES: &str = "Examples:
  tallyd replay events.jsonl.gz
  tallyd replay export.csv --type reservation.created --rejects bad.csv
  tallyd replay access.jsonl --mapping nginx --dry-run
  tallyd replay orders.csv --ranking best-sellers --dry-run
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
    /// The records without ids are others than those that Kafka or other files brought for the same time
    #[arg(long)]
    add: bool,
    /// The files hold every event since their earliest, so those periods are complete
    #[arg(long)]
    complete: bool,
    /// Report what would happen, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub format: Format,
    /// Count the topics again, and the files if any, and replace the stored figures
    #[arg(long, help_heading = "Rebuilding")]
    rebuild: bool,
    /// Rebuild only these: ranking, accommodations, latency, statistics or rankings.NAME
    #[arg(long, value_name = "FEATURE", value_delimiter = ',', requires = "rebuild", help_heading = "Rebuilding")]
    pub only: Vec<String>,
    /// Replace the figures even if a total goes down, or a file that was replayed is not given
    #[arg(long, requires = "rebuild", help_heading = "Rebuilding")]
    pub yes: bool,
    /// Rebuild even periods that Kafka no longer holds in full
    #[arg(long, requires = "rebuild", help_heading = "Rebuilding")]
    pub force: bool,
}

impl Options {
    pub fn request(&self, range: DateRange, files: &Files) -> Request {
        Request { range, options: files.options.clone(), is_added: self.add, is_complete: self.complete }
    }
}

pub fn run(options: &Options, app: &App, runtime: &Handle) -> Result<Exit> {
    let (range, dry_run) = (DateRange { since: options.since, until: options.until }, options.dry_run);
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
    options.format.print(&Printed::new(&summary)?, |printed| {
        let preview: String =
            summary.preview.iter().map(|event| format!("{}\n", printable_json(event.get()))).collect();
        format!("{preview}{}{}", printed.for_people(), if dry_run { ". Dry run: nothing was stored" } else { "" })
    })?;
    Ok(Exit::after(summary.counts.rejected + summary.conflicts))
}

#[derive(Serialize)]
pub struct Printed<'a> {
    #[serde(flatten)]
    summary: &'a Summary,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    rankings: Vec<PrintedRanking<'a>>,
}

#[derive(Serialize)]
struct PrintedRanking<'a> {
    name: &'a str,
    #[serde(flatten)]
    counts: Counts,
    reasons: &'a IndexMap<String, u64>,
    conflicts: &'a Conflicts,
    #[serde(skip_serializing_if = "Option::is_none")]
    top: Option<Vec<Leader>>,
}

#[derive(Serialize, Deserialize)]
struct Leader {
    rank: u64,
    item: String,
    label: Option<String>,
    score: Box<RawValue>,
}

fn in_words(counts: Counts, already_counted: u64) -> String {
    let each = counts.by_name().map(|(name, count)| match (name, already_counted) {
        ("applied", known @ 1..) => format!("{count} applied ({known} of them counted before)"),
        _ => format!("{count} {name}"),
    });
    each.join(", ")
}

impl<'a> Printed<'a> {
    /// Also warns of expired records, and of sources that had no value.
    pub fn new(summary: &'a Summary) -> Result<Self> {
        summary.unused_sources.iter().for_each(|source| tracing::warn!("{}", source.never_had_a_value()));
        let mut rankings = Vec::new();
        for own in &summary.by_pipeline {
            if own.counts.expired > 0 {
                tracing::warn!("some events are too old to be kept; to keep them, raise {}.retention_days", own.name);
            }
            if let Some(name) = ranking_name(&own.name) {
                let top = own.leaders.as_deref().map(serde_json::from_str).transpose()?;
                rankings.push(PrintedRanking {
                    name,
                    counts: own.counts,
                    reasons: &own.reasons,
                    conflicts: &own.conflicts,
                    top,
                });
            }
        }
        Ok(Self { summary, rankings })
    }

    pub fn for_people(&self) -> String {
        let mut text = String::new();
        for ranking in &self.rankings {
            text += &format!("{}: {}\n", ranking.name, in_words(ranking.counts, 0));
            text.extend(ranking.reasons.iter().map(|(reason, count)| format!("  {count} × {}\n", printable(reason))));
            if ranking.conflicts.count > 0 {
                text += &format!("  {} × in conflict with another record of its id\n", ranking.conflicts.count);
                text.extend(conflict_lines(ranking.conflicts).map(|line| format!("  {}\n", printable(&line))));
            }
            if let Some(top) = ranking.top.as_ref().filter(|top| !top.is_empty()) {
                let row = |leader: &Leader| {
                    [
                        leader.rank.to_string(),
                        leader.item.clone(),
                        leader.score.to_string(),
                        leader.label.clone().unwrap_or_default(),
                    ]
                };
                text += &format!("\n{}\n\n", table(["RANK", "ITEM", "SCORE", "LABEL"], top.iter().map(row)));
            }
        }
        format!("{text}{} read: {}", self.summary.read, in_words(self.summary.counts, self.summary.already_counted))
    }
}
