//! The ways in which producers write a time.

use chrono::format::{Parsed, StrftimeItems};
use chrono::{DateTime, NaiveDate, NaiveTime, Utc};
use chrono_tz::Tz;

use super::number::{is_spreadsheet_rounded, scale};
use super::value::{Cause, ROUNDED, Shape, Value};
use crate::calendar::{Moment, in_zone};

#[derive(Clone)]
pub struct TimeRules {
    /// Of times that carry no offset.
    pub zone: Tz,
    pub format: Option<String>,
    pub epoch_is_local: bool,
}

impl TimeRules {
    pub fn read(&self, value: &Value<'_>) -> Result<Moment, Cause> {
        // The usual form, which chrono reads fastest. It would put a leap second in the next minute.
        if self.format.is_none()
            && let Ok(time) = DateTime::parse_from_rfc3339(value.text)
            && time.timestamp_subsec_micros() < 1_000_000
        {
            return Ok(Moment(time.timestamp_micros()));
        }
        let text = value.text.trim();
        let moment = match value.shape {
            Shape::Boolean | Shape::Object | Shape::Unreadable => None,
            Shape::List => self.array(text),
            Shape::Number => self.formatted(text).or_else(|| self.epoch(text)),
            _ if is_spreadsheet_rounded(text) => return Err(ROUNDED.into()),
            _ => (self.formatted(text).or_else(|| self.year_first(text)))
                .or_else(|| self.epoch(text))
                .or_else(|| self.array(text))
                .or_else(|| Some(DateTime::parse_from_str(text, "%d/%b/%Y:%H:%M:%S %z").ok()?.to_utc().into())),
        };
        moment.ok_or_else(|| {
            let mut scanner = Scanner(text.as_bytes());
            let ambiguous = scanner.number(1, 2).is_some() && scanner.one_of(b"/.-").is_some();
            Cause::Borrowed(match (&self.format, ambiguous) {
                (Some(_), _) => "does not match the mapping's time_format",
                (None, true) => {
                    "is ambiguous, since the day or the month may come first; say which with time_format in a mapping"
                }
                (None, false) => "is not a time; write RFC 3339 or an epoch number, or set time_format in a mapping",
            })
        })
    }

    fn formatted(&self, text: &str) -> Option<Moment> {
        let format = self.format.as_deref()?;
        let mut parsed = Parsed::new();
        chrono::format::parse(&mut parsed, text, StrftimeItems::new(format)).ok()?;
        if parsed.timestamp().is_none() && parsed.minute().is_none() {
            parsed.set_minute(0).ok()?;
            if parsed.hour_mod_12().is_none() {
                parsed.set_hour(0).ok()?;
            }
        }
        match parsed.to_datetime() {
            Ok(time) => Some(time.to_utc().into()),
            Err(_) => Some(in_zone(parsed.to_naive_datetime_with_offset(0).ok()?, self.zone)),
        }
    }

    /// The units cannot be confused: 10^11 seconds is the year 5138, and 10^11 milliseconds 1973.
    fn epoch(&self, text: &str) -> Option<Moment> {
        let power = match scale(text, 0)?.whole {
            // 20260826100000 is no time in the 27th century.
            20_000_000_000_000..22_000_000_000_000 => return None,
            0..100_000_000_000 => 6,
            100_000_000_000..100_000_000_000_000 => 3,
            100_000_000_000_000..100_000_000_000_000_000 => 0,
            _ => -3,
        };
        let micros = scale(text, power)?;
        let moment = Moment(i64::try_from(micros.whole).ok()? * if micros.negative { -1 } else { 1 });
        Some(if self.epoch_is_local { in_zone(DateTime::<Utc>::from(moment).naive_utc(), self.zone) } else { moment })
    }

    /// Jackson leaves out the parts at the end that are zero.
    fn array(&self, text: &str) -> Option<Moment> {
        let parts: Vec<u32> = serde_json::from_str(text).ok().filter(|parts: &Vec<u32>| parts.len() <= 7)?;
        let part = |at: usize| parts.get(at).copied().unwrap_or(0);
        let day = NaiveDate::from_ymd_opt(part(0).try_into().ok()?, part(1), part(2))?;
        Some(in_zone(day.and_hms_nano_opt(part(3), part(4), part(5), part(6))?, self.zone))
    }

