//! The conditions of `where` and `retract`.

use std::borrow::Cow;
use std::collections::BTreeSet;

use unicode_normalization::UnicodeNormalization;

use crate::decode::{Cause, Fields, Value};

const IS_OBJECT: &str = "is an object, which cannot be compared. If it is a union in Avro's JSON encoding, such as \
    {\"string\": \"PAID\"}, add the wrapper's key to the source";

pub struct Condition {
    /// Its place in the schema.
    pub field: usize,
    pub source: String,
    /// Its source lies beside the elements of a mapping's `each`.
    pub is_outer: bool,
    accepted: BTreeSet<String>,
}

/// Without regard to letter case, outer spaces or Unicode form.
fn folded(text: &str) -> Cow<'_, str> {
    if text.is_ascii() {
        let text = text.trim();
        return if text.bytes().any(|byte| byte.is_ascii_lowercase()) {
            text.to_ascii_uppercase().into()
        } else {
            text.into()
        };
    }
    // Lower case first and upper case last, so that ẞ, ß and SS meet, and so do both forms of sigma.
    let normal: String = text.nfkc().collect();
    normal.trim().to_lowercase().to_uppercase().nfkc().collect()
}

impl Condition {
    pub fn new(field: usize, source: &str, is_outer: bool, accepted: &BTreeSet<String>) -> Self {
        let accepted = accepted.iter().map(|text| folded(text).into_owned()).collect();
        Self { field, source: source.into(), is_outer, accepted }
    }

    fn matches(&self, value: Value<'_>) -> Result<bool, Cause> {
        let mut matches = false;
        value.for_each_element(|element| {
            if element.is_object() {
                return Err(IS_OBJECT.into());
            }
            matches |= self.accepted.contains(folded(element.as_written()).as_ref());
            Ok(())
        })?;
        Ok(matches)
    }
}

/// A condition that the record fails. A value that cannot be compared rejects the record only if no other condition
/// settles the matter.
#[inline]
pub fn first_unmet<'c>(
    conditions: impl IntoIterator<Item = &'c Condition>,
    record: Fields<'_>,
) -> Result<Option<&'c Condition>, String> {
    let mut unreadable = None;
    for condition in conditions {
        match record.optional(condition.field, |value| condition.matches(value)) {
            Ok(Some(true)) => {}
            Ok(_) => return Ok(Some(condition)),
            Err(why) => unreadable = unreadable.or(Some(why)),
        }
    }
    unreadable.map_or(Ok(None), Err)
}
