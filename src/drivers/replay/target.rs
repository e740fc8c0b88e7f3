//! One projection that a replay writes to. It has no checkpoint: events with ids are idempotent, and lines
//! without them are remembered.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use chrono::NaiveDate;
use tokio::runtime::Handle;

use super::Reading;
use crate::app::App;
use crate::calendar::DateRange;
use crate::decode::{Decoder, Share};
use crate::pipeline::periods::{CountedLines, FileMemory, Layout, PeriodStore};
use crate::pipeline::{Invalidator, Outcome, Pipeline, Place, Projection, Staging, Verdict};
use crate::stores::checkpoint::{Commit, Move};

/// For a rebuild's hold, and for another replay of the same file.
const PATIENCE: Duration = Duration::from_secs(120);

/// Evicts what was written, with no need for a worker.
pub struct Evictions {
    invalidator: Option<Invalidator>,
    has_warned: bool,
}

impl Evictions {
    pub fn new(pipeline: &Pipeline) -> Self {
        Self { invalidator: pipeline.invalidator(), has_warned: false }
    }

    pub fn make(&mut self, runtime: &Handle) {
        let drained = self.invalidator.as_ref().map(|invalidator| runtime.block_on(invalidator.drain()));
        if let Some(Err(error)) =
            drained.filter(|drained| drained.is_err() && !std::mem::replace(&mut self.has_warned, true))
        {
            tracing::warn!("the rows are stored, but cached answers are left for a worker to evict: {error}");
        }
    }
}

pub struct Target {
    pub pipeline: Arc<Pipeline>,
    pub projection: Box<dyn Projection>,
    /// What the projection writes to, if that is in Redis.
    store: Option<PeriodStore>,
    /// The store that numbers the files. A rebuild of only some days keeps live ids, and so the live numbers.
    numbering_store: Option<PeriodStore>,
    evictions: Option<Evictions>,
    /// `false` in a rebuild's dry run, which must leave no fingerprint of a file behind.
    remembers_files: bool,
    /// It is opened at its first event, so that a file needs only the stores that it has events for.
    is_open: bool,
    layout: Option<Layout>,
    /// Of the events that it has added.
    first_day: Option<NaiveDate>,
    /// The current file's number in the log: the store's, or else its place among the files of this run.
    file_number: u32,
    has_stored_number: bool,
    /// How the last record of the block before ended.
    last_verdict: Verdict,
}

/// A block, as one target is to take it.
pub(super) struct Job<'a> {
    pub reading: &'a Reading<'a>,
    /// The target's place among the decoder's readers.
    pub reader: usize,
    pub range: DateRange,
    pub dry_run: bool,
    pub app: &'a App,
    pub runtime: &'a Handle,
}

impl Target {
    pub fn live(pipeline: &Arc<Pipeline>) -> Self {
        let (store, evictions) = (pipeline.periods().cloned(), Some(Evictions::new(pipeline)));
        Self {
            pipeline: pipeline.clone(),
            projection: pipeline.projection(),
            numbering_store: store.clone(),
            store,
            evictions,
            remembers_files: true,
            is_open: false,
            layout: None,
            first_day: None,
            file_number: 0,
            has_stored_number: false,
            last_verdict: Verdict::Nothing,
        }
    }

    pub fn staged(pipeline: &Arc<Pipeline>, staging: &dyn Staging, dry_run: bool) -> Self {
        let (projection, store) = (staging.projection(), staging.periods().cloned());
        let numbering_store = if staging.range().is_everything() { store.clone() } else { pipeline.periods().cloned() };
        Self { projection, store, numbering_store, evictions: None, remembers_files: !dry_run, ..Self::live(pipeline) }
    }

    /// Its pipeline's live store, if that has to remember a file's lines or its place in the log.
    pub(super) fn remembering_store(&self, decoder: &Decoder) -> Option<PeriodStore> {
        let live = self.pipeline.periods().filter(|_| self.remembers_files)?;
        (!live.data.has_ids() || live.data.uses_places(decoder.is_change_data())).then(|| live.clone())
    }

    pub(super) fn start_file(&mut self) {
        self.file_number += 1;
        self.has_stored_number = false;
    }

    fn ask_for_file_number(&mut self, memory: &FileMemory<'_>, decoder: &Decoder) -> Result<()> {
        let (Some(store), Some(layout)) = (&self.numbering_store, &self.layout) else { return Ok(()) };
        if !self.has_stored_number
            && store.data.uses_places(decoder.is_change_data())
            && let Some(number) = memory.number(store, layout)?
        {
            self.file_number = number;
            self.has_stored_number = true;
        }
        Ok(())
    }

    fn open(&mut self, runtime: &Handle) -> Result<()> {
        runtime.block_on(self.projection.open())?;
        let layout = self.store.as_ref().map(|store| runtime.block_on(store.open())).transpose()?;
        if let Some((then, now)) = self.layout.as_ref().zip(layout.as_ref()) {
            ensure!(then.salt == now.salt, "Redis was emptied meanwhile; run this again");
            // A raised retention, which removes nothing, begins a generation.
            let is_intact = then.revision == now.revision || then.generation != now.generation;
            ensure!(is_intact, "{} was rebuilt or pruned meanwhile; run this again", self.pipeline.name);
        }
        (self.is_open, self.layout) = (true, layout);
        Ok(())
    }

