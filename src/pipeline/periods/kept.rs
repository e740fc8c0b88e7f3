//! From when each kind of period is whole.

use std::collections::BTreeMap;

use chrono::NaiveDate;
use serde::{Deserialize, Serialize};

use super::{Layout, Retention};
use crate::calendar::{Calendar, DateRange, Moment, Period, Unit};

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Since {
    /// A period that starts earlier may lack events.
    from: Moment,
    /// The same, for a loss that only a rebuild mends.
    floor: Moment,
}

/// Expiry moves each kind on by itself, without a write: see [`Coverage`].
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Kept(BTreeMap<Unit, Since>);

fn oldest(retention: &Retention, unit: Unit, calendar: &Calendar) -> Moment {
    calendar.start_of(retention.first_day(unit, calendar.today()), 0)
}

impl Kept {
    pub fn beginning(retention: &Retention, calendar: &Calendar) -> Self {
        let since = |unit: Unit| (unit, Since { from: oldest(retention, unit, calendar), floor: Moment(0) });
        Self(retention.units().map(since).collect())
    }

    /// What cannot be read is not whole.
    pub fn parse(text: &str) -> Self {
        serde_json::from_str(text).unwrap_or_default()
    }

    pub fn text(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    /// What has expired stays lost under the new retention, and a new kind lacks all up to `latest_event`.
    pub fn change_retention(
        &mut self,
        (old, new): (&Retention, &Retention),
        has_ids: bool,
        latest_event: Moment,
        calendar: &Calendar,
    ) {
        self.0.retain(|unit, _| new.days.contains_key(unit));
        for unit in new.units() {
            let after = Moment(latest_event.0 + 1);
            let since = self.0.entry(unit).or_insert(Since { from: after, floor: after });
            since.from = since.from.max(oldest(old, unit, calendar));
            // A replay passes over the lines that a longer period still holds.
            let today = calendar.today();
            if !has_ids && old.days.get(&unit) < new.days.get(&unit) && old.first_day(unit, today) > old.horizon(today)
            {
                since.floor = since.floor.max(since.from);
            }
        }
    }

    pub fn lose_until(&mut self, time: Moment) {
        self.0.values_mut().for_each(|since| since.from = since.from.max(Moment(time.0 + 1)));
    }

    /// A file has supplied events from this day on.
    pub fn reach_back(&mut self, day: NaiveDate, calendar: &Calendar) {
        for (unit, since) in &mut self.0 {
            since.from = since.from.min(calendar.start(Period::of(*unit, day, 0)));
        }
    }

    /// The days in `range` are replaced by those of a rebuild.
    pub fn replace(&mut self, staged: &Self, range: DateRange, retention: &Retention, calendar: &Calendar) {
        let end = range.until.map_or(Moment::LATEST, |day| calendar.start_of(day, 1));
        for (unit, staged) in &staged.0 {
            let start = range.since.map_or(Moment(0), |day| calendar.start_of(day, 0));
            let start = start.max(oldest(retention, *unit, calendar));
            let live = self.0.entry(*unit).or_insert(Since { from: Moment::LAST_WRITTEN, floor: Moment(0) });
            let known = live.from.max(live.floor);
            match (known <= end, staged.from <= start) {
                (true, true) if known > start => *live = Since { from: start, floor: live.floor.min(start) },
                (true, false) => *live = Since { from: staged.from.min(end), floor: live.floor.min(start) },
                _ => {}
            }
        }
    }
}

/// Tells a reader which periods are whole. Of a keyspace that no writer has opened, none is known to be.
#[derive(Default)]
pub struct Coverage {
    pub layout: Option<Layout>,
    kept: Kept,
}

impl Coverage {
    /// From the meta hash's `layout` and `kept`.
    pub fn parse((layout, kept): (Option<String>, Option<String>)) -> Self {
        Self { layout: layout.and_then(|text| Layout::parse(&text).ok()), kept: Kept::parse(&kept.unwrap_or_default()) }
    }

    /// Whether the periods of this kind are whole from this one on.
    pub fn is_whole(&self, period: Period, calendar: &Calendar) -> bool {
        let Some((layout, since)) = self.layout.as_ref().zip(self.kept.0.get(&period.unit)) else { return false };
        layout.is_ready()
            && calendar.start(period)
                >= since.from.max(since.floor).max(oldest(&layout.retention, period.unit, calendar))
    }
}
