//! What the routes of declared rankings answer.

use chrono::{DateTime, FixedOffset};
use serde::Serialize;
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::settings::{Declaration, Order, ScoreName, Ties};
use crate::decode::Amount;
use crate::pipeline::Caveats;
use crate::reader::BoardState;

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RankingRow<'a> {
    /// Equal scores share one, unless the ranking has `ties = "first"`.
    pub rank: u64,
    pub item: &'a str,
    pub label: Option<&'a str>,
    #[schema(value_type = f64)]
    pub score: Amount,
    /// The item's lines in the period. Only with `average` or `min_count`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub count: Option<u64>,
    /// The time of the line that gave the score. Only with `latest` or `ties = "first"`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub reached_at: Option<DateTime<FixedOffset>>,
    /// In the period or window before; null if it had none, or that one is not complete.
    pub previous_rank: Option<u64>,
    /// Only with a catalog: the catalog's fields, or null for an item that the catalog lacks.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub details: Option<Option<&'a RawValue>>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct BoardHeading<'a> {
    pub ranking: &'a str,
    pub period: String,
    pub state: BoardState,
    /// False if the period starts before what is kept whole, or this segment was left out of it.
    pub complete: bool,
    #[serde(flatten)]
    pub caveats: &'a Caveats,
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
    /// The listed items that have a score and pass the filters; null if that is not known.
    pub total: Option<u64>,
    pub items: &'a [RankingRow<'a>],
}

#[derive(Serialize, ToSchema)]
pub struct BoardStanding<'a> {
    #[serde(flatten)]
    pub board: Board<'a>,
    /// Null if the item has no score.
    pub standing: Option<&'a RankingRow<'a>>,
}

#[derive(Serialize, ToSchema)]
pub struct SegmentSize<'a> {
    pub segment: &'a str,
    /// The listed items that have a score in it.
    pub total: u64,
}

#[derive(Serialize, ToSchema)]
pub struct SegmentList<'a> {
    #[serde(flatten)]
    pub heading: BoardHeading<'a>,
    /// The period has reached `max_segments`, and left further ones out.
    pub truncated: bool,
    pub segments: Vec<SegmentSize<'a>>,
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
#[serde(rename_all = "camelCase")]
pub struct RankingSummary<'a> {
    pub name: &'a str,
    pub periods: Vec<String>,
    /// The names of its segments' fields.
    pub segments: Vec<&'a str>,
    /// The fields of its catalog, which `filter` takes. Only with a catalog.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub fields: Option<&'a [String]>,
    #[schema(inline)]
    pub score: ScoreSummary,
    #[schema(inline)]
    pub order: Order,
    #[schema(inline)]
    pub ties: Ties,
    /// The lines that an item needs to be listed.
    pub min_count: u32,
    /// Whether its records have ids, which can be explained.
    pub has_ids: bool,
    pub decimals: u8,
    pub public: bool,
}

#[derive(Serialize, ToSchema)]
pub struct RankingList<'a> {
    pub rankings: Vec<RankingSummary<'a>>,
}
