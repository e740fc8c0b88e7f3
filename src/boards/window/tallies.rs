//! Builds and refreshes a window's board from its periods' tallies. A maximum cannot be subtracted, so settlers only
//! note which items have changed, and readers work those items out again.
//!
//! The dirty items are a hash. An item's value has a byte for each period in which the item has changed: the period's
//! age in the window. The item's cell in the window is followed by the tally of the earlier periods, and by the ages of
//! those that have the item. So a change in the last period costs two look-ups however long the window is, and any
//! other change costs a look-up for each period that has the item.
//!
//! `claim.lua` first scans the periods into the dirty items. After that it works in *rounds*: it renames the hash, and
//! hands out its items until none is left. The board holds all changes from before a round once the round has ended.
//! Every write replaces the progress, and expects the progress under which its items were claimed.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use super::registry::{BoardOfWindow, PeriodBoard, READY, StepOutcome};
use crate::boards::board_writes::{self, BoardWrites};
use crate::boards::entry::damaged;
use crate::boards::scores::{Cell, Scorer, Tally};
use crate::boards::script::script;
use crate::boards::{cells, keys};
use crate::calendar::Period;
use crate::stores::StoreResult;
use crate::stores::redis::{Call, Keyspace, Script, a_few_at_once};
use crate::util::unique_token;

static CLAIM: LazyLock<Script> = LazyLock::new(|| script("", &[DIRTY_LUA, include_str!("claim.lua")].concat()));
static REFRESH: LazyLock<Script> =
    LazyLock::new(|| script("", &[board_writes::LUA, include_str!("refresh.lua")].concat()));

/// Gives a script `mark_dirty`.
pub const DIRTY_LUA: &str = include_str!("dirty.lua");

const AGE_OF_LAST_PERIOD: u8 = 0;
const PERIODS_AT_ONCE: usize = 8;

/// An item, and the ages of the periods in which it has changed.
type DirtyItem = (Vec<u8>, Vec<u8>);

/// What an item has in all periods of the window but the last.
#[derive(Default)]
struct Earlier {
    tally: Tally,
    /// The periods that have a cell for the item.
    ages: BTreeSet<u8>,
}

impl Earlier {
    fn parse(mut suffix: &[u8]) -> Option<Self> {
        if suffix.is_empty() {
            return Some(Self::default());
        }
        Some(Self { tally: Tally::take(&mut suffix)?, ages: suffix.iter().copied().collect() })
    }

    fn suffix(&self) -> Vec<u8> {
        let mut suffix = Vec::new();
        if !self.ages.is_empty() {
            self.tally.write(&mut suffix);
            suffix.extend(&self.ages);
        }
        suffix
    }
}

/// An item that is being worked out again.
struct Refreshed<'a> {
    item: &'a [u8],
    old: Cell,
    earlier: Earlier,
    /// The ages of the earlier periods that must be read. Empty if `earlier` is still right.
    ages_to_read: BTreeSet<u8>,
}

#[derive(Default)]
pub struct TallyBuilder {
    /// The last round that this reader has seen. The scan counts as a round.
    round: Option<String>,
    /// Whether that round began after this reader did, and so has every change that the reader must show.
    is_round_fresh: bool,
}

impl TallyBuilder {
    pub async fn step(&mut self, board: &BoardOfWindow<'_>) -> StoreResult<StepOutcome> {
        let scorer = Scorer::new(&board.meta.layout);
        let new_round = unique_token();
        let call = claim_call(board, &scorer, &new_round);
        let (progress, dirty_items): (String, Vec<DirtyItem>) = board.keyspace.run(&CLAIM, &call).await?;

        let words: Vec<&str> = progress.split(' ').collect();
        let round = match words[..] {
            [READY] => return Ok(StepOutcome::Ready),
            ["empty"] => return Ok(StepOutcome::Empty),
            ["round", round, _] => round,
            ["scan"] => {
                *self = Self { round: Some(String::new()), is_round_fresh: false };
                return Ok(StepOutcome::Unfinished);
            }
            _ => return Ok(StepOutcome::Unfinished),
        };

        if self.round.as_deref() != Some(round) {
            if self.is_round_fresh {
                return Ok(StepOutcome::Ready);
            }
            self.is_round_fresh = self.round.is_some() || round == new_round;
            self.round = Some(round.into());
        }

        let name = board.name();
        let writes = work_out(board, scorer, &name, &dirty_items).await?;

        let mut call = call_with_round(board);
        call.arg(&progress).arg(format!("round {round} {}", unique_token())).arg(dirty_items.len());
        for (item, _) in &dirty_items {
            call.arg(item);
        }
        writes.add_to_call(&mut call, board.keyspace);
        let has_round_ended: bool = board.keyspace.run(&REFRESH, &call).await?;
        Ok(if has_round_ended && self.is_round_fresh { StepOutcome::Ready } else { StepOutcome::Unfinished })
    }
}

