//! Durations in settings and parameters, such as `90s` or `1h 30m`.

use std::time::Duration;

use humantime_serde::re::humantime;
pub use humantime_serde::serialize;
use serde::de::{Deserialize, Deserializer, Error};

/// The library panics if fractions take a sum past 2^64 seconds, so a text with more digits is refused.
const MAX_DIGITS: usize = 18;

pub fn parse(text: &str) -> Option<Duration> {
    if text.bytes().filter(u8::is_ascii_digit).count() > MAX_DIGITS {
        return None;
    }
    humantime::parse_duration(text).ok()
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let text = String::deserialize(deserializer).ok();
    text.as_deref().and_then(parse).ok_or_else(|| D::Error::custom("must be a duration in quotes, such as \"60s\""))
}
