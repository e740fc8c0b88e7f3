//! Cuts a pass's net sums into steps that each hold Redis for a few milliseconds. The steps go period by period and
//! board by board, so that a script has few boards and many scores of each.

use std::collections::{BTreeMap, VecDeque};

use foldhash::HashMap;

use super::entry::damaged;
use super::journal::{KeyBytes, SumKey};
use super::period_info::PeriodInfo;
use super::state::{UNKNOWN_HOUR, day_of_number};
use super::window::Window;
use crate::calendar::{Moment, Period, Unit};
use crate::pipeline::periods::{Layout, PeriodStore};
use crate::stores::StoreResult;

/// A script's work, in changes of a score.
pub const MAX_COST: usize = 1800;
const BOARD_COST: usize = 8;
const PERIOD_COST: usize = 12;

/// A key, and its net amount.
pub type Sum = (KeyBytes, i128);

/// How far a pass has got: all earlier periods are done, and so many scores of this period.
#[derive(Clone, Copy)]
pub struct Cursor {
    pub period: Period,
    pub scores: usize,
}

/// A period that the pass touches, and that has not expired.
#[derive(Clone)]
pub struct OpenPeriod<'a> {
    pub period: Period,
    pub expiry: Moment,
    /// Each with whether it covers the period, or only borders on it.
    pub windows: Vec<(&'a Window, bool)>,
    pub born: u16,
    /// Includes the steps that have been cut so far.
    pub total: i128,
}

pub struct BoardSums<'a> {
    /// Empty for the overall board.
    pub segment: &'a [u8],
    /// Each item's sum, none of them 0, the least first.
    pub sums: Vec<(i128, &'a [u8])>,
}

/// What one script adds.
#[derive(Default)]
pub struct Step<'a> {
    pub periods: Vec<(OpenPeriod<'a>, Vec<BoardSums<'a>>)>,
    pub cost: usize,
}

struct CurrentPeriod<'a> {
    open: OpenPeriod<'a>,
    boards: VecDeque<BoardSums<'a>>,
    scores_done: usize,
}

pub struct Steps<'a> {
    /// In order, each with its sums.
    waiting: VecDeque<(OpenPeriod<'a>, Vec<&'a Sum>)>,
    current: Option<CurrentPeriod<'a>>,
    pub cursor: Option<Cursor>,
}

impl<'a> Steps<'a> {
    /// `sums` is sorted. `cursor` is where another settler has stopped.
    pub async fn new(
        store: &PeriodStore,
        layout: &Layout,
        sums: &'a [Sum],
        windows: &'a [Window],
        now: Moment,
        cursor: Option<Cursor>,
    ) -> StoreResult<Self> {
        let mut by_period = sums_by_period(sums, layout)?;
        by_period.retain(|period, _| {
            layout.retention.expiry(&store.calendar, *period) > now && cursor.is_none_or(|done| *period >= done.period)
        });
        let infos = PeriodInfo::read(&store.keyspace, &Vec::from_iter(by_period.keys().copied())).await?;

        let mut waiting = VecDeque::new();
        for ((period, sums), info) in by_period.into_iter().zip(infos) {
            let related = windows.iter().filter_map(|window| Some((window, window.relation(period, &store.calendar)?)));
            let open = OpenPeriod {
                period,
                expiry: layout.retention.expiry(&store.calendar, period),
                windows: related.collect(),
                born: info.as_ref().map_or(layout.generation, |info| info.born),
                total: info.map_or(0, |info| info.total),
            };
            waiting.push_back((open, sums));
        }
        Ok(Self { waiting, current: None, cursor })
    }

    pub fn is_done(&self) -> bool {
        self.current.is_none() && self.waiting.is_empty()
    }

