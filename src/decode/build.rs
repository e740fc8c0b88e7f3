//! Turns fields, wherever they come from, into a checked event.

use std::borrow::Cow;

use chrono::{DateTime, Datelike, Utc};
use chrono_tz::Tz;

use super::field::Field::{self, *};
use super::time::TimeRules;
use super::value::{Cause, Id, Value};
use super::{Accommodation, Event, Form, Kind, Reservation, Stream, Submission, Timing};
use crate::calendar::Moment;

#[derive(Clone)]
pub struct Rules {
    pub times: TimeRules,
    /// The power of ten that turns a duration into microseconds.
    pub duration_power: i32,
    /// The zone of the figures, which a mapping's `time_zone` does not change.
    pub home_zone: Tz,
    /// The database is the user's own, so its events only evict.
    pub external: bool,
}

pub struct Builder<'r, F> {
    pub rules: &'r Rules,
    pub now: Moment,
    pub get: F,
}

impl<'a, F: Fn(Field) -> Result<Option<Value<'a>>, Cause>> Builder<'_, F> {
    pub fn build(&self, kind: Kind) -> Result<Event<'a>, String> {
        if self.rules.external {
            match kind.stream() {
                Stream::Accommodations => {
                    return Ok(Event::AccommodationTouched { accommodation_id: self.id(AccommodationId)? });
                }
                Stream::Applications => return Ok(Event::FormTouched { form_id: self.id(FormId)? }),
                Stream::Ranking | Stream::Latency => {}
            }
        }
        Ok(match kind {
            Kind::ReservationCreated => Event::Reservation(Reservation {
                reservation_id: self.id(ReservationId)?,
                accommodation_id: self.id(AccommodationId)?,
                reserved_at: self.event_time(ReservedAt)?,
                cancelled_at: self.past(CancelledAt)?,
            }),
            Kind::ReservationCancelled => Event::Cancellation { reservation_id: self.id(ReservationId)? },
            Kind::AccommodationChanged => Event::Accommodation(Box::new(Accommodation {
                accommodation_id: self.id(AccommodationId)?.into_owned(),
                name: required(Name, self.text(Name, 2048)?)?,
                status: required(Status, self.optional(Status, |value| value.word(256))?)?.into_owned(),
                occurred_at: self.event_time(OccurredAt)?,
                created_at: self.past(CreatedAt)?,
                image_url: self.text(ImageUrl, 8192)?,
                price: self.optional(Price, Value::amount)?,
                address: self.text(Address, 4096)?,
            })),
            Kind::RequestTimed => Event::Timing(self.timing()?),
            Kind::FormChanged => Event::Form(Form {
                form_id: self.id(FormId)?.into_owned(),
                occurred_at: self.event_time(OccurredAt)?,
                title: self.text(Title, 2048)?,
                opens_at: self.time(OpensAt, Moment::LATEST, "is after the year 9999")?,
                closes_at: self.time(ClosesAt, Moment::LATEST, "is after the year 9999")?,
            }),
            Kind::ApplicationSubmitted => Event::Submission(Box::new(self.submission()?)),
            Kind::ApplicationWithdrawn => Event::Withdrawal {
                form_id: self.id(FormId)?,
                application_id: self.id(ApplicationId)?,
                withdrawn_at: self.event_time(WithdrawnAt)?,
            },
        })
    }

    fn timing(&self) -> Result<Timing<'a>, String> {
        let route = self.optional(Route, |value| value.word(2048))?;
        let path = self.optional(Path, |value| value.word(32_768))?;
        if route.is_none() && path.is_none() {
            return Err("route: is missing, and so is path".into());
        }
        let status = |value: Value<'a>| {
            let status = u16::try_from(value.integer()?).ok().filter(|status| *status < 1000);
            status.ok_or(Cause::Borrowed("must be from 0 to 999"))
        };
        Ok(Timing {
            route,
            path,
            method: self.optional(Method, |value| value.word(64))?,
            status: self.optional(Status, status)?,
            micros: required(DurationMs, self.optional(DurationMs, |value| value.micros(self.rules.duration_power))?)?,
            occurred_at: self.event_time(OccurredAt)?,
        })
    }

    fn submission(&self) -> Result<Submission, String> {
        let (form_id, application_id) = (self.id(FormId)?.into_owned(), self.id(ApplicationId)?.into_owned());
        let submitted_at = self.event_time(SubmittedAt)?;
        let year = DateTime::<Utc>::from(submitted_at).with_timezone(&self.rules.home_zone).year();
        let admission_year = match self.optional(AdmissionYear, Value::integer)? {
            None | Some(0) => self
                .optional(StudentNumber, |value| value.id().map(Id::into_string))?
                .and_then(|number| year_in_student_number(&number, i64::from(year) + 1)),
            stated => stated,
        };
        Ok(Submission {
            form_id,
            application_id,
            submitted_at,
            gender: self.text(Gender, 256)?,
            faculty: self.text(Faculty, 1024)?,
            admission_year,
            withdrawn_at: self.past(WithdrawnAt)?,
        })
    }

    #[inline(always)]
    fn optional<T>(&self, field: Field, read: impl FnOnce(Value<'a>) -> Result<T, Cause>) -> Result<Option<T>, String> {
        (self.get)(field)
            .and_then(|value| value.map(read).transpose())
            .map_err(|cause| format!("{}: {cause}", field.name()))
    }

    fn id(&self, field: Field) -> Result<Id<'a>, String> {
        required(field, self.optional(field, Value::id)?)
    }

    fn text(&self, field: Field, max_bytes: usize) -> Result<Option<String>, String> {
        self.optional(field, |value| value.text(max_bytes).map(Cow::into_owned))
    }

    fn time(&self, field: Field, latest: Moment, too_late: &'static str) -> Result<Option<Moment>, String> {
        self.optional(field, |value| match self.rules.times.read(&value)? {
            // East of Greenwich, the first hours of 2000 lie before the limit.
            moment if moment < Moment::EARLIEST && !matches!(value.text.get(..5), Some("2000-" | "2000/" | "2000.")) => {
                Err("is before the year 2000, or is a number but no epoch time; 20260826 needs time_format in a mapping, \
                    and a spreadsheet's date must be saved as a date".into())
            }
            moment if moment > latest => Err(too_late.into()),
            moment => Ok(moment.clamp(Moment::EARLIEST, Moment::LAST_WRITTEN)),
        })
    }

    fn past(&self, field: Field) -> Result<Option<Moment>, String> {
        self.time(field, Moment(self.now.0 + Moment::DAY), "is more than 24 hours in the future")
    }

    /// `occurredAt` stands in for an event's own time.
    fn event_time(&self, field: Field) -> Result<Moment, String> {
        match self.past(field)? {
            Some(moment) => Ok(moment),
            None => required(field, self.past(OccurredAt)?),
        }
    }
}

fn required<T>(field: Field, value: Option<T>) -> Result<T, String> {
    value.ok_or_else(|| format!("{}: is missing", field.name()))
}

fn year_in_student_number(number: &str, latest: i64) -> Option<i64> {
    let digits = number.replace('-', "");
    match digits.len() {
        _ if !digits.bytes().all(|b| b.is_ascii_digit()) => None,
        6 => digits[..2].parse().ok().map(|year: i64| if 2000 + year > latest { 1900 + year } else { 2000 + year }),
        8..=10 => digits[..4].parse().ok(),
        _ => None,
    }
}
