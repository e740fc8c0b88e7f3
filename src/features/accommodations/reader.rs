//! Computes an answer, caches the answer until an event outdates it, and falls back without Redis.

use std::sync::Arc;
use std::time::Instant;

use super::answer::{Item, Ranking, RankingHeading, RankingSource, RankingState, Standing};
use super::directory::Directory;
use super::listed::{Depth, Failure, Listed, ListedBoards};
use super::settings::RankingSettings;
use crate::boards::{self, Interval, Span};
use crate::cache::Cache;
use crate::calendar::{Calendar, Unit};
use crate::pipeline::Liveness;
use crate::stores::StoreError;
use crate::stores::sql::Source;
use crate::web::{Answer, CacheMeter, Code, Origin, Problem, Recent};

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Question {
    pub interval: Interval,
    pub region: Option<String>,
    pub asks: Asks,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Asks {
    Page { offset: usize, limit: usize },
    Standing(String),
}

struct Fetched {
    answer: Answer,
    origin: Origin,
}

/// A board's key, and the combined version of the board and the directory.
struct Board {
    name: String,
    version: String,
}

pub struct Reader {
    boards: boards::Reader,
    liveness: Liveness,
    pub spans: Vec<Span>,
    retention_days: u32,
    directory: Directory,
    listed: ListedBoards,
    recent: Recent<Question, Fetched>,
    /// Finished answers, each with the versions of the boards that it shows.
    kept: Cache<Question, (String, Answer)>,
    meter: CacheMeter,
}

impl Reader {
    pub fn new(
        boards: boards::Reader,
        liveness: Liveness,
        source: Option<Source>,
        spans: Vec<Span>,
        settings: &RankingSettings,
    ) -> Arc<Self> {
        Arc::new(Self {
            listed: ListedBoards::new(boards.keyspace.clone(), settings.cache_ttl),
            boards,
            liveness,
            spans,
            retention_days: settings.retention_days,
            directory: Directory::new(source, settings),
            recent: Recent::new(|fetched| fetched.answer.size()),
            kept: Cache::new(32 << 20, Some(settings.cache_ttl), |(_, answer): &(String, Answer)| 1024 + answer.size()),
            meter: CacheMeter::new(super::NAME),
        })
    }

    pub fn calendar(&self) -> &Calendar {
        &self.boards.calendar
    }

    pub async fn answer(self: &Arc<Self>, question: Question) -> Result<Answer, Problem> {
        let fetched = self.recent.get(question, |question| self.clone().fetch(question.clone())).await?;
        self.meter.count(&fetched.origin);
        Ok(fetched.answer.clone())
    }

    async fn fetch(self: Arc<Self>, question: Question) -> Result<Fetched, Problem> {
        if !self.boards.is_retained(question.interval) {
            let days = self.retention_days;
            return Err(
                Code::OutOfRetention.because(format!("rankings are kept for {days} days after their week ends"))
            );
        }
        if !self.directory.can_list() {
            return Err(Code::NotFound.because("the ranking needs database.queries.accommodations"));
        }
        match self.rank(&question).await {
            Ok((answer, is_computed)) => {
                let origin = if is_computed { Origin::computed() } else { Origin::cached() };
                Ok(Fetched { answer, origin })
            }
            Err(Failure::Database) => Err(Problem::database_down()),
            Err(Failure::Redis(error)) => {
                Problem::unless_overloaded(error)?;
                Ok(Fetched { answer: self.fall_back(&question).await?, origin: Origin::fallback() })
            }
        }
    }

    /// The interval's board, whether it is complete, and the board before if that gives previous ranks.
    async fn locate(&self, interval: Interval) -> Result<(Board, bool, Option<Board>), Failure> {
        let started = Instant::now();
        let description = self.boards.describe(interval).await?;
        let directory = self.directory.refresh(&self.boards.keyspace).await?;
        let board = async |interval: Interval, version: &str| {
            let building = || StoreError::Overloaded("this window is being built".into());
            let name = self.boards.board(interval, "", started).await?.ok_or_else(building)?;
            Ok::<_, StoreError>(Board { name, version: format!("{version}:{directory}") })
        };
        let before = match self.boards.previous(interval, &description.coverage) {
            Some(previous) => Some(board(previous, &self.boards.describe(previous).await?.version).await?),
            None => None,
        };
        Ok((board(interval, &description.version).await?, description.complete, before))
    }

    async fn listed(&self, board: &Board, depth: Depth) -> Result<Arc<Listed>, Failure> {
        self.listed.get(&board.name, &board.version, depth, &self.directory).await
    }

    /// Reads the board deep enough to include each of `ids` that is on the board.
    async fn listed_with(&self, board: &Board, ids: &[&str]) -> Result<Arc<Listed>, Failure> {
        let top = self.listed(board, Depth::Top).await?;
        let lacking: Vec<&str> = ids.iter().copied().filter(|id| top.score(id).is_none()).collect();
        if top.is_cut && !lacking.is_empty() && self.listed.has_any(&board.name, &lacking).await? {
            return self.listed(board, Depth::Whole).await;
        }
        Ok(top)
    }

    /// The answer, and whether it had to be computed.
    async fn rank(&self, question: &Question) -> Result<(Answer, bool), Failure> {
        let (board, complete, before) = self.locate(question.interval).await?;
        let region = question.region.as_deref();
        let is_stale = self.liveness.is_stale().await;
        let versions = |board: &str, before: Option<&String>| format!("{board} {before:?} {is_stale}");
        let current = versions(&board.version, before.as_ref().map(|before| &before.version));
        if let Some((_, answer)) = self.kept.get(question).await.filter(|(version, _)| *version == current) {
            return Ok((answer, false));
        }

        let falls_short = |listed: &Listed| match question.asks {
            Asks::Page { offset, limit } => listed.is_cut && listed.total(region) < offset + limit,
            Asks::Standing(_) => listed.is_cut,
        };
        let mut listed = self.listed(&board, Depth::Top).await?;
        if falls_short(&listed) {
            listed = self.listed(&board, Depth::Whole).await?;
        }
        let (ids, skipped) = match &question.asks {
            Asks::Page { offset, limit } => listed.page(region, *offset, *limit),
            Asks::Standing(id) => (vec![id.as_str()], 0),
        };
        let earlier = match &before {
            Some(before) => Some(self.listed_with(before, &ids).await?),
            None => None,
        };
        let previous_rank = |id: &str| earlier.as_ref()?.rank(id, region);
        let state = if is_stale { RankingState::Stale } else { RankingState::Ok };
        let heading = self.heading(question.interval, state, complete, falls_short(&listed));
        let answer = match &question.asks {
            Asks::Page { offset, .. } => {
                let details = self.directory.details(&ids).await.or(Err(Failure::Database))?;
                // An accommodation that was unlisted a moment ago is left out. Its event outdates this answer.
                let rows = ids.iter().zip(details).filter_map(|(id, details)| Some((*id, details?)));
                let item = |(rank, (id, details)): (usize, (&str, _))| Item {
                    rank,
                    accommodation_id: id.into(),
                    score: listed.score(id),
                    details,
                    previous_rank: previous_rank(id),
                };
                Answer::private(&Ranking { heading, skipped, items: (offset + 1..).zip(rows).map(item).collect() })
            }
            Asks::Standing(id) => {
                let rank = listed.rank(id, region);
                let total = Some(listed.total(region));
                let score = rank.and(listed.score(id));
                let previous_rank = previous_rank(id);
                Answer::private(&Standing { heading, accommodation_id: id.clone(), rank, score, previous_rank, total })
            }
        };
        let answer = if is_stale { answer } else { answer.made_public() };
        let shown = versions(&listed.version, earlier.as_ref().map(|earlier| &earlier.version));
        self.kept.insert(question.clone(), (shown, answer.clone())).await;
        Ok((answer, true))
    }

    async fn fall_back(&self, question: &Question) -> Result<Answer, Problem> {
        let heading = self.heading(question.interval, RankingState::Unavailable, false, false);
        Ok(match &question.asks {
            Asks::Page { offset, limit } => {
                let newest = self.directory.newest_listed(question.region.as_deref(), *offset, *limit).await;
                let item = |(rank, (accommodation_id, details))| Item {
                    rank,
                    accommodation_id,
                    score: None,
                    details,
                    previous_rank: None,
                };
                let items = (offset + 1..).zip(newest.map_err(|_| Problem::database_down())?).map(item).collect();
                Answer::private(&Ranking { heading, skipped: 0, items })
            }
            Asks::Standing(id) => Answer::private(&Standing {
                heading,
                accommodation_id: id.clone(),
                rank: None,
                score: None,
                previous_rank: None,
                total: None,
            }),
        })
    }

    fn heading(&self, interval: Interval, state: RankingState, complete: bool, truncated: bool) -> RankingHeading {
        let period = match interval.span {
            Span::Calendar(Unit::Day) => "DAILY".into(),
            Span::Calendar(Unit::Week) => "WEEKLY".into(),
            span => span.to_string(),
        };
        let days = (interval.last.unit != Unit::All)
            .then(|| (interval.first(self.calendar()).first_day, interval.last.last_day()));
        let (from, to) = days.unzip();
        let source = if state == RankingState::Unavailable { RankingSource::Fallback } else { RankingSource::Ranking };
        RankingHeading { period, from, to, source, state, calculated_at: self.calendar().stamp(), complete, truncated }
    }
}
