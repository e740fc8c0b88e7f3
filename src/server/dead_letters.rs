//! `GET /api/v1/admin/dead-letters`. A process follows the topic from the first request on, and keeps its end.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::Uri;
use indexmap::IndexMap;
use serde::Serialize;
use utoipa::ToSchema;

use crate::app::App;
use crate::sources::kafka::{LetterIds, LetterSummary, StoredLetter, letter_bounds, read_letters};
use crate::status::resolved;
use crate::stores::kafka::Kafka;
use crate::stores::{StoreError, StoreResult};
use crate::web::{Answer, Code, Problem, Query, Recent};

const MAX_KEPT: usize = 10_000;
const MAX_CAUSE_BYTES: usize = 1000;
const MAX_CAUSES: usize = 50;
const PATIENCE: Duration = Duration::from_secs(5);

pub struct Letters {
    app: Arc<App>,
    kafka: Kafka,
    tail: Arc<tokio::sync::Mutex<Tail>>,
    recent: Recent<(), Open>,
}

#[derive(Default)]
struct Tail {
    /// By partition: where the topic began, and how far it has been read.
    firsts: HashMap<i32, i64>,
    positions: HashMap<i32, i64>,
    /// By id, the oldest first.
    letters: IndexMap<LetterIds, LetterSummary>,
    is_cut: bool,
}

struct Open {
    /// The latest first.
    letters: Vec<LetterSummary>,
    complete: bool,
}

impl Tail {
    fn read_on(&mut self, app: &App, kafka: &Kafka) -> StoreResult<()> {
        let bounds = letter_bounds(kafka)?;
        let firsts = HashMap::from_iter(bounds.iter().map(|(partition, first, _)| (partition.number, *first)));
        if firsts != self.firsts {
            *self = Self { firsts, ..Self::default() };
        }
        for (partition, first, end) in bounds {
            let position = self.positions.entry(partition.number).or_insert(first);
            let nearest = end - MAX_KEPT as i64;
            self.is_cut |= *position < nearest;
            *position = nearest.max(*position);
        }
        let letters = &mut self.letters;
        let is_cut = &mut self.is_cut;
        let mut keep_latest = |letters: &mut IndexMap<LetterIds, LetterSummary>| {
            letters.sort_by_key(|_, letter| letter.rejected_at);
            *is_cut |= letters.drain(..letters.len().saturating_sub(MAX_KEPT)).count() > 0;
        };
        let read = read_letters(kafka, &mut self.positions, |letter: StoredLetter<'_>| {
            let mut summary = letter.summary(&app.calendar);
            for text in summary.error.iter_mut().chain(&mut summary.topic) {
                *text = text[..text.floor_char_boundary(MAX_CAUSE_BYTES)].into();
            }
            letters.entry(letter.ids()).or_insert(summary);
            if letters.len() > 2 * MAX_KEPT {
                keep_latest(letters);
            }
            StoreResult::Ok(())
        });
        keep_latest(letters);
        read
    }
}

impl Letters {
    pub fn new(app: &Arc<App>, kafka: &Kafka) -> Arc<Self> {
        let recent = Recent::new(|open: &Open| open.letters.len() * 256);
        Arc::new(Self { app: app.clone(), kafka: kafka.clone(), tail: Arc::default(), recent })
    }

    async fn open(self: Arc<Self>) -> Result<Open, Problem> {
        let read = async {
            let mut tail = self.tail.clone().lock_owned().await;
            let app = self.app.clone();
            let tail = self.kafka.ask(move |kafka| tail.read_on(&app, kafka).map(|()| tail)).await?;
            let ids = Vec::from_iter(tail.letters.keys().copied());
            let are_resolved = resolved::look_up(&self.app.status_reader, &ids).await?;
            let open = tail.letters.values().zip(are_resolved).rev().filter(|(_, is_resolved)| !is_resolved);
            Ok(Open { letters: open.map(|(letter, _)| letter.clone()).collect(), complete: !tail.is_cut })
        };
        let slow = StoreError::Transient("the dead letters are still being read".into());
        let open: StoreResult<Open> = tokio::time::timeout(PATIENCE, read).await.unwrap_or(Err(slow));
        open.map_err(|error| Code::Unavailable.because(error.to_string()))
    }
}

#[derive(Serialize, ToSchema)]
struct OpenLetters<'a> {
    /// How many are not resolved.
    open: usize,
    /// False if there are older letters than the 10,000 that were looked at.
    complete: bool,
    /// The 50 most frequent.
    causes: Vec<LetterCause<'a>>,
    /// The latest first.
    letters: &'a [LetterSummary],
}

#[derive(Serialize, ToSchema)]
struct LetterCause<'a> {
    topic: Option<&'a str>,
    error: Option<&'a str>,
    count: usize,
}

/// The rejected records that are not resolved: their origins, times and causes, without their values
#[utoipa::path(get, path = "/api/v1/admin/dead-letters", tag = "status",
    params(("limit" = Option<u32>, Query, minimum = 1, maximum = 1000, description = "100 by default")),
    responses((status = 200, description = "The open dead letters", body = OpenLetters)))]
pub async fn dead_letters(State(letters): State<Arc<Letters>>, uri: Uri) -> Result<Answer, Problem> {
    let limit = Query::of(&uri).limit(100, 1000)?;
    let Open { letters, complete } = &*letters.recent.get((), |()| letters.clone().open()).await?;
    let mut counts: IndexMap<_, usize> = IndexMap::new();
    letters
        .iter()
        .for_each(|letter| *counts.entry((letter.topic.as_deref(), letter.error.as_deref())).or_default() += 1);
    counts.sort_by_key(|_, count| std::cmp::Reverse(*count));
    let causes = counts.into_iter().take(MAX_CAUSES).map(|((topic, error), count)| LetterCause { topic, error, count });
    let open = letters.len();
    let shown = &letters[..limit.min(letters.len())];
    Ok(Answer::private(&OpenLetters { open, complete: *complete, causes: causes.collect(), letters: shown }))
}
