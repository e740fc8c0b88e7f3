//! Each score against a naive model, from a record's change to the listings of periods and windows.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use crate::boards::batch::{Arrival, Batch};
use crate::boards::bucket::{self, Effects};
use crate::boards::journal::{ChangeKey, NetChanges};
use crate::boards::keys::Ledger;
use crate::boards::pass::MergePass;
use crate::boards::scores::{Cell, Page, PageChanges, Scorer, Tally};
use crate::boards::state::{IdHash, day_number, day_of_number};
use crate::boards::{Action, Change, Contribution, Identity, Interval, Rules, Span, TieRule, Version};
use crate::calendar::{Calendar, Moment, Period, Unit};
use crate::decode::{Fields, Id};
use crate::pipeline::Place;
use crate::pipeline::periods::{Definition, Layout, Retention, ScoreKind, Scoring};

const NOW: Moment = Moment(1_790_000_000 * Moment::SECOND);
const SEEDS: u64 = 40;
const ITEMS: [&str; 3] = ["kim", "kim!", "이"];
const SEGMENTS: [&str; 3] = ["", "track:a", "track:b"];

fn calendar() -> Calendar {
    Calendar::new(chrono_tz::Asia::Seoul, || NOW)
}

struct WholeRecords;

impl Rules for WholeRecords {
    fn tie_rule(&self) -> Option<TieRule> {
        Some(TieRule::WholeRecord)
    }

    fn read<'a>(&self, _: Fields<'a>) -> Result<Option<Change<'a>>, String> {
        unreachable!("these tests make their own changes")
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    NoIds,
    Ids,
    Versions,
}

#[derive(Clone)]
struct Lap {
    item: &'static str,
    weight: i64,
    segments: &'static str,
    value: u32,
}

#[derive(Clone)]
struct Record {
    id: u32,
    version: i128,
    time: Moment,
    place: Place,
    /// Empty for a retraction.
    laps: Vec<Lap>,
}

/// Times often tie. With many records, an item has more lines than a cell holds, and its best lines are retracted.
fn records(mode: Mode, rng: &mut Rng) -> Vec<Record> {
    let count = if rng.u8(..5) == 0 { 300 } else { rng.u32(1..40) };
    let hours = [3, 60, 24 * 20][rng.usize(..3)];
    let place = |serial: usize, rng: &mut Rng| match rng.u8(..3) {
        0 => Place::File { file: rng.u32(1..3), record: serial as u64 },
        _ => {
            Place::Kafka { greatest_time: 1 << rng.u8(6..10), topic: 0, partition: rng.u32(..2), offset: serial as u64 }
        }
    };
    let lap = |rng: &mut Rng| Lap {
        item: ITEMS[rng.usize(..5).saturating_sub(2)],
        weight: if rng.u8(..40) == 0 { 1 - 10i64.pow(15) } else { rng.i64(-9..20) },
        segments: ["", "track:a\0", "track:a\0track:b\0"][rng.usize(..3)],
        value: rng.u32(..4),
    };

    let mut records = Vec::new();
    let retracted_weights = rng.i64(-9..8)..rng.i64(8..21);
    for id in 0..count {
        let versions = if mode == Mode::Versions { rng.i128(1..3) } else { 1 };
        for version in 0..versions {
            let laps = (0..rng.usize(1..4)).map(|_| lap(rng)).collect();
            let time = Moment(NOW.0 - rng.i64(0..hours) * Moment::HOUR);
            records.push(Record { id, version, time, place: place(records.len(), rng), laps });
        }

        let last = records[records.len() - 1].clone();
        let is_retracted = last.laps.iter().any(|lap| !retracted_weights.contains(&lap.weight));
        if mode != Mode::NoIds && is_retracted {
            records.push(Record { laps: Vec::new(), place: place(records.len(), rng), ..last });
        }
    }
    records
}

#[derive(Debug, PartialEq)]
struct Row {
    item: String,
    units: i128,
    count: Option<i64>,
}

struct CountedLap<'a> {
    lap: &'a Lap,
    arrival: (Moment, Place, usize),
}

