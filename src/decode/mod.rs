//! The seven events, and how a record of any supported shape becomes one.

mod build;
mod decoder;
mod envelope;
mod field;
mod json;
mod mapping;
mod number;
mod row;
mod time;
mod value;

use std::borrow::Cow;

use serde::{Serialize, Serializer};

pub use decoder::{Decoded, Decoder, MAX_RECORD_BYTES, Metadata, NoMetadata};
pub use number::is_grouped;
pub use row::Columns;
pub use time::TimeRules;
pub use value::{Id, Value};

use crate::calendar::Moment;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    ReservationCreated,
    ReservationCancelled,
    AccommodationChanged,
    RequestTimed,
    FormChanged,
    ApplicationSubmitted,
    ApplicationWithdrawn,
}

impl Kind {
    pub const ALL: [Self; 7] = [
        Self::ReservationCreated,
        Self::ReservationCancelled,
        Self::AccommodationChanged,
        Self::RequestTimed,
        Self::FormChanged,
        Self::ApplicationSubmitted,
        Self::ApplicationWithdrawn,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::ReservationCreated => "reservation.created",
            Self::ReservationCancelled => "reservation.cancelled",
            Self::AccommodationChanged => "accommodation.changed",
            Self::RequestTimed => "request.timed",
            Self::FormChanged => "form.changed",
            Self::ApplicationSubmitted => "application.submitted",
            Self::ApplicationWithdrawn => "application.withdrawn",
        }
    }

    pub fn named(name: &str) -> Result<Self, String> {
        Self::ALL.into_iter().find(|kind| kind.name() == name).ok_or_else(|| {
            let shown: String = name.chars().take(64).collect();
            format!("{shown:?} is none of {}", Self::ALL.map(Self::name).join(", "))
        })
    }

    pub fn stream(self) -> Stream {
        match self {
            Self::ReservationCreated | Self::ReservationCancelled => Stream::Ranking,
            Self::AccommodationChanged => Stream::Accommodations,
            Self::RequestTimed => Stream::Latency,
            Self::FormChanged | Self::ApplicationSubmitted | Self::ApplicationWithdrawn => Stream::Applications,
        }
    }
}

/// The events that one projection takes. Its name ends that projection's consumer group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stream {
    Ranking,
    Latency,
    Accommodations,
    Applications,
}

impl Stream {
    pub const ALL: [Self; 4] = [Self::Ranking, Self::Latency, Self::Accommodations, Self::Applications];

    pub fn name(self) -> &'static str {
        match self {
            Self::Ranking => "ranking",
            Self::Latency => "latency",
            Self::Accommodations => "accommodations",
            Self::Applications => "applications",
        }
    }

    pub fn topics(self, config: &crate::config::Config) -> &[String] {
        match self {
            Self::Ranking => &config.ranking.topics,
            Self::Latency => &config.latency.topics,
            Self::Accommodations => &config.ranking.accommodation_topics,
            Self::Applications => &config.statistics.topics,
        }
    }
}

/// Why a record cannot be used. The message names the field and the cause, and quotes no value but
/// an unknown type.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Rejection {
    /// Known once the record's type has been read.
    pub kind: Option<Kind>,
    pub message: String,
}

impl From<String> for Rejection {
    fn from(message: String) -> Self {
        Self { kind: None, message }
    }
}

/// Serializes as the fields of the JSON event that it would be decoded from.
#[derive(Debug, PartialEq, Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
pub enum Event<'a> {
    Reservation(Reservation<'a>),
    Cancellation {
        reservation_id: Id<'a>,
    },
    Accommodation(Box<Accommodation>),
    Timing(Timing<'a>),
    Form(Form),
    Submission(Box<Submission>),
    Withdrawal {
        form_id: Id<'a>,
        application_id: Id<'a>,
        withdrawn_at: Moment,
    },
    /// All that external mode takes from an accommodation event.
    AccommodationTouched {
        accommodation_id: Id<'a>,
    },
    /// All that external mode takes from a form or application event.
    FormTouched {
        form_id: Id<'a>,
    },
}

impl Event<'_> {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Reservation(_) => Kind::ReservationCreated,
            Self::Cancellation { .. } => Kind::ReservationCancelled,
            Self::Accommodation(_) | Self::AccommodationTouched { .. } => Kind::AccommodationChanged,
            Self::Timing(_) => Kind::RequestTimed,
            Self::Form(_) | Self::FormTouched { .. } => Kind::FormChanged,
            Self::Submission(_) => Kind::ApplicationSubmitted,
            Self::Withdrawal { .. } => Kind::ApplicationWithdrawn,
        }
    }

    pub fn time(&self) -> Option<Moment> {
        match self {
            Self::Reservation(reservation) => Some(reservation.reserved_at),
            Self::Accommodation(accommodation) => Some(accommodation.occurred_at),
            Self::Timing(timing) => Some(timing.occurred_at),
            Self::Form(form) => Some(form.occurred_at),
            Self::Submission(submission) => Some(submission.submitted_at),
            Self::Withdrawal { withdrawn_at, .. } => Some(*withdrawn_at),
            Self::Cancellation { .. } | Self::AccommodationTouched { .. } | Self::FormTouched { .. } => None,
        }
    }

    /// The event in tallyd's own shape.
    pub fn to_json(&self) -> String {
        #[derive(Serialize)]
        struct Typed<'a> {
            r#type: &'static str,
            #[serde(flatten)]
            event: &'a Event<'a>,
        }
        serde_json::to_string(&Typed { r#type: self.kind().name(), event: self }).unwrap_or_default()
    }
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Reservation<'a> {
    pub reservation_id: Id<'a>,
    pub accommodation_id: Id<'a>,
    pub reserved_at: Moment,
    pub cancelled_at: Option<Moment>,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Accommodation {
    pub accommodation_id: Id<'static>,
    pub name: String,
    pub status: String,
    pub occurred_at: Moment,
    pub created_at: Option<Moment>,
    pub image_url: Option<String>,
    pub price: Option<serde_json::Number>,
    pub address: Option<String>,
}

/// Has a `route`, a `path` or both.
#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Timing<'a> {
    pub route: Option<Cow<'a, str>>,
    pub path: Option<Cow<'a, str>>,
    pub method: Option<Cow<'a, str>>,
    pub status: Option<u16>,
    #[serde(rename = "durationMs", serialize_with = "as_millis")]
    pub micros: u64,
    pub occurred_at: Moment,
}

fn as_millis<S: Serializer>(micros: &u64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(*micros as f64 / 1000.0)
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Form {
    pub form_id: Id<'static>,
    pub occurred_at: Moment,
    pub title: Option<String>,
    pub opens_at: Option<Moment>,
    pub closes_at: Option<Moment>,
}

/// The student number ends in the decoder: only the year that it holds goes on.
#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Submission {
    pub form_id: Id<'static>,
    pub application_id: Id<'static>,
    pub submitted_at: Moment,
    pub gender: Option<String>,
    pub faculty: Option<String>,
    pub admission_year: Option<i64>,
    pub withdrawn_at: Option<Moment>,
}

#[cfg(test)]
mod tests;