    fn year_first(&self, text: &str) -> Option<Moment> {
        if self.format.as_ref().is_some_and(|format| format.starts_with("%Y") && format.get(3..5) == Some("%d")) {
            return None;
        }
        let mut scanner = Scanner(text.as_bytes());
        let day = scanner.date()?;
        if scanner.0.is_empty() {
            return Some(in_zone(day.and_time(NaiveTime::MIN), self.zone));
        }
        scanner.one_of(b"Tt ")?;
        let time = day.and_time(scanner.time()?);
        if scanner.0.is_empty() {
            return Some(in_zone(time, self.zone));
        }
        let offset = scanner.offset()?;
        // Java's ZonedDateTime adds the zone's name, which the offset makes redundant.
        matches!(scanner.0, [] | [b'[', .., b']'])
            .then(|| Moment(time.and_utc().timestamp_micros() - offset * Moment::SECOND))
    }
}

struct Scanner<'a>(&'a [u8]);

impl Scanner<'_> {
    fn number(&mut self, min_digits: usize, max_digits: usize) -> Option<u32> {
        let length = self.0.iter().take(max_digits).take_while(|b| b.is_ascii_digit()).count();
        let (digits, rest) = self.0.split_at(length);
        self.0 = rest;
        (length >= min_digits).then(|| digits.iter().fold(0, |number, b| number * 10 + u32::from(b - b'0')))
    }

    fn one_of(&mut self, bytes: &[u8]) -> Option<u8> {
        let (first, rest) = self.0.split_first().filter(|(first, _)| bytes.iter().any(|b| b == *first))?;
        self.0 = rest;
        Some(*first)
    }

    fn word(&mut self, word: &str) -> bool {
        let found =
            self.0.split_at_checked(word.len()).filter(|(start, _)| start.eq_ignore_ascii_case(word.as_bytes()));
        found.inspect(|(_, rest)| self.0 = rest).is_some()
    }

    fn spaces(&mut self) {
        self.0 = self.0.trim_ascii_start();
    }

    /// Korean spreadsheets write `2026. 8. 26.`
    fn date(&mut self) -> Option<NaiveDate> {
        let year = self.number(4, 4)?;
        let separator = self.one_of(b"-/.")?;
        self.spaces();
        let month = self.number(1, 2)?;
        self.one_of(&[separator])?;
        self.spaces();
        let day = self.number(1, 2)?;
        if separator == b'.' {
            self.one_of(b".");
        }
        NaiveDate::from_ymd_opt(year as i32, month, day)
    }

    fn time(&mut self) -> Option<NaiveTime> {
        let before = self.half_of_day("오전", "오후");
        let hour = self.number(1, 2)?;
        self.one_of(b":")?;
        let minute = self.number(2, 2)?;
        let (mut second, mut micros) = (0, 0);
        if self.one_of(b":").is_some() {
            second = self.number(2, 2)?;
            if self.one_of(b".,").is_some() {
                let length = self.0.len();
                micros = self.number(1, 6)? * 10u32.pow((6 - (length - self.0.len())) as u32);
                while self.number(1, 1).is_some() {}
            }
        }
        let hour = match before.or_else(|| self.half_of_day("AM", "PM")) {
            Some(half) => (1..=12).contains(&hour).then_some(hour % 12 + half)?,
            None => hour,
        };
        // A leap second stays in its own minute and day.
        let (second, micros) = if second == 60 { (59, 999_999) } else { (second, micros) };
        NaiveTime::from_hms_micro_opt(hour, minute, second, micros)
    }

    fn half_of_day(&mut self, morning: &str, afternoon: &str) -> Option<u32> {
        self.spaces();
        let hours = if self.word(morning) { Some(0) } else { self.word(afternoon).then_some(12) };
        self.spaces();
        hours
    }

    /// In seconds.
    fn offset(&mut self) -> Option<i64> {
        if self.word("Z") || self.word("UTC") || self.word("GMT") {
            return Some(0);
        }
        let sign = if self.one_of(b"+-")? == b'-' { -1 } else { 1 };
        let hours = self.number(2, 2).filter(|hours| *hours < 24)?;
        let has_minutes = self.one_of(b":").is_some() || self.0.first().is_some_and(u8::is_ascii_digit);
        let minutes = if has_minutes { self.number(2, 2).filter(|minutes| *minutes < 60)? } else { 0 };
        Some(sign * i64::from(hours * 3600 + minutes * 60))
    }
}
