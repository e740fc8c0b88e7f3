//! Cuts an answer's figures from a mirror's views.

use std::sync::Arc;

use super::Mirror;
use super::copies::BoardName;
use super::directory::{Directory, Selection, Slot};
use super::ranked_board::{Ranked, Ranks};
use super::request::{Ready, Request};
use super::state::State;
use crate::pipeline::Caveats;
use crate::reader::catalog::Entry;
use crate::reader::content::Failure;
use crate::reader::question::{Page, Slice};

pub struct CutRow {
    pub item: String,
    pub ranked: Ranked,
    pub previous_rank: Option<u64>,
    pub entry: Entry,
}

/// The fields are those of [`Content`](crate::reader::Content).
#[derive(Default)]
pub struct Cut {
    pub caveats: Caveats,
    pub total: u64,
    pub rows: Vec<CutRow>,
    pub skipped: usize,
    pub previous_rank: Option<u64>,
}

/// A figure for each board.
pub struct Figures<T> {
    pub figures: Vec<T>,
    pub caveats: Caveats,
}

enum Cutting {
    Done(Cut),
    /// The rows' entries must be looked up first, which may unlist some of the rows.
    Lacks(Vec<Slot>),
}

impl Mirror {
    pub async fn cut(
        self: &Arc<Self>,
        board: BoardName,
        previous: Option<BoardName>,
        selection: Selection,
        slice: &Slice,
        numbers_rows: bool,
    ) -> Result<Cut, Failure> {
        let request = Request::new(self, [board].into_iter().chain(previous).collect(), selection);
        let found = match slice {
            Slice::Search { text, page } => request.search(text, *page).await?,
            _ => Vec::new(),
        };

        let Ready { mut state, caveats } = request.ready().await?;
        let state = &mut *state;
        state.listings.limit_shown();
        loop {
            match try_cut(state, &request, slice, &found, numbers_rows).ok_or(Failure::Building)? {
                Cutting::Done(cut) => return Ok(Cut { caveats, ..cut }),
                Cutting::Lacks(slots) => {
                    request.check_deadline()?;
                    state.listings.look_up_shown(&slots, &mut state.copies).await?;
                }
            }
        }
    }

    /// How many items of each board the selection admits.
    pub async fn totals(
        self: &Arc<Self>,
        boards: Vec<BoardName>,
        selection: Selection,
    ) -> Result<Figures<u64>, Failure> {
        let request = Request::new(self, boards, selection);
        figures(&request, request.ready().await?, |ranks| ranks.total() as u64)
    }

    /// The item's score and rank on each board.
    pub async fn ranks(
        self: &Arc<Self>,
        boards: Vec<BoardName>,
        selection: Selection,
        item: &str,
        numbers_rows: bool,
    ) -> Result<Figures<Option<Ranked>>, Failure> {
        let request = Request::new(self, boards, selection);
        let mut ready = request.ready().await?;
        let state = &mut *ready.state;

        let slot = self.directory.read().slot_of(item);
        if let Some(slot) = slot.filter(|slot| state.listings.shown(*slot, request.asked_at).is_none()) {
            state.listings.limit_shown();
            state.listings.look_up_shown(&[slot], &mut state.copies).await?;
        }
        figures(&request, ready, |ranks| ranks.ranked(slot?, numbers_rows))
    }
}

fn ranks_of<'a>(
    state: &'a State,
    board: &BoardName,
    selection: &Selection,
    directory: &'a Directory,
) -> Option<Ranks<'a>> {
    state.copies.get(board)?.ranked.ranks(selection, directory)
}

fn figures<T>(
    request: &Request<'_>,
    ready: Ready<'_>,
    figure_of: impl Fn(&Ranks<'_>) -> T,
) -> Result<Figures<T>, Failure> {
    let directory = ready.state.directory.read();
    let mut figures = Vec::new();
    for board in &request.boards {
        let ranks = ranks_of(&ready.state, board, &request.selection, &directory).ok_or(Failure::Building)?;
        figures.push(figure_of(&ranks));
    }
    Ok(Figures { figures, caveats: ready.caveats })
}

/// `found` has the items that a search has found. Returns `None` if a view is missing.
fn try_cut(
    state: &State,
    request: &Request<'_>,
    slice: &Slice,
    found: &[String],
    numbers_rows: bool,
) -> Option<Cutting> {
    let directory = &*state.directory.read();
    let board = &request.boards[0];
    let ranks = ranks_of(state, board, &request.selection, directory)?;
    let previous_ranks = match request.boards.get(1) {
        Some(previous) => Some(ranks_of(state, previous, &request.selection, directory)?),
        None => None,
    };
    let previous_rank = |slot: Slot| Some(previous_ranks.as_ref()?.ranked(slot, numbers_rows)?.rank);

    let mut cut = Cut { total: ranks.total() as u64, ..Cut::default() };
    let slots: Vec<Slot> = match slice {
        Slice::Page(Page { offset, limit }) => {
            let slots: Vec<Slot> = ranks.slots_from(*offset).take(*limit).collect();
            let unlisted = ranks_of(state, board, &Selection::UNLISTED, directory)?;
            cut.skipped = slots.get(limit - 1).and_then(|last| unlisted.rows_before(*last)).unwrap_or(unlisted.total());
            slots
        }
        Slice::Around { item, neighbours } => {
            let slot = directory.slot_of(item);
            cut.previous_rank = slot.and_then(previous_rank);
            match slot.and_then(|slot| ranks.position(slot)) {
                Some(centre) => {
                    let first = centre.saturating_sub(*neighbours);
                    ranks.slots_from(first).take(centre + neighbours + 1 - first).collect()
                }
                None => Vec::new(),
            }
        }
        Slice::Named { items, page } => page.of(in_order(items, &ranks, directory)),
        Slice::Search { .. } => in_order(found, &ranks, directory),
    };

    let mut lacking = Vec::new();
    for slot in slots {
        let Some(entry) = state.listings.shown(slot, request.asked_at) else {
            lacking.push(slot);
            continue;
        };
        let ranked = ranks.ranked(slot, numbers_rows)?;
        cut.rows.push(CutRow { item: directory.item(slot).id(), ranked, previous_rank: previous_rank(slot), entry });
    }
    Some(if lacking.is_empty() { Cutting::Done(cut) } else { Cutting::Lacks(lacking) })
}

/// The slots of those items that the view has, in the board's order.
fn in_order(items: &[String], ranks: &Ranks<'_>, directory: &Directory) -> Vec<Slot> {
    let mut slots: Vec<Slot> = items.iter().filter_map(|item| directory.slot_of(item)).collect();
    slots.retain(|slot| ranks.position(*slot).is_some());
    slots.sort_by_cached_key(|slot| ranks.position(*slot));
    slots
}
