//! Finds an event's fields among a table's columns.

use super::field::Field;
use super::mapping::{Mapping, Source, descend_text};
use super::value::{Shape, Value};

/// By field: the columns that may hold it, each with the steps into the JSON in its cell.
pub struct Columns(Vec<Vec<(usize, Vec<String>)>>);

fn folded(name: &str) -> String {
    name.chars().filter(|c| !c.is_whitespace() && *c != '_').flat_map(char::to_lowercase).collect()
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
        let mut by_field = |field: &Field| match field {
            Field::Type if mapping.one_type.is_some() => Vec::new(),
            _ => mapping.sources(*field).iter().filter_map(&mut locate).collect(),
        };
        let columns = Self(Field::ALL.iter().map(&mut by_field).collect());
        if !required.iter().all(|group| group.iter().any(|field| !columns.0[*field as usize].is_empty())) {
            return Ok(None);
        }
        match repeated {
            Some(name) => Err(format!("two columns are named {name:?}, so it is not clear which one counts")),
            None => Ok(Some(columns)),
        }
    }

    pub(super) fn get<'a>(&self, field: Field, cell: impl Fn(usize) -> Option<&'a str>) -> Option<Value<'a>> {
        self.0[field as usize].iter().find_map(|(at, steps)| match cell(*at)?.trim() {
            "NULL" | "\\N" => None,
            text if steps.is_empty() => Value::new(Shape::Cell, text),
            text => descend_text(text, steps),
        })
    }
}
