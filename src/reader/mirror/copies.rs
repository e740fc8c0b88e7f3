//! The copies of one ranking's boards, and how far each copy is up to date.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};

use super::ranked_board::RankedBoard;
use crate::boards::{self, Interval, Note};
use crate::calendar::Period;
use crate::pipeline::periods::Scoring;

const MAX_COPIES: usize = 4096;
/// A board with more items takes long to copy again, so its copy is the last to make room for many small copies.
const SMALL_BOARD_ITEMS: usize = 10_000;

#[derive(Clone)]
pub struct BoardName {
    /// Has the calendar of the interval.
    pub boards: Arc<boards::Reader>,
    pub interval: Interval,
    /// Empty for the overall board.
    pub segment: String,
    /// The board's key in Redis, without its prefix.
    pub key: String,
}

pub struct BoardCopy {
    pub name: BoardName,
    /// The first of the hours or days of a window, and otherwise the board's own period.
    first_period: Period,
    pub ranked: RankedBoard,
    /// Where the scan of the board goes on; `None` once the scan has ended.
    pub scan_cursor: Option<u64>,
    /// The items that the log has named since `refetching` was filled.
    changed: HashSet<String>,
    /// The items whose scores are yet to be read again.
    pub refetching: Vec<String>,
    /// Once the scan has ended and `refetching` is empty, the copy has every change from before this time.
    target: Instant,
    /// The copy has every change from before this time; `None` until the scan has ended.
    pub as_of: Option<Instant>,
    pub read_at: Instant,
}

impl BoardCopy {
    fn covers(&self, period: Period) -> bool {
        period.unit == self.first_period.unit && (self.first_period..=self.name.interval.last).contains(&period)
    }

    pub fn changed_count(&self) -> usize {
        self.changed.len() + self.refetching.len()
    }

    /// Unless the copy has work left, takes on the changes that the log has told up to `log_as_of`.
    pub fn take_on_changes(&mut self, log_as_of: Instant) {
        if self.scan_cursor.is_none() && self.refetching.is_empty() {
            self.refetching = std::mem::take(&mut self.changed).into_iter().collect();
            self.target = log_as_of;
        }
    }

    pub fn note_progress(&mut self) {
        if self.scan_cursor.is_none() && self.refetching.is_empty() {
            self.as_of = Some(self.target);
        }
    }
}

#[derive(Default)]
pub struct Copies {
    by_segment: HashMap<String, Vec<BoardCopy>>,
    count: usize,
}

impl Copies {
    pub fn all(&self) -> impl Iterator<Item = &BoardCopy> {
        self.by_segment.values().flatten()
    }

    pub fn all_mut(&mut self) -> impl Iterator<Item = &mut BoardCopy> {
        self.by_segment.values_mut().flatten()
    }

    pub fn get(&self, name: &BoardName) -> Option<&BoardCopy> {
        self.by_segment.get(&name.segment)?.iter().find(|copy| copy.name.key == name.key)
    }

    pub fn get_mut(&mut self, name: &BoardName) -> Option<&mut BoardCopy> {
        self.by_segment.get_mut(&name.segment)?.iter_mut().find(|copy| copy.name.key == name.key)
    }

    /// Begins an empty copy. The log has been read up to `log_as_of`.
    pub fn add(&mut self, name: &BoardName, scoring: Scoring, log_as_of: Instant) {
        if self.count >= MAX_COPIES {
            self.drop_least_wanted();
        }

        self.count += 1;
        self.by_segment.entry(name.segment.clone()).or_default().push(BoardCopy {
            name: name.clone(),
            first_period: name.interval.first(&name.boards.calendar),
            ranked: RankedBoard::new(scoring),
            scan_cursor: Some(0),
            changed: HashSet::default(),
            refetching: Vec::new(),
            target: log_as_of,
            as_of: None,
            read_at: Instant::now(),
        });
    }

    /// Drops a quarter of the copies.
    fn drop_least_wanted(&mut self) {
        let worth = |copy: &BoardCopy| (copy.ranked.len() > SMALL_BOARD_ITEMS, copy.read_at);
        let mut worths: Vec<(bool, Instant)> = self.all().map(worth).collect();
        worths.sort_unstable();
        let greatest_dropped = worths[worths.len() / 4];
        self.retain(|copy| worth(copy) > greatest_dropped);
    }

    pub fn drop_unread_for(&mut self, idle_time: Duration) {
        self.retain(|copy| copy.read_at.elapsed() < idle_time);
    }

    pub fn retain(&mut self, is_kept: impl Fn(&BoardCopy) -> bool) {
        self.by_segment.retain(|_, copies| {
            copies.retain(&is_kept);
            !copies.is_empty()
        });
        self.count = self.all().count();
    }

    pub fn note_changes(&mut self, note: &Note) {
        for board in &note.boards {
            let Some(copies) = self.by_segment.get_mut(&board.segment) else { continue };
            let Some(period) = Period::parse(&board.period) else { continue };
            for copy in copies.iter_mut().filter(|copy| copy.covers(period)) {
                copy.changed.extend(board.items.split_terminator('\0').map(String::from));
            }
        }
    }
}
