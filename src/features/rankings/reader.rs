//! Answers questions about declared rankings. Each question's last read is kept for when Redis is down.

use std::ops::Range;
use std::sync::Arc;

use axum::http::HeaderMap;
use chrono::{DateTime, FixedOffset};

use super::answer::{Board, BoardHeading, BoardStanding, BoardState, SegmentList, SegmentSize};
use super::settings::Declaration;
use crate::boards::{self, Description, Explainer, Interval, Row, Slice, Span};
use crate::cache::Cache;
use crate::calendar::{Calendar, Moment, Unit};
use crate::pipeline::Liveness;
use crate::pipeline::periods::{Definition, Layout};
use crate::stores::{Outage, StoreResult};
use crate::web::{Answer, CacheMeter, Code, Origin, Problem, Recent, Tokens};

/// The size of the cache of last reads. An entry counts as twice its answer's size, plus an overhead.
const MAX_LAST_READ_BYTES: u64 = 32 << 20;
const LAST_READ_OVERHEAD_BYTES: usize = 1024;

/// A declared ranking, as the routes read it.
pub struct Declared {
    pub name: String,
    pub spans: Vec<Span>,
    pub declaration: Declaration,
    pub definition: Definition,
    pub boards: boards::Reader,
    pub liveness: Liveness,
    /// `None` for a ranking without `id`.
    pub explainer: Option<Arc<Explainer>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Question {
    /// An index into [`Reader::rankings`].
    pub ranking_index: usize,
    pub interval: Interval,
    pub subject: Subject,
}

/// What a question asks for.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Subject {
    Rows { segment: Option<String>, slice: Slice },
    Segments { offset: usize, limit: usize },
}

/// What was read from Redis for one question.
#[derive(Default)]
struct Content {
    read_at: Option<DateTime<FixedOffset>>,
    /// The time that the figures cover.
    bounds: Option<Range<Moment>>,
    is_stale: bool,
    /// The figures may belong to another declaration, which was not public.
    was_private: bool,
    is_complete: bool,
    is_truncated: bool,
    total: Option<u64>,
    rows: Vec<Row>,
    segments: Vec<SegmentSize>,
}

/// A question's last successful read. It is served while Redis is down or a window is being built.
#[derive(Clone, Default)]
struct LastRead {
    content: Arc<Content>,
    answer_bytes: usize,
}

struct Fetched {
    answer: Answer,
    was_private: bool,
    origin: Origin,
}

pub struct Reader {
    pub rankings: Vec<Declared>,
    pub tokens: Tokens,
    recent: Recent<Question, Fetched>,
    last_reads: Cache<Question, LastRead>,
    meter: CacheMeter,
    outage: Outage,
}

impl Reader {
    pub fn new(rankings: Vec<Declared>, tokens: Tokens) -> Arc<Self> {
        let weigh = |read: &LastRead| LAST_READ_OVERHEAD_BYTES + 2 * read.answer_bytes;
        let last_reads = Cache::new(MAX_LAST_READ_BYTES, None, weigh);
        Arc::new(Self {
            rankings,
            tokens,
            recent: Recent::new(|fetched: &Fetched| fetched.answer.size()),
            last_reads,
            meter: CacheMeter::new(super::NAME),
            outage: Outage::new("reading a ranking"),
        })
    }

    pub async fn answer(self: &Arc<Self>, question: Question, headers: &HeaderMap) -> Result<Answer, Problem> {
        let name = self.rankings[question.ranking_index].name.as_str();
        let fetched = self.recent.get(question, |question| self.clone().fetch(question.clone())).await?;
        if fetched.was_private {
            self.tokens.grant(headers)?.require(super::NAME, Some(name))?;
        }

        self.meter.count(&fetched.origin);
        Ok(fetched.answer.clone())
    }

    async fn fetch(self: Arc<Self>, question: Question) -> Result<Fetched, Problem> {
        let ranking = &self.rankings[question.ranking_index];
        if !ranking.boards.is_retained(question.interval) {
            let days = ranking.declaration.retention_days;
            let cause = format!("this ranking keeps a period for {days} days after its end");
            return Err(Code::OutOfRetention.because(cause));
        }

        match ranking.read(&question).await {
            Ok(Some(content)) => {
                self.outage.end();
                Ok(self.serve_and_remember(question, content).await)
            }
            Ok(None) => Ok(self.serve_last_read(&question, BoardState::Building).await),
            Err(error) => {
                self.outage.begin(Problem::unless_overloaded(error)?);
                Ok(self.serve_last_read(&question, BoardState::Unavailable).await)
            }
        }
    }

    async fn serve_and_remember(&self, question: Question, content: Content) -> Fetched {
        let state = if content.is_stale { BoardState::Stale } else { BoardState::Ok };
        let answer = self.rankings[question.ranking_index].render(&question, state, &content);
        let was_private = content.was_private;

        let read = LastRead { content: Arc::new(content), answer_bytes: answer.size() };
        self.last_reads.insert(question, read).await;
        Fetched { answer, was_private, origin: Origin::computed() }
    }

