//! Packs records' changes: as entries where they have an identity, and otherwise as sums. Nothing here knows Redis.

use std::ops::Range;

use chrono::NaiveDate;

use super::entry::{self, IdHash, IdHasher};
use super::journal::NetChanges;
use super::label::{LabelOrigin, StoredLabel};
use super::merge::LineChange;
use super::state::{IdState, Line, Precedence, StoredVersion, Worth, day_number, hour_of};
use super::{Action, Change, Contribution, Identity, Label, Rules, TieRule, Version};
use crate::calendar::{Calendar, Moment};
use crate::pipeline::periods::Layout;
use crate::pipeline::{Outcome, Place, When};

/// These keep a commit within a millisecond or two.
const MAX_ENTRY_BYTES: usize = 256 << 10;
const MAX_SUMS: usize = 20_000;
const MAX_SUM_BYTES: usize = 2 << 20;

/// The day that the latest time fell in, which the next time mostly shares.
#[derive(Default)]
struct Day {
    span: Range<i64>,
    date: NaiveDate,
    number: u16,
}

impl Day {
    /// Returns whether that is another day.
    #[inline]
    fn update_to(&mut self, time: Moment, calendar: &Calendar) -> bool {
        let is_other = !self.span.contains(&time.0);
        if is_other {
            let date = calendar.day_of(time);
            let span = calendar.start_of(date, 0).0..calendar.start_of(date, 1).0;
            *self = Self { span, date, number: day_number(date) };
        }
        is_other
    }
}

/// Where a change comes from.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub place: Place,
    /// When the record counts as read.
    pub now: Moment,
    /// The record is a batch of events, of which this is one.
    pub is_element: bool,
}

pub struct Batch {
    calendar: Calendar,
    layout: Layout,
    hasher: IdHasher,
    tie_rule: TieRule,
    label_source: Option<u32>,
    entries: Vec<u8>,
    /// Entries of the latest record's elements, which are yet to be joined, and the record's place.
    elements: Vec<u8>,
    elements_place: Place,
    pub sums_and_labels: NetChanges,
    day: Day,
    today: Day,
    /// An event of an earlier day has expired.
    horizon: NaiveDate,
    scratch: Vec<u8>,
}

impl Batch {
    pub fn new(rules: &dyn Rules, calendar: &Calendar, layout: &Layout) -> Self {
        Self {
            calendar: calendar.clone(),
            layout: layout.clone(),
            hasher: IdHasher::new(&layout.salt),
            tie_rule: rules.tie_rule().unwrap_or_default(),
            label_source: rules.label_source(),
            entries: Vec::new(),
            elements: Vec::new(),
            elements_place: Place::Unknown,
            sums_and_labels: NetChanges::new(layout),
            day: Day::default(),
            today: Day::default(),
            horizon: NaiveDate::default(),
            scratch: Vec::new(),
        }
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.entries.len() + self.elements.len() >= MAX_ENTRY_BYTES
            || self.sums_and_labels.len() >= MAX_SUMS
            || self.sums_and_labels.bytes >= MAX_SUM_BYTES
    }

    pub fn clear(&mut self) {
        self.entries.clear();
        self.elements.clear();
        self.sums_and_labels.clear();
    }

    /// Is called only between two records.
    pub fn entries(&mut self) -> &[u8] {
        self.join_elements();
        &self.entries
    }

    #[inline]
    pub fn add(&mut self, change: &Change<'_>, arrival: Arrival) -> Outcome {
        if self.today.update_to(arrival.now, &self.calendar) {
            self.horizon = self.layout.retention.horizon(self.today.date);
        }
        for label in &change.labels {
            self.add_label(label, change.version, arrival.place);
        }
        match (&change.identity, &change.action) {
            (Identity::Id(id) | Identity::IdByDay(id), _) => {
                self.add_state(self.hasher.hash(id.as_str().as_bytes()), change, arrival)
            }
            (Identity::None, Action::Count(lines)) => {
                lines.iter().map(|line| self.add_without_id(line)).max().unwrap_or(Outcome::Ignored)
            }
            (Identity::None, _) => Outcome::Ignored,
        }
    }

    fn add_label(&mut self, label: &Label<'_>, version: Option<Version>, place: Place) {
        self.day.update_to(label.time, &self.calendar);
        if self.day.date < self.horizon {
            return;
        }
        let version = if let Some(Version::Number(number)) = version { Some(number) } else { None };
        let stored = StoredLabel {
            day: self.day.number,
            time: label.time.0 - self.day.span.start,
            text: label.text.as_bytes(),
            origin: Some(LabelOrigin { source: self.label_source, version, place }),
        };
        self.scratch.clear();
        stored.write(&mut self.scratch);
        self.sums_and_labels.add_label(label.item.as_str(), &self.scratch);
    }

    /// Places the line in the calendar, and leaves `self.day` at its day.
    #[inline]
    fn worth_of<'a>(&mut self, line: &'a Contribution<'_>, keeps_time: bool) -> Worth<'a> {
        self.day.update_to(line.time, &self.calendar);
        let time = line.time.0 - self.day.span.start;
        Worth {
            day: self.day.number,
            time: keeps_time.then_some(time),
            hour: hour_of(time),
            weight: line.weight,
            segments: &line.segments,
        }
    }

    /// `self.day` must be the day of `time`.
    #[inline]
    fn outcome_at(&self, time: Moment) -> Outcome {
        let day = self.day.date;
        if day < self.horizon { Outcome::Expired } else { Outcome::Applied(Some(When { time, day })) }
    }

