//! CloudEvents, Kafka Connect and Debezium: taking a record out of them, and knowing them unasked.

pub mod connect;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Once;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::de::IgnoredAny;
use serde_json::Value as Json;
use serde_json::value::RawValue;

use super::input::{MAX_RECORD_BYTES, Metadata, not_json};
use super::values::rows::Content;
use crate::config::Envelope;

#[derive(Default)]
pub struct Opened<'a> {
    /// The JSON in which sources are looked up.
    pub body: Cow<'a, str>,
    pub type_name: Option<String>,
    /// As JSON.
    pub time: Option<String>,
    /// A Debezium delete, whose type no mapping overrides.
    pub deleted: bool,
    /// A CloudEvent whose attributes are headers.
    pub is_binary: bool,
    pub content: Content,
}

impl Opened<'_> {
    pub fn tombstone(envelope: Envelope) -> Self {
        Self { content: Content::Tombstone, deleted: envelope.is_change_data(), ..Self::default() }
    }
}

/// An object's members as they were written, so that numbers keep every digit. Any other value has none.
struct Members<'a>(BTreeMap<String, &'a RawValue>);

impl<'a> Members<'a> {
    fn parse(json: &'a str) -> Result<Self, String> {
        match json.trim_ascii_start().starts_with('{') {
            true => serde_json::from_str(json).map(Self),
            false => serde_json::from_str(json).map(|IgnoredAny| Self(BTreeMap::new())),
        }
        .map_err(not_json)
    }

    fn json(&self, name: &str) -> Option<&'a str> {
        self.0.get(name).map(|value| value.get()).filter(|json| *json != "null")
    }

    fn text(&self, name: &str) -> Option<String> {
        serde_json::from_str(self.json(name)?).ok()
    }

    fn is_connect(&self) -> bool {
        self.0.keys().eq(["payload", "schema"])
    }
}

/// What becomes of Debezium's timestamps that have no zone, which it writes as if they were UTC.
pub enum Zoneless {
    /// The mapping has a `time_zone`.
    WallClock,
    /// Warned of once.
    Utc(Once),
    /// `epoch_is_local` sees to them.
    Left,
}

impl Zoneless {
    pub fn warn_if_utc(&self) {
        let Self::Utc(warning) = self else { return };
        warning.call_once(|| {
            tracing::warn!(
                "a Debezium timestamp has no zone, and is read as UTC; set time_zone in the mapping to that of the \
                database's clock, even if it is \"UTC\""
            );
        });
    }
}

/// The record without the `schema` and `payload` that Connect's JSON converter wraps it in.
#[inline]
pub fn outer<'a>(envelope: Envelope, text: &'a str, zoneless: &Zoneless) -> Result<Cow<'a, str>, String> {
    if !envelope.is_from_connect() {
        return Ok(text.into());
    }
    let members = Members::parse(text)?;
    if !members.is_connect() {
        return Ok(text.into());
    }
    let schema = members.json("schema").unwrap_or_default();
    let payload = members.json("payload").unwrap_or("null");
    if matches!(zoneless, Zoneless::Utc(warning) if !warning.is_completed()) && connect::has_zoneless_times(schema) {
        zoneless.warn_if_utc();
    }
    let wall_clocks = matches!(zoneless, Zoneless::WallClock) && connect::has_zoneless_times(schema);
    if !wall_clocks && !connect::has_decimals_or_dates(schema) {
        return Ok(payload.into());
    }
    let mut payload: Json = serde_json::from_str(payload).map_err(not_json)?;
    connect::apply_schema(&serde_json::from_str(schema).map_err(not_json)?, &mut payload, wall_clocks);
    Ok(payload.to_string().into())
}

/// A CloudEvent in binary mode may have no data, and so no value.
pub fn is_event_without_data(envelope: Envelope, metadata: &dyn Metadata) -> bool {
    envelope == Envelope::CloudEvents && metadata.header("ce_type").is_some()
}

