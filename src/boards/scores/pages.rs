//! The marks that an item's cell has spilled. They lie in pages, each with a range of keys that no other page overlaps.
//!
//! ```text
//! page = key... | length of each key (1) | number of keys (1)
//! ```
//!
//! No key begins with another key, so pages sort by their first key. A key belongs in the last page that begins at or
//! before the key.

use std::collections::BTreeSet;

use super::cell::SpillChanges;
use super::tally::MarkKey;

/// About how many bytes of keys a page holds at most. Redis needs over 100 further bytes for each page, but rewrites a
/// whole page for each change.
const MAX_KEY_BYTES: usize = 400;

/// A page as it is stored.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Page(pub Vec<u8>);

impl Page {
    fn of(keys: &[MarkKey]) -> Self {
        let mut bytes = Vec::with_capacity(2 * MAX_KEY_BYTES);
        for key in keys {
            bytes.extend_from_slice(key);
        }
        bytes.extend(keys.iter().map(|key| key.len() as u8));
        bytes.push(keys.len() as u8);
        Self(bytes)
    }

    /// Sorted. `None` if the page is damaged.
    pub fn keys(&self) -> Option<Vec<MarkKey>> {
        let (count, rest) = self.0.split_last()?;
        let (mut key_bytes, lengths) = rest.split_at(rest.len().checked_sub(usize::from(*count))?);
        lengths.iter().map(|length| key_bytes.split_off(..usize::from(*length)).map(MarkKey::from_slice)).collect()
    }

    pub fn begins_after(&self, key: &[u8]) -> bool {
        self.0.as_slice() > key && !self.0.starts_with(key)
    }
}

/// What one item's stored pages lose and gain.
#[derive(Default)]
pub struct PageChanges {
    pub removed: Vec<Page>,
    /// Sorted.
    pub added: Vec<Page>,
}

impl PageChanges {
    /// `pages` has at least the page of each key of `spill` that belongs in a page. Returns `None` if a page is
    /// damaged.
    pub fn new(pages: BTreeSet<Page>, spill: SpillChanges) -> Option<Self> {
        let SpillChanges { mut added, mut removed } = spill;
        let mut changes = Self::default();
        for page in pages.into_iter().rev() {
            let gained = added.split_off(added.partition_point(|key| page.begins_after(key)));
            let lost = removed.split_off(removed.partition_point(|key| page.begins_after(key)));
            if gained.is_empty() && lost.is_empty() {
                continue;
            }

            let mut keys = page.keys()?;
            keys.retain(|key| lost.binary_search(key).is_err());
            keys.extend(gained);
            keys.sort();
            changes.add_pages(&keys);
            changes.removed.push(page);
        }

        // The remaining keys lie before all pages.
        changes.add_pages(&added);
        changes.added.sort_unstable();
        Some(changes)
    }

    fn add_pages(&mut self, keys: &[MarkKey]) {
        let key_bytes: usize = keys.iter().map(|key| key.len()).sum();
        if key_bytes == 0 {
            return;
        }
        let keys_per_page = keys.len().div_ceil(key_bytes.div_ceil(MAX_KEY_BYTES));
        self.added.extend(keys.chunks(keys_per_page).map(Page::of));
    }

    /// How many of the first stored pages [`Self::take_first_page`] needs.
    pub fn pages_to_find_first(&self) -> usize {
        self.removed.len() + 1
    }

    /// Takes out the page that is the first after these changes, and returns its keys. The keys are empty if no page is
    /// left. Returns `None` if the page is damaged.
    pub fn take_first_page(&mut self, first_stored: Vec<Page>) -> Option<Vec<MarkKey>> {
        let unchanged = first_stored.into_iter().find(|page| !self.removed.contains(page));
        if let Some(page) = unchanged
            && self.added.first().is_none_or(|added| page < *added)
        {
            let keys = page.keys();
            self.removed.push(page);
            return keys;
        }

        if self.added.is_empty() { Some(Vec::new()) } else { self.added.remove(0).keys() }
    }
}
