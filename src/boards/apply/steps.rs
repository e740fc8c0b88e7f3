//! Cuts a pass's net changes into steps that each hold Redis for a few milliseconds. The steps go period by period and
//! board by board, so that a script has few boards and many scores of each.

use std::collections::{BTreeMap, VecDeque};

use foldhash::HashMap;
use indexmap::IndexMap;

use crate::boards::entry::damaged;
use crate::boards::journal::{ChangeKey, KeyBytes};
use crate::boards::lease::Lease;
use crate::boards::period_info::PeriodInfo;
use crate::boards::state::{UNKNOWN_HOUR, day_of_number};
use crate::boards::window::{Relation, Window};
use crate::calendar::{Calendar, Moment, Period, Unit};
use crate::pipeline::periods::Layout;
use crate::stores::StoreResult;

/// The most work for one script. A change of one score costs 1.
pub const MAX_COST: usize = 1800;
const BOARD_COST: usize = 8;
const PERIOD_COST: usize = 12;

/// How the net changes of one kind of score are added up for a board, and what they cost.
pub trait Netting: Sync {
    /// A sum or a tally.
    type Amount: Clone + Send + Sync;

    fn add(&self, amount: &mut Self::Amount, other: &Self::Amount);

    /// Gets a change for each item of a board of `period`, sorted by item. Returns the changes that the steps are to
    /// take, from the last to the first. An item may have several changes in a row.
    fn arrange<'a>(&self, period: Period, changes: Changes<'a, Self::Amount>) -> Changes<'a, Self::Amount>;

    /// In the unit of [`MAX_COST`].
    fn cost(amount: &Self::Amount) -> usize;

    /// What the amount adds to its period's total.
    fn total(amount: &Self::Amount) -> i128;
}

/// The net amount of a [`ChangeKey`].
pub struct NetChange<A> {
    pub key: KeyBytes,
    pub amount: A,
}

/// How far a pass has got. All periods before `period` are done.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub struct Cursor {
    pub period: Period,
    /// How many changes of `period` are done.
    pub changes: usize,
}

/// A rolling window that covers a period or borders on it.
#[derive(Clone)]
pub struct RelatedWindow<'a> {
    pub window: &'a Window,
    pub relation: Relation,
}

/// A period that the pass touches, and that has not expired.
#[derive(Clone)]
pub struct OpenPeriod<'a> {
    pub period: Period,
    pub expiry: Moment,
    pub windows: Vec<RelatedWindow<'a>>,
    /// The layout's generation when the period began.
    pub first_generation: u16,
    /// The period's total, including the steps that have been cut so far.
    pub total: i128,
}

/// What an item gains on one board.
pub struct ItemChange<'a, A> {
    pub item: &'a [u8],
    pub amount: A,
}

pub type Changes<'a, A> = Vec<ItemChange<'a, A>>;

pub struct BoardChanges<'a, A> {
    /// Empty for the overall board.
    pub segment: &'a [u8],
    /// As [`Netting::arrange`] gives them.
    pub changes: Changes<'a, A>,
}

/// What one step adds to one period.
pub struct PeriodChanges<'a, A> {
    pub open: OpenPeriod<'a>,
    pub boards: Vec<BoardChanges<'a, A>>,
}

/// What one script adds.
pub struct Step<'a, A> {
    pub periods: Vec<PeriodChanges<'a, A>>,
    pub cost: usize,
    /// The next step goes on with an item of this step, on the same board.
    pub ends_within_item: bool,
}

/// A period whose changes are not yet divided among its boards.
struct WaitingPeriod<'a, A> {
    open: OpenPeriod<'a>,
    changes: Vec<&'a NetChange<A>>,
}

/// The period that is being cut into steps.
struct CurrentPeriod<'a, N: Netting> {
    open: OpenPeriod<'a>,
    /// What no step has taken yet.
    boards: VecDeque<BoardChanges<'a, N::Amount>>,
    changes_done: usize,
}

pub struct Steps<'a, N: Netting> {
    netting: &'a N,
    /// In the order of the periods.
    waiting: VecDeque<WaitingPeriod<'a, N::Amount>>,
    current: Option<CurrentPeriod<'a, N>>,
    pub cursor: Option<Cursor>,
}

