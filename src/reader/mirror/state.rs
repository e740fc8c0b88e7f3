//! Brings copies of boards up to date, in steps of a few milliseconds. Whoever holds the state takes the next step.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::RwLock;

use super::copies::{BoardName, Copies};
use super::directory::{Directory, Slot};
use super::listings::Listings;
use super::ranked_board::Standing;
use crate::boards::{self, LogFollower, LogPage};
use crate::reader::catalog::Catalog;
use crate::reader::content::Failure;

/// After this long a holder lets the next reader have the state.
const TURN: Duration = Duration::from_millis(2);
const ITEMS_PER_STEP: usize = 1000;
/// A reader waits for the refresh of a directory of up to this many items.
const SMALL_DIRECTORY_ITEMS: usize = 50_000;

/// The items on all boards that one answer needs.
const MAX_ITEMS: u64 = 5_000_000;
const MAX_BYTES: usize = 1 << 30;
/// A copy that was read within this time is never dropped for room.
const IN_USE_FOR: Duration = Duration::from_secs(10);

pub struct State {
    boards: Arc<boards::Reader>,
    pub directory: Arc<RwLock<Directory>>,
    pub copies: Copies,
    pub listings: Listings,
    log: LogFollower,
    /// The copies know of every item that had changed in Redis by this time.
    log_as_of: Option<Instant>,
}

impl State {
    pub fn new(
        boards: &Arc<boards::Reader>,
        catalog: Option<Arc<Catalog>>,
        directory: &Arc<RwLock<Directory>>,
    ) -> Self {
        Self {
            boards: boards.clone(),
            directory: directory.clone(),
            copies: Copies::default(),
            listings: Listings::new(catalog, directory.clone()),
            log: LogFollower::default(),
            log_as_of: None,
        }
    }

    /// Reads a page of the catalog's changes or of the boards' changes, unless both are read up to `asked_at`. Returns
    /// whether they were.
    pub async fn follow(&mut self, asked_at: Instant) -> Result<bool, Failure> {
        if self.listings.followed_at < Some(asked_at) {
            self.listings.follow(&mut self.copies).await?;
        } else if self.log_as_of < Some(asked_at) {
            self.follow_log().await?;
        } else {
            return Ok(true);
        }
        Ok(false)
    }

