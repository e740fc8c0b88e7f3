//! One projection that a replay writes to. A replay has no checkpoint: events with ids are idempotent, and lines
//! without ids are remembered.

mod folding;
mod listing;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use chrono::NaiveDate;
use tokio::runtime::Handle;

use super::feeding::{Feeding, Request};
use super::overlaps::OverlapTest;
use super::reading::Reading;
use super::recognition::Recognised;
use super::{Evictions, Pass};
use crate::calendar::{Calendar, DateRange, Moment};
use crate::decode::Decoder;
use crate::pipeline::periods::{CountedLines, FileMemory, Layout, PeriodStore};
use crate::pipeline::{Outcome, Pipeline, Projection, Shelves, Staging, Verdict, When};
use crate::stores::checkpoint::{Checkpoints, Commit, CompareAndSet};

/// How long to wait for a rebuild's hold, or for another replay of the same file.
const PATIENCE: Duration = Duration::from_secs(120);
const RETRY_HELD_AFTER: Duration = Duration::from_millis(50);

/// A worker looks at a store's checkpoints about once a second.
const WORKERS_HAVE_LOOKED: Duration = Duration::from_secs(2);

/// What a rebuild gives a target.
struct Staged {
    range: DateRange,
    /// `false` in a dry run, which must leave no fingerprint of a file behind.
    remembers_lines: bool,
}

pub struct Target {
    pub pipeline: Arc<Pipeline>,
    pub projection: Box<dyn Projection>,
    /// What the projection writes to, if that is in Redis.
    store: Option<PeriodStore>,
    /// The store that numbers the files. A rebuild of only some days keeps live ids, and so the live numbers.
    numbering_store: Option<PeriodStore>,
    evictions: Option<Evictions>,
    /// `None` if the target writes to the live store.
    staged: Option<Staged>,
    /// Where the store's list of files is written.
    shelves: Option<Arc<dyn Shelves>>,
    /// Which of the store's files are on the command line. This is looked up at the first event.
    recognised: Option<Recognised>,
    /// The current file's entry in the store's list, from the file's first event on.
    feeding: Option<Feeding>,
    /// The days to take from the current file. Its events of other days are ignored.
    dates: Vec<DateRange>,
    overlaps: OverlapTest,
    /// The batch's new records without ids, which are yet to be tested for overlaps.
    untested: Vec<Untested>,
    /// When this replay or another was last seen to commit.
    progressed_at: Instant,
    /// When this replay gave a store that workers watch its first file.
    first_file_at: Option<Instant>,
    /// The store is opened at the first event, so that a file needs only the stores that it has events for.
    is_open: bool,
    layout: Option<Layout>,
    /// The earliest day among the events of the files that are said to be complete.
    first_day: Option<NaiveDate>,
    /// The current file's number in the log: as the store gives it, or else by the order of this run's files.
    file_number: u32,
    has_stored_number: bool,
    /// How the last record of the block before ended.
    last_verdict: Verdict,
}

struct Untested {
    time: Moment,
    /// The record's index in the block.
    index: usize,
}

/// A block, as one target is to take it.
pub(super) struct Job<'a> {
    pub reading: &'a Reading<'a>,
    /// The target's index among the decoder's readers.
    pub reader: usize,
    pub request: &'a Request,
    pub pass: Pass,
    /// The calendar of the target's pipeline.
    pub calendar: &'a Calendar,
    pub runtime: &'a Handle,
}

/// What a target has made of a block.
pub(super) struct Taken {
    /// How each record ended, in the block's order.
    pub verdicts: Vec<Verdict>,
    /// How many of the records an earlier replay had counted.
    pub already_counted: u64,
}

/// How far a target has come in a block, which may take several batches.
struct BlockProgress {
    /// The records' indexes, in the order in which they are folded.
    order: Vec<usize>,
    is_sorted_by_day: bool,
    /// The verdicts so far, in that order.
    verdicts: Vec<Verdict>,
}

impl BlockProgress {
    fn new(records: usize) -> Self {
        Self { order: (0..records).collect(), is_sorted_by_day: false, verdicts: Vec::new() }
    }

