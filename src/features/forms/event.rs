//! `form.changed`, and `application.submitted`, `.withdrawn` and `.erased`

use chrono::{DateTime, Datelike, Utc};
use serde::Serialize;
use serde_json::Value as Json;

use super::questions::{Answer, Answers, MAX_QUESTIONS, Question, key_of};
use super::settings::Visibility;
use crate::calendar::Moment;
use crate::decode::{EventType, Fields, Id, Inspected, NO_VALUE, Schema, Value, declare_fields};

const FORM_CHANGED: &str = "form.changed";
const SUBMITTED: &str = "application.submitted";
const WITHDRAWN: &str = "application.withdrawn";
const ERASED: &str = "application.erased";

declare_fields! {
    FormId "formId", OccurredAt "occurredAt" (EventTime), Title "title", OpensAt "opensAt", ClosesAt "closesAt",
    ApplicationId "applicationId", SubmittedAt "submittedAt", Gender "gender", Faculty "faculty",
    AdmissionYear "admissionYear", StudentNumber "studentNumber", WithdrawnAt "withdrawnAt",
    Questions "questions", StatisticsVisibility "statisticsVisibility", Answers "answers" (Members),
}

/// In external mode the events only say which form has changed.
pub fn schema(is_managed: bool) -> Schema {
    if !is_managed {
        let types =
            [FORM_CHANGED, SUBMITTED, WITHDRAWN, ERASED].map(|name| EventType { name, required: &[&["formId"]] });
        return Schema::of_events(Field::specs(), types.into(), |event| {
            Ok(Inspected::new(event.type_name(), None, serde_json::json!({ "formId": changed_form(event)? })))
        });
    }
    let types = vec![
        EventType { name: FORM_CHANGED, required: &[&["formId"], &["occurredAt"]] },
        EventType { name: SUBMITTED, required: &[&["formId"], &["applicationId"], &["submittedAt", "occurredAt"]] },
        EventType { name: WITHDRAWN, required: &[&["formId"], &["applicationId"], &["withdrawnAt", "occurredAt"]] },
        EventType { name: ERASED, required: &[&["formId"], &["applicationId"]] },
    ];
    let mut schema = Schema::of_events(Field::specs(), types, |fields| {
        let event = Event::read(fields)?;
        let (time, key) = match &event {
            Event::Form(form) => (Some(form.occurred_at), None),
            // The key keeps a submission and its correction in one partition, and so in order.
            Event::Submission(submission) => {
                (Some(submission.submitted_at), Some(submission.application_id.as_str().into()))
            }
            Event::Withdrawal { withdrawn_at, .. } => (Some(*withdrawn_at), None),
            Event::Erasure { .. } => (None, None),
        };
        Ok(Inspected { key, ..Inspected::new(fields.type_name(), time, event) })
    });
    schema.structure.salvage = Some(|event| MadePrivate::read(event).map(MadePrivate::json));
    schema
}

/// What is left of a `form.changed` that says `private`, and is rejected for another field.
pub struct MadePrivate<'a> {
    pub form_id: Id<'a>,
    pub at: Moment,
}

impl<'a> MadePrivate<'a> {
    pub fn read(event: Fields<'a>) -> Option<Self> {
        if event.type_name() != FORM_CHANGED || visibility(event) != Some(Visibility::Private) {
            return None;
        }
        let at = event.event_time(&[Field::OccurredAt]).ok().or(event.sent_at()).unwrap_or(event.now);
        Some(Self { form_id: event.id(Field::FormId).ok()?, at })
    }

    /// Its `questions` are malformed on purpose. An event that is accepted would replace the form's title and questions.
    fn json(self) -> String {
        let event = serde_json::json!({
            "type": FORM_CHANGED,
            "formId": self.form_id,
            "occurredAt": self.at,
            "statisticsVisibility": Visibility::Private,
            "questions": "left out, since `tallyd send` rejected the rest of this event",
        });
        event.to_string()
    }
}

fn visibility(event: Fields<'_>) -> Option<Visibility> {
    event.optional(Field::StatisticsVisibility, |value| Ok(Visibility::of(value))).unwrap_or(Some(Visibility::Private))
}

/// In external mode: the form of an erasure.
pub fn erased_from(event: Fields<'_>) -> Option<String> {
    changed_form(event).ok().filter(|_| event.type_name() == ERASED)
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
    Erasure { form_id: Id<'a>, application_id: Id<'a> },
}

/// Its JSON is what a stored digest is of, so the fields keep their order, and a new one is left out while unset.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Form<'a> {
    pub form_id: Id<'a>,
    pub occurred_at: Moment,
    pub title: Option<&'a str>,
    pub opens_at: Option<Moment>,
    pub closes_at: Option<Moment>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub questions: Option<Vec<Question>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub statistics_visibility: Option<Visibility>,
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
    #[serde(skip_serializing_if = "Answers::is_empty")]
    pub answers: Answers,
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
                questions: event.optional(Field::Questions, |value| Question::read_all(value.as_written()))?,
                statistics_visibility: visibility(event),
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
                    answers: answers(event)?,
                })
            }
            ERASED => Self::Erasure { form_id, application_id: event.id(Field::ApplicationId)? },
            _ => Self::Withdrawal {
                form_id,
                application_id: event.id(Field::ApplicationId)?,
                withdrawn_at: event.event_time(&[Field::WithdrawnAt, Field::OccurredAt])?,
            },
        })
    }
}

/// Those of the object `answers`, and over them those that a mapping names one by one.
fn answers(event: Fields<'_>) -> Result<Answers, String> {
    let object = |value: Value<'_>| match value.json() {
        Json::Object(all) if all.len() <= MAX_QUESTIONS => Ok(all),
        _ => Err(format!("must be a JSON object of at most {MAX_QUESTIONS} answers").into()),
    };
    let mut answers = Answers::new();
    for (key, json) in event.optional(Field::Answers, object)?.unwrap_or_default() {
        match key_of(&key).and_then(|key| Ok((key, Answer::read(&json)?))) {
            Ok((key, answer)) => drop(answers.insert(key, answer)),
            Err(cause) if cause == NO_VALUE => {}
            Err(cause) => return Err(event.wrong(Field::Answers, format_args!("one {cause}"))),
        }
    }
    for (key, field) in event.members(Field::Answers) {
        let read = |value: Value<'_>| Ok((key_of(key)?, Answer::read(&value.json())?));
        answers.extend(event.optional(field, read)?);
    }
    Ok(answers)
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
