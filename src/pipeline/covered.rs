//! Spans of time, each under the name of the file that covered it. Looking a time up takes a binary search.

use crate::calendar::{Moment, TimeSpan};

#[derive(Default)]
pub struct Covered {
    /// In the order of their starts.
    named: Vec<(String, TimeSpan)>,
    /// For each span, the latest end among that span and those before it.
    reaches: Vec<Moment>,
}

impl Covered {
    pub fn new(mut named: Vec<(String, TimeSpan)>) -> Self {
        named.sort_by_key(|(_, span)| span.first);
        let mut reaches: Vec<Moment> = Vec::new();
        for (_, span) in &named {
            reaches.push(reaches.last().map_or(span.last, |reach| span.last.max(*reach)));
        }
        Self { named, reaches }
    }

    pub fn spans(&self) -> &[(String, TimeSpan)] {
        &self.named
    }

    #[inline]
    pub fn holds(&self, time: Moment) -> bool {
        self.names_at(time).next().is_some()
    }

    #[inline]
    pub fn names_at(&self, time: Moment) -> impl Iterator<Item = &String> {
        let ended = self.reaches.partition_point(|reach| *reach < time);
        let begun = self.named[ended..].iter().take_while(move |(_, span)| span.first <= time);
        begun.filter(move |(_, span)| time <= span.last).map(|(name, _)| name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_has_the_names_of_all_spans_that_hold_it() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let span = |name: u8| {
                let first = rng.i64(0..30);
                (name.to_string(), TimeSpan { first: Moment(first), last: Moment(first + rng.i64(0..12)) })
            };
            let spans = Vec::from_iter((0..6).map(span));
            let covered = Covered::new(spans.clone());
            for time in (-1..45).map(Moment) {
                let holding = spans.iter().filter(|(_, span)| span.contains(TimeSpan::at(time)));
                let mut found = Vec::from_iter(covered.names_at(time));
                found.sort();
                assert_eq!(found, Vec::from_iter(holding.map(|(name, _)| name)));
            }
        }
    }
}
