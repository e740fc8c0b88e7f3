//! The ways in which servers write a duration. Sums are kept in nanoseconds, and rounded once.

use serde_json::Value as Json;

use super::number::{scale, without_commas};
use super::value::{Cause, NO_VALUE, Shape, Value};

const NOT_A_DURATION: &str = "is not a number, nor a duration such as 12ms";
const OUT_OF_RANGE: &str = "must be from 0 to 86,400,000 ms";

const MAX_MICROS: u64 = 86_400_000_000;
const NANOS_PER_MICRO: u64 = 1000;

// The powers of ten that turn each unit into nanoseconds.
const NANOSECOND: i32 = 0;
const MICROSECOND: i32 = 3;
const MILLISECOND: i32 = 6;
const SECOND: i32 = 9;

/// A count of nanoseconds, or why a text is not a duration.
type Nanos = Result<u64, &'static str>;

impl Value<'_> {
    /// A duration of up to a day, in microseconds. A number without a unit counts `10^power` microseconds.
    #[inline]
    pub fn micros(self, power: i32) -> Result<u64, Cause> {
        let nanos_power = power + MICROSECOND;
        let nanos = match self.shape {
            Shape::Number => number(self.text, nanos_power)?,
            Shape::Text | Shape::Cell if self.is_placeholder() => return Err(NO_VALUE),
            Shape::Text | Shape::Cell => match number(self.text, nanos_power) {
                Ok(nanos) => nanos,
                Err(_) => sum_of_list(self.text.trim(), nanos_power)?.ok_or(NO_VALUE)?,
            },
            Shape::Object => seconds_and_nanos(self.text)?,
            _ => return Err(NOT_A_DURATION.into()),
        };

        let micros = nanos.saturating_add(NANOS_PER_MICRO / 2) / NANOS_PER_MICRO;
        if micros > MAX_MICROS {
            return Err(OUT_OF_RANGE.into());
        }
        Ok(micros)
    }
}

/// A bare number that counts `10^power` nanoseconds.
#[inline]
fn number(text: &str, power: i32) -> Nanos {
    let number = scale(text, power).ok_or(NOT_A_DURATION)?;
    let is_zero = number.whole == 0 && number.is_exact;
    if number.is_negative && !is_zero {
        return Err(OUT_OF_RANGE);
    }
    Ok(number.whole)
}

/// nginx lists the time of each upstream that it tried, with `-` for an upstream that took no time. `None` if the list
/// has only `-`.
fn sum_of_list(text: &str, power: i32) -> Result<Option<u64>, &'static str> {
    let mut sum: Option<u64> = None;
    for part in text.split(" : ").flat_map(|group| group.split(", ")) {
        if part != "-" {
            let nanos = single_duration(part, power)?;
            sum = Some(nanos.saturating_add(sum.unwrap_or(0)));
        }
    }
    Ok(sum)
}

fn single_duration(text: &str, power: i32) -> Nanos {
    // ISO 8601
    if let Some(iso) = text.strip_prefix("PT").or(text.strip_prefix("P0DT")) {
        return with_units(&iso.to_ascii_lowercase());
    }

    // .NET's TimeSpan
    let parts: Vec<&str> = text.split(':').collect();
    if let [hours, minutes, seconds] = parts[..]
        && !hours.contains('.')
        && !minutes.contains('.')
    {
        return with_units(&format!("{hours}h{minutes}m{seconds}s"));
    }

    if text.ends_with(char::is_alphabetic) {
        return with_units(text);
    }
    number(&without_commas(text)?, power)
}

/// Such as `12 ms` or `2m3.5s`.
fn with_units(mut text: &str) -> Nanos {
    let mut sum: Option<u64> = None;
    while !text.is_empty() {
        let amount_length = text.find(char::is_alphabetic).ok_or(NOT_A_DURATION)?;
        let (amount, rest) = text.split_at(amount_length);
        let unit_length = rest.find(|c: char| !c.is_alphabetic()).unwrap_or(rest.len());
        let (unit, rest) = rest.split_at(unit_length);

        let (power, factor) = match unit {
            "ns" => (NANOSECOND, 1),
            "us" | "µs" | "μs" => (MICROSECOND, 1),
            "ms" | "msec" => (MILLISECOND, 1),
            "s" | "sec" | "secs" | "second" | "seconds" => (SECOND, 1),
            "m" | "min" => (SECOND, 60),
            "h" => (SECOND, 3600),
            _ => return Err(NOT_A_DURATION),
        };
        let nanos = number(&without_commas(amount.trim())?, power)?.saturating_mul(factor);
        sum = Some(nanos.saturating_add(sum.unwrap_or(0)));
        text = rest;
    }
    sum.ok_or(NOT_A_DURATION)
}

/// Protobuf's `Duration` as an object, also in the spellings of Rust and Jackson. A part that is 0 may be left out.
fn seconds_and_nanos(json: &str) -> Nanos {
    let object: Json = serde_json::from_str(json).or(Err(NOT_A_DURATION))?;
    let seconds = member_as_nanos(&object, &["seconds", "secs"], SECOND)?;
    let nanos = member_as_nanos(&object, &["nanos", "nano"], NANOSECOND)?;
    if seconds.is_none() && nanos.is_none() {
        return Err(NOT_A_DURATION);
    }
    Ok(seconds.unwrap_or(0).saturating_add(nanos.unwrap_or(0)))
}

/// Reads the first of `names` that the object has. The member may be a number or a string.
fn member_as_nanos(object: &Json, names: &[&str], power: i32) -> Result<Option<u64>, &'static str> {
    let Some(member) = names.iter().find_map(|name| object.get(*name)) else { return Ok(None) };
    number(member.to_string().trim_matches('"'), power).map(Some)
}
