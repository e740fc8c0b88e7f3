//! A target's dealings with its store's list of files: it enters the current file, and tests it against other sources.

use std::time::Instant;

use anyhow::Result;
use tokio::runtime::Handle;

use super::{Job, Target};
use crate::app::App;
use crate::calendar::{Moment, TimeSpan};
use crate::drivers::replay::Reading;
use crate::drivers::replay::feeding::{Feeding, Request};
use crate::drivers::replay::overlaps::span_of_kafka;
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

    /// Those by which a file of the request is read into this target alone.
    fn reading_options(&self, request: &Request) -> Vec<String> {
        let mut options = request.options.clone();
        if let Some(name) = &self.pipeline.declared_name {
            options.extend(["--ranking".into(), name.into()]);
        }
        options
    }

    /// At the current file's first event, once `memory` has looked the file up.
    pub(super) fn begin_feeding(&mut self, job: &Job<'_>, memory: Option<&FileMemory<'_>>) -> Result<()> {
        let Reading { inputs, index, .. } = *job.reading;
        let request = Request { options: self.reading_options(job.request), ..job.request.clone() };
        let live_shelves = self.shelves.clone().filter(|_| self.staged.is_none());
        if let Some(shelves) = &live_shelves
            && !self.recognised(inputs, job.runtime)?.confirm(index, inputs, shelves.as_ref(), job.runtime)?
        {
            self.overlaps.stamp = None;
        }
        // Replays of one file that run at the same time share an entry.
        let shared_key = memory.and_then(FileMemory::name).filter(|_| live_shelves.is_some());
        let recognised = self.recognised(inputs, job.runtime)?;
        let mut feeding = Feeding::new(recognised, job.reading, &request, shared_key.unwrap_or_else(unique_token));
        let replayed_dates = recognised.dates_of(index);
        if !recognised.is_given(&feeding.key) {
            recognised.add_given(&feeding.key);
            if recognised.known.0.contains_key(&feeding.key) {
                self.overlaps.stamp = None;
            }
        }
        match &self.staged {
            None => {
                feeding.file.add_dates(request.range);
                if let Some((store, layout)) = self.store.as_ref().zip(self.layout.as_ref()) {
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

    /// Workers and other replays go on meanwhile, so each batch is tested against what they have covered just before
    /// its commit. Returns the checkpoints of that moment: the commit conflicts if another replay has changed their stamp.
    pub(super) fn test_overlaps(&mut self, job: &Job<'_>) -> Result<Checkpoints> {
        let untested = std::mem::take(&mut self.untested);
        let Some(store) = self.pipeline.periods().filter(|_| self.staged.is_none() && self.feeding.is_some()) else {
            return Ok(Checkpoints::new());
        };
        let checkpoints = job.runtime.block_on(store.checkpoints())?;
        if !self.pipeline.lacks_ids() || job.request.is_added {
            return Ok(checkpoints);
        }

        let Reading { inputs, index, block, .. } = *job.reading;
        let stamp = Some(Stamp::of(&checkpoints));
        if self.overlaps.stamp != stamp {
            let recognised = self.recognised.get_or_insert_default();
            recognised.update(job.runtime.block_on(store.fed_files())?, inputs);
            self.overlaps.other_files = recognised.covered_by_others();
            self.overlaps.stamp = stamp;
            self.progressed_at = Instant::now();
        }
        self.overlaps.kafka = span_of_kafka(&checkpoints)?;
        for (time, at) in untested {
            self.overlaps.test(time, || (inputs.inputs[index].name.clone(), block.record(at).line));
        }
        Ok(checkpoints)
    }

    pub fn refusal(&self, inputs: &Inputs<'_>, request: &Request, app: &App) -> Option<String> {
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
            calendar: &app.calendar,
        };
        Some(refusal.text())
    }

    /// Commits the batch with `moves`, and lists the file in the store as far as it has been read.
    /// `false`: the batch is dropped, and has to be folded again.
    pub(super) fn commit_and_list(
        &mut self,
        job: &Job<'_>,
        mut updates: Vec<CompareAndSet>,
        checkpoints: &Checkpoints,
    ) -> Result<bool> {
        let entry = match (&mut self.feeding, &self.shelves) {
            (Some(feeding), Some(shelves)) => feeding.step(job.reading.read, shelves.as_ref(), job.runtime)?,
            _ => None,
        };
        let is_watched = self.staged.is_none() && self.store.is_some();
        let mut stamp = Stamp::of(checkpoints);
        if entry.is_some() && is_watched {
            if !stamp.has_files && Beginning::of(checkpoints).is_some() {
                self.first_file_at = Some(Instant::now());
            }
            stamp = stamp.later(true);
            updates.push(stamp.replacing(checkpoints));
        }
        updates.extend(entry);

        let is_done = self.commit(&updates, job.runtime)?;
        if is_done && self.overlaps.stamp == Some(Stamp::of(checkpoints)) {
            // The replay's own commit has changed no other file.
            self.overlaps.stamp = Some(stamp);
        }
        Ok(is_done)
    }
}
