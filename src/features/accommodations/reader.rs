//! Computes a ranking answer, keeps it until an event makes it old, and falls back without Redis.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, LazyLock};

use chrono::{DateTime, Days, FixedOffset, NaiveDate};
use moka::future::Cache;
use serde::Serialize;
use utoipa::ToSchema;

use super::rules::{self, Details, Item, Listable, Period};
use super::{accommodations, keys};
use crate::calendar::{Calendar, monday_of};
use crate::config::RankingSettings;
use crate::stores::StoreResult;
use crate::stores::redis::{Call, Script, Space};
use crate::stores::sql::Source;
use crate::web::{Answer, CacheMeter, Code, Problem, Recent};

static READ: LazyLock<Script> = LazyLock::new(|| Script::new("no-writes", include_str!("read.lua")));

const MAX_CANDIDATES: usize = 10_000;
const LAST_DATE: NaiveDate = NaiveDate::from_ymd_opt(9999, 12, 31).unwrap();

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Ranking {
    period: Period,
    from: NaiveDate,
    to: NaiveDate,
    source: RankingSource,
    calculated_at: DateTime<FixedOffset>,
    /// Inactive or unknown accommodations above the last listed one; all, if the list is short.
    skipped: usize,
    items: Vec<Item>,
}

/// `fallback`: Redis is unreachable, so these are the newest active accommodations.
#[derive(Clone, Copy, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum RankingSource {
    Ranking,
    Fallback,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Question {
    period: Period,
    from: NaiveDate,
    limit: usize,
}

struct Fetched {
    answer: Answer,
    fallback: bool,
    computed: AtomicBool,
}

type Candidates = Vec<(String, u64)>;

pub struct Reader {
    space: Space,
    /// `None` in external mode without the query.
    source: Option<Source>,
    calendar: Calendar,
    settings: RankingSettings,
    recent: Recent<Question, Fetched>,
    /// Finished answers, each with the version of the ranking that it shows.
    kept: Cache<Question, (String, Answer)>,
    meter: CacheMeter,
}

impl Reader {
    pub fn new(space: Space, source: Option<Source>, calendar: Calendar, settings: &RankingSettings) -> Arc<Self> {
        let weigh =
            |_: &Question, (_, answer): &(String, Answer)| u32::try_from(512 + answer.size()).unwrap_or(u32::MAX);
        Arc::new(Self {
            space,
            source,
            calendar,
            settings: settings.clone(),
            recent: Recent::new(|fetched| fetched.answer.size()),
            kept: Cache::builder().time_to_live(settings.cache_ttl).max_capacity(32 << 20).weigher(weigh).build(),
            meter: CacheMeter::new("ranking"),
        })
    }

    pub(super) async fn answer(
        self: &Arc<Self>,
        period: Period,
        day: Option<NaiveDate>,
        limit: usize,
    ) -> Result<Answer, Problem> {
        let day = day.unwrap_or_else(|| self.calendar.today());
        let question = Question { period, from: if period == Period::Weekly { monday_of(day) } else { day }, limit };
        let fetched = self.recent.get(question, |_| self.clone().fetch(question)).await?;
        self.meter.count(&fetched.computed, fetched.fallback);
        Ok(fetched.answer.clone())
    }

    async fn fetch(self: Arc<Self>, question: Question) -> Result<Fetched, Problem> {
        if rules::expiry(&self.calendar, monday_of(question.from), self.settings.retention_days) <= self.calendar.now()
        {
            let days = self.settings.retention_days;
            return Err(
                Code::OutOfRetention.because(format!("rankings are kept for {days} days after their week ends"))
            );
        }
        if self.source.is_none() && !self.settings.list_unknown {
            return Err(Code::NotFound.because("the ranking needs database.queries.accommodations"));
        }
        let kept = self.kept.get(&question).await;
        let mut listable = Listable::new();
        let mut wanted = question.limit * 5;
        // The details that the first round looks up are used to the end, so the answer is that old.
        let mut first_version: Option<String> = None;
        // Each round reads from the top again: pages read at different times could repeat or miss an id.
        loop {
            let known = kept.as_ref().map_or("", |(version, _)| version);
            let (version, candidates) = match (self.top(question, known, wanted).await, &kept) {
                (Ok((version, Some(candidates))), _) => (version, candidates),
                (Ok(_), Some((_, answer))) => {
                    return Ok(Fetched { answer: answer.clone(), fallback: false, computed: false.into() });
                }
                _ => return self.fall_back(question).await,
            };
            let version = first_version.get_or_insert(version).clone();
            self.look_up(&candidates, &mut listable).await.map_err(|_| Problem::database_down())?;
            let (items, skipped) = rules::list(&candidates, &listable, question.limit);
            if items.len() == question.limit || candidates.len() < wanted || wanted == MAX_CANDIDATES {
                let fetched = self.finished(question, RankingSource::Ranking, items, skipped);
                self.kept.insert(question, (version, fetched.answer.clone())).await;
                return Ok(fetched);
            }
            wanted = (wanted * 4).min(MAX_CANDIDATES);
        }
    }

    async fn top(&self, question: Question, known: &str, wanted: usize) -> StoreResult<(String, Option<Candidates>)> {
        let key = match question.period {
            Period::Daily => keys::daily(question.from),
            Period::Weekly => keys::weekly(question.from),
        };
        let mut call = Call::default();
        call.key(self.space.key(key)).arg(monday_of(question.from).to_string()).arg(known).arg(wanted - 1);
        self.space.run(&READ, &call).await
    }

    async fn look_up(&self, candidates: &Candidates, listable: &mut Listable) -> StoreResult<()> {
        let ids: Vec<&str> =
            candidates.iter().map(|(id, _)| id.as_str()).filter(|id| !listable.contains_key(*id)).collect();
        let mut found = match &self.source {
            Some(source) => accommodations::look_up(source, &ids).await?,
            None => Listable::new(),
        };
        for id in ids {
            let unknown = || self.settings.list_unknown.then(Details::default);
            listable.insert(id.into(), found.remove(id).unwrap_or_else(unknown));
        }
        Ok(())
    }

    async fn fall_back(&self, question: Question) -> Result<Fetched, Problem> {
        let items = match &self.source {
            Some(source) => {
                accommodations::newest_active(source, question.limit).await.map_err(|_| Problem::database_down())?
            }
            None => Vec::new(),
        };
        Ok(self.finished(question, RankingSource::Fallback, items, 0))
    }

    fn finished(
        &self,
        Question { period, from, .. }: Question,
        source: RankingSource,
        items: Vec<Item>,
        skipped: usize,
    ) -> Fetched {
        let to = if period == Period::Weekly { (from + Days::new(6)).min(LAST_DATE) } else { from };
        let ranking = Ranking { period, from, to, source, calculated_at: self.calendar.stamp(), skipped, items };
        Fetched { answer: Answer::public(&ranking), fallback: source == RankingSource::Fallback, computed: true.into() }
    }
}
