//! Reads boards.

use std::sync::{Arc, LazyLock};
use std::time::Instant;

use super::period_info::PeriodInfo;
use super::scores::{Cell, Scorer, time_of_arrival};
use super::script::script;
use super::segment_lists::{SegmentLists, SegmentPage, SegmentSizes};
use super::window::Windows;
use super::{Engine, Interval, Span, keys, label};
use crate::calendar::{Calendar, Moment};
use crate::decode::Amount;
use crate::pipeline::periods::{Coverage, Layout, Retention};
use crate::pipeline::{Caveats, Reason};
use crate::stores::StoreResult;
use crate::stores::redis::{Call, Keyspace, Script};
use crate::util::unique_token;

static PAGE: LazyLock<Script> =
    LazyLock::new(|| script("no-writes", concat!(include_str!("ranks.lua"), include_str!("page.lua"))));
static DESCRIBE: LazyLock<Script> = LazyLock::new(|| {
    let body = "check_format() return { coverage(), incarnation(),
        redis.call('HMGET', PERIODS, unpack(ARGV, args_read + 1)) }";
    Script::new("no-writes", body)
});

/// A row as `page.lua` returns it: item, score, rank, previous rank, label and cell. The outer tuple keeps the Redis
/// client from reading a list of rows as one flat list of values.
type RowReply = ((String, f64, u64, Option<u64>, Vec<u8>, Vec<u8>),);

#[derive(Clone)]
pub struct Row {
    pub rank: u64,
    pub item: String,
    pub label: Option<String>,
    pub score: Amount,
    /// The item's lines in the period. Only with `average` or `min_count`.
    pub count: Option<u64>,
    /// The time of the line that gave the score. Only with `latest` or `ties = "first"`, where that time is stored.
    pub reached_at: Option<Moment>,
    pub previous_rank: Option<u64>,
}

/// Which rows of a board are read.
pub enum Rows<'a> {
    Page {
        offset: usize,
        limit: usize,
    },
    Around {
        item: &'a str,
        neighbours: usize,
    },
    /// Those of the items that are on the board, in the board's order.
    Named(&'a [String]),
    /// A row for each item, with only its label, its count and its time.
    Unranked(&'a [String]),
}

/// What is known of an interval without reading its boards.
pub struct Description {
    pub coverage: Coverage,
    pub caveats: Caveats,
    /// One of the interval's periods has left a segment out.
    pub truncated: bool,
    /// Changes whenever the interval's boards may have changed.
    pub version: String,
}

#[derive(Default)]
pub struct Page {
    pub board_size: u64,
    /// Whether any score of the whole board is capped. A window's can be although no score of its periods is.
    pub has_capped_score: bool,
    pub rows: Vec<Row>,
}

pub struct Reader {
    pub(super) engine: Engine,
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

    /// A reader for the stored periods, if those start at other times than the periods of this reader.
    pub fn for_stored_boundaries(&self, description: &Description) -> Option<Self> {
        let stored = description.coverage.layout.as_ref()?.retention.boundaries;
        if stored == self.calendar.boundaries {
            return None;
        }
        let calendar = self.calendar.with_boundaries(stored);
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
        let mut caveats = coverage.caveats(interval.first(&self.calendar), interval.last, &self.calendar);
        if infos.iter().any(|info| info.capped_item.is_some()) {
            caveats.add(Reason::Capped);
        }

        let complete = caveats.is_complete();
        Ok(Description {
            coverage,
            caveats,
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

    /// Begins a call of a script that starts with `ranks.lua`.
    pub(super) fn ranking_call(&self, layout: &Layout) -> Call {
        let scoring = self.engine.scoring_for_reading(layout);
        let mut call = layout.call(&self.calendar);
        call.arg(scoring.is_ascending).arg(scoring.breaks_ties);
        call
    }

    /// Adds what `read_board` reads.
    pub(super) fn add_board(&self, call: &mut Call, board: &str) {
        let keyspace = &self.keyspace;
        call.key(keyspace.key(board)).key(keyspace.key(keys::tallies(board))).key(keyspace.key(keys::order(board)));
    }

    /// Returns `None` if the keyspace no longer has the description's layout.
    pub async fn page(
        &self,
        description: &Description,
        board: &str,
        previous_board: Option<&str>,
        rows: Rows<'_>,
    ) -> StoreResult<Option<Page>> {
        let Some(layout) = &description.coverage.layout else { return Ok(Some(Page::default())) };
        let keyspace = &self.keyspace;
        let mut call = self.ranking_call(layout);
        call.key(keyspace.key(keys::LABELS));
        self.add_board(&mut call, board);
        self.add_board(&mut call, previous_board.unwrap_or(keys::NO_BOARD));

        let scorer = Scorer::new(layout);
        let shows_count = scorer.scoring.shows_count();
        call.arg(shows_count || scorer.scoring.orders_by_arrival());
        match rows {
            Rows::Page { offset, limit } => call.arg("page").arg(offset).arg(offset + limit - 1),
            Rows::Around { item, neighbours } => call.arg("around").arg(item).arg(neighbours),
            Rows::Named(items) => call.arg("named").arg(items),
            Rows::Unranked(items) => call.arg("unranked").arg(items),
        };

        let reply: Option<(u64, bool, Vec<RowReply>)> = keyspace.run(&PAGE, &call).await?;
        let Some((board_size, has_capped_score, row_replies)) = reply else { return Ok(None) };

        let label_source = self.engine.rules.label_source();
        let mut rows = Vec::with_capacity(row_replies.len());
        for ((item, score, rank, previous_rank, label, cell_bytes),) in row_replies {
            let tally = Cell::take(&mut cell_bytes.as_slice()).map(|cell| cell.tally).filter(|tally| !tally.is_empty());
            let arrival = tally.as_ref().and_then(|tally| scorer.arrival(tally));
            rows.push(Row {
                rank,
                item,
                label: label::text_under(&label, label_source),
                score: Amount { units: score as i128, decimals: layout.decimals() },
                count: tally.filter(|_| shows_count).map(|tally| tally.count.unsigned_abs()),
                reached_at: arrival.and_then(|arrival| time_of_arrival(&arrival, &self.calendar)),
                previous_rank,
            });
        }
        Ok(Some(Page { board_size, has_capped_score, rows }))
    }

    /// A page of the segments that have a score; `None` while a window's boards are being built.
    pub async fn segments(
        &self,
        description: &Description,
        interval: Interval,
        offset: usize,
        limit: usize,
    ) -> StoreResult<Option<SegmentSizes>> {
        let has_min_count = description.coverage.layout.as_ref().is_some_and(|layout| layout.scoring().min_count > 1);
        let page = SegmentPage { interval, offset, limit, version: description.version.clone(), has_min_count };
        self.segment_lists.read(page).await
    }

    /// Whether no rebuild has been swapped in since the description was read.
    pub async fn is_still_described_by(&self, description: &Description) -> StoreResult<bool> {
        Ok(Coverage::read(&self.keyspace).await?.revision() == description.coverage.revision())
    }
}
