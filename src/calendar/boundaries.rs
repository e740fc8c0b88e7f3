//! Where a calendar's weeks and days start.

use chrono::{Datelike, Days, NaiveDate, Weekday};
use serde::{Deserialize, Serialize};

use super::{FIRST_DAY, Period, Unit};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Boundaries {
    pub first_weekday: Weekday,
    /// The hour of the wall clock at which each day starts, from 0 to 23. Weeks, months and years start with a day.
    pub first_hour: u8,
}

impl Default for Boundaries {
    fn default() -> Self {
        Self { first_weekday: Weekday::Mon, first_hour: 0 }
    }
}

impl Boundaries {
    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }

    /// The period that holds the given hour of the given day. `hour` counts from the start of the day.
    pub fn period_of(self, unit: Unit, day: NaiveDate, hour: u8) -> Period {
        let first_day = match unit {
            Unit::Hour => return Period::hour(day, hour),
            Unit::Day => day,
            Unit::Week => self.first_day_of_week(day),
            Unit::Month => day.with_day(1).unwrap_or(day),
            Unit::Year => day.with_ordinal(1).unwrap_or(day),
            Unit::All => FIRST_DAY,
        };
        Period { unit, first_day, hour: 0 }
    }

    fn first_day_of_week(self, day: NaiveDate) -> NaiveDate {
        let days_into_week = day.weekday().days_since(self.first_weekday);
        day.checked_sub_days(Days::new(days_into_week.into())).unwrap_or(day)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_week_runs_from_its_first_weekday_across_the_new_year() {
        for (first_weekday, day, first_day) in [
            (Weekday::Mon, "2027-01-03", "2026-12-28"),
            (Weekday::Mon, "2027-01-04", "2027-01-04"),
            (Weekday::Sun, "2027-01-02", "2026-12-27"),
            (Weekday::Sun, "2027-01-03", "2027-01-03"),
        ] {
            let boundaries = Boundaries { first_weekday, first_hour: 0 };
            let week = boundaries.period_of(Unit::Week, day.parse().unwrap(), 0);
            assert_eq!(week.first_day.to_string(), first_day);
        }
    }
}
