//! The one mechanism: fold a batch of events, then commit it together with its checkpoints, and only
//! if those are still the expected ones. The worker, `replay` and `--rebuild` all drive this trait.

mod eviction;
mod redis_staging;
mod sql_staging;
mod tables;

use async_trait::async_trait;
pub use eviction::{Evictor, Invalidator, TopicEvictions};
pub use redis_staging::{Periods, RedisStaging};
use serde::Serialize;
pub use sql_staging::SqlStaging;
pub use tables::{Rows, Table, TableSet, Tables, digest};

use crate::calendar::Moment;
use crate::decode::Event;
use crate::stores::StoreResult;
use crate::stores::checkpoint::{Checkpoints, Commit, Move};

/// How a well-formed event ends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Applied,
    Ignored,
    Expired,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Counts {
    pub applied: u64,
    pub ignored: u64,
    pub expired: u64,
    pub rejected: u64,
}

impl Counts {
    pub fn add(&mut self, outcome: Outcome) {
        match outcome {
            Outcome::Applied => self.applied += 1,
            Outcome::Ignored => self.ignored += 1,
            Outcome::Expired => self.expired += 1,
        }
    }

    pub fn by_name(self) -> [(&'static str, u64); 4] {
        [("applied", self.applied), ("ignored", self.ignored), ("expired", self.expired), ("rejected", self.rejected)]
    }
}

impl std::ops::AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.applied += other.applied;
        self.ignored += other.ignored;
        self.expired += other.expired;
        self.rejected += other.rejected;
    }
}

#[async_trait]
pub trait Projection: Send {
    fn fold(&mut self, event: Event<'_>, now: Moment) -> Outcome;

    /// The batch is as large as one commit should be.
    fn is_full(&self) -> bool;

    /// Drops the batch.
    fn clear(&mut self);

    async fn checkpoints(&mut self) -> StoreResult<Checkpoints>;

    /// Writes the batch and makes the moves, or does neither. Only `Done` clears the batch.
    async fn commit(&mut self, moves: &[Move]) -> StoreResult<Commit>;

    /// Work that no batch waits for; called about four times a second.
    async fn tick(&mut self) -> StoreResult<()> {
        Ok(())
    }
}

/// What a rebuild has built, out of readers' sight, and the means to put it in the live data's place.
#[async_trait]
pub trait Staging: Send {
    fn projection(&mut self) -> &mut dyn Projection;

    async fn live_checkpoints(&mut self) -> StoreResult<Checkpoints>;

    /// Holds live commits back for `millis`; 0 lets them go. `false` while another rebuild has the hold,
    /// and for a `renewal` also if it has lapsed, since a replay may have committed unnoticed.
    async fn hold(&mut self, millis: i64, renewal: bool) -> StoreResult<bool>;

    /// Readies the swap, which leaves live data as it is, and says what the swap would change.
    async fn prepare(&mut self) -> StoreResult<Vec<Total>>;

    /// Anything but `Done` if the hold has lapsed or a checkpoint has moved.
    async fn swap(&mut self, moves: &[Move]) -> StoreResult<Commit>;

    async fn discard(&mut self) -> StoreResult<()>;
}

#[derive(Serialize)]
pub struct Total {
    pub of: String,
    pub before: u64,
    pub after: u64,
}
