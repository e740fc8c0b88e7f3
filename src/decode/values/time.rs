//! The ways in which producers write a time.

use chrono::format::{Parsed, StrftimeItems};
use chrono::{DateTime, NaiveDate, NaiveTime, TimeDelta, Utc};
use chrono_tz::Tz;

use super::number::{is_spreadsheet_rounded, scale, without_commas};
use super::time_text;
use super::time_text::Zone;
use super::value::{Cause, ROUNDED, Shape, Value};
use crate::calendar::{Moment, in_zone};

const OTHER_ZONE: &str = "ends in an abbreviation that time_zone does not have then, and those are ambiguous; \
    name the zone as the mapping's time_zone";

#[derive(Clone)]
pub struct TimeRules {
    /// Of times that carry no offset.
    pub zone: Tz,
    pub format: Option<String>,
    pub epoch_is_local: bool,
}

impl TimeRules {
    /// A date or a time that someone has typed. A short number is more likely a mistake than a time in 1970.
    pub fn typed(text: &str, zone: Tz) -> Option<Moment> {
        let is_short_number = text.len() < 9 && text.bytes().all(|b| b.is_ascii_digit());
        let moment = Self { zone, format: None, epoch_is_local: false }.read(&Value::cell(text)?).ok()?;
        (!is_short_number && moment <= Moment::LAST_WRITTEN).then_some(moment)
    }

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
            _ => match self.formatted(text) {
                None => self.written_out(text)?.or_else(|| self.epoch(text)).or_else(|| self.array(text)),
                moment => moment,
            },
        };
        moment.ok_or_else(|| {
            Cause::Borrowed(match (&self.format, time_text::is_ambiguous(text)) {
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
        if format == "excel" {
            return self.day_number(text);
        }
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

    /// Days since the end of 1899, which for any date after February 1900 is the same in all spreadsheets.
    fn day_number(&self, text: &str) -> Option<Moment> {
        let nanodays = scale(&without_commas(text).ok()?, 9).filter(|days| !days.negative)?.whole;
        let millis = (nanodays < 3_000_000 * 1_000_000_000).then(|| (nanodays * 864 + 5000) / 10_000)?;
        let start = NaiveDate::from_ymd_opt(1899, 12, 30)?.and_time(NaiveTime::MIN);
        Some(in_zone(start + TimeDelta::milliseconds(millis as i64), self.zone))
    }

    fn written_out(&self, text: &str) -> Result<Option<Moment>, Cause> {
        let has_day_after_year = |format: &String| format.starts_with("%Y") && format.get(3..5) == Some("%d");
        let parsed = time_text::parse(text).filter(|_| !self.format.as_ref().is_some_and(has_day_after_year));
        let Some((time, zone)) = parsed else { return Ok(None) };
        Ok(Some(match zone {
            Zone::Unstated => in_zone(time, self.zone),
            Zone::Offset(seconds) => Moment(time.and_utc().timestamp_micros() - seconds * Moment::SECOND),
            Zone::Abbreviation(name) => {
                let local = time.and_local_timezone(self.zone);
                let mut candidates = [local.earliest(), local.latest()].into_iter().flatten();
                candidates.find(|time| time.offset().to_string() == name).ok_or(OTHER_ZONE)?.to_utc().into()
            }
        }))
    }

    /// Whether it is what Go, MySQL or an epoch counter writes where there is no time.
    pub fn is_zero(&self, value: Value<'_>) -> bool {
        const YEAR_1: i64 = -62_135_596_800;
        let is_near = |time: Moment, seconds: i64| time.0.abs_diff(seconds * Moment::SECOND) < Moment::DAY as u64;
        let text = value.as_written();
        match scale(text, 0) {
            Some(number) => (number.whole == 0 && number.exact) || text.starts_with(&YEAR_1.to_string()),
            None if value.is_no_number() || text.starts_with("0000-00-00") => true,
            None => self.read(&value).is_ok_and(|time| is_near(time, 0) || is_near(time, YEAR_1)),
        }
    }
}
