//! Adds up the cells that a selection covers.

use std::collections::BTreeSet;

use foldhash::HashMap;
use indexmap::IndexSet;

use super::chunk::{Chunk, slot_start};
use super::histogram::Histogram;
use super::keys::OTHER;
use super::selection::Selection;
use crate::calendar::Moment;
use crate::pipeline::{Caveats, Reason};

/// Once an answer has this many rows, further routes count under `(other)`.
const MAX_ROWS: usize = 50_000;

/// The indexes of the two names that [`Totals::names`] starts with.
const EMPTY_NAME: usize = 0;
const OTHER_NAME: usize = 1;

/// What an answer's rows are grouped by.
#[derive(Clone, Copy, Default)]
pub struct Grouping {
    pub by_service: bool,
    pub by_route: bool,
    /// Groups by time: this many slots of a day make one point.
    pub slots_per_point: Option<u16>,
}

/// A field that the rows are not grouped by is empty, or 0.
pub struct Row<'a> {
    pub service: &'a str,
    pub route: &'a str,
    pub start: Moment,
    pub histogram: &'a Histogram,
}

/// `service` and `route` are indexes into [`Totals::names`].
#[derive(PartialEq, Eq, Hash)]
struct RowKey {
    service: usize,
    route: usize,
    start: Moment,
}

pub struct Totals {
    pub selection: Selection,
    grouping: Grouping,
    pub is_available: bool,
    pub is_truncated: bool,
    pub caveats: Caveats,
    /// Set if the first days of the selection are not kept in the detail that it needs.
    pub kept_from: Option<Moment>,
    /// The names of services and routes.
    names: IndexSet<String>,
    histograms: HashMap<RowKey, Histogram>,
    /// Where rows are by route but not by service: each route with each of its services, as indexes into `names`.
    route_services: BTreeSet<(usize, usize)>,
}

impl Totals {
    pub fn new(selection: Selection, grouping: Grouping) -> Self {
        Self {
            selection,
            grouping,
            is_available: true,
            is_truncated: false,
            caveats: Caveats::default(),
            kept_from: None,
            names: IndexSet::from([String::new(), OTHER.into()]),
            histograms: HashMap::default(),
            route_services: BTreeSet::new(),
        }
    }

    /// The answer while Redis is unavailable.
    pub fn unavailable(selection: Selection, grouping: Grouping) -> Self {
        Self { is_available: false, caveats: Caveats::of(Reason::RedisDown), ..Self::new(selection, grouping) }
    }

    pub fn is_complete(&self) -> bool {
        self.is_available && self.caveats.is_complete()
    }

    pub fn is_stale(&self) -> bool {
        self.is_available && self.caveats.is_stale()
    }

    /// Adds the sum of one of the service's lists. If the list is not by five minutes, its whole day must lie
    /// within the selection.
    pub fn add(&mut self, service: &str, day_start: Moment, sum: Chunk) {
        self.is_truncated |= service == OTHER || sum.is_truncated();
        let service_index = self.names.insert_full(service.into()).0;
        let service = if self.grouping.by_service { service_index } else { EMPTY_NAME };
        let notes_services = self.grouping.by_route && !self.grouping.by_service;
        let routes: Vec<Option<usize>> = sum.names.into_iter().map(|route| self.route_index(route)).collect();

        // A route has a cell for each of its slots, and they are adjacent.
        let mut noted_route = None;
        for cell in sum.cells {
            if !self.selection.has_time(slot_start(day_start, cell.slot)) {
                continue;
            }
            let Some(route) = routes.get(cell.name as usize).copied().flatten() else { continue };
            let start = match self.grouping.slots_per_point {
                Some(slots) => slot_start(day_start, cell.slot / slots * slots),
                None => Moment(0),
            };
            self.histograms.entry(RowKey { service, route, start }).or_default().absorb(cell.histogram);
            if notes_services && noted_route != Some(route) {
                self.route_services.insert((route, service_index));
                noted_route = Some(route);
            }
        }
    }

    /// The index of the name under which the route counts. `None` if the route is not selected.
    fn route_index(&mut self, route: String) -> Option<usize> {
        if !self.selection.has_route(&route) {
            return None;
        }
        if !self.grouping.by_route {
            return Some(EMPTY_NAME);
        }
        if self.histograms.len() < MAX_ROWS {
            return Some(self.names.insert_full(route).0);
        }
        if let Some(index) = self.names.get_index_of(&route) {
            return Some(index);
        }
        self.is_truncated = true;
        Some(OTHER_NAME)
    }

    pub fn is_empty(&self) -> bool {
        self.histograms.is_empty()
    }

    pub fn is_estimated(&self) -> bool {
        self.histograms.values().any(|histogram| histogram.is_estimated)
    }

    /// The services that have a route of this name, sorted. Only where rows are by route but not by service.
    pub fn services_of(&self, route: &str) -> Vec<&str> {
        let Some(route) = self.names.get_index_of(route) else { return Vec::new() };
        let pairs = self.route_services.range((route, 0)..(route + 1, 0));
        let mut services: Vec<&str> = pairs.map(|(_, service)| self.names[*service].as_str()).collect();
        services.sort_unstable();
        services
    }

    /// Sorted by service, route and start.
    pub fn rows(&self) -> Vec<Row<'_>> {
        let mut rows = Vec::with_capacity(self.histograms.len());
        for (key, histogram) in &self.histograms {
            let service = &self.names[key.service];
            let route = &self.names[key.route];
            rows.push(Row { service, route, start: key.start, histogram });
        }
        rows.sort_unstable_by_key(|row| (row.service, row.route, row.start));
        rows
    }
}
