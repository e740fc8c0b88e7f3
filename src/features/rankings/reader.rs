//! Answers for declared rankings, and the last ones for when Redis is down.

use std::sync::Arc;

use axum::http::HeaderMap;
use chrono::{DateTime, FixedOffset};
use moka::future::Cache;

use super::answer::{Board, BoardHeading, BoardStanding, BoardState, SegmentList, SegmentSize};
use super::settings::Declaration;
use crate::boards::{self, Explainer, Interval, Row, Slice, Span};
use crate::calendar::Unit;
use crate::pipeline::Liveness;
use crate::pipeline::periods::{Definition, Layout};
use crate::stores::{Outage, StoreResult};
use crate::web::{Answer, CacheMeter, Code, Origin, Problem, Recent, Tokens};

pub struct Declared {
    pub name: String,
    pub spans: Vec<Span>,
    pub declaration: Declaration,
    pub definition: Definition,
    pub boards: boards::Reader,
    pub liveness: Liveness,
    /// `None` without `id`.
    pub explainer: Option<Arc<Explainer>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Question {
    /// Its place in [`Reader::rankings`].
    pub ranking: usize,
    pub interval: Interval,
    pub asks: Asks,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Asks {
    Rows { segment: Option<String>, slice: Slice },
    Segments { offset: usize, limit: usize },
}

/// What Redis said.
#[derive(Default)]
struct Content {
    read_at: Option<DateTime<FixedOffset>>,
    is_stale: bool,
    /// The figures may be of another declaration, which was not public.
    was_private: bool,
    complete: bool,
    truncated: bool,
    total: Option<u64>,
    rows: Vec<Row>,
    segments: Vec<SegmentSize>,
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
    /// Each with the size of its answer.
    last: Cache<Question, (Arc<Content>, usize)>,
    meter: CacheMeter,
    outage: Outage,
}

impl Reader {
    pub fn new(rankings: Vec<Declared>, tokens: Tokens) -> Arc<Self> {
        let weigh =
            |_: &Question, (_, size): &(Arc<Content>, usize)| u32::try_from(1024 + 2 * size).unwrap_or(u32::MAX);
        let last = Cache::builder()
            .max_capacity(32 << 20)
            .weigher(weigh)
            .eviction_policy(moka::policy::EvictionPolicy::lru())
            .build();
        let recent = Recent::new(|fetched: &Fetched| fetched.answer.size());
        let meter = CacheMeter::new(super::NAME);
        Arc::new(Self { rankings, tokens, recent, last, meter, outage: Outage::new("reading a ranking") })
    }

    pub async fn answer(self: &Arc<Self>, question: Question, headers: &HeaderMap) -> Result<Answer, Problem> {
        let name = self.rankings[question.ranking].name.as_str();
        let fetched = self.recent.get(question, |question| self.clone().fetch(question.clone())).await?;
        if fetched.was_private {
            self.tokens.grant(headers)?.require(super::NAME, Some(name))?;
        }
        self.meter.count(&fetched.origin);
        Ok(fetched.answer.clone())
    }

    async fn fetch(self: Arc<Self>, question: Question) -> Result<Fetched, Problem> {
        let ranking = &self.rankings[question.ranking];
        if !ranking.boards.is_kept(question.interval) {
            let days = ranking.declaration.retention_days;
            return Err(
                Code::OutOfRetention.because(format!("this ranking keeps a period for {days} days after its end"))
            );
        }
        let state = match ranking.read(&question).await {
            Ok(Some(content)) => {
                self.outage.end();
                let answer = ranking.render(
                    &question,
                    if content.is_stale { BoardState::Stale } else { BoardState::Ok },
                    &content,
                );
                let was_private = content.was_private;
                self.last.insert(question, (content.into(), answer.size())).await;
                return Ok(Fetched { answer, was_private, origin: Origin::new(true) });
            }
            Ok(None) => BoardState::Building,
            Err(error) => {
                self.outage.begin(Problem::unless_overloaded(error)?);
                BoardState::Unavailable
            }
        };
        let (last, _) = self.last.get(&question).await.unwrap_or_default();
        let answer = ranking.render(&question, state, &last);
        let origin = if state == BoardState::Unavailable { Origin::fallback() } else { Origin::new(true) };
        Ok(Fetched { answer, was_private: last.was_private, origin })
    }
}

impl Declared {
    /// `None` while a window is being built.
    async fn read(&self, Question { interval, asks, .. }: &Question) -> StoreResult<Option<Content>> {
        let mut content = Content { read_at: Some(self.boards.calendar.stamp()), complete: true, ..Content::default() };
        let description = match asks {
            Asks::Rows { segment, slice } => {
                let (description, rows) =
                    self.boards.rows(*interval, segment.as_deref().unwrap_or_default(), slice).await?;
                let Some((total, rows)) = rows else { return Ok(None) };
                content.total = Some(total);
                content.rows = rows;
                if let Some(segment) = segment.as_ref().filter(|_| description.truncated) {
                    content.complete = self.boards.has_segment(*interval, segment).await?;
                }
                description
            }
            Asks::Segments { offset, limit } => {
                let (description, segments) = self.boards.segments(*interval, *offset, *limit).await?;
                let Some(segments) = segments else { return Ok(None) };
                content.segments =
                    segments.into_iter().map(|(segment, total)| SegmentSize { segment, total }).collect();
                description
            }
        };
        let stored = description.coverage.layout.as_ref().and_then(|layout| layout.definition.as_ref());
        let has_other_definition = stored.is_some_and(|stored| !stored.agrees_with(&self.definition));
        let is_swapping = description.coverage.layout.as_ref().is_some_and(Layout::is_swapping);
        content.was_private = (has_other_definition || is_swapping) && !description.coverage.is_public;
        content.is_stale = has_other_definition || self.liveness.is_stale().await;
        content.complete = content.complete && description.complete;
        content.truncated = description.truncated;
        Ok(Some(content))
    }

    fn render(&self, Question { interval, asks, .. }: &Question, state: BoardState, content: &Content) -> Answer {
        let calendar = &self.boards.calendar;
        let bounds = [calendar.start(interval.first(calendar)), calendar.end(interval.last)];
        let [from, to] = bounds.map(|moment| (interval.last.unit != Unit::All).then(|| calendar.local(moment)));
        let heading = BoardHeading {
            ranking: &self.name,
            period: interval.span.to_string(),
            state,
            complete: content.complete && state == BoardState::Ok,
            from,
            to,
            calculated_at: content.read_at.unwrap_or_else(|| calendar.stamp()),
        };
        let answer = match asks {
            Asks::Segments { .. } => {
                Answer::private(&SegmentList { heading, truncated: content.truncated, segments: &content.segments })
            }
            Asks::Rows { segment, slice } => {
                let board = Board { heading, segment: segment.as_deref(), total: content.total, items: &content.rows };
                match slice {
                    Slice::Page { .. } => Answer::private(&board),
                    Slice::Around(item, _) => Answer::private(&BoardStanding {
                        board,
                        standing: content.rows.iter().find(|row| row.item == *item),
                    }),
                }
            }
        };
        if self.declaration.public && state == BoardState::Ok { answer.made_public() } else { answer }
    }
}
