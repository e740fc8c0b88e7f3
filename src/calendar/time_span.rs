//! The time from one instant to another, both included.

use serde::{Deserialize, Serialize};

use super::{Calendar, Moment};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TimeSpan {
    pub first: Moment,
    pub last: Moment,
}

impl TimeSpan {
    pub fn at(time: Moment) -> Self {
        Self { first: time, last: time }
    }

    /// The shortest span that holds both spans.
    #[inline]
    pub fn joined(self, other: Option<Self>) -> Self {
        let Some(other) = other else { return self };
        Self { first: self.first.min(other.first), last: self.last.max(other.last) }
    }

    /// The shortest span that holds all `spans`; `None` if there is no span.
    pub fn around(spans: impl IntoIterator<Item = Self>) -> Option<Self> {
        spans.into_iter().reduce(|joined, span| span.joined(Some(joined)))
    }

    /// Widens `span`, or begins it, so that it holds `time`.
    #[inline]
    pub fn include(span: &mut Option<Self>, time: Moment) {
        *span = Some(Self::at(time).joined(*span));
    }

    pub fn contains(self, other: Self) -> bool {
        self.first <= other.first && other.last <= self.last
    }

    /// The time that both spans hold, if there is any.
    pub fn shared_with(self, other: Self) -> Option<Self> {
        let shared = Self { first: self.first.max(other.first), last: self.last.min(other.last) };
        if shared.first <= shared.last { Some(shared) } else { None }
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.shared_with(other).is_some()
    }

    pub fn describe(self, calendar: &Calendar) -> String {
        let first = calendar.local(self.first).format("%F %T");
        let last = calendar.local(self.last).format("%F %T");
        format!("{first} to {last}")
    }
}
