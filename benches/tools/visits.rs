//! Views of pages by known viewers, and each page's unique viewers in each week.

use std::collections::{HashMap, HashSet};

use chrono::{DateTime, FixedOffset, NaiveDate};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::parts::{Event, monday_of, skewed, stamp, uuid};

const PAGES: u32 = 5_000;
const VIEWERS: u32 = 500_000;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Visit {
    monday: NaiveDate,
    page: u32,
    viewer: u32,
}

#[derive(Default)]
pub struct Visits {
    earlier: Vec<Visit>,
}

impl Visits {
    /// In two visits of five, the viewer of any earlier visit returns to the same page.
    pub fn event_at(&mut self, rng: &mut Rng, at: DateTime<FixedOffset>) -> Event {
        let monday = monday_of(at.date_naive());
        let visit = if !self.earlier.is_empty() && rng.u8(0..5) < 2 {
            Visit { monday, ..self.earlier[rng.usize(0..self.earlier.len())] }
        } else {
            Visit { monday, page: skewed(rng, PAGES), viewer: rng.u32(0..VIEWERS) }
        };
        self.earlier.push(visit);

        let value = format!(
            r#"{{"page":"/articles/{}","viewer":"{}","viewedAt":"{}"}}"#,
            visit.page,
            uuid(visit.viewer.into()),
            stamp(at)
        );
        Event { key: None, value }
    }

    /// The weekly boards, keyed `<Monday>|<page>`.
    pub fn boards(&self) -> Value {
        let unique: HashSet<&Visit> = self.earlier.iter().collect();
        let mut viewers: HashMap<String, u32> = HashMap::new();
        for visit in unique {
            *viewers.entry(format!("{}|/articles/{}", visit.monday, visit.page)).or_default() += 1;
        }
        json!({ "week": viewers })
    }
}
