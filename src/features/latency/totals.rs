//! Adds up the cells that a selection covers.

use foldhash::HashMap;
use indexmap::IndexSet;

use super::chunk::{Chunk, SLOT};
use super::histogram::Histogram;
use super::keys::OTHER;
use super::selection::Selection;
use crate::calendar::Moment;

/// Of one answer. Further routes count under `(other)`.
const MAX_ROWS: usize = 50_000;

/// What is told apart.
#[derive(Clone, Copy, Default)]
pub struct Grouping {
    pub service: bool,
    pub route: bool,
    /// So many slots of a day make a point.
    pub step: Option<u16>,
}

/// What is not told apart is empty, or 0.
pub struct Row<'a> {
    pub service: &'a str,
    pub route: &'a str,
    pub start: Moment,
    pub histogram: &'a Histogram,
}

pub struct Totals {
    pub selection: Selection,
    pub grouping: Grouping,
    pub is_available: bool,
    pub is_complete: bool,
    pub is_truncated: bool,
    pub is_stale: bool,
    /// Of services and routes.
    names: IndexSet<String>,
    cells: HashMap<(usize, usize, Moment), Histogram>,
}

impl Totals {
    /// As they are while Redis is unavailable.
    pub fn new(selection: Selection, grouping: Grouping) -> Self {
        let (is_available, is_complete, is_truncated, cells) = Default::default();
        let names = IndexSet::from([String::new(), OTHER.into()]);
        Self { selection, grouping, is_available, is_complete, is_truncated, is_stale: false, names, cells }
    }

    /// `sum` is that of one of the service's lists. One that is not by five minutes must lie wholly within.
    pub fn add(&mut self, service: &str, day_start: Moment, sum: Chunk) {
        self.is_truncated |= service == OTHER || sum.is_truncated();
        let service = if self.grouping.service { self.names.insert_full(service.into()).0 } else { 0 };
        let place = |name: String| match &self.selection.route {
            Some(wanted) if *wanted != name => None,
            _ if !self.grouping.route => Some(0),
            _ if self.cells.len() < MAX_ROWS => Some(self.names.insert_full(name).0),
            _ => Some(self.names.get_index_of(&name).unwrap_or_else(|| {
                self.is_truncated = true;
                1
            })),
        };
        let routes: Vec<Option<usize>> = sum.names.into_iter().map(place).collect();
        let start = |slot: u16| Moment(day_start.0 + i64::from(slot) * SLOT);
        for cell in
            sum.cells.into_iter().filter(|cell| (self.selection.from..self.selection.to).contains(&start(cell.slot)))
        {
            if let Some(Some(route)) = routes.get(cell.name as usize) {
                let point = self.grouping.step.map_or(Moment(0), |step| start(cell.slot / step * step));
                self.cells.entry((service, *route, point)).or_default().absorb(cell.histogram);
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.cells.is_empty()
    }

    /// By service, route and start.
    pub fn rows(&self) -> Vec<Row<'_>> {
        let mut rows = Vec::from_iter(self.cells.iter().map(|((service, route, start), histogram)| Row {
            service: &self.names[*service],
            route: &self.names[*route],
            start: *start,
            histogram,
        }));
        rows.sort_unstable_by_key(|row| (row.service, row.route, row.start));
        rows
    }
}
