//! Finds the sources among a table's columns.

use std::collections::HashMap;

use indexmap::IndexSet;

use super::Mapping;
use crate::decode::schema::binding::Binding;
use crate::decode::schema::{Role, Takes};
use crate::decode::sources::digest;
use crate::decode::sources::paths::Paths;
use crate::decode::sources::source::{DELETED_FLAG, Source};
use crate::decode::values::rows::{Kind, Rows};
use crate::decode::values::value::Shape;

/// The column that fills one slot.
struct Column {
    slot: usize,
    index: usize,
    /// The path into the JSON in the cell, if the source leads further than the column.
    inside: Option<Paths>,
}

/// What the source `record:` needs to digest a row.
struct RowDigest {
    slot: usize,
    /// A distinct name for each column.
    names: Vec<String>,
}

pub struct Columns {
    columns: Vec<Column>,
    digest: Option<RowDigest>,
    /// Fields for which the settings name a source, but none that the table has.
    pub missing: Vec<String>,
    pub numbers: Vec<NumberColumn>,
}

/// A column that holds decimals.
pub struct NumberColumn {
    pub field: String,
    pub column: usize,
    /// See [`Role::Measurement`].
    pub is_measurement: bool,
}

/// Groups of slots. A header must supply one slot of each group.
type Needs = Vec<Vec<usize>>;

/// The form in which column names are compared: lower case, without spaces and underscores.
fn folded(name: &str) -> String {
    // A column that is merely called "deleted" is not Debezium's.
    if name == DELETED_FLAG {
        return name.into();
    }
    name.chars().filter(|c| !c.is_whitespace() && *c != '_').flat_map(char::to_lowercase).collect()
}

/// Removes the quotes that the CSV parser leaves because they do not start the cell: quotes after a space, and a
/// spreadsheet's `="007"`.
fn unquoted(cell: &str) -> &str {
    let inside = cell.strip_prefix([' ', '=']).and_then(|rest| rest.trim().strip_prefix('"')?.strip_suffix('"'));
    inside.unwrap_or(cell).trim()
}

/// `None` if the cell is a spelling of null.
fn value_of(cell: &str) -> Option<&str> {
    let text = unquoted(cell);
    let is_null =
        text.eq_ignore_ascii_case("null") || matches!(text, "" | "\\N" | "0000-00-00" | "0000-00-00 00:00:00");
    if is_null { None } else { Some(text) }
}

/// The names of the columns that a source reads. `None` if the source cannot be in a table.
fn columns_read(source: &Source) -> Option<Vec<&str>> {
    match source {
        Source::Constant(_) | Source::Digest => Some(Vec::new()),
        Source::Join { parts, .. } => {
            let mut names = Vec::new();
            for part in parts {
                names.extend(columns_read(&part.source)?);
            }
            Some(names)
        }
        _ => {
            let name = steps_in_table(source).first()?;
            Some(vec![name.as_str()])
        }
    }
}

/// A column's name, followed by the keys that lead into its cells. Empty if the source names no column.
fn steps_in_table(source: &Source) -> &[String] {
    match source {
        Source::Body(steps) | Source::Outer(steps) | Source::Line(steps) => steps,
        _ => &[],
    }
}

fn slots_of(binding: &Binding, fields: impl Iterator<Item = usize>) -> Vec<usize> {
    fields.flat_map(|field| binding.slots[field].clone()).collect()
}

/// `None` if no reader takes the event type.
fn needs_of_event(mapping: &Mapping, kind: Kind) -> Option<Needs> {
    let binding = &mapping.readers[kind.reader?];
    let event = binding.schema.event_types().iter().find(|event| event.name == kind.name)?;

    let mut needs = Needs::new();
    for names in event.required {
        let fields = names.iter().filter_map(|name| binding.schema.field_named(name));
        needs.push(slots_of(binding, fields));
    }
    Some(needs)
}

/// What any header needs, whichever events its rows are.
fn common_needs(mapping: &Mapping) -> Needs {
    let mut needs = Needs::new();
    for binding in &mapping.readers {
        if let Takes::EveryRecord { required } = &binding.schema.takes {
            for fields in required {
                needs.push(slots_of(binding, fields.iter().copied()));
            }
        }
    }

    if !mapping.type_slots.is_empty() {
        match mapping.fixed_type {
            Some(kind) => needs.extend(needs_of_event(mapping, kind).unwrap_or_default()),
            None => needs.push(mapping.type_slots.clone()),
        }
    }
    needs
}

fn has_type_column(mapping: &Mapping) -> bool {
    mapping.fixed_type.is_none() && !mapping.type_slots.is_empty()
}

impl Columns {
    /// Returns `None` if `header` lacks a required column. Fails if it has them all, but repeats a column that is read.
    pub(in crate::decode) fn find(mapping: &Mapping, header: &[&str]) -> Result<Option<Self>, String> {
        let names: Vec<String> = header.iter().map(|name| folded(name)).collect();
        let meets = |needs: Needs| needs.iter().all(|group| supplies(&names, mapping, group));
        if !meets(common_needs(mapping)) {
            return Ok(None);
        }

        // A title row may well say "Type". A real header also has the columns that some event needs.
        let mut needs_by_event = mapping.kinds.iter().filter_map(|kind| needs_of_event(mapping, *kind));
        if has_type_column(mapping) && !needs_by_event.any(meets) {
            return Ok(None);
        }

        let found = Self::locate(mapping, header)?;
        Ok(if found.columns.is_empty() { None } else { Some(found) })
    }

