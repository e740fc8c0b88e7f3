//! `[latency.objectives.NAME]`

use serde::{Deserialize, Serialize};

/// The slot under which an objective counts every timing that it was held against, covered or not. A day has
/// as many timings as that, unless a writer did not know the objective.
pub const LOOKED_AT: u16 = u16::MAX;

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Objective {
    service: Option<String>,
    route: Option<String>,
    under_ms: f64,
    pub target: f64,
    pub window_days: Option<u32>,
}

impl Objective {
    /// The key that is wrong, and why.
    pub fn check(&self, retention_days: u32) -> Result<(), &'static str> {
        let is_blank = |name: &Option<String>| name.as_ref().is_some_and(|name| name.trim() != name || name.is_empty());
        match () {
            () if is_blank(&self.service) => Err("service: is empty, or has space around it"),
            () if is_blank(&self.route) => Err("route: is empty, or has space around it"),
            () if !(0.0..=86_400_000.0).contains(&self.under_ms) => Err("under_ms: must be from 0 to 86,400,000"),
            () if self.target > 0.0 && self.target < 1.0 => (1..=retention_days.min(366))
                .contains(&self.window_days(retention_days))
                .then_some(())
                .ok_or("window_days: must be from 1 to latency.retention_days, and at most 366"),
            () => Err("target: must lie between 0 and 1, such as 0.99"),
        }
    }

    pub fn window_days(&self, retention_days: u32) -> u32 {
        self.window_days.unwrap_or(retention_days.min(7))
    }

    pub fn under_micros(&self) -> u64 {
        (self.under_ms * 1000.0).round() as u64
    }

    pub fn covers(&self, service: &str, route: &str) -> bool {
        self.service.as_ref().is_none_or(|own| own == service) && self.route.as_ref().is_none_or(|own| own == route)
    }

    /// Its counts are stored under this, so a new name, target or window keeps them, and any other change
    /// starts anew.
    pub fn digest(&self) -> String {
        let meaning = serde_json::json!([self.service, self.route, self.under_micros()]).to_string();
        format!("{:016x}", xxhash_rust::xxh3::xxh3_64(meaning.as_bytes()))
    }
}
