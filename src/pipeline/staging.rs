//! Staging is the copy of the data that a rebuild fills, out of readers' sight. A swap then makes the copy live.

use std::sync::Arc;

use async_trait::async_trait;
use chrono::NaiveDate;

use super::{Hold, Projection, Shelves};
use crate::calendar::DateRange;
use crate::decode::Amount;
use crate::stores::StoreResult;
use crate::stores::checkpoint::{Checkpoints, Commit, CompareAndSet};

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Live,
    Staged,
}

#[async_trait]
pub trait Staging: Send + Sync {
    /// A projection that writes to staging.
    fn projection(&self) -> Box<dyn Projection>;

    /// The shelves of staging. The swap replaces the live shelves entirely.
    fn shelves(&self) -> Arc<dyn Shelves>;

    /// Whether the settings have changed so that a rebuild of only some days is refused.
    fn needs_everything(&self) -> bool {
        false
    }

    /// The days that the swap replaces: the requested days, widened to whole periods.
    fn range(&self) -> DateRange;

    /// The first day of the range that is within the retention. `None` if there is no earliest day.
    fn first_day(&self) -> Option<NaiveDate> {
        self.range().since
    }

    /// The first day from `day` on at which a rebuild could begin.
    fn next_start(&self, day: NaiveDate) -> Option<NaiveDate> {
        Some(day)
    }

    fn hold(&self) -> Arc<dyn Hold>;

    async fn live_checkpoints(&self) -> StoreResult<Checkpoints>;

    /// Readies the swap, and leaves live data as it is. The call may be repeated.
    async fn prepare(&mut self) -> StoreResult<()>;

    /// The totals within the range, each with the name of what it counts.
    async fn totals(&self, side: Side) -> StoreResult<Vec<(String, Amount)>>;

    /// The swap is refused if the hold has lapsed or a checkpoint has moved. After an error it is not known
    /// whether the swap was made.
    async fn swap(&mut self, updates: &[CompareAndSet]) -> StoreResult<Commit>;

    async fn discard(&mut self) -> StoreResult<()>;
}