/// The rows by score, then by arrival where ties are broken, then by item.
fn model(scoring: Scoring, records: &[Record], interval: Interval, segment: &str) -> Vec<Row> {
    let calendar = calendar();
    let span = calendar.start(interval.first(&calendar))..calendar.end(interval.last);
    let last_by_id: BTreeMap<u32, &Record> = records.iter().map(|record| (record.id, record)).collect();

    let mut by_item: BTreeMap<&str, Vec<CountedLap>> = BTreeMap::new();
    for record in last_by_id.values().filter(|record| span.contains(&record.time)) {
        for (position, lap) in record.laps.iter().enumerate() {
            if lap.segments.contains(segment) {
                let arrival = (record.time, record.place, position);
                by_item.entry(lap.item).or_default().push(CountedLap { lap, arrival });
            }
        }
    }

    let mut rows = Vec::new();
    for (item, laps) in by_item {
        let sum: i128 = laps.iter().map(|counted| i128::from(counted.lap.weight)).sum();
        let day_of = |counted: &CountedLap| {
            (scoring.kind == ScoreKind::DistinctByDay).then(|| calendar.day_of(counted.arrival.0))
        };
        let values: BTreeSet<_> = laps.iter().map(|counted| (counted.lap.value, day_of(counted))).collect();
        let count = if scoring.kind.counts_values() { values.len() } else { laps.len() } as i128;

        let best = match scoring.kind {
            ScoreKind::Max => laps.iter().min_by_key(|counted| (-counted.lap.weight, counted.arrival)),
            ScoreKind::Min => laps.iter().min_by_key(|counted| (counted.lap.weight, counted.arrival)),
            _ => laps.iter().max_by_key(|counted| counted.arrival),
        };
        let best = best.unwrap();
        let units = match scoring.kind {
            ScoreKind::Sum if sum == 0 => continue,
            ScoreKind::Sum => sum,
            ScoreKind::Average => sum.signum() * ((2 * sum.abs() + count) / (2 * count)),
            ScoreKind::Distinct | ScoreKind::DistinctByDay => count,
            ScoreKind::Max | ScoreKind::Min | ScoreKind::Latest => best.lap.weight.into(),
        };
        if count >= scoring.min_count.into() {
            let row = Row { item: item.into(), units, count: scoring.shows_count().then_some(count as i64) };
            rows.push((scoring.breaks_ties.then_some(best.arrival), row));
        }
    }
    rows.sort_by_key(|(arrival, row)| (row.units, *arrival));
    rows.into_iter().map(|(_, row)| row).collect()
}

