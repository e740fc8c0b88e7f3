//! Checks a rebuild's files: whether a file that was replayed is lacking, and whether a file overlaps Kafka.

use anyhow::{Result, bail};
use chrono::Days;

use super::Rebuild;
use super::part::Part;
use crate::calendar::{DateRange, TimeSpan};
use crate::drivers::file_watch::FileWatch;
use crate::pipeline::fed_files::{FedFile, FedFiles, Stamp};
use crate::stores::checkpoint::{CompareAndSet, Shelf};

impl Part {
    /// The files that the live store was fed within the rebuild's days, and that the rebuild is not given.
    fn lacking_files(&self, rebuild: &Rebuild<'_>, live: &FedFiles) -> FedFiles {
        let replaced = self.staging.range().span(rebuild.app.calendar_of(&self.pipeline));
        live.only(|key, file| !self.recognised.is_given(key) && file.span.is_none_or(|span| span.overlaps(replaced)))
    }

    fn staged_files(&self, rebuild: &Rebuild<'_>) -> Result<FedFiles> {
        Ok(rebuild.runtime.block_on(FedFiles::read(self.staging.shelves().as_ref()))?)
    }

    /// Once the files are loaded, Kafka's records are tested against them.
    pub fn watch_files(&mut self, rebuild: &Rebuild<'_>) -> Result<()> {
        let files = self.staged_files(rebuild)?;
        if let Some(watch) = &mut self.sink_mut().files {
            watch.watch(&files, Stamp::default());
        }
        Ok(())
    }

    /// Fails if a file's records without ids may be in Kafka too.
    pub fn test_overlaps(&self, rebuild: &Rebuild<'_>) -> Result<()> {
        let sink = self.sink();
        let Some(watch) = &sink.files else { return Ok(()) };
        let spans = sink.cursors.iter().filter_map(|cursor| cursor.checkpoint.span);
        let Some(kafka_span) = TimeSpan::around(spans) else { return Ok(()) };

        let calendar = rebuild.app.calendar_of(&self.pipeline);
        let replaced = self.staging.range().span(calendar);
        let files = self.staged_files(rebuild)?;
        let overlapping = files.only(|key, file| {
            self.overlap_with_kafka(key, file, watch, kafka_span).is_some_and(|overlap| overlap.overlaps(replaced))
        });
        if overlapping.0.is_empty() {
            return Ok(());
        }

        let before_kafka = DateRange { since: None, until: Some(calendar.day_of(kafka_span.first) - Days::new(1)) };
        let options = rebuild.kept_options();
        let options: Vec<&str> = options.iter().map(String::as_str).collect();
        bail!(
            "{}: {} and Kafka have records without ids for the same time, which may count twice. To keep only the days \
            before Kafka's, as --until does, run `{}`. If they really are other records, run `{}`",
            self.pipeline.name,
            overlapping.names(),
            files.cutting_command(&self.pipeline.name, &overlapping, before_kafka, &options),
            rebuild.command_with(&["--add"]),
        )
    }

    /// The time within which the file and Kafka may hold the same records.
    fn overlap_with_kafka(
        &self,
        key: &str,
        file: &FedFile,
        watch: &FileWatch,
        kafka_span: TimeSpan,
    ) -> Option<TimeSpan> {
        // A known file has passed the test of its replay, so only a record that has come since can repeat the file.
        if self.recognised.known.0.contains_key(key) {
            return watch.overlaps.get(key).copied();
        }
        if file.is_added {
            return None;
        }
        file.span?.shared_with(kafka_span)
    }

    /// For a rebuild of only some days: updates that copy the live entries of the files whose figures stay.
    pub fn keep_other_files(&self, rebuild: &Rebuild<'_>) -> Result<Vec<CompareAndSet>> {
        let replaced = self.staging.range().span(rebuild.app.calendar_of(&self.pipeline));
        let staged = self.staged_files(rebuild)?;
        let live = rebuild.runtime.block_on(self.pipeline.fed_files())?;

        let stays = |key: &str, file: &FedFile| {
            !staged.0.contains_key(key) && file.span.is_none_or(|span| !replaced.contains(span))
        };
        Ok(live.only(stays).0.iter().map(|(key, file)| Shelf::Files.change(key, "", &file.text())).collect())
    }

    pub fn has_files(&self, rebuild: &Rebuild<'_>) -> Result<bool> {
        Ok(!self.staged_files(rebuild)?.0.is_empty())
    }
}

/// Fails if the rebuild lacks a file, unless it is a dry run or was given `--yes`.
pub fn test_all_given<'a>(rebuild: &Rebuild<'_>, parts: impl Iterator<Item = &'a Part>) -> Result<()> {
    let options = rebuild.kept_options();
    let options: Vec<&str> = options.iter().map(String::as_str).collect();

    let mut findings = Vec::new();
    let mut commands = Vec::new();
    for part in parts {
        let live = rebuild.runtime.block_on(part.pipeline.fed_files())?;
        let lacking = part.lacking_files(rebuild, &live);
        if !lacking.0.is_empty() {
            findings.push(format!("{} was fed {}", part.pipeline.name, lacking.names()));
            commands.push(live.rebuild_command(&part.pipeline.name, &options));
        }
    }
    if findings.is_empty() {
        return Ok(());
    }

    let finding = format!("{}, which this rebuild is not given", findings.join("; "));
    if rebuild.dry_run || rebuild.may_lower {
        tracing::warn!("{finding}");
        return Ok(());
    }
    bail!(
        "{finding}. To keep those figures, run `{}`. To drop them, run `{}`",
        commands.join("; "),
        rebuild.command_with(&["--yes"])
    )
}
