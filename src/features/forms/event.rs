//! `form.changed`, `application.submitted` and `application.withdrawn`

use chrono::{DateTime, Datelike, Utc};
use serde::Serialize;

use crate::calendar::Moment;
use crate::decode::{EventType, Fields, Id, Inspected, Schema, Value, fields};

const FORM_CHANGED: &str = "form.changed";
const SUBMITTED: &str = "application.submitted";
const WITHDRAWN: &str = "application.withdrawn";

fields! {
    FormId "formId", OccurredAt "occurredAt", Title "title", OpensAt "opensAt", ClosesAt "closesAt",
    ApplicationId "applicationId", SubmittedAt "submittedAt", Gender "gender", Faculty "faculty",
    AdmissionYear "admissionYear", StudentNumber "studentNumber", WithdrawnAt "withdrawnAt",
}

/// In external mode the events only say which form has changed.
pub fn schema(is_managed: bool) -> Schema {
    if !is_managed {
        let types = [FORM_CHANGED, SUBMITTED, WITHDRAWN].map(|name| EventType { name, required: &[&["formId"]] });
        return Schema::of_events(Field::specs(), types.into(), |event| {
            Ok(Inspected::new(event.type_name(), None, serde_json::json!({ "formId": changed_form(event)? })))
        });
    }
    let types = vec![
        EventType { name: FORM_CHANGED, required: &[&["formId"], &["occurredAt"]] },
        EventType { name: SUBMITTED, required: &[&["formId"], &["applicationId"], &["submittedAt", "occurredAt"]] },
        EventType { name: WITHDRAWN, required: &[&["formId"], &["applicationId"], &["withdrawnAt", "occurredAt"]] },
    ];
    Schema::of_events(Field::specs(), types, |fields| {
        let event = Event::read(fields)?;
        let (time, key) = match &event {
            Event::Form(form) => (form.occurred_at, None),
            // The key keeps a submission and its correction in one partition, and so in order.
            Event::Submission(submission) => (submission.submitted_at, Some(submission.application_id.as_str().into())),
            Event::Withdrawal { withdrawn_at, .. } => (*withdrawn_at, None),
        };
        Ok(Inspected { key, ..Inspected::new(fields.type_name(), Some(time), event) })
    })
}

pub fn changed_form(event: Fields<'_>) -> Result<String, String> {
    event.id(Field::FormId).map(Id::into_string)
}

#[derive(Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
pub enum Event<'a> {
    Form(Form<'a>),
    Submission(Submission<'a>),
    Withdrawal { form_id: Id<'a>, application_id: Id<'a>, withdrawn_at: Moment },
}

/// Its JSON is what a stored digest is of, so the fields keep their order.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Form<'a> {
    pub form_id: Id<'a>,
    pub occurred_at: Moment,
    pub title: Option<&'a str>,
    pub opens_at: Option<Moment>,
    pub closes_at: Option<Moment>,
}

/// The student number ends here: only the year that it holds goes on.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Submission<'a> {
    pub form_id: Id<'a>,
    pub application_id: Id<'a>,
    pub submitted_at: Moment,
    pub gender: Option<&'a str>,
    pub faculty: Option<&'a str>,
    pub admission_year: Option<i64>,
    pub withdrawn_at: Option<Moment>,
}

impl<'a> Event<'a> {
    pub fn read(event: Fields<'a>) -> Result<Self, String> {
        let form_id = event.id(Field::FormId)?;
        Ok(match event.type_name() {
            FORM_CHANGED => Self::Form(Form {
                form_id,
                occurred_at: event.event_time(&[Field::OccurredAt])?,
                title: event.text(Field::Title, 2048)?,
                opens_at: event.planned_time(Field::OpensAt)?,
                closes_at: event.planned_time(Field::ClosesAt)?,
            }),
            SUBMITTED => {
                let application_id = event.id(Field::ApplicationId)?;
                let submitted_at = event.event_time(&[Field::SubmittedAt, Field::OccurredAt])?;
                Self::Submission(Submission {
                    form_id,
                    application_id,
                    submitted_at,
                    admission_year: admission_year(event, submitted_at)?,
                    gender: event.text(Field::Gender, 256)?,
                    faculty: event.text(Field::Faculty, 1024)?,
                    withdrawn_at: event.time(Field::WithdrawnAt)?,
                })
            }
            _ => Self::Withdrawal {
                form_id,
                application_id: event.id(Field::ApplicationId)?,
                withdrawn_at: event.event_time(&[Field::WithdrawnAt, Field::OccurredAt])?,
            },
        })
    }
}

fn admission_year(event: Fields<'_>, submitted_at: Moment) -> Result<Option<i64>, String> {
    if let Some(stated) = event.optional(Field::AdmissionYear, Value::integer)?.filter(|year| *year != 0) {
        return Ok(Some(stated));
    }
    let Some(number) = event.optional(Field::StudentNumber, Value::id)? else { return Ok(None) };
    let latest = i64::from(DateTime::<Utc>::from(submitted_at).with_timezone(&event.rules.home_zone).year()) + 1;
    let digits = number.as_str().replace('-', "");
    Ok(match digits.len() {
        _ if !digits.bytes().all(|b| b.is_ascii_digit()) => None,
        6 => digits[..2].parse().ok().map(|year: i64| if 2000 + year > latest { 1900 + year } else { 2000 + year }),
        8..=10 => digits[..4].parse().ok(),
        _ => None,
    })
}
