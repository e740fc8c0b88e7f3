//! A line of `dead-letters --export`, which `send` reads back.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use chrono::{DateTime, FixedOffset, Utc};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::Origin;
use crate::calendar::Moment;
use crate::decode::{Metadata, TEXT_HEADER};

/// A key, or a header's value.
#[derive(Clone, Serialize, Deserialize)]
#[serde(untagged, expecting = "a text, or an object with base64")]
pub enum Bytes {
    Text(String),
    Binary {
        #[serde(with = "base64_text")]
        base64: Vec<u8>,
    },
}

impl Bytes {
    pub fn of(bytes: &[u8]) -> Self {
        match String::from_utf8(bytes.into()) {
            Ok(text) => Self::Text(text),
            Err(error) => Self::Binary { base64: error.into_bytes() },
        }
    }

    pub fn as_slice(&self) -> &[u8] {
        match self {
            Self::Text(text) => text.as_bytes(),
            Self::Binary { base64 } => base64,
        }
    }
}

mod base64_text {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    use super::{BASE64_STANDARD, Engine};

    pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}

#[derive(Serialize, Deserialize)]
pub struct ExportedHeader {
    pub name: String,
    pub value: Option<Bytes>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ExportedLetter {
    /// The id of the rejected record, by which its letters are resolved. This field marks a line as an export.
    pub dead_letter: String,
    /// An object or an array is the value's JSON, a string is its text, and null is a tombstone.
    pub value: Box<RawValue>,
    /// Stands in for `value` if the record's value is not text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value_base64: Option<String>,
    /// The dead-letter topic took only the start of the record.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub truncated: bool,
    #[serde(default)]
    pub errors: Vec<String>,
    pub projections: Vec<String>,
    pub topic: Option<String>,
    pub origin: Option<Origin>,
    pub timestamp: Option<DateTime<FixedOffset>>,
    pub key: Option<Bytes>,
    pub headers: Vec<ExportedHeader>,
}

impl ExportedLetter {
    const MARK: &str = "\"deadLetter\"";

    /// `None` if the line is a record of any other kind.
    pub fn parse(line: &[u8]) -> Option<Result<Self, String>> {
        if !Self::is_letter(line) {
            return None;
        }
        let wrong =
            |error: serde_json::Error| format!("the line is no longer as `dead-letters --export` wrote it: {error}");
        Some(serde_json::from_slice(line).map_err(wrong))
    }

    fn is_letter(line: &[u8]) -> bool {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Marks {
            dead_letter: Option<String>,
            projections: Option<Vec<String>>,
        }

        let mark = Self::MARK.as_bytes();
        if memchr::memmem::find(line, mark).is_none() {
            return false;
        }

        match serde_json::from_slice::<Marks>(line) {
            Ok(marks) => marks.dead_letter.is_some() && marks.projections.is_some(),
            Err(error) if error.is_data() => false,
            // An edit may have broken the JSON. An exported line has the mark right after its opening brace.
            Err(_) => line.get(1..).is_some_and(|rest| rest.starts_with(mark)),
        }
    }

    /// `None` for a tombstone.
    pub fn set_value(&mut self, value: Option<&[u8]>) {
        let Some(bytes) = value else { return };
        let Ok(text) = std::str::from_utf8(bytes) else {
            self.value_base64 = Some(BASE64_STANDARD.encode(bytes));
            return;
        };

        let is_structure = text.starts_with(['{', '[']) && serde_json::from_str::<&RawValue>(text).is_ok();
        // In JSON, a space can replace any line break.
        let json = if is_structure { text.replace(['\n', '\r'], " ") } else { serde_json::json!(text).to_string() };
        self.value = RawValue::from_string(json).unwrap_or_default();
    }

    /// `None` for a tombstone.
    pub fn value(&self) -> Result<Option<Vec<u8>>, String> {
        match (self.value.get(), &self.value_base64) {
            ("null", None) => Ok(None),
            ("null", Some(encoded)) => match BASE64_STANDARD.decode(encoded) {
                Ok(bytes) => Ok(Some(bytes)),
                Err(_) => Err("valueBase64: is not base64".into()),
            },
            (_, Some(_)) => Err("value: is given beside valueBase64; remove one of them".into()),
            (json, None) => {
                let text = serde_json::from_str::<String>(json).unwrap_or_else(|_| json.to_owned());
                Ok(Some(text.into_bytes()))
            }
        }
    }
}

impl Metadata for ExportedLetter {
    fn header(&self, name: &str) -> Option<&[u8]> {
        if name == TEXT_HEADER {
            let is_text = self.value_base64.is_none();
            return if is_text { Some(b"true".as_slice()) } else { None };
        }

        let header = self.headers.iter().rfind(|header| header.name == name)?;
        header.value.as_ref().map(Bytes::as_slice)
    }

    fn record_key(&self) -> Option<&[u8]> {
        self.key.as_ref().map(Bytes::as_slice)
    }

    fn record_time(&self) -> Option<Moment> {
        self.timestamp.map(|time| time.with_timezone(&Utc).into())
    }
}
