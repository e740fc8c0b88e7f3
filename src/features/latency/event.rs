//! `request.timed`

use serde::Serialize;

use crate::calendar::Moment;
use crate::config::{DurationUnit, Format, MappingSettings, OneOrMore};
use crate::decode::{Cause, EventType, Fields, Id, Inspected, NO_VALUE, Schema, Value, as_millis, declare_fields};

const TIMED: &str = "request.timed";
/// What a server logs for any value that it does not have.
pub const NO_PATH: &str = "-";
/// For a status that is a sentence, such as JMeter's "Non HTTP response code: …".
const NO_RESPONSE: i64 = 599;

declare_fields! {
    Route "route", Path "path", Method "method", Status "status", DurationMs "durationMs" (Measurement),
    OccurredAt "occurredAt" (EventTime), Service "service", Failed "failed", RequestId "requestId",
}

pub fn schema() -> Schema {
    let timed = EventType { name: TIMED, required: &[&["route", "path"], &["durationMs"], &["occurredAt"]] };
    Schema::of_events(Field::specs(), vec![timed], |event| {
        Timing::read(event).map(|timing| Inspected::new(event.type_name(), Some(timing.occurred_at), timing))
    })
}

/// Reads each of OpenTelemetry's server spans as a timing.
pub fn span_mapping() -> MappingSettings {
    let renamed = [("durationMs", "nanos"), ("occurredAt", "start"), ("requestId", "id")];
    MappingSettings {
        format: Format::Otlp,
        one_type: Some(TIMED.into()),
        duration_unit: DurationUnit::Ns,
        fields: renamed.map(|(field, member)| (field.into(), OneOrMore::One(member.into()))).into(),
        ..MappingSettings::default()
    }
}

/// Has a `route`, a `path` or both.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Timing<'a> {
    pub route: Option<&'a str>,
    pub path: Option<&'a str>,
    pub method: Option<&'a str>,
    pub status: Option<u16>,
    #[serde(rename = "durationMs", serialize_with = "as_millis")]
    pub micros: u64,
    pub occurred_at: Moment,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request_id: Option<Id<'a>>,
}

impl<'a> Timing<'a> {
    #[inline]
    pub fn read(event: Fields<'a>) -> Result<Self, String> {
        let word = |field: Field, max_bytes: usize| event.optional(field, |value| stated(value)?.word(max_bytes));
        let route = word(Field::Route, 2048)?;
        let mut path = word(Field::Path, 32_768)?;
        let mut method = word(Field::Method, 64)?;
        if let Some((verb, target)) = path.and_then(request_line) {
            method = method.or(Some(verb));
            path = Some(target);
        }
        if route.is_none() && path.is_none() {
            let dash = event.optional(Field::Path, |_| Ok(NO_PATH))?.or(event.optional(Field::Route, |_| Ok(NO_PATH))?);
            path = Some(dash.ok_or("route: is missing, and so is path")?);
        }
        Ok(Self {
            route,
            path,
            method,
            status: event.optional(Field::Status, status)?,
            micros: event.required(Field::DurationMs, |value| value.micros(event.rules.duration_power))?,
            occurred_at: event.event_time(&[Field::OccurredAt])?,
            service: event.optional(Field::Service, |value| stated(value)?.word(128))?,
            failed: event.optional(Field::Failed, |value| stated(value)?.boolean())?,
            request_id: event.optional(Field::RequestId, |value| stated(value)?.id())?,
        })
    }

    pub fn is_error(&self) -> bool {
        self.failed.unwrap_or(self.status.is_some_and(|status| status >= 500))
    }
}

#[inline]
fn stated(value: Value<'_>) -> Result<Value<'_>, Cause> {
    if value.as_written() == NO_PATH { Err(NO_VALUE) } else { Ok(value) }
}

/// The method and the target of `GET /rooms HTTP/1.1`.
#[inline]
fn request_line(text: &str) -> Option<(&str, &str)> {
    let length =
        text.bytes().take(20).position(|b| !b.is_ascii_uppercase() && b != b'-').filter(|length| *length > 2)?;
    let method = &text[..length];
    let rest = text[length..].strip_prefix(' ')?;
    match rest.rsplit_once(" HTTP/") {
        Some((target, version)) if version.len() <= 3 => Some((method, target.trim())),
        _ => rest.starts_with('/').then_some((method, rest)),
    }
}

#[inline]
fn status(value: Value<'_>) -> Result<u16, Cause> {
    let number = value.integer().or_else(|cause| {
        let Ok(text) = value.word(usize::MAX) else { return Err(cause) };
        // nginx lists the status of each upstream that it tried.
        let last = text.rsplit([',', ':']).next().unwrap_or_default().trim();
        let is_list = text.contains(' ') && text.bytes().all(|b| b.is_ascii_digit() || b", :-".contains(&b));
        match text.split_once(' ') {
            _ if is_list => last.parse().or(Err(if last == "-" { NO_VALUE } else { cause })),
            Some((first, _)) if first.starts_with(|c: char| c.is_ascii_digit()) => first.parse().or(Err(cause)),
            Some(_) => Ok(NO_RESPONSE),
            None => Err(cause),
        }
    })?;
    u16::try_from(number).ok().filter(|status| *status < 1000).ok_or("must be from 0 to 999".into())
}
