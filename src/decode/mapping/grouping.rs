//! Which adjacent rows of a table belong together, and what a later row takes from the first.

use super::Mapping;
use crate::decode::schema::binding::Binding;
use crate::decode::sources::source::Source;
use crate::decode::values::rows::Rows;
use crate::decode::values::value::Value;

/// How one reader groups rows.
pub(in crate::decode) struct Grouping {
    pub reader: usize,
    id_slots: Vec<usize>,
    /// The slots that a later row may leave empty.
    inherited: Vec<usize>,
    /// The slots of each distinguishing field. A value that differs from the first row's starts a new group.
    distinguishing: Vec<Vec<usize>>,
    /// The reader's index in [`Mapping::line_sets`], if the reader has lines.
    pub line_set: Option<usize>,
}

impl Grouping {
    /// `None` if the reader takes each row by itself.
    pub(in crate::decode) fn new(
        reader: usize,
        binding: &Binding,
        mapping: &Mapping,
        is_change_data: bool,
    ) -> Option<Self> {
        let structure = &binding.schema.structure;
        let has_lines = binding.line_set.is_some();
        // A row of change data is a whole state, in which an empty cell is a null.
        if !has_lines && (is_change_data || structure.id.is_none()) {
            return None;
        }

        let mut inherited: Vec<usize> = Vec::new();
        for (field, slots) in binding.slots.iter().enumerate() {
            for slot in slots.iter().flat_map(|slot| mapping.parts_of(*slot)) {
                let is_shared_by_lines = has_lines && !matches!(mapping.sources[slot], Source::Line(_));
                if is_shared_by_lines || structure.inherited.contains(&field) {
                    inherited.push(slot);
                }
            }
        }

        Some(Self {
            reader,
            id_slots: structure.id.map(|id| binding.slots[id].clone()).unwrap_or_default(),
            inherited,
            distinguishing: structure.distinguishing.iter().map(|field| binding.slots[*field].clone()).collect(),
            line_set: binding.line_set,
        })
    }

    /// Whether `row` belongs to the group that starts with `first`.
    pub fn joins(&self, first: &TableRow, row: &TableRow, mapping: &Mapping) -> bool {
        if self.has_own_lines(first, mapping) || self.has_own_lines(row, mapping) {
            return false;
        }
        if first.has_deleted_flag() || row.has_deleted_flag() {
            return false;
        }

        let Some(first_id) = self.id_of(first) else { return false };
        // A damaged row that shows no id may well be one of this record's lines.
        let Some(id) = self.id_of(row) else { return row.flaw.is_some() && self.line_set.is_some() };

        let is_alike = |slots: &Vec<usize>| {
            let first_text = first.value(slots).map_or("", Value::as_written);
            row.value(slots).is_none_or(|value| value.as_written().eq_ignore_ascii_case(first_text))
        };
        id == first_id && self.distinguishing.iter().all(is_alike)
    }

    fn id_of(&self, row: &TableRow) -> Option<String> {
        let id = row.value(&self.id_slots)?.id().ok()?;
        Some(id.into_string())
    }

    /// The values that `row` inherits from `first`, each with its slot.
    pub fn inherited_values<'a>(
        &'a self,
        row: &'a TableRow,
        first: &'a TableRow,
    ) -> impl Iterator<Item = (usize, Value<'a>)> {
        let empty_slots =
            self.inherited.iter().copied().filter(|slot| row.values.get(TableRow::INDEX, *slot).is_none());
        empty_slots.filter_map(|slot| Some((slot, first.values.get(TableRow::INDEX, slot)?)))
    }

    /// Whether a cell of the row holds its lines, as JSON.
    pub fn has_own_lines(&self, row: &TableRow, mapping: &Mapping) -> bool {
        let cell = self.line_set.and_then(|set| row.value(&mapping.line_sets[set]));
        cell.is_some_and(|cell| cell.as_written().starts_with(['[', '{']))
    }
}

pub struct TableRow {
    /// Holds only this row, at [`Self::INDEX`].
    pub values: Rows,
    /// Why the row is rejected, whatever its values.
    pub flaw: Option<String>,
    pub line: u64,
    pub raw: Vec<u8>,
}

impl TableRow {
    /// The number of the row in `values`.
    pub const INDEX: usize = 0;

    /// The value of the first of `slots` that has one.
    pub fn value(&self, slots: &[usize]) -> Option<Value<'_>> {
        self.values.first(Self::INDEX, slots)
    }

    fn has_deleted_flag(&self) -> bool {
        self.values.info[Self::INDEX].has_deleted_flag
    }
}
