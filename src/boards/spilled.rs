//! Reads the pages of one item's spilled marks.

use std::collections::BTreeSet;

use super::entry::damaged;
use super::keys;
use super::scores::{Cell, MarkKey, Page, PageChanges, SpillChanges};
use crate::stores::StoreResult;
use crate::stores::redis::{Keyspace, a_few_at_once};

/// Where changed keys lie closer together than this many to a page, one command reads all their pages.
const DENSE_KEYS_PER_PAGE: usize = 4;

pub struct SpilledMarks<'a> {
    pub keyspace: &'a Keyspace,
    /// The board's key, without its prefix.
    pub board: &'a str,
    pub item: &'a [u8],
}

impl SpilledMarks<'_> {
    /// Works out the item's new pages, and refills `cell` if it needs that. `old` is the cell before the change.
    pub async fn change(&self, old: &Cell, cell: &mut Cell, spill: SpillChanges) -> StoreResult<PageChanges> {
        let pages = self.pages_of(old.keys_among_pages(&spill)).await?;
        let mut changes = PageChanges::new(pages, spill).ok_or_else(damaged)?;

        if cell.needs_refill() {
            let end = self.bound_after(&[]);
            let first_stored = self.read("ZRANGEBYLEX", self.start(), end, changes.pages_to_find_first()).await?;
            cell.refill(changes.take_first_page(first_stored).ok_or_else(damaged)?);
        }
        Ok(changes)
    }

    /// The pages in which the sorted keys belong, and perhaps other pages.
    async fn pages_of(&self, mut keys: Vec<&MarkKey>) -> StoreResult<BTreeSet<Page>> {
        let Some(last_key) = keys.last() else { return Ok(BTreeSet::new()) };
        let count = keys.len().div_ceil(DENSE_KEYS_PER_PAGE);
        let mut pages = BTreeSet::from_iter(self.pages_back_from(last_key, count).await?);
        let Some(earliest) = pages.first().filter(|_| pages.len() == count) else { return Ok(pages) };

        keys.retain(|key| earliest.begins_after(key));
        let mut reading = Vec::with_capacity(keys.len());
        for key in keys {
            reading.push(self.pages_back_from(key, 1));
        }
        pages.extend(a_few_at_once(reading).await?.into_iter().flatten());
        Ok(pages)
    }

    /// The page in which the key belongs, and the pages before that page.
    async fn pages_back_from(&self, key: &[u8], count: usize) -> StoreResult<Vec<Page>> {
        self.read("ZREVRANGEBYLEX", self.bound_after(key), self.start(), count).await
    }

    async fn read(&self, command_name: &str, from: Vec<u8>, to: Vec<u8>, count: usize) -> StoreResult<Vec<Page>> {
        let mut command = redis::cmd(command_name);
        command.arg(self.keyspace.key(keys::spilled_lines(self.board))).arg(from).arg(to);
        command.arg("LIMIT").arg(0).arg(count);

        let members: Vec<Vec<u8>> = self.keyspace.redis.run(&command).await?;
        Ok(members.into_iter().map(|mut member| Page(member.split_off(self.item.len() + 1))).collect())
    }

    /// The inclusive bound before all of the item's pages.
    fn start(&self) -> Vec<u8> {
        [b"[", self.item, b"\0"].concat()
    }

    /// The exclusive bound just after all of the item's pages that begin with these bytes.
    fn bound_after(&self, page_start: &[u8]) -> Vec<u8> {
        let mut bound = [b"(", self.item, b"\0", page_start].concat();
        // The NUL ends this loop at the latest.
        while bound.pop_if(|byte| *byte == u8::MAX).is_some() {}
        if let Some(last) = bound.last_mut() {
            *last += 1;
        }
        bound
    }
}
