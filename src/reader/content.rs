//! What a read of a ranking gives, and how a read fails.

use std::ops::Range;

use chrono::{DateTime, FixedOffset};
use serde::Serialize;
use serde_json::value::RawValue;
use utoipa::ToSchema;

use crate::boards::{Point, Row};
use crate::calendar::Moment;
use crate::pipeline::{Caveats, Reason};
use crate::stores::StoreError;

#[derive(Clone, Copy, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum BoardState {
    Ok,
    /// Its pipeline or its catalog's is stopped or stalled, a declaration has changed its meaning, or the catalog's
    /// database is down. This is what it had.
    Stale,
    /// A rolling window, or this process's copy of a large board, is being put together. The rest is what this process
    /// last had, if anything.
    Building,
    /// Redis or the catalog's database cannot be read. The rest is what this process last had, if anything.
    Unavailable,
}

/// A row with what the catalog says of its item. The catalog's label has replaced the ranking's.
#[derive(Clone)]
pub struct JoinedRow {
    pub row: Row,
    pub details: Option<Box<RawValue>>,
}

#[derive(Clone, Default)]
pub struct Content {
    pub read_at: Option<DateTime<FixedOffset>>,
    /// The time that the figures cover.
    pub bounds: Option<Range<Moment>>,
    pub caveats: Caveats,
    /// The figures may belong to another declaration, which was not public.
    pub was_private: bool,
    /// The period has left segments out.
    pub is_truncated: bool,
    /// How many erased items were off the boards.
    pub purged: u64,
    pub total: Option<u64>,
    pub rows: Vec<JoinedRow>,
    /// For a page with a catalog: the unlisted items above its last row, or all unlisted items if the page is short.
    pub skipped: usize,
    /// For a standing with a catalog: the item's previous rank, also if the item has no row now.
    pub previous_rank: Option<u64>,
    /// Each segment with its total.
    pub segments: Vec<(String, u64)>,
    pub points: Vec<Point>,
}

impl Content {
    /// The state of an answer that has this content in place of a read that failed.
    pub fn state_after(&self, failure: &Failure) -> BoardState {
        match failure {
            Failure::Building => BoardState::Building,
            Failure::Database if self.read_at.is_some() => BoardState::Stale,
            _ => BoardState::Unavailable,
        }
    }
}

pub enum Failure {
    Redis(StoreError),
    /// The catalog's source has logged the cause.
    Database,
    /// The work goes on, so a later read gets further.
    Building,
    /// The boards are beyond what a process copies.
    TooLarge,
}

impl Failure {
    /// `None` if no store is down.
    pub fn reason(&self) -> Option<Reason> {
        match self {
            Self::Redis(_) => Some(Reason::RedisDown),
            Self::Database => Some(Reason::DatabaseDown),
            Self::Building | Self::TooLarge => None,
        }
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self::Redis(error)
    }
}
