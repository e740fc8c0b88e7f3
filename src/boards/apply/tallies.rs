//! A pass of a ranking whose scores come from tallies. A step reads its items' cells, works out their new tallies and
//! scores, and has `tallies.lua` write both. No other process can have changed the cells if the step is accepted.

use std::sync::LazyLock;

use async_trait::async_trait;

use super::steps::{Changes, ItemChange, Netting, RelatedWindow};
use super::updater::{BoardInStep, Updater};
use crate::boards::board_writes::{self, BoardWrites};
use crate::boards::scores::{Scorer, Tally};
use crate::boards::script::script;
use crate::boards::spilled::{SpilledMarks, SpillingItem};
use crate::boards::window::DIRTY_LUA;
use crate::boards::{cells, change_log, keys};
use crate::calendar::Period;
use crate::stores::StoreResult;
use crate::stores::redis::{Call, Script, a_few_at_once};

static APPLY: LazyLock<Script> = LazyLock::new(|| {
    script(
        "",
        &[board_writes::LUA, change_log::LUA, DIRTY_LUA, include_str!("tallies.lua"), include_str!("apply.lua")]
            .concat(),
    )
});

/// An item's change is cut into changes with this many lines, so that one item cannot make a step long.
const MAX_LINES_IN_CHANGE: usize = 200;

pub struct Tallies {
    pub scorer: Scorer,
}

impl Netting for Tallies {
    type Amount = Tally;

    #[inline]
    fn add(&self, tally: &mut Tally, other: &Tally) {
        self.scorer.add(tally, other);
    }

    fn arrange<'a>(&self, period: Period, mut changes: Changes<'a, Tally>) -> Changes<'a, Tally> {
        let mut pieces = Vec::new();
        changes.retain_mut(|ItemChange { item, amount: tally }| {
            self.scorer.confine(tally, period);
            let is_long = self.scorer.scoring.keeps_every_line() && tally.marks.len() > MAX_LINES_IN_CHANGE;
            if is_long {
                cut_up(item, tally, &mut pieces);
            }
            !is_long && !tally.is_empty()
        });

        // A change mostly brings its item's new score, and Redis writes scores fastest from the greatest down.
        changes
            .sort_by_cached_key(|change| self.scorer.listing(&change.amount).map_or(0, |listing| listing.units as i64));
        changes.append(&mut pieces);
        changes
    }

    fn cost(tally: &Tally) -> usize {
        1 + tally.marks.len().max(1)
    }

    fn total(tally: &Tally) -> i128 {
        tally.count.into()
    }
}

/// Appends the pieces of a long change, the first piece last. The gains come first, so that the item stays listed.
fn cut_up<'a>(item: &'a [u8], tally: &mut Tally, pieces: &mut Changes<'a, Tally>) {
    tally.marks.sort_by_key(|mark| mark.count < 0);
    for marks in tally.marks.chunks(MAX_LINES_IN_CHANGE).rev() {
        let count = marks.iter().map(|mark| mark.count).sum();
        pieces.push(ItemChange { item, amount: Tally { count, sum: 0, marks: marks.into() } });
    }
}

impl Tallies {
    async fn plan_board<'a>(&self, board: &'a BoardInStep<'a, Tally>) -> StoreResult<BoardWrites<'a>> {
        let keyspace = &board.lease.store.keyspace;
        let by_item: Vec<&[ItemChange<'a, Tally>]> =
            board.board.changes.chunk_by(|left, right| left.item == right.item).collect();
        let items: Vec<&[u8]> = by_item.iter().map(|changes| changes[0].item).collect();
        let old_cells = cells::read(keyspace, &self.scorer, &board.name, &items).await?;

        let mut writes = BoardWrites::of_period(self.scorer, &board.name);
        let mut spilling = Vec::new();
        for (changes, old) in by_item.into_iter().zip(old_cells) {
            let item = changes[0].item;
            let mut change = changes[0].amount.clone();
            for further in &changes[1..] {
                change.add(&further.amount);
            }
            change.net();

            let mut new = old.clone();
            let spill = new.add(&self.scorer, change);
            if !spill.is_empty() || new.needs_refill() {
                spilling.push(SpillingItem { item, old, new, spill });
            } else if new != old {
                writes.replace(item, &old, &new, &[]);
            }
        }

        let page_changes = SpilledMarks { keyspace, board: &board.name }.change(&mut spilling).await?;
        for (SpillingItem { item, old, new, .. }, pages) in spilling.into_iter().zip(page_changes) {
            writes.change_pages(item, &pages);
            writes.replace(item, &old, &new, &[]);
        }
        Ok(writes)
    }
}

#[async_trait]
impl Updater for Tallies {
    type Plan<'a> = BoardWrites<'a>;

    const STEPS_AT_ONCE: usize = 6;

    fn script(&self) -> &'static Script {
        &APPLY
    }

    async fn plan<'a>(&self, boards: &'a [BoardInStep<'a, Tally>]) -> StoreResult<Vec<BoardWrites<'a>>> {
        let mut planning = Vec::with_capacity(boards.len());
        for board in boards {
            planning.push(self.plan_board(board));
        }
        a_few_at_once(planning).await
    }

    fn add_to_call(&self, call: &mut Call, board: &BoardInStep<'_, Tally>, writes: BoardWrites<'_>) {
        let keyspace = &board.lease.store.keyspace;
        for RelatedWindow { window, .. } in &board.open.windows {
            call.key(keyspace.key(keys::window_dirty(&window.token, &board.segment)));
        }

        let dirty_items: &[&[u8]] = if board.open.windows.is_empty() { &[] } else { &writes.changed_items };
        call.arg(writes.capped_item.unwrap_or_default()).arg(dirty_items.len());
        for item in dirty_items {
            call.arg(item);
        }
        writes.add_to_call(call, keyspace);
    }
}
