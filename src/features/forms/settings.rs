//! `[statistics]`

use std::time::Duration;

use crate::config::{Settings, UsageError, check_cache_ttl, check_range, section, texts};

section!(StatisticsSettings {
    topics: Vec<String> = texts(&["applications"]),
    #[serde(with = "crate::config::duration")]
    cache_ttl: Duration = Duration::from_secs(30 * 60),
    min_applicants: u32 = 3,
    release_step: u32 = 5,
    round_to: u32 = 1,
    also_evict: Vec<String> = Vec::new(),
});

impl StatisticsSettings {
    pub fn take(settings: &mut Settings) -> Result<Self, UsageError> {
        let taken = settings.take(super::NAME, Self::default())?;
        check_cache_ttl("statistics.cache_ttl", taken.cache_ttl)?;
        check_range("statistics.release_step", taken.release_step, 1..=1_000_000)?;
        check_range("statistics.round_to", taken.round_to, 1..=1_000_000)?;
        Ok(taken)
    }
}
