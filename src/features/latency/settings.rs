//! `[latency]`

use crate::config::{Settings, UsageError, check_range, check_retention, section, texts};

section!(LatencySettings {
    topics: Vec<String> = texts(&["request-timings"]),
    retention_days: u32 = 7,
    max_samples: u32 = 1000,
    max_routes: u32 = 1000,
    include_prefixes: Vec<String> = Vec::new(),
    exclude_substrings: Vec<String> =
        texts(&["data-collection-performance", "/api/v1/admin/latency", "/actuator", "/healthz", "/readyz"]),
});

impl LatencySettings {
    pub fn take(settings: &mut Settings) -> Result<Self, UsageError> {
        let taken = settings.take(super::NAME, Self::default())?;
        check_retention("latency.retention_days", taken.retention_days)?;
        check_range("latency.max_samples", taken.max_samples, 1..=100_000)?;
        check_range("latency.max_routes", taken.max_routes, 1..=10_000)?;
        if taken.exclude_substrings.iter().any(String::is_empty) {
            return Err(UsageError::in_settings(
                "latency.exclude_substrings: an empty text would exclude every request",
            ));
        }
        Ok(taken)
    }
}
