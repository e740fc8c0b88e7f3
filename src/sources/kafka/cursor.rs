//! A place in one partition, and the decision on each record that arrives there.

use crate::calendar::Moment;
use crate::stores::checkpoint::{Checkpoint, CompareAndSet, Gap, GapCause, Mark};
use crate::stores::kafka::Partition;

/// Of `Checkpoint::ahead`.
const MAX_AHEAD: usize = 16;

pub struct Cursor {
    pub partition: Partition,
    /// Includes the batch that is not yet committed.
    pub at: Checkpoint,
    /// What the store holds, as text; empty if nothing.
    pub stored: String,
    /// Reading stops before this offset.
    pub limit: i64,
    /// The partition's first and last offsets when the cursor was placed.
    pub bounds: (i64, i64),
    /// The timestamp of the first record that arrived.
    pub first_time: Option<Moment>,
    /// To be reported once they are committed.
    pub new_gaps: Vec<Gap>,
    /// Records passed over since the last commit, to be reported likewise.
    pub skipped: u64,
    /// The record of `at.last` is to come again first.
    verifying: bool,
    /// `at` as of `stored`, to tell cheaply whether it has moved.
    committed: Checkpoint,
}

/// A record that can for now be neither counted nor dead-lettered, so that its partition must stop before it.
pub struct Obstacle {
    pub partition: Partition,
    pub offset: i64,
    pub cause: String,
}

/// What to do with a record. Among cursors that share a consumer, the greatest decides what that does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RecordAction {
    AtLimit,
    Pass,
    Take,
    /// The cursor has moved, so fetching has to start over.
    Refetch,
}

impl Cursor {
    pub fn new(
        partition: Partition,
        stored: String,
        at: Checkpoint,
        topic_id: Option<String>,
        (first, end): (i64, i64),
    ) -> Self {
        let committed = at.clone();
        let new_gaps = Vec::new();
        let bounds = (first, end);
        let mut cursor = Self {
            partition,
            at,
            stored,
            limit: i64::MAX,
            bounds,
            first_time: None,
            new_gaps,
            skipped: 0,
            verifying: false,
            committed,
        };
        if cursor.at.is_from_other_log(topic_id.as_ref(), end) {
            cursor.jump(GapCause::LogChanged);
        } else if cursor.at.next < first {
            cursor.jump(GapCause::Retention);
        }
        cursor.at.topic_id = topic_id;
        cursor.verifying = cursor.at.last.is_some_and(|last| last.offset >= first);
        cursor
    }

    fn jump(&mut self, cause: GapCause) {
        self.at.jump(cause, self.bounds.0, Moment::now());
        self.new_gaps.extend(self.at.gaps.last().cloned());
        self.first_time = None;
    }

    /// After a new gap: Kafka has lost no record newer than this. `None` until that can be told.
    pub fn lost_until(&self, now: Moment) -> Option<Moment> {
        let has_no_timestamp = self.at.next > self.bounds.0 || self.at.next >= self.bounds.1;
        self.first_time.or(has_no_timestamp.then_some(now)).map(|time| time.min(now))
    }

    /// Where to fetch from; `None` at the limit.
    pub fn start(&self) -> Option<i64> {
        let again = self.at.last.filter(|_| self.verifying).map(|last| last.offset);
        (self.at.next < self.limit).then(|| again.unwrap_or(self.at.next))
    }

    /// Whether the record at this offset has yet to be read.
    pub fn awaits(&self, offset: i64) -> bool {
        (self.at.next..self.limit).contains(&offset)
    }

    pub fn see(&mut self, record: Mark, now: Moment) -> RecordAction {
        self.first_time = self.first_time.or(record.time);
        // Another projection of the same consumer may be further behind.
        if self.verifying && self.at.last.is_some_and(|last| record.offset < last.offset) {
            return RecordAction::Pass;
        }
        // If the last record does not come again, compaction has removed it.
        let verifying = std::mem::take(&mut self.verifying);
        if record.offset < self.at.next {
            if verifying && self.at.last != Some(record) {
                self.jump(GapCause::LogChanged);
                return RecordAction::Refetch;
            }
            return RecordAction::Pass;
        }
        if record.offset >= self.limit {
            self.advance_to(self.limit);
            return RecordAction::AtLimit;
        }
        self.at.next = record.offset + 1;
        if self
            .at
            .skip_until
            .zip(record.time)
            .is_some_and(|(until, time)| time <= until || self.at.ahead.contains(&time))
        {
            self.skipped += 1;
            self.at.gaps.iter_mut().rev().take(1).for_each(|gap| gap.skipped += 1);
            return RecordAction::Pass;
        }
        self.at.last = Some(record);
        self.at.greatest_time = self.at.greatest_time.max(record.time.map_or(0, |time| time.0 as u64 / 1000));
        self.at.newest = self.at.newest.max(record.time.min(Some(now)));
        match record.time.filter(|time| *time > now) {
            // A timestamp in the future says nothing of where the counted records end.
            Some(time) => self.note_ahead(time),
            None => self.at.skip_until = None,
        }
        RecordAction::Take
    }

