//! Reads what a question asks for: from Redis alone, or through the mirror.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use super::catalog::Catalog;
use super::content::{Content, Failure, JoinedRow};
use super::mirror::{BoardName, Mirror, Ranked, Selection};
use super::question::{Page, Question, Slice, Subject};
use crate::boards::{self, Description, Interval, Rows};
use crate::calendar::{Calendar, Moment, Period};
use crate::decode::Amount;
use crate::pipeline::periods::{Definition, Layout};
use crate::pipeline::{Liveness, Reason};
use crate::stores::StoreError;

/// How often a read is tried while the ranking's layout keeps changing.
const MAX_ATTEMPTS: usize = 5;

pub struct Ranking {
    pub boards: Arc<boards::Reader>,
    pub catalog: Option<Arc<Catalog>>,
    /// What the settings declare, for a declared ranking.
    pub definition: Option<Definition>,
    /// With a catalog: equal scores do not share a rank, so a rank is a row's number.
    pub numbers_rows: bool,
    liveness: Liveness,
    mirror: Arc<Mirror>,
    /// The greatest number of erased items that a read has seen.
    erased: AtomicU64,
}

pub fn bounds_of(interval: Interval, calendar: &Calendar) -> Range<Moment> {
    calendar.start(interval.first(calendar))..calendar.end(interval.last)
}

impl Ranking {
    pub fn new(boards: boards::Reader, liveness: Liveness, catalog: Option<Arc<Catalog>>) -> Self {
        let boards = Arc::new(boards);
        let mirror = Mirror::new(boards.clone(), catalog.clone());
        Self { boards, catalog, definition: None, numbers_rows: false, liveness, mirror, erased: AtomicU64::new(0) }
    }

    pub(super) async fn read(&self, question: &Question) -> Result<Content, Failure> {
        let started = Instant::now();
        for _ in 0..MAX_ATTEMPTS {
            let Some(attempt) = self.begin_attempt(question, started).await? else { continue };
            let Some(content) = attempt.read().await? else { continue };
            return Ok(self.with_state(content, &attempt).await);
        }
        Err(StoreError::Overloaded("the ranking keeps being replaced".into()).into())
    }

    /// `None` if the layout has changed meanwhile.
    async fn begin_attempt<'a>(
        &'a self,
        question: &'a Question,
        started: Instant,
    ) -> Result<Option<Attempt<'a>>, Failure> {
        let mut boards = self.boards.clone();
        let mut interval = question.interval;
        let mut description = boards.describe(interval).await?;
        self.erased.fetch_max(description.coverage.layout.as_ref().map_or(0, |layout| layout.erased), Relaxed);

        // After a change of `week_starts` or `day_starts`, the stale figures are those of the stored periods.
        if let Some(stored) = boards.for_stored_boundaries(&description) {
            boards = Arc::new(stored);
            interval.last = self.stored_period(interval.last, &boards.calendar);
            description = boards.describe(interval).await?;
            if boards.for_stored_boundaries(&description).is_some() {
                return Ok(None);
            }
        }
        Ok(Some(Attempt { ranking: self, question, boards, interval, description, started }))
    }

    /// The period of the stored calendar that stands for a period of the settings' calendar.
    fn stored_period(&self, period: Period, stored: &Calendar) -> Period {
        let calendar = &self.boards.calendar;
        let moment = calendar.now().clamp(calendar.start(period), Moment(calendar.end(period).0 - 1));
        stored.period_at(period.unit, moment)
    }

    async fn with_state(&self, mut content: Content, attempt: &Attempt<'_>) -> Content {
        let description = &attempt.description;
        let layout = description.coverage.layout.as_ref();
        let stored_definition = layout.and_then(|layout| layout.definition.as_ref());
        let has_other_definition =
            stored_definition.zip(self.definition.as_ref()).is_some_and(|(stored, own)| !stored.agrees_with(own));
        let is_swapping = layout.is_some_and(Layout::is_swapping);

        // A changed declaration stops the counting too, and is the reason to name.
        if has_other_definition {
            content.caveats.add(Reason::Redefined);
        } else if self.liveness.is_stale().await {
            content.caveats.add(Reason::CountingStopped);
        }
        if let Some(liveness) = self.catalog.as_ref().and_then(|catalog| catalog.liveness.as_ref())
            && liveness.is_stale().await
        {
            content.caveats.add(Reason::CatalogBehind);
        }

        let calendar = &attempt.boards.calendar;
        content.read_at = Some(calendar.stamp());
        content.bounds = Some(bounds_of(attempt.interval, calendar));
        content.was_private = (has_other_definition || is_swapping) && !description.coverage.is_public;
        content.is_truncated = description.truncated;
        content.purged = layout.map_or(0, |layout| layout.purged);
        content
    }

    /// An earlier read, less the items that are no longer listed as far as this process can tell. `None` if an item has
    /// been erased since, or if that leaves nothing.
    pub(super) async fn still_showable(
        &self,
        question: &Question,
        content: &Content,
        failure: &Failure,
    ) -> Option<Content> {
        if content.purged < self.erased.load(Relaxed) {
            return None;
        }
        let mut content = content.clone();
        if self.catalog.is_none() {
            return Some(content);
        }

        let items: Vec<String> = match &question.subject {
            Subject::History { item, .. } => vec![item.clone()],
            _ => content.rows.iter().map(|joined| joined.row.item.clone()).collect(),
        };
        let may_ask_database = matches!(failure, Failure::Redis(_));
        let are_listed = self.mirror.are_selected(&items, &Selection::of(&question.filters), may_ask_database).await;
        if !items.is_empty() && !are_listed.contains(&true) {
            return None;
        }

        let mut are_listed = are_listed.into_iter();
        content.rows.retain(|_| are_listed.next().unwrap_or(false));
        Some(content)
    }
}