fn fold(scoring: Scoring, mode: Mode, record: &Record, batch: &mut Batch) {
    let line = |lap: &Lap| Contribution {
        time: record.time,
        item: Id::new(lap.item).unwrap(),
        weight: lap.weight,
        segments: lap.segments.into(),
        distinct: scoring.kind.counts_values().then(|| Id::new(lap.value.to_string()).unwrap()),
    };
    let change = Change {
        identity: if mode == Mode::NoIds {
            Identity::None
        } else {
            Identity::Id(Id::new(record.id.to_string()).unwrap())
        },
        version: (mode == Mode::Versions).then_some(Version::Number(record.version)),
        action: if record.laps.is_empty() {
            Action::Retract(None)
        } else {
            Action::Count(record.laps.iter().map(line).collect())
        },
        labels: Vec::new(),
    };
    batch.add(&change, Arrival { place: record.place, now: NOW, is_element: false });
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct CellKey {
    period: Period,
    segment: Vec<u8>,
    item: Vec<u8>,
}

#[derive(Default)]
struct StoredItem {
    cell: Vec<u8>,
    pages: BTreeSet<Page>,
}

/// Both ledgers and all cells, in memory.
struct Store<'a> {
    layout: &'a Layout,
    buckets: BTreeMap<(&'static str, IdHash), Vec<u8>>,
    sightings: Vec<u8>,
    journal: Vec<Vec<u8>>,
    items: BTreeMap<CellKey, StoredItem>,
    refills: usize,
}

impl<'a> Store<'a> {
    fn new(layout: &'a Layout) -> Self {
        Self {
            layout,
            buckets: BTreeMap::new(),
            sightings: Vec::new(),
            journal: Vec::new(),
            items: BTreeMap::new(),
            refills: 0,
        }
    }

    fn commit(&mut self, batch: &mut Batch) {
        self.merge(Ledger::of_writers(self.layout.scoring()), batch.entries());
        self.journal.push(batch.net_changes.packet(self.layout));
        batch.clear();
    }

    fn merge(&mut self, ledger: Ledger, entries: &[u8]) {
        let mut incoming = MergePass::of(0, entries).sorted(1, 0..1).unwrap();
        incoming.sort_by_key(|offer| offer.entry.id());

        let mut effects = Effects::new(self.layout);
        for offers in incoming.chunk_by(|left, right| left.entry.id() == right.entry.id()) {
            let stored = self.buckets.entry((ledger.name(), *offers[0].entry.id())).or_default();
            *stored = bucket::merge_into(ledger, stored, offers, &mut effects).unwrap();
        }
        self.sightings.extend(&effects.outbox.sightings);
        self.journal.push(effects.outbox.journal.bytes());
    }

    fn settle(&mut self) {
        let sightings = std::mem::take(&mut self.sightings);
        self.merge(Ledger::Values, &sightings);
        let mut net = NetChanges::new(self.layout);
        for packet in self.journal.drain(..) {
            net.add_packet(&packet).unwrap();
        }

        let scorer = Scorer::new(self.layout);
        let mut changes: BTreeMap<CellKey, Tally> = BTreeMap::new();
        for (key, tally) in &net.tallies {
            let key = ChangeKey::parse(key).unwrap();
            for unit in self.layout.retention.units() {
                let period = self.layout.retention.boundaries.period_of(unit, day_of_number(key.day), key.hour);
                for segment in key.boards() {
                    let cell_key = CellKey { period, segment: segment.into(), item: key.item.into() };
                    scorer.add(changes.entry(cell_key).or_default(), tally);
                }
            }
        }

        for (key, mut change) in changes {
            scorer.confine(&mut change, key.period);
            self.apply(&scorer, key, change);
        }
    }

    fn apply(&mut self, scorer: &Scorer, key: CellKey, change: Tally) {
        let stored = self.items.entry(key).or_default();
        let old = Cell::take(&mut stored.cell.as_slice()).unwrap();
        let mut cell = old.clone();
        let spill = cell.add(scorer, change);

        let page_of = |key: &[u8]| stored.pages.iter().rfind(|page| !page.begins_after(key)).cloned();
        let pages = old.keys_among_pages(&spill).into_iter().filter_map(|key| page_of(key)).collect();
        let mut changes = PageChanges::new(pages, spill).unwrap();
        if cell.needs_refill() {
            let first_stored = stored.pages.iter().take(changes.pages_to_find_first()).cloned().collect();
            cell.refill(changes.take_first_page(first_stored).unwrap());
            self.refills += 1;
        }

        for page in changes.removed {
            assert!(stored.pages.remove(&page), "only a stored page is removed");
        }
        stored.pages.extend(changes.added);
        let mut keys: Vec<_> = cell.tally.marks.iter().map(|mark| mark.key.clone()).collect();
        keys.extend(stored.pages.iter().flat_map(|page| page.keys().unwrap()));
        if scorer.scoring.keeps_every_line() {
            assert_eq!(keys.len() as i64, cell.tally.count, "each line has one mark");
            assert!(keys.is_sorted(), "the cell and its pages do not overlap");
        }
        assert!(cell.tally.count > 0 || cell.is_empty(), "no line leaves a trace");
        stored.cell.clear();
        cell.write(&[], &mut stored.cell);
    }

    fn rows(&self, interval: Interval, segment: &str) -> Vec<Row> {
        let calendar = calendar();
        let scorer = Scorer::new(self.layout);
        let periods: Vec<Period> = interval.periods(&calendar).collect();

        let mut rows = Vec::new();
        for item in ITEMS {
            let mut tally = Tally::default();
            for period in &periods {
                let key = CellKey { period: *period, segment: segment.into(), item: item.into() };
                let Some(stored) = self.items.get(&key) else { continue };
                let cell = Cell::take(&mut stored.cell.as_slice()).unwrap();
                match interval.span {
                    Span::Calendar(_) => tally = cell.tally,
                    Span::Rolling(..) => scorer.add_to_window(&mut tally, cell.tally, periods[periods.len() - 1]),
                }
            }
            if let Some(listing) = scorer.listing(&tally) {
                let count = scorer.scoring.shows_count().then_some(tally.count);
                rows.push((listing.arrival, Row { item: item.into(), units: listing.units, count }));
            }
        }
        rows.sort_by_key(|(arrival, row)| (row.units, arrival.clone()));
        rows.into_iter().map(|(_, row)| row).collect()
    }
}

/// Stores the records in batches of random size, with repeats where those must change nothing. The records come in a
/// random order, or with the retractions last.
fn store_in_disorder<'a>(mode: Mode, records: &[Record], layout: &'a Layout, rng: &mut Rng) -> Store<'a> {
    let scoring = layout.scoring();
    let mut sent: Vec<&Record> = records.iter().collect();
    if mode != Mode::NoIds || scoring.kind.counts_values() {
        sent.extend(records.iter().filter(|_| rng.bool()));
    }
    rng.shuffle(&mut sent);
    if rng.bool() {
        sent.sort_by_key(|record| record.laps.is_empty());
    }

    let mut store = Store::new(layout);
    let mut batch = Batch::new(&WholeRecords, &calendar(), layout);
    let batch_size = rng.usize(1..=sent.len().div_ceil(8)).max(sent.len() / 40);
    for record in sent {
        fold(scoring, mode, record, &mut batch);
        if rng.usize(..batch_size) == 0 {
            store.commit(&mut batch);
            if rng.bool() {
                store.settle();
            }
        }
    }
    store.commit(&mut batch);
    store.settle();
    store
}

