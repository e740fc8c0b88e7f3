//! What differs between a pass of sums and a pass of tallies.

use async_trait::async_trait;

use super::steps::{BoardChanges, Netting, OpenPeriod, Step};
use crate::boards::lease::Lease;
use crate::stores::StoreResult;
use crate::stores::redis::{Call, Script};

/// One board in one step.
pub struct BoardInStep<'a, A> {
    pub lease: &'a Lease<'a>,
    pub open: &'a OpenPeriod<'a>,
    pub board: &'a BoardChanges<'a, A>,
    pub segment: String,
    /// The board's key, without its prefix.
    pub name: String,
}

impl<'a, A> BoardInStep<'a, A> {
    pub fn all(lease: &'a Lease<'a>, step: &'a Step<'a, A>) -> Vec<Self> {
        let mut boards = Vec::new();
        for period in &step.periods {
            for board in &period.boards {
                let segment = String::from_utf8_lossy(board.segment).into_owned();
                let name = lease.engine.board(period.open.period, &segment);
                boards.push(Self { lease, open: &period.open, board, segment, name });
            }
        }
        boards
    }
}

#[async_trait]
pub trait Updater: Netting {
    /// What is worked out for a board before the step's call is made.
    type Plan<'a>: Send;

    /// How many steps are under way at once. A plan's reads wait behind the call that Redis is running.
    const STEPS_AT_ONCE: usize;

    /// Ends with `apply.lua`.
    fn script(&self) -> &'static Script;

    /// Returns a plan for each board.
    async fn plan<'a>(&self, boards: &'a [BoardInStep<'a, Self::Amount>]) -> StoreResult<Vec<Self::Plan<'a>>>;

    /// Adds the keys and arguments that the script's `read_changes` reads.
    fn add_to_call(&self, call: &mut Call, board: &BoardInStep<'_, Self::Amount>, plan: Self::Plan<'_>);
}
