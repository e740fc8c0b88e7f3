//! The merge against a naive model, from a record's change to the boards' sums, with no server.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use crate::boards::batch::{Arrival, Batch};
use crate::boards::bucket::{self, Effects};
use crate::boards::entry;
use crate::boards::journal::{ChangeKey, NetChanges};
use crate::boards::keys::Ledger;
use crate::boards::pass::MergePass;
use crate::boards::state::day_number;
use crate::boards::{Action, Change, Contribution, Identity, Rules, TieRule, Version};
use crate::calendar::{Calendar, Moment, Unit};
use crate::decode::{Fields, Id};
use crate::pipeline::Place;
use crate::pipeline::periods::{Layout, Retention};
use crate::stores::StoreResult;

const NOW: Moment = Moment(1_790_000_000 * Moment::SECOND);
const SEEDS: u64 = 300;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Versions {
    None,
    Numbers,
    Log,
}

#[derive(Clone, Copy, Debug)]
struct Mode {
    has_lines: bool,
    versions: Versions,
}

impl Rules for Mode {
    fn tie_rule(&self) -> Option<TieRule> {
        Some(if self.has_lines { TieRule::WholeRecord } else { TieRule::ByItem })
    }

    fn read<'a>(&self, _: Fields<'a>) -> Result<Option<Change<'a>>, String> {
        unreachable!("these tests make their own changes")
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Sale {
    item: &'static str,
    weight: i64,
    segments: &'static str,
}

#[derive(Clone, Debug)]
enum Says {
    /// Without `lines`, several sales are the elements of a batch.
    Sales(Vec<Sale>),
    Refund,
    FailsWhere(Option<&'static str>),
}

#[derive(Clone, Debug)]
struct Record {
    id: u32,
    version: Option<i128>,
    time: Moment,
    place: Place,
    says: Says,
}

impl Record {
    fn is_refund(&self) -> bool {
        matches!(self.says, Says::Refund)
    }

