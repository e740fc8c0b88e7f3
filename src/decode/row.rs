//! Finds an event's fields among a table's columns.

use super::field::Field;
use super::mapping::{Mapping, Source, descend_text};
use super::value::{Shape, Value};

pub struct Columns {
    /// By field: the columns that may hold it, each with the steps into the JSON in its cell.
    places: Vec<Vec<(usize, Vec<String>)>>,
    /// Fields for which the mapping names a source, but none that the table has.
    pub missing: Vec<&'static str>,
}

fn folded(name: &str) -> String {
    name.chars().filter(|c| !c.is_whitespace() && *c != '_').flat_map(char::to_lowercase).collect()
}

/// Quotes that do not start a cell reach here: those after a space, and a spreadsheet's `="007"`.
fn unquoted(cell: &str) -> &str {
    let inside = cell.strip_prefix([' ', '=']).and_then(|rest| rest.trim().strip_prefix('"')?.strip_suffix('"'));
    inside.unwrap_or(cell).trim()
}

impl Columns {
    /// `Ok(None)`: `header` lacks a required column. `Err`: it has them, but one twice.
    pub(super) fn find(mapping: &Mapping, header: &[&str], required: &[&[Field]]) -> Result<Option<Self>, String> {
        let names: Vec<String> = header.iter().map(|name| folded(name)).collect();
        let mut repeated: Option<&str> = None;
        let mut locate = |source: &Source| {
            let Source::Body(steps) = source else { return None };
            let (name, rest) = steps.split_first()?;
            let name = folded(name);
            let mut places = (0..names.len()).filter(|at| names[*at] == name);
            let at = places.next()?;
            repeated = repeated.or(places.next().map(|second| header[second]));
            Some((at, rest.to_vec()))
        };
        let by_field = |field: &Field| mapping.sources(*field).iter().filter_map(&mut locate).collect();
        let places: Vec<Vec<_>> = Field::ALL.iter().map(by_field).collect();
        let is_found = |field: &Field| !places[*field as usize].is_empty();
        if !required.iter().all(|group| group.iter().any(is_found)) {
            return Ok(None);
        }
        let missing = Field::ALL.iter().filter(|field| mapping.names(**field) && !is_found(field));
        let missing = missing.map(|field| field.name()).collect();
        match repeated {
            Some(name) => Err(format!("two columns are named {name:?}, so it is not clear which one counts")),
            None => Ok(Some(Self { places, missing })),
        }
    }

    /// The columns of the duration and of the price.
    pub fn numbers(&self) -> [Option<usize>; 2] {
        [Field::DurationMs, Field::Price].map(|field| self.places[field as usize].first().map(|(at, _)| *at))
    }

    pub(super) fn get<'a>(&self, field: Field, cell: impl Fn(usize) -> Option<&'a str>) -> Option<Value<'a>> {
        self.places[field as usize].iter().find_map(|(at, steps)| match unquoted(cell(*at)?) {
            "NULL" | "\\N" | "0000-00-00" | "0000-00-00 00:00:00" => None,
            text if steps.is_empty() => Value::new(Shape::Cell, text),
            text => descend_text(text, steps),
        })
    }
}
