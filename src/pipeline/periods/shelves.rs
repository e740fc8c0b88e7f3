//! In Redis each shelf is a hash, which lasts as long as the keys that periods share.

use async_trait::async_trait;

use super::{Coverage, PeriodStore, Retention};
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
        // Redis starts and ends a scan with the cursor 0.
        let cursor: u64 = cursor.parse().unwrap_or(0);
        let (next_cursor, entries) = self.keyspace.scan_page("HSCAN", shelf.name(), cursor).await?;
        let next = if next_cursor == 0 { None } else { Some(next_cursor.to_string()) };
        Ok(ShelfPage { entries, next })
    }
}

impl PeriodStore {
    /// The files that the store was fed, except files whose figures have all expired.
    pub async fn fed_files(&self) -> StoreResult<FedFiles> {
        // Unlike `peek`, this works under another time zone. The advice for a change of zone needs the files too.
        let layout = Coverage::read(&self.keyspace).await?.layout;
        let retention = layout.map_or(self.retention.clone(), |layout| layout.retention);
        Ok(FedFiles::read(self).await?.since(self.horizon(&retention)))
    }

    /// The time before which all figures have expired.
    pub fn horizon(&self, retention: &Retention) -> Moment {
        self.calendar.start_of(retention.horizon(self.calendar.today()), 0)
    }
}
