//! A board with only its listed accommodations. The filtered board is computed once for each version of the board and
//! of the directory. Every limit, offset, region and standing is cut from that copy.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use indexmap::IndexMap;

use super::directory::{Directory, Listing};
use crate::cache::Cache;
use crate::stores::redis::Keyspace;
use crate::stores::{StoreError, StoreResult};

/// How many ranked accommodations are looked at.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Depth {
    /// Enough for most answers.
    Top = 500,
    Whole = 200_000,
}

const PAGE: usize = 2000;
/// A board that keeps changing is read again no sooner than this.
const GOOD_FOR: Duration = Duration::from_millis(200);

/// Which store failed decides the answer.
pub enum Failure {
    Redis(StoreError),
    Database,
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self::Redis(error)
    }
}

pub struct Listed {
    pub version: String,
    began: Instant,
    /// Listed or not, the best first.
    scores: IndexMap<String, u64, foldhash::fast::RandomState>,
    /// The indexes in `scores` of the listed accommodations: all of them, and by region.
    everywhere: Vec<u32>,
    by_region: HashMap<Arc<str>, Vec<u32>>,
    /// Whether the board goes on below `scores`.
    pub is_cut: bool,
}

impl Listed {
    fn places(&self, region: Option<&str>) -> &[u32] {
        region.map_or(&self.everywhere, |region| self.by_region.get(region).map_or(&[], Vec::as_slice))
    }

    pub fn total(&self, region: Option<&str>) -> usize {
        self.places(region).len()
    }

    pub fn score(&self, id: &str) -> Option<u64> {
        self.scores.get(id).copied()
    }

    /// Counts from 1, among the listed accommodations.
    pub fn rank(&self, id: &str, region: Option<&str>) -> Option<usize> {
        self.places(region).binary_search(&(self.scores.get_index_of(id)? as u32)).ok().map(|index| index + 1)
    }

    /// The page's ids, and how many unlisted accommodations rank above the last id. If the page is short, all unlisted
    /// accommodations are counted.
    pub fn page(&self, region: Option<&str>, offset: usize, limit: usize) -> (Vec<&str>, usize) {
        let places = self.places(region).get(offset..).unwrap_or_default();
        let reach = places.get(limit - 1).map_or(self.scores.len(), |last| *last as usize + 1);
        let ids =
            places.iter().take(limit).filter_map(|index| Some(self.scores.get_index(*index as usize)?.0.as_str()));
        (ids.collect(), reach - self.everywhere.partition_point(|index| (*index as usize) < reach))
    }
}

pub struct ListedBoards {
    keyspace: Keyspace,
    kept: Cache<(String, Depth), Arc<Listed>>,
    /// One board of each depth is read at a time, however many ask.
    reading: [tokio::sync::Mutex<()>; 2],
}

impl ListedBoards {
    pub fn new(keyspace: Keyspace, ttl: Duration) -> Self {
        let kept =
            Cache::new(96 << 20, Some(ttl.max(GOOD_FOR)), |listed: &Arc<Listed>| 1024 + 100 * listed.scores.len());
        Self { keyspace, kept, reading: Default::default() }
    }

    /// `version` is that of the board and the directory, as read a moment ago.
    pub async fn get(
        &self,
        board: &str,
        version: &str,
        depth: Depth,
        directory: &Directory,
    ) -> Result<Arc<Listed>, Failure> {
        let key = (board.to_owned(), depth);
        let asked = Instant::now();
        let good =
            async || self.kept.get(&key).await.filter(|kept| kept.version == version || kept.began + GOOD_FOR > asked);
        if let Some(listed) = good().await {
            return Ok(listed);
        }
        let _turn = self.reading[usize::from(depth == Depth::Whole)].lock().await;
        if let Some(listed) = good().await {
            return Ok(listed);
        }
        let began = Instant::now();
        let (ranked, is_cut) = self.read(board, depth as usize).await?;
        let ids: Vec<&str> = ranked.iter().map(|(id, _)| id.as_str()).collect();
        let mut everywhere = Vec::new();
        let mut by_region = HashMap::<Arc<str>, Vec<u32>>::new();
        for (index, listing) in (0..).zip(directory.listings(&ids).await.or(Err(Failure::Database))?) {
            if let Listing::Listed(region) = listing {
                everywhere.push(index);
                if let Some(region) = region {
                    by_region.entry(region).or_default().push(index);
                }
            }
        }
        let scores = ranked.into_iter().collect();
        let listed = Arc::new(Listed { version: version.into(), began, scores, everywhere, by_region, is_cut });
        self.kept.insert(key.clone(), listed.clone()).await;
        Ok(listed)
    }

    /// The best `depth` in order, and whether there are more.
    async fn read(&self, board: &str, depth: usize) -> StoreResult<(Vec<(String, u64)>, bool)> {
        let redis = &self.keyspace.redis;
        let key = self.keyspace.key(board);
        let size: usize = redis.run(redis::cmd("ZCARD").arg(&key)).await?;
        let mut scores: HashMap<String, i64> = HashMap::new();
        if (PAGE..=depth).contains(&size) {
            // Unlike pages by rank, a scan misses no id that moves meanwhile.
            scores = self.keyspace.scan("ZSCAN", board).await?;
        } else {
            for first in (0..depth.min(size.max(1))).step_by(PAGE) {
                let last = depth.min(first + PAGE) - 1;
                let page: Vec<(String, i64)> =
                    redis.run(redis::cmd("ZRANGE").arg(&key).arg(first).arg(last).arg("REV").arg("WITHSCORES")).await?;
                scores.extend(page);
            }
        }
        let mut ranked: Vec<(String, u64)> =
            scores.into_iter().filter(|(_, score)| *score > 0).map(|(id, score)| (id, score as u64)).collect();
        ranked.sort_unstable_by(|a, b| Reverse((a.1, &a.0)).cmp(&Reverse((b.1, &b.0))));
        Ok((ranked, size > depth))
    }

    /// Whether the board has any of `ids`.
    pub async fn has_any(&self, board: &str, ids: &[&str]) -> StoreResult<bool> {
        let scores: Vec<Option<f64>> =
            self.keyspace.redis.run(redis::cmd("ZMSCORE").arg(self.keyspace.key(board)).arg(ids)).await?;
        Ok(scores.iter().any(Option::is_some))
    }
}
