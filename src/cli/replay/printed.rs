//! The summary of a replay or a rebuild, as it is printed.

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::value::RawValue;

use crate::cli::output::{conflict_lines, table};
use crate::drivers::replay::Summary;
use crate::pipeline::{Conflicts, Counts, DryRunReport};
use crate::terminal::printable;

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
    top: Option<&'a RawValue>,
    #[serde(skip)]
    dry_run: Option<&'a DryRunReport>,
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
    pub fn new(summary: &'a Summary) -> Self {
        summary.unused_sources.iter().for_each(|source| tracing::warn!("{}", source.never_had_a_value()));
        let mut rankings = Vec::new();
        for own in &summary.by_pipeline {
            if own.counts.expired > 0 {
                tracing::warn!("some events are too old to be kept; to keep them, raise {}.retention_days", own.name);
            }
            if let Some(name) = &own.declared_name {
                let dry_run = own.dry_run.as_ref();
                rankings.push(PrintedRanking {
                    name,
                    counts: own.counts,
                    reasons: &own.reasons,
                    conflicts: &own.conflicts,
                    top: dry_run.map(|report| &*report.json),
                    dry_run,
                });
            }
        }
        Self { summary, rankings }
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
            if let Some(report) = ranking.dry_run.filter(|report| !report.rows.is_empty()) {
                text += &format!("\n{}\n\n", table(report.header, &report.rows));
            }
        }
        format!("{text}{} read: {}", self.summary.read, in_words(self.summary.counts, self.summary.already_counted))
    }
}