    /// Returns how each record ended, and how many of them an earlier replay had counted.
    pub(super) fn take(
        &mut self,
        job: &Job<'_>,
        mut memory: Option<&mut FileMemory<'_>>,
    ) -> Result<(Vec<Verdict>, u64)> {
        let block = job.reading.block;
        let mut verdicts: Vec<Verdict> = Vec::new();
        let mut already_counted = 0;
        let has_events = (0..block.len()).any(|at| matches!(job.reading.share(job.reader, at), Share::Events(_)));
        if has_events && !job.dry_run && !self.is_open {
            self.open(job.runtime)?;
        }
        let is_known_file = memory.as_mut().map(|memory| memory.pass(block, has_events)).transpose()?;
        if let Some(memory) = &memory {
            self.ask_for_file_number(memory, job.reading.decoder)?;
        }
        let counts_lines = memory.as_ref().is_some_and(|memory| memory.counts_lines);
        let (mut progressed, mut order, mut is_by_day) = (Instant::now(), Vec::from_iter(0..block.len()), false);
        while verdicts.len() < block.len() {
            let remembering = memory.as_mut().zip(self.store.as_ref());
            let mut lines = remembering.map(|(memory, store)| memory.counted(store)).transpose()?.flatten();
            let (start, mut known, mut first_day) = (verdicts.len(), 0, self.first_day);
            while verdicts.len() < block.len()
                && !self.projection.is_full()
                && !lines.as_ref().is_some_and(CountedLines::is_full)
            {
                let at = order[verdicts.len()];
                let counted_in = lines.as_ref().and_then(|lines| lines.day_of(at));
                let verdict = match job.reading.continues_record(job.reader, at) {
                    true => verdicts.last().unwrap_or(&self.last_verdict).clone(),
                    false => self.fold(job, at, lines.as_mut().filter(|_| counts_lines), counted_in),
                };
                if let Verdict::Taken(Outcome::Applied(Some(day))) = verdict {
                    first_day = first_day.min(Some(day)).or(Some(day));
                    known += u64::from(counted_in.is_some());
                }
                verdicts.push(verdict);
            }
            // A commit can remember only so many days, so the rest of a block that is scattered goes day by day.
            if lines.as_ref().is_some_and(CountedLines::is_full) && !std::mem::replace(&mut is_by_day, true) {
                order[verdicts.len()..].sort_by_cached_key(|at| {
                    let events = job.reading.inspect(job.reader, *at);
                    events.first().and_then(|event| event.time).map(|time| job.app.calendar.day_of(time))
                });
            }
            if job.dry_run {
                self.projection.pretend()?;
            } else if has_events || is_known_file == Some(true) {
                let moves = match (memory.as_mut().zip(lines), self.store.as_ref().zip(self.layout.as_ref())) {
                    (Some((memory, lines)), Some((store, layout))) => memory.moves(lines, store, layout)?,
                    _ => Vec::new(),
                };
                if !self.commit(&moves, job.runtime, progressed)? {
                    verdicts.truncate(start);
                    continue;
                }
                (self.first_day, progressed) = (first_day, Instant::now());
            }
            already_counted += known;
        }
        self.last_verdict = verdicts.last().cloned().unwrap_or(Verdict::Nothing);
        if !is_by_day {
            return Ok((verdicts, already_counted));
        }
        let mut placed = Vec::from_iter(order.into_iter().zip(verdicts));
        placed.sort_by_key(|(at, _)| *at);
        Ok((placed.into_iter().map(|(_, verdict)| verdict).collect(), already_counted))
    }

    fn fold(
        &mut self,
        job: &Job<'_>,
        at: usize,
        mut lines: Option<&mut CountedLines>,
        counted_in: Option<NaiveDate>,
    ) -> Verdict {
        let has_several = job.reading.block.decoded(at).as_ref().is_ok_and(|rows| rows.len() > 1);
        let place = Place::File { file: self.file_number, record: job.reading.records_before + at as u64 + 1 };
        Verdict::of(job.reading.share(job.reader, at), |event| {
            let day = || event.inspect().map(|it| it.time.map(|time| job.app.calendar.day_of(time)));
            // An event without a time, such as a cancellation, belongs with what it refers to, wherever that is.
            if !job.range.is_everything() && day()?.is_some_and(|day| !job.range.contains(day)) {
                return Ok(Outcome::Ignored);
            }
            let known = match &lines {
                Some(lines) if has_several && counted_in.is_some() => day()?.filter(|day| lines.counts_in(at, *day)),
                _ => counted_in,
            };
            let outcome = if known.is_some() { Outcome::Applied(known) } else { self.projection.fold(event, place)? };
            if let (Outcome::Applied(Some(day)), Some(lines), None) = (outcome, &mut lines, known) {
                lines.add(at, day);
            }
            Ok(outcome)
        })
    }

    /// `false`: the batch is dropped, and has to be folded again.
    fn commit(&mut self, moves: &[Move], runtime: &Handle, since: Instant) -> Result<bool> {
        while since.elapsed() < PATIENCE {
            match runtime.block_on(self.projection.commit(moves))? {
                Commit::Done => {
                    self.evictions.iter_mut().for_each(|evictions| evictions.make(runtime));
                    return Ok(true);
                }
                Commit::Held => std::thread::sleep(Duration::from_millis(50)),
                Commit::Conflict => return self.open(runtime).map(|()| false),
            }
        }
        bail!("another process has held commits back for two minutes")
    }

    pub(super) fn finish(&mut self, runtime: &Handle) -> Result<()> {
        runtime.block_on(self.projection.finish())?;
        if let Some((store, day)) = self.store.clone().zip(self.first_day) {
            self.open(runtime)?;
            runtime.block_on(store.mark_backfilled(day))?;
        }
        Ok(())
    }
}
