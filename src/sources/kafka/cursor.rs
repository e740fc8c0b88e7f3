//! A place in one partition, and the decision on each record that arrives there.

use crate::calendar::Moment;
use crate::stores::checkpoint::{Checkpoint, CompareAndSet, Gap, GapCause, Mark};
use crate::stores::kafka::{Bounds, Partition};

/// The most timestamps that `Checkpoint::ahead` keeps.
const MAX_AHEAD: usize = 16;

pub struct Cursor {
    pub partition: Partition,
    /// The current position, which includes the batch that is not yet committed.
    pub checkpoint: Checkpoint,
    /// The text of the checkpoint in the store. Empty if the store has no checkpoint.
    pub stored: String,
    /// Reading stops before this offset.
    pub limit: i64,
    /// The partition's first offset and its end, when the cursor was placed.
    pub bounds: Bounds,
    /// The timestamp of the first record that arrived.
    pub first_time: Option<Moment>,
    /// The gaps since the last commit. They are reported once they are committed.
    pub new_gaps: Vec<Gap>,
    /// How many records were skipped since the last commit. The count is reported once it is committed.
    pub skipped: u64,
    /// The record of `checkpoint.last` is expected again first, to show that the log has not changed.
    is_verifying: bool,
    /// `stored` in decoded form, to tell cheaply whether the cursor has moved.
    committed: Checkpoint,
}

/// A record that can for now be neither counted nor dead-lettered. Its partition must stop before the record.
pub struct Obstacle {
    pub partition: Partition,
    pub offset: i64,
    pub cause: String,
}

/// What to do with a record. When cursors share a consumer, the consumer follows the greatest of their actions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RecordAction {
    AtLimit,
    Pass,
    Take,
    /// The cursor has moved, so fetching has to start over.
    Refetch,
}

impl Cursor {
    /// Places a cursor at `checkpoint`, or at the partition's first offset if the log no longer has that position.
    pub fn new(
        partition: Partition,
        stored: String,
        checkpoint: Checkpoint,
        topic_id: Option<String>,
        bounds: Bounds,
    ) -> Self {
        let mut cursor = Self {
            partition,
            checkpoint: checkpoint.clone(),
            stored,
            limit: i64::MAX,
            bounds,
            first_time: None,
            new_gaps: Vec::new(),
            skipped: 0,
            is_verifying: false,
            committed: checkpoint,
        };

        let Bounds { first, end } = bounds;
        if cursor.checkpoint.is_from_other_log(topic_id.as_ref(), end) {
            cursor.jump_to_first(GapCause::LogChanged);
        } else if cursor.checkpoint.next < first {
            cursor.jump_to_first(GapCause::Retention);
        }
        cursor.checkpoint.topic_id = topic_id;
        cursor.is_verifying = cursor.checkpoint.last.is_some_and(|last| last.offset >= first);

        cursor.check_invariants();
        cursor
    }

    /// These hold for any stored checkpoint, even a damaged checkpoint.
    fn check_invariants(&self) {
        debug_assert!(
            self.checkpoint.next >= self.bounds.first,
            "a cursor never lies before its partition's first offset"
        );
        debug_assert!(
            self.checkpoint.next >= self.committed.next || !self.new_gaps.is_empty(),
            "a cursor moves back only with a gap"
        );
        debug_assert!(!self.is_verifying || self.checkpoint.last.is_some(), "only a last record can be verified");
    }

    fn jump_to_first(&mut self, cause: GapCause) {
        let first = self.bounds.first;
        self.checkpoint.jump(cause, first, Moment::now());
        if let Some(gap) = self.checkpoint.gaps.last() {
            self.new_gaps.push(gap.clone());
        }
        self.first_time = None;
    }

    /// After a new gap, a time such that Kafka has lost no newer record. `None` until the cursor can tell.
    pub fn lost_until(&self, now: Moment) -> Option<Moment> {
        if let Some(first_time) = self.first_time {
            return Some(first_time.min(now));
        }

        // No timestamp will come if the first record had none, or if the partition is empty.
        let is_past_first = self.checkpoint.next > self.bounds.first;
        let is_at_end = self.checkpoint.next >= self.bounds.end;
        if is_past_first || is_at_end { Some(now) } else { None }
    }

