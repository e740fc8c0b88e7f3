//! Reads files into projections, a block of records at a time.

mod evictions;
mod feeding;
mod overlaps;
mod reading;
mod recognition;
mod refusal;
mod summary;
mod targets;

use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail};
pub use evictions::Evictions;
pub use feeding::Request;
use indicatif::{ProgressBar, ProgressStyle};
pub use recognition::{Inputs, Recognised};
pub use summary::Summary;
pub use targets::Target;
use tokio::runtime::Handle;

use self::reading::Reading;
use self::targets::Job;
use crate::app::App;
use crate::calendar::Calendar;
use crate::config::{MappingSettings, UsageError};
use crate::decode::{Decoder, NoMetadata};
use crate::pipeline::periods::{CHUNK_RECORDS, FileMemory, PeriodStore};
use crate::pipeline::{Outcome, Pipeline, Verdict};
use crate::sources::files::{Block, Input, Prefix, Rejects, Survey};
use crate::util::without_log;

/// Half a chunk, so that two blocks together stay small.
const BLOCK_RECORDS: usize = CHUNK_RECORDS / 2;
const MAX_PREVIEWED_EVENTS: usize = 5;
const DIFFERENT_DAYS: &str = "The days of these rankings start at different times, so a date fits only the ranking \
    that it is given for. To use --until or --since, replay into one --ranking at a time";

/// Files, and how to read them.
pub struct Files {
    pub inputs: Vec<Input>,
    pub mapping: MappingSettings,
    /// The options that they are read with, as words of a command line.
    pub options: Vec<String>,
    /// The pipelines that their records are for.
    pub readers: Vec<Arc<Pipeline>>,
    pub rejects: Rejects,
    pub surveys: Mutex<Vec<Survey>>,
}

impl Files {
    /// The targets come first among the decoder's readers, so that a target answers for a record that is nobody's.
    fn decoder(&self, app: &App, targets: &[Target]) -> Result<Arc<Decoder>> {
        let mut readers: Vec<Arc<Pipeline>> = targets.iter().map(|target| target.pipeline.clone()).collect();
        for reader in &self.readers {
            if !targets.iter().any(|target| Arc::ptr_eq(&target.pipeline, reader)) {
                readers.push(reader.clone());
            }
        }
        Ok(Arc::new(app.decoder(&self.mapping, &readers).map_err(UsageError)?))
    }

    pub fn inputs(&self, app: &App) -> Result<Inputs<'_>> {
        Ok(Inputs { inputs: &self.inputs, decoder: self.decoder(app, &[])?, surveys: &self.surveys })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Pass {
    Store,
    /// Needs no server.
    DryRun,
    /// Stores and reports nothing, and only looks for records that may count twice.
    OverlapTest,
}

pub struct Loader<'a> {
    pub app: &'a App,
    pub runtime: &'a Handle,
    pub request: Request,
    pub pass: Pass,
    /// Records for any other of the files' readers are ignored.
    pub targets: Vec<Target>,
}

/// The file that is being read.
struct File<'a> {
    input: &'a Input,
    /// The file's index among `inputs`.
    input_index: usize,
    inputs: &'a Inputs<'a>,
    /// The file as far as its blocks were given to the targets.
    prefix: Prefix,
    /// How many records were given to the targets.
    records_given: u64,
    header: Vec<u8>,
    progress: &'a ProgressBar,
    /// By target; `None` for a target that need not know the file when it comes again.
    memories: Vec<Option<FileMemory<'a>>>,
}

/// Where a replay tells how its records ended.
struct Output<'a> {
    summary: &'a mut Summary,
    rejects: &'a mut Rejects,
}

/// How a record ended in all targets together.
struct RecordResult {
    /// The greatest outcome among the targets that took the record.
    outcome: Outcome,
    /// One cause for each target that rejected the record.
    rejections: Vec<String>,
}

