//! Why an answer's figures are stale, or may lack events.

use std::collections::BTreeSet;

use chrono::{DateTime, FixedOffset};
use serde::Serialize;
use utoipa::ToSchema;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    RedisDown,
    DatabaseDown,
    /// A partition is stopped or stalled, or has no worker.
    CountingStopped,
    /// The stored figures belong to a declaration with another meaning.
    Redefined,
    /// The catalog's pipeline is stopped or behind, or the look-ups of its query are too old.
    CatalogBehind,
    CatalogLost,
    CatalogEmpty,
    CatalogOutdated,
    /// This process's copy of the board lacks the latest changes.
    CopyBehind,

    /// No writer has begun to store this kind of period.
    NotStarted,
    /// A migration or a rebuild is replacing the stored figures.
    Replacing,
    /// A part of the range is no longer kept.
    Expired,
    /// Events from before `completeFrom` may be missing.
    EventsMissing,
    Evicted,
    /// A file and Kafka may have brought the same records.
    Overlap,
    Capped,
    SegmentLeftOut,
}

impl Reason {
    /// Whether the figures are old. Under any other reason they are current, but the period is not complete.
    fn makes_stale(self) -> bool {
        matches!(
            self,
            Self::RedisDown
                | Self::DatabaseDown
                | Self::CountingStopped
                | Self::Redefined
                | Self::CatalogBehind
                | Self::CatalogLost
                | Self::CatalogEmpty
                | Self::CatalogOutdated
                | Self::CopyBehind
        )
    }
}

#[derive(Clone, Default, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Caveats {
    /// Why the figures are stale or not complete. Left out if there is no reason.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    reasons: BTreeSet<Reason>,
    /// Only with the reason `events-missing`: no event from this time on is known to be missing.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    complete_from: Option<DateTime<FixedOffset>>,
}

impl Caveats {
    pub fn of(reason: Reason) -> Self {
        Self { reasons: [reason].into(), complete_from: None }
    }

    pub fn add(&mut self, reason: Reason) {
        self.reasons.insert(reason);
    }

    pub fn add_missing_events(&mut self, complete_from: DateTime<FixedOffset>) {
        self.add(Reason::EventsMissing);
        self.complete_from = self.complete_from.max(Some(complete_from));
    }

    pub fn extend(&mut self, other: &Self) {
        self.reasons.extend(&other.reasons);
        self.complete_from = self.complete_from.max(other.complete_from);
    }

    pub fn is_stale(&self) -> bool {
        self.reasons.iter().any(|reason| reason.makes_stale())
    }

    /// Stale figures can be complete.
    pub fn is_complete(&self) -> bool {
        self.reasons.iter().all(|reason| reason.makes_stale())
    }
}