    /// `None` once all records have a verdict.
    fn next_index(&self) -> Option<usize> {
        self.order.get(self.verdicts.len()).copied()
    }

    fn sort_rest_by_day(&mut self, job: &Job<'_>) {
        let folded = self.verdicts.len();
        self.order[folded..].sort_by_cached_key(|index| {
            let events = job.reading.inspect(job.reader, *index);
            events.first().and_then(|event| event.time).map(|time| job.calendar.day_of(time))
        });
        self.is_sorted_by_day = true;
    }

    fn into_verdicts_in_block_order(self) -> Vec<Verdict> {
        if !self.is_sorted_by_day {
            return self.verdicts;
        }
        let mut indexed: Vec<(usize, Verdict)> = self.order.into_iter().zip(self.verdicts).collect();
        indexed.sort_by_key(|(index, _)| *index);
        indexed.into_iter().map(|(_, verdict)| verdict).collect()
    }
}

/// What goes with the projection's batch, and is dropped with it.
struct Batch {
    /// `None` unless the store remembers the file.
    lines: Option<CountedLines>,
    already_counted: u64,
    /// What `Target::first_day` becomes with the commit.
    first_day: Option<NaiveDate>,
}

impl Batch {
    /// A commit can remember the lines of only so many days.
    fn is_full_of_days(&self) -> bool {
        self.lines.as_ref().is_some_and(CountedLines::is_full)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum BatchEnd {
    Done,
    /// The commit conflicted, so the batch's records have to be folded again.
    Dropped,
}

impl Target {
    pub fn live(pipeline: &Arc<Pipeline>) -> Self {
        let store = pipeline.periods().cloned();
        Self {
            pipeline: pipeline.clone(),
            projection: pipeline.projection(),
            numbering_store: store.clone(),
            store,
            evictions: Some(Evictions::new(pipeline)),
            staged: None,
            shelves: pipeline.shelves(),
            recognised: None,
            feeding: None,
            dates: Vec::new(),
            overlaps: OverlapTest::default(),
            untested: Vec::new(),
            progressed_at: Instant::now(),
            first_file_at: None,
            is_open: false,
            layout: None,
            first_day: None,
            file_number: 0,
            has_stored_number: false,
            last_verdict: Verdict::Nothing,
        }
    }

    pub fn staged(
        pipeline: &Arc<Pipeline>,
        staging: &dyn Staging,
        store: Option<PeriodStore>,
        recognised: &Recognised,
        dry_run: bool,
    ) -> Self {
        let projection = staging.projection();
        let numbering_store = if staging.range().is_everything() { store.clone() } else { pipeline.periods().cloned() };
        Self {
            projection,
            store,
            numbering_store,
            evictions: None,
            staged: Some(Staged { range: staging.range(), remembers_lines: !dry_run }),
            shelves: Some(staging.shelves()),
            recognised: Some(recognised.clone()),
            ..Self::live(pipeline)
        }
    }

    /// The pipeline's live store, if that has to remember a file's lines or the file's place in the log.
    pub(super) fn remembering_store(&self, decoder: &Decoder) -> Option<PeriodStore> {
        if self.staged.as_ref().is_some_and(|staged| !staged.remembers_lines) {
            return None;
        }
        let live = self.pipeline.periods()?;
        let must_remember = !live.data.has_ids() || live.data.uses_places(decoder.is_change_data());
        if must_remember { Some(live.clone()) } else { None }
    }

    pub(super) fn start_file(&mut self) {
        self.file_number += 1;
        self.has_stored_number = false;
        self.feeding = None;
    }

    fn ask_for_file_number(&mut self, memory: &FileMemory<'_>, decoder: &Decoder) -> Result<()> {
        let Some(store) = &self.numbering_store else { return Ok(()) };
        let Some(layout) = &self.layout else { return Ok(()) };
        if !self.has_stored_number
            && store.data.uses_places(decoder.is_change_data())
            && let Some(number) = memory.number(store, layout)?
        {
            self.file_number = number;
            self.has_stored_number = true;
        }
        Ok(())
    }

    /// Opens the store, which drops the batch. Fails if the store has lost data since it was last opened.
    fn open(&mut self, runtime: &Handle) -> Result<()> {
        runtime.block_on(self.projection.open())?;

        if let Some(store) = &self.store {
            let layout = runtime.block_on(store.open())?;
            if let Some(earlier) = &self.layout {
                ensure!(earlier.salt == layout.salt, "Redis was emptied meanwhile; run this again");
                // A raised retention begins a generation, and removes nothing. A purge removes only erased items.
                let is_harmless_revision = earlier.generation != layout.generation || earlier.purged != layout.erased;
                let is_intact = earlier.revision == layout.revision || is_harmless_revision;
                ensure!(is_intact, "{} was rebuilt or pruned meanwhile; run this again", self.pipeline.name);
            }
            self.layout = Some(layout);
        }
        self.is_open = true;
        Ok(())
    }

    /// Folds and commits a block, in as many batches as it needs.
    pub(super) fn take(&mut self, job: &Job<'_>, mut memory: Option<&mut FileMemory<'_>>) -> Result<Taken> {
        let must_commit = self.begin_block(job, memory.as_deref_mut())?;
        let mut progress = BlockProgress::new(job.reading.block.len());
        let mut already_counted = 0;
        self.progressed_at = Instant::now();

        while progress.next_index().is_some() {
            let batch_start = progress.verdicts.len();
            let batch = self.fold_batch(job, memory.as_deref(), &mut progress)?;
            // The rest of a block that is scattered over many days goes day by day, so that it needs few commits.
            if batch.is_full_of_days() && !progress.is_sorted_by_day {
                progress.sort_rest_by_day(job);
            }

            let already_counted_in_batch = batch.already_counted;
            match self.end_batch(job, memory.as_deref_mut(), batch, must_commit)? {
                BatchEnd::Done => already_counted += already_counted_in_batch,
                BatchEnd::Dropped => progress.verdicts.truncate(batch_start),
            }
        }

        self.last_verdict = progress.verdicts.last().cloned().unwrap_or(Verdict::Nothing);
        Ok(Taken { verdicts: progress.into_verdicts_in_block_order(), already_counted })
    }

    /// Shows the block to the file's memory. At the file's first event, this also opens the store and begins the file's
    /// entry. Returns whether the block has to be committed.
    fn begin_block(&mut self, job: &Job<'_>, mut memory: Option<&mut FileMemory<'_>>) -> Result<bool> {
        let block = job.reading.block;
        let has_events = (0..block.len()).any(|index| job.reading.has_events(job.reader, index));
        let has_first_event = has_events && self.feeding.is_none() && job.pass != Pass::DryRun;
        if job.pass == Pass::DryRun {
            self.dates = vec![job.request.range];
        } else if has_first_event && !self.is_open {
            self.open(job.runtime)?;
        }

        let is_file_remembered = match &mut memory {
            Some(memory) => memory.add_block(block, has_events)?,
            None => false,
        };
        if has_first_event {
            self.begin_feeding(job, memory.as_deref())?;
        }
        if job.pass == Pass::Store
            && let Some(memory) = memory
        {
            self.ask_for_file_number(memory, job.reading.decoder)?;
        }
        Ok(has_events || is_file_remembered)
    }

    /// Folds the block's next records, until the batch is full or the block ends.
    fn fold_batch(
        &mut self,
        job: &Job<'_>,
        memory: Option<&FileMemory<'_>>,
        progress: &mut BlockProgress,
    ) -> Result<Batch> {
        let mut batch = Batch { lines: None, already_counted: 0, first_day: self.first_day };
        if let Some(memory) = memory
            && let Some(store) = &self.store
        {
            batch.lines = memory.counted(store)?;
        }
        let counts_lines = memory.is_some_and(|memory| memory.counts_lines);
        let is_file_complete = self.feeding.as_ref().is_some_and(|feeding| feeding.file.is_complete);

        while let Some(index) = progress.next_index() {
            if self.projection.is_full() || batch.is_full_of_days() {
                break;
            }

            let counted_in = batch.lines.as_ref().and_then(|lines| lines.day_of(index));
            let verdict = if job.reading.continues_record(job.reader, index) {
                progress.verdicts.last().unwrap_or(&self.last_verdict).clone()
            } else {
                let counted_lines = if counts_lines { batch.lines.as_mut() } else { None };
                self.fold(job, index, counted_lines, counted_in)
            };

            if let Verdict::Taken(Outcome::Applied(Some(When { day, .. }))) = verdict {
                if is_file_complete && batch.first_day.is_none_or(|first_day| day < first_day) {
                    batch.first_day = Some(day);
                }
                if counted_in.is_some() {
                    batch.already_counted += 1;
                }
            }
            progress.verdicts.push(verdict);
        }
        Ok(batch)
    }

    /// Tests the batch for overlaps, and then stores or discards it, as the pass asks.
    fn end_batch(
        &mut self,
        job: &Job<'_>,
        memory: Option<&mut FileMemory<'_>>,
        batch: Batch,
        must_commit: bool,
    ) -> Result<BatchEnd> {
        let checkpoints = self.test_overlaps(job)?;
        match job.pass {
            Pass::DryRun => self.projection.commit_dry_run()?,
            Pass::OverlapTest => self.projection.clear(),
            Pass::Store => {
                if let Some(refusal) = self.refusal(job.reading.inputs, job.request, job.calendar) {
                    bail!("it may be stored in part, since another source has come meanwhile. {refusal}");
                }
                if must_commit {
                    return self.store_batch(job, memory, batch, &checkpoints);
                }
            }
        }
        Ok(BatchEnd::Done)
    }

    /// Commits the batch together with the lines that it has counted.
    fn store_batch(
        &mut self,
        job: &Job<'_>,
        memory: Option<&mut FileMemory<'_>>,
        batch: Batch,
        checkpoints: &Checkpoints,
    ) -> Result<BatchEnd> {
        let Batch { lines, first_day, .. } = batch;
        let mut updates = Vec::new();
        if let Some(memory) = memory
            && let Some(lines) = lines
            && let Some(store) = &self.store
            && let Some(layout) = &self.layout
        {
            updates = memory.updates(lines, store, layout)?;
        }

        let end = self.commit_and_list(job, updates, checkpoints)?;
        if end == BatchEnd::Done {
            self.first_day = first_day;
        }
        Ok(end)
    }

    /// Commits the projection's batch, and waits while commits are held.
    fn commit(&mut self, updates: &[CompareAndSet], runtime: &Handle) -> Result<BatchEnd> {
        while self.progressed_at.elapsed() < PATIENCE {
            match runtime.block_on(self.projection.commit(updates))? {
                Commit::Done => {
                    self.progressed_at = Instant::now();
                    if let Some(evictions) = &mut self.evictions {
                        evictions.make(runtime);
                    }
                    return Ok(BatchEnd::Done);
                }
                Commit::Held => std::thread::sleep(RETRY_HELD_AFTER),
                Commit::Conflict => {
                    self.open(runtime)?;
                    return Ok(BatchEnd::Dropped);
                }
            }
        }
        bail!("another process has held commits back for two minutes")
    }

    pub(super) fn finish(&mut self, request: &Request, runtime: &Handle) -> Result<()> {
        runtime.block_on(self.projection.finish())?;

        if let Some(first_day) = self.first_day
            && let Some(store) = self.store.clone()
        {
            self.open(runtime)?;
            runtime.block_on(store.mark_backfilled(first_day))?;
        }

        if request.is_added
            && let Some(store) = &self.store
            && let Some(recognised) = &self.recognised
        {
            runtime.block_on(store.clear_overlaps(&recognised.matched_keys()))?;
        }

        // Until workers have seen that the store has a file, they would take the store to be whole again after a loss.
        if let Some(first_file_at) = self.first_file_at {
            std::thread::sleep(WORKERS_HAVE_LOOKED.saturating_sub(first_file_at.elapsed()));
        }
        Ok(())
    }
}
