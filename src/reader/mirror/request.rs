//! Readies a mirror for one answer: brings the answer's copies up to date, and builds their views.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use memchr::memmem::Finder;
use tokio::sync::{MutexGuard, Semaphore, SemaphorePermit};

use super::Mirror;
use super::copies::BoardName;
use super::directory::{Item, Selection, Slot};
use super::state::State;
use crate::decode::folded;
use crate::pipeline::{Caveats, Reason};
use crate::reader::content::Failure;
use crate::reader::question::Page;

/// A reader waits this long for whole copies that are behind. Then it takes them, and its answer is stale.
const WAIT_FOR_CHANGES: Duration = Duration::from_secs(2);
/// After this long a reader gives up, and the keeper finishes the copies.
const WAIT_FOR_COPIES: Duration = Duration::from_secs(5);
/// A step takes so long only if the database does not answer. Redis has a shorter timeout.
const WAIT_FOR_STATE: Duration = Duration::from_secs(5);

/// A pass over so many items takes about a millisecond.
const ITEMS_PER_PASS_STEP: usize = 10_000;
const ROWS_PER_FILL_STEP: usize = 2000;
/// Longer passes take turns, so that searches and new filters use one core at most, however many are asked for.
static LONG_PASSES: Semaphore = Semaphore::const_new(1);

pub struct Request<'a> {
    mirror: &'a Arc<Mirror>,
    pub boards: Vec<BoardName>,
    pub selection: Selection,
    pub asked_at: Instant,
    /// When this request first found whole copies of its boards.
    found_copies_at: OnceLock<Instant>,
}

/// The state, with a view of the request's selection for each of its boards.
pub struct Ready<'a> {
    pub state: MutexGuard<'a, State>,
    pub caveats: Caveats,
}

impl<'a> Request<'a> {
    pub fn new(mirror: &'a Arc<Mirror>, boards: Vec<BoardName>, selection: Selection) -> Self {
        mirror.note_question();
        Self { mirror, boards, selection, asked_at: Instant::now(), found_copies_at: OnceLock::new() }
    }

    fn deadline(&self) -> tokio::time::Instant {
        (self.asked_at + WAIT_FOR_COPIES).into()
    }

    pub fn check_deadline(&self) -> Result<(), Failure> {
        if self.asked_at.elapsed() < WAIT_FOR_COPIES { Ok(()) } else { Err(Failure::Building) }
    }

