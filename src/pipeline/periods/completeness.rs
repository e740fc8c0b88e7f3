//! What makes a keyspace's periods incomplete, or complete again.

use chrono::NaiveDate;

use super::complete_since::CompleteSince;
use super::store::persist;
use super::{Overlaps, PeriodStore};
use crate::calendar::Moment;
use crate::stores::StoreResult;

impl PeriodStore {
    /// Notes that events up to that time may be missing.
    pub async fn mark_gap(&self, until: Moment) -> StoreResult<()> {
        self.change_complete_since(|complete_since| complete_since.lose_until(until)).await
    }

    /// Notes that a file has supplied all events from that day on.
    pub async fn mark_backfilled(&self, day: NaiveDate) -> StoreResult<()> {
        self.change_complete_since(|complete_since| complete_since.reach_back(day, &self.calendar)).await
    }

    /// Notes that events of these times may count twice.
    pub async fn mark_overlaps(&self, overlaps: &Overlaps) -> StoreResult<()> {
        let widen = |complete_since: &mut CompleteSince| {
            for (file, span) in overlaps {
                complete_since.overlaps.insert(file.clone(), span.joined(complete_since.overlaps.get(file).copied()));
            }
        };
        self.change_complete_since(widen).await
    }

    /// For files whose records were said to differ from Kafka's.
    pub async fn clear_overlaps(&self, files: &[String]) -> StoreResult<()> {
        self.change_complete_since(|complete_since| complete_since.overlaps.retain(|file, _| !files.contains(file)))
            .await
    }

    async fn change_complete_since(&self, change: impl Fn(&mut CompleteSince) + Sync) -> StoreResult<()> {
        let attempt = || async {
            let layout = self.open().await?;
            let meta = self.meta().await?;
            let mut complete_since = meta.complete_since();
            change(&mut complete_since);
            Ok(self
                .set_meta(layout.call(&self.calendar), &[meta.update_complete_since(&complete_since)])
                .await?
                .then_some(()))
        };
        persist(attempt).await
    }
}
