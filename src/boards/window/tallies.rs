//! Builds and refreshes a window's board from its periods' tallies. A maximum cannot be subtracted, so settlers only
//! note which items have changed, and readers work those items out again.
//!
//! A member of the dirty set is a letter and an item. `L` says that only the window's last period has changed, and `W`
//! that the whole window must be read. An item's cell in the window is followed by the tally of the earlier periods, so
//! the usual change costs two look-ups however long the window is.
//!
//! `claim.lua` first scans the periods into the dirty set. After that it works in *rounds*: it renames the dirty set,
//! and hands out its members until none is left. The board holds all changes from before a round once the round has
//! ended. Every write replaces the progress, and expects the progress under which its members were claimed.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use futures_util::future::try_join_all;

use super::registry::{BoardOfWindow, READY, StepOutcome};
use crate::boards::board_writes::{self, BoardWrites};
use crate::boards::entry::damaged;
use crate::boards::scores::{Cell, Scorer, Tally};
use crate::boards::script::script;
use crate::boards::{cells, keys};
use crate::stores::StoreResult;
use crate::stores::redis::{Call, Script};
use crate::util::unique_token;

static CLAIM: LazyLock<Script> = LazyLock::new(|| script("", include_str!("claim.lua")));
static REFRESH: LazyLock<Script> =
    LazyLock::new(|| script("", &[board_writes::LUA, include_str!("refresh.lua")].concat()));

const WHOLE_WINDOW: u8 = b'W';
const PERIODS_AT_ONCE: usize = 8;

#[derive(Default)]
pub struct TallyBuilder {
    /// The last round that this reader has seen. The scan counts as a round.
    round: Option<String>,
    /// Whether that round began after this reader did, and so has every change that the reader must show.
    is_round_fresh: bool,
}

impl TallyBuilder {
    pub async fn step(&mut self, board: &BoardOfWindow<'_>) -> StoreResult<StepOutcome> {
        let scorer = Scorer::new(&board.meta.layout);
        let new_round = unique_token();
        let call = claim_call(board, &scorer, &new_round);
        let (progress, members): (String, Vec<Vec<u8>>) = board.keyspace.run(&CLAIM, &call).await?;

        let words: Vec<&str> = progress.split(' ').collect();
        let round = match words[..] {
            [READY] => return Ok(StepOutcome::Ready),
            ["empty"] => return Ok(StepOutcome::Empty),
            ["round", round, _] => round,
            ["scan", ..] => {
                *self = Self { round: Some(String::new()), is_round_fresh: false };
                return Ok(StepOutcome::Unfinished);
            }
            _ => return Ok(StepOutcome::Unfinished),
        };

        if self.round.as_deref() != Some(round) {
            if self.is_round_fresh {
                return Ok(StepOutcome::Ready);
            }
            self.is_round_fresh = self.round.is_some() || round == new_round;
            self.round = Some(round.into());
        }

        let name = board.name();
        let writes = work_out(board, scorer, &name, &members).await?;

        let mut call = call_with_round(board);
        call.arg(&progress).arg(format!("round {round} {}", unique_token())).arg(members.len());
        for member in &members {
            call.arg(member);
        }
        writes.add_to_call(&mut call, board.keyspace);
        let has_round_ended: bool = board.keyspace.run(&REFRESH, &call).await?;
        Ok(if has_round_ended && self.is_round_fresh { StepOutcome::Ready } else { StepOutcome::Unfinished })
    }
}

fn call_with_round(board: &BoardOfWindow<'_>) -> Call {
    let mut call = board.call();
    call.key(board.keyspace.key(keys::window_round(&board.window.token, board.segment)));
    call
}

fn claim_call(board: &BoardOfWindow<'_>, scorer: &Scorer, new_round: &str) -> Call {
    let has_cells = !scorer.is_score_whole_tally();
    let mut call = call_with_round(board);
    call.arg(new_round).arg(if has_cells { "HSCAN" } else { "ZSCAN" });
    for period_board in board.period_boards() {
        let source = if has_cells { keys::tallies(&period_board) } else { period_board };
        call.key(board.keyspace.key(source));
    }
    call
}

/// The writes for the items that the members name. `name` is the name of the window's board.
async fn work_out<'a>(
    board: &BoardOfWindow<'_>,
    scorer: Scorer,
    name: &'a str,
    members: &'a [Vec<u8>],
) -> StoreResult<BoardWrites<'a>> {
    let mut needs_whole_window = BTreeMap::<&[u8], bool>::new();
    for (letter, item) in members.iter().filter_map(|member| member.split_first()) {
        *needs_whole_window.entry(item).or_default() |= *letter == WHOLE_WINDOW;
    }
    let items: Vec<&[u8]> = needs_whole_window.keys().copied().collect();
    needs_whole_window.retain(|_, is_needed| *is_needed);
    let whole_items: Vec<&[u8]> = needs_whole_window.into_keys().collect();

    let period_boards = board.period_boards();
    let stored_cells = cells::read_stored(board.keyspace, name, &items).await?;
    let last_cells = cells::read(board.keyspace, &scorer, &period_boards[0], &items).await?;
    let mut new_earlier_tallies = add_up(board, &scorer, &period_boards[1..], &whole_items).await?;

    let first = board.interval.first(&board.meta.calendar);
    let mut writes = BoardWrites::of_window(scorer, name);
    for ((item, stored), last) in items.into_iter().zip(stored_cells).zip(last_cells) {
        let mut stored = stored.as_slice();
        let old = Cell::take(&mut stored).ok_or_else(damaged)?;
        let old_earlier =
            if stored.is_empty() { Tally::default() } else { Tally::take(&mut stored).ok_or_else(damaged)? };

        let earlier = match whole_items.binary_search(&item) {
            Ok(index) => std::mem::take(&mut new_earlier_tallies[index]),
            Err(_) => old_earlier,
        };
        let mut tally = earlier.clone();
        scorer.add_to_window(&mut tally, last.tally, first);
        writes.replace(item, &old, &Cell::of(tally), Some(&earlier));
    }
    Ok(writes)
}

/// Each item's tally over some of the window's periods.
async fn add_up(
    board: &BoardOfWindow<'_>,
    scorer: &Scorer,
    period_boards: &[String],
    items: &[&[u8]],
) -> StoreResult<Vec<Tally>> {
    let mut tallies = vec![Tally::default(); items.len()];
    if items.is_empty() {
        return Ok(tallies);
    }

    let first = board.interval.first(&board.meta.calendar);
    for names in period_boards.chunks(PERIODS_AT_ONCE) {
        let mut reading = Vec::new();
        for name in names {
            reading.push(cells::read(board.keyspace, scorer, name, items));
        }
        for period_cells in try_join_all(reading).await? {
            for (tally, cell) in tallies.iter_mut().zip(period_cells) {
                scorer.add_to_window(tally, cell.tally, first);
            }
        }
    }
    Ok(tallies)
}
