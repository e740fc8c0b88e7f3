//! Gives the reads of a declared ranking their shape.

use std::sync::Arc;

use async_trait::async_trait;

use super::answer::{Board, BoardHeading, BoardStanding, RankingRow, SegmentList, SegmentSize};
use super::settings::Declaration;
use crate::boards::{Explainer, Interval, Span};
use crate::calendar::{Calendar, Unit};
use crate::reader::{
    BoardState, Content, Failure, History, JoinedRow, Presenter, Question, Ranking, Slice, Subject, bounds_of,
};
use crate::web::{Answer, Problem};

/// A declared ranking, as the routes read it.
pub struct Declared {
    pub name: String,
    pub spans: Vec<Span>,
    pub declaration: Declaration,
    pub ranking: Ranking,
    /// `None` for a ranking without `id`.
    pub explainer: Option<Arc<Explainer>>,
}

impl Declared {
    pub fn calendar(&self) -> &Calendar {
        &self.ranking.boards.calendar
    }

    /// The fields that a filter may name. `None` for a ranking without a catalog.
    pub fn catalog_fields(&self) -> Option<&[String]> {
        Some(&self.ranking.catalog.as_ref()?.fields)
    }

    fn heading<'a>(&'a self, interval: Interval, state: BoardState, content: &'a Content) -> BoardHeading<'a> {
        let calendar = self.calendar();
        let has_bounds = interval.last.unit != Unit::All;
        let bounds = content.bounds.clone().unwrap_or_else(|| bounds_of(interval, calendar));
        BoardHeading {
            ranking: &self.name,
            period: interval.span.to_string(),
            state,
            complete: content.caveats.is_complete() && state == BoardState::Ok,
            caveats: &content.caveats,
            from: has_bounds.then(|| calendar.local(bounds.start)),
            to: has_bounds.then(|| calendar.local(bounds.end)),
            calculated_at: content.read_at.unwrap_or_else(|| calendar.stamp()),
        }
    }

    fn row<'a>(&self, joined: &'a JoinedRow) -> RankingRow<'a> {
        let row = &joined.row;
        RankingRow {
            rank: row.rank,
            item: &row.item,
            label: row.label.as_deref(),
            score: row.score,
            count: row.count,
            reached_at: row.reached_at.map(|time| self.calendar().local(time)),
            previous_rank: row.previous_rank,
            details: self.ranking.catalog.is_some().then_some(joined.details.as_deref()),
        }
    }

    fn render_rows(&self, question: &Question, slice: &Slice, state: BoardState, content: &Content) -> Answer {
        let rows: Vec<RankingRow<'_>> = content.rows.iter().map(|joined| self.row(joined)).collect();
        let heading = self.heading(question.interval, state, content);
        let board = Board { heading, segment: question.segment.as_deref(), total: content.total, items: &rows };
        match slice {
            Slice::Around { item, .. } => {
                Answer::private(&BoardStanding { board, standing: rows.iter().find(|row| row.item == item) })
            }
            _ => Answer::private(&board),
        }
    }

    fn render_segments(&self, question: &Question, state: BoardState, content: &Content) -> Answer {
        let heading = self.heading(question.interval, state, content);
        let segments = content.segments.iter().map(|(segment, total)| SegmentSize { segment, total: *total }).collect();
        Answer::private(&SegmentList { heading, truncated: content.is_truncated, segments })
    }
}

#[async_trait]
impl Presenter for Declared {
    fn ranking(&self) -> &Ranking {
        &self.ranking
    }

    fn retention(&self) -> String {
        format!("this ranking keeps a period for {} days after its end", self.declaration.retention_days)
    }

    fn render(&self, question: &Question, state: BoardState, content: &Content) -> Answer {
        let answer = match &question.subject {
            Subject::Rows(slice) => self.render_rows(question, slice, state, content),
            Subject::Segments(_) => self.render_segments(question, state, content),
            Subject::History { item, .. } => {
                Answer::private(&History::new(&self.name, item, question, state, content, self.calendar()))
            }
        };
        if self.declaration.public && state == BoardState::Ok { answer.made_public() } else { answer }
    }

    async fn render_failure(
        &self,
        question: &Question,
        failure: &Failure,
        content: &Content,
    ) -> Result<Answer, Problem> {
        Ok(self.render(question, content.state_after(failure), content))
    }
}
