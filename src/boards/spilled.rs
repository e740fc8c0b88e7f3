//! Reads the pages of a board's spilled marks. The board's items in one step share at most three round trips.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use super::entry::damaged;
use super::keys;
use super::scores::{Cell, Page, PageChanges, SpillChanges};
use crate::stores::StoreResult;
use crate::stores::redis::{Call, Keyspace, Script};

static READ_PAGES: LazyLock<Script> = LazyLock::new(|| Script::new("no-writes", include_str!("spilled.lua")));

/// Where changed keys lie closer together than this many to a page, one range has all their pages.
const DENSE_KEYS_PER_PAGE: usize = 4;

/// An item whose change reaches beyond its cell.
pub struct SpillingItem<'a> {
    pub item: &'a [u8],
    pub old: Cell,
    pub new: Cell,
    pub spill: SpillChanges,
}

/// Some of one item's pages.
struct PageRange<'a> {
    /// The item's index among the spilling items.
    index: usize,
    start: RangeStart<'a>,
    count: usize,
}

enum RangeStart<'a> {
    FirstPage,
    /// The page in which this key belongs. The range goes back from there.
    BackFrom(&'a [u8]),
}

pub struct SpilledMarks<'a> {
    pub keyspace: &'a Keyspace,
    /// The board's key, without its prefix.
    pub board: &'a str,
}

impl SpilledMarks<'_> {
    /// Works out each item's new pages, and refills each new cell that needs that.
    pub async fn change(&self, items: &mut [SpillingItem<'_>]) -> StoreResult<Vec<PageChanges>> {
        let stored_pages = self.pages_of_changed_keys(items).await?;

        let mut all_changes = Vec::with_capacity(items.len());
        let mut refills = Vec::new();
        for (index, (spilling, pages)) in items.iter_mut().zip(stored_pages).enumerate() {
            let changes = PageChanges::new(pages, std::mem::take(&mut spilling.spill)).ok_or_else(damaged)?;
            if spilling.new.needs_refill() {
                refills.push(PageRange { index, start: RangeStart::FirstPage, count: changes.pages_to_find_first() });
            }
            all_changes.push(changes);
        }

        let first_pages = self.read(items, &refills).await?;
        for (PageRange { index, .. }, first_stored) in refills.into_iter().zip(first_pages) {
            let keys = all_changes[index].take_first_page(first_stored).ok_or_else(damaged)?;
            items[index].new.refill(keys);
        }
        Ok(all_changes)
    }

    /// For each item, the pages in which its changed keys belong, and perhaps other pages.
    async fn pages_of_changed_keys(&self, items: &[SpillingItem<'_>]) -> StoreResult<Vec<BTreeSet<Page>>> {
        let mut keys_by_item = Vec::with_capacity(items.len());
        let mut dense_ranges = Vec::new();
        for (index, spilling) in items.iter().enumerate() {
            let keys = spilling.old.keys_among_pages(&spilling.spill);
            if let Some(&last_key) = keys.last() {
                let count = keys.len().div_ceil(DENSE_KEYS_PER_PAGE);
                dense_ranges.push(PageRange { index, start: RangeStart::BackFrom(last_key), count });
            }
            keys_by_item.push(keys);
        }

        let mut pages_by_item = vec![BTreeSet::new(); items.len()];
        let mut single_pages = Vec::new();
        for (&PageRange { index, count, .. }, pages) in dense_ranges.iter().zip(self.read(items, &dense_ranges).await?)
        {
            // A range that is not full has reached the item's first page.
            if let Some(earliest) = pages.get(count - 1) {
                for key in keys_by_item[index].iter().take_while(|key| earliest.begins_after(key)) {
                    single_pages.push(PageRange { index, start: RangeStart::BackFrom(key), count: 1 });
                }
            }
            pages_by_item[index].extend(pages);
        }

        for (range, pages) in single_pages.iter().zip(self.read(items, &single_pages).await?) {
            pages_by_item[range.index].extend(pages);
        }
        Ok(pages_by_item)
    }

    /// Returns each range's pages, in the range's direction.
    async fn read(&self, items: &[SpillingItem<'_>], ranges: &[PageRange<'_>]) -> StoreResult<Vec<Vec<Page>>> {
        if ranges.is_empty() {
            return Ok(Vec::new());
        }

        let mut call = Call::default();
        call.key(self.keyspace.key(keys::spilled_lines(self.board))).arg(ranges.len());
        for range in ranges {
            let item = items[range.index].item;
            match range.start {
                RangeStart::FirstPage => call.arg("ZRANGEBYLEX").arg(bound_before(item)).arg(bound_after(item, &[])),
                RangeStart::BackFrom(key) => {
                    call.arg("ZREVRANGEBYLEX").arg(bound_after(item, key)).arg(bound_before(item))
                }
            };
            call.arg(range.count);
        }
        let members_by_range: Vec<Vec<Vec<u8>>> = self.keyspace.run(&READ_PAGES, &call).await?;

        let mut pages_by_range = Vec::with_capacity(ranges.len());
        for (range, members) in ranges.iter().zip(members_by_range) {
            let page_start = items[range.index].item.len() + 1;
            pages_by_range.push(members.into_iter().map(|mut member| Page(member.split_off(page_start))).collect());
        }
        Ok(pages_by_range)
    }
}

/// The inclusive bound before all of the item's pages.
fn bound_before(item: &[u8]) -> Vec<u8> {
    [b"[", item, b"\0"].concat()
}

/// The exclusive bound just after all of the item's pages that begin with these bytes.
fn bound_after(item: &[u8], page_start: &[u8]) -> Vec<u8> {
    let mut bound = [b"(", item, b"\0", page_start].concat();
    // The NUL ends this loop at the latest.
    while bound.pop_if(|byte| *byte == u8::MAX).is_some() {}
    if let Some(last) = bound.last_mut() {
        *last += 1;
    }
    bound
}
