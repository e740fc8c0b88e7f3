//! Reads boards.

use std::sync::{Arc, LazyLock};
use std::time::Instant;

use serde::Serialize;
use utoipa::ToSchema;

use super::entry::take;
use super::period_info::PeriodInfo;
use super::script::script;
use super::segment_lists::{SegmentLists, SegmentPage, SegmentSizes};
use super::window::Windows;
use super::{Engine, Interval, Span, keys, label};
use crate::calendar::{Boundaries, Calendar};
use crate::decode::Amount;
use crate::pipeline::periods::{Coverage, Layout, Retention};
use crate::stores::redis::{Call, Keyspace, Script};
use crate::stores::{StoreError, StoreResult};
use crate::util::unique_token;

static PAGE: LazyLock<Script> = LazyLock::new(|| script("no-writes", include_str!("page.lua")));
static DESCRIBE: LazyLock<Script> = LazyLock::new(|| {
    let body = "check_format() return { coverage(), incarnation(),
        redis.call('HMGET', PERIODS, unpack(ARGV, args_read + 1)) }";
    Script::new("no-writes", body)
});

/// How often a read is tried while the ranking's layout keeps changing.
const MAX_ATTEMPTS: usize = 5;

/// A row as `page.lua` returns it: item, score, rank, previous rank, label and count. The outer tuple keeps the Redis
/// client from reading a list of rows as one flat list of values.
type RowReply = ((String, f64, u64, Option<u64>, Vec<u8>, Vec<u8>),);

#[derive(Clone, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = RankingRow)]
pub struct Row {
    /// Equal scores share one, unless the ranking has `ties = "first"`.
    pub rank: u64,
    pub item: String,
    pub label: Option<String>,
    #[schema(value_type = f64)]
    pub score: Amount,
    /// The item's lines in the period. Only with `average` or `min_count`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub count: Option<u64>,
    /// In the period or window before; null if it had none, or that one is not complete.
    pub previous_rank: Option<u64>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Slice {
    Page {
        offset: usize,
        limit: usize,
    },
    /// An item, and the number of its neighbours on each side.
    Around(String, usize),
}

/// What is known of an interval without reading its boards.
pub struct Description {
    pub coverage: Coverage,
    pub complete: bool,
    /// One of the interval's periods has left a segment out.
    pub truncated: bool,
    /// Changes whenever the interval's boards may have changed.
    pub version: String,
}

struct Page {
    board_size: u64,
    /// Whether any score of the whole board is capped.
    has_capped_score: bool,
    rows: Vec<Row>,
}

pub struct Reader {
    engine: Engine,
    pub keyspace: Keyspace,
    pub calendar: Calendar,
    /// The retention in the settings, which limits what may be asked for.
    retention: Retention,
    windows: Arc<Windows>,
    segment_lists: SegmentLists,
}

impl Reader {
    pub fn new(engine: Engine, keyspace: Keyspace, calendar: Calendar, retention: Retention) -> Self {
        let windows = Windows::new(engine.clone(), keyspace.clone(), calendar.clone());
        let segment_lists = SegmentLists::new(&keyspace, &calendar, &windows);
        Self { engine, keyspace, calendar, retention, windows, segment_lists }
    }

    /// Where the stored days and weeks start, if the settings have them start elsewhere.
    fn stored_boundaries(&self, description: &Description) -> Option<Boundaries> {
        let stored = description.coverage.layout.as_ref()?.retention.boundaries;
        (stored != self.calendar.boundaries).then_some(stored)
    }

    /// A reader for the stored periods, if those start at other times than the periods of this reader.
    pub fn for_stored_boundaries(&self, description: &Description) -> Option<Self> {
        let calendar = self.calendar.with_boundaries(self.stored_boundaries(description)?);
        Some(Self::new(self.engine.clone(), self.keyspace.clone(), calendar, self.retention.clone()))
    }

    pub fn is_retained(&self, interval: Interval) -> bool {
        self.retention.expiry(&self.calendar, interval.last) > self.calendar.now()
    }

    pub async fn describe(&self, interval: Interval) -> StoreResult<Description> {
        let names: Vec<String> = interval.periods(&self.calendar).map(|period| period.to_string()).collect();
        let (meta, incarnation, infos): (_, String, Vec<Option<String>>) =
            self.keyspace.run(&DESCRIBE, Call::default().arg(names)).await?;
        let coverage = Coverage::parse(meta);

        // Without a layout nothing stamps the boards, although a worker of format 1 may be writing them.
        let revision = coverage.layout.as_ref().map_or_else(unique_token, |layout| layout.revision.clone());
        let stamps = xxhash_rust::xxh3::xxh3_128(format!("{infos:?}").as_bytes());

        let infos: Vec<PeriodInfo> = infos.iter().flatten().map(|info| PeriodInfo::parse(info)).collect();
        let truncated = infos.iter().any(|info| info.is_full);
        let is_exact = infos.iter().all(|info| info.capped_item.is_none());
        let complete = is_exact && coverage.is_complete(interval.first(&self.calendar), interval.last, &self.calendar);
        Ok(Description {
            coverage,
            complete,
            truncated,
            version: format!("{incarnation}{revision}{stamps:x}{complete}"),
        })
    }

