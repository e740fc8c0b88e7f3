//! What the accommodation routes answer.

use chrono::{DateTime, FixedOffset, NaiveDate};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::pipeline::Caveats;

/// `fallback`: Redis is unreachable, so there are no scores, and a list has the newest listed accommodations.
#[derive(Clone, Copy, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum RankingSource {
    Ranking,
    Fallback,
}

#[derive(Clone, Copy, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum RankingState {
    Ok,
    /// The pipeline of the reservations is stopped or stalled, or the database is down and this is the last answer.
    Stale,
    /// Redis cannot be read, so this is the fallback.
    Unavailable,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RankingHeading {
    /// `DAILY`, `WEEKLY`, or a further period as `ranking.periods` names it.
    pub period: String,
    /// The first and the last day that it touches; null for `all`.
    pub from: Option<NaiveDate>,
    pub to: Option<NaiveDate>,
    pub source: RankingSource,
    pub state: RankingState,
    pub calculated_at: DateTime<FixedOffset>,
    /// False if the period starts before what is kept whole.
    pub complete: bool,
    #[serde(flatten)]
    pub caveats: Caveats,
    /// Always false, since every ranked accommodation is looked at.
    pub truncated: bool,
}

#[derive(Serialize, ToSchema)]
pub struct Ranking {
    #[serde(flatten)]
    pub heading: RankingHeading,
    /// Unlisted or unknown accommodations above the last item; all, if the list is short.
    pub skipped: usize,
    /// The listed accommodations that have a score; null in a fallback answer.
    pub total: Option<u64>,
    pub items: Vec<Item>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Item {
    pub rank: u64,
    pub accommodation_id: String,
    /// Distinct reservations that are not cancelled; null in a fallback answer.
    pub score: Option<u64>,
    #[serde(flatten)]
    pub details: Details,
    /// Null if it had none in the period before, or that period is not complete.
    pub previous_rank: Option<u64>,
}

#[derive(Default, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Details {
    /// Null for an accommodation that the database lacks.
    pub name: Option<String>,
    pub image_url: Option<String>,
    #[schema(value_type = Option<f64>)]
    pub price: Option<serde_json::Number>,
    pub address: Option<String>,
    pub region: Option<String>,
}

/// Among the listed accommodations. One that is not listed, or has no reservation, has nulls.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Standing {
    #[serde(flatten)]
    pub heading: RankingHeading,
    pub accommodation_id: String,
    pub rank: Option<u64>,
    pub score: Option<u64>,
    pub previous_rank: Option<u64>,
    pub total: Option<u64>,
}
