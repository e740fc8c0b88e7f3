//! `request.timed`

use serde::Serialize;

use crate::calendar::Moment;
use crate::decode::{Cause, EventType, Fields, Inspected, Schema, Value, as_millis, fields};

fields! { Route "route", Path "path", Method "method", Status "status", DurationMs "durationMs" (Number), OccurredAt "occurredAt" }

pub fn schema() -> Schema {
    let timed = EventType { name: "request.timed", required: &[&["route", "path"], &["durationMs"], &["occurredAt"]] };
    Schema::of_events(Field::specs(), vec![timed], |event| {
        Timing::read(event).map(|timing| Inspected::new(event.type_name(), Some(timing.occurred_at), timing))
    })
}

/// Has a `route`, a `path` or both.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Timing<'a> {
    pub route: Option<&'a str>,
    pub path: Option<&'a str>,
    pub method: Option<&'a str>,
    pub status: Option<u16>,
    #[serde(rename = "durationMs", serialize_with = "as_millis")]
    pub micros: u64,
    pub occurred_at: Moment,
}

impl<'a> Timing<'a> {
    #[inline]
    pub fn read(event: Fields<'a>) -> Result<Self, String> {
        let route = event.optional(Field::Route, |value| value.word(2048))?;
        let path = event.optional(Field::Path, |value| value.word(32_768))?;
        if route.is_none() && path.is_none() {
            return Err("route: is missing, and so is path".into());
        }
        let status = |value: Value<'a>| {
            let status = u16::try_from(value.integer()?).ok().filter(|status| *status < 1000);
            status.ok_or(Cause::Borrowed("must be from 0 to 999"))
        };
        Ok(Self {
            route,
            path,
            method: event.optional(Field::Method, |value| value.word(64))?,
            status: event.optional(Field::Status, status)?,
            micros: event.required(Field::DurationMs, |value| value.micros(event.rules.duration_power))?,
            occurred_at: event.event_time(&[Field::OccurredAt])?,
        })
    }
}
