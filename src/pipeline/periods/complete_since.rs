//! From when each kind of period is whole.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use chrono::NaiveDate;
use serde::{Deserialize, Serialize};

use super::{Layout, Retention};
use crate::calendar::{Calendar, DateRange, Moment, Period, TimeSpan, Unit};
use crate::stores::StoreResult;
use crate::stores::redis::{Call, Keyspace, Script};

static COVERAGE: LazyLock<Script> = LazyLock::new(|| Script::new("no-writes", "return coverage()"));

/// By the file's name on its shelf: the time within a file's span in which Kafka has brought records without ids too.
pub type Overlaps = BTreeMap<String, TimeSpan>;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Since {
    /// A period that starts earlier may lack events.
    from: Moment,
    /// The same, for a loss that only a rebuild mends.
    floor: Moment,
}

/// Expiry moves each kind on by itself, without a write: see [`Coverage`].
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CompleteSince {
    #[serde(flatten)]
    units: BTreeMap<Unit, Since>,
    pub overlaps: Overlaps,
    /// The evictions that are accounted for, as `evictions()` in the prelude gives them.
    pub evictions: String,
    /// When Redis was last found to have evicted keys, unless a rebuild came after that.
    pub evicted_at: Option<Moment>,
}

fn oldest(retention: &Retention, unit: Unit, calendar: &Calendar) -> Moment {
    calendar.start_of(retention.first_day(unit, calendar.today()), 0)
}

impl CompleteSince {
    pub fn beginning(retention: &Retention, calendar: &Calendar) -> Self {
        let since = |unit: Unit| (unit, Since { from: oldest(retention, unit, calendar), floor: Moment(0) });
        Self { units: retention.units().map(since).collect(), ..Self::default() }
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
        self.units.retain(|unit, _| new.days.contains_key(unit));
        for unit in new.units() {
            let after = Moment(latest_event.0 + 1);
            let since = self.units.entry(unit).or_insert(Since { from: after, floor: after });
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
        self.units.values_mut().for_each(|since| since.from = since.from.max(Moment(time.0 + 1)));
    }

    /// `evictions` is what Redis says now.
    pub fn has_new_evictions(&self, evictions: &str) -> bool {
        !evictions.is_empty() && evictions != self.evictions
    }

    /// It is not known which keys are gone, so no replay can fill the periods again.
    pub fn note_evictions(&mut self, evictions: &str, now: Moment) {
        self.evictions = evictions.into();
        self.evicted_at = Some(now);
        for since in self.units.values_mut() {
            since.floor = since.floor.max(Moment(now.0 + 1));
        }
    }

    /// A file has supplied all events from this day on.
    pub fn reach_back(&mut self, day: NaiveDate, calendar: &Calendar) {
        for (unit, since) in &mut self.units {
            since.from = since.from.min(calendar.start(Period::of(*unit, day, 0)));
        }
    }

    /// The days in `range` are replaced by those of a rebuild.
    pub fn replace(&mut self, staged: &Self, range: DateRange, retention: &Retention, calendar: &Calendar) {
        let replaced = range.span(calendar);
        self.overlaps.retain(|_, span| !replaced.contains(*span));
        if range.until.is_none() {
            self.evictions.clone_from(&staged.evictions);
            self.evicted_at = staged.evicted_at;
        }
        let end = range.until.map_or(Moment::LATEST, |day| calendar.start_of(day, 1));
        for (unit, staged) in &staged.units {
            let start = range.since.map_or(Moment(0), |day| calendar.start_of(day, 0));
            let start = start.max(oldest(retention, *unit, calendar));
            let live = self.units.entry(*unit).or_insert(Since { from: Moment::LAST_WRITTEN, floor: Moment(0) });
            let known = live.from.max(live.floor);
            let staged_from = staged.from.max(staged.floor);
            match (known <= end, staged_from <= start) {
                (true, true) if known > start => *live = Since { from: start, floor: live.floor.min(start) },
                (true, false) => *live = Since { from: staged_from.min(end), floor: live.floor.min(start) },
                _ => {}
            }
        }
    }
}

/// What `coverage()` in the prelude returns: the meta hash's `layout`, `kept` and `public`, and the evictions.
pub type CoverageReply = (Option<String>, Option<String>, Option<String>, String);

/// Tells a reader which periods are whole. Of a keyspace that no writer has opened, none is known to be.
#[derive(Default)]
pub struct Coverage {
    pub layout: Option<Layout>,
    /// The figures were public under the declaration that stored them.
    pub is_public: bool,
    complete_since: CompleteSince,
    /// No writer has noted these evictions yet.
    has_new_evictions: bool,
}

impl Coverage {
    pub fn parse((layout, complete_since, public, evictions): CoverageReply) -> Self {
        let complete_since = CompleteSince::parse(&complete_since.unwrap_or_default());
        Self {
            has_new_evictions: layout.is_some() && complete_since.has_new_evictions(&evictions),
            layout: layout.and_then(|text| Layout::parse(&text).ok()),
            is_public: public.is_some(),
            complete_since,
        }
    }

    pub async fn read(keyspace: &Keyspace) -> StoreResult<Self> {
        keyspace.run(&COVERAGE, &Call::default()).await.map(Self::parse)
    }

    /// Differs once a rebuild has begun to swap its keys in, and again once it has ended.
    pub fn revision(&self) -> Option<(&str, bool)> {
        self.layout.as_ref().map(|layout| (layout.revision.as_str(), layout.is_ready()))
    }

    /// Whether Redis has evicted keys since the store began, or was last rebuilt.
    pub fn has_evictions(&self) -> bool {
        self.has_new_evictions || self.complete_since.evicted_at.is_some()
    }

    pub fn overlaps(&self) -> &Overlaps {
        &self.complete_since.overlaps
    }

    /// Whether the periods of the kind of `first` are whole, from its start to the end of `last`.
    pub fn is_whole(&self, first: Period, last: Period, calendar: &Calendar) -> bool {
        let Some((layout, since)) = self.layout.as_ref().zip(self.complete_since.units.get(&first.unit)) else {
            return false;
        };
        let span = TimeSpan { first: calendar.start(first), last: Moment(calendar.end(last).0 - 1) };
        layout.is_ready()
            && !self.has_new_evictions
            && span.first >= since.from.max(since.floor).max(oldest(&layout.retention, first.unit, calendar))
            && !self.complete_since.overlaps.values().any(|overlap| overlap.overlaps(span))
    }
}
