//! `[ranking]`

use std::time::Duration;

use crate::boards::Span;
use crate::config::{Settings, UsageError, check_cache_ttl, check_retention, section, texts};

const ALWAYS_KEPT: [&str; 2] = ["day", "week"];

section!(RankingSettings {
    topics: Vec<String> = texts(&["reservations"]),
    accommodation_topics: Vec<String> = texts(&["accommodations"]),
    periods: Vec<String> = texts(&ALWAYS_KEPT),
    retention_days: u32 = 35,
    #[serde(with = "crate::config::duration")]
    cache_ttl: Duration = Duration::from_secs(60),
    list_unknown: bool = false,
    listed_statuses: Vec<String> = texts(&["ACTIVE"]),
});

impl RankingSettings {
    /// With the periods that may be asked for.
    pub fn take(settings: &mut Settings) -> Result<(Self, Vec<Span>), UsageError> {
        let taken = settings.take(super::NAME, Self::default())?;
        check_retention("ranking.retention_days", taken.retention_days)?;
        check_cache_ttl("ranking.cache_ttl", taken.cache_ttl)?;
        if taken.listed_statuses.is_empty() || taken.listed_statuses.iter().any(|status| status.trim().is_empty()) {
            return Err(UsageError::in_settings("ranking.listed_statuses: must name a status, and no empty one"));
        }
        let spans = Span::parse_all(&[texts(&ALWAYS_KEPT), taken.periods.clone()].concat());
        Ok((taken, spans.map_err(|cause| UsageError::in_settings(format_args!("ranking.periods: {cause}")))?))
    }

    pub fn lists(&self, status: &str) -> bool {
        self.listed_statuses.iter().any(|listed| listed.trim().eq_ignore_ascii_case(status.trim()))
    }
}
