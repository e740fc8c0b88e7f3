//! Spans of time, each under the name of the file that covered it. Looking a time up takes a binary search.

use crate::calendar::{Moment, TimeSpan};

#[derive(Default)]
pub struct Covered {
    /// Each file's name with its span, sorted by the span's start.
    spans: Vec<(String, TimeSpan)>,
    /// For each span, the latest end among that span and all earlier spans.
    latest_ends: Vec<Moment>,
}

impl Covered {
    pub fn new(mut spans: Vec<(String, TimeSpan)>) -> Self {
        spans.sort_by_key(|(_, span)| span.first);

        let mut latest_ends: Vec<Moment> = Vec::new();
        for (_, span) in &spans {
            let previous_end = latest_ends.last().copied().unwrap_or(span.last);
            latest_ends.push(previous_end.max(span.last));
        }
        debug_assert!(latest_ends.is_sorted(), "the binary search needs sorted ends");
        Self { spans, latest_ends }
    }

    pub fn spans(&self) -> &[(String, TimeSpan)] {
        &self.spans
    }

    #[inline]
    pub fn holds(&self, time: Moment) -> bool {
        self.names_at(time).next().is_some()
    }

    #[inline]
    pub fn names_at(&self, time: Moment) -> impl Iterator<Item = &String> {
        let first_candidate = self.latest_ends.partition_point(|end| *end < time);
        let candidates = self.spans[first_candidate..].iter().take_while(move |(_, span)| span.first <= time);
        candidates.filter(move |(_, span)| time <= span.last).map(|(name, _)| name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_has_the_names_of_all_spans_that_hold_it() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let random_span = |name: u8| {
                let first = rng.i64(0..30);
                (name.to_string(), TimeSpan { first: Moment(first), last: Moment(first + rng.i64(0..12)) })
            };
            let spans: Vec<(String, TimeSpan)> = (0..6).map(random_span).collect();
            let covered = Covered::new(spans.clone());

            for time in (-1..45).map(Moment) {
                let holding = spans.iter().filter(|(_, span)| span.contains(TimeSpan::at(time)));
                let expected: Vec<&String> = holding.map(|(name, _)| name).collect();
                let mut found: Vec<&String> = covered.names_at(time).collect();
                found.sort();
                assert_eq!(found, expected);
            }
        }
    }
}