    fn note_ahead(&mut self, time: Moment) {
        if let Err(at) = self.at.ahead.binary_search(&time) {
            self.at.ahead.insert(at, time);
            self.at.ahead.drain(..self.at.ahead.len().saturating_sub(MAX_AHEAD));
        }
    }

    /// Past offsets that hold no record, such as the markers of transactions.
    pub fn advance_to(&mut self, offset: i64) {
        if offset.min(self.limit) > self.at.next {
            self.at.next = offset.min(self.limit);
            self.verifying = false;
        }
    }

    /// Whether records are left of those that were there when the cursor was placed.
    pub fn has_backlog(&self) -> bool {
        self.at.next < self.bounds.1.min(self.limit)
    }

    pub fn has_moved(&self) -> bool {
        self.at != self.committed
    }

    pub fn committed_next(&self) -> i64 {
        self.committed.next
    }

    pub fn step(&self) -> CompareAndSet {
        CompareAndSet::new(self.partition.to_string(), self.stored.clone(), self.at.encode())
    }

    pub fn mark_committed(&mut self) {
        self.stored = self.at.encode();
        self.committed = self.at.clone();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Moment = Moment(1000);

    fn record(offset: i64, time: i64) -> Mark {
        Mark { offset, time: Some(Moment(time)), hash: time as u32 }
    }

    /// After the record at offset 9, of time 90, in a topic with no id.
    fn cursor(bounds: (i64, i64)) -> Cursor {
        let at = Checkpoint { next: 10, last: Some(record(9, 90)), newest: Some(Moment(90)), ..Checkpoint::default() };
        Cursor::new(Partition { topic: "t".into(), number: 0 }, at.encode(), at, None, bounds)
    }

    #[test]
    fn the_last_record_is_read_again_but_not_counted() {
        let mut cursor = cursor((0, 20));
        assert_eq!(cursor.start(), Some(9));
        assert_eq!(
            [cursor.see(record(9, 90), NOW), cursor.see(record(12, 80), NOW)],
            [RecordAction::Pass, RecordAction::Take]
        );
        assert_eq!((cursor.at.next, cursor.new_gaps.len()), (13, 0));
    }

    #[test]
    fn a_last_record_that_compaction_removed_is_no_gap() {
        let mut cursor = cursor((0, 20));
        assert_eq!((cursor.see(record(15, 150), NOW), cursor.new_gaps.len()), (RecordAction::Take, 0));
    }

    #[test]
    fn another_record_in_its_place_restarts_at_the_first_newer_one() {
        let mut cursor = cursor((0, 20));
        assert_eq!((cursor.see(record(9, 95), NOW), cursor.start()), (RecordAction::Refetch, Some(0)));
        let verdicts = [record(0, 90), record(1, 91), record(2, 50)].map(|record| cursor.see(record, NOW));
        assert_eq!(verdicts, [RecordAction::Pass, RecordAction::Take, RecordAction::Take]);
        assert_eq!(cursor.new_gaps[0].cause, GapCause::LogChanged);
    }

    #[test]
    fn neither_an_old_nor_a_future_timestamp_decides_what_a_changed_log_skips() {
        for (last_time, skipped_until) in [(5, 90), (1_000_000, NOW.0)] {
            let mut cursor = cursor((0, 20));
            assert_eq!(cursor.see(record(10, last_time), NOW), RecordAction::Take);
            let mut cursor = Cursor::new(cursor.partition, String::new(), cursor.at, None, (0, 2));
            let verdicts = [record(0, skipped_until), record(1, skipped_until + 1)].map(|next| cursor.see(next, NOW));
            assert_eq!(verdicts, [RecordAction::Pass, RecordAction::Take]);
        }
    }

    #[test]
    fn a_record_stamped_in_the_future_does_not_end_the_skip() {
        let mut cursor = cursor((0, 20));
        assert_eq!(
            [record(10, 1500), record(11, 95)].map(|next| cursor.see(next, NOW)),
            [RecordAction::Take, RecordAction::Take]
        );
        let mut cursor = Cursor::new(cursor.partition, String::new(), cursor.at, None, (0, 5));
        let mirrored = [record(0, 1500), record(1, 9000), record(2, 95), record(3, 1600), record(4, 50)];
        let taken = mirrored.map(|next| cursor.see(next, Moment(2000)) == RecordAction::Take);
        assert_eq!((taken, cursor.at.gaps[0].skipped), ([false, true, false, true, true], 2));
    }
}
