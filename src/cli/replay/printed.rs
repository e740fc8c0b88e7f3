//! The summary of a replay or a rebuild, as it is printed.

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::value::RawValue;

use crate::cli::output::{conflict_lines, table};
use crate::drivers::replay::Summary;
use crate::pipeline::{Conflicts, Counts, Declared, DeclaredKind, DryRunReport};
use crate::terminal::printable;

#[derive(Serialize)]
pub struct Printed<'a> {
    #[serde(flatten)]
    summary: &'a Summary,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    rankings: Vec<PrintedPipeline<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    catalogs: Vec<PrintedPipeline<'a>>,
}

#[derive(Serialize)]
struct PrintedPipeline<'a> {
    name: &'a str,
    #[serde(flatten)]
    counts: Counts,
    reasons: &'a IndexMap<String, u64>,
    conflicts: &'a Conflicts,
    #[serde(skip_serializing_if = "Option::is_none")]
    top: Option<&'a RawValue>,
    #[serde(skip)]
    dry_run: Option<&'a DryRunReport>,
}

/// Warns of sources that had no value, and of expired records.
pub fn warn_of_likely_mistakes(summary: &Summary) {
    for source in &summary.unused_sources {
        tracing::warn!("{}", source.never_had_a_value());
    }
    for pipeline in summary.by_pipeline.iter().filter(|pipeline| pipeline.counts.expired > 0) {
        tracing::warn!("some events are too old to be kept; to keep them, raise {}.retention_days", pipeline.name);
    }
}

fn counts_in_words(counts: Counts, already_counted: u64) -> String {
    let parts = counts.by_name().map(|(name, count)| {
        if name == "applied" && already_counted > 0 {
            format!("{count} applied ({already_counted} of them counted before)")
        } else {
            format!("{count} {name}")
        }
    });
    parts.join(", ")
}

impl<'a> Printed<'a> {
    pub fn new(summary: &'a Summary) -> Self {
        let mut rankings = Vec::new();
        let mut catalogs = Vec::new();
        for pipeline in &summary.by_pipeline {
            let Some(Declared { kind, name }) = &pipeline.declared else { continue };
            let list = if *kind == DeclaredKind::Ranking { &mut rankings } else { &mut catalogs };
            let dry_run = pipeline.dry_run.as_ref();
            list.push(PrintedPipeline {
                name,
                counts: pipeline.counts,
                reasons: &pipeline.reasons,
                conflicts: &pipeline.conflicts,
                top: dry_run.map(|report| &*report.json),
                dry_run,
            });
        }
        Self { summary, rankings, catalogs }
    }

    pub fn for_people(&self) -> String {
        let pipelines: String = self.rankings.iter().chain(&self.catalogs).map(PrintedPipeline::for_people).collect();
        let counts = counts_in_words(self.summary.counts, self.summary.already_counted);
        format!("{pipelines}{} read: {counts}", self.summary.read)
    }
}

impl PrintedPipeline<'_> {
    fn for_people(&self) -> String {
        let mut text = format!("{}: {}\n", self.name, counts_in_words(self.counts, 0));
        for (reason, count) in self.reasons {
            text += &format!("  {count} × {}\n", printable(reason));
        }

        if self.conflicts.count > 0 {
            text += &format!("  {} × in conflict with another record of its id\n", self.conflicts.count);
            for line in conflict_lines(self.conflicts) {
                text += &format!("  {}\n", printable(&line));
            }
        }

        if let Some(report) = self.dry_run
            && !report.rows.is_empty()
        {
            text += &format!("\n{}\n\n", table(report.header, &report.rows));
        }
        text
    }
}