/// One try at a question, under one layout. A read gives `None` if the layout has changed meanwhile.
struct Attempt<'a> {
    ranking: &'a Ranking,
    question: &'a Question,
    boards: Arc<boards::Reader>,
    interval: Interval,
    description: Description,
    started: Instant,
}

impl Attempt<'_> {
    async fn read(&self) -> Result<Option<Content>, Failure> {
        match &self.question.subject {
            Subject::Rows(slice) => self.rows(slice).await,
            Subject::Segments(page) => self.segments(*page).await,
            Subject::History { item, first } => self.history(item, *first).await,
        }
    }

    async fn board(&self, interval: Interval, segment: &str) -> Result<BoardName, Failure> {
        let key = self.boards.board(interval, segment, self.started).await?.ok_or(Failure::Building)?;
        Ok(BoardName { boards: self.boards.clone(), interval, segment: segment.into(), key })
    }

    fn selection(&self) -> Selection {
        Selection::of(&self.question.filters)
    }

    fn amount(&self, units: i64) -> Amount {
        let decimals = self.description.coverage.layout.as_ref().map_or(0, Layout::decimals);
        Amount { units: units.into(), decimals }
    }

    async fn rows(&self, slice: &Slice) -> Result<Option<Content>, Failure> {
        let segment = self.question.segment_or_overall();
        let board = self.board(self.interval, segment).await?;
        let previous = match self.boards.previous(self.interval, &self.description.coverage) {
            Some(previous) => Some(self.board(previous, segment).await?),
            None => None,
        };

        let content = match rows_in_redis(slice) {
            Some(rows) if self.ranking.catalog.is_none() => {
                self.rows_from_redis(&board, previous.as_ref(), rows).await?
            }
            _ => self.rows_from_mirror(board, previous, slice).await?,
        };
        let Some(mut content) = content else { return Ok(None) };

        content.caveats.extend(&self.description.caveats);
        // A period that has reached `max_segments` may have left this segment out.
        let may_lack_segment = self.description.truncated && !segment.is_empty();
        if may_lack_segment && !self.boards.has_segment(self.interval, segment).await? {
            content.caveats.add(Reason::SegmentLeftOut);
        }
        Ok(Some(content))
    }

    async fn rows_from_redis(
        &self,
        board: &BoardName,
        previous: Option<&BoardName>,
        rows: Rows<'_>,
    ) -> Result<Option<Content>, Failure> {
        let previous = previous.map(|previous| previous.key.as_str());
        let Some(page) = self.boards.page(&self.description, &board.key, previous, rows).await? else {
            return Ok(None);
        };

        let all_rows = page.rows.into_iter().map(|row| JoinedRow { row, details: None });
        let rows = match &self.question.subject {
            Subject::Rows(Slice::Named { page, .. }) => page.of(all_rows),
            _ => all_rows.collect(),
        };
        let mut content = Content { total: Some(page.board_size), rows, ..Content::default() };
        if page.has_capped_score {
            content.caveats.add(Reason::Capped);
        }
        Ok(Some(content))
    }

    async fn rows_from_mirror(
        &self,
        board: BoardName,
        previous: Option<BoardName>,
        slice: &Slice,
    ) -> Result<Option<Content>, Failure> {
        let key = board.key.clone();
        let cut = self.ranking.mirror.cut(board, previous, self.selection(), slice, self.ranking.numbers_rows).await?;

        // Redis has the ranking's labels, the counts and the times.
        let items: Vec<String> = cut.rows.iter().map(|row| row.item.clone()).collect();
        let Some(page) = self.boards.page(&self.description, &key, None, Rows::Unranked(&items)).await? else {
            return Ok(None);
        };

        let mut rows = Vec::with_capacity(items.len());
        let mut stored_rows = page.rows.into_iter();
        for mirrored in cut.rows {
            let stored = stored_rows.next();
            let row = boards::Row {
                rank: mirrored.ranked.rank,
                item: mirrored.item,
                score: self.amount(mirrored.ranked.score),
                count: stored.as_ref().and_then(|stored| stored.count),
                reached_at: stored.as_ref().and_then(|stored| stored.reached_at),
                label: mirrored.entry.label.or(stored.and_then(|stored| stored.label)),
                previous_rank: mirrored.previous_rank,
            };
            rows.push(JoinedRow { row, details: mirrored.entry.details });
        }

        let mut caveats = cut.caveats;
        if page.has_capped_score {
            caveats.add(Reason::Capped);
        }
        Ok(Some(Content {
            caveats,
            total: Some(cut.total),
            rows,
            skipped: cut.skipped,
            previous_rank: cut.previous_rank,
            ..Content::default()
        }))
    }

    async fn segments(&self, page: Page) -> Result<Option<Content>, Failure> {
        let segments = self.boards.segments(&self.description, self.interval, page.offset, page.limit).await?;
        let segments = segments.ok_or(Failure::Building)?;
        let mut content = Content { caveats: self.description.caveats.clone(), segments, ..Content::default() };

        if self.ranking.catalog.is_some() {
            let mut boards = Vec::new();
            for (segment, _) in &content.segments {
                boards.push(self.board(self.interval, segment).await?);
            }
            let totals = self.ranking.mirror.totals(boards, self.selection()).await?;
            content.caveats.extend(&totals.caveats);
            for ((_, total), listed_total) in content.segments.iter_mut().zip(totals.figures) {
                *total = listed_total;
            }
        }

        // A rebuild that was swapped in meanwhile may have private segments.
        Ok(self.boards.is_still_described_by(&self.description).await?.then_some(content))
    }

    async fn history(&self, item: &str, first: Period) -> Result<Option<Content>, Failure> {
        let calendar = &self.boards.calendar;
        let segment = self.question.segment_or_overall();
        let mut periods = Vec::new();
        let mut period = self.ranking.stored_period(first, calendar);
        while period < self.interval.last {
            periods.push(period);
            period = calendar.after(period);
        }
        periods.push(self.interval.last);

        let Some(points) = self.boards.history(&self.description, &periods, segment, item).await? else {
            return Ok(None);
        };
        let mut content = Content { points, ..Content::default() };
        if self.ranking.catalog.is_none() {
            return Ok(Some(content));
        }

        // Only the periods in which the item has a score need a copy.
        let mut boards = Vec::new();
        for point in content.points.iter().filter(|point| point.score.is_some()) {
            boards.push(self.board(Interval { last: point.period, ..self.interval }, segment).await?);
        }
        let ranks = self.ranking.mirror.ranks(boards, self.selection(), item, self.ranking.numbers_rows).await?;
        content.caveats = ranks.caveats;
        for (point, ranked) in content.points.iter_mut().filter(|point| point.score.is_some()).zip(ranks.figures) {
            point.score = ranked.map(|Ranked { score, .. }| self.amount(score));
            point.rank = ranked.map(|ranked| ranked.rank);
        }
        Ok(self.boards.is_still_described_by(&self.description).await?.then_some(content))
    }
}

/// `None` for a search, which Redis cannot answer quickly.
fn rows_in_redis(slice: &Slice) -> Option<Rows<'_>> {
    match slice {
        Slice::Page(page) => Some(Rows::Page { offset: page.offset, limit: page.limit }),
        Slice::Around { item, neighbours } => Some(Rows::Around { item, neighbours: *neighbours }),
        Slice::Named { items, .. } => Some(Rows::Named(items)),
        Slice::Search { .. } => None,
    }
}
