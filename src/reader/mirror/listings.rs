//! Keeps the directory in step with the catalog.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::RwLock;

use super::copies::Copies;
use super::directory::{Directory, Item, Slot};
use crate::pipeline::{Defect, Reason};
use crate::reader::catalog::{Catalog, Entry};
use crate::reader::catalog_changes::{ChangePage, Position};
use crate::reader::content::Failure;

const ITEMS_PER_REFRESH_STEP: usize = 500;
const MAX_SHOWN_BYTES: usize = 16 << 20;
const SHOWN_OVERHEAD_BYTES: usize = 150;

/// The whole entry of an item that an answer has shown.
struct Shown {
    entry: Entry,
    looked_up_at: Instant,
}

/// A pass over the directory that looks every item up again.
struct Refresh {
    began: Instant,
    next_slot: Slot,
}

pub struct Listings {
    catalog: Option<Arc<Catalog>>,
    directory: Arc<RwLock<Directory>>,
    position: Position,
    /// The directory has every change that the catalog had told of by this time.
    pub followed_at: Option<Instant>,
    /// Every item has been looked up since this time; `None` if changes may have been missed since the last refresh.
    refreshed_at: Option<Instant>,
    refresh: Option<Refresh>,
    shown: HashMap<Slot, Shown>,
    shown_bytes: usize,
}

impl Listings {
    pub fn new(catalog: Option<Arc<Catalog>>, directory: Arc<RwLock<Directory>>) -> Self {
        Self {
            catalog,
            directory,
            position: Position::default(),
            followed_at: None,
            refreshed_at: Some(Instant::now()),
            refresh: None,
            shown: HashMap::default(),
            shown_bytes: 0,
        }
    }

    fn max_age(&self) -> Option<Duration> {
        self.catalog.as_ref()?.changes.max_age()
    }

    /// Whether a look-up of this time has had half of its life by `asked_at`.
    fn is_aging(&self, looked_up_at: Instant, asked_at: Instant) -> bool {
        self.max_age().is_some_and(|max_age| looked_up_at + max_age / 2 < asked_at)
    }

    pub fn needs_refresh(&self, asked_at: Instant) -> bool {
        self.refreshed_at.is_none_or(|refreshed_at| self.is_aging(refreshed_at, asked_at))
    }

    /// `None` if the listings are whole and current.
    pub fn why_stale(&self, asked_at: Instant) -> Option<Reason> {
        let is_too_old =
            |refreshed_at: Instant| self.max_age().is_some_and(|max_age| refreshed_at + max_age < asked_at);
        match self.position.defect {
            Some(Defect::Lost) => Some(Reason::CatalogLost),
            Some(Defect::Unfed) => Some(Reason::CatalogEmpty),
            Some(Defect::Outdated) => Some(Reason::CatalogOutdated),
            None => self.refreshed_at.is_none_or(is_too_old).then_some(Reason::CatalogBehind),
        }
    }

    /// Reads a page of the catalog's changes, and looks up those items that the directory has.
    pub async fn follow(&mut self, copies: &mut Copies) -> Result<(), Failure> {
        let followed = self.try_to_follow(copies).await;
        // A database that has failed may come back as an earlier copy.
        if matches!(followed, Err(Failure::Database)) {
            self.doubt_everything();
        }
        followed
    }

    async fn try_to_follow(&mut self, copies: &mut Copies) -> Result<(), Failure> {
        let began = Instant::now();
        if let Some(catalog) = self.catalog.clone() {
            match catalog.changes.next_page(&mut self.position).await? {
                ChangePage::Lost => self.doubt_everything(),
                ChangePage::Ids { mut ids, has_more } => {
                    ids.sort_unstable();
                    ids.dedup();
                    ids.retain(|id| self.directory.read().slot_of(id).is_some());
                    self.look_up(&ids, copies).await?;
                    if has_more {
                        return Ok(());
                    }
                }
            }
        }
        self.followed_at = Some(began);
        Ok(())
    }