    async fn lock(&self) -> Result<MutexGuard<'a, State>, Failure> {
        self.check_deadline()?;
        let state = tokio::time::timeout(WAIT_FOR_STATE, self.mirror.state.lock()).await;
        state.or(Err(if self.mirror.catalog.is_some() { Failure::Database } else { Failure::Building }))
    }

    pub async fn ready(&self) -> Result<Ready<'a>, Failure> {
        loop {
            let mut state = self.lock().await?;
            let is_current = state.advance(&self.boards, self.asked_at).await?;
            let takes_older_copies = state.has_copies_of(&self.boards)
                && self.found_copies_at.get_or_init(Instant::now).elapsed() >= WAIT_FOR_CHANGES;
            if !is_current && !takes_older_copies {
                continue;
            }

            let mut lacking_views = Vec::new();
            for board in &self.boards {
                if let Some(copy) = state.copies.get_mut(board)
                    && !copy.ranked.has_view(&self.selection)
                {
                    lacking_views.push((board, copy.ranked.len()));
                }
            }
            if lacking_views.is_empty() {
                let mut caveats = state.listings.why_stale(self.asked_at).map(Caveats::of).unwrap_or_default();
                if !is_current {
                    caveats.add(Reason::CopyBehind);
                }
                return Ok(Ready { state, caveats });
            }

            drop(state);
            for (board, size) in lacking_views {
                self.build_view(board, size).await?;
            }
        }
    }

    async fn turn_for_pass(&self, size: usize) -> Result<Option<SemaphorePermit<'static>>, Failure> {
        if size <= ITEMS_PER_PASS_STEP {
            return Ok(None);
        }
        let permit = tokio::time::timeout_at(self.deadline(), LONG_PASSES.acquire()).await;
        Ok(permit.or(Err(Failure::Building))?.ok())
    }

    /// The first `limit` slots whose items match. Only the directory is locked, and only for a step at a time.
    async fn pass(
        &self,
        slots: Vec<Slot>,
        limit: usize,
        matches: impl Fn(&Item) -> bool + Send + 'static,
    ) -> Result<Vec<Slot>, Failure> {
        let is_short = slots.len() <= ITEMS_PER_PASS_STEP;
        let directory = self.mirror.directory.clone();
        let pass = move || {
            let mut found = Vec::new();
            for step in slots.chunks(ITEMS_PER_PASS_STEP) {
                let directory = directory.read();
                found.extend(step.iter().filter(|slot| matches(directory.item(**slot))));
                if found.len() >= limit {
                    break;
                }
            }
            found.truncate(limit);
            found
        };
        if is_short { Ok(pass()) } else { tokio::task::spawn_blocking(pass).await.or(Err(Failure::Building)) }
    }

    /// A view's slots in the board's order; `None` if the view is gone.
    fn slots_of(&self, state: &State, board: &BoardName, selection: &Selection) -> Option<Vec<Slot>> {
        let directory = state.directory.read();
        let ranks = state.copies.get(board)?.ranked.ranks(selection, &directory)?;
        let mut slots = Vec::with_capacity(ranks.total());
        slots.extend(ranks.slots_from(0));
        Some(slots)
    }

    async fn build_view(&self, board: &BoardName, size: usize) -> Result<(), Failure> {
        let _turn = self.turn_for_pass(size).await?;
        let mut state = self.lock().await?;
        let whole_copy = state.copies.get_mut(board).filter(|copy| copy.as_of.is_some());
        let Some(number) = whole_copy.and_then(|copy| copy.ranked.begin_view(&self.selection)) else { return Ok(()) };
        let listed = self.slots_of(&state, board, &Selection::LISTED).unwrap_or_default();
        drop(state);

        let selection = self.selection.clone();
        let selected = self.pass(listed, usize::MAX, move |item| selection.admits(item)).await?;
        let mut rest = selected.as_slice();
        loop {
            let (step, later) = rest.split_at(rest.len().min(ROWS_PER_FILL_STEP));
            rest = later;
            let mut state = self.mirror.state.lock().await;
            if let Some(copy) = state.copies.get_mut(board) {
                copy.ranked.fill_view(number, step, rest.is_empty(), &self.mirror.directory.read());
            }
            if rest.is_empty() {
                return Ok(());
            }
            drop(state);
            tokio::task::yield_now().await;
        }
    }

    /// A page of the first board's items whose id or label holds the text.
    pub async fn search(&self, text: &str, page: Page) -> Result<Vec<String>, Failure> {
        let board = &self.boards[0];
        loop {
            // Readying may need a turn of its own.
            let size = self.ready().await?.state.copies.get(board).map_or(0, |copy| copy.ranked.len());
            let _turn = self.turn_for_pass(size).await?;

            let mut next_slot = self.mirror.boards.has_labels().then_some(0);
            while let Some(first) = next_slot {
                next_slot = self.lock().await?.read_labels(first).await?;
            }

            let Some(slots) = self.slots_of(&*self.lock().await?, board, &self.selection) else { continue };
            let finder = Finder::new(folded(text).as_bytes()).into_owned();
            let holds_text = move |item: &Item| finder.find(item.searched_text()).is_some();
            let found = self.pass(slots, page.offset + page.limit, holds_text).await?;

            let directory = self.mirror.directory.read();
            return Ok(page.of(found).into_iter().map(|slot| directory.item(slot).id()).collect());
        }
    }
}
