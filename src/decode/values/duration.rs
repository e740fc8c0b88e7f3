//! The ways in which servers write a duration. Sums are kept in nanoseconds, and rounded once.

use super::number::{scale, without_commas};
use super::value::{Cause, NO_VALUE, Shape, Value};
use serde_json::Value as Json;

const NOT_A_DURATION: &str = "is not a number, nor a duration such as 12ms";
const OUT_OF_RANGE: &str = "must be from 0 to 86,400,000 ms";

type Nanos = Result<u64, &'static str>;

impl Value<'_> {
    /// A duration of up to a day, in microseconds. A number without a unit has `10^power` of them.
    #[inline]
    pub fn micros(self, power: i32) -> Result<u64, Cause> {
        let nanos = match self.shape {
            Shape::Number => number(self.text, power + 3)?,
            Shape::Text | Shape::Cell if self.is_no_number() => return Err(NO_VALUE),
            Shape::Text | Shape::Cell => match number(self.text, power + 3) {
                Ok(nanos) => nanos,
                Err(_) => list(self.text.trim(), power + 3)?.ok_or(NO_VALUE)?,
            },
            Shape::Object => seconds_and_nanos(self.text)?,
            _ => return Err(NOT_A_DURATION.into()),
        };
        Some(nanos.saturating_add(500) / 1000).filter(|micros| *micros <= 86_400_000_000).ok_or(OUT_OF_RANGE.into())
    }
}

#[inline]
fn number(text: &str, power: i32) -> Nanos {
    let number = scale(text, power).ok_or(NOT_A_DURATION)?;
    if number.negative && (number.whole > 0 || !number.exact) { Err(OUT_OF_RANGE) } else { Ok(number.whole) }
}

/// nginx lists the time of each upstream that it tried, with `-` for one that took none.
fn list(text: &str, power: i32) -> Result<Option<u64>, &'static str> {
    let mut parts = text.split(" : ").flat_map(|group| group.split(", ")).filter(|part| *part != "-");
    parts.try_fold(None, |sum: Option<u64>, part| Ok(Some(one(part, power)?.saturating_add(sum.unwrap_or(0)))))
}

fn one(text: &str, power: i32) -> Nanos {
    if let Some(iso) = text.strip_prefix("PT").or(text.strip_prefix("P0DT")) {
        return with_units(&iso.to_ascii_lowercase());
    }
    match text.split(':').collect::<Vec<_>>()[..] {
        // .NET's TimeSpan
        [hours, minutes, seconds] if !hours.contains('.') && !minutes.contains('.') => {
            with_units(&format!("{hours}h{minutes}m{seconds}s"))
        }
        _ if text.ends_with(char::is_alphabetic) => with_units(text),
        _ => number(&without_commas(text)?, power),
    }
}

/// Such as `12 ms` or `2m3.5s`.
fn with_units(mut text: &str) -> Nanos {
    let mut sum: Option<u64> = None;
    while !text.is_empty() {
        let (amount, rest) = text.split_at(text.find(char::is_alphabetic).ok_or(NOT_A_DURATION)?);
        let (unit, rest) = rest.split_at(rest.find(|c: char| !c.is_alphabetic()).unwrap_or(rest.len()));
        let (power, factor) = match unit {
            "ns" => (0, 1),
            "us" | "µs" | "μs" => (3, 1),
            "ms" | "msec" => (6, 1),
            "s" | "sec" | "secs" | "second" | "seconds" => (9, 1),
            "m" | "min" => (9, 60),
            "h" => (9, 3600),
            _ => return Err(NOT_A_DURATION),
        };
        let nanos = number(&without_commas(amount.trim())?, power)?.saturating_mul(factor);
        sum = Some(nanos.saturating_add(sum.unwrap_or(0)));
        text = rest;
    }
    sum.ok_or(NOT_A_DURATION)
}

/// Protobuf's, with the spellings of Rust and Jackson. A part that is 0 may be left out.
fn seconds_and_nanos(json: &str) -> Nanos {
    let object: Json = serde_json::from_str(json).or(Err(NOT_A_DURATION))?;
    let part = |names: [&str; 2], power: i32| {
        let value = names.iter().find_map(|name| object.get(name))?;
        Some(number(value.to_string().trim_matches('"'), power))
    };
    match (part(["seconds", "secs"], 9).transpose()?, part(["nanos", "nano"], 0).transpose()?) {
        (None, None) => Err(NOT_A_DURATION),
        (seconds, nanos) => Ok(seconds.unwrap_or(0).saturating_add(nanos.unwrap_or(0))),
    }
}