impl<'a, N: Netting> Steps<'a, N> {
    /// `changes` is sorted by key. `cursor` is where another settler has stopped.
    pub async fn new(
        lease: &Lease<'_>,
        netting: &'a N,
        changes: &'a [NetChange<N::Amount>],
        windows: &'a [Window],
        now: Moment,
        cursor: Option<Cursor>,
    ) -> StoreResult<Self> {
        debug_assert!(is_sorted_by_key(changes), "the changes are netted, and sorted by key");
        let Lease { store, layout, .. } = lease;

        let mut by_period = changes_by_period(changes, layout)?;
        by_period.retain(|period, _| {
            let has_expired = layout.retention.expiry(&store.calendar, *period) <= now;
            let is_done = cursor.is_some_and(|cursor| *period < cursor.period);
            !has_expired && !is_done
        });
        let periods: Vec<Period> = by_period.keys().copied().collect();
        let infos = PeriodInfo::read(&store.keyspace, &periods).await?;

        let mut waiting = VecDeque::new();
        for ((period, changes), info) in by_period.into_iter().zip(infos) {
            let open = OpenPeriod {
                period,
                expiry: layout.retention.expiry(&store.calendar, period),
                windows: related_windows(windows, period, &store.calendar),
                first_generation: info.as_ref().map_or(layout.generation, |info| info.first_generation),
                total: info.map_or(0, |info| info.total),
            };
            waiting.push_back(WaitingPeriod { open, changes });
        }
        Ok(Self { netting, waiting, current: None, cursor })
    }

    pub fn is_done(&self) -> bool {
        self.current.is_none() && self.waiting.is_empty()
    }

    /// The step is empty once all periods are done.
    pub fn next_step(&mut self) -> Step<'a, N::Amount> {
        let mut step = Step { periods: Vec::new(), cost: 0, ends_within_item: false };
        while step.cost < MAX_COST {
            let Some(mut current) = self.current.take().or_else(|| self.start_period()) else { break };
            current.add_boards_to(&mut step);

            let cursor = Some(Cursor { period: current.open.period, changes: current.changes_done });
            debug_assert!(self.cursor <= cursor, "the cursor never goes back");
            self.cursor = cursor;

            if !current.boards.is_empty() {
                self.current = Some(current);
                break;
            }
        }

        debug_assert!(!step.periods.is_empty() || self.is_done(), "only the last step can be empty");
        step
    }

    /// Starts the next period that holds any of its changes.
    fn start_period(&mut self) -> Option<CurrentPeriod<'a, N>> {
        while let Some(WaitingPeriod { open, changes }) = self.waiting.pop_front() {
            let Some(mut boards) = boards_of(self.netting, &changes, &open) else { continue };
            let changes_done = match self.cursor {
                Some(cursor) if cursor.period == open.period => cursor.changes,
                _ => 0,
            };
            skip_changes(&mut boards, changes_done);
            return Some(CurrentPeriod { open, boards: boards.into(), changes_done });
        }
        None
    }
}

impl<'a, N: Netting> CurrentPeriod<'a, N> {
    /// Takes the next boards, each from its last change on, as far as the step's cost allows.
    fn add_boards_to(&mut self, step: &mut Step<'a, N::Amount>) {
        // A change goes to the period's board and to each window.
        let copies = 1 + self.open.windows.len();
        let is_first_of_step = step.cost == 0;
        step.cost += PERIOD_COST;

        let mut taken: Vec<BoardChanges<'a, N::Amount>> = Vec::new();
        while let Some(board) = self.boards.front_mut() {
            let room = (MAX_COST.saturating_sub(step.cost) / copies).saturating_sub(BOARD_COST);
            let fitting = Self::fitting_changes(&board.changes, room);
            // A new board of sums is written without a read only if it comes whole. So a board that does not fit waits
            // for a step of its own.
            let may_split = is_first_of_step && taken.is_empty();
            if fitting < board.changes.len() && !may_split {
                break;
            }

            let changes = board.changes.split_off(board.changes.len() - fitting.max(1));
            debug_assert!(may_split || board.changes.is_empty(), "only a step's first board is split");
            step.ends_within_item = board.changes.last().is_some_and(|next| next.item == changes[0].item);

            let cost: usize = changes.iter().map(|change| N::cost(&change.amount)).sum();
            step.cost += copies * (BOARD_COST + cost);
            self.changes_done += changes.len();
            if board.segment.is_empty() {
                for change in &changes {
                    self.open.total = self.open.total.saturating_add(N::total(&change.amount));
                }
            }

            taken.push(BoardChanges { segment: board.segment, changes });
            if self.boards.pop_front_if(|board| board.changes.is_empty()).is_none() {
                break;
            }
        }
        step.periods.push(PeriodChanges { open: self.open.clone(), boards: taken });
    }

