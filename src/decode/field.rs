//! The names of events' fields.

use super::Kind;

macro_rules! fields {
    ($($variant:ident $name:literal)*) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Field { $($variant,)* }

        impl Field {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            pub fn named(name: &str) -> Option<Self> {
                match name { $($name => Some(Self::$variant),)* _ => None }
            }
        }
    };
}

fields! {
    Type "type" OccurredAt "occurredAt" Status "status"
    ReservationId "reservationId" ReservedAt "reservedAt" CancelledAt "cancelledAt"
    AccommodationId "accommodationId" Name "name" CreatedAt "createdAt" ImageUrl "imageUrl" Price "price"
    Address "address"
    Route "route" Path "path" Method "method" DurationMs "durationMs"
    FormId "formId" Title "title" OpensAt "opensAt" ClosesAt "closesAt"
    ApplicationId "applicationId" SubmittedAt "submittedAt" Gender "gender" Faculty "faculty"
    AdmissionYear "admissionYear" StudentNumber "studentNumber" WithdrawnAt "withdrawnAt"
}

impl Field {
    pub const COUNT: usize = Self::ALL.len();

    /// What an event cannot do without: one field of each group. A table's header is found by these.
    pub fn required(kind: Kind, external: bool) -> &'static [&'static [Self]] {
        use Field::*;
        match kind {
            Kind::ReservationCreated => &[&[ReservationId], &[AccommodationId], &[ReservedAt, OccurredAt]],
            Kind::ReservationCancelled => &[&[ReservationId]],
            Kind::RequestTimed => &[&[Route, Path], &[DurationMs], &[OccurredAt]],
            Kind::AccommodationChanged if external => &[&[AccommodationId]],
            _ if external => &[&[FormId]],
            Kind::AccommodationChanged => &[&[AccommodationId], &[Name], &[Status], &[OccurredAt]],
            Kind::FormChanged => &[&[FormId], &[OccurredAt]],
            Kind::ApplicationSubmitted => &[&[FormId], &[ApplicationId], &[SubmittedAt, OccurredAt]],
            Kind::ApplicationWithdrawn => &[&[FormId], &[ApplicationId], &[WithdrawnAt, OccurredAt]],
        }
    }
}