    fn sales(&self) -> &[Sale] {
        if let Says::Sales(sales) = &self.says { sales } else { &[] }
    }
}

/// Few ids, items and versions, so that most records meet. No two records share a time or a place.
fn records(mode: Mode, rng: &mut Rng) -> Vec<Record> {
    let item = |rng: &mut Rng| ["lamp", "mug", "mug!", "찻잔"][rng.usize(..4)];
    let sale = |rng: &mut Rng| Sale {
        item: item(rng),
        weight: [1, 1, 1, 2, -3, 0, 10i64.pow(15) - 1][rng.usize(..7)],
        segments: ["", "", "shop:a\0", "shop:a\0tag:b\0"][rng.usize(..4)],
    };

    let mut records: Vec<Record> = Vec::new();
    for serial in 0..rng.u64(1..40) {
        let line_count = if rng.u8(..30) == 0 { 40 } else { rng.usize(1..4) };
        let says = match rng.u8(..12) {
            0 => Says::Refund,
            1 | 2 if mode.versions != Versions::None => {
                let item = item(rng);
                let names_item = !mode.has_lines && rng.bool();
                Says::FailsWhere(if names_item { Some(item) } else { None })
            }
            3..6 if serial > 0 => records[rng.usize(..records.len())].says.clone(),
            _ => Says::Sales((0..line_count).map(|_| sale(rng)).collect()),
        };
        let is_final = matches!(says, Says::Refund) && rng.u8(..4) == 0;
        let place = match rng.u8(..3) {
            0 => Place::File { file: rng.u32(1..3), record: serial + 1 },
            _ => Place::Kafka {
                greatest_time: rng.u64(..3),
                topic: rng.u16(..2),
                partition: rng.u32(..2),
                offset: serial,
            },
        };

        records.push(Record {
            id: rng.u32(..6),
            version: (mode.versions == Versions::Numbers && !is_final).then(|| rng.i128(-1..2)),
            time: Moment(NOW.0 - rng.i64(0..72) * Moment::HOUR - serial as i64),
            place,
            says,
        });
    }
    records
}

struct CountedSale {
    sale: Sale,
    /// The time of the sale's record.
    time: Moment,
}

/// The sales that count for one id. `records` are the id's records, in the order of the log.
fn counted(mode: Mode, records: &[&Record]) -> Vec<CountedSale> {
    let mut deciding = records.to_vec();
    match mode.versions {
        Versions::Log => deciding = vec![records[records.len() - 1]],
        Versions::Numbers => {
            let rank = |record: &Record| record.version.unwrap_or(i128::MAX);
            let greatest = records.iter().map(|record| rank(record)).max();
            deciding.retain(|record| Some(rank(record)) == greatest);
        }
        // The earliest record is taken last, and so stays.
        Versions::None => deciding.sort_by_key(|record| std::cmp::Reverse(record.time)),
    }
    if deciding.iter().any(|record| record.is_refund()) {
        return Vec::new();
    }

    let mut lines: Vec<CountedSale> = Vec::new();
    for record in deciding {
        match &record.says {
            Says::FailsWhere(Some(item)) => lines.retain(|line| line.sale.item != *item),
            Says::Sales(sales) if !mode.has_lines => {
                lines.retain(|line| sales.iter().all(|sale| sale.item != line.sale.item))
            }
            _ => lines.clear(),
        }
        lines.extend(record.sales().iter().map(|sale| CountedSale { sale: sale.clone(), time: record.time }));
    }
    lines
}

fn is_in_conflict(mode: Mode, records: &[&Record]) -> bool {
    if mode.versions != Versions::None || records.iter().any(|record| record.is_refund()) {
        return false;
    }

    // With `lines` a record makes one claim, and otherwise a claim for each item.
    let mut claims: BTreeMap<&str, BTreeSet<Vec<&Sale>>> = BTreeMap::new();
    for record in records {
        let mut sales: Vec<&Sale> = record.sales().iter().collect();
        sales.sort();
        for claim in sales.chunk_by(|left, right| mode.has_lines || left.item == right.item) {
            let subject = if mode.has_lines { "" } else { claim[0].item };
            claims.entry(subject).or_default().insert(claim.into());
        }
    }
    claims.values().any(|different| different.len() > 1)
}

#[derive(Debug, Default, PartialEq)]
struct Figures {
    /// By item, day and segments.
    sums: BTreeMap<(String, u16, String), i128>,
    ids_in_conflict: i64,
}

fn model(mode: Mode, records: &[Record], calendar: &Calendar) -> Figures {
    let mut by_id: BTreeMap<u32, Vec<&Record>> = BTreeMap::new();
    for record in records {
        by_id.entry(record.id).or_default().push(record);
    }

    let mut figures = Figures::default();
    for mut records in by_id.into_values() {
        records.sort_by_key(|record| record.place);
        for CountedSale { sale, time } in counted(mode, &records) {
            let key = (sale.item.into(), day_number(calendar.day_of(time)), sale.segments.into());
            *figures.sums.entry(key).or_default() += i128::from(sale.weight);
        }
        figures.ids_in_conflict += i64::from(is_in_conflict(mode, &records));
    }
    figures.sums.retain(|_, sum| *sum != 0);
    figures
}

fn fold(mode: Mode, record: &Record, batch: &mut Batch) {
    let line = |sale: &Sale| Contribution {
        time: record.time,
        item: Id::new(sale.item).unwrap(),
        weight: sale.weight,
        segments: sale.segments.into(),
        distinct: None,
    };
    let actions = match &record.says {
        Says::Sales(sales) if mode.has_lines => vec![Action::Count(sales.iter().map(line).collect())],
        Says::Sales(sales) => sales.iter().map(|sale| Action::Count([line(sale)].into())).collect(),
        Says::Refund => vec![Action::Retract(None)],
        Says::FailsWhere(item) => vec![Action::Exclude(item.map(|item| Id::new(item).unwrap()))],
    };

    let arrival = Arrival { place: record.place, now: NOW, is_element: actions.len() > 1 };
    for action in actions {
        let version =
            if mode.versions == Versions::Log { Some(Version::Log) } else { record.version.map(Version::Number) };
        let identity = Identity::Id(Id::new(record.id.to_string()).unwrap());
        batch.add(&Change { identity, version, action, labels: Vec::new() }, arrival);
    }
}

/// A ledger in memory, and the net of all the changes that went to its journal.
struct Store<'a> {
    layout: &'a Layout,
    buckets: Vec<Vec<u8>>,
    sums: NetChanges,
    ids_in_conflict: i64,
}

impl<'a> Store<'a> {
    fn new(layout: &'a Layout) -> Self {
        Self { layout, buckets: vec![Vec::new()], sums: NetChanges::new(layout), ids_in_conflict: 0 }
    }

    fn merge(&mut self, entries: &[u8]) {
        let pass = MergePass::of(0, entries);
        let count = self.buckets.len() as u32;
        let mut effects = Effects::new(self.layout);
        for part in pass.parts(count, 100) {
            let mut incoming = pass.sorted(count, part).unwrap();
            for offers in incoming.chunk_by_mut(|left, right| left.bucket == right.bucket) {
                offers.sort_by_key(|offer| offer.entry.id());
                let stored = &mut self.buckets[offers[0].bucket as usize];
                *stored = bucket::merge_into(Ledger::Ids, stored, offers, &mut effects).unwrap();
            }
        }

        self.sums.add_packet(&effects.outbox.journal.bytes()).unwrap();
        self.ids_in_conflict += effects.ids_in_conflict;
    }

    fn split_a_bucket(&mut self) {
        let new = self.buckets.len() as u32;
        let old = new - bucket::level_of(new);
        let stored = std::mem::take(&mut self.buckets[old as usize]);
        self.buckets[old as usize] = bucket::share_of(&stored, old, new + 1).unwrap();
        self.buckets.push(bucket::share_of(&stored, new, new + 1).unwrap());
    }

    fn entries(&self) -> BTreeSet<Vec<u8>> {
        self.buckets
            .iter()
            .flat_map(|bucket| entry::entries(bucket).unwrap())
            .map(|entry| entry.bytes().into())
            .collect()
    }

