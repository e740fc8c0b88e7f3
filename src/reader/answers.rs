//! Turns questions into answers. Each question's last read is kept for when a store is down.

use std::sync::Arc;

use async_trait::async_trait;

use super::content::{BoardState, Content, Failure};
use super::question::{Question, Subject};
use super::ranking::Ranking;
use crate::cache::Cache;
use crate::stores::Outage;
use crate::web::{Answer, CacheMeter, Code, Origin, Problem, Recent};

/// The size of the cache of last reads. An entry counts as twice its answer's size, plus an overhead.
const MAX_LAST_READ_BYTES: u64 = 32 << 20;
const LAST_READ_OVERHEAD_BYTES: usize = 1024;

const TOO_LARGE: &str = "this answer needs boards of over 5,000,000 items, or over 1 GiB of their ids and labels, and \
    no process copies so much; ask for a segment, a shorter period, or fewer periods or segments";

/// A ranking, and the shape of its answers.
#[async_trait]
pub trait Presenter: Send + Sync + 'static {
    fn ranking(&self) -> &Ranking;

    /// For how long the ranking keeps a period, as a sentence.
    fn retention(&self) -> String;

    fn render(&self, question: &Question, state: BoardState, content: &Content) -> Answer;

    /// The answer after a failure. `content` is what this process last had. If it had nothing, `content` is empty and has
    /// no `read_at`.
    async fn render_failure(
        &self,
        question: &Question,
        failure: &Failure,
        content: &Content,
    ) -> Result<Answer, Problem>;
}

#[derive(Clone)]
struct LastRead {
    content: Arc<Content>,
    bytes: usize,
}

struct Fetched {
    answer: Answer,
    was_private: bool,
    origin: Origin,
    question_bytes: usize,
}

pub struct Reader<P> {
    pub rankings: Vec<P>,
    recent: Recent<Question, Fetched>,
    last_reads: Cache<Question, LastRead>,
    meter: CacheMeter,
    outage: Outage,
}

impl<P: Presenter> Reader<P> {
    /// `feature` names the reader in the metrics.
    pub fn new(feature: &str, rankings: Vec<P>) -> Arc<Self> {
        Arc::new(Self {
            rankings,
            recent: Recent::new(|fetched: &Fetched| fetched.answer.size() + fetched.question_bytes),
            last_reads: Cache::new(MAX_LAST_READ_BYTES, None, |read: &LastRead| read.bytes),
            meter: CacheMeter::new(feature),
            outage: Outage::new("reading a ranking"),
        })
    }

    /// `admit_to_private` is asked if the figures were stored under a declaration that was not public.
    pub async fn answer(
        self: &Arc<Self>,
        question: Question,
        admit_to_private: impl FnOnce() -> Result<(), Problem>,
    ) -> Result<Answer, Problem> {
        let fetched = self.recent.get(question, |question| self.clone().fetch(question.clone())).await?;
        if fetched.was_private {
            admit_to_private()?;
        }

        self.meter.count(&fetched.origin);
        Ok(fetched.answer.clone())
    }

    async fn fetch(self: Arc<Self>, question: Question) -> Result<Fetched, Problem> {
        let presenter = &self.rankings[question.ranking_index];
        let is_history = matches!(question.subject, Subject::History { .. });
        if !is_history && !presenter.ranking().boards.is_retained(question.interval) {
            return Err(Code::OutOfRetention.because(presenter.retention()));
        }

        match presenter.ranking().read(&question).await {
            Ok(content) => {
                self.outage.end();
                Ok(self.serve_and_remember(question, content).await)
            }
            Err(failure) => self.serve_last_read(&question, failure).await,
        }
    }

    async fn serve_and_remember(&self, question: Question, content: Content) -> Fetched {
        let state = if content.caveats.is_stale() { BoardState::Stale } else { BoardState::Ok };
        let answer = self.rankings[question.ranking_index].render(&question, state, &content);
        let was_private = content.was_private;
        let question_bytes = question.bytes();

        let bytes = LAST_READ_OVERHEAD_BYTES + question_bytes + 2 * answer.size();
        self.last_reads.insert(question, LastRead { content: Arc::new(content), bytes }).await;
        Fetched { answer, was_private, origin: Origin::computed(), question_bytes }
    }

    async fn serve_last_read(&self, question: &Question, failure: Failure) -> Result<Fetched, Problem> {
        let origin = match &failure {
            Failure::Redis(error) => {
                self.outage.begin(Problem::unless_overloaded(error.clone())?);
                Origin::fallback()
            }
            Failure::TooLarge => return Err(Code::BoardsTooLarge.because(TOO_LARGE)),
            Failure::Database | Failure::Building => Origin::computed(),
        };

        let presenter = &self.rankings[question.ranking_index];
        let last_read = match self.last_reads.get(question).await {
            Some(read) => presenter.ranking().still_showable(question, &read.content, &failure).await,
            None => None,
        };
        let mut content = last_read.unwrap_or_default();
        if let Some(reason) = failure.reason() {
            content.caveats.add(reason);
        }

        let answer = presenter.render_failure(question, &failure, &content).await?;
        Ok(Fetched { answer, was_private: content.was_private, origin, question_bytes: question.bytes() })
    }
}