    /// Empty once all is done.
    pub fn next_step(&mut self) -> Step<'a> {
        let mut step = Step::default();
        while step.cost < MAX_COST
            && let Some(mut current) = self.current.take().or_else(|| self.start_period())
        {
            let boards = current.take_boards(&mut step.cost);
            self.cursor = Some(Cursor { period: current.open.period, scores: current.scores_done });
            step.periods.push((current.open.clone(), boards));
            if !current.boards.is_empty() {
                self.current = Some(current);
                break;
            }
        }
        step
    }

    fn start_period(&mut self) -> Option<CurrentPeriod<'a>> {
        while let Some((open, sums)) = self.waiting.pop_front() {
            let Some(mut boards) = boards_of(&sums, open.born) else { continue };
            let scores_done = self.cursor.filter(|done| done.period == open.period).map_or(0, |done| done.scores);
            let mut to_skip = scores_done;
            for board in &mut boards {
                let skipped = to_skip.min(board.sums.len());
                board.sums.truncate(board.sums.len() - skipped);
                to_skip -= skipped;
            }
            boards.retain(|board| !board.sums.is_empty());
            return Some(CurrentPeriod { open, boards: boards.into(), scores_done });
        }
        None
    }
}

impl<'a> CurrentPeriod<'a> {
    /// Takes the next boards, each from its greatest sum down, as far as the step's `cost` allows.
    fn take_boards(&mut self, cost: &mut usize) -> Vec<BoardSums<'a>> {
        let copies = 1 + self.open.windows.len();
        let is_first_of_step = *cost == 0;
        let mut taken: Vec<BoardSums<'a>> = Vec::new();
        *cost += PERIOD_COST;
        while let Some(board) = self.boards.front_mut() {
            let room = (MAX_COST.saturating_sub(*cost) / copies).saturating_sub(BOARD_COST);
            // A new board is written without a read only if it comes whole, so a board waits for a step of its own.
            let may_split = is_first_of_step && taken.is_empty();
            if board.sums.len() > room && !may_split {
                break;
            }

            let sums = board.sums.split_off(board.sums.len().saturating_sub(room.max(1)));
            *cost += copies * (BOARD_COST + sums.len());
            self.scores_done += sums.len();
            if board.segment.is_empty() {
                self.open.total = sums.iter().fold(self.open.total, |total, (sum, _)| total.saturating_add(*sum));
            }
            taken.push(BoardSums { segment: board.segment, sums });
            self.boards.pop_front_if(|board| board.sums.is_empty());
        }
        taken
    }
}

fn sums_by_period<'a>(sums: &'a [Sum], layout: &Layout) -> StoreResult<BTreeMap<Period, Vec<&'a Sum>>> {
    let mut periods = indexmap::IndexMap::<Period, Vec<&Sum>>::new();
    let mut places_by_hour = HashMap::<(u16, u8), Vec<usize>>::default();
    for sum in sums {
        let SumKey { day, hour, .. } = SumKey::parse(&sum.0).ok_or_else(damaged)?;
        let places = places_by_hour.entry((day, hour)).or_insert_with(|| {
            let mut places = Vec::new();
            for unit in layout.retention.units().filter(|unit| *unit != Unit::Hour || hour != UNKNOWN_HOUR) {
                let entry = periods.entry(Period::of(unit, day_of_number(day), hour));
                places.push(entry.index());
                entry.or_default();
            }
            places
        });
        places.iter().for_each(|place| periods[*place].push(sum));
    }
    Ok(periods.into_iter().collect())
}

/// One period's boards, in bytewise order of their segments. `None` if the period holds none of these sums, since it
/// began in a later generation than theirs.
fn boards_of<'a>(sums: &[&'a Sum], born: u16) -> Option<Vec<BoardSums<'a>>> {
    let mut by_segment = HashMap::<&[u8], Vec<(i128, &[u8])>>::default();
    let mut holds_any = false;
    for (key, amount) in sums.iter().copied() {
        let Some(key) = SumKey::parse(key).filter(|key| key.generation >= born) else { continue };
        holds_any = true;
        // The segments end in a NUL, so the last piece is empty, and stands for the overall board.
        for segment in key.segments.split(|byte| *byte == 0) {
            let board = by_segment.entry(segment).or_default();
            match board.last_mut() {
                Some((sum, item)) if *item == key.item => *sum = sum.saturating_add(*amount),
                _ => board.push((*amount, key.item)),
            }
        }
    }

    let mut boards = Vec::from_iter(by_segment.into_iter().map(|(segment, sums)| BoardSums { segment, sums }));
    boards.sort_unstable_by_key(|board| board.segment);
    for board in &mut boards {
        board.sums.retain(|(sum, _)| *sum != 0);
        // Redis finds a score's place fastest if it lies just below the one before.
        board.sums.sort_by_key(|(sum, _)| *sum);
    }
    holds_any.then_some(boards)
}