    /// How many of the last changes cost no more than `room` together.
    fn fitting_changes(changes: &[ItemChange<'_, N::Amount>], room: usize) -> usize {
        let mut cost = 0;
        let fitting = changes.iter().rev().take_while(|change| {
            cost += N::cost(&change.amount);
            cost <= room
        });
        fitting.count()
    }
}

fn is_sorted_by_key<A>(changes: &[NetChange<A>]) -> bool {
    changes.is_sorted_by(|left, right| left.key.as_slice() < right.key.as_slice())
}

fn related_windows<'a>(windows: &'a [Window], period: Period, calendar: &Calendar) -> Vec<RelatedWindow<'a>> {
    let mut related = Vec::new();
    for window in windows {
        if let Some(relation) = window.relation(period, calendar) {
            related.push(RelatedWindow { window, relation });
        }
    }
    related
}

/// Gives each change to every period that holds its day and hour.
fn changes_by_period<'a, A>(
    changes: &'a [NetChange<A>],
    layout: &Layout,
) -> StoreResult<BTreeMap<Period, Vec<&'a NetChange<A>>>> {
    let mut periods = IndexMap::<Period, Vec<&NetChange<A>>>::new();
    // Many changes share a day and an hour, so the indexes of their periods are worked out once.
    let mut indexes_by_hour = HashMap::<(u16, u8), Vec<usize>>::default();

    for change in changes {
        let ChangeKey { day, hour, .. } = ChangeKey::parse(&change.key).ok_or_else(damaged)?;
        let indexes = indexes_by_hour.entry((day, hour)).or_insert_with(|| {
            let mut indexes = Vec::new();
            for unit in layout.retention.units() {
                if unit == Unit::Hour && hour == UNKNOWN_HOUR {
                    continue;
                }
                let entry = periods.entry(layout.retention.boundaries.period_of(unit, day_of_number(day), hour));
                indexes.push(entry.index());
                entry.or_default();
            }
            indexes
        });
        for index in indexes.iter() {
            periods[*index].push(change);
        }
    }
    Ok(periods.into_iter().collect())
}

/// One period's boards, in bytewise order of their segments. Returns `None` if the period holds none of the changes,
/// because they all belong to generations before the period's first.
fn boards_of<'a, N: Netting>(
    netting: &N,
    changes: &[&'a NetChange<N::Amount>],
    open: &OpenPeriod<'_>,
) -> Option<Vec<BoardChanges<'a, N::Amount>>> {
    let mut by_segment = HashMap::<&[u8], Changes<'a, N::Amount>>::default();
    for change in changes.iter().copied() {
        let Some(key) = ChangeKey::parse(&change.key) else { continue };
        if key.generation < open.first_generation {
            continue;
        }

        for segment in key.boards() {
            let board = by_segment.entry(segment).or_default();
            match board.last_mut() {
                Some(last) if last.item == key.item => netting.add(&mut last.amount, &change.amount),
                _ => board.push(ItemChange { item: key.item, amount: change.amount.clone() }),
            }
        }
    }
    if by_segment.is_empty() {
        return None;
    }

    let mut boards = Vec::with_capacity(by_segment.len());
    for (segment, changes) in by_segment {
        boards.push(BoardChanges { segment, changes: netting.arrange(open.period, changes) });
    }
    boards.sort_unstable_by_key(|board| board.segment);
    Some(boards)
}

/// Removes the first `count` changes, in the order in which steps take them, and every board that has no change left.
fn skip_changes<A>(boards: &mut Vec<BoardChanges<'_, A>>, count: usize) {
    let mut left_to_skip = count;
    for board in boards.iter_mut() {
        let skipped = left_to_skip.min(board.changes.len());
        board.changes.truncate(board.changes.len() - skipped);
        left_to_skip -= skipped;
    }
    boards.retain(|board| !board.changes.is_empty());
}
