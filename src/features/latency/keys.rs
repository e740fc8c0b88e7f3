//! The keys, without their prefix.

use chrono::NaiveDate;
use serde::{Deserialize, Serialize};

use crate::calendar::Period;

/// The service of a timing that names none, and of every timing that format 1 stored.
pub const NO_SERVICE: &str = "(none)";
/// Stands for the routes or the services past a limit.
pub const OTHER: &str = "(other)";

/// List of the steps that a wide batch has left to be written; see `writer.rs`.
pub const PENDING: &str = "pending";
/// The newer and the older set of ids, and a hash that says when the sets were last rotated; see `commit.lua`.
pub const IDS: [&str; 3] = ["ids:new", "ids:old", "ids:turned"];

/// A list of chunks. The list's figures are the sum of its chunks.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum List {
    /// A service's day, by route.
    Routes,
    /// A service's day, by five minutes.
    Slots,
    /// This hour of a service, by route and five minutes.
    Detail(u8),
    /// The day of all services, by objective and five minutes.
    Objectives,
}

impl List {
    pub fn period(self, day: NaiveDate) -> Period {
        match self {
            Self::Detail(hour) => Period::hour(day, hour),
            Self::Routes | Self::Slots | Self::Objectives => Period::day(day),
        }
    }

    pub fn name(self, day: NaiveDate, service: &str) -> String {
        match self {
            Self::Routes => format!("routes:{day}:{service}"),
            Self::Slots => format!("slots:{day}:{service}"),
            Self::Detail(hour) => format!("detail:{day}T{hour:02}:{service}"),
            Self::Objectives => format!("objectives:{day}"),
        }
    }
}

/// Hash: each service's number of timings.
pub fn services(day: NaiveDate) -> String {
    format!("services:{day}")
}

/// List of the day's latest durations, in milliseconds. This key is a published interface.
pub fn samples(day: NaiveDate) -> String {
    format!("api:response-time:{day}")
}

/// Exists if some of the day's timings come from format 1, which had no detail.
pub fn lacks_detail(day: NaiveDate) -> String {
    format!("lacks-detail:{day}")
}

/// The day's list of format 1, until it is migrated.
pub fn format_1(day: NaiveDate) -> String {
    format!("histograms:{day}")
}
