//! What a process remembers of each item on its copies of boards: enough to select the item and to search for it.

use std::collections::HashMap;
use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use serde_json::value::RawValue;

use crate::decode::folded;
use crate::reader::catalog::Entry;
use crate::reader::question::Filter;

/// An item's number in the directory. The number of an item that was swept away is given out again.
pub type Slot = u32;

/// A hash of a field's name and one of its values.
type Facet = [u8; 8];

/// What an item takes beyond its own bytes.
const ITEM_OVERHEAD_BYTES: usize = 50;

fn facet(field: &str, value: &str) -> Facet {
    let field_hash = xxhash_rust::xxh3::xxh3_64(field.as_bytes());
    xxhash_rust::xxh3::xxh3_64_with_seed(value.trim().as_bytes(), field_hash).to_le_bytes()
}

fn add_facets(field: &str, value: &RawValue, out: &mut Vec<u8>) {
    let json = value.get();
    match json.as_bytes() {
        b"null" => {}
        [b'"', ..] => out.extend(facet(field, &serde_json::from_str::<String>(json).unwrap_or_default())),
        [b'[', ..] => {
            for element in serde_json::from_str::<Vec<&RawValue>>(json).unwrap_or_default() {
                add_facets(field, element, out);
            }
        }
        _ => out.extend(facet(field, json)),
    }
}

/// Which of a board's items are ranked together.
#[derive(Clone, PartialEq)]
pub struct Selection {
    is_listed: bool,
    /// Sorted.
    facets: Vec<Facet>,
}

impl Selection {
    pub const LISTED: Self = Self { is_listed: true, facets: Vec::new() };
    pub const UNLISTED: Self = Self { is_listed: false, facets: Vec::new() };

    /// The listed items that pass all filters.
    pub fn of(filters: &[Filter]) -> Self {
        let mut facets: Vec<Facet> = filters.iter().map(|filter| facet(&filter.field, &filter.value)).collect();
        facets.sort_unstable();
        Self { is_listed: true, facets }
    }

