//! `[statistics]`

use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::config::{Settings, UsageError, check_cache_ttl, check_range, section, texts};
use crate::decode::Value;

section!(StatisticsSettings {
    topics: Vec<String> = texts(&["applications"]),
    #[serde(with = "crate::config::duration")]
    cache_ttl: Duration = Duration::from_secs(30 * 60),
    min_applicants: u32 = 3,
    release_step: u32 = 10,
    round_to: u32 = 5,
    visibility: Visibility = Visibility::Public,
    also_evict: Vec<String> = Vec::new(),
});

/// Whether a form's statistics are on the public route.
#[derive(Clone, Copy, PartialEq, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Visibility {
    Public,
    Private,
}

impl Visibility {
    /// Any value other than `public` means private.
    pub fn of(value: Value<'_>) -> Self {
        if value.as_written().eq_ignore_ascii_case("public") { Self::Public } else { Self::Private }
    }
}

impl StatisticsSettings {
    pub fn take(settings: &mut Settings) -> Result<Self, UsageError> {
        let section = settings.take(super::NAME, Self::default())?;
        check_cache_ttl("statistics.cache_ttl", section.cache_ttl)?;
        check_range("statistics.release_step", section.release_step, 1..=1_000_000)?;
        check_range("statistics.round_to", section.round_to, 1..=1_000_000)?;
        Ok(section)
    }
}