    /// Fails if `header` repeats a column that is read.
    pub(in crate::decode) fn locate(mapping: &Mapping, header: &[&str]) -> Result<Self, String> {
        let names: Vec<String> = header.iter().map(|name| folded(name)).collect();
        let columns = columns_of_slots(mapping, header, &names)?;
        let missing = missing_fields(mapping, &names);
        let numbers = number_columns(mapping, &columns);

        let digest_slot = mapping.sources.iter().position(|source| *source == Source::Digest);
        let digest = digest_slot.map(|slot| RowDigest { slot, names: numbered(&names) });
        Ok(Self { columns, digest, missing, numbers })
    }

    /// The required columns, in words.
    pub(in crate::decode) fn wanted(mapping: &Mapping) -> String {
        let needs = common_needs(mapping);
        let distinct: IndexSet<String> = needs.iter().filter_map(|group| group_in_words(mapping, group)).collect();
        let groups: Vec<String> = distinct.into_iter().collect();

        let mut wanted = groups.join(", ");
        if has_type_column(mapping) {
            wanted.push_str(" and an event's required fields (--type gives all rows one type)");
        }
        wanted
    }

    /// Sets the slots of the row that is being filled. `cell` gives a column's cell by its index.
    pub(in crate::decode) fn fill<'a>(&self, cell: impl Fn(usize) -> Option<&'a str>, rows: &mut Rows) {
        for column in &self.columns {
            let Some(text) = cell(column.index).and_then(value_of) else { continue };
            match &column.inside {
                Some(paths) => paths.fill_if_json(text, rows),
                None => rows.set(column.slot, Shape::Cell, text),
            }
        }

        if let Some(RowDigest { slot, names }) = &self.digest {
            let named_cells = names.iter().enumerate().filter_map(|(index, name)| {
                let text = value_of(cell(index)?)?;
                Some((name.as_str(), text))
            });
            rows.set(*slot, Shape::Text, &digest::of_cells(named_cells));
        }
    }
}

/// Finds the column of each source that the table has. `names` holds the folded names of `header`.
fn columns_of_slots(mapping: &Mapping, header: &[&str], names: &[String]) -> Result<Vec<Column>, String> {
    let mut columns = Vec::new();
    for (slot, source) in mapping.sources.iter().enumerate() {
        let Some((name, inner_steps)) = steps_in_table(source).split_first() else { continue };
        let wanted = folded(name);

        let mut indexes = (0..names.len()).filter(|index| names[*index] == wanted);
        let Some(index) = indexes.next() else { continue };
        if let Some(second) = indexes.next() {
            let name = header[second];
            return Err(format!("two columns are named {name:?}, so it is not clear which one counts"));
        }

        let inside = if inner_steps.is_empty() { None } else { Some(Paths::single(inner_steps, slot)) };
        columns.push(Column { slot, index, inside });
    }
    Ok(columns)
}

/// See [`Columns::missing`]. `names` holds the table's folded names.
fn missing_fields(mapping: &Mapping, names: &[String]) -> Vec<String> {
    let mut missing: Vec<String> = Vec::new();
    for binding in &mapping.readers {
        // A table has its lines either as rows or in one column.
        let lines_slots = binding.schema.structure.lines.map(|lines| &binding.slots[lines]);
        let has_lines_column = lines_slots.is_some_and(|slots| supplies(names, mapping, slots));
        let needs_column = |slot: &usize| {
            let source = &mapping.sources[*slot];
            let is_inside_lines_column = has_lines_column && source.reads_line();
            columns_read(source).is_some() && !is_inside_lines_column
        };

        for (index, field) in binding.fields.iter().enumerate() {
            let slots = &binding.slots[index];
            let is_expected = binding.is_named[index] && Some(slots) != lines_slots && slots.iter().any(needs_column);
            if is_expected && !supplies(names, mapping, slots) && !missing.contains(&field.name) {
                missing.push(field.name.clone());
            }
        }
    }
    missing
}

fn number_columns(mapping: &Mapping, columns: &[Column]) -> Vec<NumberColumn> {
    let mut numbers = Vec::new();
    for binding in &mapping.readers {
        for (field, slots) in binding.fields.iter().zip(&binding.slots) {
            if matches!(field.role, Role::Number | Role::Measurement)
                && let Some(column) = slots.iter().find_map(|slot| columns.iter().find(|column| column.slot == *slot))
            {
                let is_measurement = field.role == Role::Measurement;
                numbers.push(NumberColumn { field: field.name.clone(), column: column.index, is_measurement });
            }
        }
    }
    numbers
}

/// The ways to supply a group of slots, such as "time or date and hour". `None` if one way needs no column.
fn group_in_words(mapping: &Mapping, group: &[usize]) -> Option<String> {
    let mut ways: Vec<String> = Vec::new();
    for slot in group {
        let Some(columns) = columns_read(&mapping.sources[*slot]) else { continue };
        if columns.is_empty() {
            return None;
        }
        ways.push(columns.join(" and "));
    }
    Some(ways.join(" or "))
}

/// Whether a table with these folded names can fill one of the slots.
fn supplies(names: &[String], mapping: &Mapping, slots: &[usize]) -> bool {
    let mut ways = slots.iter().filter_map(|slot| columns_read(&mapping.sources[*slot]));
    ways.any(|columns| columns.iter().all(|name| names.contains(&folded(name))))
}

/// Makes the names distinct, by appending to each name how often it has come before.
fn numbered(names: &[String]) -> Vec<String> {
    let mut counts: HashMap<&str, u32> = HashMap::new();
    let mut distinct = Vec::new();
    for name in names {
        let count = counts.entry(name.as_str()).or_default();
        distinct.push(format!("{name} {count}"));
        *count += 1;
    }
    distinct
}
