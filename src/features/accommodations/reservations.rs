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
        let time = reservation.made.as_ref().map(|booking| booking.reserved_at);
        Ok(Inspected::new(event.type_name(), time, reservation))
    })
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Reservation<'a> {
    reservation_id: Id<'a>,
    /// `None` in a cancellation.
    #[serde(flatten)]
    made: Option<Booking<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Booking<'a> {
    accommodation_id: Id<'a>,
    reserved_at: Moment,
    cancelled_at: Option<Moment>,
    /// Only a `reservation.changed` has this time.
    #[serde(skip_serializing_if = "Option::is_none")]
    occurred_at: Option<Moment>,
}

impl<'a> Reservation<'a> {
    #[inline]
    fn read(event: Fields<'a>) -> Result<Self, String> {
        let reservation_id = event.id(Field::ReservationId)?;
        if event.type_name() == CANCELLED {
            return Ok(Self { reservation_id, made: None });
        }

        let is_change = event.type_name() == CHANGED;
        // In a change, `occurredAt` is the time of the change, and cannot stand in for the time of the reservation.
        let time_fields: &[Field] =
            if is_change { &[Field::ReservedAt] } else { &[Field::ReservedAt, Field::OccurredAt] };
        let booking = Booking {
            accommodation_id: event.id(Field::AccommodationId)?,
            reserved_at: event.event_time(time_fields)?,
            cancelled_at: event.time(Field::CancelledAt)?,
            occurred_at: if is_change { Some(event.event_time(&[Field::OccurredAt])?) } else { None },
        };
        Ok(Self { reservation_id, made: Some(booking) })
    }
}

pub struct Reservations;

impl Rules for Reservations {
    fn tie_rule(&self) -> Option<TieRule> {
        Some(TieRule::OneLine)
    }

    fn read<'a>(&self, event: Fields<'a>) -> Result<Option<Change<'a>>, String> {
        let Reservation { reservation_id, made } = Reservation::read(event)?;
        let identity = Identity::IdByDay(reservation_id);
        let change = |version, action| Change { identity, version, action, labels: Vec::new() };

        let Some(booking) = made else { return Ok(Some(change(None, Action::Retract(None)))) };
        if booking.cancelled_at.is_some() {
            // A change may have moved the reservation, so only a creation tells the time of what is retracted.
            let is_change = booking.occurred_at.is_some();
            let retracted_time = if is_change { None } else { Some(booking.reserved_at) };
            return Ok(Some(change(None, Action::Retract(retracted_time))));
        }

        let version = booking.occurred_at.map(|time| Version::Number(time.0.into()));
        let contribution = Contribution {
            time: booking.reserved_at,
            item: booking.accommodation_id,
            weight: 1,
            segments: String::new(),
            distinct: None,
        };
        Ok(Some(change(version, Action::Count([contribution].into()))))
    }
}
