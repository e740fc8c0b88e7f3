//! What is worked out once a row has been read: further spellings of "no value", constants and joins.

use super::source::Source;
use crate::decode::values::rows::Rows;
use crate::decode::values::value::Shape;

const MAX_JOINED_BYTES: usize = 8192;

enum Recipe {
    Constant(String),
    /// Slots, each after some text, and the text that ends it.
    Join(Vec<(String, usize)>, String),
    TypeOfDelete,
}

pub struct Derived {
    absent: Vec<String>,
    width: usize,
    /// A join's parts have lower slots than itself.
    recipes: Vec<(usize, Recipe)>,
}

impl Derived {
    pub fn new(sources: &[Source], absent: &[String]) -> Self {
        let slot_of = |(text, part): &(String, Source)| Some((text.clone(), sources.iter().position(|s| s == part)?));
        let recipe = |(slot, source): (usize, &Source)| match source {
            Source::Constant(text) => Some((slot, Recipe::Constant(text.clone()))),
            Source::Join(parts, end) => {
                Some((slot, Recipe::Join(parts.iter().filter_map(slot_of).collect(), end.clone())))
            }
            Source::EnvelopeType => Some((slot, Recipe::TypeOfDelete)),
            _ => None,
        };
        let absent = absent.iter().map(|text| text.trim().into()).collect();
        Self { absent, width: sources.len(), recipes: sources.iter().enumerate().filter_map(recipe).collect() }
    }

    #[inline]
    pub fn complete(&self, row: usize, rows: &mut Rows) {
        if self.absent.is_empty() && self.recipes.is_empty() {
            return;
        }
        rows.go_to(row);
        for slot in (0..self.width).filter(|_| !self.absent.is_empty()) {
            let written = rows.get(row, slot).map_or("", |value| value.as_written());
            if self.absent.iter().any(|spelling| spelling.eq_ignore_ascii_case(written)) {
                rows.set(slot, Shape::Text, "");
            }
        }
        for (slot, recipe) in &self.recipes {
            match recipe {
                Recipe::Constant(text) => rows.set(*slot, Shape::Text, text),
                Recipe::Join(parts, end) => match join(parts, end, row, rows) {
                    Some(Ok(text)) => rows.set(*slot, Shape::Text, &text),
                    Some(Err(why)) => rows.set(*slot, Shape::Unreadable, why),
                    None => {}
                },
                Recipe::TypeOfDelete if rows.info[row].is_delete(true) => rows.set(*slot, Shape::Text, "deleted"),
                Recipe::TypeOfDelete => {}
            }
        }
    }
}

fn join(parts: &[(String, usize)], end: &str, row: usize, rows: &Rows) -> Option<Result<String, &'static str>> {
    let mut joined = String::new();
    for (text, slot) in parts {
        let value = rows.get(row, *slot)?;
        let room = MAX_JOINED_BYTES.saturating_sub(joined.len());
        let Ok(part) = value.category(room) else { return Some(Err("joins what is no text, or over 8 KiB of it")) };
        joined.extend([text, part]);
    }
    Some(Ok(joined + end))
}
