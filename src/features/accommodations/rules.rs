//! What counts in a ranking and what is listed.

use std::collections::HashMap;

use chrono::{Datelike, NaiveDate};
use indexmap::IndexMap;
use serde::Serialize;
use utoipa::ToSchema;

use crate::calendar::{Calendar, Moment, monday_of};

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, ToSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Period {
    Daily,
    Weekly,
}

/// A week and its days expire together.
pub fn expiry(calendar: &Calendar, monday: NaiveDate, retention_days: u32) -> Moment {
    calendar.start_of(monday, 7 + retention_days)
}

/// All that a batch says of one reservation.
#[derive(Default)]
pub struct Reservation {
    /// Its Monday, and its weekday from 1 to 7 followed by the accommodation's id. Of creations that
    /// disagree the least counts, so that their order does not matter.
    pub made: Option<(NaiveDate, String)>,
    pub cancelled: bool,
}

#[derive(Default)]
pub struct Batch(pub IndexMap<String, Reservation, foldhash::fast::RandomState>);

impl Batch {
    pub fn create(&mut self, id: String, day: NaiveDate, accommodation: &str, cancelled: bool) {
        let mut place = String::with_capacity(1 + accommodation.len());
        place.push(char::from(b'0' + day.weekday().number_from_monday() as u8));
        place.push_str(accommodation);
        let (reservation, made) = (self.0.entry(id).or_default(), (monday_of(day), place));
        reservation.cancelled |= cancelled;
        if reservation.made.as_ref().is_none_or(|known| made < *known) {
            reservation.made = Some(made);
        }
    }

    pub fn cancel(&mut self, id: String) {
        self.0.entry(id).or_default().cancelled = true;
    }
}

#[derive(Clone, Default, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Details {
    /// Null for an accommodation that the database lacks.
    pub name: Option<String>,
    pub image_url: Option<String>,
    #[schema(value_type = Option<f64>)]
    pub price: Option<serde_json::Number>,
    pub address: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Item {
    pub rank: usize,
    pub accommodation_id: String,
    /// Distinct reservations that are not cancelled; null in a fallback answer.
    pub score: Option<u64>,
    #[serde(flatten)]
    pub details: Details,
}

/// By id, for those that were looked up; `None` for one that is not to be listed.
pub type Listable = HashMap<String, Option<Details>>;

/// The first `limit` listable candidates, and how many were passed over on the way.
pub fn list(candidates: &[(String, u64)], listable: &Listable, limit: usize) -> (Vec<Item>, usize) {
    let (mut items, mut skipped) = (Vec::new(), 0);
    for (id, score) in candidates {
        match listable.get(id) {
            _ if items.len() == limit => break,
            Some(Some(details)) => {
                let (rank, details) = (items.len() + 1, details.clone());
                items.push(Item { rank, accommodation_id: id.clone(), score: Some(*score), details });
            }
            _ => skipped += 1,
        }
    }
    (items, skipped)
}