/// Takes what [`outer`] gives. `None`: the record says nothing of any row.
#[inline]
pub fn open<'a>(envelope: Envelope, json: &'a str, metadata: &dyn Metadata) -> Result<Option<Opened<'a>>, String> {
    match envelope {
        _ if envelope.is_from_connect() && json.trim_ascii() == "null" => Ok(Some(Opened::tombstone(envelope))),
        Envelope::None | Envelope::Connect | Envelope::Upsert => {
            Ok(Some(Opened { body: json.into(), ..Opened::default() }))
        }
        Envelope::CloudEvents => cloud_event(json, metadata).map(Some),
        Envelope::Debezium => debezium(&Members::parse(json)?),
    }
}

fn cloud_event<'a>(json: &'a str, metadata: &dyn Metadata) -> Result<Opened<'a>, String> {
    let header = |name: &str| metadata.header(name).map(|value| String::from_utf8_lossy(value).into_owned());
    let structured = header("content-type").is_some_and(|kind| kind.starts_with("application/cloudevents"));
    if let Some(type_name) = header("ce_type").filter(|_| !structured) {
        let time = header("ce_time").map(|time| Json::String(time).to_string());
        return Ok(Opened {
            body: json.into(),
            type_name: Some(type_name),
            time,
            is_binary: true,
            ..Opened::default()
        });
    }
    let event = Members::parse(json)?;
    if !event.0.contains_key("specversion") {
        return Err("the record is not a CloudEvent: it has neither specversion nor a ce_type header".into());
    }
    let body = match event.text("data_base64") {
        Some(encoded) => (BASE64_STANDARD.decode(encoded).ok())
            .and_then(|bytes| String::from_utf8(bytes).ok())
            .filter(|text| serde_json::from_str::<IgnoredAny>(text).is_ok())
            .ok_or("data_base64: is not JSON in base64")?
            .into(),
        None => event.json("data").unwrap_or("{}").into(),
    };
    Ok(Opened { body, type_name: event.text("type"), time: event.json("time").map(Into::into), ..Opened::default() })
}

fn debezium<'a>(change: &Members<'a>) -> Result<Option<Opened<'a>>, String> {
    let deleted = match change.text("op").as_deref() {
        Some("c" | "r" | "u") => false,
        Some("d") => true,
        Some("t") => return Ok(Some(Opened { content: Content::Truncation, ..Opened::default() })),
        // A logical decoding message.
        Some("m") => return Ok(None),
        Some(_) => return Err("op: is none of Debezium's c, r, u, d, t and m".into()),
        None => {
            return Err("op: is missing, so this is no Debezium change event; \
                flattened records need envelope = \"upsert\", and outbox records envelope = \"connect\""
                .into());
        }
    };
    let body = match deleted {
        // MongoDB's has only its key.
        true => change.json("before").unwrap_or("{}"),
        false => change.json("after").ok_or("after: is missing from the Debezium change event")?,
    };
    Ok(Some(Opened { body: body.into(), deleted, ..Opened::default() }))
}

/// What a record that could not be read seems to be, and the mend.
pub fn recognise(value: &[u8], metadata: &dyn Metadata, mapped_as: Envelope) -> Option<String> {
    if mapped_as != Envelope::None || value.len() > MAX_RECORD_BYTES {
        return None;
    }
    let json: Json = serde_json::from_slice(value).ok()?;
    let is_change = |json: &Json| json["op"].is_string() && (json.get("after").or(json.get("before"))).is_some();
    let (what, envelope) = if json.get("specversion").is_some() || metadata.header("ce_type").is_some() {
        ("a CloudEvent", "cloudevents")
    } else if is_change(&json) || is_change(&json["payload"]) {
        ("a Debezium change event", "debezium")
    } else if json.as_object().is_some_and(|keys| keys.keys().eq(["payload", "schema"])) {
        ("a Kafka Connect envelope", "connect")
    } else {
        return None;
    };
    Some(format!("the record looks like {what}; give it a mapping with envelope = \"{envelope}\""))
}
