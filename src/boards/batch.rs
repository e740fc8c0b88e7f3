//! Packs records' changes: as entries where they have an identity, and otherwise as sums or tallies.
//! Nothing here knows Redis.

use std::ops::Range;

use chrono::NaiveDate;

use super::elements::write_joined;
use super::entry::{self, IdHasher};
use super::journal::NetChanges;
use super::label::{LabelOrigin, StoredLabel};
use super::line_changes::{Direction, LineChange};
use super::sightings::SightingWriter;
use super::state::{CountedLine, IdHash, IdState, Line, Precedence, StoredVersion, Worth, day_number};
use super::{Action, Change, Contribution, Identity, Label, Rules, TieRule, Version};
use crate::calendar::{Calendar, Moment, hour_of_day};
use crate::pipeline::periods::{Layout, ScoreKind, Scoring};
use crate::pipeline::{Outcome, Place, When};
use crate::sources::kafka::ErasedItems;

/// These limits keep a commit within a millisecond or two.
const MAX_ENTRY_BYTES: usize = 256 << 10;
const MAX_SUMS: usize = 20_000;
const MAX_SUM_BYTES: usize = 2 << 20;

/// A cached day. Successive times mostly fall in the same day, so most of them need no calendar.
#[derive(Default)]
struct Day {
    span: Range<i64>,
    date: NaiveDate,
    number: u16,
}

impl Day {
    /// Becomes the day of `time`, and returns whether the day has changed.
    #[inline]
    fn update_to(&mut self, time: Moment, calendar: &Calendar) -> bool {
        if self.span.contains(&time.0) {
            return false;
        }
        let date = calendar.day_of(time);
        let span = calendar.start_of(date, 0).0..calendar.start_of(date, 1).0;
        *self = Self { span, date, number: day_number(date) };
        true
    }
}

/// Where a change comes from.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub place: Place,
    /// When the record counts as read.
    pub now: Moment,
    /// A mapping's `each` has split the record, and the change comes from one element.
    /// An order's `lines` are one event.
    pub is_element: bool,
}

