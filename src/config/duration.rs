//! Durations in settings and parameters, such as `90s` or `1h 30m`.

use std::time::Duration;

use humantime_serde::re::humantime;
pub use humantime_serde::serialize;
use serde::de::{Deserialize, Deserializer, Error};

pub fn parse(text: &str) -> Option<Duration> {
    // The library panics where a sum passes 2^64 seconds by its fractions.
    let is_short = text.bytes().filter(u8::is_ascii_digit).count() <= 18;
    is_short.then(|| humantime::parse_duration(text).ok())?
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let duration = String::deserialize(deserializer).ok().as_deref().and_then(parse);
    duration.ok_or_else(|| D::Error::custom("must be a duration in quotes, such as \"60s\""))
}
