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

    /// The shortest span that holds both.
    #[inline]
    pub fn joined(self, other: Option<Self>) -> Self {
        other.map_or(self, |other| Self { first: self.first.min(other.first), last: self.last.max(other.last) })
    }

    /// The shortest span that holds all of these; `None` if there are none.
    pub fn around(spans: impl IntoIterator<Item = Self>) -> Option<Self> {
        spans.into_iter().reduce(|all, span| span.joined(Some(all)))
    }

    /// Widens `span`, or begins it, so that it holds `time`.
    #[inline]
    pub fn include(span: &mut Option<Self>, time: Moment) {
        *span = Some(Self::at(time).joined(*span));
    }

    pub fn contains(self, other: Self) -> bool {
        self.first <= other.first && other.last <= self.last
    }

    /// The time that both hold, if there is any.
    pub fn shared_with(self, other: Self) -> Option<Self> {
        let shared = Self { first: self.first.max(other.first), last: self.last.min(other.last) };
        (shared.first <= shared.last).then_some(shared)
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.shared_with(other).is_some()
    }

    pub fn describe(self, calendar: &Calendar) -> String {
        let [first, last] = [self.first, self.last].map(|time| calendar.local(time).format("%F %T"));
        format!("{first} to {last}")
    }
}
