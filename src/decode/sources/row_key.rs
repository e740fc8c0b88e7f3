//! A Kafka record's key as the key of a table's row.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::de::IgnoredAny;

use crate::config::Envelope;
use crate::decode::envelopes;
use crate::decode::envelopes::Zoneless;
use crate::decode::values::value::{Shape, Value};

pub enum RowKey<'a> {
    Absent,
    /// With the cause.
    Unreadable(&'a str),
    Single(Value<'a>),
    /// The names of its fields.
    Fields(Vec<String>),
}

impl<'a> RowKey<'a> {
    pub(in crate::decode) fn of(value: Option<Value<'a>>) -> Self {
        let Some(value) = value else { return Self::Absent };
        match value.shape {
            Shape::Unreadable => Self::Unreadable(value.text),
            Shape::Object => {
                let fields: BTreeMap<String, IgnoredAny> = serde_json::from_str(value.text).unwrap_or_default();
                Self::Fields(fields.into_keys().collect())
            }
            _ if value.text.contains(char::is_control) => Self::Unreadable("is not text"),
            _ => Self::Single(value),
        }
    }
}

/// A key's text as JSON; `None` if the key is plain text.
pub fn as_json(envelope: Envelope, key: &str) -> Option<Cow<'_, str>> {
    let key = key.trim();
    if let Some(fields) = key.strip_prefix("Struct{").and_then(|rest| rest.strip_suffix('}')) {
        return Some(struct_as_json(fields).into());
    }
    if !key.starts_with(['{', '"']) || serde_json::from_str::<IgnoredAny>(key).is_err() {
        return None;
    }
    envelopes::outer(envelope, key, &Zoneless::Left).ok()
}

/// Kafka Connect's `StringConverter` writes a key as `Struct{id=1,line=2}`, and escapes nothing.
fn struct_as_json(text: &str) -> String {
    let mut fields: Vec<(&str, String)> = Vec::new();
    for piece in text.split(',') {
        match (piece.split_once('='), fields.last_mut()) {
            (Some((name, value)), _) => fields.push((name, value.into())),
            (None, Some((_, value))) => value.extend([",", piece]),
            (None, None) => {}
        }
    }
    serde_json::to_string(&BTreeMap::from_iter(fields)).unwrap_or_default()
}
