//! What the routes of declared rankings answer.

use chrono::{DateTime, FixedOffset};
use serde::Serialize;
use utoipa::ToSchema;

use super::settings::{Declaration, Order, ScoreName};
use crate::boards::Row;

#[derive(Clone, Copy, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum BoardState {
    Ok,
    /// Its pipeline is stopped or stalled, or its declaration has changed its meaning. This is what it had.
    Stale,
    /// A rolling window is being put together. The rest is what this process last had, if anything.
    Building,
    /// Redis cannot be read. The rest is what this process last had, if anything.
    Unavailable,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct BoardHeading<'a> {
    pub ranking: &'a str,
    pub period: String,
    pub state: BoardState,
    /// False if the period starts before what is kept whole, or this segment was left out of it.
    pub complete: bool,
    /// Null for `all`, as is `to`.
    pub from: Option<DateTime<FixedOffset>>,
    /// The first instant after the period.
    pub to: Option<DateTime<FixedOffset>>,
    pub calculated_at: DateTime<FixedOffset>,
}

#[derive(Serialize, ToSchema)]
pub struct Board<'a> {
    #[serde(flatten)]
    pub heading: BoardHeading<'a>,
    pub segment: Option<&'a str>,
    /// The items that have a score; null if that is not known.
    pub total: Option<u64>,
    pub items: &'a [Row],
}

#[derive(Serialize, ToSchema)]
pub struct BoardStanding<'a> {
    #[serde(flatten)]
    pub board: Board<'a>,
    /// Null if the item has no score.
    pub standing: Option<&'a Row>,
}

#[derive(Serialize, ToSchema)]
pub struct SegmentSize {
    pub segment: String,
    /// The items that have a score in it.
    pub total: u64,
}

#[derive(Serialize, ToSchema)]
pub struct SegmentList<'a> {
    #[serde(flatten)]
    pub heading: BoardHeading<'a>,
    /// The period has reached `max_segments`, and left further ones out.
    pub truncated: bool,
    pub segments: &'a [SegmentSize],
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum ScoreSummary {
    Sum,
    Max,
    Min,
    Average,
    Latest,
    Distinct,
}

impl ScoreSummary {
    pub fn of(declaration: &Declaration) -> Self {
        match declaration.score {
            ScoreName::Sum if declaration.distinct.is_some() => Self::Distinct,
            ScoreName::Sum => Self::Sum,
            ScoreName::Max => Self::Max,
            ScoreName::Min => Self::Min,
            ScoreName::Average => Self::Average,
            ScoreName::Latest => Self::Latest,
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct RankingSummary<'a> {
    pub name: &'a str,
    pub periods: Vec<String>,
    /// The names of its segments' fields.
    pub segments: Vec<&'a str>,
    #[schema(inline)]
    pub score: ScoreSummary,
    #[schema(inline)]
    pub order: Order,
    pub decimals: u8,
    pub public: bool,
}

#[derive(Serialize, ToSchema)]
pub struct RankingList<'a> {
    pub rankings: Vec<RankingSummary<'a>>,
}