    #[inline]
    fn add_without_id(&mut self, line: &Contribution<'_>) -> Outcome {
        let worth = self.worth_of(line, true);
        let outcome = self.outcome_at(line.time);
        if outcome == Outcome::Expired {
            return outcome;
        }
        let item = line.item.as_str();
        let generation = self.layout.generation;
        let Some(value) = &line.distinct else {
            self.sums_and_labels.add_line(LineChange { item, worth, generation });
            return outcome;
        };

        self.scratch.clear();
        for part in [&worth.day.to_be_bytes(), item.as_bytes(), b"\0", value.as_str().as_bytes()] {
            self.scratch.extend_from_slice(part);
        }
        let lines = [Line { item, worth: Some(worth), place: Place::Unknown }].into();
        let state = IdState { tie_rule: self.tie_rule, lines, generation, last_day: worth.day, ..IdState::default() };
        entry::write(&mut self.entries, &self.hasher.hash(&self.scratch), &state);
        outcome
    }

    fn add_state(&mut self, id: IdHash, change: &Change<'_>, arrival: Arrival) -> Outcome {
        let is_declared = matches!(change.identity, Identity::Id(_));
        let is_retraction = matches!(change.action, Action::Retract(_));
        let mut precedence = Precedence { is_retraction, ..Precedence::default() };
        match change.version {
            Some(Version::Number(number)) => precedence.version = StoredVersion::Number(number),
            Some(Version::Log) => precedence.log = arrival.place,
            None if is_retraction => precedence.version = StoredVersion::Final,
            None => {}
        }
        // Only records of one version need their places to tell which is later.
        let place = (is_declared && matches!(change.version, Some(Version::Number(_)))).then_some(arrival.place);

        // What counts in no period is remembered for as long as an event that is a day ahead.
        let mut state = IdState {
            precedence,
            tie_rule: self.tie_rule,
            floor: place,
            generation: self.layout.generation,
            last_day: self.today.number.saturating_add(1),
            ..IdState::default()
        };
        let outcome = match &change.action {
            Action::Retract(Some(time)) if self.calendar.day_of(*time) < self.horizon => return Outcome::Expired,
            Action::Retract(_) => Outcome::Applied(None),
            Action::Exclude(item) => {
                let excluded = item.as_ref().map(|item| item.as_str());
                state.lines.extend(excluded.map(|item| Line { item, worth: None, place: place.unwrap_or_default() }));
                Outcome::Ignored
            }
            Action::Count(lines) => {
                let mut outcome = Outcome::Expired;
                state.lines.reserve_exact(lines.len());
                for line in lines {
                    let worth = Some(self.worth_of(line, is_declared && change.version.is_none()));
                    state.lines.push(Line { item: line.item.as_str(), worth, place: place.unwrap_or_default() });
                    outcome = outcome.max(self.outcome_at(line.time));
                }
                state.lines.sort_unstable();
                match outcome {
                    Outcome::Applied(_) => state.last_day = state.latest_day(),
                    // A version that has expired still replaces an older one.
                    _ if change.version.is_some() => {}
                    _ => return outcome,
                }
                outcome
            }
        };
        if self.tie_rule == TieRule::ByItem && !state.lines.is_empty() {
            state.floor = None;
        }

        if !arrival.is_element || arrival.place != self.elements_place {
            self.join_elements();
        }
        if arrival.is_element && is_declared {
            self.elements_place = arrival.place;
            entry::write(&mut self.elements, &id, &state);
        } else {
            entry::write(&mut self.entries, &id, &state);
        }
        outcome
    }

    /// Makes one entry of a record's elements that share an id and a version.
    #[inline]
    fn join_elements(&mut self) {
        if self.elements.is_empty() {
            return;
        }
        let mut states: Vec<(&IdHash, IdState<'_>)> = Vec::new();
        // These entries were written just now, so each can be read.
        for element in entry::entries(&self.elements).unwrap_or_default() {
            states.extend(element.state().ok().map(|state| (element.id(), state)));
        }
        states.sort_by_key(|(id, state)| (*id, state.precedence));

        for alike in states.chunk_by(|left, right| left.0 == right.0 && left.1.precedence == right.1.precedence) {
            let id = alike[0].0;
            let alike = alike.iter().map(|(_, state)| state);
            match self.tie_rule {
                TieRule::ByItem => entry::write(&mut self.entries, id, &as_lines_of_one_record(alike)),
                // Each element is a whole record, and the later one wins a tie of versions.
                _ => {
                    let mut alike = alike.peekable();
                    while let Some(state) = alike.next() {
                        if state.precedence == Precedence::default() || alike.peek().is_none() {
                            entry::write(&mut self.entries, id, state);
                        }
                    }
                }
            }
        }
        drop(states);
        self.elements.clear();
    }
}

/// All the elements' lines count, also two of one item. An item is excluded only if no element counts it.
fn as_lines_of_one_record<'s, 'a: 's>(elements: impl Iterator<Item = &'s IdState<'a>>) -> IdState<'a> {
    let mut joined = IdState::default();
    for element in elements {
        joined.precedence = element.precedence;
        joined.generation = element.generation;
        joined.floor = joined.floor.max(element.floor);
        joined.last_day = joined.last_day.max(element.last_day);
        joined.lines.extend_from_slice(&element.lines);
    }
    joined.lines.sort_unstable();
    // An item's exclusions sort before its lines, and `dedup_by` keeps the first of two.
    joined.lines.reverse();
    joined.lines.dedup_by(|line, kept| line.worth.is_none() && line.item == kept.item);
    joined.lines.reverse();
    joined
}
