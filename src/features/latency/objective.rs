//! `[latency.objectives.NAME]`

use serde::{Deserialize, Serialize};

/// Under this slot an objective counts every timing that was checked against the objective, covered or not. That
/// count equals the day's number of timings, unless a writer did not know the objective.
pub const CHECKED_SLOT: u16 = u16::MAX;

const MAX_UNDER_MS: f64 = 86_400_000.0;
const DEFAULT_WINDOW_DAYS: u32 = 7;
const MAX_WINDOW_DAYS: u32 = 366;

/// Requests that an objective covers.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub total: u64,
    /// The requests that failed or were too slow.
    pub bad: u64,
    /// Some of the requests were counted from samples.
    pub is_estimated: bool,
}

impl Counts {
    pub fn good(self) -> u64 {
        self.total.saturating_sub(self.bad)
    }

    pub fn absorb(&mut self, other: Self) {
        self.total += other.total;
        self.bad += other.bad;
        self.is_estimated |= other.is_estimated;
    }
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Objective {
    pub service: Option<String>,
    pub route: Option<String>,
    pub under_ms: f64,
    pub target: f64,
    pub window_days: Option<u32>,
}

impl Objective {
    /// An error names the key that is wrong, and says why.
    pub fn check(&self, retention_days: u32) -> Result<(), &'static str> {
        let is_malformed = |name: &str| name.is_empty() || name.trim() != name;
        if self.service.as_deref().is_some_and(is_malformed) {
            return Err("service: is empty, or has space around it");
        }
        if self.route.as_deref().is_some_and(is_malformed) {
            return Err("route: is empty, or has space around it");
        }
        if !(0.0..=MAX_UNDER_MS).contains(&self.under_ms) {
            return Err("under_ms: must be from 0 to 86,400,000");
        }
        let is_target_valid = self.target > 0.0 && self.target < 1.0;
        if !is_target_valid {
            return Err("target: must lie between 0 and 1, such as 0.99");
        }
        if !(1..=retention_days.min(MAX_WINDOW_DAYS)).contains(&self.window_days(retention_days)) {
            return Err("window_days: must be from 1 to latency.retention_days, and at most 366");
        }
        Ok(())
    }

    pub fn window_days(&self, retention_days: u32) -> u32 {
        self.window_days.unwrap_or(retention_days.min(DEFAULT_WINDOW_DAYS))
    }

    pub fn under_micros(&self) -> u64 {
        (self.under_ms * 1000.0).round() as u64
    }

    pub fn covers(&self, service: &str, route: &str) -> bool {
        self.service.as_ref().is_none_or(|covered| covered == service)
            && self.route.as_ref().is_none_or(|covered| covered == route)
    }

    /// Which requests the objective covers, in words.
    pub fn coverage(&self) -> String {
        let named = |key: &str, name: &Option<String>| name.as_ref().map(|name| format!("the {key} {name:?}"));
        let parts: Vec<String> =
            named("service", &self.service).into_iter().chain(named("route", &self.route)).collect();
        parts.join(" and ")
    }

    /// The objective's counts are stored under this digest. So a new name, target or window keeps the counts, and any
    /// other change starts them anew.
    pub fn digest(&self) -> String {
        let definition = serde_json::json!([self.service, self.route, self.under_micros()]).to_string();
        format!("{:016x}", xxhash_rust::xxh3::xxh3_64(definition.as_bytes()))
    }
}
