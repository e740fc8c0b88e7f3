//! Reads for a process that keeps a copy of a board. They are plain commands of about a thousand items each.

use super::change_log::{LogFollower, LogPage};
use super::entry::{damaged, take};
use super::reader::Reader;
use super::segment_lists::board_sizes;
use super::{cells, keys, label};
use crate::stores::StoreResult;

impl Reader {
    pub async fn follow(&self, follower: &mut LogFollower) -> StoreResult<LogPage> {
        follower.next_page(&self.engine, &self.keyspace).await
    }

    pub async fn sizes(&self, boards: Vec<String>) -> StoreResult<Vec<u64>> {
        board_sizes(&self.keyspace, boards).await
    }

    /// Some of a board's items with their scores, and the cursor of the next page. A scan misses no item that keeps its
    /// score meanwhile.
    pub async fn scan(&self, board: &str, cursor: u64) -> StoreResult<(u64, Vec<(String, f64)>)> {
        self.keyspace.scan_page("ZSCAN", board, cursor).await
    }

    pub async fn scores(&self, board: &str, items: &[String]) -> StoreResult<Vec<Option<f64>>> {
        self.keyspace.redis.run(redis::cmd("ZMSCORE").arg(self.keyspace.key(board)).arg(items)).await
    }

    /// Under `ties = "first"`, equal scores are in the bytewise order of their arrivals, each followed by its item.
    pub async fn arrivals(&self, board: &str, items: &[String]) -> StoreResult<Vec<Box<[u8]>>> {
        let items: Vec<&[u8]> = items.iter().map(String::as_bytes).collect();
        let mut arrivals = Vec::with_capacity(items.len());
        for cell in cells::read_stored(&self.keyspace, board, &items).await? {
            let arrival: &[u8] = if cell.is_empty() { &[] } else { take(&mut cell.as_slice()).ok_or_else(damaged)? };
            arrivals.push(arrival.into());
        }
        Ok(arrivals)
    }

    pub fn has_labels(&self) -> bool {
        self.engine.rules.label_source().is_some()
    }

    pub async fn labels(&self, items: &[String]) -> StoreResult<Vec<Option<String>>> {
        let stored: Vec<Vec<u8>> =
            self.keyspace.redis.run(redis::cmd("HMGET").arg(self.keyspace.key(keys::LABELS)).arg(items)).await?;
        let source = self.engine.rules.label_source();
        Ok(stored.iter().map(|stored| label::text_under(stored, source)).collect())
    }
}
