//! Lists the segments of a period or a window. No command reads more than a page of names.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use super::window::Windows;
use super::{Interval, Span, keys};
use crate::cache::Cache;
use crate::calendar::{Calendar, Period};
use crate::stores::StoreResult;
use crate::stores::redis::{Call, Keyspace, Script};

/// The segments that have a score sort first. Redis finds a rank in logarithmic time, but walks to a `LIMIT`'s offset.
static NAMES: LazyLock<Script> = LazyLock::new(|| {
    let body = "local name, first = key(), tonumber(arg())
        local last = math.min(tonumber(arg()), redis.call('ZCOUNT', name, 0, 0)) - 1
        return first <= last and redis.call('ZRANGE', name, first, last) or {}";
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
        let names;
        let boards: Vec<String> = match page.interval.span {
            Span::Calendar(_) => {
                names = self.names(page.interval.last, ranks).await?;
                names.iter().map(|name| keys::segment_board(page.interval.last, name)).collect()
            }
            Span::Rolling(..) => {
                let Ok(_turn) = tokio::time::timeout(TURN_TIMEOUT, self.window_turn.lock()).await else {
                    return Ok(None);
                };
                names = self.window_names(page.interval, ranks).await?;
                let Some(boards) = self.windows.boards(page.interval, &names).await? else { return Ok(None) };
                boards
            }
        };

        let sizes = self.board_sizes(boards).await?;
        let sizes: SegmentSizes = names.into_iter().zip(sizes).filter(|(_, size)| *size > 0).collect();
        self.cache.insert(page, sizes.clone()).await;
        Ok(Some(sizes))
    }

    async fn board_sizes(&self, boards: Vec<String>) -> StoreResult<Vec<u64>> {
        let mut call = Call::default();
        for board in boards {
            call.key(self.keyspace.key(board));
        }
        self.keyspace.run(&SIZES, &call).await
    }

    async fn names(&self, period: Period, ranks: Range<usize>) -> StoreResult<Vec<String>> {
        let mut call = Call::default();
        call.key(self.keyspace.key(keys::segments(period))).arg(ranks.start).arg(ranks.end);
        self.keyspace.run(&NAMES, &call).await
    }

    /// A window's first names are among the first names of its periods.
    async fn window_names(&self, interval: Interval, ranks: Range<usize>) -> StoreResult<Vec<String>> {
        let mut first_names = BTreeSet::new();
        let periods: Vec<Period> = interval.periods(&self.calendar).collect();
        for period in periods {
            for start in (0..ranks.end).step_by(NAMES_PER_COMMAND) {
                let names = self.names(period, start..ranks.end.min(start + NAMES_PER_COMMAND)).await?;
                let has_ended = names.len() < NAMES_PER_COMMAND;
                first_names.extend(names);
                if has_ended {
                    break;
                }
            }

            while first_names.len() > ranks.end {
                first_names.pop_last();
            }
        }
        Ok(first_names.into_iter().skip(ranks.start).collect())
    }
}