    /// Takes steps for one turn. Returns whether the boards' copies have every change from before `asked_at`.
    pub async fn advance(&mut self, wanted: &[BoardName], asked_at: Instant) -> Result<bool, Failure> {
        let turn_ends = Instant::now() + TURN;
        while !self.follow(asked_at).await? {
            if Instant::now() >= turn_ends {
                return Ok(false);
            }
        }

        while !self.has_large_directory() && self.listings.needs_refresh(asked_at) {
            self.listings.refresh_some(&mut self.copies).await?;
            if Instant::now() >= turn_ends {
                return Ok(false);
            }
        }

        self.begin_copies(wanted).await?;
        for board in wanted {
            while self.copies.get(board).and_then(|copy| copy.as_of) < Some(asked_at) {
                self.update_copy(board).await?;
                if Instant::now() >= turn_ends {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    pub fn has_large_directory(&self) -> bool {
        self.directory.read().len() > SMALL_DIRECTORY_ITEMS
    }

    /// Whether each board has a whole copy, however old.
    pub fn has_copies_of(&self, wanted: &[BoardName]) -> bool {
        wanted.iter().all(|board| self.copies.get(board).is_some_and(|copy| copy.as_of.is_some()))
    }

    async fn follow_log(&mut self) -> Result<(), Failure> {
        let began = Instant::now();
        let was_trustworthy = self.log.is_trustworthy;
        let page = self.boards.follow(&mut self.log).await?;

        match page {
            LogPage::Lost => {
                let directory = &mut *self.directory.write();
                self.copies = Copies::default();
                for slot in 0..directory.end() {
                    directory.forget_ranking_label(slot);
                }
            }
            LogPage::Notes { notes, has_more } => {
                for note in &notes {
                    self.copies.note_changes(note);
                    for item in &note.relabelled {
                        let directory = &mut *self.directory.write();
                        if let Some(slot) = directory.slot_of(item) {
                            directory.forget_ranking_label(slot);
                        }
                    }
                }
                // Without notes to rely on, a board is scanned for each answer.
                if !was_trustworthy {
                    self.copies.retain(|copy| copy.as_of.is_none());
                }
                if has_more {
                    return Ok(());
                }
            }
        }
        self.log_as_of = Some(began);
        Ok(())
    }

    async fn begin_copies(&mut self, wanted: &[BoardName]) -> Result<(), Failure> {
        let mut is_any_lacking = false;
        for board in wanted {
            match self.copies.get_mut(board) {
                Some(copy) => copy.read_at = Instant::now(),
                None => is_any_lacking = true,
            }
        }
        let Some(log_as_of) = self.log_as_of.filter(|_| is_any_lacking) else { return Ok(()) };

        let sizes = self.boards.sizes(wanted.iter().map(|board| board.key.clone()).collect()).await?;
        if sizes.iter().sum::<u64>() > MAX_ITEMS {
            return Err(Failure::TooLarge);
        }
        for board in wanted {
            if self.copies.get(board).is_none() {
                self.copies.add(board, self.log.scoring, log_as_of);
            }
        }
        Ok(())
    }

    /// Reads a page of the board, or else the scores of some items that have changed.
    pub async fn update_copy(&mut self, board: &BoardName) -> Result<(), Failure> {
        let copy = self.copies.get_mut(board).ok_or(Failure::Building)?;
        let log_as_of = self.log_as_of.ok_or(Failure::Building)?;
        copy.take_on_changes(log_as_of);
        let scan_cursor = copy.scan_cursor;
        let kept_length = copy.refetching.len().saturating_sub(ITEMS_PER_STEP);
        let refetched = copy.refetching[kept_length..].to_vec();

        let mut next_cursor = None;
        if scan_cursor.is_some() || !refetched.is_empty() {
            self.refresh_window(board).await?;
        }
        if let Some(cursor) = scan_cursor {
            let (cursor, page) = self.boards.scan(&board.key, cursor).await?;
            next_cursor = (cursor != 0).then_some(cursor);
            let (items, scores): (Vec<String>, Vec<Option<f64>>) =
                page.into_iter().map(|(item, score)| (item, Some(score))).unzip();
            self.set_scores(board, &items, scores).await?;
        } else if !refetched.is_empty() {
            let scores = self.boards.scores(&board.key, &refetched).await?;
            self.set_scores(board, &refetched, scores).await?;
        }

        if let Some(copy) = self.copies.get_mut(board) {
            copy.scan_cursor = next_cursor;
            copy.refetching.truncate(kept_length);
            copy.note_progress();
        }
        if scan_cursor.is_some() { self.make_room() } else { Ok(()) }
    }

    /// A window of tallies takes the changes of its periods only when it is asked for.
    async fn refresh_window(&mut self, board: &BoardName) -> Result<(), Failure> {
        let key = board.boards.board(board.interval, &board.segment, Instant::now()).await?;
        match key {
            Some(key) if key == board.key => Ok(()),
            Some(_) => {
                self.copies.retain(|copy| copy.name.key != board.key);
                Err(Failure::Building)
            }
            None => Err(Failure::Building),
        }
    }

    async fn set_scores(
        &mut self,
        board: &BoardName,
        items: &[String],
        scores: Vec<Option<f64>>,
    ) -> Result<(), Failure> {
        if items.is_empty() {
            return Ok(());
        }
        let arrivals =
            if self.log.scoring.breaks_ties { self.boards.arrivals(&board.key, items).await? } else { Vec::new() };

        let mut unknown = Vec::new();
        for (item, score) in items.iter().zip(&scores) {
            if score.is_some() && self.directory.read().slot_of(item).is_none() {
                unknown.push(item.clone());
            }
        }
        // A scan may give an item twice. A database also finds sorted keys faster.
        unknown.sort_unstable();
        unknown.dedup();
        self.listings.look_up(&unknown, &mut self.copies).await?;

        let Some(copy) = self.copies.get_mut(board) else { return Ok(()) };
        let directory = self.directory.read();
        let mut arrivals = arrivals.into_iter();
        for (item, score) in items.iter().zip(scores) {
            let arrival = arrivals.next();
            if let Some(slot) = directory.slot_of(item) {
                copy.ranked.set(slot, score.map(|score| Standing { score: score as i64, arrival }), &directory);
            }
        }
        Ok(())
    }

    fn bytes(&self) -> usize {
        self.directory.read().bytes() + self.copies.all().map(|copy| copy.ranked.bytes()).sum::<usize>()
    }

    fn make_room(&mut self) -> Result<(), Failure> {
        if self.bytes() <= MAX_BYTES {
            return Ok(());
        }
        self.copies.drop_unread_for(IN_USE_FOR);
        self.sweep(usize::MAX);
        if self.bytes() <= MAX_BYTES {
            return Ok(());
        }

        self.copies.retain(|copy| copy.as_of.is_some());
        Err(Failure::TooLarge)
    }

    /// Takes up to `limit` items that are on no copy out of the directory. Returns whether there may be more.
    pub fn sweep(&mut self, limit: usize) -> bool {
        let directory = &mut *self.directory.write();
        let mut is_used = vec![false; directory.end() as usize];
        for slot in self.copies.all().flat_map(|copy| copy.ranked.slots()) {
            is_used[slot as usize] = true;
        }

        let unused: Vec<Slot> = directory.slots_from(0).filter(|slot| !is_used[*slot as usize]).take(limit).collect();
        for slot in &unused {
            directory.remove(*slot);
        }
        if !unused.is_empty() {
            self.listings.forget_shown();
        }
        unused.len() == limit
    }

    /// Reads the ranking's labels of some items from `first` on that lack a label. Returns the slot to go on from.
    pub async fn read_labels(&mut self, first: Slot) -> Result<Option<Slot>, Failure> {
        let (slots, items): (Vec<Slot>, Vec<String>) = {
            let directory = self.directory.read();
            let lacking = directory.slots_from(first).filter(|slot| directory.lacks_label(*slot));
            lacking.take(ITEMS_PER_STEP).map(|slot| (slot, directory.item(slot).id())).unzip()
        };
        let Some(last) = slots.last() else { return Ok(None) };

        let labels = self.boards.labels(&items).await?;
        let directory = &mut *self.directory.write();
        for (slot, label) in slots.iter().zip(labels) {
            directory.set_ranking_label(*slot, label.as_deref());
        }
        Ok(Some(last + 1))
    }
}
