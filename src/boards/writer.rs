//! Folds records into a batch, and commits it to the ledger and the journal.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::collections::hash_map::Entry::{Occupied, Vacant};
use std::ops::Range;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use chrono::NaiveDate;

use super::entry::{self, Cell, Entry, IdHasher, Stated, day_number, time_bytes};
use super::journal::{Delta, SumKey, label_text};
use super::{Change, Engine, Identity, Label, Row, State, keys};
use crate::calendar::{Moment, Unit};
use crate::decode::{Amount, Fields};
use crate::pipeline::periods::{Layout, PeriodStore};
use crate::pipeline::{Outcome, Projection};
use crate::stores::StoreResult;
use crate::stores::checkpoint::{Checkpoints, Commit, Move};
use crate::stores::redis::Script;

pub(super) static COMMIT: LazyLock<Script> = LazyLock::new(|| Script::new("", include_str!("commit.lua")));

/// These keep a commit under about 10 ms.
pub(super) const MAX_ENTRIES: usize = 1500;
const MAX_ENTRY_BYTES: usize = 256 << 10;
const MAX_SUMS: usize = 20_000;
const MAX_SUM_BYTES: usize = 2 << 20;
/// While a backlog drains, the journal gathers for this long, so that one `ZINCRBY` stands for many records.
const SETTLE_EVERY: Duration = Duration::from_millis(800);

/// The day that the latest time fell in, which the next one mostly shares.
#[derive(Default)]
struct Day {
    span: Range<i64>,
    date: NaiveDate,
    number: u16,
}

impl Day {
    #[inline]
    fn move_to(&mut self, time: Moment, store: &PeriodStore) -> bool {
        let is_other = !self.span.contains(&time.0);
        if is_other {
            let date = store.calendar.day_of(time);
            let span = store.calendar.start_of(date, 0).0..store.calendar.start_of(date, 1).0;
            *self = Self { span, date, number: day_number(date) };
        }
        is_other
    }
}

pub struct Writer {
    engine: Engine,
    store: PeriodStore,
    layout: Layout,
    hasher: IdHasher,
    delta: Delta,
    /// At least what `delta`'s texts take.
    delta_bytes: usize,
    entries: Vec<u8>,
    entry_count: usize,
    day: Day,
    today: Day,
    /// An event of an earlier day has expired.
    horizon: NaiveDate,
    scratch: Vec<u8>,
    /// When the oldest commit that may still be in the journal was made.
    unsettled: Option<Instant>,
    /// In a dry run, the ledger and all sums so far.
    pretended: (HashMap<Vec<u8>, Vec<u8>>, Delta),
}

impl Writer {
    pub fn new(engine: Engine, store: PeriodStore) -> Self {
        let layout = store.new_layout();
        Self::under(engine, store, layout)
    }

    fn under(engine: Engine, store: PeriodStore, layout: Layout) -> Self {
        let (hasher, delta) =
            (IdHasher::new(&layout.salt), Delta::new(layout.retention.days.contains_key(&Unit::Hour)));
        let (delta_bytes, entries, entry_count, day, today, horizon, scratch, unsettled, pretended) =
            Default::default();
        Self {
            engine,
            store,
            layout,
            hasher,
            delta,
            delta_bytes,
            entries,
            entry_count,
            day,
            today,
            horizon,
            scratch,
            unsettled,
            pretended,
        }
    }

    fn add_label(&mut self, label: &Label<'_>) {
        self.day.move_to(label.time, &self.store);
        if self.day.date >= self.horizon {
            self.scratch.clear();
            self.scratch.extend(
                self.day.number.to_be_bytes().into_iter().chain(time_bytes(label.time.0 - self.day.span.start)),
            );
            self.scratch.extend_from_slice(label.text.as_bytes());
            let before = self.delta.len();
            self.delta.add_label(label.item.as_str(), &self.scratch);
            self.delta_bytes += (self.delta.len() - before) * self.scratch.len();
        }
    }

    fn add(&mut self, change: &Change<'_>) -> Outcome {
        // What counts in no period is remembered for as long as an event that is a day ahead.
        let tomorrow = self.today.number.saturating_add(1);
        let (state, last_day, outcome) = match &change.state {
            State::Retracted(Some(time)) if self.store.calendar.day_of(*time) < self.horizon => {
                return Outcome::Expired;
            }
            State::Retracted(_) => (Stated::Retracted, tomorrow, Outcome::Applied(None)),
            State::Absent => (Stated::Absent, tomorrow, Outcome::Ignored),
            State::Counts(counted) => {
                self.day.move_to(counted.time, &self.store);
                let (day, time) = (self.day.number, counted.time.0 - self.day.span.start);
                let (item, hour) = (counted.item.as_str(), (time / Moment::HOUR).clamp(0, 47) as u8);
                let cell = Cell { day, hour, item, segments: &counted.segments, weight: counted.weight };
                let time_decides = change.version.is_none() && !matches!(change.identity, Identity::IdByDay(_));
                match (self.day.date >= self.horizon, change.version) {
                    (true, _) => {
                        (Stated::Counts(cell, time_decides.then_some(time)), day, Outcome::Applied(Some(self.day.date)))
                    }
                    (false, Some(_)) => (Stated::Absent, tomorrow, Outcome::Expired),
                    (false, None) => return Outcome::Expired,
                }
            }
        };
        if let Stated::Counts(cell, _) = state {
            let before = self.delta.len();
            self.delta.add(cell, self.layout.generation);
            self.delta_bytes += (self.delta.len() - before) * (cell.item.len() + cell.segments.len());
        }
        let id = match (&change.identity, state) {
            (Identity::Id(id) | Identity::IdByDay(id), _) => self.hasher.hash(id.as_str().as_bytes()),
            (Identity::Distinct(value), Stated::Counts(cell, _)) => {
                self.scratch.clear();
                for part in [&cell.day.to_be_bytes(), cell.item.as_bytes(), b"\0", value.as_str().as_bytes()] {
                    self.scratch.extend_from_slice(part);
                }
                self.hasher.hash(&self.scratch)
            }
            _ => return outcome,
        };
        entry::write(&mut self.entries, id, self.layout.generation, last_day, change.version, state);
        self.entry_count += 1;
        outcome
    }
}

