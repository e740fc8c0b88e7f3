//! Finds the sources among a table's columns.

use super::Mapping;
use crate::decode::schema::binding::Binding;
use crate::decode::schema::{Role, Takes};
use crate::decode::sources::digest;
use crate::decode::sources::paths::Paths;
use crate::decode::sources::source::{DELETED_FLAG, Source};
use crate::decode::values::rows::{Kind, Rows};
use crate::decode::values::value::Shape;

struct Column {
    slot: usize,
    at: usize,
    /// Into the JSON in its cell, if the source leads on.
    inside: Option<Paths>,
}

pub struct Columns {
    columns: Vec<Column>,
    /// The slot of `record:`, and a distinct name for each column.
    digest: Option<(usize, Vec<String>)>,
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

/// Groups of slots. A header must have one of each group.
type Needs = Vec<Vec<usize>>;

fn folded(name: &str) -> String {
    // A column that is merely called "deleted" is not Debezium's.
    if name == DELETED_FLAG {
        return name.into();
    }
    name.chars().filter(|c| !c.is_whitespace() && *c != '_').flat_map(char::to_lowercase).collect()
}

/// Quotes that do not start a cell reach here: those after a space, and a spreadsheet's `="007"`.
fn unquoted(cell: &str) -> &str {
    let inside = cell.strip_prefix([' ', '=']).and_then(|rest| rest.trim().strip_prefix('"')?.strip_suffix('"'));
    inside.unwrap_or(cell).trim()
}

fn value_of(cell: &str) -> Option<&str> {
    let is_null = |cell: &str| {
        cell.eq_ignore_ascii_case("null") || matches!(cell, "" | "\\N" | "0000-00-00" | "0000-00-00 00:00:00")
    };
    Some(unquoted(cell)).filter(|cell| !is_null(cell))
}

/// The columns that a source reads; `None` if no table has it.
fn columns_read(source: &Source) -> Option<Vec<&String>> {
    match source {
        Source::Constant(_) | Source::Digest => Some(Vec::new()),
        Source::Join(parts, _) => {
            parts.iter().map(|(_, part)| columns_read(part)).collect::<Option<Vec<_>>>().map(|all| all.concat())
        }
        _ => steps_of(source).map(|(name, _)| vec![name]),
    }
}

fn steps_of(source: &Source) -> Option<(&String, &[String])> {
    match source {
        Source::Body(steps) | Source::Outer(steps) | Source::Line(steps) => steps.split_first(),
        _ => None,
    }
}

fn slots_of(binding: &Binding, fields: impl Iterator<Item = usize>) -> Vec<usize> {
    fields.flat_map(|field| binding.slots[field].clone()).collect()
}

fn needs_of_event(mapping: &Mapping, kind: Kind) -> Option<Needs> {
    let binding = &mapping.readers[kind.reader?];
    let event = binding.schema.event_types().iter().find(|event| event.name == kind.name)?;
    let group = |names: &&[&str]| slots_of(binding, names.iter().filter_map(|name| binding.schema.field_named(name)));
    Some(event.required.iter().map(group).collect())
}

/// What any header needs, whichever events its rows are.
fn common_needs(mapping: &Mapping) -> Needs {
    let of_reader = |binding: &Binding| -> Needs {
        let Takes::EveryRecord { required } = &binding.schema.takes else { return Needs::new() };
        required.iter().map(|group| slots_of(binding, group.iter().copied())).collect()
    };
    let of_type = match mapping.one_type {
        _ if mapping.type_slots.is_empty() => Needs::new(),
        Some(kind) => needs_of_event(mapping, kind).unwrap_or_default(),
        None => vec![mapping.type_slots.clone()],
    };
    mapping.readers.iter().flat_map(of_reader).chain(of_type).collect()
}

fn has_type_column(mapping: &Mapping) -> bool {
    mapping.one_type.is_none() && !mapping.type_slots.is_empty()
}

impl Columns {
    /// `Ok(None)`: `header` lacks a required column. `Err`: it has them, but one twice.
    pub(in crate::decode) fn find(mapping: &Mapping, header: &[&str]) -> Result<Option<Self>, String> {
        let names: Vec<String> = header.iter().map(|name| folded(name)).collect();
        let meets = |needs: Needs| needs.iter().all(|group| supplies(&names, mapping, group));
        // A title row may well say "Type"; a header also has what some event needs.
        let has_an_event = || mapping.kinds.iter().filter_map(|kind| needs_of_event(mapping, *kind)).any(meets);
        if !meets(common_needs(mapping)) || (has_type_column(mapping) && !has_an_event()) {
            return Ok(None);
        }
        Self::locate(mapping, header).map(|found| Some(found).filter(|found| !found.columns.is_empty()))
    }

