//! The timings since the last commit, and the chunks that they become.

use std::collections::BTreeMap;

use chrono::NaiveDate;
use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};
use serde::{Deserialize, Serialize};

use super::chunk::{Cell, Chunk, SLOTS_PER_HOUR};
use super::histogram::Histogram;
use super::keys::List;
use super::objective::{LOOKED_AT, Objective};
use super::settings::LatencySettings;

const MAX_TIMINGS: usize = 100_000;
/// These two keep a script under about 10 ms.
const MAX_IDS: usize = 4000;
const MAX_SAMPLES: usize = 8000;
const MAX_NAME_BYTES: usize = 2 << 20;

/// 96 bits of a hash.
pub type IdHash = [u8; 12];

/// A timing, packed so that sorting groups by route, then slot, then duration:
/// route (17 bits), slot (9), microseconds (37), error (1).
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Packed(u64);

impl Packed {
    const ROUTE: u64 = !0 << 47;
    const SLOT: u64 = 0x1ff << 38;

    fn route(self) -> usize {
        (self.0 >> 47) as usize
    }

    fn slot(self) -> u16 {
        ((self.0 & Self::SLOT) >> 38) as u16
    }

    fn measured(self) -> (u64, bool) {
        ((self.0 & !(Self::ROUTE | Self::SLOT)) >> 1, self.0 & 1 == 1)
    }
}

/// What a batch adds to one service's day.
#[derive(Serialize, Deserialize)]
pub struct Part {
    pub day: NaiveDate,
    pub service: String,
    pub count: usize,
    pub route_count: usize,
    /// In one of the day's parts, the latest of all of them.
    pub samples: Vec<u64>,
    pub chunks: Vec<(List, bytes::Bytes)>,
}

type Routes = IndexSet<String, RandomState>;

#[derive(Default)]
pub struct Batch {
    groups: IndexMap<(NaiveDate, String), Routes, RandomState>,
    /// In order, each with its group's place; `None` for one that Redis knew.
    timings: Vec<Option<(u32, Packed)>>,
    /// With the places of their timings.
    pub ids: IndexMap<IdHash, usize, RandomState>,
    name_bytes: usize,
    key: (NaiveDate, String),
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.timings.is_empty()
    }

    pub fn is_full(&self, settings: &LatencySettings) -> bool {
        let most = if settings.max_samples as usize > MAX_SAMPLES { MAX_SAMPLES } else { MAX_TIMINGS };
        self.timings.len() >= most || self.ids.len() >= MAX_IDS || self.name_bytes >= MAX_NAME_BYTES
    }

    pub fn clear(&mut self) {
        self.groups.clear();
        self.timings.clear();
        self.ids.clear();
        self.name_bytes = 0;
    }

    /// For the timing that is added next. Returns whether it is new to this batch.
    pub fn add_id(&mut self, id: IdHash) -> bool {
        *self.ids.entry(id).or_insert(self.timings.len()) == self.timings.len()
    }

    #[inline]
    pub fn add(&mut self, (day, slot): (NaiveDate, u16), service: &str, route: &str, (micros, is_error): (u64, bool)) {
        self.key.0 = day;
        service.clone_into(&mut self.key.1);
        let group = self.groups.get_index_of(&self.key).unwrap_or_else(|| {
            self.name_bytes += 200 + service.len();
            self.groups.insert_full(self.key.clone(), Routes::default()).0
        });
        let routes = &mut self.groups[group];
        let route = routes.get_index_of(route).unwrap_or_else(|| {
            self.name_bytes += 20 + route.len();
            routes.insert_full(route.into()).0
        });
        let packed = (route as u64) << 47 | u64::from(slot) << 38 | micros << 1 | u64::from(is_error);
        self.timings.push(Some((group as u32, Packed(packed))));
    }

    /// Takes out the ids at these places, which rise, and their timings.
    pub fn drop_known(&mut self, places: &[usize]) {
        let mut place = 0..;
        self.ids.retain(|_, timing| {
            let is_known = place.next().is_some_and(|place| places.binary_search(&place).is_ok());
            self.timings[*timing].take_if(|_| is_known).is_none()
        });
    }

    pub fn parts(&self, settings: &LatencySettings, has_detail: impl Fn(NaiveDate) -> bool) -> Vec<Part> {
        let mut by_group: Vec<Vec<Packed>> = vec![Vec::new(); self.groups.len()];
        let mut days: HashMap<NaiveDate, usize> = HashMap::default();
        // Each group's samples go to the first group of its day.
        let keepers = Vec::from_iter(self.groups.keys().zip(0..).map(|((day, _), at)| *days.entry(*day).or_insert(at)));
        let mut samples: Vec<Vec<u64>> = vec![Vec::new(); self.groups.len()];
        for (group, timing) in self.timings.iter().rev().flatten() {
            by_group[*group as usize].push(*timing);
            let samples = &mut samples[keepers[*group as usize]];
            samples.extend((samples.len() < settings.max_samples as usize).then_some(timing.measured().0));
        }
        let mut parts = Vec::new();
        for ((((day, service), routes), mut timings), keeper) in self.groups.iter().zip(by_group).zip(keepers) {
            if timings.is_empty() {
                continue;
            }
            let mut chunks = vec![
                (List::Routes, chunk(&mut without(Packed::SLOT, &timings), |route| &routes[route])),
                (List::Slots, chunk(&mut without(Packed::ROUTE, &timings), |_| "")),
            ];
            if has_detail(*day) {
                let hour = |timing: &Packed| (timing.slot() / SLOTS_PER_HOUR) as u8;
                timings.sort_unstable_by_key(hour);
                for timings in timings.chunk_by_mut(|a, b| hour(a) == hour(b)) {
                    chunks.push((List::Detail(hour(&timings[0])), chunk(timings, |route| &routes[route])));
                }
            }
            if !settings.objectives.is_empty() {
                chunks.push((List::Objectives, judge(settings.objectives.values(), service, routes, &timings)));
            }
            parts.push(Part {
                day: *day,
                service: service.clone(),
                count: timings.len(),
                route_count: routes.len(),
                samples: std::mem::take(&mut samples[keeper]).into_iter().rev().collect(),
                chunks: chunks.into_iter().map(|(list, chunk)| (list, chunk.encode().into())).collect(),
            });
        }
        parts
    }
}

