//! Instants, and the days and other periods that they fall in.

mod boundaries;
mod period;
mod time_span;

use std::sync::Arc;

pub use boundaries::Boundaries;
use chrono::{DateTime, Days, FixedOffset, NaiveDate, NaiveDateTime, NaiveTime, Offset, TimeDelta, TimeZone, Utc};
use chrono_tz::Tz;
pub use period::{Period, Unit, hour_of_day};
use serde::{Deserialize, Serialize};
pub use time_span::TimeSpan;

/// No event counts on an earlier day. Only a calendar that is far west and starts its days late has such events.
pub const FIRST_DAY: NaiveDate = NaiveDate::from_ymd_opt(1999, 12, 31).unwrap();
pub const LAST_DAY: NaiveDate = NaiveDate::from_ymd_opt(9999, 12, 31).unwrap();

/// Microseconds since the Unix epoch. Serialized as RFC 3339 in UTC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "DateTime<Utc>", into = "DateTime<Utc>")]
pub struct Moment(pub i64);

impl Moment {
    pub const SECOND: i64 = 1_000_000;
    pub const HOUR: i64 = 3600 * Self::SECOND;
    pub const DAY: i64 = 24 * Self::HOUR;
    /// 2000-01-01T00:00:00Z, before which no event lies.
    pub const EARLIEST: Self = Self(946_684_800 * Self::SECOND);
    /// 10000-01-02T00:00:00Z, which leaves room for 9999-12-31 as "never" in any zone.
    pub const LATEST: Self = Self(253_402_387_200 * Self::SECOND);
    /// 9999-12-31T00:00:00Z. A later time is written as this time, since RFC 3339 has no year 10000.
    pub const LAST_WRITTEN: Self = Self(Self::LATEST.0 - 2 * Self::DAY);

    pub fn now() -> Self {
        Utc::now().into()
    }

    pub fn from_millis(millis: i64) -> Self {
        Self(millis.saturating_mul(1000))
    }

    pub fn seconds(self) -> i64 {
        self.0.div_euclid(Self::SECOND)
    }
}

impl From<DateTime<Utc>> for Moment {
    fn from(time: DateTime<Utc>) -> Self {
        Self(time.timestamp_micros())
    }
}

impl From<Moment> for DateTime<Utc> {
    fn from(moment: Moment) -> Self {
        Self::from_timestamp_micros(moment.0.clamp(-Moment::LATEST.0, Moment::LATEST.0)).unwrap_or_default()
    }
}

/// A time zone, the boundaries of days and weeks, and a clock, which tests replace.
#[derive(Clone)]
pub struct Calendar {
    pub zone: Tz,
    /// The setting `time_zone`, if `zone` is a ranking's own.
    pub global_zone: Option<Tz>,
    pub boundaries: Boundaries,
    clock: Arc<dyn Fn() -> Moment + Send + Sync>,
}

impl Calendar {
    pub fn new(zone: Tz, clock: impl Fn() -> Moment + Send + Sync + 'static) -> Self {
        Self { zone, global_zone: None, boundaries: Boundaries::default(), clock: Arc::new(clock) }
    }

    pub fn with_own_zone(&self, zone: Tz) -> Self {
        Self { zone, global_zone: Some(self.zone), ..self.clone() }
    }

    pub fn with_boundaries(&self, boundaries: Boundaries) -> Self {
        Self { boundaries, ..self.clone() }
    }

    /// Whether a date stands for the same time in both calendars.
    pub fn has_days_of(&self, other: &Self) -> bool {
        self.zone == other.zone && self.boundaries.first_hour == other.boundaries.first_hour
    }

    pub fn now(&self) -> Moment {
        (self.clock)()
    }

    pub fn today(&self) -> NaiveDate {
        self.day_of(self.now())
    }

    pub fn local(&self, moment: Moment) -> DateTime<FixedOffset> {
        DateTime::<Utc>::from(moment.min(Moment::LAST_WRITTEN)).with_timezone(&self.zone).fixed_offset()
    }

    /// The current time in whole seconds, as answers give it.
    pub fn stamp(&self) -> DateTime<FixedOffset> {
        self.local(Moment(self.now().seconds() * Moment::SECOND))
    }

    /// The last day that starts at or before `moment`. A day has the date on which it starts.
    pub fn day_of(&self, moment: Moment) -> NaiveDate {
        let moment = moment.min(Moment::LAST_WRITTEN);
        let by_wall_clock = (self.local(moment).naive_local() - self.first_hour()).date();

        // The wall clock is wrong by a day if clocks change across the start of a day.
        if moment < self.start_of(by_wall_clock, 0) {
            return by_wall_clock - Days::new(1);
        }
        if moment >= self.start_of(by_wall_clock, 1) {
            return by_wall_clock + Days::new(1);
        }
        by_wall_clock
    }

