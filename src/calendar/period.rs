//! Calendar periods, from an hour to all time.

use std::fmt::{self, Display, Formatter};

use chrono::{Datelike, Days, Months, NaiveDate};
use serde::{Deserialize, Serialize};

use super::{Calendar, FIRST_DAY, LAST_DAY, Moment, monday_of};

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
    /// The period that holds the given hour of the given day.
    pub fn of(unit: Unit, day: NaiveDate, hour: u8) -> Self {
        let first_day = match unit {
            Unit::Hour | Unit::Day => day,
            Unit::Week => monday_of(day),
            Unit::Month => day.with_day(1).unwrap_or(day),
            Unit::Year => day.with_ordinal(1).unwrap_or(day),
            Unit::All => FIRST_DAY,
        };
        Self { unit, first_day, hour: if unit == Unit::Hour { hour } else { 0 } }
    }

    pub fn day(day: NaiveDate) -> Self {
        Self::of(Unit::Day, day, 0)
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
            return Some(Self::of(Unit::All, FIRST_DAY, 0));
        }
        let (unit, start) = name.split_once(':')?;
        let (day, hour) = start.split_once('T').unwrap_or((start, "0"));
        Some(Self::of(Unit::named(unit)?, day.parse().ok()?, hour.parse().ok()?))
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
    pub fn period_at(&self, unit: Unit, moment: Moment) -> Period {
        let day = self.day_of(moment);
        let since_midnight = moment.0 - self.start_of(day, 0).0;
        Period::of(unit, day, hour_of_day(since_midnight))
    }

    pub fn start(&self, period: Period) -> Moment {
        Moment(self.start_of(period.first_day, 0).0 + i64::from(period.hour) * Moment::HOUR)
    }

    /// The first instant after the period.
    pub fn end(&self, period: Period) -> Moment {
        let midnight = self.start_of(period.last_day(), 1);
        if period.unit != Unit::Hour {
            return midnight;
        }
        // Where clocks change by part of an hour, the day's last hour is short.
        midnight.min(Moment(self.start(period).0 + Moment::HOUR))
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
    use chrono_tz::Tz;

    use super::*;

    #[test]
    fn periods_follow_each_other_without_a_gap_when_clocks_change() {
        for zone in [Tz::America__Santiago, Tz::Australia__Lord_Howe, Tz::Asia__Kathmandu] {
            let calendar = Calendar::new(zone, Moment::now);
            for unit in [Unit::Hour, Unit::Day, Unit::Week, Unit::Month, Unit::Year] {
                let mut period = Period::of(unit, "2026-03-01".parse().unwrap(), 0);
                while period.first_day.year() < 2027 {
                    let next = calendar.after(period);
                    assert_eq!(calendar.end(period), calendar.start(next));
                    assert_eq!(calendar.before(next), period);
                    assert_eq!(Period::parse(&next.to_string()), Some(next));
                    period = next;
                }
            }
        }
    }
}
