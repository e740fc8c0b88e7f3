//! `[ranking]`

use std::time::Duration;

use crate::boards::Span;
use crate::config::{Settings, UsageError, check_cache_ttl, check_retention, section, texts};

/// These periods are counted whatever `periods` says.
const REQUIRED_PERIODS: [&str; 2] = ["day", "week"];

section!(RankingSettings {
    topics: Vec<String> = texts(&["reservations"]),
    accommodation_topics: Vec<String> = texts(&["accommodations"]),
    periods: Vec<String> = texts(&REQUIRED_PERIODS),
    retention_days: u32 = 35,
    #[serde(with = "crate::config::duration")]
    cache_ttl: Duration = Duration::from_secs(60),
    list_unknown: bool = false,
    listed_statuses: Vec<String> = texts(&["ACTIVE"]),
});

impl RankingSettings {
    pub fn take(settings: &mut Settings) -> Result<Self, UsageError> {
        let section = settings.take(super::NAME, Self::default())?;
        check_retention("ranking.retention_days", section.retention_days)?;
        check_cache_ttl("ranking.cache_ttl", section.cache_ttl)?;

        let statuses = &section.listed_statuses;
        if statuses.is_empty() || statuses.iter().any(|status| status.trim().is_empty()) {
            return Err(UsageError::in_settings("ranking.listed_statuses: must name a status, and no empty one"));
        }
        Ok(section)
    }

    /// The periods that may be asked for.
    pub fn spans(&self) -> Result<Vec<Span>, UsageError> {
        let names = [texts(&REQUIRED_PERIODS), self.periods.clone()].concat();
        Span::parse_all(&names).map_err(|cause| UsageError::in_settings(format_args!("ranking.periods: {cause}")))
    }

    pub fn is_listed(&self, status: &str) -> bool {
        self.listed_statuses.iter().any(|listed| listed.trim().eq_ignore_ascii_case(status.trim()))
    }
}