    /// Where to fetch from; `None` at the limit.
    pub fn start(&self) -> Option<i64> {
        if self.checkpoint.next >= self.limit {
            return None;
        }
        match self.checkpoint.last {
            Some(last) if self.is_verifying => Some(last.offset),
            _ => Some(self.checkpoint.next),
        }
    }

    /// Whether the record at this offset has yet to be read.
    pub fn awaits(&self, offset: i64) -> bool {
        (self.checkpoint.next..self.limit).contains(&offset)
    }

    /// Decides what to do with a record that has arrived, and moves the cursor accordingly.
    pub fn decide(&mut self, record: Mark, now: Moment) -> RecordAction {
        self.check_invariants();
        self.first_time = self.first_time.or(record.time);

        // Another projection of the same consumer may be further behind.
        if self.is_verifying && self.checkpoint.last.is_some_and(|last| record.offset < last.offset) {
            return RecordAction::Pass;
        }

        // This record ends the verification. If it is a new record, compaction has removed the last counted record.
        let was_verifying = std::mem::take(&mut self.is_verifying);
        if record.offset < self.checkpoint.next {
            if was_verifying && self.checkpoint.last != Some(record) {
                self.jump_to_first(GapCause::LogChanged);
                return RecordAction::Refetch;
            }
            return RecordAction::Pass;
        }

        if record.offset >= self.limit {
            self.advance_to(self.limit);
            return RecordAction::AtLimit;
        }

        self.checkpoint.next = record.offset + 1;
        if self.may_be_counted_already(record) {
            self.note_skipped();
            return RecordAction::Pass;
        }
        self.note_taken(record, now);
        RecordAction::Take
    }

    /// After the log has changed, whether the record's timestamp says that the old log may have had the record too.
    fn may_be_counted_already(&self, record: Mark) -> bool {
        let Some(skip_until) = self.checkpoint.skip_until else { return false };
        let Some(time) = record.time else { return false };
        time <= skip_until || self.checkpoint.ahead.contains(&time)
    }

    fn note_skipped(&mut self) {
        self.skipped += 1;
        if let Some(gap) = self.checkpoint.gaps.last_mut() {
            gap.skipped += 1;
        }
    }

    fn note_taken(&mut self, record: Mark, now: Moment) {
        self.checkpoint.last = Some(record);
        let Some(time) = record.time else {
            self.checkpoint.skip_until = None;
            return;
        };

        debug_assert!(time >= Moment(0), "a record's time is clamped to the Unix epoch");
        let millis = time.0 as u64 / 1000;
        self.checkpoint.greatest_time = self.checkpoint.greatest_time.max(millis);
        self.checkpoint.newest = self.checkpoint.newest.max(Some(time.min(now)));

        if time > now {
            // A timestamp in the future says nothing of where the counted records end, so the skipping goes on.
            self.note_ahead(time);
        } else {
            self.checkpoint.skip_until = None;
        }
    }

    fn note_ahead(&mut self, time: Moment) {
        let ahead = &mut self.checkpoint.ahead;
        if let Err(index) = ahead.binary_search(&time) {
            ahead.insert(index, time);
            let excess = ahead.len().saturating_sub(MAX_AHEAD);
            ahead.drain(..excess);
        }
    }

    /// Moves past offsets that hold no record, such as the markers of transactions.
    pub fn advance_to(&mut self, offset: i64) {
        let next = offset.min(self.limit);
        if next > self.checkpoint.next {
            self.checkpoint.next = next;
            self.is_verifying = false;
        }
    }

    /// Whether any record is left to read that was in the partition when the cursor was placed.
    pub fn has_backlog(&self) -> bool {
        self.checkpoint.next < self.bounds.end.min(self.limit)
    }

    pub fn has_moved(&self) -> bool {
        self.checkpoint != self.committed
    }

