//! One projection that a replay writes to. It has no checkpoint: events with ids are idempotent, and lines
//! without them are remembered.

mod listing;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use chrono::NaiveDate;
use tokio::runtime::Handle;

use super::feeding::{Feeding, Request};
use super::overlaps::OverlapTest;
use super::recognition::Recognised;
use super::{Evictions, Pass, Reading};
use crate::app::App;
use crate::calendar::{DateRange, Moment};
use crate::decode::Decoder;
use crate::pipeline::periods::{CountedLines, FileMemory, Layout, PeriodStore};
use crate::pipeline::{Outcome, Pipeline, Place, Projection, Shelves, Staging, Verdict, When};
use crate::stores::checkpoint::{Commit, CompareAndSet};

/// For a rebuild's hold, and for another replay of the same file.
const PATIENCE: Duration = Duration::from_secs(120);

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
    /// `None` if it writes to the live store.
    staged: Option<Staged>,
    /// Where its list of files is written.
    shelves: Option<Arc<dyn Shelves>>,
    /// Is looked up at the first event.
    recognised: Option<Recognised>,
    /// Of the current file, from its first event on.
    feeding: Option<Feeding>,
    /// The current file's events of other days are ignored.
    dates: Vec<DateRange>,
    overlaps: OverlapTest,
    /// The batch's new records without ids: the time of each, and its place in the block.
    untested: Vec<(Moment, usize)>,
    /// When this replay or another was last seen to commit.
    progressed_at: Instant,
    /// When it gave its first file to a store that workers watch.
    first_file_at: Option<Instant>,
    /// It is opened at its first event, so that a file needs only the stores that it has events for.
    is_open: bool,
    layout: Option<Layout>,
    /// Of the events in files that are said to be complete.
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
    pub request: &'a Request,
    pub pass: Pass,
    pub app: &'a App,
    pub runtime: &'a Handle,
}

