//! A pass of a ranking that is a plain sum. `sums.lua` adds the sums to the boards and to the windows' boards.

use std::sync::LazyLock;

use async_trait::async_trait;

use super::steps::{Changes, Netting, RelatedWindow};
use super::updater::{BoardInStep, Updater};
use crate::boards::script::{MAX_SCORE, script};
use crate::boards::{change_log, keys};
use crate::calendar::Period;
use crate::stores::StoreResult;
use crate::stores::redis::{Call, Script};

static APPLY: LazyLock<Script> =
    LazyLock::new(|| script("", &[change_log::LUA, include_str!("sums.lua"), include_str!("apply.lua")].concat()));

pub struct Sums;

impl Netting for Sums {
    type Amount = i128;

    #[inline]
    fn add(&self, amount: &mut i128, other: &i128) {
        *amount = amount.saturating_add(*other);
    }

    fn arrange<'a>(&self, _: Period, mut changes: Changes<'a, i128>) -> Changes<'a, i128> {
        changes.retain(|change| change.amount != 0);
        // Redis finds a score's place fastest if the score lies just below the previous score.
        changes.sort_by_key(|change| change.amount);
        changes
    }

    fn cost(_: &i128) -> usize {
        1
    }

    fn total(amount: &i128) -> i128 {
        *amount
    }
}

#[async_trait]
impl Updater for Sums {
    type Plan<'a> = ();

    const STEPS_AT_ONCE: usize = 2;

    fn script(&self) -> &'static Script {
        &APPLY
    }

    async fn plan<'a>(&self, boards: &'a [BoardInStep<'a, i128>]) -> StoreResult<Vec<()>> {
        Ok(vec![(); boards.len()])
    }

    fn add_to_call(&self, call: &mut Call, board: &BoardInStep<'_, i128>, (): ()) {
        let keyspace = &board.lease.store.keyspace;
        for RelatedWindow { window, .. } in &board.open.windows {
            call.key(keyspace.key(keys::window_board(&window.token, &board.segment)));
            call.key(keyspace.key(keys::window_dirty(&window.token, &board.segment)));
        }

        let sums = &board.board.changes;
        let are_exact = sums.iter().all(|sum| sum.amount.unsigned_abs() < MAX_SCORE.unsigned_abs());
        call.arg(are_exact).arg(sums.len());
        for sum in sums.iter().rev() {
            call.arg(sum.amount).arg(sum.item);
        }
    }
}
