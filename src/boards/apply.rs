//! Nets the journal's first records, and adds the sums and labels to the boards in scripts of bounded size.
//!
//! The records stay in the journal until the last script. Meanwhile the key `applied` says how many records the pass
//! has, and how many of their net changes are done. Those are sorted, so any process can net the same records again
//! and go on from there.

use std::ops::Range;
use std::sync::LazyLock;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::entry::damaged;
use super::journal::{NetChanges, SumKey};
use super::period_info::PeriodInfo;
use super::queue::QueueReader;
use super::settler::{Backlog, Interruption, Lease, Settling, script};
use super::state::{UNKNOWN_HOUR, day_of_number};
use super::window::{Registry, Window};
use super::{keys, label};
use crate::calendar::{Moment, Period, Unit};
use crate::stores::StoreResult;
use crate::stores::redis::{Call, Script, expiry_arg};
use crate::util::unique_token;

static APPLY: LazyLock<Script> = LazyLock::new(|| script("", include_str!("apply.lua")));

/// A pass takes no further records once it has so much in memory.
const MAX_NET_CHANGES: usize = 200_000;
const MAX_NET_BYTES: usize = 12 << 20;

/// A script's work, in changes of a score. Up to half as much again is done where that keeps an item's sums together.
const MAX_COST: usize = 1800;
const BOARD_COST: usize = 8;
const PERIOD_COST: usize = 12;
const LABEL_COST: usize = 3;

/// The value of the key `applied`.
#[derive(Default)]
struct Applied {
    records: usize,
    changes: usize,
}

impl Applied {
    fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.split(' ').map(str::parse);
        Some(Self { records: numbers.next()?.ok()?, changes: numbers.next()?.ok()? })
    }

    /// The token makes each value differ from all before it.
    fn text(&self) -> String {
        format!("{} {} {}", self.records, self.changes, unique_token())
    }
}

/// A period that the pass touches, and that has not expired.
struct OpenPeriod<'a> {
    period: Period,
    expiry: Moment,
    /// Each with whether it covers the period, or only borders on it.
    windows: Vec<(&'a Window, bool)>,
    born: u16,
    total: i128,
}

/// The periods of a pass.
struct Periods<'a> {
    all: Vec<OpenPeriod<'a>>,
    /// For each day and hour, places in `all`.
    by_hour: HashMap<(u16, u8), SmallVec<[usize; 6]>>,
}

impl<'a> Periods<'a> {
    async fn of(lease: &Lease<'_>, sums: &[Sum], windows: &'a [Window], now: Moment) -> StoreResult<Self> {
        let calendar = &lease.store.calendar;
        let retention = &lease.layout.retention;
        let mut periods = indexmap::IndexSet::<Period>::new();
        let mut by_hour = HashMap::default();
        for (key, _) in sums {
            let SumKey { day, hour, .. } = SumKey::parse(key).ok_or_else(damaged)?;
            by_hour.entry((day, hour)).or_insert_with(|| {
                let units = retention.units().filter(|unit| *unit != Unit::Hour || hour != UNKNOWN_HOUR);
                let holding = units.map(|unit| Period::of(unit, day_of_number(day), hour));
                let kept = holding.filter(|period| retention.expiry(calendar, *period) > now);
                kept.map(|period| periods.insert_full(period).0).collect()
            });
        }

        let periods = Vec::from_iter(periods);
        let infos = PeriodInfo::read(&lease.store.keyspace, &periods).await?;
        let mut all = Vec::new();
        for (period, info) in periods.into_iter().zip(infos) {
            let related = windows.iter().filter_map(|window| Some((window, window.relation(period, calendar)?)));
            all.push(OpenPeriod {
                period,
                expiry: retention.expiry(calendar, period),
                windows: related.collect(),
                born: info.as_ref().map_or(lease.layout.generation, |info| info.born),
                total: info.map_or(0, |info| info.total),
            });
        }
        Ok(Self { all, by_hour })
    }
}

/// A key, and its net amount.
type Sum = (Box<[u8]>, i128);
/// Each item's sum, in the order of the items.
type BoardSums<'a> = Vec<(&'a [u8], i128)>;

/// What one script adds.
#[derive(Default)]
struct Step<'a> {
    /// By the period's place in [`Periods::all`], and then by segment.
    periods: HashMap<usize, HashMap<&'a str, BoardSums<'a>>>,
    cost: usize,
}

impl<'a> Step<'a> {
    /// Takes the first sums, which are sorted, and returns how many.
    fn fill(&mut self, sums: &'a [Sum], periods: &mut Periods<'_>) -> StoreResult<usize> {
        let mut item: &[u8] = &[];
        for (taken, (key, amount)) in sums.iter().enumerate() {
            let key = SumKey::parse(key).ok_or_else(damaged)?;
            if self.cost >= if key.item == item { MAX_COST * 3 / 2 } else { MAX_COST } {
                return Ok(taken);
            }
            item = key.item;
            for place in &periods.by_hour[&(key.day, key.hour)] {
                self.add(&key, *amount, *place, &mut periods.all[*place]);
            }
        }
        Ok(sums.len())
    }

    fn add(&mut self, key: &SumKey<'a>, amount: i128, place: usize, period: &mut OpenPeriod<'_>) {
        // A period that began later never had the lines of this generation.
        if period.born > key.generation {
            return;
        }
        let boards = self.periods.entry(place).or_insert_with(|| {
            self.cost += PERIOD_COST;
            HashMap::default()
        });
        if amount == 0 {
            return;
        }

        period.total = period.total.saturating_add(amount);
        let copies = 1 + period.windows.len();
        for segment in key.segments.split_terminator('\0').chain([""]) {
            let board = boards.entry(segment).or_default();
            match board.last_mut() {
                Some((item, sum)) if *item == key.item => *sum = sum.saturating_add(amount),
                last => {
                    self.cost += copies * if last.is_none() { BOARD_COST } else { 1 };
                    board.push((key.item, amount));
                }
            }
        }
    }