pub struct Batch {
    calendar: Calendar,
    layout: Layout,
    scoring: Scoring,
    hasher: IdHasher,
    sighting_writer: SightingWriter,
    tie_rule: TieRule,
    label_source: Option<u32>,
    pub erased: ErasedItems,
    entries: Vec<u8>,
    /// The entries of the latest record's elements, which are yet to be joined.
    elements: Vec<u8>,
    /// The place of the record that `elements` came from.
    elements_place: Place,
    /// The place of the latest record, and how many of its lines have been given a position.
    latest_place: Place,
    next_position: u32,
    pub net_changes: NetChanges,
    /// The day of the latest line or label.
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
            scoring: layout.scoring(),
            hasher: IdHasher::new(&layout.salt),
            sighting_writer: SightingWriter::new(layout),
            tie_rule: rules.tie_rule().unwrap_or_default(),
            label_source: rules.label_source(),
            erased: ErasedItems::default(),
            entries: Vec::new(),
            elements: Vec::new(),
            elements_place: Place::Unknown,
            latest_place: Place::Unknown,
            next_position: 0,
            net_changes: NetChanges::new(layout),
            day: Day::default(),
            today: Day::default(),
            horizon: NaiveDate::default(),
            scratch: Vec::new(),
        }
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.entries.len() + self.elements.len() >= MAX_ENTRY_BYTES
            || self.net_changes.len() >= MAX_SUMS
            || self.net_changes.bytes >= MAX_SUM_BYTES
    }

    pub fn clear(&mut self) {
        self.entries.clear();
        self.elements.clear();
        self.net_changes.clear();
        self.next_position = 0;
    }

    /// Call this only between two records, because it joins the latest record's elements.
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

        if !arrival.is_element || arrival.place != self.latest_place {
            self.latest_place = arrival.place;
            self.next_position = 0;
        }

        match (&change.identity, &change.action) {
            (Identity::Id(id) | Identity::IdByDay(id), _) => {
                let hash = self.hasher.hash(id.as_str().as_bytes());
                self.add_with_id(hash, change, arrival)
            }
            (Identity::None, Action::Count(lines)) => {
                lines.iter().map(|line| self.add_without_id(line, arrival.place)).max().unwrap_or(Outcome::Ignored)
            }
            (Identity::None, _) => Outcome::Ignored,
        }
    }

    fn add_label(&mut self, label: &Label<'_>, version: Option<Version>, place: Place) {
        self.day.update_to(label.time, &self.calendar);
        if self.day.date < self.horizon || self.erased.contains(label.item.as_str()) {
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
        self.net_changes.add_label(label.item.as_str(), &self.scratch);
    }

    /// Places the line in the calendar, and leaves `self.day` at its day.
    #[inline]
    fn worth_of<'a>(&mut self, line: &'a Contribution<'_>, keeps_time: bool) -> Worth<'a> {
        self.day.update_to(line.time, &self.calendar);
        let time = line.time.0 - self.day.span.start;
        Worth {
            day: self.day.number,
            time: if keeps_time { Some(time) } else { None },
            hour: hour_of_day(time),
            weight: line.weight,
            segments: &line.segments,
            value: if self.scoring.kind.counts_values() { self.value_of(line) } else { None },
        }
    }

    /// `self.day` must be the line's day.
    fn value_of(&mut self, line: &Contribution<'_>) -> Option<IdHash> {
        self.scratch.clear();
        if self.scoring.kind == ScoreKind::DistinctByDay {
            self.scratch.extend_from_slice(&self.day.number.to_be_bytes());
        }
        self.scratch.extend_from_slice(line.distinct.as_ref()?.as_str().as_bytes());
        Some(self.hasher.hash(&self.scratch))
    }

    /// The next line's position in its record; 0 where the score has no use for positions.
    #[inline]
    fn take_position(&mut self) -> u32 {
        let position = self.next_position;
        if self.scoring.kind.picks_a_line() {
            self.next_position = position.saturating_add(1);
        }
        position
    }

    /// `self.day` must be the day of `time`.
    #[inline]
    fn outcome_at(&self, time: Moment) -> Outcome {
        let day = self.day.date;
        if day < self.horizon { Outcome::Expired } else { Outcome::Applied(Some(When { time, day })) }
    }

    #[inline]
    fn add_without_id(&mut self, line: &Contribution<'_>, place: Place) -> Outcome {
        let worth = self.worth_of(line, true);
        let outcome = self.outcome_at(line.time);
        if outcome == Outcome::Expired {
            return outcome;
        }

        let item = line.item.as_str();
        let position = self.take_position();
        if self.erased.contains(item) {
            return Outcome::Ignored;
        }

        let generation = self.layout.generation;
        let counted = CountedLine { item, worth, place, position };
        let gain = LineChange { line: counted, generation, direction: Direction::Gain };
        let Some(value) = &line.distinct else {
            self.net_changes.add_line(&gain);
            return outcome;
        };
        if self.scoring.kind.counts_values() {
            self.sighting_writer.write(&gain, &mut self.entries);
            return outcome;
        }

        // Under `once_per = "day"` a value counts once for its day and item, so the three together serve as an id.
        self.scratch.clear();
        self.scratch.extend_from_slice(&worth.day.to_be_bytes());
        self.scratch.extend_from_slice(item.as_bytes());
        self.scratch.push(0);
        self.scratch.extend_from_slice(value.as_str().as_bytes());

        let lines = [Line { item, worth: Some(worth), ..Line::default() }].into();
        let state = IdState { tie_rule: self.tie_rule, lines, generation, last_day: worth.day, ..IdState::default() };
        entry::write(&mut self.entries, &self.hasher.hash(&self.scratch), &state);
        outcome
    }

    fn add_with_id(&mut self, id: IdHash, change: &Change<'_>, arrival: Arrival) -> Outcome {
        let is_declared = matches!(change.identity, Identity::Id(_));
        // Only records of one version need their places to tell which record is later.
        let keeps_place = is_declared && matches!(change.version, Some(Version::Number(_)));
        let place = if keeps_place { arrival.place } else { Place::Unknown };

        let mut state = IdState {
            precedence: precedence_of(change, arrival.place),
            tie_rule: self.tie_rule,
            floor: if keeps_place { Some(place) } else { None },
            generation: self.layout.generation,
            // A state that counts in no period is remembered for as long as an event of tomorrow.
            last_day: self.today.number.saturating_add(1),
            ..IdState::default()
        };

        let outcome = match &change.action {
            Action::Retract(Some(time)) if self.calendar.day_of(*time) < self.horizon => return Outcome::Expired,
            Action::Retract(_) => Outcome::Applied(None),
            Action::Exclude(None) => Outcome::Ignored,
            Action::Exclude(Some(item)) => {
                state.lines.push(Line { item: item.as_str(), worth: None, place, position: 0 });
                Outcome::Ignored
            }
            Action::Count(lines) if self.scoring.orders_by_arrival() => {
                self.count_lines(&mut state, lines, true, arrival.place)
            }
            Action::Count(lines) => {
                let keeps_time = is_declared && change.version.is_none();
                self.count_lines(&mut state, lines, keeps_time, place)
            }
        };
        // An expired record is kept only if it has a version, because that version still replaces older versions.
        if outcome == Outcome::Expired && change.version.is_none() {
            return outcome;
        }

        // Under this rule a record with lines speaks only for its items, and not for the whole id.
        if self.tie_rule == TieRule::ByItem && !state.lines.is_empty() {
            state.floor = None;
        }
        state.blank_erased_items(&self.erased);
        debug_assert!(state.is_well_formed(), "a record gives a well-formed state");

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

    /// Gives `state` its lines. The outcome is `Expired` only if all lines have expired.
    #[inline]
    fn count_lines<'a>(
        &mut self,
        state: &mut IdState<'a>,
        lines: &'a [Contribution<'_>],
        keeps_time: bool,
        place: Place,
    ) -> Outcome {
        let mut outcome = Outcome::Expired;
        state.lines.reserve_exact(lines.len());
        for line in lines {
            let worth = self.worth_of(line, keeps_time);
            state.lines.push(Line {
                item: line.item.as_str(),
                worth: Some(worth),
                place,
                position: self.take_position(),
            });
            outcome = outcome.max(self.outcome_at(line.time));
        }
        state.lines.sort_unstable();

        if outcome != Outcome::Expired {
            state.last_day = state.latest_day();
        }
        outcome
    }

    /// Moves the latest record's elements to the batch's entries.
    #[inline]
    fn join_elements(&mut self) {
        if self.elements.is_empty() {
            return;
        }
        write_joined(&mut self.entries, &self.elements, self.tie_rule);
        self.elements.clear();
    }
}

#[inline]
fn precedence_of(change: &Change<'_>, place: Place) -> Precedence {
    let is_retraction = matches!(change.action, Action::Retract(_));
    let mut precedence = Precedence { is_retraction, ..Precedence::default() };
    match change.version {
        Some(Version::Number(number)) => precedence.version = StoredVersion::Number(number),
        Some(Version::Log) => precedence.log = place,
        None if is_retraction => precedence.version = StoredVersion::Final,
        None => {}
    }
    precedence
}