    #[inline]
    pub fn admits(&self, item: &Item) -> bool {
        item.is_listed == self.is_listed && self.facets.iter().all(|facet| item.facets().contains(facet))
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
enum LabelSource {
    Catalog,
    Ranking,
    /// The catalog has no label, and the ranking's label is read only once a search needs it.
    #[default]
    Unread,
}

/// The default is a free slot.
#[derive(Default, PartialEq)]
pub struct Item {
    /// The facets, the id, and what else a search looks at: the folded id and the folded label, each after a NUL. One
    /// allocation holds them all, since a directory may have millions of items.
    bytes: Box<[u8]>,
    id_start: u16,
    id_end: u16,
    is_listed: bool,
    label_source: LabelSource,
}

impl Item {
    /// Only the members of the details that are among `fields` can be filtered by.
    pub fn new(id: &str, entry: &Entry, fields: &[String]) -> Self {
        let mut facets = Vec::new();
        if let Some(details) = &entry.details {
            let values: HashMap<&str, &RawValue, RandomState> = serde_json::from_str(details.get()).unwrap_or_default();
            for field in fields {
                if let Some(value) = values.get(field.as_str()) {
                    add_facets(field, value, &mut facets);
                }
            }
        }

        let label_source = if entry.label.is_some() { LabelSource::Catalog } else { LabelSource::Unread };
        Self { is_listed: entry.is_listed, label_source, ..Self::of_parts(&facets, id, entry.label.as_deref()) }
    }

    fn of_parts(facets: &[u8], id: &str, label: Option<&str>) -> Self {
        let folded_id = folded(id);
        let folded_id = if folded_id == id { "" } else { &folded_id };
        let folded_label = folded(label.unwrap_or_default());
        let bytes = [facets, id.as_bytes(), b"\0", folded_id.as_bytes(), b"\0", folded_label.as_bytes()].concat();

        debug_assert!(facets.len() + id.len() <= u16::MAX.into(), "the limits on ids and details keep these short");
        let id_start = facets.len() as u16;
        Self { bytes: bytes.into(), id_start, id_end: id_start.saturating_add(id.len() as u16), ..Self::default() }
    }

    #[inline]
    fn facets(&self) -> &[Facet] {
        self.bytes[..self.id_start.into()].as_chunks().0
    }

    #[inline]
    pub fn id_bytes(&self) -> &[u8] {
        &self.bytes[self.id_start.into()..self.id_end.into()]
    }

    pub fn id(&self) -> String {
        String::from_utf8_lossy(self.id_bytes()).into_owned()
    }

    /// Holds a folded text if the item's id or label does.
    #[inline]
    pub fn searched_text(&self) -> &[u8] {
        &self.bytes[self.id_start.into()..]
    }

    /// Whether every selection treats both items alike.
    pub fn is_selected_like(&self, other: &Self) -> bool {
        self.is_listed == other.is_listed && self.facets() == other.facets()
    }

    /// Whether a new look-up has found nothing that this item lacks. The item may know the ranking's label besides.
    pub fn is_confirmed_by(&self, new: &Self) -> bool {
        let lacks_catalog_label = self.label_source != LabelSource::Catalog && new.label_source != LabelSource::Catalog;
        self == new || (lacks_catalog_label && self.is_selected_like(new))
    }

    fn is_free(&self) -> bool {
        self.bytes.is_empty()
    }
}

#[derive(Default)]
pub struct Directory {
    /// By slot.
    items: Vec<Item>,
    /// The slots, by the hashes of their ids.
    slots: HashTable<Slot>,
    hasher: RandomState,
    free_slots: Vec<Slot>,
    item_bytes: usize,
}

impl Directory {
    pub fn len(&self) -> usize {
        self.slots.len()
    }

    pub fn bytes(&self) -> usize {
        self.item_bytes + self.items.len() * ITEM_OVERHEAD_BYTES
    }

    /// One more than the greatest slot.
    pub fn end(&self) -> Slot {
        self.items.len() as Slot
    }

    #[inline]
    pub fn item(&self, slot: Slot) -> &Item {
        &self.items[slot as usize]
    }

    /// The slots from `first` on that have an item.
    pub fn slots_from(&self, first: Slot) -> impl Iterator<Item = Slot> {
        (first..self.end()).filter(|slot| !self.item(*slot).is_free())
    }

    pub fn slot_of(&self, id: &str) -> Option<Slot> {
        let id = id.as_bytes();
        self.slots.find(self.hasher.hash_one(id), |slot| self.item(*slot).id_bytes() == id).copied()
    }

    /// The directory must lack the item's id.
    pub fn add(&mut self, item: Item) {
        let slot = self.free_slots.pop().unwrap_or_else(|| {
            self.items.push(Item::default());
            self.end() - 1
        });
        self.replace(slot, item);

        let hash_of = |slot: &Slot| self.hasher.hash_one(self.items[*slot as usize].id_bytes());
        self.slots.insert_unique(hash_of(&slot), slot, hash_of);
    }

    /// The item must have the id that the slot had.
    pub fn replace(&mut self, slot: Slot, item: Item) {
        self.item_bytes += item.bytes.len();
        let old = std::mem::replace(&mut self.items[slot as usize], item);
        self.item_bytes -= old.bytes.len();
    }

    pub fn remove(&mut self, slot: Slot) {
        let hash = self.hasher.hash_one(self.item(slot).id_bytes());
        if let Ok(entry) = self.slots.find_entry(hash, |other| *other == slot) {
            entry.remove();
            self.replace(slot, Item::default());
            self.free_slots.push(slot);
        }
    }

    pub fn lacks_label(&self, slot: Slot) -> bool {
        self.item(slot).label_source == LabelSource::Unread
    }

    pub fn set_ranking_label(&mut self, slot: Slot, label: Option<&str>) {
        let old = self.item(slot);
        let relabelled = Item::of_parts(old.facets().as_flattened(), &old.id(), label);
        self.replace(slot, Item { is_listed: old.is_listed, label_source: LabelSource::Ranking, ..relabelled });
    }

    pub fn forget_ranking_label(&mut self, slot: Slot) {
        let item = &mut self.items[slot as usize];
        if item.label_source == LabelSource::Ranking {
            item.label_source = LabelSource::Unread;
        }
    }
}