fn call_with_round(board: &BoardOfWindow<'_>) -> Call {
    let mut call = board.call();
    call.key(board.keyspace.key(keys::window_round(&board.window.token, board.segment)));
    call
}

fn claim_call(board: &BoardOfWindow<'_>, scorer: &Scorer, new_round: &str) -> Call {
    let has_cells = !scorer.is_score_whole_tally();
    let mut call = call_with_round(board);
    call.arg(new_round).arg(if has_cells { "HSCAN" } else { "ZSCAN" });
    let mut ages = Vec::new();
    for PeriodBoard { name, age } in board.period_boards() {
        call.key(board.keyspace.key(if has_cells { keys::tallies(&name) } else { name }));
        ages.push(age);
    }
    call.arg(ages);
    call
}

/// The writes for the dirty items. `name` is the name of the window's board.
async fn work_out<'a>(
    board: &BoardOfWindow<'_>,
    scorer: Scorer,
    name: &'a str,
    dirty_items: &'a [DirtyItem],
) -> StoreResult<BoardWrites<'a>> {
    let items: Vec<&[u8]> = dirty_items.iter().map(|(item, _)| item.as_slice()).collect();
    let stored_cells = cells::read_stored(board.keyspace, name, &items).await?;

    let mut refreshed = Vec::with_capacity(items.len());
    for ((item, changed_ages), stored) in dirty_items.iter().zip(stored_cells) {
        let mut stored = stored.as_slice();
        let old = Cell::take(&mut stored).ok_or_else(damaged)?;
        let mut earlier = Earlier::parse(stored).ok_or_else(damaged)?;

        let mut ages_to_read: BTreeSet<u8> = changed_ages.iter().copied().collect();
        ages_to_read.remove(&AGE_OF_LAST_PERIOD);
        if !ages_to_read.is_empty() {
            ages_to_read.extend(std::mem::take(&mut earlier).ages);
        }
        refreshed.push(Refreshed { item, old, earlier, ages_to_read });
    }

    let first = board.interval.first(&board.meta.calendar);
    let period_boards = board.period_boards();
    for periods in period_boards[1..].chunks(PERIODS_AT_ONCE) {
        add_earlier_periods(board.keyspace, &scorer, first, periods, &mut refreshed).await?;
    }

    let last_cells = cells::read(board.keyspace, &scorer, &period_boards[0].name, &items).await?;
    let mut writes = BoardWrites::of_window(scorer, name);
    for (Refreshed { item, old, earlier, .. }, last) in refreshed.into_iter().zip(last_cells) {
        let suffix = earlier.suffix();
        let mut tally = earlier.tally;
        scorer.add_to_window(&mut tally, last.tally, first);
        writes.replace(item, &old, &Cell::of(tally), &suffix);
    }
    Ok(writes)
}

/// Adds the cells of some periods to the items that need them. The window begins with the period `first`.
async fn add_earlier_periods(
    keyspace: &Keyspace,
    scorer: &Scorer,
    first: Period,
    periods: &[PeriodBoard],
    refreshed: &mut [Refreshed<'_>],
) -> StoreResult<()> {
    let mut reading = Vec::new();
    for period in periods {
        let needing = refreshed.iter().filter(|refreshed| refreshed.ages_to_read.contains(&period.age));
        let items: Vec<&[u8]> = needing.map(|refreshed| refreshed.item).collect();
        reading.push(async move { cells::read(keyspace, scorer, &period.name, &items).await });
    }

    for (period, period_cells) in periods.iter().zip(a_few_at_once(reading).await?) {
        let needing = refreshed.iter_mut().filter(|refreshed| refreshed.ages_to_read.contains(&period.age));
        for (Refreshed { earlier, .. }, cell) in needing.zip(period_cells) {
            if !cell.is_empty() {
                earlier.ages.insert(period.age);
                scorer.add_to_window(&mut earlier.tally, cell.tally, first);
            }
        }
    }
    Ok(())
}
