//! Gives the reads of the accommodation ranking their shape.

use async_trait::async_trait;

use super::RANKING_NAME;
use super::answer::{self, Details, Item, RankingHeading, RankingSource, RankingState, Standing};
use super::listing::newest_listed;
use super::settings::RankingSettings;
use crate::boards::{Interval, Span};
use crate::calendar::{Calendar, Unit};
use crate::pipeline::{Caveats, Reason};
use crate::reader::{
    BoardState, Content, Failure, History, JoinedRow, Page, Presenter, Question, Ranking, Slice, Subject,
};
use crate::stores::sql::Source;
use crate::web::{Answer, Code, Problem};

pub struct Accommodations {
    pub ranking: Ranking,
    pub spans: Vec<Span>,
    pub settings: RankingSettings,
    /// `None` in external mode without the query.
    pub source: Option<Source>,
}

fn item_of(joined: &JoinedRow) -> Item {
    let details: Option<Details> = joined.details.as_ref().and_then(|details| serde_json::from_str(details.get()).ok());
    Item {
        rank: joined.row.rank,
        accommodation_id: joined.row.item.clone(),
        score: Some(joined.row.score.units as u64),
        details: details.unwrap_or_default(),
        previous_rank: joined.row.previous_rank,
    }
}

fn without_redis() -> Content {
    Content { caveats: Caveats::of(Reason::RedisDown), ..Content::default() }
}

impl Accommodations {
    pub fn calendar(&self) -> &Calendar {
        &self.ranking.boards.calendar
    }

    fn heading(&self, interval: Interval, state: RankingState, content: &Content) -> RankingHeading {
        let period = match interval.span {
            Span::Calendar(Unit::Day) => "DAILY".into(),
            Span::Calendar(Unit::Week) => "WEEKLY".into(),
            span => span.to_string(),
        };
        let has_days = interval.last.unit != Unit::All;
        RankingHeading {
            period,
            from: has_days.then(|| interval.first(self.calendar()).first_day),
            to: has_days.then(|| interval.last.last_day()),
            source: if state == RankingState::Unavailable { RankingSource::Fallback } else { RankingSource::Ranking },
            state,
            calculated_at: content.read_at.unwrap_or_else(|| self.calendar().stamp()),
            complete: content.caveats.is_complete() && state != RankingState::Unavailable,
            caveats: content.caveats.clone(),
            truncated: false,
        }
    }

    fn answer(&self, question: &Question, state: RankingState, content: &Content) -> Answer {
        let heading = self.heading(question.interval, state, content);
        let Subject::Rows(Slice::Around { item, .. }) = &question.subject else {
            let items = content.rows.iter().map(item_of).collect();
            return Answer::private(&answer::Ranking {
                heading,
                skipped: content.skipped,
                total: content.total,
                items,
            });
        };

        let own_item = content.rows.first().map(item_of);
        Answer::private(&Standing {
            heading,
            accommodation_id: item.clone(),
            rank: own_item.as_ref().map(|item| item.rank),
            score: own_item.and_then(|item| item.score),
            previous_rank: content.previous_rank,
            total: content.total,
        })
    }

    /// The newest listed accommodations, without scores.
    async fn fallback_page(&self, question: &Question, source: &Source, page: Page) -> Result<Answer, Problem> {
        let region = question.filters.first().map(|filter| filter.value.as_str());
        let newest = newest_listed(source, &self.settings, region, page).await.map_err(|_| Problem::database_down())?;

        let mut items = Vec::new();
        for (rank, (accommodation_id, details)) in (page.offset as u64 + 1..).zip(newest) {
            items.push(Item { rank, accommodation_id, score: None, details, previous_rank: None });
        }
        let heading = self.heading(question.interval, RankingState::Unavailable, &without_redis());
        Ok(Answer::private(&answer::Ranking { heading, skipped: 0, total: None, items }))
    }
}

#[async_trait]
impl Presenter for Accommodations {
    fn ranking(&self) -> &Ranking {
        &self.ranking
    }

    fn retention(&self) -> String {
        format!("rankings are kept for {} days after their week ends", self.settings.retention_days)
    }

    fn render(&self, question: &Question, state: BoardState, content: &Content) -> Answer {
        let answer = match &question.subject {
            Subject::History { item, .. } => {
                Answer::private(&History::new(RANKING_NAME, item, question, state, content, self.calendar()))
            }
            _ if state == BoardState::Ok => self.answer(question, RankingState::Ok, content),
            _ => self.answer(question, RankingState::Stale, content),
        };
        if state == BoardState::Ok { answer.made_public() } else { answer }
    }

    async fn render_failure(
        &self,
        question: &Question,
        failure: &Failure,
        content: &Content,
    ) -> Result<Answer, Problem> {
        if matches!(question.subject, Subject::History { .. }) {
            return Ok(self.render(question, content.state_after(failure), content));
        }

        match failure {
            Failure::Redis(_) => match (&question.subject, &self.source) {
                (Subject::Rows(Slice::Page(page)), Some(source)) => self.fallback_page(question, source, *page).await,
                _ => Ok(self.answer(question, RankingState::Unavailable, &without_redis())),
            },
            _ if content.read_at.is_some() => Ok(self.answer(question, RankingState::Stale, content)),
            Failure::Database => Err(Problem::database_down()),
            _ => Err(Code::Unavailable.because("this ranking is being put together; ask again in a moment")),
        }
    }
}