fn without(bits: u64, timings: &[Packed]) -> Vec<Packed> {
    timings.iter().map(|timing| Packed(timing.0 & !bits)).collect()
}

fn chunk<'a>(timings: &mut [Packed], name: impl Fn(usize) -> &'a str) -> Chunk {
    timings.sort_unstable();
    let mut chunk = Chunk::default();
    for (of_route, place) in timings.chunk_by(|a, b| a.route() == b.route()).zip(0..) {
        chunk.names.push(name(of_route[0].route()).into());
        for of_slot in of_route.chunk_by(|a, b| a.slot() == b.slot()) {
            let histogram = Histogram::of_sorted(of_slot.iter().map(|timing| timing.measured()));
            chunk.cells.push(Cell { name: place, slot: of_slot[0].slot(), histogram });
        }
    }
    chunk
}

/// Counts each objective's requests, with the bad ones as errors.
fn judge<'a>(
    objectives: impl Iterator<Item = &'a Objective>,
    service: &str,
    routes: &Routes,
    timings: &[Packed],
) -> Chunk {
    let mut chunk = Chunk::default();
    for objective in objectives {
        let digest = objective.digest();
        if chunk.names.contains(&digest) {
            continue;
        }
        let name = chunk.names.len() as u32;
        let limit = objective.under_micros();
        let mut slots = BTreeMap::from([(LOOKED_AT, (timings.len() as u64, 0))]);
        let covered = Vec::from_iter(routes.iter().map(|route| objective.covers(service, route)));
        for timing in timings.iter().filter(|timing| covered[timing.route()]) {
            let (micros, is_error) = timing.measured();
            let (count, bad) = slots.entry(timing.slot()).or_default();
            *count = *count + 1;
            *bad = *bad + u64::from(is_error || micros > limit);
        }
        chunk.names.push(digest);
        let cell = |(slot, (count, bad))| Cell { name, slot, histogram: Histogram::of_counts(count, bad) };
        chunk.cells.extend(slots.into_iter().map(cell));
    }
    chunk
}
