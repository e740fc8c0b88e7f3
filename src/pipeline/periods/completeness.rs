//! What makes a keyspace's periods incomplete, or complete again.

use chrono::NaiveDate;

use super::complete_since::CompleteSince;
use super::store::retry_while_busy;
use super::{Overlaps, PeriodStore};
use crate::calendar::Moment;
use crate::stores::StoreResult;

impl PeriodStore {
    /// Notes that events up to `until` may be missing.
    pub async fn mark_gap(&self, until: Moment) -> StoreResult<()> {
        self.change_complete_since(|complete_since| complete_since.lose_until(until)).await
    }

    /// Notes that a file has supplied all events from `day` on.
    pub async fn mark_backfilled(&self, day: NaiveDate) -> StoreResult<()> {
        self.change_complete_since(|complete_since| complete_since.reach_back(day, &self.calendar)).await
    }

    /// Notes that events of these times may count twice.
    pub async fn mark_overlaps(&self, overlaps: &Overlaps) -> StoreResult<()> {
        let widen = |complete_since: &mut CompleteSince| {
            for (file, span) in overlaps {
                let known_span = complete_since.overlaps.get(file).copied();
                complete_since.overlaps.insert(file.clone(), span.joined(known_span));
            }
        };
        self.change_complete_since(widen).await
    }

    /// Forgets the overlaps of files whose records were said to differ from Kafka's records.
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

            let update = meta.update_complete_since(&complete_since);
            let is_done = self.set_meta(layout.call(&self.calendar), &[update]).await?;
            Ok(is_done.then_some(()))
        };
        retry_while_busy(attempt).await
    }
}