    fn doubt_everything(&mut self) {
        self.refreshed_at = None;
        self.refresh = None;
        self.forget_shown();
    }

    pub async fn refresh_some(&mut self, copies: &mut Copies) -> Result<(), Failure> {
        let Refresh { began, next_slot } = *self.refresh.get_or_insert(Refresh { began: Instant::now(), next_slot: 0 });
        let slots: Vec<Slot> = self.directory.read().slots_from(next_slot).take(ITEMS_PER_REFRESH_STEP).collect();
        self.look_up(&self.ids_of(&slots), copies).await?;

        self.refresh = slots.last().map(|last| Refresh { began, next_slot: last + 1 });
        if self.refresh.is_none() {
            self.refreshed_at = Some(began);
        }
        Ok(())
    }

    fn ids_of(&self, slots: &[Slot]) -> Vec<String> {
        let directory = self.directory.read();
        slots.iter().map(|slot| directory.item(*slot).id()).collect()
    }

    /// Brings the items into the directory as the catalog has them now, and returns their entries. No id comes twice.
    pub async fn look_up(&mut self, ids: &[String], copies: &mut Copies) -> Result<Vec<Entry>, Failure> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let looked_up_at = Instant::now();
        let (entries, fields) = match &self.catalog {
            Some(catalog) => (catalog.look_up(ids, self.position.has_lost_entries()).await?, catalog.fields.as_slice()),
            None => (vec![Entry::without_details(true); ids.len()], [].as_slice()),
        };

        let directory = &mut *self.directory.write();
        for (id, entry) in ids.iter().zip(&entries) {
            let item = Item::new(id, entry, fields);
            let Some(slot) = directory.slot_of(id) else {
                directory.add(item);
                continue;
            };

            if let Some(shown) = self.shown.get_mut(&slot) {
                *shown = Shown { entry: entry.clone(), looked_up_at };
            }
            if !directory.item(slot).is_confirmed_by(&item) {
                replace_item(slot, item, directory, copies);
            }
        }
        Ok(entries)
    }

    /// The entry for a row of an answer, unless the entry has to be [looked up](Self::look_up_shown) first.
    pub fn shown(&self, slot: Slot, asked_at: Instant) -> Option<Entry> {
        if self.catalog.is_none() {
            return Some(Entry::without_details(true));
        }
        let shown = self.shown.get(&slot).filter(|shown| !self.is_aging(shown.looked_up_at, asked_at))?;
        Some(shown.entry.clone())
    }

    pub async fn look_up_shown(&mut self, slots: &[Slot], copies: &mut Copies) -> Result<(), Failure> {
        let looked_up_at = Instant::now();
        let entries = self.look_up(&self.ids_of(slots), copies).await?;
        for (slot, entry) in slots.iter().zip(entries) {
            let details_bytes = entry.details.as_ref().map_or(0, |details| details.get().len());
            let bytes = SHOWN_OVERHEAD_BYTES + entry.label.as_ref().map_or(0, String::len) + details_bytes;
            if self.shown.insert(*slot, Shown { entry, looked_up_at }).is_none() {
                self.shown_bytes += bytes;
            }
        }
        Ok(())
    }

    /// Call this only between two answers.
    pub fn limit_shown(&mut self) {
        if self.shown_bytes > MAX_SHOWN_BYTES {
            self.forget_shown();
        }
    }

    pub fn forget_shown(&mut self) {
        self.shown.clear();
        self.shown_bytes = 0;
    }
}

/// Moves the item between the views of every copy, if its listing or its facets have changed.
fn replace_item(slot: Slot, item: Item, directory: &mut Directory, copies: &mut Copies) {
    if directory.item(slot).is_selected_like(&item) {
        directory.replace(slot, item);
        return;
    }

    for copy in copies.all_mut() {
        copy.ranked.withdraw(slot, directory);
    }
    directory.replace(slot, item);
    for copy in copies.all_mut() {
        copy.ranked.admit(slot, directory);
    }
}
