//! Lists the segments of a period or a window. No command reads more than a page of names.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use super::window::Windows;
use super::{Interval, Span, keys};
use crate::cache::Cache;
use crate::calendar::{Calendar, Period};
use crate::stores::StoreResult;
use crate::stores::redis::{Call, Keyspace, Script};

/// Reads a page of the segments that have a score, or else of those that have none. The segments that have a score sort
/// first. Redis finds a rank in logarithmic time, but walks to a `LIMIT`'s offset.
static NAMES: LazyLock<Script> = LazyLock::new(|| {
    let body = "local name, first, stop = key(), tonumber(arg()), tonumber(arg())
        local with_scores = redis.call('ZCOUNT', name, 0, 0)
        if arg() == '1' then
          stop = math.min(stop, with_scores)
        else
          first, stop = first + with_scores, stop + with_scores
        end
        return first < stop and redis.call('ZRANGE', name, first, stop - 1) or {}";
    Script::new("no-writes", body)
});
static SIZES: LazyLock<Script> = LazyLock::new(|| {
    let body =
        "local sizes = {} while keys_read < #KEYS do sizes[#sizes + 1] = redis.call('ZCARD', key()) end return sizes";
    Script::new("no-writes", body)
});

const NAMES_PER_COMMAND: usize = 1000;
/// How long a reader waits for its turn to list a window.
const TURN_TIMEOUT: Duration = Duration::from_secs(2);

/// A search that takes longer is given up. The boards that it has built stay, so the next search gets further.
const SEARCH_TIMEOUT: Duration = Duration::from_secs(5);

const MAX_CACHE_BYTES: u64 = 4 << 20;
const CACHE_TTL: Duration = Duration::from_secs(60);
/// What a cached page, and each segment in it, is taken to cost beyond the segments' names.
const PAGE_OVERHEAD_BYTES: usize = 512;
const SEGMENT_OVERHEAD_BYTES: usize = 48;

/// Segments in bytewise order, each with the size of its board.
pub type SegmentSizes = Vec<(String, u64)>;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct SegmentPage {
    pub interval: Interval,
    pub offset: usize,
    pub limit: usize,
    /// The version of the interval's boards.
    pub version: String,
    /// With `min_count`, a window may list items in a segment in which none of its periods lists any.
    pub has_min_count: bool,
}

/// Which of a period's segments are meant.
#[derive(Clone, Copy, PartialEq)]
enum Segments {
    WithScores,
    WithoutScores,
}

pub async fn board_sizes(keyspace: &Keyspace, boards: Vec<String>) -> StoreResult<Vec<u64>> {
    let mut call = Call::default();
    for board in boards {
        call.key(keyspace.key(board));
    }
    keyspace.run(&SIZES, &call).await
}

pub struct SegmentLists {
    keyspace: Keyspace,
    calendar: Calendar,
    windows: Arc<Windows>,
    cache: Cache<SegmentPage, SegmentSizes>,
    /// One window is listed at a time, so that other readers do not queue behind many listings.
    window_turn: tokio::sync::Mutex<()>,
}

impl SegmentLists {
    pub fn new(keyspace: &Keyspace, calendar: &Calendar, windows: &Arc<Windows>) -> Self {
        let weigh = |sizes: &SegmentSizes| {
            let segment_bytes: usize = sizes.iter().map(|(name, _)| SEGMENT_OVERHEAD_BYTES + name.len()).sum();
            PAGE_OVERHEAD_BYTES + segment_bytes
        };
        Self {
            keyspace: keyspace.clone(),
            calendar: calendar.clone(),
            windows: windows.clone(),
            cache: Cache::new(MAX_CACHE_BYTES, Some(CACHE_TTL), weigh),
            window_turn: Default::default(),
        }
    }

