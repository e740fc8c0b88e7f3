//! The one mechanism: fold a batch of events, then commit it together with its checkpoints, and only
//! if those are still the expected ones.

use async_trait::async_trait;
use chrono::NaiveDate;
use serde::Serialize;
use serde_json::value::RawValue;

use super::{Conflicts, Place};
use crate::calendar::Moment;
use crate::decode::{Fields, Share};
use crate::stores::StoreResult;
use crate::stores::checkpoint::{Checkpoints, Commit, CompareAndSet};

/// How a well-formed event ends. A record of several events ends as the greatest of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Ignored,
    Expired,
    /// With when it counts, if it counts in a period.
    Applied(Option<When>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct When {
    pub time: Moment,
    pub day: NaiveDate,
}

/// How a record ends in one projection.
#[derive(Clone)]
pub enum Verdict {
    Taken(Outcome),
    Rejected(String),
    /// Another projection answers for it.
    Nothing,
}

impl Verdict {
    #[inline]
    pub fn of<'a>(
        share: Share<impl Iterator<Item = Fields<'a>>>,
        mut fold: impl FnMut(Fields<'a>) -> Result<Outcome, String>,
    ) -> Self {
        match share {
            Share::Events(mut events) => events
                .try_fold(Outcome::Ignored, |outcome, event| Ok(outcome.max(fold(event)?)))
                .map_or_else(Self::Rejected, Self::Taken),
            Share::Ignored => Self::Taken(Outcome::Ignored),
            Share::Rejected(why) => Self::Rejected(why),
            Share::Nothing => Self::Nothing,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Counts {
    pub applied: u64,
    pub ignored: u64,
    pub expired: u64,
    pub rejected: u64,
}

impl Counts {
    pub fn add(&mut self, verdict: &Verdict) {
        match verdict {
            Verdict::Taken(Outcome::Applied(_)) => self.applied += 1,
            Verdict::Taken(Outcome::Ignored) => self.ignored += 1,
            Verdict::Taken(Outcome::Expired) => self.expired += 1,
            Verdict::Rejected(_) => self.rejected += 1,
            Verdict::Nothing => {}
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

/// The figures that a dry run would have stored, as the projection chooses to show them.
pub struct DryRunReport {
    pub json: Box<RawValue>,
    /// Of the table for people.
    pub header: &'static [&'static str],
    pub rows: Vec<Vec<String>>,
}

#[async_trait]
pub trait Projection: Send {
    /// Readies the store, which may mean a migration, and drops the batch. It comes before the first
    /// commit, and after a conflict.
    async fn open(&mut self) -> StoreResult<()>;

    /// Adds an event to the batch, or says why it is rejected and adds nothing.
    fn fold(&mut self, event: Fields<'_>, place: Place) -> Result<Outcome, String>;

    /// Adds what a rejected event does all the same; see [`Decoder::salvageable`](crate::decode::Decoder::salvageable).
    fn salvage(&mut self, _event: Fields<'_>) {}

    /// The batch is as large as one commit should be.
    fn is_full(&self) -> bool;

    /// Drops the batch.
    fn clear(&mut self);

    async fn checkpoints(&mut self) -> StoreResult<Checkpoints>;

    /// Writes the batch and makes the moves, or does neither. Only `Done` clears the batch.
    async fn commit(&mut self, updates: &[CompareAndSet]) -> StoreResult<Commit>;

    /// No further record is ready, so nothing is gained by putting work off.
    fn has_caught_up(&mut self) {}

    /// Work that no batch waits for; called about four times a second.
    async fn tick(&mut self) -> StoreResult<()> {
        Ok(())
    }

    /// Does now what `tick` would do in time.
    async fn finish(&mut self) -> StoreResult<()> {
        Ok(())
    }

    /// Notes that records up to that time may be missing.
    async fn mark_gap(&mut self, _until: Moment) -> StoreResult<()> {
        Ok(())
    }

    /// In a dry run, takes the place of `commit`.
    fn commit_dry_run(&mut self) -> StoreResult<()> {
        self.clear();
        Ok(())
    }

    /// After `finish`: the conflicts that this projection's own records have brought.
    async fn conflicts(&mut self) -> StoreResult<Conflicts> {
        Ok(Conflicts::default())
    }

    /// What `commit_dry_run` has gathered, if this projection has anything to show.
    fn dry_run_report(&self) -> Option<DryRunReport> {
        None
    }
}