    /// Without a last read, the answer is empty.
    async fn serve_last_read(&self, question: &Question, state: BoardState) -> Fetched {
        let content = self.last_reads.get(question).await.unwrap_or_default().content;
        let answer = self.rankings[question.ranking_index].render(question, state, &content);
        let origin = if state == BoardState::Unavailable { Origin::fallback() } else { Origin::computed() };
        Fetched { answer, was_private: content.was_private, origin }
    }
}

struct Reading {
    description: Description,
    /// `None` if the boards cannot be read yet.
    content: Option<Content>,
}

async fn read_boards(boards: &boards::Reader, interval: Interval, subject: &Subject) -> StoreResult<Reading> {
    let mut content = Content {
        read_at: Some(boards.calendar.stamp()),
        bounds: Some(bounds_of(interval, &boards.calendar)),
        is_complete: true,
        ..Content::default()
    };

    let description = match subject {
        Subject::Rows { segment, slice } => {
            let (description, rows) = boards.rows(interval, segment.as_deref().unwrap_or_default(), slice).await?;
            let Some((total, rows)) = rows else { return Ok(Reading { description, content: None }) };
            content.total = Some(total);
            content.rows = rows;

            // A period that has reached `max_segments` may have left this segment out.
            if description.truncated
                && let Some(segment) = segment
            {
                content.is_complete = boards.has_segment(interval, segment).await?;
            }
            description
        }
        Subject::Segments { offset, limit } => {
            let (description, segments) = boards.segments(interval, *offset, *limit).await?;
            let Some(segments) = segments else { return Ok(Reading { description, content: None }) };
            content.segments = segments.into_iter().map(|(segment, total)| SegmentSize { segment, total }).collect();
            description
        }
    };
    Ok(Reading { description, content: Some(content) })
}

fn bounds_of(interval: Interval, calendar: &Calendar) -> Range<Moment> {
    calendar.start(interval.first(calendar))..calendar.end(interval.last)
}

impl Declared {
    /// `None` while a window is being built.
    async fn read(&self, question: &Question) -> StoreResult<Option<Content>> {
        let Reading { mut description, mut content } =
            read_boards(&self.boards, question.interval, &question.subject).await?;

        // After a change of `week_starts` or `day_starts`, the stale figures are those of the stored periods.
        if let Some(boards) = self.boards.for_stored_boundaries(&description) {
            let calendar = &self.boards.calendar;
            let Interval { span, last } = question.interval;
            let moment = calendar.now().clamp(calendar.start(last), Moment(calendar.end(last).0 - 1));
            let interval = Interval::at(span, moment, &boards.calendar);
            Reading { description, content } = read_boards(&boards, interval, &question.subject).await?;
        }
        let Some(mut content) = content else { return Ok(None) };

        let layout = description.coverage.layout.as_ref();
        let stored_definition = layout.and_then(|layout| layout.definition.as_ref());
        let has_other_definition = stored_definition.is_some_and(|stored| !stored.agrees_with(&self.definition));
        let is_swapping = layout.is_some_and(Layout::is_swapping);

        content.was_private = (has_other_definition || is_swapping) && !description.coverage.is_public;
        content.is_stale = has_other_definition || self.liveness.is_stale().await;
        content.is_complete &= description.complete;
        content.is_truncated = description.truncated;
        Ok(Some(content))
    }

    fn heading(&self, interval: Interval, state: BoardState, content: &Content) -> BoardHeading<'_> {
        let calendar = &self.boards.calendar;
        let has_bounds = interval.last.unit != Unit::All;
        let bounds = content.bounds.clone().unwrap_or_else(|| bounds_of(interval, calendar));
        BoardHeading {
            ranking: &self.name,
            period: interval.span.to_string(),
            state,
            complete: content.is_complete && state == BoardState::Ok,
            from: has_bounds.then(|| calendar.local(bounds.start)),
            to: has_bounds.then(|| calendar.local(bounds.end)),
            calculated_at: content.read_at.unwrap_or_else(|| calendar.stamp()),
        }
    }

    fn render(&self, question: &Question, state: BoardState, content: &Content) -> Answer {
        let heading = self.heading(question.interval, state, content);
        let answer = match &question.subject {
            Subject::Segments { .. } => {
                Answer::private(&SegmentList { heading, truncated: content.is_truncated, segments: &content.segments })
            }
            Subject::Rows { segment, slice } => {
                let board = Board { heading, segment: segment.as_deref(), total: content.total, items: &content.rows };
                match slice {
                    Slice::Page { .. } => Answer::private(&board),
                    Slice::Around(item, _) => {
                        let standing = content.rows.iter().find(|row| row.item == *item);
                        Answer::private(&BoardStanding { board, standing })
                    }
                }
            }
        };

        if self.declaration.public && state == BoardState::Ok { answer.made_public() } else { answer }
    }
}
