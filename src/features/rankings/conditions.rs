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

impl Condition {
    #[inline]
    fn is_met(&self, record: Fields<'_>) -> Result<bool, String> {
        match record.optional(self.field, |value| self.tests.pass(value))? {
            Some(passes) => Ok(passes),
            None if record.is_unchanged(self.field) => {
                self.tests.pass_unseen_value().map_err(|cause| record.error(self.field, cause))
            }
            None => Ok(self.tests.pass_without_value()),
        }
    }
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
        match condition.is_met(record) {
            Ok(true) => {}
            Ok(false) => return Ok(Some(condition)),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    match first_error {
        Some(error) => Err(error),
        None => Ok(None),
    }
}
