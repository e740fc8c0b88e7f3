//! The commands that bring a board of a period or a window in line with its items' new tallies.

use std::borrow::Cow;

use super::keys;
use super::scores::{Cell, Listing, Page, PageChanges, Scorer};
use super::script::MAX_SCORE;
use crate::stores::redis::{Call, Keyspace};

/// Gives a script `read_writes` and `run_writes`.
pub const LUA: &str = include_str!("board_writes.lua");

type Bytes<'a> = Cow<'a, [u8]>;

struct Scored<'a> {
    score: i64,
    member: Bytes<'a>,
}

#[derive(Default)]
struct SortedSetWrites<'a> {
    removed: Vec<Bytes<'a>>,
    added: Vec<Scored<'a>>,
}

struct StoredCell<'a> {
    item: &'a [u8],
    bytes: Vec<u8>,
}

pub struct BoardWrites<'a> {
    scorer: Scorer,
    /// The board's key, without its prefix.
    board: &'a str,
    stores_cells: bool,
    removed_cells: Vec<Bytes<'a>>,
    stored_cells: Vec<StoredCell<'a>>,
    scores: SortedSetWrites<'a>,
    order: SortedSetWrites<'a>,
    spilled_lines: SortedSetWrites<'a>,
    pub changed_items: Vec<&'a [u8]>,
    pub capped_item: Option<&'a [u8]>,
}

impl<'a> BoardWrites<'a> {
    pub fn of_window(scorer: Scorer, board: &'a str) -> Self {
        Self {
            scorer,
            board,
            stores_cells: true,
            removed_cells: Vec::new(),
            stored_cells: Vec::new(),
            scores: SortedSetWrites::default(),
            order: SortedSetWrites::default(),
            spilled_lines: SortedSetWrites::default(),
            changed_items: Vec::new(),
            capped_item: None,
        }
    }

    pub fn of_period(scorer: Scorer, board: &'a str) -> Self {
        Self { stores_cells: !scorer.is_score_whole_tally(), ..Self::of_window(scorer, board) }
    }

    /// Replaces an item's cell, and its listing. A window stores a `suffix` after the cell.
    pub fn replace(&mut self, item: &'a [u8], old: &Cell, new: &Cell, suffix: &[u8]) {
        self.changed_items.push(item);
        let old_listing = self.scorer.listing(&old.tally);
        let new_listing = self.scorer.listing(&new.tally);

        if self.stores_cells {
            let arrival = new_listing.as_ref().map(|listing| listing.arrival.as_slice());
            self.store_cell(item, new, arrival.unwrap_or_default(), suffix);
        }
        if new_listing != old_listing {
            self.list(item, old_listing, new_listing);
        }
    }

    fn store_cell(&mut self, item: &'a [u8], cell: &Cell, arrival: &[u8], suffix: &[u8]) {
        if cell.is_empty() && suffix.is_empty() {
            self.removed_cells.push(item.into());
            return;
        }

        let mut bytes = Vec::with_capacity(64);
        cell.write(arrival, &mut bytes);
        bytes.extend_from_slice(suffix);
        self.stored_cells.push(StoredCell { item, bytes });
    }

    fn list(&mut self, item: &'a [u8], old: Option<Listing>, new: Option<Listing>) {
        let scoring = self.scorer.scoring;
        if scoring.breaks_ties
            && let Some(old) = old
        {
            self.order.removed.push(order_member(item, &old));
        }
        let Some(new) = new else {
            self.scores.removed.push(item.into());
            return;
        };

        let score = new.units.clamp(-MAX_SCORE, MAX_SCORE) as i64;
        if i128::from(score.abs()) == MAX_SCORE {
            self.capped_item = Some(item);
        }
        self.scores.added.push(Scored { score, member: item.into() });

        if scoring.breaks_ties {
            let score = if scoring.is_ascending { score } else { -score };
            self.order.added.push(Scored { score, member: order_member(item, &new) });
        }
    }

    pub fn change_pages(&mut self, item: &[u8], pages: &PageChanges) {
        let member = |page: &Page| Bytes::from([item, b"\0", &page.0].concat());
        for page in &pages.removed {
            self.spilled_lines.removed.push(member(page));
        }
        for page in &pages.added {
            self.spilled_lines.added.push(Scored { score: 0, member: member(page) });
        }
    }

    /// Adds what `read_writes` reads.
    pub fn add_to_call(self, call: &mut Call, keyspace: &Keyspace) {
        let sorted_sets = [
            (self.board.to_owned(), self.scores),
            (keys::order(self.board), self.order),
            (keys::spilled_lines(self.board), self.spilled_lines),
        ];

        let mut lengths = vec![self.removed_cells.len(), self.stored_cells.len()];
        for (_, writes) in &sorted_sets {
            lengths.extend([writes.removed.len(), writes.added.len()]);
        }
        call.arg(lengths.iter().filter(|length| **length > 0).count());

        let tallies = keyspace.key(keys::tallies(self.board));
        add_removal(call, &tallies, "HDEL", &self.removed_cells);
        if !self.stored_cells.is_empty() {
            call.key(tallies).arg("HSET").arg(2 * self.stored_cells.len());
            for StoredCell { item, bytes } in &self.stored_cells {
                call.arg(item).arg(bytes);
            }
        }

        for (name, writes) in sorted_sets {
            writes.add_to_call(call, keyspace.key(name));
        }
    }
}

impl SortedSetWrites<'_> {
    fn add_to_call(mut self, call: &mut Call, key: String) {
        add_removal(call, &key, "ZREM", &self.removed);
        if self.added.is_empty() {
            return;
        }

        // Redis finds a score's place fastest if the score lies just below the previous score.
        self.added.sort_by_key(|added| added.score);
        call.key(key).arg("ZADD").arg(2 * self.added.len());
        for Scored { score, member } in self.added.iter().rev() {
            call.arg(score).arg(member.as_ref());
        }
    }
}

fn add_removal(call: &mut Call, key: &str, command: &str, members: &[Bytes<'_>]) {
    if members.is_empty() {
        return;
    }
    call.key(key.into()).arg(command).arg(members.len());
    for member in members {
        call.arg(member.as_ref());
    }
}

/// See [`keys::order`].
fn order_member<'a>(item: &[u8], listing: &Listing) -> Bytes<'a> {
    [listing.arrival.as_slice(), item, &[listing.arrival.len() as u8]].concat().into()
}
