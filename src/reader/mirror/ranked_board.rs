//! A board's scores in memory, with its items in order for each selection that readers use. Nothing here knows Redis.

use std::cmp::Ordering;
use std::time::Instant;

use foldhash::HashMap;

use super::directory::{Directory, Selection, Slot};
use super::order::Order;
use crate::pipeline::periods::Scoring;

/// The views of the listed and of the unlisted items come first, and always exist.
const FIXED_VIEWS: usize = 2;
const MAX_VIEWS: usize = 1024;
/// All views together hold at most this many times as many rows as the board.
const MAX_ROWS_PER_ITEM: usize = 4;

// About what the parts take in memory.
const SCORE_BYTES: usize = 28;
const ARRIVAL_BYTES: usize = 80;
const ROW_BYTES: usize = 18;
const VIEW_BYTES: usize = 200;

/// Packed, so that a score and a slot take 12 bytes together.
#[derive(Clone, Copy, PartialEq)]
#[repr(C, packed(4))]
struct Score(i64);

impl Score {
    #[inline]
    fn units(self) -> i64 {
        self.0
    }
}

#[derive(Clone, Copy, PartialEq)]
struct Row {
    score: Score,
    slot: Slot,
}

/// An item's score, and what decides among equal scores under `ties = "first"`.
pub struct Standing {
    pub score: i64,
    pub arrival: Option<Box<[u8]>>,
}

#[derive(Clone, Copy)]
pub struct Ranked {
    pub score: i64,
    pub rank: u64,
}

/// Sorts rows as Redis does.
struct Sorting {
    scoring: Scoring,
    arrivals: HashMap<Slot, Box<[u8]>>,
}

impl Sorting {
    #[inline]
    fn best_first(&self, order: Ordering) -> Ordering {
        if self.scoring.is_ascending { order } else { order.reverse() }
    }

    #[inline]
    fn has_better_score(&self, left: &Row, right: &Row) -> bool {
        self.best_first(left.score.units().cmp(&right.score.units())).is_lt()
    }

    #[inline]
    fn is_before(&self, left: &Row, right: &Row, directory: &Directory) -> bool {
        if left.score != right.score {
            return self.has_better_score(left, right);
        }

        let id_of = |row: &Row| directory.item(row.slot).id_bytes();
        if !self.scoring.breaks_ties {
            return self.best_first(id_of(left).cmp(id_of(right))).is_lt();
        }
        let key_of = |row: &Row| self.arrivals.get(&{ row.slot }).into_iter().flatten().chain(id_of(row));
        key_of(left).lt(key_of(right))
    }
}

/// The items that a selection admits. A view follows every change from its beginning on.
struct View {
    selection: Selection,
    rows: Order<Row>,
    /// Until the view also has the items from before its beginning: a number that no other view has.
    unfinished: Option<u64>,
    used_at: Instant,
}

impl View {
    fn new(selection: Selection, unfinished: Option<u64>) -> Self {
        Self { selection, rows: Order::default(), unfinished, used_at: Instant::now() }
    }

    fn admit(&mut self, row: Row, sorting: &Sorting, directory: &Directory) {
        if self.selection.admits(directory.item(row.slot)) {
            self.rows.insert(row, |other| sorting.is_before(other, &row, directory));
        }
    }
}

pub struct RankedBoard {
    scores: HashMap<Slot, Score>,
    sorting: Sorting,
    views: Vec<View>,
}

impl RankedBoard {
    pub fn new(scoring: Scoring) -> Self {
        let views = vec![View::new(Selection::LISTED, None), View::new(Selection::UNLISTED, None)];
        Self { scores: HashMap::default(), sorting: Sorting { scoring, arrivals: HashMap::default() }, views }
    }