    pub fn committed_next(&self) -> i64 {
        self.committed.next
    }

    /// The update that commits the cursor's position.
    pub fn update(&self) -> CompareAndSet {
        self.check_invariants();
        CompareAndSet::new(self.partition.to_string(), self.stored.clone(), self.checkpoint.encode())
    }

    pub fn mark_committed(&mut self) {
        self.stored = self.checkpoint.encode();
        self.committed = self.checkpoint.clone();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Moment = Moment(1000);

    fn record(offset: i64, time: i64) -> Mark {
        Mark { offset, time: Some(Moment(time)), hash: time as u32 }
    }

    /// A cursor after the record at offset 9, whose time is 90, in a topic with no id.
    fn cursor(bounds: (i64, i64)) -> Cursor {
        let checkpoint =
            Checkpoint { next: 10, last: Some(record(9, 90)), newest: Some(Moment(90)), ..Checkpoint::default() };
        Cursor::new(
            Partition { topic: "t".into(), number: 0 },
            checkpoint.encode(),
            checkpoint,
            None,
            Bounds { first: bounds.0, end: bounds.1 },
        )
    }

    #[test]
    fn the_last_record_is_read_again_but_not_counted() {
        let mut cursor = cursor((0, 20));
        assert_eq!(cursor.start(), Some(9));
        assert_eq!(cursor.decide(record(9, 90), NOW), RecordAction::Pass);
        assert_eq!(cursor.decide(record(12, 80), NOW), RecordAction::Take);
        assert_eq!(cursor.checkpoint.next, 13);
        assert!(cursor.new_gaps.is_empty());
    }

    #[test]
    fn a_last_record_that_compaction_removed_is_no_gap() {
        let mut cursor = cursor((0, 20));
        assert_eq!(cursor.decide(record(15, 150), NOW), RecordAction::Take);
        assert!(cursor.new_gaps.is_empty());
    }

    #[test]
    fn another_record_in_its_place_restarts_at_the_first_newer_one() {
        let mut cursor = cursor((0, 20));
        assert_eq!(cursor.decide(record(9, 95), NOW), RecordAction::Refetch);
        assert_eq!(cursor.start(), Some(0));

        let actions = [record(0, 90), record(1, 91), record(2, 50)].map(|record| cursor.decide(record, NOW));
        assert_eq!(actions, [RecordAction::Pass, RecordAction::Take, RecordAction::Take]);
        assert_eq!(cursor.new_gaps[0].cause, GapCause::LogChanged);
    }

    #[test]
    fn neither_an_old_nor_a_future_timestamp_decides_what_a_changed_log_skips() {
        for (last_time, skipped_until) in [(5, 90), (1_000_000, NOW.0)] {
            let mut cursor = cursor((0, 20));
            assert_eq!(cursor.decide(record(10, last_time), NOW), RecordAction::Take);

            let mut cursor =
                Cursor::new(cursor.partition, String::new(), cursor.checkpoint, None, Bounds { first: 0, end: 2 });
            let actions = [record(0, skipped_until), record(1, skipped_until + 1)].map(|next| cursor.decide(next, NOW));
            assert_eq!(actions, [RecordAction::Pass, RecordAction::Take]);
        }
    }

    #[test]
    fn a_record_stamped_in_the_future_does_not_end_the_skip() {
        let mut cursor = cursor((0, 20));
        assert_eq!(cursor.decide(record(10, 1500), NOW), RecordAction::Take);
        assert_eq!(cursor.decide(record(11, 95), NOW), RecordAction::Take);

        let mut cursor =
            Cursor::new(cursor.partition, String::new(), cursor.checkpoint, None, Bounds { first: 0, end: 5 });
        let mirrored = [record(0, 1500), record(1, 9000), record(2, 95), record(3, 1600), record(4, 50)];
        let taken = mirrored.map(|next| cursor.decide(next, Moment(2000)) == RecordAction::Take);
        assert_eq!(taken, [false, true, false, true, true]);
        assert_eq!(cursor.checkpoint.gaps[0].skipped, 2);
    }
}
