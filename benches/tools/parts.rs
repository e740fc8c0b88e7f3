//! What events of every kind are made of.

use chrono::{DateTime, Datelike, Days, FixedOffset, NaiveDate, SecondsFormat};
use fastrand::Rng;

#[derive(Clone)]
pub struct Event {
    pub key: Option<String>,
    pub value: String,
}

/// From 1 to `highest`, each about as likely as its reciprocal (Zipf's law).
pub fn skewed(rng: &mut Rng, highest: u32) -> u32 {
    (f64::from(highest + 1).powf(rng.f64()) as u32).min(highest)
}

pub fn monday_of(day: NaiveDate) -> NaiveDate {
    day - Days::new(day.weekday().num_days_from_monday().into())
}

/// A UUID of version 4, always the same for a number.
pub fn uuid(number: u64) -> String {
    let mut rng = Rng::with_seed(number);
    format!(
        "{:08x}-{:04x}-{:04x}-{:04x}-{:012x}",
        rng.u32(..),
        rng.u16(..),
        rng.u16(0x4000..0x5000),
        rng.u16(0x8000..0xc000),
        rng.u64(..) >> 16
    )
}

pub fn stamp(at: DateTime<FixedOffset>) -> String {
    at.to_rfc3339_opts(SecondsFormat::Millis, false)
}