#[async_trait]
impl Projection for Writer {
    async fn open(&mut self) -> StoreResult<()> {
        *self = Self::under(self.engine.clone(), self.store.clone(), self.store.open().await?);
        // A journal that cannot be settled must not grow.
        self.engine.settle_journal(&self.store, &self.layout).await.map(drop)
    }

    fn fold(&mut self, record: Fields<'_>) -> Result<Outcome, String> {
        let Some(change) = self.engine.rules.read(record)? else { return Ok(Outcome::Ignored) };
        if self.today.move_to(record.now, &self.store) {
            self.horizon = self.layout.retention.horizon(self.today.date);
        }
        if let Some(label) = &change.label {
            self.add_label(label);
        }
        Ok(self.add(&change))
    }

    fn is_full(&self) -> bool {
        self.entry_count >= MAX_ENTRIES
            || self.entries.len() >= MAX_ENTRY_BYTES
            || self.delta.len() >= MAX_SUMS
            || self.delta_bytes >= MAX_SUM_BYTES
    }

    fn clear(&mut self) {
        self.delta.clear();
        self.entries.clear();
        (self.delta_bytes, self.entry_count) = (0, 0);
    }

    async fn checkpoints(&mut self) -> StoreResult<Checkpoints> {
        self.store.checkpoints().await
    }

    async fn commit(&mut self, moves: &[Move]) -> StoreResult<Commit> {
        let is_empty = self.delta.len() + self.entry_count == 0;
        if is_empty && moves.is_empty() {
            return Ok(Commit::Done);
        }
        if self.unsettled.is_some_and(|since| since.elapsed() >= SETTLE_EVERY) {
            self.finish().await?;
        }
        let (mut call, keyspace) = (self.store.committing(&self.layout, moves), &self.store.keyspace);
        call.key(keyspace.key(keys::LEDGER)).key(keyspace.key(keys::JOURNAL));
        call.arg(if is_empty { Vec::new() } else { self.delta.record() }).arg(&self.entries);
        let commit = keyspace.commit(&COMMIT, &call).await?;
        if commit == Commit::Done && !is_empty {
            let more_is_coming = self.entry_count > 0 && self.is_full();
            self.clear();
            self.unsettled.get_or_insert_with(Instant::now);
            // The batch is committed whatever happens here; the next call meets the error again.
            if !more_is_coming {
                self.finish().await.ok();
            }
        }
        Ok(commit)
    }

    async fn tick(&mut self) -> StoreResult<()> {
        let is_due = self.unsettled.is_some_and(|since| since.elapsed() >= SETTLE_EVERY);
        if is_due { self.finish().await } else { Ok(()) }
    }

    async fn finish(&mut self) -> StoreResult<()> {
        if self.unsettled.is_some() {
            self.engine.settle_journal(&self.store, &self.layout).await?;
            self.unsettled = None;
        }
        Ok(())
    }

    async fn mark_gap(&mut self, until: Moment) -> StoreResult<()> {
        self.store.mark_gap(until).await
    }

    fn pretend(&mut self) {
        let (ledger, total) = &mut self.pretended;
        for new in entry::entries(&self.entries) {
            match ledger.entry(new.id().into()) {
                Vacant(free) => drop(free.insert(new.0.into())),
                Occupied(mut old) if new.state() < Entry(old.get()).state() => {
                    total.take_out(Entry(&old.insert(new.0.into())))
                }
                Occupied(_) => total.take_out(new),
            }
        }
        total.add_record(&self.delta.record()).ok();
        self.clear();
    }

    fn leaders(&self) -> Option<String> {
        let (total, mut scores) = (&self.pretended.1, HashMap::<&str, i128>::new());
        for (key, sum) in &total.sums {
            *scores.entry(SumKey::parse(key)?.item).or_default() += sum;
        }
        let mut ranked: Vec<(i128, &str)> =
            scores.into_iter().filter(|(_, sum)| *sum != 0).map(|(item, sum)| (sum, item)).collect();
        ranked.sort_unstable_by_key(|row| Reverse(*row));
        let row = |(units, item): &(i128, &str)| Row {
            rank: ranked.partition_point(|(other, _)| other > units) as u64 + 1,
            item: (*item).into(),
            label: total.labels.get(*item).and_then(|stored| label_text(stored)),
            score: Amount { units: *units, decimals: self.layout.decimals() },
            previous_rank: None,
        };
        serde_json::to_string(&Vec::from_iter(ranked.iter().take(10).map(row))).ok()
    }
}