impl Target {
    pub fn live(pipeline: &Arc<Pipeline>) -> Self {
        let store = pipeline.periods().cloned();
        let evictions = Some(Evictions::new(pipeline));
        Self {
            pipeline: pipeline.clone(),
            projection: pipeline.projection(),
            numbering_store: store.clone(),
            store,
            evictions,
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

    /// Its pipeline's live store, if that has to remember a file's lines or its place in the log.
    pub(super) fn remembering_store(&self, decoder: &Decoder) -> Option<PeriodStore> {
        let live =
            self.pipeline.periods().filter(|_| self.staged.as_ref().is_none_or(|staged| staged.remembers_lines))?;
        (!live.data.has_ids() || live.data.uses_places(decoder.is_change_data())).then(|| live.clone())
    }

    pub(super) fn start_file(&mut self) {
        self.file_number += 1;
        self.has_stored_number = false;
        self.feeding = None;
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
        self.is_open = true;
        self.layout = layout;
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
        let has_events = (0..block.len()).any(|at| job.reading.has_events(job.reader, at));
        let is_first_event = has_events && self.feeding.is_none() && job.pass != Pass::DryRun;
        if job.pass == Pass::DryRun {
            self.dates = vec![job.request.range];
        } else if is_first_event && !self.is_open {
            self.open(job.runtime)?;
        }
        let is_known_file = memory.as_mut().map(|memory| memory.pass(block, has_events)).transpose()?;
        if is_first_event {
            self.begin_feeding(job, memory.as_deref())?;
        }
        if let Some(memory) = memory.as_ref().filter(|_| job.pass == Pass::Store) {
            self.ask_for_file_number(memory, job.reading.decoder)?;
        }
        let counts_lines = memory.as_ref().is_some_and(|memory| memory.counts_lines);
        let mut order = Vec::from_iter(0..block.len());
        let mut is_by_day = false;
        self.progressed_at = Instant::now();
        while verdicts.len() < block.len() {
            let remembering = memory.as_mut().zip(self.store.as_ref());
            let mut lines = remembering.map(|(memory, store)| memory.counted(store)).transpose()?.flatten();
            let start = verdicts.len();
            let mut known = 0;
            let mut first_day = self.first_day;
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
                if let Verdict::Taken(Outcome::Applied(Some(When { day, .. }))) = verdict {
                    if self.feeding.as_ref().is_some_and(|feeding| feeding.file.is_complete) {
                        first_day = first_day.min(Some(day)).or(Some(day));
                    }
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
            let checkpoints = self.test_overlaps(job)?;
            if job.pass == Pass::DryRun {
                self.projection.commit_dry_run()?;
            } else if job.pass == Pass::OverlapTest {
                self.projection.clear();
            } else if let Some(refusal) = self.refusal(job.reading.inputs, job.request, job.app) {
                bail!("it may be stored in part, since another source has come meanwhile. {refusal}");
            } else if has_events || is_known_file == Some(true) {
                let updates = match (memory.as_mut().zip(lines), self.store.as_ref().zip(self.layout.as_ref())) {
                    (Some((memory, lines)), Some((store, layout))) => memory.updates(lines, store, layout)?,
                    _ => Vec::new(),
                };
                if !self.commit_and_list(job, updates, &checkpoints)? {
                    verdicts.truncate(start);
                    continue;
                }
                self.first_day = first_day;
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
        let takes_all_days = self.dates.iter().any(|dates| dates.is_everything());
        let verdict = Verdict::of(job.reading.share(job.reader, at), |event| {
            let when = || {
                let time = event.inspect()?.time;
                Ok::<_, String>(time.map(|time| When { time, day: job.app.calendar.day_of(time) }))
            };
            // An event without a time, such as a cancellation, belongs with what it refers to, wherever that is.
            if !takes_all_days && when()?.is_some_and(|when| !self.dates.iter().any(|dates| dates.contains(when.day))) {
                return Ok(Outcome::Ignored);
            }
            let known = match (&lines, counted_in) {
                (Some(lines), Some(_)) if has_several => when()?.filter(|when| lines.counts_in(at, when.day)),
                // Under other settings the line may no longer be readable, and counts all the same.
                (_, Some(day)) => {
                    let time =
                        when().ok().flatten().map_or_else(|| job.app.calendar.start_of(day, 0), |when| when.time);
                    Some(When { time, day })
                }
                (_, None) => None,
            };
            let outcome = if known.is_some() { Outcome::Applied(known) } else { self.projection.fold(event, place)? };
            let Outcome::Applied(applied) = outcome else { return Ok(outcome) };
            self.note_applied(applied, known.is_none());
            if let (Some(When { time, day }), Some(lines), None) = (applied, &mut lines, known) {
                lines.add(at, day);
                self.untested.push((time, at));
            }
            Ok(outcome)
        });
        if matches!(verdict, Verdict::Rejected(_) | Verdict::Nothing) {
            job.reading.salvageable(job.reader, at).into_iter().for_each(|event| self.projection.salvage(event));
        }
        verdict
    }

    /// A rebuild of only some days keeps none of the other days' events.
    fn note_applied(&mut self, when: Option<When>, is_new: bool) {
        let is_kept = self.staged.as_ref().zip(when).is_none_or(|(staged, when)| staged.range.contains(when.day));
        if let Some(feeding) = self.feeding.as_mut().filter(|_| is_kept) {
            feeding.note(when.map(|when| when.time), is_new);
        }
    }

    /// `false`: the batch is dropped, and has to be folded again.
    fn commit(&mut self, updates: &[CompareAndSet], runtime: &Handle) -> Result<bool> {
        while self.progressed_at.elapsed() < PATIENCE {
            match runtime.block_on(self.projection.commit(updates))? {
                Commit::Done => {
                    self.progressed_at = Instant::now();
                    self.evictions.iter_mut().for_each(|evictions| evictions.make(runtime));
                    return Ok(true);
                }
                Commit::Held => std::thread::sleep(Duration::from_millis(50)),
                Commit::Conflict => return self.open(runtime).map(|()| false),
            }
        }
        bail!("another process has held commits back for two minutes")
    }

    pub(super) fn finish(&mut self, request: &Request, runtime: &Handle) -> Result<()> {
        runtime.block_on(self.projection.finish())?;
        if let Some((store, day)) = self.store.clone().zip(self.first_day) {
            self.open(runtime)?;
            runtime.block_on(store.mark_backfilled(day))?;
        }
        if let Some((store, recognised)) =
            self.store.as_ref().zip(self.recognised.as_ref()).filter(|_| request.is_added)
        {
            runtime.block_on(store.clear_overlaps(&recognised.matched_keys()))?;
        }
        // Until workers have seen that the store has a file, they would take it to be whole again after a loss.
        if let Some(at) = self.first_file_at {
            std::thread::sleep(WORKERS_HAVE_LOOKED.saturating_sub(at.elapsed()));
        }
        Ok(())
    }
}
