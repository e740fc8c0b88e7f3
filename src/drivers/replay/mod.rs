//! Reads files into projections, a block of records at a time.

mod evictions;
mod feeding;
mod overlaps;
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

use crate::app::App;
use crate::calendar::Moment;
use crate::config::{MappingSettings, UsageError};
use crate::decode::{Decoder, NoMetadata, Share};
use crate::pipeline::periods::{CHUNK_RECORDS, FileMemory};
use crate::pipeline::{Outcome, Pipeline, Verdict};
use crate::sources::files::{Block, Input, Prefix, Rejects, Survey};
use crate::util::without_log;

/// Half a chunk, so that two blocks together stay small.
const BLOCK_RECORDS: usize = CHUNK_RECORDS / 2;
const PREVIEWED: usize = 5;

/// Files, and how to read them.
pub struct Files {
    pub inputs: Vec<Input>,
    pub mapping: MappingSettings,
    /// As words of a command line.
    pub options: Vec<String>,
    /// The pipelines that their records are for.
    pub readers: Vec<Arc<Pipeline>>,
    pub rejects: Rejects,
    pub surveys: Mutex<Vec<Survey>>,
}

impl Files {
    /// The targets come first among its readers, so that one of them answers for a record that is nobody's.
    fn decoder(&self, app: &App, targets: &[Target]) -> Result<Arc<Decoder>> {
        let is_target = |reader: &Arc<Pipeline>| targets.iter().any(|target| Arc::ptr_eq(&target.pipeline, reader));
        let others = self.readers.iter().filter(|reader| !is_target(reader));
        let readers = Vec::from_iter(targets.iter().map(|target| &target.pipeline).chain(others).cloned());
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
    /// Its place among `inputs`.
    index: usize,
    inputs: &'a Inputs<'a>,
    /// Up to the end of the current block.
    read: Prefix,
    header: Vec<u8>,
    progress: &'a ProgressBar,
    decoder: &'a Arc<Decoder>,
    /// How many of its records the blocks before the current one had.
    records_before: u64,
    /// For each target that has to know the file when it comes again.
    memories: Vec<Option<FileMemory<'a>>>,
}

/// What all targets are given alike.
struct Reading<'a> {
    block: &'a Block,
    records_before: u64,
    index: usize,
    inputs: &'a Inputs<'a>,
    read: Prefix,
    decoder: &'a Decoder,
    now: Moment,
}

