//! The conditions of `where` and `retract`.

use super::value_tests::Tests;
use crate::decode::Fields;

pub struct Condition {
    /// The index in the schema of the field that is tested.
    pub field: usize,
    pub source: String,
    /// The source lies outside the array that a mapping's `each` names.
    pub is_outer: bool,
    pub tests: Tests,
}

/// The first condition that the record fails. A value that cannot be compared rejects the record only if the record
/// fails no other condition.
#[inline]
pub fn first_unmet<'c>(
    conditions: impl IntoIterator<Item = &'c Condition>,
    record: Fields<'_>,
) -> Result<Option<&'c Condition>, String> {
    let mut first_error = None;
    for condition in conditions {
        match record.optional(condition.field, |value| condition.tests.pass(value)) {
            Ok(Some(true)) => {}
            Ok(None) if condition.tests.pass_without_value() => {}
            Ok(Some(false) | None) => return Ok(Some(condition)),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    match first_error {
        Some(error) => Err(error),
        None => Ok(None),
    }
}
