//! `GET /api/v1/admin/dead-letters`. A process follows the topic from the first request on, and keeps the latest
//! letters.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::Uri;
use indexmap::IndexMap;
use serde::Serialize;
use utoipa::ToSchema;

use crate::app::App;
use crate::sources::kafka::{LetterIds, LetterSummary, StoredLetter, read_letters, topic_bounds};
use crate::status::resolved;
use crate::stores::kafka::{Bounds, Kafka};
use crate::stores::{StoreError, StoreResult};
use crate::web::{Answer, Code, Problem, Query, Recent};

const MAX_KEPT: usize = 10_000;
const MAX_CAUSE_BYTES: usize = 1000;
const MAX_CAUSES: usize = 50;
const ESTIMATED_LETTER_BYTES: usize = 256;
const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 1000;
const READ_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Letters {
    app: Arc<App>,
    kafka: Kafka,
    tail: Arc<tokio::sync::Mutex<Tail>>,
    recent: Recent<(), Unresolved>,
}

/// The end of the dead-letter topic, as far as this process has read it.
#[derive(Default)]
struct Tail {
    /// The offset at which each partition began.
    first_offsets: HashMap<i32, i64>,
    /// How far each partition has been read.
    positions: HashMap<i32, i64>,
    /// The oldest first.
    letters: IndexMap<LetterIds, LetterSummary>,
    /// Whether older letters were skipped or dropped.
    is_cut: bool,
}

struct Unresolved {
    /// The latest first.
    letters: Vec<LetterSummary>,
    is_complete: bool,
}

impl Tail {
    fn catch_up(&mut self, app: &App, kafka: &Kafka) -> StoreResult<()> {
        self.choose_positions(kafka)?;

        let read = read_letters(kafka, &mut self.positions, |letter: StoredLetter<'_>| {
            let mut summary = letter.summary(&app.calendar);
            shorten(&mut summary.error);
            shorten(&mut summary.topic);
            self.letters.entry(letter.ids()).or_insert(summary);
            if self.letters.len() > 2 * MAX_KEPT {
                self.is_cut |= keep_latest(&mut self.letters);
            }
            StoreResult::Ok(())
        });
        self.is_cut |= keep_latest(&mut self.letters);
        read
    }

    /// Starts over if the topic's beginning has moved, and skips all but the latest letters of each partition.
    fn choose_positions(&mut self, kafka: &Kafka) -> StoreResult<()> {
        let bounds = topic_bounds(kafka, kafka.dead_letter_topic())?;
        let first_offsets: HashMap<i32, i64> =
            bounds.iter().map(|(partition, bounds)| (partition.number, bounds.first)).collect();
        if first_offsets != self.first_offsets {
            *self = Self { first_offsets, ..Self::default() };
        }

        for (partition, Bounds { first, end }) in bounds {
            let position = self.positions.entry(partition.number).or_insert(first);
            let earliest_kept = end - MAX_KEPT as i64;
            if *position < earliest_kept {
                *position = earliest_kept;
                self.is_cut = true;
            }
        }
        Ok(())
    }
}

/// Copies the start of the text, so that the memory of a long text is freed.
fn shorten(text: &mut Option<String>) {
    if let Some(text) = text {
        *text = text[..text.floor_char_boundary(MAX_CAUSE_BYTES)].into();
    }
}

/// Sorts the letters by time and drops all but the latest. Returns whether any letter was dropped.
fn keep_latest(letters: &mut IndexMap<LetterIds, LetterSummary>) -> bool {
    letters.sort_by_key(|_, letter| letter.rejected_at);
    let excess = letters.len().saturating_sub(MAX_KEPT);
    letters.drain(..excess);
    excess > 0
}

impl Letters {
    pub fn new(app: &Arc<App>, kafka: &Kafka) -> Arc<Self> {
        let recent = Recent::new(|unresolved: &Unresolved| unresolved.letters.len() * ESTIMATED_LETTER_BYTES);
        Arc::new(Self { app: app.clone(), kafka: kafka.clone(), tail: Arc::default(), recent })
    }

    async fn fetch(self: Arc<Self>) -> Result<Unresolved, Problem> {
        let unresolved = match tokio::time::timeout(READ_TIMEOUT, self.read_unresolved()).await {
            Ok(read) => read,
            Err(_) => Err(StoreError::Transient("the dead letters are still being read".into())),
        };
        unresolved.map_err(|error| Code::Unavailable.because(error.to_string()))
    }

    async fn read_unresolved(&self) -> StoreResult<Unresolved> {
        let mut tail = self.tail.clone().lock_owned().await;
        let app = self.app.clone();
        // The lock goes to the blocking thread and comes back, so the reading goes on after a timeout.
        let tail = self.kafka.ask(move |kafka| tail.catch_up(&app, kafka).map(|()| tail)).await?;

        let ids: Vec<LetterIds> = tail.letters.keys().copied().collect();
        let are_resolved = resolved::look_up(&self.app.status_reader, &ids).await?;
        let mut letters = Vec::new();
        for (letter, is_resolved) in tail.letters.values().zip(are_resolved).rev() {
            if !is_resolved {
                letters.push(letter.clone());
            }
        }
        Ok(Unresolved { letters, is_complete: !tail.is_cut })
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
    let limit = Query::parse(&uri).limit(DEFAULT_LIMIT, MAX_LIMIT)?;
    let unresolved = letters.recent.get((), |()| letters.clone().fetch()).await?;

    let open = unresolved.letters.len();
    Ok(Answer::private(&OpenLetters {
        open,
        complete: unresolved.is_complete,
        causes: most_frequent_causes(&unresolved.letters),
        letters: &unresolved.letters[..limit.min(open)],
    }))
}

fn most_frequent_causes(letters: &[LetterSummary]) -> Vec<LetterCause<'_>> {
    let mut counts: IndexMap<_, usize> = IndexMap::new();
    for letter in letters {
        *counts.entry((letter.topic.as_deref(), letter.error.as_deref())).or_default() += 1;
    }
    counts.sort_by_key(|_, count| std::cmp::Reverse(*count));
    counts.into_iter().take(MAX_CAUSES).map(|((topic, error), count)| LetterCause { topic, error, count }).collect()
}
