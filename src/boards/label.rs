//! An item's label as it is stored: day (2) | time (5) | text | NUL | origin.

use serde::{Deserialize, Serialize};

use super::entry::{put, take, take_array, time_bytes, time_of_bytes};
use crate::pipeline::Place;

/// Where a label came from.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct LabelOrigin {
    /// The digest of the `label` setting that was in force.
    pub source: Option<u32>,
    pub version: Option<i128>,
    pub place: Place,
}

pub struct StoredLabel<'a> {
    pub day: u16,
    /// Microseconds since the start of the day.
    pub time: i64,
    /// Empty if a record has cleared the label.
    pub text: &'a [u8],
    /// `None` until a label of format 2 has been migrated.
    pub origin: Option<LabelOrigin>,
}

impl<'a> StoredLabel<'a> {
    pub fn parse(mut bytes: &'a [u8]) -> Option<Self> {
        let day = u16::from_be_bytes(take_array(&mut bytes)?);
        let time = time_of_bytes(take_array(&mut bytes)?);

        let Some(end) = memchr::memchr(0, bytes) else {
            return Some(Self { day, time, text: bytes, origin: None });
        };
        let mut after_text = &bytes[end + 1..];
        let origin = take(&mut after_text)?;
        Some(Self { day, time, text: &bytes[..end], origin: Some(origin) })
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.day.to_be_bytes());
        out.extend_from_slice(&time_bytes(self.time));
        out.extend_from_slice(self.text);
        out.push(0);
        put(out, &self.origin.unwrap_or_default());
    }
}

/// Whether `offered` replaces `known`. Labels are compared by time, then by version, then by place in the log. A label
/// from another source is replaced at once.
pub fn replaces(offered: &[u8], known: &[u8]) -> bool {
    let Some(offered) = StoredLabel::parse(offered) else { return true };
    let Some(known) = StoredLabel::parse(known) else { return true };

    let offered_origin = offered.origin.unwrap_or_default();
    let known_origin = known.origin.unwrap_or_default();
    if offered_origin.source != known_origin.source {
        return true;
    }

    // A migrated label has lost its version, so the versions do not decide.
    let is_migrated = known_origin.place == Place::Unknown;
    let known_version = if is_migrated { offered_origin.version } else { known_origin.version };
    (offered.day, offered.time, offered_origin.version, offered_origin.place, offered.text)
        > (known.day, known.time, known_version, known_origin.place, known.text)
}

/// The text to serve under the `label` setting whose digest is `source`.
pub fn text_under(stored: &[u8], source: Option<u32>) -> Option<String> {
    let label = StoredLabel::parse(stored)?;
    let is_from_source = source.is_some() && label.origin.is_none_or(|origin| origin.source == source);
    if !is_from_source || label.text.is_empty() {
        return None;
    }
    Some(String::from_utf8_lossy(label.text).into_owned())
}
