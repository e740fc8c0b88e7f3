//! What one commit adds to a day. Merging is done here and not in Lua, so a commit of any size is one
//! push to a list; when the list grows long, its segments are replaced by their sum.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::histogram::Histogram;
use crate::stores::{StoreError, StoreResult};

pub const OTHER_ROUTES: &str = "(other)";
/// A stored segment starts with this many random bytes, by which a script can know it.
pub const ID_BYTES: usize = 16;

#[derive(Default, Serialize, Deserialize)]
pub struct Segment {
    /// In order of first appearance.
    pub routes: Vec<(String, Histogram)>,
    /// By the Unix time at which five minutes start.
    pub slots: BTreeMap<i64, Histogram>,
}

impl Segment {
    pub fn encode(&self) -> Vec<u8> {
        postcard::to_extend(self, uuid::Uuid::new_v4().as_bytes().to_vec()).unwrap_or_default()
    }

    /// The first `max_routes` routes keep their names. That depends only on the list's order, so every
    /// reader and every compaction agrees on which they are.
    pub fn sum(stored: &[Vec<u8>], max_routes: u32) -> StoreResult<Self> {
        let mut routes: IndexMap<String, Histogram> = IndexMap::new();
        let mut others = Histogram::default();
        let mut slots: BTreeMap<i64, Histogram> = BTreeMap::new();
        for bytes in stored {
            let segment: Self = postcard::from_bytes(bytes.get(ID_BYTES..).unwrap_or_default())
                .map_err(|_| StoreError::Transient("a day's histograms are damaged; rebuild that day".into()))?;
            for (route, histogram) in segment.routes {
                if route != OTHER_ROUTES && (routes.len() < max_routes as usize || routes.contains_key(&route)) {
                    routes.entry(route).or_default().merge(&histogram);
                } else {
                    others.merge(&histogram);
                }
            }
            for (slot, histogram) in segment.slots {
                slots.entry(slot).or_default().merge(&histogram);
            }
        }
        let others = (others.count > 0).then(|| (OTHER_ROUTES.to_owned(), others));
        Ok(Self { routes: routes.into_iter().chain(others).collect(), slots })
    }

    /// Of a sum: whether routes have lost their names.
    pub fn is_truncated(&self) -> bool {
        self.routes.last().is_some_and(|(route, _)| route == OTHER_ROUTES)
    }

    pub fn total(&self) -> Histogram {
        let mut total = Histogram::default();
        self.slots.values().for_each(|slot| total.merge(slot));
        total
    }

    pub fn size(&self) -> usize {
        let routes: usize = self.routes.iter().map(|(route, histogram)| route.len() + histogram.size()).sum();
        routes + self.slots.values().map(Histogram::size).sum::<usize>()
    }
}