impl Loader<'_> {
    /// Reads the files once without storing anything, if a record of theirs could count twice.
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
        without_log(|| test.load_all(files)).map(drop).context("nothing was stored")
    }

    pub fn load_all(mut self, files: &mut Files) -> Result<Summary> {
        let decoder = files.decoder(self.app, &self.targets)?;
        let inputs = Inputs { inputs: &files.inputs, decoder: decoder.clone(), surveys: &files.surveys };
        let mut summary = Summary::new(self.targets.iter().map(|target| target.pipeline.as_ref()));
        for (index, input) in files.inputs.iter().enumerate() {
            let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}, {eta} left")?;
            let progress =
                ProgressBar::new(input.size().unwrap_or(0)).with_style(style).with_message(input.name.clone());
            let loaded = self.load(index, &inputs, &progress, (&mut summary, &mut files.rejects));
            progress.finish_and_clear();
            loaded.with_context(|| input.name.clone())?;
        }
        if self.pass == Pass::OverlapTest {
            let refusals = self.targets.iter().filter_map(|target| target.refusal(&inputs, &self.request, self.app));
            let refusals = Vec::from_iter(refusals);
            if !refusals.is_empty() {
                bail!("{}", refusals.join("\n"));
            }
            return Ok(summary);
        }
        for (target, report) in self.targets.iter_mut().zip(&mut summary.by_pipeline) {
            target.finish(&self.request, self.runtime)?;
            if self.pass == Pass::DryRun {
                report.dry_run = target.projection.dry_run_report();
            }
        }
        for target in &mut self.targets {
            summary.add_conflicts(&target.pipeline, self.runtime.block_on(target.projection.conflicts())?);
        }
        Ok(Summary { unused_sources: decoder.unused_in_files(), ..summary })
    }

    fn load(
        &mut self,
        index: usize,
        inputs: &Inputs<'_>,
        progress: &ProgressBar,
        mut out: (&mut Summary, &mut Rejects),
    ) -> Result<()> {
        let input = &inputs.inputs[index];
        let decoder = &inputs.decoder;
        let mut records = input.open(decoder, progress)?;
        self.targets.iter_mut().for_each(Target::start_file);
        let remembering = |target: &Target| target.remembering_store(decoder).filter(|_| self.pass != Pass::DryRun);
        let stores = Vec::from_iter(self.targets.iter().map(remembering));
        let memories =
            stores.iter().map(|live| Some(FileMemory::new(input, decoder, self.runtime, live.as_ref()?))).collect();
        let header = records.header().to_vec();
        let mut file = File {
            input,
            index,
            inputs,
            read: Prefix::default(),
            header,
            progress,
            decoder,
            records_before: 0,
            memories,
        };
        let mut block = Block::default();
        let mut next = Block::default();
        let mut count = 0;
        let mut read = Ok(());
        loop {
            let has_ended = read.is_err() || (count > 0 && block.len() == 0);
            if has_ended && block.len() == 0 {
                return read;
            }
            // What came before an error is stored too. No block reaches across the end of a chunk.
            let most = if has_ended { 0 } else { BLOCK_RECORDS - count % BLOCK_RECORDS };
            read = read.and(next.read(records.as_mut(), decoder, most));
            count += next.len().max(usize::from(count == 0));
            std::thread::scope(|scope| {
                scope.spawn(|| next.decode(decoder));
                self.store(&block, &mut file, &mut out)
            })?;
            std::mem::swap(&mut block, &mut next);
        }
    }

    fn store(
        &mut self,
        block: &Block,
        file: &mut File<'_>,
        (summary, rejects): &mut (&mut Summary, &mut Rejects),
    ) -> Result<()> {
        if block.len() == 0 {
            return Ok(());
        }
        (0..block.len()).for_each(|at| file.read.add(&block.record(at)));
        let reading = Reading {
            block,
            records_before: file.records_before,
            index: file.index,
            inputs: file.inputs,
            read: file.read,
            decoder: file.decoder,
            now: self.app.calendar.now(),
        };
        file.records_before += block.len() as u64;
        let mut verdicts: Vec<Vec<Verdict>> = Vec::new();
        for (reader, (target, memory)) in self.targets.iter_mut().zip(&mut file.memories).enumerate() {
            let job = targets::Job {
                reading: &reading,
                reader,
                request: &self.request,
                pass: self.pass,
                app: self.app,
                runtime: self.runtime,
            };
            let (taken, already_counted) = target.take(&job, memory.as_mut())?;
            summary.already_counted += already_counted;
            summary.has_lines_without_ids |= memory.as_ref().is_some_and(|memory| memory.counts_lines)
                && taken.iter().any(|verdict| matches!(verdict, Verdict::Taken(Outcome::Applied(_))));
            verdicts.push(taken);
        }
        if self.pass == Pass::OverlapTest {
            return Ok(());
        }
        for at in 0..block.len() {
            let mut outcome: Outcome = Outcome::Ignored;
            let mut causes: Vec<String> = Vec::new();
            let each = self.targets.iter().zip(&mut summary.by_pipeline).zip(verdicts.iter().map(|own| &own[at]));
            for (reader, ((target, report), verdict)) in each.enumerate() {
                report.counts.add(verdict);
                match verdict {
                    Verdict::Rejected(why) => {
                        report.note(why);
                        causes.push(target.pipeline.rejection(file.decoder.explain(
                            why.clone(),
                            block.record(at).raw,
                            &NoMetadata,
                        )));
                    }
                    Verdict::Taken(Outcome::Ignored) if target.pipeline.is_declared() => {
                        report.note(&reading.why_ignored(reader, at))
                    }
                    Verdict::Taken(taken) => {
                        outcome = outcome.max(*taken);
                        if self.pass == Pass::DryRun && summary.preview.len() < PREVIEWED {
                            summary.preview.extend(
                                reading.preview(reader, at).into_iter().take(PREVIEWED - summary.preview.len()),
                            );
                        }
                    }
                    Verdict::Nothing => {}
                }
            }
            summary.read += 1;
            if causes.is_empty() {
                summary.counts.add(&Verdict::Taken(outcome));
            } else {
                summary.counts.rejected += 1;
                summary.has_lines_taken_in_part |= matches!(outcome, Outcome::Applied(_));
                rejects.add(file.input, &file.header, &block.record(at), &causes.join("; "), file.progress)?;
            }
        }
        Ok(())
    }
}

impl Reading<'_> {
    fn share(&self, reader: usize, at: usize) -> Share<impl Iterator<Item = crate::decode::Fields<'_>>> {
        self.decoder.share(reader, self.block.decoded(at), &self.block.rows, self.now)
    }

    fn salvageable(&self, reader: usize, at: usize) -> Vec<crate::decode::Fields<'_>> {
        self.decoder.salvageable(reader, self.block.decoded(at), &self.block.rows, self.now)
    }

    fn has_events(&self, reader: usize, at: usize) -> bool {
        match self.share(reader, at) {
            Share::Events(_) => true,
            Share::Rejected(_) | Share::Nothing => !self.salvageable(reader, at).is_empty(),
            Share::Ignored => false,
        }
    }

    /// Whether this is a later row of a record, which ends as the row before it does.
    fn continues_record(&self, reader: usize, at: usize) -> bool {
        self.block.decoded(at).as_ref().is_ok_and(|rows| self.block.rows.continues_record(rows, reader))
    }

    fn inspect(&self, reader: usize, at: usize) -> Vec<crate::decode::Inspected<'_>> {
        let Share::Events(events) = self.share(reader, at) else { return Vec::new() };
        events.filter_map(|event| event.inspect().ok()).collect()
    }

    fn why_ignored(&self, reader: usize, at: usize) -> String {
        match self.inspect(reader, at).into_iter().next() {
            Some(event) => event.ignored.unwrap_or_else(|| "it lies outside --since and --until".into()),
            None if self.continues_record(reader, at) => "it is a further row of such a record".into(),
            None => "it says nothing of any row".into(),
        }
    }

    fn preview(&self, reader: usize, at: usize) -> Vec<Box<serde_json::value::RawValue>> {
        let events = self.inspect(reader, at).into_iter();
        events.filter_map(|event| serde_json::value::RawValue::from_string((event.json)()).ok()).collect()
    }
}