    /// The first instant of the day that lies `days` after `day`.
    pub fn start_of(&self, day: NaiveDate, days: u32) -> Moment {
        let Some(day) = day.checked_add_days(Days::new(days.into())) else { return Moment::LATEST };
        in_zone(day.and_time(NaiveTime::MIN + self.first_hour()), self.zone)
    }

    fn first_hour(&self) -> TimeDelta {
        TimeDelta::hours(self.boundaries.first_hour.into())
    }
}

/// A wall-clock time as an instant. When clocks change, a repeated time means the earlier instant, and a skipped time
/// moves forward by the length of the gap.
pub fn in_zone(time: NaiveDateTime, zone: Tz) -> Moment {
    let offset = zone.offset_from_local_datetime(&time).earliest().unwrap_or_else(|| {
        // The time is skipped, so the offset from before the gap applies.
        let day_before = time.checked_sub_days(Days::new(1)).unwrap_or(time);
        zone.offset_from_utc_datetime(&day_before)
    });
    let offset_micros = i64::from(offset.fix().local_minus_utc()) * Moment::SECOND;
    Moment(time.and_utc().timestamp_micros() - offset_micros)
}

/// Reads exactly `YYYY-MM-DD`.
pub fn parse_date(text: &str) -> Result<NaiveDate, &'static str> {
    match text.parse::<NaiveDate>() {
        Ok(date) if has_date_shape(text) => Ok(date),
        _ => Err("must be a date that exists, written YYYY-MM-DD"),
    }
}

/// Whether the text has digits just where `YYYY-MM-DD` has letters. Chrono alone also reads forms such as `2026-2-8`.
fn has_date_shape(text: &str) -> bool {
    let shape = "YYYY-MM-DD";
    text.len() == shape.len()
        && text.bytes().zip(shape.bytes()).all(|(byte, wanted)| byte.is_ascii_digit() == wanted.is_ascii_alphabetic())
}

/// An inclusive range of days. Either end may be open.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DateRange {
    pub since: Option<NaiveDate>,
    pub until: Option<NaiveDate>,
}

impl DateRange {
    pub fn is_everything(self) -> bool {
        self == Self::default()
    }

    pub fn contains(self, day: NaiveDate) -> bool {
        self.since.is_none_or(|since| since <= day) && self.until.is_none_or(|until| day <= until)
    }

    /// The days that both ranges hold, if there are any.
    pub fn shared_with(self, other: Self) -> Option<Self> {
        let since = self.since.max(other.since);
        let until = [self.until, other.until].into_iter().flatten().min();
        if let Some(first) = since
            && let Some(last) = until
            && first > last
        {
            return None;
        }
        Some(Self { since, until })
    }

    /// From the first instant of the range's first day to the last instant of its last day.
    pub fn span(self, calendar: &Calendar) -> TimeSpan {
        TimeSpan {
            first: self.since.map_or(Moment(0), |day| calendar.start_of(day, 0)),
            last: self.until.map_or(Moment::LATEST, |day| Moment(calendar.start_of(day, 1).0 - 1)),
        }
    }

    /// As the options `--since` and `--until`.
    pub fn options(self) -> Vec<String> {
        let mut options = Vec::new();
        if let Some(day) = self.since {
            options.extend(["--since".to_owned(), day.to_string()]);
        }
        if let Some(day) = self.until {
            options.extend(["--until".to_owned(), day.to_string()]);
        }
        options
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn start(zone: Tz, first_hour: u8, day: &str) -> String {
        let boundaries = Boundaries { first_hour, ..Boundaries::default() };
        let calendar = Calendar::new(zone, Moment::now).with_boundaries(boundaries);
        calendar.local(calendar.start_of(day.parse().unwrap(), 0)).to_rfc3339()
    }

    #[test]
    fn a_day_whose_midnight_is_skipped_starts_at_one() {
        assert_eq!(start(Tz::America__Santiago, 0, "2026-09-06"), "2026-09-06T01:00:00-03:00");
    }

    #[test]
    fn a_day_whose_midnight_is_repeated_starts_at_the_first() {
        assert_eq!(start(Tz::America__Havana, 0, "2026-11-01"), "2026-11-01T00:00:00-04:00");
    }

    #[test]
    fn a_later_start_follows_the_wall_clock() {
        assert_eq!(start(Tz::Europe__Berlin, 5, "2026-03-29"), "2026-03-29T05:00:00+02:00");
        assert_eq!(start(Tz::Europe__Berlin, 2, "2026-03-29"), "2026-03-29T03:00:00+02:00");
        assert_eq!(start(Tz::Europe__Berlin, 2, "2026-10-25"), "2026-10-25T02:00:00+02:00");
    }

    #[test]
    fn only_whole_dates_parse() {
        assert!(parse_date("2026-02-28").is_ok());
        for bad in ["2026-02-30", "2026-2-8", "+2026-02-8", "2026-02-8 ", "today"] {
            assert!(parse_date(bad).is_err(), "{bad}");
        }
    }
}