    /// `None` while a window's boards are being built.
    pub async fn read(&self, page: SegmentPage) -> StoreResult<Option<SegmentSizes>> {
        if let Some(sizes) = self.cache.get(&page).await {
            return Ok(Some(sizes));
        }

        let ranks = page.offset..page.offset + page.limit;
        let sizes = match page.interval.span {
            Span::Calendar(_) => {
                let names = self.names(page.interval.last, Segments::WithScores, ranks).await?;
                let boards = names.iter().map(|name| keys::segment_board(page.interval.last, name)).collect();
                self.sizes(&names, boards).await?
            }
            Span::Rolling(..) => {
                let Ok(_turn) = tokio::time::timeout(TURN_TIMEOUT, self.window_turn.lock()).await else {
                    return Ok(None);
                };
                let sizes = if page.has_min_count {
                    self.search_window(page.interval, ranks).await?
                } else {
                    let names = self.window_names(page.interval, &[Segments::WithScores], ranks).await?;
                    self.window_sizes(page.interval, &names).await?
                };
                let Some(sizes) = sizes else { return Ok(None) };
                sizes
            }
        };

        self.cache.insert(page, sizes.clone()).await;
        Ok(Some(sizes))
    }

    /// Leaves out the segments whose board is empty.
    async fn sizes(&self, names: &[String], boards: Vec<String>) -> StoreResult<SegmentSizes> {
        let sizes = board_sizes(&self.keyspace, boards).await?;
        Ok(names.iter().cloned().zip(sizes).filter(|(_, size)| *size > 0).collect())
    }

    async fn window_sizes(&self, interval: Interval, names: &[String]) -> StoreResult<Option<SegmentSizes>> {
        let Some(boards) = self.windows.boards(interval, names).await? else { return Ok(None) };
        Ok(Some(self.sizes(names, boards).await?))
    }

    /// Looks at the window's segments from the first on, until enough of them have a score.
    async fn search_window(&self, interval: Interval, ranks: Range<usize>) -> StoreResult<Option<SegmentSizes>> {
        let started = Instant::now();
        let mut found = SegmentSizes::new();
        let mut candidates = 0..ranks.len();
        loop {
            let names = self
                .window_names(interval, &[Segments::WithScores, Segments::WithoutScores], candidates.clone())
                .await?;
            for some_names in names.chunks(NAMES_PER_COMMAND) {
                let Some(sizes) = self.window_sizes(interval, some_names).await? else { return Ok(None) };
                found.extend(sizes);
                if started.elapsed() > SEARCH_TIMEOUT {
                    return Ok(None);
                }
            }

            if found.len() >= ranks.end || names.len() < candidates.len() {
                return Ok(Some(found.into_iter().take(ranks.end).skip(ranks.start).collect()));
            }
            candidates = candidates.end..2 * candidates.end;
        }
    }

    async fn names(&self, period: Period, segments: Segments, ranks: Range<usize>) -> StoreResult<Vec<String>> {
        let mut call = Call::default();
        call.key(self.keyspace.key(keys::segments(period)));
        call.arg(ranks.start).arg(ranks.end).arg(segments == Segments::WithScores);
        self.keyspace.run(&NAMES, &call).await
    }

    /// A window's first names are among the first names of its periods.
    async fn window_names(
        &self,
        interval: Interval,
        kinds: &[Segments],
        ranks: Range<usize>,
    ) -> StoreResult<Vec<String>> {
        let mut first_names = BTreeSet::new();
        let periods: Vec<Period> = interval.periods(&self.calendar).collect();
        for period in periods {
            for segments in kinds {
                for start in (0..ranks.end).step_by(NAMES_PER_COMMAND) {
                    let names = self.names(period, *segments, start..ranks.end.min(start + NAMES_PER_COMMAND)).await?;
                    let has_ended = names.len() < NAMES_PER_COMMAND;
                    first_names.extend(names);
                    if has_ended {
                        break;
                    }
                }
            }

            while first_names.len() > ranks.end {
                first_names.pop_last();
            }
        }
        Ok(first_names.into_iter().skip(ranks.start).collect())
    }
}
