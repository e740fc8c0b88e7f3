//! Enters the current file in the list of files of a target's store, and tests the file against other sources.

use std::time::Instant;

use anyhow::Result;
use tokio::runtime::Handle;

use super::{BatchEnd, Job, Target, Untested};
use crate::calendar::{Calendar, Moment, TimeSpan};
use crate::drivers::replay::feeding::{Feeding, Request};
use crate::drivers::replay::overlaps::{Location, span_of_kafka};
use crate::drivers::replay::reading::Reading;
use crate::drivers::replay::recognition::{Inputs, Recognised};
use crate::drivers::replay::refusal::Refusal;
use crate::pipeline::fed_files::Stamp;
use crate::pipeline::periods::FileMemory;
use crate::stores::checkpoint::{Beginning, Checkpoints, CompareAndSet};
use crate::util::unique_token;

impl Target {
    fn recognised(&mut self, inputs: &Inputs<'_>, runtime: &Handle) -> Result<&mut Recognised> {
        let recognised = match self.recognised.take() {
            Some(recognised) => recognised,
            None => inputs.recognise(&self.pipeline, runtime)?,
        };
        Ok(self.recognised.insert(recognised))
    }

    /// Whether Kafka, or a file that is not among the inputs, has covered any time.
    pub fn has_other_sources(&mut self, inputs: &Inputs<'_>, runtime: &Handle) -> Result<bool> {
        let checkpoints = runtime.block_on(self.projection.checkpoints())?;
        let other_files = self.recognised(inputs, runtime)?.covered_by_others();
        Ok(!other_files.spans().is_empty() || span_of_kafka(&checkpoints)?.is_some())
    }

    /// The options by which a file of the request is read into this target alone.
    fn reading_options(&self, request: &Request) -> Vec<String> {
        let mut options = request.options.clone();
        if let Some(declared) = &self.pipeline.declared {
            options.extend([format!("--{}", declared.kind.word()), declared.name.clone()]);
        }
        options
    }

    /// Begins the current file's entry. This comes at the file's first event, once `memory` has looked the file up.
    pub(super) fn begin_feeding(&mut self, job: &Job<'_>, memory: Option<&FileMemory<'_>>) -> Result<()> {
        let Reading { inputs, input_index, .. } = *job.reading;
        let request = Request { options: self.reading_options(job.request), ..job.request.clone() };

        let mut shared_key = None;
        if self.staged.is_none()
            && let Some(shelves) = self.shelves.clone()
        {
            let recognised = self.recognised(inputs, job.runtime)?;
            if !recognised.confirm(input_index, inputs, shelves.as_ref(), job.runtime)? {
                self.overlaps.expire_other_files();
            }
            // Replays of one file that run at the same time share an entry.
            shared_key = memory.and_then(FileMemory::name);
        }

        let recognised = self.recognised(inputs, job.runtime)?;
        let mut feeding = Feeding::new(recognised, job.reading, &request, shared_key.unwrap_or_else(unique_token));
        let replayed_dates = recognised.dates_of(input_index);
        if !recognised.is_given(&feeding.key) {
            recognised.add_given(&feeding.key);
            // The entry has so far counted as another source.
            if recognised.known.0.contains_key(&feeding.key) {
                self.overlaps.expire_other_files();
            }
        }

        match &self.staged {
            None => {
                feeding.file.add_dates(request.range);
                if let Some(store) = &self.store
                    && let Some(layout) = &self.layout
                {
                    feeding.horizon = Some(store.horizon(&layout.retention));
                }
                self.dates = vec![request.range];
            }
            Some(staged) => {
                if !feeding.is_known() {
                    feeding.file.add_dates(staged.range);
                }
                if staged.range.is_everything() {
                    feeding.file.span = None;
                }
                self.dates = replayed_dates;
            }
        }
        self.feeding = Some(feeding);
        Ok(())
    }

    /// Tests the batch, just before its commit, against the time that workers and other replays have covered, since
    /// they go on meanwhile. Returns the store's checkpoints of that moment. The commit conflicts if another replay
    /// changes the stamp among those checkpoints.
    pub(super) fn test_overlaps(&mut self, job: &Job<'_>) -> Result<Checkpoints> {
        let untested = std::mem::take(&mut self.untested);
        if self.staged.is_some() || self.feeding.is_none() {
            return Ok(Checkpoints::new());
        }
        let Some(store) = self.pipeline.periods() else { return Ok(Checkpoints::new()) };
        let checkpoints = job.runtime.block_on(store.checkpoints())?;
        if !self.pipeline.lacks_ids() || job.request.is_added {
            return Ok(checkpoints);
        }

        let Reading { inputs, input_index, block, .. } = *job.reading;
        let stamp = Some(Stamp::of(&checkpoints));
        if self.overlaps.stamp != stamp {
            let recognised = self.recognised.get_or_insert_default();
            recognised.update(job.runtime.block_on(store.fed_files())?, inputs);
            self.overlaps.other_files = recognised.covered_by_others();
            self.overlaps.stamp = stamp;
            self.progressed_at = Instant::now();
        }
        self.overlaps.kafka = span_of_kafka(&checkpoints)?;

        let input = &inputs.inputs[input_index];
        for Untested { time, index } in untested {
            self.overlaps.test(time, || Location { input: input.name.clone(), line: block.record(index).line });
        }
        Ok(checkpoints)
    }

    /// The message that refuses the files; `None` if no record has overlapped another source.
    pub fn refusal(&self, inputs: &Inputs<'_>, request: &Request, calendar: &Calendar) -> Option<String> {
        if self.overlaps.collisions.records == 0 {
            return None;
        }
        let refusal = Refusal {
            projection: &self.pipeline.name,
            collisions: &self.overlaps.collisions,
            span: self.overlaps.collided_span().unwrap_or(TimeSpan::at(Moment(0))),
            recognised: self.recognised.as_ref()?,
            inputs: inputs.inputs,
            request,
            options: self.reading_options(request),
            calendar,
        };
        Some(refusal.text())
    }

    /// Commits the batch with `updates`, and lists the file in the store as far as the file has been read.
    pub(super) fn commit_and_list(
        &mut self,
        job: &Job<'_>,
        mut updates: Vec<CompareAndSet>,
        checkpoints: &Checkpoints,
    ) -> Result<BatchEnd> {
        let mut stamp = Stamp::of(checkpoints);
        if let Some(feeding) = &mut self.feeding
            && let Some(shelves) = &self.shelves
            && let Some(entry_update) = feeding.update(job.reading.prefix, shelves.as_ref(), job.runtime)?
        {
            // Workers and other replays watch the stamp of a live store in Redis.
            if self.staged.is_none() && self.store.is_some() {
                if !stamp.has_files && Beginning::of(checkpoints).is_some() {
                    self.first_file_at = Some(Instant::now());
                }
                stamp = stamp.later(true);
                updates.push(stamp.replacing(checkpoints));
            }
            updates.push(entry_update);
        }

        let end = self.commit(&updates, job.runtime)?;
        if end == BatchEnd::Done && self.overlaps.stamp == Some(Stamp::of(checkpoints)) {
            // The replay's own commit has changed no other file.
            self.overlaps.stamp = Some(stamp);
        }
        Ok(end)
    }
}
