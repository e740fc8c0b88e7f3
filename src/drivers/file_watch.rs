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
    /// Of the records since the last look at the stamp, which a file that came meanwhile has not been held against.
    unchecked: Option<TimeSpan>,
    /// Those that are yet to be stored.
    pub overlaps: Overlaps,
}

impl FileWatch {
    /// A file that was replayed with `--add` is known to hold other records than Kafka.
    pub fn watch(&mut self, files: &FedFiles, stamp: Stamp) {
        let watched = files.0.iter().filter(|(_, file)| !file.is_added);
        let spans = Vec::from_iter(watched.filter_map(|(key, file)| Some((key.clone(), file.span?))));
        let before: HashMap<&String, &TimeSpan> = self.covered.spans().iter().map(|(key, span)| (key, span)).collect();
        for (key, span) in spans.iter().filter(|(key, span)| before.get(key) != Some(&span)) {
            if let Some(shared) = self.unchecked.and_then(|unchecked| unchecked.shared_with(*span)) {
                self.overlaps.insert(key.clone(), shared.joined(self.overlaps.get(key).copied()));
            }
        }
        self.covered = Covered::new(spans);
        self.stamp = stamp;
    }

    /// All records so far have been held against the files that the store has now.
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
