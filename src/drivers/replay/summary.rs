//! How the records of a replay ended.

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::value::RawValue;

use crate::decode::NamedSource;
use crate::pipeline::{Conflicts, Counts, Declared, DryRunReport, Pipeline};

const MAX_REASONS: usize = 50;

/// A record that one pipeline rejects counts as rejected here, though others may have applied it.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub read: u64,
    #[serde(flatten)]
    pub counts: Counts,
    /// How many of the applied records without an id an earlier replay had counted.
    pub already_counted: u64,
    /// Records that contradict another record of their id, in all rankings together.
    pub conflicts: u64,
    #[serde(skip)]
    pub has_lines_without_ids: bool,
    /// Some projection has applied a line that another has rejected.
    #[serde(skip)]
    pub has_lines_taken_in_part: bool,
    #[serde(skip)]
    pub by_pipeline: Vec<PipelineSummary>,
    /// The sources that the settings name, and that had no value in any record.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unused_sources: Vec<NamedSource>,
    /// In a dry run, the first few events as decoded.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub preview: Vec<Box<RawValue>>,
}

#[derive(Default)]
pub struct PipelineSummary {
    pub name: String,
    pub declared: Option<Declared>,
    pub counts: Counts,
    /// Why records were ignored or rejected, and how many.
    pub reasons: IndexMap<String, u64>,
    pub conflicts: Conflicts,
    pub dry_run: Option<DryRunReport>,
}

impl Summary {
    pub fn new<'a>(pipelines: impl Iterator<Item = &'a Pipeline>) -> Self {
        Self { by_pipeline: pipelines.map(PipelineSummary::new).collect(), ..Self::default() }
    }

    pub fn add_conflicts(&mut self, pipeline: &Pipeline, conflicts: Conflicts) {
        if conflicts.count == 0 {
            return;
        }
        self.conflicts += conflicts.count;

        match self.by_pipeline.iter_mut().find(|summary| summary.name == pipeline.name) {
            Some(summary) => summary.conflicts.extend(conflicts),
            None => {
                let mut summary = PipelineSummary::new(pipeline);
                summary.conflicts.extend(conflicts);
                self.by_pipeline.push(summary);
            }
        }
    }
}

impl PipelineSummary {
    fn new(pipeline: &Pipeline) -> Self {
        Self { name: pipeline.name.clone(), declared: pipeline.declared.clone(), ..Self::default() }
    }

    /// Counts one record that was ignored or rejected for this reason.
    pub fn note(&mut self, reason: &str) {
        let has_room = self.reasons.len() < MAX_REASONS || self.reasons.contains_key(reason);
        let reason = if has_room { reason } else { "other reasons" };
        *self.reasons.entry(reason.into()).or_default() += 1;
    }
}