    /// Fails if a column that is read comes twice.
    pub(in crate::decode) fn locate(mapping: &Mapping, header: &[&str]) -> Result<Self, String> {
        let names: Vec<String> = header.iter().map(|name| folded(name)).collect();
        let mut columns = Vec::new();
        let mut repeated = Vec::new();
        for (slot, source) in mapping.sources.iter().enumerate() {
            let Some((name, rest)) = steps_of(source).map(|(name, rest)| (folded(name), rest)) else { continue };
            let mut places = (0..names.len()).filter(|at| names[*at] == name);
            let inside = (!rest.is_empty()).then(|| Paths::single(rest, slot));
            columns.extend(places.next().map(|at| Column { slot, at, inside }));
            repeated.extend(places.next().map(|second| header[second]));
        }
        let column_of = |slots: &[usize]| slots.iter().find_map(|slot| columns.iter().find(|c| c.slot == *slot));
        let mut missing = Vec::new();
        let mut numbers = Vec::new();
        for binding in &mapping.readers {
            // A table has its lines either as rows or in one column.
            let lines = binding.schema.structure.lines.map(|lines| &binding.slots[lines]);
            let has_lines_column = lines.is_some_and(|slots| supplies(&names, mapping, slots));
            for ((field, slots), named) in binding.fields.iter().zip(&binding.slots).zip(&binding.named) {
                let is_column =
                    |source: &Source| columns_read(source).is_some() && !(has_lines_column && source.reads_line());
                let is_in_tables = Some(slots) != lines && slots.iter().any(|slot| is_column(&mapping.sources[*slot]));
                if *named && is_in_tables && !supplies(&names, mapping, slots) && !missing.contains(&field.name) {
                    missing.push(field.name.clone());
                }
                if let (Some(column), Role::Number | Role::Measurement) = (column_of(slots), field.role) {
                    let is_measurement = field.role == Role::Measurement;
                    numbers.push(NumberColumn { field: field.name.clone(), column: column.at, is_measurement });
                }
            }
        }
        if let Some(name) = repeated.first() {
            return Err(format!("two columns are named {name:?}, so it is not clear which one counts"));
        }
        let digest = mapping.sources.iter().position(|source| *source == Source::Digest);
        Ok(Self { columns, digest: digest.map(|slot| (slot, numbered(names))), missing, numbers })
    }

    pub(in crate::decode) fn wanted(mapping: &Mapping) -> String {
        let names = |group: &Vec<usize>| {
            let ways: Vec<Vec<&String>> =
                group.iter().filter_map(|slot| columns_read(&mapping.sources[*slot])).collect();
            let in_words =
                |columns: &Vec<&String>| Vec::from_iter(columns.iter().map(|name| name.as_str())).join(" and ");
            ways.iter()
                .all(|columns| !columns.is_empty())
                .then(|| Vec::from_iter(ways.iter().map(in_words)).join(" or "))
        };
        let wanted: indexmap::IndexSet<String> = common_needs(mapping).iter().filter_map(names).collect();
        let more = " and an event's required fields (--type gives all rows one type)";
        Vec::from_iter(wanted).join(", ") + if has_type_column(mapping) { more } else { "" }
    }

    pub(in crate::decode) fn fill<'a>(&self, cell: impl Fn(usize) -> Option<&'a str>, rows: &mut Rows) {
        for column in &self.columns {
            match (cell(column.at).and_then(value_of), &column.inside) {
                (None, _) => {}
                (Some(text), None) => rows.set(column.slot, Shape::Cell, text),
                (Some(text), Some(paths)) => paths.fill_if_json(text, rows),
            }
        }
        if let Some((slot, names)) = &self.digest {
            let cells = names.iter().enumerate().filter_map(|(at, name)| Some((name.as_str(), value_of(cell(at)?)?)));
            rows.set(*slot, Shape::Text, &digest::of_cells(cells));
        }
    }
}

/// Whether a table with these folded names can fill one of the slots.
fn supplies(names: &[String], mapping: &Mapping, slots: &[usize]) -> bool {
    let mut ways = slots.iter().filter_map(|slot| columns_read(&mapping.sources[*slot]));
    ways.any(|columns| columns.iter().all(|name| names.contains(&folded(name))))
}

/// Each name with the number of those like it before it.
fn numbered(names: Vec<String>) -> Vec<String> {
    let mut counts = std::collections::HashMap::<String, u32>::new();
    names
        .into_iter()
        .map(|name| format!("{name} {}", counts.entry(name.clone()).and_modify(|n| *n += 1).or_default()))
        .collect()
}
