//! Folds one record of a file into a target's batch, unless an earlier replay has counted the record.

use chrono::NaiveDate;

use super::{Job, Target, Untested};
use crate::calendar::Calendar;
use crate::decode::Fields;
use crate::pipeline::periods::CountedLines;
use crate::pipeline::{Outcome, Place, Verdict, When};

/// The record that is being folded.
struct Line<'a> {
    /// In the block.
    index: usize,
    place: Place,
    has_several_events: bool,
    /// A day in which an earlier replay has counted the record.
    counted_in: Option<NaiveDate>,
    /// `None` unless the target remembers which lines it has counted.
    counted_lines: Option<&'a mut CountedLines>,
}

impl Line<'_> {
    /// When the event counts, if an earlier replay has counted it.
    fn counted_before(&self, event: Fields<'_>, calendar: &Calendar) -> Result<Option<When>, String> {
        let Some(day) = self.counted_in else { return Ok(None) };

        // An earlier replay may have taken only some of the record's days.
        if self.has_several_events
            && let Some(lines) = &self.counted_lines
        {
            let when = when_of(event, calendar)?;
            return Ok(when.filter(|when| lines.counts_in(self.index, when.day)));
        }

        let time = match when_of(event, calendar) {
            Ok(Some(when)) => when.time,
            // Under other settings the line may no longer be readable. It counts all the same.
            Ok(None) | Err(_) => calendar.start_of(day, 0),
        };
        Ok(Some(When { time, day }))
    }
}

/// `None` for an event without a time.
fn when_of(event: Fields<'_>, calendar: &Calendar) -> Result<Option<When>, String> {
    let time = event.inspect()?.time;
    Ok(time.map(|time| When { time, day: calendar.day_of(time) }))
}

impl Target {
    pub(super) fn fold(
        &mut self,
        job: &Job<'_>,
        index: usize,
        counted_lines: Option<&mut CountedLines>,
        counted_in: Option<NaiveDate>,
    ) -> Verdict {
        let reading = job.reading;
        let mut line = Line {
            index,
            place: Place::File { file: self.file_number, record: reading.records_before + index as u64 + 1 },
            has_several_events: reading.block.decoded(index).as_ref().is_ok_and(|rows| rows.len() > 1),
            counted_in,
            counted_lines,
        };
        let share = reading.share(job.reader, index);
        let verdict = Verdict::of(share, |event| self.fold_event(event, &mut line, job.calendar));

        // With `Nothing`, another reader may have rejected the record for all readers.
        if matches!(verdict, Verdict::Rejected(_) | Verdict::Nothing) {
            for event in reading.salvageable(job.reader, index) {
                self.projection.salvage(event);
            }
        }
        verdict
    }

    fn fold_event(&mut self, event: Fields<'_>, line: &mut Line<'_>, calendar: &Calendar) -> Result<Outcome, String> {
        if !self.is_within_dates(event, calendar)? {
            return Ok(Outcome::Ignored);
        }
        if let Some(when) = line.counted_before(event, calendar)? {
            self.note_applied(Some(when), false);
            return Ok(Outcome::Applied(Some(when)));
        }

        let outcome = self.projection.fold(event, line.place)?;
        let Outcome::Applied(when) = outcome else { return Ok(outcome) };
        self.note_applied(when, true);
        if let Some(When { time, day }) = when
            && let Some(lines) = &mut line.counted_lines
        {
            lines.add(line.index, day);
            self.untested.push(Untested { time, index: line.index });
        }
        Ok(outcome)
    }

    fn is_within_dates(&self, event: Fields<'_>, calendar: &Calendar) -> Result<bool, String> {
        if self.dates.iter().any(|dates| dates.is_everything()) {
            return Ok(true);
        }
        // An event without a time, such as a cancellation, belongs with the event that it refers to, on whichever day.
        let Some(when) = when_of(event, calendar)? else { return Ok(true) };
        Ok(self.dates.iter().any(|dates| dates.contains(when.day)))
    }

    /// Notes the event in the file's entry. `is_new` is `false` if an earlier replay has counted the event.
    fn note_applied(&mut self, when: Option<When>, is_new: bool) {
        // A rebuild of only some days keeps none of the other days' events.
        if let Some(staged) = &self.staged
            && let Some(when) = when
            && !staged.range.contains(when.day)
        {
            return;
        }
        if let Some(feeding) = &mut self.feeding {
            feeding.note(when.map(|when| when.time), is_new);
        }
    }
}
