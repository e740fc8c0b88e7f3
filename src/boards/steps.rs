//! Cuts a pass's net sums into steps that each hold Redis for a few milliseconds. The steps go period by period and
//! board by board, so that a script has few boards and many scores of each.

use std::collections::{BTreeMap, VecDeque};

use foldhash::HashMap;
use indexmap::IndexMap;

use super::entry::damaged;
use super::journal::{KeyBytes, SumKey};
use super::period_info::PeriodInfo;
use super::state::{UNKNOWN_HOUR, day_of_number};
use super::window::{Relation, Window};
use crate::calendar::{Calendar, Moment, Period, Unit};
use crate::pipeline::periods::{Layout, PeriodStore};
use crate::stores::StoreResult;

/// The most work for one script. A change of one score costs 1.
pub const MAX_COST: usize = 1800;
const BOARD_COST: usize = 8;
const PERIOD_COST: usize = 12;

/// The net amount of a [`SumKey`].
pub struct Sum {
    pub key: KeyBytes,
    pub amount: i128,
}

/// How far a pass has got. All periods before `period` are done.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub struct Cursor {
    pub period: Period,
    /// How many scores of `period` are done.
    pub scores: usize,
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
    /// The sum of the overall board's scores, including the steps that have been cut so far.
    pub total: i128,
}

/// What an item's score on one board gains.
pub struct ItemSum<'a> {
    pub item: &'a [u8],
    pub amount: i128,
}

pub struct BoardSums<'a> {
    /// Empty for the overall board.
    pub segment: &'a [u8],
    /// The least amount comes first, and no amount is 0.
    pub sums: Vec<ItemSum<'a>>,
}

/// What one step adds to one period.
pub struct PeriodSums<'a> {
    pub open: OpenPeriod<'a>,
    pub boards: Vec<BoardSums<'a>>,
}

/// What one script adds.
#[derive(Default)]
pub struct Step<'a> {
    pub periods: Vec<PeriodSums<'a>>,
    pub cost: usize,
}

/// A period whose sums are not yet divided among its boards.
struct WaitingPeriod<'a> {
    open: OpenPeriod<'a>,
    sums: Vec<&'a Sum>,
}

/// The period that is being cut into steps.
struct CurrentPeriod<'a> {
    open: OpenPeriod<'a>,
    /// What no step has taken yet.
    boards: VecDeque<BoardSums<'a>>,
    scores_done: usize,
}

pub struct Steps<'a> {
    /// In the order of the periods.
    waiting: VecDeque<WaitingPeriod<'a>>,
    current: Option<CurrentPeriod<'a>>,
    pub cursor: Option<Cursor>,
}

impl<'a> Steps<'a> {
    /// `sums` is sorted by key. `cursor` is where another settler has stopped.
    pub async fn new(
        store: &PeriodStore,
        layout: &Layout,
        sums: &'a [Sum],
        windows: &'a [Window],
        now: Moment,
        cursor: Option<Cursor>,
    ) -> StoreResult<Self> {
        debug_assert!(is_sorted_by_key(sums), "the sums are netted, and sorted by key");

        let mut by_period = sums_by_period(sums, layout)?;
        by_period.retain(|period, _| {
            let has_expired = layout.retention.expiry(&store.calendar, *period) <= now;
            let is_done = cursor.is_some_and(|cursor| *period < cursor.period);
            !has_expired && !is_done
        });
        let periods: Vec<Period> = by_period.keys().copied().collect();
        let infos = PeriodInfo::read(&store.keyspace, &periods).await?;

        let mut waiting = VecDeque::new();
        for ((period, sums), info) in by_period.into_iter().zip(infos) {
            let open = OpenPeriod {
                period,
                expiry: layout.retention.expiry(&store.calendar, period),
                windows: related_windows(windows, period, &store.calendar),
                first_generation: info.as_ref().map_or(layout.generation, |info| info.first_generation),
                total: info.map_or(0, |info| info.total),
            };
            waiting.push_back(WaitingPeriod { open, sums });
        }
        Ok(Self { waiting, current: None, cursor })
    }

    pub fn is_done(&self) -> bool {
        self.current.is_none() && self.waiting.is_empty()
    }

    /// The step is empty once all periods are done.
    pub fn next_step(&mut self) -> Step<'a> {
        let mut step = Step::default();
        while step.cost < MAX_COST {
            let Some(mut current) = self.current.take().or_else(|| self.start_period()) else { break };
            let boards = current.take_boards(&mut step.cost);
            step.periods.push(PeriodSums { open: current.open.clone(), boards });

            let cursor = Some(Cursor { period: current.open.period, scores: current.scores_done });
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

    /// Starts the next period that holds any of its sums.
    fn start_period(&mut self) -> Option<CurrentPeriod<'a>> {
        while let Some(WaitingPeriod { open, sums }) = self.waiting.pop_front() {
            let Some(mut boards) = boards_of(&sums, open.first_generation) else { continue };
            let scores_done = match self.cursor {
                Some(cursor) if cursor.period == open.period => cursor.scores,
                _ => 0,
            };
            skip_scores(&mut boards, scores_done);
            return Some(CurrentPeriod { open, boards: boards.into(), scores_done });
        }
        None
    }
}