impl Loader<'_> {
    /// Fails if a record of the files could count twice. To find out, this may read the files, but it stores nothing.
    pub fn test_overlaps(&self, files: &mut Files) -> Result<()> {
        let inputs = files.inputs(self.app)?;
        let mut targets = Vec::new();
        for pipeline in files.readers.iter().filter(|pipeline| pipeline.lacks_ids()) {
            let mut target = Target::live(pipeline);
            // A store that is down matters only if the files have events for it, which the reading finds out.
            if target.has_other_sources(&inputs, self.runtime).unwrap_or(true) {
                targets.push(target);
            }
        }
        if targets.is_empty() {
            return Ok(());
        }

        let test = Loader { request: self.request.clone(), pass: Pass::OverlapTest, targets, ..*self };
        without_log(|| test.load_all(files)).context("nothing was stored")?;
        Ok(())
    }

    pub fn load_all(mut self, files: &mut Files) -> Result<Summary> {
        let decoder = files.decoder(self.app, &self.targets)?;
        let inputs = Inputs { inputs: &files.inputs, decoder: decoder.clone(), surveys: &files.surveys };
        let mut summary = Summary::new(self.targets.iter().map(|target| target.pipeline.as_ref()));

        for (input_index, input) in files.inputs.iter().enumerate() {
            let progress = progress_bar(input)?;
            let mut output = Output { summary: &mut summary, rejects: &mut files.rejects };
            let loaded = self.load(input_index, &inputs, &progress, &mut output);
            progress.finish_and_clear();
            loaded.with_context(|| input.name.clone())?;
        }

        if self.pass == Pass::OverlapTest {
            self.refuse_overlaps(&inputs, &files.readers)?;
            return Ok(summary);
        }
        self.finish_targets(&mut summary)?;
        summary.unused_sources = decoder.unused_in_files();
        Ok(summary)
    }

    fn refuse_overlaps(&self, inputs: &Inputs<'_>, readers: &[Arc<Pipeline>]) -> Result<()> {
        let mut refusals: Vec<String> = Vec::new();
        for target in &self.targets {
            refusals.extend(target.refusal(inputs, &self.request, self.app.calendar_of(&target.pipeline)));
        }
        if refusals.is_empty() {
            return Ok(());
        }

        let calendars: Vec<&Calendar> = readers.iter().map(|reader| self.app.calendar_of(reader)).collect();
        if calendars.iter().any(|calendar| !calendar.has_days_of(calendars[0])) {
            refusals.push(DIFFERENT_DAYS.into());
        }
        bail!("{}", refusals.join("\n"))
    }

    fn finish_targets(&mut self, summary: &mut Summary) -> Result<()> {
        for (target, report) in self.targets.iter_mut().zip(&mut summary.by_pipeline) {
            target.finish(&self.request, self.runtime)?;
            if self.pass == Pass::DryRun {
                report.dry_run = target.projection.dry_run_report();
            }
        }

        for target in &mut self.targets {
            let conflicts = self.runtime.block_on(target.projection.conflicts())?;
            summary.add_conflicts(&target.pipeline, conflicts);
        }
        Ok(())
    }

    /// Reads one file. Each block is decoded on another thread while the block before it is stored.
    fn load(
        &mut self,
        input_index: usize,
        inputs: &Inputs<'_>,
        progress: &ProgressBar,
        output: &mut Output<'_>,
    ) -> Result<()> {
        let input = &inputs.inputs[input_index];
        let decoder = &inputs.decoder;
        let mut records = input.open(decoder, progress)?;

        let runtime = self.runtime;
        let stores = self.start_file(decoder);
        let mut memories = Vec::new();
        for store in &stores {
            memories.push(store.as_ref().map(|store| FileMemory::new(input, decoder, runtime, store)));
        }
        let mut file = File {
            input,
            input_index,
            inputs,
            prefix: Prefix::default(),
            records_given: 0,
            header: records.header().to_vec(),
            progress,
            memories,
        };

        let mut block = Block::default();
        let mut next_block = Block::default();
        let mut records_read: usize = 0;
        let mut read_result: Result<()> = Ok(());
        loop {
            // After an error nothing more is read, but the records before the error are still stored.
            let max_records = if read_result.is_ok() { records_to_block_boundary(records_read) } else { 0 };
            read_result = read_result.and(next_block.read(records.as_mut(), decoder, max_records));
            records_read += next_block.len();

            std::thread::scope(|scope| {
                scope.spawn(|| next_block.decode(decoder));
                self.store(&block, &mut file, output)
            })?;

            if next_block.len() == 0 {
                return read_result;
            }
            std::mem::swap(&mut block, &mut next_block);
        }
    }

    /// Readies the targets for the next file. Returns, by target, the store that has to remember the file.
    fn start_file(&mut self, decoder: &Decoder) -> Vec<Option<PeriodStore>> {
        let mut stores = Vec::new();
        for target in &mut self.targets {
            target.start_file();
            stores.push(if self.pass == Pass::DryRun { None } else { target.remembering_store(decoder) });
        }
        stores
    }

    /// Gives a decoded block to all targets, and reports how its records ended.
    fn store(&mut self, block: &Block, file: &mut File<'_>, output: &mut Output<'_>) -> Result<()> {
        if block.len() == 0 {
            return Ok(());
        }

        for index in 0..block.len() {
            file.prefix.add(&block.record(index));
        }
        let reading = Reading {
            block,
            records_before: file.records_given,
            input_index: file.input_index,
            inputs: file.inputs,
            prefix: file.prefix,
            decoder: &file.inputs.decoder,
            now: self.app.calendar.now(),
        };
        file.records_given += block.len() as u64;

        let verdicts_by_target = self.give_to_targets(&reading, &mut file.memories, output.summary)?;
        if self.pass == Pass::OverlapTest {
            return Ok(());
        }

        for index in 0..block.len() {
            let result = self.report_verdicts(&reading, &verdicts_by_target, index, output.summary);
            output.add(&result, block, index, file)?;
        }
        Ok(())
    }

    /// Returns, by target, how each record of the block ended.
    fn give_to_targets(
        &mut self,
        reading: &Reading<'_>,
        memories: &mut [Option<FileMemory<'_>>],
        summary: &mut Summary,
    ) -> Result<Vec<Vec<Verdict>>> {
        let mut verdicts_by_target = Vec::new();
        for (reader, (target, memory)) in self.targets.iter_mut().zip(memories).enumerate() {
            let pipeline = target.pipeline.clone();
            let calendar = self.app.calendar_of(&pipeline);
            let job = Job { reading, reader, request: &self.request, pass: self.pass, calendar, runtime: self.runtime };
            let taken = target.take(&job, memory.as_mut())?;
            debug_assert_eq!(taken.verdicts.len(), reading.block.len(), "each record has a verdict");

            summary.already_counted += taken.already_counted;
            if memory.as_ref().is_some_and(|memory| memory.counts_lines)
                && taken.verdicts.iter().any(|verdict| matches!(verdict, Verdict::Taken(Outcome::Applied(_))))
            {
                summary.has_lines_without_ids = true;
            }
            verdicts_by_target.push(taken.verdicts);
        }
        Ok(verdicts_by_target)
    }

    /// Adds the verdicts on one record to each target's part of the summary.
    fn report_verdicts(
        &self,
        reading: &Reading<'_>,
        verdicts_by_target: &[Vec<Verdict>],
        index: usize,
        summary: &mut Summary,
    ) -> RecordResult {
        let mut result = RecordResult { outcome: Outcome::Ignored, rejections: Vec::new() };
        for (reader, target) in self.targets.iter().enumerate() {
            let verdict = &verdicts_by_target[reader][index];
            let report = &mut summary.by_pipeline[reader];
            report.counts.add(verdict);

            match verdict {
                Verdict::Rejected(why) => {
                    report.note(why);
                    let explanation =
                        reading.decoder.explain(why.clone(), reading.block.record(index).raw, &NoMetadata);
                    result.rejections.push(target.pipeline.rejection(explanation));
                }
                Verdict::Taken(Outcome::Ignored) if target.pipeline.is_declared() => {
                    report.note(&reading.why_ignored(reader, index));
                }
                Verdict::Taken(outcome) => {
                    result.outcome = result.outcome.max(*outcome);
                    if self.pass == Pass::DryRun && summary.preview.len() < MAX_PREVIEWED_EVENTS {
                        summary.preview.extend(reading.preview(reader, index));
                        summary.preview.truncate(MAX_PREVIEWED_EVENTS);
                    }
                }
                Verdict::Nothing => {}
            }
        }
        result
    }
}

impl Output<'_> {
    /// Counts the block's record at `index` in the summary's totals, and passes a rejected record on to the rejects.
    fn add(&mut self, result: &RecordResult, block: &Block, index: usize, file: &File<'_>) -> Result<()> {
        self.summary.read += 1;
        if result.rejections.is_empty() {
            self.summary.counts.add(&Verdict::Taken(result.outcome));
            return Ok(());
        }

        self.summary.counts.rejected += 1;
        self.summary.has_lines_taken_in_part |= matches!(result.outcome, Outcome::Applied(_));
        let why = result.rejections.join("; ");
        self.rejects.add(file.input, &file.header, &block.record(index), &why, file.progress)
    }
}

/// The most records that the next block may have, so that no block reaches across the end of a chunk.
fn records_to_block_boundary(records_read: usize) -> usize {
    BLOCK_RECORDS - records_read % BLOCK_RECORDS
}

fn progress_bar(input: &Input) -> Result<ProgressBar> {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}, {eta} left")?;
    Ok(ProgressBar::new(input.size().unwrap_or(0)).with_style(style).with_message(input.name.clone()))
}
