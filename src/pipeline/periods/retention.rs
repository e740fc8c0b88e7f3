//! Which kinds of period are kept, and until when.

use std::collections::BTreeMap;

use chrono::{Days, NaiveDate};
use serde::{Deserialize, Serialize};

use crate::calendar::{Calendar, DateRange, FIRST_DAY, Moment, Period, Unit};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Retention {
    /// For each kind that is kept, the days after the end of a period's last day.
    pub days: BTreeMap<Unit, u32>,
    pub days_expire_with_their_week: bool,
}

impl Retention {
    pub fn of(units: impl IntoIterator<Item = Unit>, days: u32) -> Self {
        Self { days: units.into_iter().map(|unit| (unit, days)).collect(), ..Self::default() }
    }

    /// Keeps that kind for at least so many days.
    pub fn raise(&mut self, unit: Unit, days: u32) {
        let kept = self.days.entry(unit).or_default();
        *kept = days.max(*kept);
    }

    /// Keeps all that either keeps.
    pub fn joined(&self, other: &Self) -> Self {
        let mut joined = self.clone();
        other.days.iter().for_each(|(unit, days)| joined.raise(*unit, *days));
        joined
    }

    pub fn units(&self) -> impl Iterator<Item = Unit> + '_ {
        self.days.keys().copied()
    }

    /// The period whose end the retention of that day's `unit` counts from.
    fn governing(&self, unit: Unit, day: NaiveDate) -> Period {
        Period::of(if unit == Unit::Day && self.days_expire_with_their_week { Unit::Week } else { unit }, day, 0)
    }

    /// [`Moment::LATEST`] is never. A kind that is not kept has always expired.
    pub fn expiry(&self, calendar: &Calendar, period: Period) -> Moment {
        match self.days.get(&period.unit) {
            None => Moment(0),
            Some(_) if period.unit == Unit::All => Moment::LATEST,
            Some(days) => calendar.start_of(self.governing(period.unit, period.first_day).last_day(), 1 + days),
        }
    }

    /// When the last period that holds this day expires.
    pub fn last_expiry(&self, calendar: &Calendar, day: NaiveDate) -> Moment {
        self.units().map(|unit| self.expiry(calendar, Period::of(unit, day, 0))).max().unwrap_or_default()
    }

    /// For keys that periods share. An event may lie a day ahead.
    pub fn shared_expiry(&self, calendar: &Calendar) -> Moment {
        self.last_expiry(calendar, calendar.today() + Days::new(2))
    }

    /// The first day of the oldest period of that kind that has not expired.
    pub fn first_day(&self, unit: Unit, today: NaiveDate) -> NaiveDate {
        let days = self.days.get(&unit).copied().unwrap_or(0);
        self.governing(unit, today - Days::new(days.into())).first_day
    }

    /// An event of an earlier day counts in no period.
    pub fn horizon(&self, today: NaiveDate) -> NaiveDate {
        self.units().map(|unit| self.first_day(unit, today)).min().unwrap_or(today).max(FIRST_DAY)
    }

    fn starts_all_periods(&self, day: NaiveDate) -> bool {
        self.units().all(|unit| self.governing(unit, day).first_day == day)
    }

    /// The first day from `day` on that begins a period of every kind, if one comes by tomorrow's week's end.
    pub fn next_start(&self, day: NaiveDate, today: NaiveDate) -> Option<NaiveDate> {
        let near = day.iter_days().take_while(|next| *next <= day.max(today) + Days::new(8));
        near.into_iter().find(|day| self.starts_all_periods(*day))
    }

    /// Widens a range until it cuts through no period.
    pub fn whole_periods(&self, range: DateRange, today: NaiveDate) -> DateRange {
        let start_before = |since: NaiveDate| {
            let earlier = std::iter::successors(Some(since), NaiveDate::pred_opt);
            earlier.take_while(|day| *day > FIRST_DAY).find(|day| self.starts_all_periods(*day))
        };
        let end_after = |until: NaiveDate| self.next_start(until.succ_opt()?, today)?.pred_opt();
        DateRange { since: range.since.and_then(start_before), until: range.until.and_then(end_after) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
