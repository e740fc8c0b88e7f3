//! `[latency]`

use std::collections::BTreeMap;
use std::time::Duration;

use super::objective::Objective;
use super::templates;
use crate::config::{Settings, UsageError, check_range, check_retention, section, texts};

section!(LatencySettings {
    topics: Vec<String> = texts(&["request-timings"]),
    otlp_topics: Vec<String> = Vec::new(),
    retention_days: u32 = 7,
    detail_days: u32 = 7,
    max_services: u32 = 200,
    #[serde(with = "crate::config::duration")]
    dedupe_window: Duration = Duration::from_secs(600),
    max_ids: u32 = 5_000_000,
    objectives: BTreeMap<String, Objective> = BTreeMap::new(),
    max_samples: u32 = 1000,
    max_routes: u32 = 1000,
    include_prefixes: Vec<String> = Vec::new(),
    exclude_substrings: Option<Vec<String>> = None,
    routes: Vec<String> = Vec::new(),
});

impl LatencySettings {
    pub fn take(settings: &mut Settings) -> Result<Self, UsageError> {
        let mut taken =
            settings.take_like(super::NAME, Self { exclude_substrings: Some(Vec::new()), ..Self::default() })?;
        if let Some(topic) = taken.otlp_topics.iter().find(|topic| taken.topics.contains(topic)) {
            return Err(UsageError::in_settings(format_args!(
                "latency.otlp_topics: {topic:?} is in latency.topics too"
            )));
        }
        check_retention("latency.retention_days", taken.retention_days)?;
        check_retention("latency.detail_days", taken.detail_days)?;
        check_range("latency.max_services", taken.max_services, 1..=1000)?;
        check_range("latency.max_ids", taken.max_ids, 20_000..=1_000_000_000)?;
        let window = u32::try_from(taken.dedupe_window.as_secs()).unwrap_or(u32::MAX);
        check_range("latency.dedupe_window, in seconds", window, 1..=86_400)?;
        check_range("latency.objectives, in number", taken.objectives.len() as u32, 0..=100)?;
        for (name, objective) in &taken.objectives {
            let wrong = |cause: &str| {
                UsageError::in_settings(format_args!("latency.objectives.{}.{cause}", name.escape_debug()))
            };
            objective.check(taken.retention_days).map_err(wrong)?;
        }
        check_range("latency.max_samples", taken.max_samples, 1..=100_000)?;
        check_range("latency.max_routes", taken.max_routes, 1..=10_000)?;
        if taken.exclude_substrings.iter().flatten().any(String::is_empty) {
            return Err(UsageError::in_settings(
                "latency.exclude_substrings: an empty text would exclude every request",
            ));
        }
        check_range("latency.routes, in number", taken.routes.len() as u32, 0..=1000)?;
        if let Some(wrong) = taken.routes.iter().find(|template| !templates::is_template(template)) {
            return Err(UsageError::in_settings(format_args!(
                "latency.routes: {wrong:?} must be a path in which whole segments are {{name}}, or the last is {{*name}}"
            )));
        }
        taken.routes.sort_by_key(|template| templates::vagueness(template));
        Ok(taken)
    }
}
