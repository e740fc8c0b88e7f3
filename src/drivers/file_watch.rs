//! Notices when Kafka brings records without ids for a time that a file has covered.

use std::collections::HashMap;

use crate::calendar::{Moment, TimeSpan};
use crate::pipeline::covered::Covered;
use crate::pipeline::fed_files::{FedFiles, Stamp};
use crate::pipeline::periods::Overlaps;

#[derive(Default)]
pub struct FileWatch {
    /// The store's stamp when its files were read.
    pub stamp: Stamp,
    covered: Covered,
    /// The time span of the records since the stamp was last checked. A file that has come meanwhile has not been
    /// tested against these records.
    unchecked: Option<TimeSpan>,
    /// The overlaps that are yet to be stored.
    pub overlaps: Overlaps,
}

impl FileWatch {
    /// Takes the store's current list of files, and tests its new or changed files against the unchecked records.
    pub fn watch(&mut self, files: &FedFiles, stamp: Stamp) {
        let mut spans: Vec<(String, TimeSpan)> = Vec::new();
        for (key, file) in &files.0 {
            // A file that was replayed with `--add` is known to hold other records than Kafka.
            if !file.is_added
                && let Some(span) = file.span
            {
                spans.push((key.clone(), span));
            }
        }

        let known_spans: HashMap<&String, TimeSpan> =
            self.covered.spans().iter().map(|(key, span)| (key, *span)).collect();
        for (key, span) in &spans {
            if known_spans.get(key) != Some(span)
                && let Some(unchecked) = self.unchecked
                && let Some(shared) = unchecked.shared_with(*span)
            {
                let overlap = shared.joined(self.overlaps.get(key).copied());
                self.overlaps.insert(key.clone(), overlap);
            }
        }

        self.covered = Covered::new(spans);
        self.stamp = stamp;
    }

    /// Notes that all records so far have been tested against the files that the store has now.
    pub fn mark_checked(&mut self) {
        self.unchecked = None;
    }

    #[inline]
    pub fn note(&mut self, time: Moment) {
        TimeSpan::include(&mut self.unchecked, time);
        for key in self.covered.names_at(time) {
            let span = self.overlaps.entry(key.clone()).or_insert(TimeSpan::at(time));
            *span = TimeSpan::at(time).joined(Some(*span));
        }
    }
}