    /// Listed or not.
    pub fn len(&self) -> usize {
        self.scores.len()
    }

    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        self.scores.keys().copied()
    }

    fn rows_in_views(&self) -> usize {
        self.views.iter().map(|view| view.rows.len()).sum()
    }

    pub fn bytes(&self) -> usize {
        let of_items = self.len() * SCORE_BYTES + self.sorting.arrivals.len() * ARRIVAL_BYTES;
        of_items + self.rows_in_views() * ROW_BYTES + self.views.len() * VIEW_BYTES
    }

    fn row_of(&self, slot: Slot) -> Option<Row> {
        Some(Row { score: *self.scores.get(&slot)?, slot })
    }

    /// `None` takes the item off the board.
    pub fn set(&mut self, slot: Slot, standing: Option<Standing>, directory: &Directory) {
        self.withdraw(slot, directory);
        self.scores.remove(&slot);
        self.sorting.arrivals.remove(&slot);

        let Some(Standing { score, arrival }) = standing else { return };
        self.scores.insert(slot, Score(score));
        if let Some(arrival) = arrival {
            self.sorting.arrivals.insert(slot, arrival);
        }
        self.admit(slot, directory);
    }

    /// Takes the item out of the views. Call this before the item changes in the directory, and `admit` afterwards.
    pub fn withdraw(&mut self, slot: Slot, directory: &Directory) {
        let Some(row) = self.row_of(slot) else { return };
        for view in self.views.iter_mut().filter(|view| view.selection.admits(directory.item(slot))) {
            view.rows.remove(row, |other| self.sorting.is_before(other, &row, directory));
        }
    }

    pub fn admit(&mut self, slot: Slot, directory: &Directory) {
        let Some(row) = self.row_of(slot) else { return };
        for view in &mut self.views {
            view.admit(row, &self.sorting, directory);
        }
    }

    /// Whether the selection's view is finished. Asking keeps the view from being dropped.
    pub fn has_view(&mut self, selection: &Selection) -> bool {
        let Some(view) = self.views.iter_mut().find(|view| view.selection == *selection) else { return false };
        view.used_at = Instant::now();
        view.unfinished.is_none()
    }

    /// Returns the number of the selection's unfinished view; `None` if the view is finished.
    pub fn begin_view(&mut self, selection: &Selection) -> Option<u64> {
        if let Some(view) = self.views.iter().find(|view| view.selection == *selection) {
            return view.unfinished;
        }

        while self.views.len() >= MAX_VIEWS || self.rows_in_views() > (MAX_ROWS_PER_ITEM - 1) * self.len() {
            let Some(oldest) = (FIXED_VIEWS..self.views.len()).min_by_key(|index| self.views[*index].used_at) else {
                break;
            };
            self.views.swap_remove(oldest);
        }
        let number = fastrand::u64(..);
        self.views.push(View::new(selection.clone(), Some(number)));
        Some(number)
    }

    /// Adds to an unfinished view those of the slots that belong in it. Does nothing if the view is gone.
    pub fn fill_view(&mut self, number: u64, slots: &[Slot], is_last_part: bool, directory: &Directory) {
        let Some(view) = self.views.iter_mut().find(|view| view.unfinished == Some(number)) else { return };
        for slot in slots {
            if let Some(score) = self.scores.get(slot) {
                view.admit(Row { score: *score, slot: *slot }, &self.sorting, directory);
            }
        }
        if is_last_part {
            view.unfinished = None;
        }
    }

    /// `None` unless the selection has a finished view.
    pub fn ranks<'a>(&'a self, selection: &Selection, directory: &'a Directory) -> Option<Ranks<'a>> {
        let view = self.views.iter().find(|view| view.selection == *selection && view.unfinished.is_none())?;
        Some(Ranks { board: self, view, directory })
    }
}

/// Reads one view.
pub struct Ranks<'a> {
    board: &'a RankedBoard,
    view: &'a View,
    directory: &'a Directory,
}

impl Ranks<'_> {
    pub fn total(&self) -> usize {
        self.view.rows.len()
    }

    /// The slots from this position on, in the board's order.
    pub fn slots_from(&self, position: usize) -> impl Iterator<Item = Slot> {
        self.view.rows.from(position).map(|row| row.slot)
    }

    /// How many rows of the view come before an item of the board, which need not be in the view.
    pub fn rows_before(&self, slot: Slot) -> Option<usize> {
        let row = self.board.row_of(slot)?;
        Some(self.view.rows.count_before(|other| self.board.sorting.is_before(other, &row, self.directory)))
    }

    /// `None` if the view lacks the item.
    pub fn position(&self, slot: Slot) -> Option<usize> {
        if self.view.selection.admits(self.directory.item(slot)) { self.rows_before(slot) } else { None }
    }

    /// Equal scores share a rank, unless the board breaks ties or the caller `numbers_rows`.
    pub fn ranked(&self, slot: Slot, numbers_rows: bool) -> Option<Ranked> {
        let row = self.board.row_of(slot).filter(|_| self.view.selection.admits(self.directory.item(slot)))?;
        let sorting = &self.board.sorting;
        let better_rows = if numbers_rows || sorting.scoring.breaks_ties {
            self.rows_before(slot)?
        } else {
            self.view.rows.count_before(|other| sorting.has_better_score(other, &row))
        };
        Some(Ranked { score: row.score.units(), rank: better_rows as u64 + 1 })
    }
}
