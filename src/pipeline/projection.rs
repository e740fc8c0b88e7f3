//! A projection folds events into a batch, and then commits the batch together with its checkpoints. The commit is
//! refused unless the stored checkpoints are still the expected ones.

use async_trait::async_trait;
use chrono::NaiveDate;
use serde::Serialize;
use serde_json::value::RawValue;

use super::{Conflicts, Place};
use crate::calendar::Moment;
use crate::decode::{Fields, Share};
use crate::stores::StoreResult;
use crate::stores::checkpoint::{Checkpoints, Commit, CompareAndSet};

/// How a well-formed event ends. A record of several events ends with the greatest of their outcomes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Ignored,
    Expired,
    /// Has the event's time and day, if the event counts in a period.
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
    /// Another projection is responsible for the record.
    Nothing,
}

impl Verdict {
    /// Folds a record's events, and stops at the first event that is rejected.
    #[inline]
    pub fn of<'a>(
        share: Share<impl Iterator<Item = Fields<'a>>>,
        mut fold: impl FnMut(Fields<'a>) -> Result<Outcome, String>,
    ) -> Self {
        match share {
            Share::Events(mut events) => {
                let folded: Result<Outcome, String> =
                    events.try_fold(Outcome::Ignored, |greatest, event| Ok(greatest.max(fold(event)?)));
                match folded {
                    Ok(outcome) => Self::Taken(outcome),
                    Err(why) => Self::Rejected(why),
                }
            }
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
    /// The header of the table that the terminal shows.
    pub header: &'static [&'static str],
    pub rows: Vec<Vec<String>>,
}

/// A pipeline's writer. It is `boards::Writer` for a ranking, `latency::Writer` for response times, `TableWriter` for
/// tallyd's own tables, and `TopicEvictions` in external mode. `Pipeline::projection` makes one.
#[async_trait]
pub trait Projection: Send {
    /// Readies the store, which may mean a migration, and drops the batch. This is called before the first
    /// commit, and after a conflict.
    async fn open(&mut self) -> StoreResult<()>;

    /// Adds an event to the batch, or says why the event is rejected and adds nothing.
    fn fold(&mut self, event: Fields<'_>, place: Place) -> Result<Outcome, String>;

    /// Adds the effects that an event has even though it is rejected.
    /// See [`Decoder::salvageable`](crate::decode::Decoder::salvageable).
    fn salvage(&mut self, _event: Fields<'_>) {}

    /// Whether the batch is as large as one commit should be.
    fn is_full(&self) -> bool;

    /// Drops the batch.
    fn clear(&mut self);

    async fn checkpoints(&mut self) -> StoreResult<Checkpoints>;

    /// Writes the batch and applies the updates, or does neither. Only `Done` clears the batch.
    async fn commit(&mut self, updates: &[CompareAndSet]) -> StoreResult<Commit>;

    /// Tells the projection that no further record is ready, so nothing is gained by putting work off.
    fn has_caught_up(&mut self) {}

    /// Does work that no batch waits for. This is called about four times a second.
    async fn tick(&mut self) -> StoreResult<()> {
        Ok(())
    }

    /// Does now what `tick` would do in time.
    async fn finish(&mut self) -> StoreResult<()> {
        Ok(())
    }

    /// Notes that records up to the given time may be missing.
    async fn mark_gap(&mut self, _until: Moment) -> StoreResult<()> {
        Ok(())
    }

    /// In a dry run, takes the place of `commit`.
    fn commit_dry_run(&mut self) -> StoreResult<()> {
        self.clear();
        Ok(())
    }

    /// The conflicts that this projection's own records have caused. Call `finish` first.
    async fn conflicts(&mut self) -> StoreResult<Conflicts> {
        Ok(Conflicts::default())
    }

    /// What `commit_dry_run` has gathered, if this projection has anything to show.
    fn dry_run_report(&self) -> Option<DryRunReport> {
        None
    }
}
