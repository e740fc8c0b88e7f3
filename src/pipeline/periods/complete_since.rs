//! The time from which each kind of period is complete.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use chrono::NaiveDate;
use serde::{Deserialize, Serialize};

use super::{Layout, Retention};
use crate::calendar::{Calendar, DateRange, Moment, Period, TimeSpan, Unit};
use crate::pipeline::{Caveats, Reason};
use crate::stores::StoreResult;
use crate::stores::redis::{Call, Keyspace, Script};

static COVERAGE: LazyLock<Script> = LazyLock::new(|| Script::new("no-writes", "return coverage()"));

/// For each file, the part of the file's span for which Kafka has also brought records without ids. The key is the
/// file's name on the shelf.
pub type Overlaps = BTreeMap<String, TimeSpan>;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Since {
    /// A period that starts earlier may lack events.
    from: Moment,
    /// Like `from`, but for a loss that only a rebuild can fix.
    floor: Moment,
}

impl Since {
    /// A period that starts at this time or later is complete, unless the period has expired.
    fn complete_from(self) -> Moment {
        self.from.max(self.floor)
    }
}

/// Nothing is written here when a period expires. [`Coverage`] allows for expiry when it reads.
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

/// The start of the oldest period of that kind that has not expired.
fn oldest_start(retention: &Retention, unit: Unit, calendar: &Calendar) -> Moment {
    calendar.start_of(retention.first_day(unit, calendar.today()), 0)
}

impl CompleteSince {
    /// For a new keyspace, which is complete as far back as its retention reaches.
    pub fn beginning(retention: &Retention, calendar: &Calendar) -> Self {
        let since = |unit: Unit| (unit, Since { from: oldest_start(retention, unit, calendar), floor: Moment(0) });
        Self { units: retention.units().map(since).collect(), ..Self::default() }
    }

    /// If the text cannot be read, no period counts as complete.
    pub fn parse(text: &str) -> Self {
        serde_json::from_str(text).unwrap_or_default()
    }

    pub fn text(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    /// What has expired stays lost under the new retention. A new kind of period lacks every event up to
    /// `latest_event`.
    pub fn change_retention(
        &mut self,
        old: &Retention,
        new: &Retention,
        has_ids: bool,
        latest_event: Moment,
        calendar: &Calendar,
    ) {
        self.units.retain(|unit, _| new.days.contains_key(unit));

        let after_latest_event = Moment(latest_event.0 + 1);
        for unit in new.units() {
            let since = self.units.entry(unit).or_insert(Since { from: after_latest_event, floor: after_latest_event });
            since.from = since.from.max(oldest_start(old, unit, calendar));

            // Without ids, a replay skips the lines that a longer period still holds. So only a rebuild can refill the
            // periods of this kind that have expired.
            let today = calendar.today();
            let is_raised = old.days.get(&unit) < new.days.get(&unit);
            if !has_ids && is_raised && old.first_day(unit, today) > old.horizon(today) {
                since.floor = since.floor.max(since.from);
            }
        }
        debug_assert!(self.units.keys().eq(new.days.keys()), "exactly the retained kinds of period are tracked");
    }

    /// Events up to `time` may be missing.
    pub fn lose_until(&mut self, time: Moment) {
        for since in self.units.values_mut() {
            since.from = since.from.max(Moment(time.0 + 1));
        }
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
            since.from = since.from.min(calendar.start(calendar.period_of(*unit, day, 0)));
        }
    }

    /// Notes that a rebuild replaces the days in `range`. `staged` says how complete the rebuild's periods are.
    pub fn replace(&mut self, staged: &Self, range: DateRange, retention: &Retention, calendar: &Calendar) {
        let replaced = range.span(calendar);
        self.overlaps.retain(|_, span| !replaced.contains(*span));
        if range.until.is_none() {
            self.evictions.clone_from(&staged.evictions);
            self.evicted_at = staged.evicted_at;
        }

        let range_start = range.since.map_or(Moment(0), |day| calendar.start_of(day, 0));
        let range_end = range.until.map_or(Moment::LATEST, |day| calendar.start_of(day, 1));
        for (unit, staged_since) in &staged.units {
            let start = range_start.max(oldest_start(retention, *unit, calendar));
            let live = self.units.entry(*unit).or_insert(Since { from: Moment::LAST_WRITTEN, floor: Moment(0) });
            let live_from = live.complete_from();
            let staged_from = staged_since.complete_from();

            // A gap remains after the range, so the rebuild does not change from when the periods are complete.
            if live_from > range_end {
                continue;
            }
            let floor = live.floor.min(start);
            if staged_from > start {
                // The rebuild lacks the first part of its range.
                *live = Since { from: staged_from.min(range_end), floor };
            } else if live_from > start {
                // The rebuild has filled what the live periods lacked within the range.
                *live = Since { from: start, floor };
            }
        }
    }
}

/// What `coverage()` in the prelude returns: the meta hash's `layout`, `kept` and `public`, and the evictions.
pub type CoverageReply = (Option<String>, Option<String>, Option<String>, String);

/// Tells a reader which periods are complete. In a keyspace that no writer has opened, no period counts as complete.
#[derive(Default)]
pub struct Coverage {
    pub layout: Option<Layout>,
    /// The figures were public under the declaration that stored them.
    pub is_public: bool,
    complete_since: CompleteSince,
    /// Redis reports evictions that no writer has noted yet.
    has_new_evictions: bool,
}

impl Coverage {
    pub fn parse(reply: CoverageReply) -> Self {
        let (layout, complete_since, public, evictions) = reply;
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

    /// Changes when a rebuild begins to swap its keys in, and again when the swap ends.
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

    /// Whether all periods of the same kind as `first` are complete, from the start of `first` to the end of `last`.
    pub fn is_complete(&self, first: Period, last: Period, calendar: &Calendar) -> bool {
        self.caveats(first, last, calendar).is_complete()
    }

    /// Why those periods are not complete.
    pub fn caveats(&self, first: Period, last: Period, calendar: &Calendar) -> Caveats {
        let Some(layout) = &self.layout else { return Caveats::of(Reason::NotStarted) };
        if !layout.is_ready() {
            return Caveats::of(Reason::Replacing);
        }
        let Some(since) = self.complete_since.units.get(&first.unit) else { return Caveats::of(Reason::NotStarted) };

        let span = TimeSpan { first: calendar.start(first), last: Moment(calendar.end(last).0 - 1) };
        let kept_from = oldest_start(&layout.retention, first.unit, calendar);
        let mut caveats = Caveats::default();
        if span.first < kept_from {
            caveats.add(Reason::Expired);
        }

        let lacks_events = span.first.max(kept_from) < since.complete_from();
        let began_before_eviction = self.complete_since.evicted_at.is_some_and(|evicted_at| span.first <= evicted_at);
        if self.has_new_evictions || (lacks_events && began_before_eviction) {
            caveats.add(Reason::Evicted);
        } else if lacks_events {
            caveats.add_missing_events(calendar.local(since.complete_from()));
        }

        if self.complete_since.overlaps.values().any(|overlap| overlap.overlaps(span)) {
            caveats.add(Reason::Overlap);
        }
        caveats
    }
}
