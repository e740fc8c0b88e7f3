//! What became of each route from one window to another, and which changes matter most.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use serde::Serialize;
use utoipa::ToSchema;

use super::chunk::SLOT;
use super::figures::Figures;
use super::histogram::Histogram;
use super::totals::Totals;
use crate::calendar::Moment;

/// A difference of fewer standard deviations may be chance.
const MIN_DEVIATIONS: f64 = 3.0;

/// `failing`: it began to fail, or fails far more often. `silent`: it had requests only before. `new`: only after.
/// `continuing`: on both sides. `unknown`: there is no baseline, or the route may yet have a request.
#[derive(Clone, Copy, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = RouteChangeKind)]
enum Kind {
    Failing,
    Silent,
    New,
    Continuing,
    Unknown,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RouteChange<'a> {
    service: &'a str,
    route: &'a str,
    change: Kind,
    /// The rise of the average, times the count after. Null unless both sides have a request.
    lost_ms: Option<f64>,
    before: Figures,
    after: Figures,
}

/// The routes of both sides, the most harmful change first.
pub fn route_changes<'a>(before: &'a Totals, after: &'a Totals, now: Moment) -> Vec<RouteChange<'a>> {
    // A window that has hardly begun, or whose timings are not being read, is empty whatever the deploy did.
    let elapsed = now.0 - after.selection.from.0;
    if after.is_empty() && (after.is_stale() || elapsed < SLOT) {
        return Vec::new();
    }
    let elapsed_share = (elapsed as f64 / after.selection.micros() as f64).min(1.0);

    let no_requests = &Histogram::default();
    let mut routes: BTreeMap<(&str, &str), Sides<'_>> = BTreeMap::new();
    for row in before.rows() {
        routes.insert((row.service, row.route), Sides { before: row.histogram, after: no_requests });
    }
    for row in after.rows() {
        let sides = routes.entry((row.service, row.route)).or_insert(Sides { before: no_requests, after: no_requests });
        sides.after = row.histogram;
    }

    let mut changes = Vec::new();
    for ((service, route), sides) in routes {
        let change = if before.is_empty() { Kind::Unknown } else { sides.kind(elapsed_share) };
        let figures = RouteChange {
            service,
            route,
            change,
            lost_ms: sides.lost_millis(),
            before: sides.before.into(),
            after: sides.after.into(),
        };
        changes.push((sides.harm(change, elapsed_share), figures));
    }
    changes.sort_by(|(a, _), (b, _)| b.partial_cmp(a).unwrap_or(Ordering::Equal));
    changes.into_iter().map(|(_, figures)| figures).collect()
}

/// One route's requests. At least one side has some.
struct Sides<'a> {
    before: &'a Histogram,
    after: &'a Histogram,
}

/// Orders the routes. A stray error, or the silence of a rare route, must not bury a route that got slow.
#[derive(PartialEq, PartialOrd)]
struct Harm {
    /// The errors after the change, if they are too many to be chance.
    errors: u64,
    /// The requests that a silent route should have had, if they are too many to be missing by chance.
    missing_requests: f64,
    lost_ms: f64,
    requests: u64,
}

/// Whether a count differs from 0 by more than chance. Its standard deviation is its square root.
fn is_no_chance(count: f64) -> bool {
    count >= MIN_DEVIATIONS * MIN_DEVIATIONS
}

impl Sides<'_> {
    /// `elapsed_share` is how much of the window after the change has passed.
    fn kind(&self, elapsed_share: f64) -> Kind {
        if self.before.count == 0 {
            Kind::New
        } else if self.after.count == 0 && elapsed_share < 1.0 && !is_no_chance(self.expected_requests(elapsed_share)) {
            Kind::Unknown
        } else if self.after.count == 0 {
            Kind::Silent
        } else if (self.before.errors == 0 && self.after.errors > 0) || self.surely_fails_more() {
            Kind::Failing
        } else {
            Kind::Continuing
        }
    }

    /// Whether the share of errors has doubled at least, by the test of two proportions. Both sides have requests.
    fn surely_fails_more(&self) -> bool {
        let count_before = self.before.count as f64;
        let count_after = self.after.count as f64;
        let share_before = self.before.errors as f64 / count_before;
        let share_after = self.after.errors as f64 / count_after;

        let share = (self.before.errors as f64 + self.after.errors as f64) / (count_before + count_after);
        let deviation = (share * (1.0 - share) * (1.0 / count_before + 1.0 / count_after)).sqrt();
        share_after >= 2.0 * share_before && share_after - share_before > MIN_DEVIATIONS * deviation
    }

    fn expected_requests(&self, elapsed_share: f64) -> f64 {
        self.before.count as f64 * elapsed_share
    }

    fn harm(&self, change: Kind, elapsed_share: f64) -> Harm {
        let is_broken = match change {
            Kind::Failing => self.surely_fails_more(),
            Kind::New => is_no_chance(self.after.errors as f64),
            _ => false,
        };
        let expected_requests = self.expected_requests(elapsed_share);
        let is_missed = change == Kind::Silent && is_no_chance(expected_requests);
        Harm {
            errors: if is_broken { self.after.errors } else { 0 },
            missing_requests: if is_missed { expected_requests } else { 0.0 },
            lost_ms: self.lost_millis().unwrap_or(0.0),
            requests: self.before.count.max(self.after.count),
        }
    }

    /// How much longer the requests after the change took than they would have taken at the earlier average.
    fn lost_millis(&self) -> Option<f64> {
        if self.before.count == 0 || self.after.count == 0 {
            return None;
        }
        let average_before = self.before.sum as f64 / self.before.count as f64;
        let lost_micros = self.after.sum as f64 - average_before * self.after.count as f64;
        Some(lost_micros.round() / 1000.0)
    }
}
