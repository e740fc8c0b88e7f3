//! The conditions of `where` and `retract`.

use std::borrow::Cow;
use std::collections::BTreeSet;

use unicode_normalization::UnicodeNormalization;

use crate::decode::{Cause, Fields, Value};

const IS_OBJECT: &str = "is an object, which cannot be compared. If it is a union in Avro's JSON encoding, such as \
    {\"string\": \"PAID\"}, add the wrapper's key to the source";

pub struct Condition {
    /// The index in the schema of the field that is tested.
    pub field: usize,
    pub source: String,
    /// The source lies outside the array that a mapping's `each` names.
    pub is_outer: bool,
    /// The accepted texts, each folded.
    accepted: BTreeSet<String>,
}

/// The form in which texts are compared, without regard to letter case, outer spaces or Unicode form.
fn folded(text: &str) -> Cow<'_, str> {
    if text.is_ascii() {
        let text = text.trim();
        let has_lowercase = text.bytes().any(|byte| byte.is_ascii_lowercase());
        return if has_lowercase { text.to_ascii_uppercase().into() } else { text.into() };
    }

    // Lower case comes first and upper case last, so that ẞ, ß and SS become equal, as do both forms of sigma.
    let normal: String = text.nfkc().collect();
    normal.trim().to_lowercase().to_uppercase().nfkc().collect()
}

impl Condition {
    pub fn new(field: usize, source: &str, is_outer: bool, accepted: &BTreeSet<String>) -> Self {
        let accepted = accepted.iter().map(|text| folded(text).into_owned()).collect();
        Self { field, source: source.into(), is_outer, accepted }
    }

    /// An array matches if any of its elements does.
    fn matches(&self, value: Value<'_>) -> Result<bool, Cause> {
        let mut has_match = false;
        value.for_each_element(|element| {
            if element.is_object() {
                return Err(IS_OBJECT.into());
            }
            has_match |= self.accepted.contains(folded(element.as_written()).as_ref());
            Ok(())
        })?;
        Ok(has_match)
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
        match record.optional(condition.field, |value| condition.matches(value)) {
            Ok(Some(true)) => {}
            Ok(Some(false) | None) => return Ok(Some(condition)),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    match first_error {
        Some(error) => Err(error),
        None => Ok(None),
    }
}
