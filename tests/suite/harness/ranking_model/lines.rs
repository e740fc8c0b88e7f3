//! Reads sources and tests conditions.

use super::Place;
use crate::harness::Value;

/// The number 1, as `billionths` gives it.
pub const ONE: i128 = 1_000_000_000;

/// A record, and the element of its array if the ranking has `lines`.
#[derive(Clone, Copy)]
pub struct Line<'a> {
    pub record: &'a Value,
    pub element: Option<&'a Value>,
    pub place: Place,
}

impl<'a> Line<'a> {
    pub fn whole(position: usize, record: &'a Value) -> Self {
        Self { record, element: None, place: Place { record: position, element: 0 } }
    }

    pub fn elements(self, pointer: &str) -> Vec<Self> {
        let elements = self.record.pointer(pointer).and_then(Value::as_array).into_iter().flatten();
        let mut lines = Vec::new();
        for (position, element) in elements.enumerate() {
            lines.push(Self { element: Some(element), place: Place { element: position, ..self.place }, ..self });
        }
        lines
    }

    pub fn values(self, source: &str) -> Vec<String> {
        let found = match source.strip_prefix("line:") {
            Some(pointer) => self.element.and_then(|element| element.pointer(pointer)),
            None => self.record.pointer(source),
        };
        found.map(texts).unwrap_or_default()
    }

    pub fn meets(self, conditions: &Value) -> bool {
        conditions.as_object().unwrap().iter().all(|(source, condition)| holds(condition, &self.values(source)))
    }
}

fn holds(condition: &Value, found: &[String]) -> bool {
    let Some(tests) = condition.as_object() else {
        return matches_any(condition, found);
    };
    if tests.get("not").is_some_and(|unwanted| matches_any(unwanted, found)) {
        return false;
    }
    if tests.get("exists").is_some_and(|exists| *exists == found.is_empty()) {
        return false;
    }

    let bounds = Vec::from_iter(tests.iter().filter(|(test, _)| *test != "not" && *test != "exists"));
    let is_within_bounds = |number: &String| bounds.iter().all(|(test, bound)| compares(number, test, bound));
    bounds.is_empty() || found.iter().any(is_within_bounds)
}

fn matches_any(wanted: &Value, found: &[String]) -> bool {
    let wanted = texts(wanted);
    found.iter().any(|found| wanted.iter().any(|value| value.eq_ignore_ascii_case(found)))
}

fn compares(number: &str, test: &str, bound: &Value) -> bool {
    let ordering = billionths(number).cmp(&billionths(&text(bound)));
    match test {
        "gt" => ordering.is_gt(),
        "gte" => ordering.is_ge(),
        "lt" => ordering.is_lt(),
        "lte" => ordering.is_le(),
        _ => panic!("the model does not know the test {test}"),
    }
}

/// Of a number with up to nine decimals and no exponent.
pub fn billionths(number: &str) -> i128 {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    format!("{whole}{fraction:0<9}").parse().unwrap()
}

/// Rounds half away from zero.
pub fn rounded_quotient(numerator: i128, denominator: i128) -> i64 {
    let magnitude = (2 * numerator.abs() + denominator) / (2 * denominator);
    (numerator.signum() * magnitude) as i64
}

pub fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// Of an array, or of a single value. Null is no value.
fn texts(value: &Value) -> Vec<String> {
    let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    values.iter().filter(|value| !value.is_null()).map(text).collect()
}