impl<'a> CurrentPeriod<'a> {
    /// Takes the next boards, each from its greatest sum down, as far as the step's `cost` allows.
    fn take_boards(&mut self, cost: &mut usize) -> Vec<BoardSums<'a>> {
        // A score is written to the period's board and to each window's board.
        let copies = 1 + self.open.windows.len();
        let is_first_of_step = *cost == 0;
        *cost += PERIOD_COST;

        let mut taken: Vec<BoardSums<'a>> = Vec::new();
        while let Some(board) = self.boards.front_mut() {
            let room = (MAX_COST.saturating_sub(*cost) / copies).saturating_sub(BOARD_COST);
            // A new board is written without a read only if it comes whole. So a board that does not fit waits for a
            // step of its own.
            let may_split = is_first_of_step && taken.is_empty();
            if board.sums.len() > room && !may_split {
                break;
            }

            let sums = board.sums.split_off(board.sums.len().saturating_sub(room.max(1)));
            debug_assert!(!sums.is_empty(), "a board in a step has a sum");
            debug_assert!(may_split || board.sums.is_empty(), "only a step's first board is split");
            *cost += copies * (BOARD_COST + sums.len());
            self.scores_done += sums.len();
            if board.segment.is_empty() {
                for sum in &sums {
                    self.open.total = self.open.total.saturating_add(sum.amount);
                }
            }

            taken.push(BoardSums { segment: board.segment, sums });
            self.boards.pop_front_if(|board| board.sums.is_empty());
        }
        taken
    }
}

fn is_sorted_by_key(sums: &[Sum]) -> bool {
    sums.is_sorted_by(|left, right| left.key.as_slice() < right.key.as_slice())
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

/// Gives each sum to every period that holds its day and hour.
fn sums_by_period<'a>(sums: &'a [Sum], layout: &Layout) -> StoreResult<BTreeMap<Period, Vec<&'a Sum>>> {
    let mut periods = IndexMap::<Period, Vec<&Sum>>::new();
    // Many sums share a day and an hour, so the indexes of their periods are worked out once.
    let mut indexes_by_hour = HashMap::<(u16, u8), Vec<usize>>::default();

    for sum in sums {
        let SumKey { day, hour, .. } = SumKey::parse(&sum.key).ok_or_else(damaged)?;
        let indexes = indexes_by_hour.entry((day, hour)).or_insert_with(|| {
            let mut indexes = Vec::new();
            for unit in layout.retention.units() {
                if unit == Unit::Hour && hour == UNKNOWN_HOUR {
                    continue;
                }
                let entry = periods.entry(Period::of(unit, day_of_number(day), hour));
                indexes.push(entry.index());
                entry.or_default();
            }
            indexes
        });
        for index in indexes.iter() {
            periods[*index].push(sum);
        }
    }
    Ok(periods.into_iter().collect())
}

/// One period's boards, in bytewise order of their segments. Returns `None` if the period holds none of the sums,
/// because they all belong to generations before the period's first.
fn boards_of<'a>(sums: &[&'a Sum], first_generation: u16) -> Option<Vec<BoardSums<'a>>> {
    let mut by_segment = HashMap::<&[u8], Vec<ItemSum<'a>>>::default();
    for sum in sums.iter().copied() {
        let Some(key) = SumKey::parse(&sum.key) else { continue };
        if key.generation < first_generation {
            continue;
        }

        // The segments end in a NUL, so the last piece is empty. The empty piece stands for the overall board.
        for segment in key.segments.split(|byte| *byte == 0) {
            let board = by_segment.entry(segment).or_default();
            match board.last_mut() {
                Some(last) if last.item == key.item => last.amount = last.amount.saturating_add(sum.amount),
                _ => board.push(ItemSum { item: key.item, amount: sum.amount }),
            }
        }
    }
    if by_segment.is_empty() {
        return None;
    }

    let mut boards: Vec<BoardSums<'a>> =
        by_segment.into_iter().map(|(segment, sums)| BoardSums { segment, sums }).collect();
    boards.sort_unstable_by_key(|board| board.segment);
    for board in &mut boards {
        board.sums.retain(|sum| sum.amount != 0);
        // Redis finds a score's place fastest if the score lies just below the previous score.
        board.sums.sort_by_key(|sum| sum.amount);
    }
    Some(boards)
}

/// Removes the first `count` scores, in the order in which steps take them, and every board that has no score left.
fn skip_scores(boards: &mut Vec<BoardSums<'_>>, count: usize) {
    let mut left_to_skip = count;
    for board in boards.iter_mut() {
        let skipped = left_to_skip.min(board.sums.len());
        board.sums.truncate(board.sums.len() - skipped);
        left_to_skip -= skipped;
    }
    boards.retain(|board| !board.sums.is_empty());
}
