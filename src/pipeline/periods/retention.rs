//! Which kinds of period are kept, and until when.

use std::collections::BTreeMap;

use chrono::{Days, NaiveDate};
use serde::{Deserialize, Serialize};

use crate::calendar::{Boundaries, Calendar, DateRange, FIRST_DAY, Moment, Period, Unit};

/// From today, this many days reach past the end of tomorrow's week.
const START_SEARCH_DAYS: u64 = 8;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Retention {
    /// For each kind of period that is kept, how many days a period is kept after the end of its last day.
    pub days: BTreeMap<Unit, u32>,
    pub days_expire_with_their_week: bool,
    /// Where the kept periods start. `PeriodStore::new` takes the boundaries from the store's calendar.
    #[serde(default, skip_serializing_if = "Boundaries::is_default")]
    pub boundaries: Boundaries,
}

impl Retention {
    pub fn of(units: impl IntoIterator<Item = Unit>, days: u32) -> Self {
        Self { days: units.into_iter().map(|unit| (unit, days)).collect(), ..Self::default() }
    }

    /// Keeps periods of the kind `unit` for at least `days`.
    pub fn raise(&mut self, unit: Unit, days: u32) {
        let current_days = self.days.entry(unit).or_default();
        *current_days = days.max(*current_days);
    }

    /// A retention that keeps everything that either retention keeps. It has the boundaries of `other`.
    pub fn joined(&self, other: &Self) -> Self {
        let mut joined = Self { boundaries: other.boundaries, ..self.clone() };
        for (unit, days) in &other.days {
            joined.raise(*unit, *days);
        }
        joined
    }

    pub fn units(&self) -> impl Iterator<Item = Unit> + '_ {
        self.days.keys().copied()
    }

    /// The period from whose end the retention is counted, for the period of the kind `unit` that holds `day`.
    fn governing_period(&self, unit: Unit, day: NaiveDate) -> Period {
        if unit == Unit::Day && self.days_expire_with_their_week {
            return self.boundaries.period_of(Unit::Week, day, 0);
        }
        self.boundaries.period_of(unit, day, 0)
    }

    /// [`Moment::LATEST`] means never. A kind that is not kept has always expired.
    pub fn expiry(&self, calendar: &Calendar, period: Period) -> Moment {
        match self.days.get(&period.unit) {
            None => Moment(0),
            Some(_) if period.unit == Unit::All => Moment::LATEST,
            Some(days) if period.unit == Unit::Week => calendar.start_of(period.last_day(), 1 + days),
            Some(days) => calendar.start_of(self.governing_period(period.unit, period.first_day).last_day(), 1 + days),
        }
    }

    /// When the last period that holds this day expires.
    pub fn last_expiry(&self, calendar: &Calendar, day: NaiveDate) -> Moment {
        let periods = self.units().map(|unit| self.boundaries.period_of(unit, day, 0));
        periods.map(|period| self.expiry(calendar, period)).max().unwrap_or_default()
    }

    /// The expiry of keys that periods share. It allows for events that lie a day ahead.
    pub fn shared_expiry(&self, calendar: &Calendar) -> Moment {
        self.last_expiry(calendar, calendar.today() + Days::new(2))
    }

    /// The first day of the oldest period of that kind that has not expired.
    pub fn first_day(&self, unit: Unit, today: NaiveDate) -> NaiveDate {
        let days = self.days.get(&unit).copied().unwrap_or(0);
        self.governing_period(unit, today - Days::new(days.into())).first_day
    }

    /// An event of an earlier day counts in no period.
    pub fn horizon(&self, today: NaiveDate) -> NaiveDate {
        self.units().map(|unit| self.first_day(unit, today)).min().unwrap_or(today).max(FIRST_DAY)
    }

    fn starts_all_periods(&self, day: NaiveDate) -> bool {
        self.units().all(|unit| self.governing_period(unit, day).first_day == day)
    }

    /// The first day from `day` on that begins a period of every kind. The search ends a few days after `day` or after
    /// `today`, whichever is later.
    pub fn next_start(&self, day: NaiveDate, today: NaiveDate) -> Option<NaiveDate> {
        day.iter_days()
            .take_while(|candidate| *candidate <= day.max(today) + Days::new(START_SEARCH_DAYS))
            .find(|candidate| self.starts_all_periods(*candidate))
    }

    /// The last day up to `day` that begins a period of every kind.
    fn previous_start(&self, day: NaiveDate) -> Option<NaiveDate> {
        std::iter::successors(Some(day), NaiveDate::pred_opt)
            .take_while(|candidate| *candidate > FIRST_DAY)
            .find(|candidate| self.starts_all_periods(*candidate))
    }

    /// The first day from `day` on that ends a period of every kind.
    fn next_end(&self, day: NaiveDate, today: NaiveDate) -> Option<NaiveDate> {
        let next_start = self.next_start(day.succ_opt()?, today)?;
        next_start.pred_opt()
    }

    /// Widens a range until it cuts through no period.
    pub fn whole_periods(&self, range: DateRange, today: NaiveDate) -> DateRange {
        let since = range.since.and_then(|day| self.previous_start(day));
        let until = range.until.and_then(|day| self.next_end(day, today));
        debug_assert!(since.is_none_or(|day| Some(day) <= range.since), "a widened range starts no later");
        debug_assert!(until.is_none_or(|day| Some(day) >= range.until), "a widened range ends no earlier");
        DateRange { since, until }
    }
}