    fn write(self, lease: &Lease<'_>, periods: &Periods<'_>, call: &mut Call) {
        let keyspace = &lease.store.keyspace;
        call.arg(self.periods.len());
        for (place, boards) in self.periods {
            let OpenPeriod { period, expiry, windows, born, total } = &periods.all[place];
            call.key(keyspace.key(keys::segments(*period)));
            call.arg(period.to_string()).arg(expiry_arg(*expiry)).arg(format!("{born}:{total}"));
            call.arg(windows.len());
            for (window, covers) in windows {
                call.key(keyspace.key(keys::window_progress(&window.token))).arg(expiry_arg(window.expiry)).arg(covers);
            }

            // In a fixed order, since the first segments are those that `max_segments` admits.
            let mut boards = Vec::from_iter(boards);
            boards.sort_unstable_by_key(|(segment, _)| *segment);
            call.arg(boards.len());
            for (segment, mut board) in boards {
                call.key(keyspace.key(lease.engine.board(*period, segment)));
                for (Window { token, .. }, _) in windows {
                    call.key(keyspace.key(keys::window_board(token, segment)));
                    call.key(keyspace.key(keys::window_dirty(token, segment)));
                }
                board.retain(|(_, sum)| *sum != 0);
                call.arg(segment).arg(board.len());
                for (item, _) in &board {
                    call.arg(item);
                }
                for (_, sum) in &board {
                    call.arg(sum);
                }
            }
        }
    }
}

/// Those of the labels that replace the stored ones.
async fn newer_labels<'a>(
    lease: &Lease<'_>,
    labels: &'a [(String, Vec<u8>)],
) -> StoreResult<Vec<&'a (String, Vec<u8>)>> {
    if labels.is_empty() {
        return Ok(Vec::new());
    }
    let keyspace = &lease.store.keyspace;
    let items = Vec::from_iter(labels.iter().map(|(item, _)| item));
    let stored: Vec<Vec<u8>> =
        keyspace.redis.run(redis::cmd("HMGET").arg(keyspace.key(keys::LABELS)).arg(items)).await?;
    let newer = labels.iter().zip(stored).filter(|((_, offered), known)| label::replaces(offered, known));
    Ok(newer.map(|(label, _)| label).collect())
}

/// Puts the journal's first records on the boards, and returns how many.
pub async fn apply_pass(lease: &Lease<'_>, backlog: &Backlog) -> Settling<usize> {
    let keyspace = &lease.store.keyspace;
    let begun = Applied::parse(&backlog.applied);
    let count = begun.as_ref().map_or(backlog.journal_records, |begun| begun.records);
    let mut reader = QueueReader::new(keyspace, keys::JOURNAL);
    let mut net = NetChanges::new(lease.layout);
    while reader.records < count && (begun.is_some() || (net.len() < MAX_NET_CHANGES && net.bytes < MAX_NET_BYTES)) {
        for record in reader.next_page(count).await?.ok_or(Interruption::Overtaken)? {
            net.add_record(&record)?;
        }
    }

    let mut sums: Vec<Sum> = Vec::from_iter(net.sums);
    sums.sort_unstable();
    let mut labels = Vec::from_iter(net.labels);
    labels.sort_unstable();
    let windows = Registry::parse(&backlog.windows, lease.layout, backlog.now).0;
    let mut periods = Periods::of(lease, &sums, &windows, backlog.now).await?;

    let mut applied = Applied { records: reader.records, ..begun.unwrap_or_default() };
    let mut stored = backlog.applied.clone();
    loop {
        let mut step = Step::default();
        applied.changes += step.fill(sums.get(applied.changes..).unwrap_or_default(), &mut periods)?;
        let step_labels = next_labels(&applied, sums.len(), labels.len(), step.cost);
        applied.changes += step_labels.len();
        let step_labels = newer_labels(lease, &labels[step_labels]).await?;
        let is_last = applied.changes >= sums.len() + labels.len();
        let next = if is_last { String::new() } else { applied.text() };

        let mut call = lease.layout.call(&lease.store.calendar);
        call.key(keyspace.key(keys::JOURNAL)).key(keyspace.key(keys::APPLIED)).key(keyspace.key(keys::LABELS));
        call.arg(&backlog.windows).arg(reader.records).arg(&reader.last_token).arg(&stored).arg(&next);
        call.arg(unique_token()).arg(lease.engine.max_segments).arg(step_labels.len()).arg(step_labels);
        step.write(lease, &periods, &mut call);
        let (reply, filled): (String, Vec<String>) = keyspace.run(&APPLY, &call).await?;
        Interruption::check(&reply)?;
        for period in filled {
            let name = &lease.store.name;
            tracing::warn!("{name}: {period} has reached max_segments, so its further segments count only overall");
        }

        if is_last {
            return Ok(reader.records);
        }
        stored = next;
        lease.renew().await?;
    }
}

/// The labels come after all the sums, and fill what a step has left of its cost.
fn next_labels(applied: &Applied, sums: usize, labels: usize, cost: usize) -> Range<usize> {
    let Some(done) = applied.changes.checked_sub(sums) else { return 0..0 };
    done.min(labels)..labels.min(done + MAX_COST.saturating_sub(cost) / LABEL_COST)
}
