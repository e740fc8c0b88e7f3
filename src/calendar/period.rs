//! Calendar periods, from an hour to all time.

use std::fmt::{self, Display, Formatter};

use chrono::{Days, Months, NaiveDate};
use serde::{Deserialize, Serialize};

use super::{Calendar, FIRST_DAY, LAST_DAY, Moment};

/// The greatest number that an hour of a day can have. A day has more than 24 hours when clocks go back.
const LAST_HOUR: i64 = 47;

/// The number of the hour that holds a time, which is given in microseconds since the start of its day.
#[inline]
pub fn hour_of_day(micros: i64) -> u8 {
    (micros / Moment::HOUR).clamp(0, LAST_HOUR) as u8
}

/// A kind of period.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Unit {
    Hour,
    Day,
    Week,
    Month,
    Year,
    All,
}

impl Unit {
    pub const EVERY: [Self; 6] = [Self::Hour, Self::Day, Self::Week, Self::Month, Self::Year, Self::All];

    pub fn name(self) -> &'static str {
        match self {
            Self::Hour => "hour",
            Self::Day => "day",
            Self::Week => "week",
            Self::Month => "month",
            Self::Year => "year",
            Self::All => "all",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::EVERY.into_iter().find(|unit| unit.name() == name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Period {
    pub unit: Unit,
    pub first_day: NaiveDate,
    /// Whole hours since the day began, so that a repeated hour has a number of its own. 0 for other units.
    pub hour: u8,
}

impl Period {
    pub fn hour(day: NaiveDate, hour: u8) -> Self {
        Self { unit: Unit::Hour, first_day: day, hour }
    }

    pub fn day(day: NaiveDate) -> Self {
        Self { unit: Unit::Day, first_day: day, hour: 0 }
    }

    pub fn last_day(self) -> NaiveDate {
        let last_day_of_months = |months: u32| self.first_day.checked_add_months(Months::new(months))?.pred_opt();
        let last = match self.unit {
            Unit::Hour | Unit::Day => Some(self.first_day),
            Unit::Week => self.first_day.checked_add_days(Days::new(6)),
            Unit::Month => last_day_of_months(1),
            Unit::Year => last_day_of_months(12),
            Unit::All => None,
        };
        last.unwrap_or(LAST_DAY).min(LAST_DAY)
    }

    /// The reverse of `to_string`.
    pub fn parse(name: &str) -> Option<Self> {
        if name == "all" {
            return Some(Self { unit: Unit::All, first_day: FIRST_DAY, hour: 0 });
        }
        let (unit, start) = name.split_once(':')?;
        let (day, hour) = start.split_once('T').unwrap_or((start, "0"));
        Some(Self { unit: Unit::named(unit)?, first_day: day.parse().ok()?, hour: hour.parse().ok()? })
    }
}

/// As in keys: `hour:2026-08-26T09`, `week:2026-08-24`, `all`.
impl Display for Period {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        match self.unit {
            Unit::All => formatter.write_str("all"),
            Unit::Hour => write!(formatter, "hour:{}T{:02}", self.first_day, self.hour),
            unit => write!(formatter, "{}:{}", unit.name(), self.first_day),
        }
    }
}

impl Calendar {
    /// The period that holds the given hour of the given day. `hour` counts from the start of the day.
    pub fn period_of(&self, unit: Unit, day: NaiveDate, hour: u8) -> Period {
        self.boundaries.period_of(unit, day, hour)
    }

    pub fn period_at(&self, unit: Unit, moment: Moment) -> Period {
        let day = self.day_of(moment);
        let since_start = moment.0 - self.start_of(day, 0).0;
        self.period_of(unit, day, hour_of_day(since_start))
    }

    pub fn start(&self, period: Period) -> Moment {
        Moment(self.start_of(period.first_day, 0).0 + i64::from(period.hour) * Moment::HOUR)
    }

    /// The first instant after the period.
    pub fn end(&self, period: Period) -> Moment {
        let end_of_day = self.start_of(period.last_day(), 1);
        if period.unit != Unit::Hour {
            return end_of_day;
        }
        // Where clocks change by part of an hour, the day's last hour is short.
        end_of_day.min(Moment(self.start(period).0 + Moment::HOUR))
    }

    pub fn before(&self, period: Period) -> Period {
        self.period_at(period.unit, Moment(self.start(period).0 - 1))
    }

    pub fn after(&self, period: Period) -> Period {
        self.period_at(period.unit, self.end(period))
    }
}

#[cfg(test)]
mod tests {
    use chrono::{Datelike, Weekday};
    use chrono_tz::Tz;
    use fastrand::Rng;

    use super::*;
    use crate::calendar::Boundaries;

    const DATED_UNITS: [Unit; 5] = [Unit::Hour, Unit::Day, Unit::Week, Unit::Month, Unit::Year];
    const MINUTE: i64 = 60 * Moment::SECOND;

    fn calendar(zone: Tz, first_weekday: Weekday, first_hour: u8) -> Calendar {
        Calendar::new(zone, Moment::now).with_boundaries(Boundaries { first_weekday, first_hour })
    }

    /// For each change of the zone's clocks in the year, the last whole hour before the change.
    fn clock_changes(zone: Tz, year: i32) -> Vec<Moment> {
        let calendar = Calendar::new(zone, Moment::now);
        let new_year = calendar.start_of(NaiveDate::from_ymd_opt(year, 1, 1).unwrap(), 0);
        let offset = |moment: Moment| *calendar.local(moment).offset();

        let hours = (0..366 * 24).map(|hour| Moment(new_year.0 + hour * Moment::HOUR));
        hours.filter(|hour| offset(*hour) != offset(Moment(hour.0 + Moment::HOUR))).collect()
    }

    fn check_periods_at(calendar: &Calendar, moment: Moment) {
        let case = format!("{} {:?} {}", calendar.zone, calendar.boundaries, calendar.local(moment));
        let day = calendar.day_of(moment);
        assert!(calendar.start_of(day, 0) <= moment && moment < calendar.start_of(day, 1), "{case}");

        for unit in DATED_UNITS {
            let period = calendar.period_at(unit, moment);
            let next = calendar.after(period);
            assert!(calendar.start(period) <= moment && moment < calendar.end(period), "{period}, {case}");
            assert_eq!(calendar.period_at(unit, calendar.start(period)), period, "{case}");
            assert_eq!(calendar.end(period), calendar.start(next), "{period}, {case}");
            assert_eq!(calendar.before(next), period, "{case}");
            assert_eq!(Period::parse(&period.to_string()), Some(period), "{case}");
        }
        assert_eq!(calendar.period_at(Unit::Week, moment).first_day.weekday(), calendar.boundaries.first_weekday);
    }

    #[test]
    fn periods_follow_each_other_without_a_gap_when_clocks_change() {
        let mut rng = Rng::with_seed(1);
        for (zone, year) in [
            (Tz::Europe__Berlin, 2026),
            // At midnight.
            (Tz::America__Santiago, 2026),
            (Tz::America__Havana, 2026),
            // By half an hour, and by two hours.
            (Tz::Australia__Lord_Howe, 2026),
            (Tz::Antarctica__Troll, 2026),
            // At 02:45, and at 00:01.
            (Tz::Pacific__Chatham, 2026),
            (Tz::America__St_Johns, 2006),
            // By a whole day.
            (Tz::Pacific__Apia, 2011),
        ] {
            let changes = clock_changes(zone, year);
            assert!(changes.len() >= 2, "{zone}");

            for _ in 0..2000 {
                let first_weekday = Weekday::try_from(rng.u8(0..7)).unwrap();
                let first_hour = if rng.bool() { rng.u8(0..4) } else { rng.u8(0..24) };
                let change = changes[rng.usize(0..changes.len())];
                let reach = if rng.bool() { 3 * 4 } else { 48 * 4 };
                let quarters = rng.i64(-reach..=reach);
                let moment = Moment(change.0 + quarters * 15 * MINUTE - rng.i64(0..=1));
                check_periods_at(&calendar(zone, first_weekday, first_hour), moment);
            }
        }
    }

    #[test]
    fn months_and_years_start_with_their_first_day() {
        let calendar = calendar(Tz::Asia__Kathmandu, Weekday::Mon, 5);
        let new_year: Moment = "2027-01-01T05:00:00+05:45".parse::<chrono::DateTime<chrono::Utc>>().unwrap().into();
        let name_at = |unit: Unit, micros: i64| calendar.period_at(unit, Moment(new_year.0 + micros)).to_string();

        assert_eq!(name_at(Unit::Hour, -1), "hour:2026-12-31T23");
        assert_eq!(name_at(Unit::Month, -1), "month:2026-12-01");
        assert_eq!(name_at(Unit::Year, -1), "year:2026-01-01");
        assert_eq!(name_at(Unit::Year, 0), "year:2027-01-01");
    }

    #[test]
    fn the_earliest_and_the_latest_times_have_periods() {
        for zone in [Tz::Etc__GMTPlus12, Tz::Pacific__Kiritimati] {
            let calendar = calendar(zone, Weekday::Sat, 23);
            check_periods_at(&calendar, Moment::EARLIEST);
            assert_eq!(calendar.period_at(Unit::All, Moment::EARLIEST).first_day, FIRST_DAY);
            assert_eq!(calendar.period_at(Unit::Year, Moment::LATEST).last_day(), LAST_DAY);
            assert!(calendar.day_of(Moment(i64::MIN)) < FIRST_DAY);
        }
    }
}