#[cfg(test)]
mod tests {
    use chrono::Weekday;

    use super::*;

    #[test]
    fn the_default_boundaries_are_not_stored() {
        let stored = r#"{"days":{"week":35},"daysExpireWithTheirWeek":false}"#;
        let retention: Retention = serde_json::from_str(stored).unwrap();
        assert!(retention == Retention::of([Unit::Week], 35));
        assert_eq!(serde_json::to_string(&retention).unwrap(), stored);
    }

    #[test]
    fn weeks_are_kept_and_widened_from_their_own_first_day() {
        let day = |text: &str| text.parse::<NaiveDate>().unwrap();
        let boundaries = Boundaries { first_weekday: Weekday::Sun, first_hour: 5 };
        let calendar = Calendar::new(chrono_tz::UTC, Moment::now).with_boundaries(boundaries);
        let retention = Retention { boundaries, ..Retention::of([Unit::Day, Unit::Week], 2) };

        assert_eq!(retention.horizon(day("2026-08-31")), day("2026-08-23"));
        assert_eq!(retention.horizon(day("2026-09-01")), day("2026-08-30"));
        let expiry = retention.last_expiry(&calendar, day("2026-08-23"));
        assert_eq!(calendar.local(expiry).to_rfc3339(), "2026-09-01T05:00:00+00:00");

        let asked = DateRange { since: Some(day("2026-08-26")), until: Some(day("2026-08-27")) };
        let widened = retention.whole_periods(asked, day("2026-09-10"));
        assert_eq!(widened, DateRange { since: Some(day("2026-08-23")), until: Some(day("2026-08-29")) });
    }

    #[test]
    fn a_range_is_widened_until_it_cuts_through_no_period() {
        let day = |text: &str| text.parse::<NaiveDate>().ok();
        for (units, since, until) in [
            (&[Unit::Hour, Unit::Day][..], "2026-08-26", "2026-08-27"),
            (&[Unit::Day, Unit::Week], "2026-08-24", "2026-08-30"),
            (&[Unit::Week, Unit::Month], "2026-06-01", ""),
            (&[Unit::Day, Unit::All], "", ""),
        ] {
            let asked = DateRange { since: day("2026-08-26"), until: day("2026-08-27") };
            let widened = Retention::of(units.iter().copied(), 35).whole_periods(asked, day("2026-09-10").unwrap());
            assert_eq!(widened, DateRange { since: day(since), until: day(until) });
        }
    }
}
