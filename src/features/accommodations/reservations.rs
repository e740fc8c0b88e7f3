//! `reservation.created`, `reservation.changed` and `reservation.cancelled`, and what each means to the engine.

use serde::Serialize;

use crate::boards::{Action, Change, Contribution, Identity, Rules, TieRule, Version};
use crate::calendar::Moment;
use crate::decode::{EventType, Fields, Id, Inspected, Schema, declare_fields};

const CREATED: &str = "reservation.created";
const CHANGED: &str = "reservation.changed";
const CANCELLED: &str = "reservation.cancelled";

declare_fields! {
    ReservationId "reservationId", AccommodationId "accommodationId", ReservedAt "reservedAt",
    CancelledAt "cancelledAt", OccurredAt "occurredAt" (EventTime),
}

pub fn schema() -> Schema {
    let types = vec![
        EventType {
            name: CREATED,
            required: &[&["reservationId"], &["accommodationId"], &["reservedAt", "occurredAt"]],
        },
        EventType {
            name: CHANGED,
            required: &[&["reservationId"], &["accommodationId"], &["reservedAt"], &["occurredAt"]],
        },
        EventType { name: CANCELLED, required: &[&["reservationId"]] },
    ];
    Schema::of_events(Field::specs(), types, |event| {
        let reservation = Reservation::read(event)?;
        Ok(Inspected::new(event.type_name(), reservation.made.as_ref().map(|made| made.reserved_at), reservation))
    })
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Reservation<'a> {
    reservation_id: Id<'a>,
    /// `None` in a cancellation.
    #[serde(flatten)]
    made: Option<Made<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Made<'a> {
    accommodation_id: Id<'a>,
    reserved_at: Moment,
    cancelled_at: Option<Moment>,
    /// Of a change.
    #[serde(skip_serializing_if = "Option::is_none")]
    occurred_at: Option<Moment>,
}

impl<'a> Reservation<'a> {
    #[inline]
    fn read(event: Fields<'a>) -> Result<Self, String> {
        let reservation_id = event.id(Field::ReservationId)?;
        let is_change = event.type_name() == CHANGED;
        if event.type_name() == CANCELLED {
            return Ok(Self { reservation_id, made: None });
        }
        let made = Made {
            accommodation_id: event.id(Field::AccommodationId)?,
            reserved_at: event.event_time(&[Field::ReservedAt, Field::OccurredAt][..if is_change { 1 } else { 2 }])?,
            cancelled_at: event.time(Field::CancelledAt)?,
            occurred_at: is_change.then(|| event.event_time(&[Field::OccurredAt])).transpose()?,
        };
        Ok(Self { reservation_id, made: Some(made) })
    }
}

pub struct Reservations;

impl Rules for Reservations {
    fn tie_rule(&self) -> Option<TieRule> {
        Some(TieRule::OneLine)
    }

    fn read<'a>(&self, event: Fields<'a>) -> Result<Option<Change<'a>>, String> {
        let Reservation { reservation_id, made } = Reservation::read(event)?;
        let (version, action) = match made {
            None => (None, Action::Retract(None)),
            Some(Made { cancelled_at: Some(_), reserved_at, occurred_at, .. }) => {
                (None, Action::Retract(occurred_at.is_none().then_some(reserved_at)))
            }
            Some(Made { accommodation_id: item, reserved_at: time, occurred_at, .. }) => {
                let counted = Contribution { time, item, weight: 1, segments: String::new(), distinct: None };
                (occurred_at.map(|time| Version::Number(time.0.into())), Action::Count([counted].into()))
            }
        };
        Ok(Some(Change { identity: Identity::IdByDay(reservation_id), version, action, labels: Vec::new() }))
    }
}
