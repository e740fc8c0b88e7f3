//! Moves the journal to the boards, in scripts of bounded size. Any process may do so at any time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use super::Engine;
use super::entry::{UNKNOWN_HOUR, day_of_number};
use super::journal::{self, Delta, Labels, SumKey, Sums, TOKEN_BYTES};
use super::keys::{self, PeriodInfo};
use super::window::{Registry, Window};
use crate::calendar::{Moment, Period, Unit};
use crate::pipeline::periods::{Layout, PeriodStore};
use crate::stores::StoreResult;
use crate::stores::redis::{Call, Script, expiry_arg};
use crate::util::unique_token;

static HEAD: LazyLock<Script> = LazyLock::new(|| Script::new("no-writes", include_str!("head.lua")));
static APPLY: LazyLock<Script> = LazyLock::new(|| Script::new("", include_str!("apply.lua")));

/// A script's work, in `ZINCRBY`s. Up to twice as much is done where that keeps an item's sums together.
const MAX_COST: usize = 1200;
const BOARD_COST: usize = 3;
const PERIOD_COST: usize = 8;
/// A process that keeps losing to others leaves the journal to them.
const MAX_CONFLICTS: u32 = 500;

struct PeriodPlan<'a> {
    expiry: Moment,
    /// Each with whether it covers the period, or only borders on it.
    windows: Vec<(&'a Window, bool)>,
    /// By segment, each item's sum, in the order of the items.
    boards: BTreeMap<&'a str, Vec<(&'a str, i128)>>,
}

/// What one script adds.
struct Plan<'a> {
    store: &'a PeriodStore,
    layout: &'a Layout,
    windows: &'a [Window],
    /// Of the stored periods that an earlier generation's sums touch.
    born: BTreeMap<Period, u16>,
    now: Moment,
    periods: BTreeMap<Period, PeriodPlan<'a>>,
    cost: usize,
}

fn periods_of<'a>(key: &SumKey<'_>, layout: &'a Layout) -> impl Iterator<Item = Period> + use<'a> {
    let (day, hour) = (day_of_number(key.day), key.hour);
    let units = layout.retention.units().filter(move |unit| *unit != Unit::Hour || hour != UNKNOWN_HOUR);
    units.map(move |unit| Period::of(unit, day, hour))
}

impl<'a> Plan<'a> {
    fn add(&mut self, key: &SumKey<'a>, sum: i128) {
        let (calendar, layout) = (&self.store.calendar, self.layout);
        for period in periods_of(key, layout) {
            if key.generation < layout.generation && self.born.get(&period).is_none_or(|born| *born > key.generation) {
                continue;
            }
            let plan = self.periods.entry(period).or_insert_with(|| {
                let windows =
                    self.windows.iter().filter_map(|window| Some((window, window.relation(period, calendar)?)));
                let expiry = layout.retention.expiry(calendar, period);
                self.cost += if expiry > self.now { PERIOD_COST } else { 0 };
                PeriodPlan { expiry, windows: windows.collect(), boards: BTreeMap::new() }
            });
            if plan.expiry <= self.now || sum == 0 {
                continue;
            }
            for segment in key.segments.split_terminator('\0').chain([""]) {
                let (board, copies) = (plan.boards.entry(segment).or_default(), 1 + plan.windows.len());
                self.cost += if board.is_empty() { BOARD_COST * copies } else { 0 };
                match board.last_mut() {
                    Some((item, total)) if *item == key.item => *total = total.saturating_add(sum),
                    _ => {
                        board.push((key.item, sum));
                        self.cost += copies;
                    }
                }
            }
        }
    }

    /// Takes the first sums, which are sorted, and returns how many.
    fn fill(&mut self, sums: &Sums<'a>, max_cost: usize) -> usize {
        let mut item = "";
        for (at, (key, sum)) in sums.iter().enumerate() {
            let Some(key) = SumKey::parse(key) else { continue };
            if self.cost >= if key.item == item { 2 * MAX_COST } else { max_cost } {
                return at;
            }
            item = key.item;
            self.add(&key, *sum);
        }
        sums.len()
    }

    fn write(mut self, engine: &Engine, call: &mut Call) {
        let keyspace = &self.store.keyspace;
        self.periods.retain(|_, plan| plan.expiry > self.now);
        call.arg(self.periods.len());
        for (period, mut plan) in self.periods {
            plan.boards.values_mut().for_each(|board| board.retain(|(_, sum)| *sum != 0));
            let bound: f64 = plan.boards.values().flatten().map(|(_, sum)| sum.unsigned_abs() as f64).sum();
            call.key(keyspace.key(keys::segments(period)))
                .arg(period.to_string())
                .arg(expiry_arg(plan.expiry))
                .arg(bound);
            call.arg(plan.windows.len());
            for (window, covers) in &plan.windows {
                call.key(keyspace.key(keys::window_progress(&window.token))).arg(expiry_arg(window.expiry)).arg(covers);
            }
            call.arg(plan.boards.len());
            for (segment, board) in plan.boards {
                call.key(keyspace.key(engine.board(period, segment)));
                for (Window { token, .. }, _) in &plan.windows {
                    call.key(keyspace.key(keys::window_board(token, segment)));
                    call.key(keyspace.key(keys::window_dirty(token, segment)));
                }
                call.arg(segment).arg(board.len()).arg(board);
            }
        }
    }
}