fn layout(scoring: Scoring, spans: &[Span]) -> Layout {
    let definition =
        Definition { digest: String::new(), decimals: 0, mappings: BTreeMap::new(), scoring, equals_daily_sum: false };
    let mut layout = Layout::new(Retention::of(spans.iter().map(|span| span.unit()), 8), Some(definition));
    layout.retention.raise(Unit::All, 0);
    layout.salt = "5eed".into();
    layout
}

/// Returns how often a cell was refilled from its spilled marks.
fn agrees_with_the_model(kind: ScoreKind, modes: &[Mode]) -> usize {
    let calendar = calendar();
    let mut refills = 0;
    for (mode, seed) in modes.iter().flat_map(|mode| (0..SEEDS).map(move |seed| (*mode, seed))) {
        let mut rng = Rng::with_seed(seed);
        let scoring = Scoring {
            kind,
            is_ascending: false,
            breaks_ties: kind.picks_a_line() && rng.bool(),
            min_count: if kind == ScoreKind::Sum || rng.bool() { 2 } else { 1 },
            can_lose_lines: mode != Mode::NoIds,
        };
        let names = if rng.bool() { ["all", "week", "day", "7d"] } else { ["all", "hour", "24h", "2d"] };
        let spans = names.map(|name| Span::parse(name).unwrap());
        let layout = layout(scoring, &spans);

        let records = records(mode, &mut rng);
        let store = store_in_disorder(mode, &records, &layout, &mut rng);
        refills += store.refills;
        for span in spans {
            let current = Interval::at(span, NOW, &calendar);
            for interval in [Some(current), current.previous(&calendar)].into_iter().flatten() {
                for segment in SEGMENTS {
                    let expected = model(scoring, &records, interval, segment);
                    assert_eq!(
                        store.rows(interval, segment),
                        expected,
                        "{mode:?}, seed {seed}, {span} to {}",
                        interval.last
                    );
                }
            }
        }
    }
    refills
}

const EVERY_MODE: [Mode; 3] = [Mode::NoIds, Mode::Ids, Mode::Versions];

#[test]
fn a_maximum_agrees_with_the_model() {
    assert!(agrees_with_the_model(ScoreKind::Max, &EVERY_MODE) > 0, "no case has emptied a cell");
}

#[test]
fn a_minimum_agrees_with_the_model() {
    assert!(agrees_with_the_model(ScoreKind::Min, &EVERY_MODE) > 0, "no case has emptied a cell");
}

#[test]
fn the_latest_weight_agrees_with_the_model() {
    assert!(agrees_with_the_model(ScoreKind::Latest, &EVERY_MODE) > 0, "no case has emptied a cell");
}

#[test]
fn an_average_and_a_sum_with_a_count_agree_with_the_model() {
    agrees_with_the_model(ScoreKind::Average, &EVERY_MODE);
    agrees_with_the_model(ScoreKind::Sum, &EVERY_MODE);
}

#[test]
fn distinct_values_agree_with_the_model() {
    agrees_with_the_model(ScoreKind::Distinct, &EVERY_MODE);
    agrees_with_the_model(ScoreKind::DistinctByDay, &[Mode::Ids, Mode::Versions]);
}

#[test]
fn a_swept_id_takes_its_sightings_along() {
    let scoring = Scoring { kind: ScoreKind::Distinct, can_lose_lines: true, ..Scoring::default() };
    let layout = layout(scoring, &[Span::Calendar(Unit::Day)]);
    let record = |id: u32, days_ago: i64| Record {
        id,
        version: 0,
        time: Moment(NOW.0 - days_ago * Moment::DAY),
        place: Place::Unknown,
        laps: vec![Lap { item: "kim", weight: 1, segments: "", value: 1 }],
    };
    let stored_values = |store: &Store| {
        let buckets = store.buckets.iter().filter(|((ledger, _), _)| *ledger == Ledger::Values.name());
        Vec::from_iter(buckets.map(|(_, bucket)| bucket.clone()))
    };
    let rng = &mut Rng::with_seed(0);
    let mut store = store_in_disorder(Mode::Ids, &[record(1, 20), record(2, 0)], &layout, rng);

    let mut effects = Effects::new(&layout);
    for (_, bucket) in store.buckets.iter().filter(|((ledger, _), _)| *ledger == Ledger::Ids.name()) {
        bucket::without_expired(Ledger::Ids, bucket, day_number(calendar().today()) - 8, &mut effects).unwrap();
    }
    store.sightings = effects.outbox.sightings;
    store.settle();
    assert_eq!(stored_values(&store), stored_values(&store_in_disorder(Mode::Ids, &[record(2, 0)], &layout, rng)));
}
