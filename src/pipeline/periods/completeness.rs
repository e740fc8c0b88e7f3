//! What makes a keyspace's periods incomplete, or complete again.

use chrono::NaiveDate;

use super::kept::Kept;
use super::store::persist;
use super::{Overlaps, PeriodStore};
use crate::calendar::Moment;
use crate::stores::StoreResult;

impl PeriodStore {
    /// Notes that events up to that time may be missing.
    pub async fn mark_gap(&self, until: Moment) -> StoreResult<()> {
        self.change_kept(|kept| kept.lose_until(until)).await
    }

    /// Notes that a file has supplied all events from that day on.
    pub async fn mark_backfilled(&self, day: NaiveDate) -> StoreResult<()> {
        self.change_kept(|kept| kept.reach_back(day, &self.calendar)).await
    }

    /// Notes that events of these times may count twice.
    pub async fn mark_overlaps(&self, overlaps: &Overlaps) -> StoreResult<()> {
        let widen = |kept: &mut Kept| {
            for (file, span) in overlaps {
                kept.overlaps.insert(file.clone(), span.joined(kept.overlaps.get(file).copied()));
            }
        };
        self.change_kept(widen).await
    }

    /// For files whose records were said to differ from Kafka's.
    pub async fn clear_overlaps(&self, files: &[String]) -> StoreResult<()> {
        self.change_kept(|kept| kept.overlaps.retain(|file, _| !files.contains(file))).await
    }

    async fn change_kept(&self, change: impl Fn(&mut Kept) + Sync) -> StoreResult<()> {
        let attempt = || async {
            let layout = self.open().await?;
            let meta = self.meta().await?;
            let mut kept = meta.kept();
            change(&mut kept);
            Ok(self.set_meta(layout.call(&self.calendar), &[meta.move_kept(&kept)]).await?.then_some(()))
        };
        persist(attempt).await
    }
}
