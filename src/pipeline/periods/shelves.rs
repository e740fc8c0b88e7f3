//! In Redis each shelf is a hash, which lasts as long as the keys that periods share.

use async_trait::async_trait;

use super::{PeriodStore, Retention};
use crate::calendar::Moment;
use crate::pipeline::fed_files::FedFiles;
use crate::pipeline::{ShelfPage, Shelves};
use crate::stores::StoreResult;
use crate::stores::checkpoint::Shelf;

#[async_trait]
impl Shelves for PeriodStore {
    async fn get(&self, shelf: Shelf, name: &str) -> StoreResult<String> {
        let text: Option<String> =
            self.keyspace.redis.run(redis::cmd("HGET").arg(self.keyspace.key(shelf.name())).arg(name)).await?;
        Ok(text.unwrap_or_default())
    }

    async fn page(&self, shelf: Shelf, cursor: &str) -> StoreResult<ShelfPage> {
        let (next, entries) = self.keyspace.scan_page("HSCAN", shelf.name(), cursor.parse().unwrap_or(0)).await?;
        Ok(ShelfPage { entries, next: (next != 0).then(|| next.to_string()) })
    }
}

impl PeriodStore {
    /// Those whose figures are still kept.
    pub async fn fed_files(&self) -> StoreResult<FedFiles> {
        // The advice for a change of zone needs them too.
        let layout = super::Coverage::read(&self.keyspace).await?.layout;
        let retention = layout.map_or(self.retention.clone(), |layout| layout.retention);
        Ok(FedFiles::read(self).await?.since(self.horizon(&retention)))
    }

    /// All figures of an earlier time have expired.
    pub fn horizon(&self, retention: &Retention) -> Moment {
        self.calendar.start_of(retention.horizon(self.calendar.today()), 0)
    }
}