/// Cuts what a script has left into records of about `size` sums, between items where it can.
fn slices(mut sums: &Sums<'_>, labels: &Labels<'_>, size: usize) -> Vec<Vec<u8>> {
    let item = |(key, _): &(&[u8], i128)| key.split(|byte| *byte == 0).next().map(<[u8]>::to_vec);
    let mut slices = Vec::new();
    while !sums.is_empty() {
        let mut end = size.clamp(1, sums.len());
        end += sums[end..].iter().take(size).take_while(|next| item(next) == item(&sums[end - 1])).count();
        slices.push(journal::encode(&sums[..end], &[], true));
        sums = &sums[end..];
    }
    slices.extend(labels.chunks(MAX_COST / 2).map(|labels| journal::encode(&[], labels, true)));
    slices
}

impl Engine {
    /// Puts all that the journal holds now on the boards, unless it has to leave that to other processes.
    /// Returns whether it has seen the journal empty, or under another layout.
    pub(super) async fn settle_journal(&self, store: &PeriodStore, layout: &Layout) -> StoreResult<bool> {
        let _alone = self.settling.lock().await;
        let (mut left, mut conflicts): (Option<usize>, u32) = (None, 0);
        while left != Some(0) && conflicts < MAX_CONFLICTS {
            let mut call = layout.call(&store.calendar);
            let (registry, seconds, length, records): (String, i64, usize, Vec<Vec<u8>>) =
                store.keyspace.run(&HEAD, call.key(store.keyspace.key(keys::JOURNAL))).await?;
            if records.is_empty() {
                return Ok(true);
            }
            let slices = self.apply(store, layout, (&registry, store.earlier_now(seconds)), &records).await?;
            left = slices.map(|slices| left.unwrap_or(length).saturating_sub(records.len()) + slices);
            conflicts += u32::from(slices.is_none());
        }
        Ok(false)
    }

    /// Returns the number of slices that it left in the records' place; `None` after a conflict.
    async fn apply(
        &self,
        store: &PeriodStore,
        layout: &Layout,
        (registry, now): (&str, Moment),
        records: &[Vec<u8>],
    ) -> StoreResult<Option<usize>> {
        let mut delta = Delta::new(layout.retention.days.contains_key(&Unit::Hour));
        records.iter().try_for_each(|record| delta.add_record(record))?;
        let (mut sums, labels) = (delta.sums(), delta.labels());
        sums.sort_unstable();

        let born = births(store, layout, &sums).await?;
        let windows = Registry::parse(registry, layout, now).0;
        let mut plan = Plan { store, layout, windows: &windows, born, now, periods: BTreeMap::new(), cost: 0 };
        // A slice was cut by a guess, and is not worth cutting again for a little.
        let max_cost = if records.iter().all(|record| journal::is_slice(record)) { MAX_COST * 3 / 2 } else { MAX_COST };
        let taken = plan.fill(&sums, max_cost);
        let (labels, later_labels) = labels.split_at(labels.len().min(max_cost.saturating_sub(plan.cost) / 2));
        let slices = slices(&sums[taken..], later_labels, taken);

        let (mut call, keyspace) = (layout.call(&store.calendar), &store.keyspace);
        call.key(keyspace.key(keys::JOURNAL)).key(keyspace.key(keys::LABELS));
        call.arg(registry).arg(records.len());
        call.arg(&records[0][..TOKEN_BYTES]).arg(&records[records.len() - 1][..TOKEN_BYTES]);
        call.arg(slices.len()).arg(Vec::from_iter(slices.iter().rev()));
        call.arg(layout.generation).arg(unique_token()).arg(self.max_segments).arg(labels.len()).arg(labels);
        plan.write(self, &mut call);
        let (reply, filled): (String, Vec<String>) = keyspace.run(&APPLY, &call).await?;
        for period in filled {
            let name = &store.name;
            tracing::warn!("{name}: {period} has reached max_segments, so its further segments count only overall");
        }
        Ok((reply == "applied").then_some(slices.len()))
    }
}

/// A period's generation never changes under one layout, so it may be read ahead of the script.
async fn births(store: &PeriodStore, layout: &Layout, sums: &Sums<'_>) -> StoreResult<BTreeMap<Period, u16>> {
    let earlier =
        sums.iter().filter_map(|(key, _)| SumKey::parse(key)).filter(|key| key.generation < layout.generation);
    let periods = Vec::from_iter(earlier.flat_map(|key| periods_of(&key, layout)).collect::<BTreeSet<Period>>());
    let mut born = BTreeMap::new();
    for periods in periods.chunks(2000) {
        let names: Vec<String> = periods.iter().map(Period::to_string).collect();
        let infos: Vec<Option<String>> =
            store.keyspace.redis.run(redis::cmd("HMGET").arg(store.keyspace.key("periods")).arg(names)).await?;
        born.extend(periods.iter().zip(infos).filter_map(|(period, info)| Some((*period, PeriodInfo(&info?).born()))));
    }
    Ok(born)
}