    fn figures(&self) -> Figures {
        let mut sums = BTreeMap::new();
        for (key, sum) in self.sums.sums.iter().filter(|(_, sum)| **sum != 0) {
            let key = ChangeKey::parse(key).unwrap();
            let item = String::from_utf8(key.item.into()).unwrap();
            let segments = String::from_utf8(key.segments.into()).unwrap();
            sums.insert((item, key.day, segments), *sum);
        }
        Figures { sums, ids_in_conflict: self.ids_in_conflict }
    }
}

fn calendar() -> Calendar {
    Calendar::new(chrono_tz::Asia::Seoul, || NOW)
}

fn layout() -> Layout {
    let mut layout = Layout::new(Retention::of([Unit::Day], 35), None);
    layout.salt = "5eed".into();
    layout
}

/// Stores the records in a random order, with repeats, and in batches of random size. Some batches are merged twice,
/// and the ledger grows meanwhile.
fn store_in_disorder<'a>(mode: Mode, records: &[Record], layout: &'a Layout, rng: &mut Rng) -> Store<'a> {
    let mut sent: Vec<&Record> = records.iter().collect();
    for record in records {
        if rng.bool() {
            sent.push(record);
        }
    }
    rng.shuffle(&mut sent);

    let mut store = Store::new(layout);
    let mut batch = Batch::new(&mode, &calendar(), layout);
    let mut inbox = Vec::new();
    let mut batch_places = BTreeSet::new();
    let batch_size = rng.u8(1..20);
    for record in sent {
        // A batch reads each place of the log once.
        if !batch_places.insert(record.place) || rng.u8(..batch_size) == 0 {
            inbox.extend_from_slice(batch.entries());
            batch.clear();
            batch_places = BTreeSet::from([record.place]);
        }
        fold(mode, record, &mut batch);
        match rng.u8(..12) {
            0 => store.split_a_bucket(),
            1 => store.merge(&inbox),
            2 | 3 => store.merge(&std::mem::take(&mut inbox)),
            _ => {}
        }
    }

    inbox.extend_from_slice(batch.entries());
    store.merge(&inbox);
    store
}

fn agrees_with_the_model(versions: Versions) {
    let layout = layout();
    for has_lines in [false, true] {
        let mode = Mode { has_lines, versions };
        for seed in 0..SEEDS {
            let mut rng = Rng::with_seed(seed);
            let records = records(mode, &mut rng);
            let first = store_in_disorder(mode, &records, &layout, &mut rng);
            assert_eq!(first.figures(), model(mode, &records, &calendar()), "{mode:?}, seed {seed}");
            let second = store_in_disorder(mode, &records, &layout, &mut rng);
            assert_eq!(second.figures(), first.figures(), "{mode:?}, seed {seed}");
            assert_eq!(second.entries(), first.entries(), "{mode:?}, seed {seed}");
        }
    }
}

#[test]
fn without_versions_any_order_repetition_and_batching_gives_the_model_s_figures() {
    agrees_with_the_model(Versions::None);
}

#[test]
fn with_versions_any_order_repetition_and_batching_gives_the_model_s_figures() {
    agrees_with_the_model(Versions::Numbers);
}

#[test]
fn by_the_log_any_order_repetition_and_batching_gives_the_model_s_figures() {
    agrees_with_the_model(Versions::Log);
}

#[test]
fn a_sweep_forgets_an_id_only_after_the_last_day_of_any_of_its_records() {
    let mode = Mode { has_lines: true, versions: Versions::Numbers };
    let layout = layout();
    let record = |version: i128, days_ago: i64| Record {
        id: 1,
        version: Some(version),
        time: Moment(NOW.0 - days_ago * Moment::DAY),
        place: Place::File { file: 1, record: version as u64 },
        says: Says::Sales(vec![Sale { item: "mug", weight: 1, segments: "" }]),
    };
    let store = store_in_disorder(mode, &[record(1, 2), record(2, 9)], &layout, &mut Rng::with_seed(0));
    let stored = store.buckets.concat();

    let last_day = day_number(calendar().today()) - 2;
    let swept =
        |horizon: u16| bucket::without_expired(Ledger::Ids, &stored, horizon, &mut Effects::new(&layout)).unwrap();
    assert_eq!(swept(last_day), stored);
    assert!(swept(last_day + 1).is_empty());
}

fn read_every_state(bytes: &[u8]) -> StoreResult<()> {
    for entry in entry::entries(bytes)? {
        entry.state()?;
    }
    Ok(())
}

#[test]
fn damaged_entries_are_an_error_and_no_panic() {
    let mode = Mode { has_lines: true, versions: Versions::Numbers };
    let layout = layout();
    let mut errors = 0;
    for seed in 0..SEEDS {
        let mut rng = Rng::with_seed(seed);
        let mut bytes = store_in_disorder(mode, &records(mode, &mut rng), &layout, &mut rng).buckets.concat();
        let index = rng.usize(..bytes.len());
        bytes[index] = rng.u8(..);
        bytes.truncate(rng.usize(index..=bytes.len()));
        errors += u64::from(read_every_state(&bytes).is_err());
    }
    assert!(errors > SEEDS / 2, "only {errors} were noticed");
}