    /// The previous interval, if it is whole and so can give previous ranks.
    pub fn previous(&self, interval: Interval, coverage: &Coverage) -> Option<Interval> {
        let previous = interval.previous(&self.calendar)?;
        let is_whole = coverage.is_complete(previous.first(&self.calendar), previous.last, &self.calendar);
        if is_whole { Some(previous) } else { None }
    }

    /// The board's key, without its prefix; `None` while a window's board is being built. `segment` is empty for
    /// the overall board.
    pub async fn board(
        &self,
        interval: Interval,
        segment: &str,
        waiting_since: Instant,
    ) -> StoreResult<Option<String>> {
        match interval.span {
            Span::Calendar(_) => Ok(Some(self.engine.board(interval.last, segment))),
            Span::Rolling(..) => self.windows.board(interval, segment, waiting_since).await,
        }
    }

    /// Whether the segment has been counted, although the interval has left some segments out.
    pub async fn has_segment(&self, interval: Interval, segment: &str) -> StoreResult<bool> {
        let key = self.keyspace.key(keys::segments(interval.last));
        let score: Option<u8> = self.keyspace.redis.run(redis::cmd("ZSCORE").arg(key).arg(segment)).await?;
        Ok(score.is_some() && matches!(interval.span, Span::Calendar(_)))
    }

    /// The board's size and the rows; `None` while a window's board is being built, or if the stored periods have
    /// [other boundaries](Self::for_stored_boundaries).
    pub async fn rows(
        &self,
        interval: Interval,
        segment: &str,
        slice: &Slice,
    ) -> StoreResult<(Description, Option<(u64, Vec<Row>)>)> {
        let started = Instant::now();
        for _ in 0..MAX_ATTEMPTS {
            let mut description = self.describe(interval).await?;
            if self.stored_boundaries(&description).is_some() {
                return Ok((description, None));
            }

            let Some(board) = self.board(interval, segment, started).await? else { return Ok((description, None)) };
            let previous_board = match self.previous(interval, &description.coverage) {
                Some(previous) => self.board(previous, segment, started).await?,
                None => Some(keys::NO_BOARD.into()),
            };
            let Some(previous_board) = previous_board else { return Ok((description, None)) };
            let Some(layout) = &description.coverage.layout else { return Ok((description, Some((0, Vec::new())))) };

            let Some(page) = self.read_page(layout, &board, &previous_board, slice).await? else { continue };
            // A window's score can be capped although no score of its periods is capped.
            description.complete &= !page.has_capped_score;
            return Ok((description, Some((page.board_size, page.rows))));
        }
        Err(keeps_being_replaced())
    }

    /// Returns `None` if the keyspace has another layout by now.
    async fn read_page(
        &self,
        layout: &Layout,
        board: &str,
        previous_board: &str,
        slice: &Slice,
    ) -> StoreResult<Option<Page>> {
        let keyspace = &self.keyspace;
        let mut call = layout.call(&self.calendar);
        call.key(keyspace.key(keys::LABELS));
        for name in [board, previous_board] {
            call.key(keyspace.key(name)).key(keyspace.key(keys::tallies(name))).key(keyspace.key(keys::order(name)));
        }

        let scoring = self.engine.scoring_for_reading(layout);
        call.arg(scoring.is_ascending).arg(scoring.breaks_ties).arg(scoring.shows_count());
        match slice {
            Slice::Page { offset, limit } => call.arg("").arg(offset).arg(offset + limit - 1),
            Slice::Around(item, neighbours) => call.arg(item).arg(neighbours).arg(0),
        };

        let reply: Option<(u64, bool, Vec<RowReply>)> = keyspace.run(&PAGE, &call).await?;
        let Some((board_size, has_capped_score, row_replies)) = reply else { return Ok(None) };

        let label_source = self.engine.rules.label_source();
        let mut rows = Vec::with_capacity(row_replies.len());
        for ((item, score, rank, previous_rank, label, count_bytes),) in row_replies {
            let score = Amount { units: score as i128, decimals: layout.decimals() };
            let count = take::<i64>(&mut count_bytes.as_slice()).map(i64::unsigned_abs);
            rows.push(Row { rank, item, label: label::text_under(&label, label_source), score, count, previous_rank });
        }
        Ok(Some(Page { board_size, has_capped_score, rows }))
    }

    /// A page of the segments that have a score; `None` as for [`Self::rows`].
    pub async fn segments(
        &self,
        interval: Interval,
        offset: usize,
        limit: usize,
    ) -> StoreResult<(Description, Option<SegmentSizes>)> {
        for _ in 0..MAX_ATTEMPTS {
            let description = self.describe(interval).await?;
            if self.stored_boundaries(&description).is_some() {
                return Ok((description, None));
            }

            let has_min_count =
                description.coverage.layout.as_ref().is_some_and(|layout| layout.scoring().min_count > 1);
            let page = SegmentPage { interval, offset, limit, version: description.version.clone(), has_min_count };
            let sizes = self.segment_lists.read(page).await?;

            // Another revision means that a rebuild was swapped in meanwhile. The rebuild's segments may be private.
            if Coverage::read(&self.keyspace).await?.revision() == description.coverage.revision() {
                return Ok((description, sizes));
            }
        }
        Err(keeps_being_replaced())
    }
}

fn keeps_being_replaced() -> StoreError {
    StoreError::Overloaded("the ranking keeps being replaced".into())
}
