//! `accommodation.changed` and `accommodation.deleted`, and the table that they fill.

use serde::Serialize;
use serde_json::json;

use crate::calendar::Moment;
use crate::decode::{EventType, Fields, Id, Inspected, Schema, Value, declare_fields, typed_json};
use crate::pipeline::{Table, TableRows, TableSet, digest};
use crate::stores::sql::{Param, SourceSpec};

const CHANGED: &str = "accommodation.changed";
const DELETED: &str = "accommodation.deleted";

declare_fields! {
    AccommodationId "accommodationId", Name "name", Status "status", OccurredAt "occurredAt" (EventTime), CreatedAt "createdAt",
    ImageUrl "imageUrl", Price "price" (Number), Address "address", Region "region",
}

pub static TABLES: TableSet = TableSet {
    name: "accommodations",
    tables: &[Table {
        name: "tallyd_accommodations",
        key: &["id"],
        version: &["occurred_at", "digest"],
        newest: &["name", "status", "image_url", "price", "address", "region"],
        earliest: &["created_at", "first_seen"],
        time: "occurred_at",
        total: Some(("accommodations", "1 = 1")),
        outlasts_rebuild: false,
    }],
    rows,
    salvage: None,
    people: None,
};

pub static SOURCE: SourceSpec = SourceSpec {
    name: "accommodations",
    managed: "select id, name, status, image_url, price, address, region, coalesce(created_at, first_seen) as created_at \
        from tallyd_accommodations",
    columns: &["id", "name", "status", "image_url", "price", "address", "region", "created_at"],
    optional: &["region"],
};

/// In external mode the events only say which accommodation has changed.
pub fn schema(is_managed: bool) -> Schema {
    if !is_managed {
        let types = [CHANGED, DELETED].map(|name| EventType { name, required: &[&["accommodationId"]] });
        return Schema::of_events(Field::specs(), types.into(), |event| {
            Ok(Inspected::new(event.type_name(), None, json!({ "accommodationId": changed_id(event)? })))
        });
    }
    let types = vec![
        EventType { name: CHANGED, required: &[&["accommodationId"], &["name"], &["status"], &["occurredAt"]] },
        EventType { name: DELETED, required: &[&["accommodationId"], &["occurredAt"]] },
    ];
    Schema::of_events(Field::specs(), types, |event| {
        let accommodation = Accommodation::read(event)?;
        let Accommodation { accommodation_id, occurred_at, .. } = &accommodation;
        Ok(match event.type_name() {
            DELETED => {
                let deletion = json!({ "accommodationId": accommodation_id, "occurredAt": occurred_at });
                Inspected::new(DELETED, Some(*occurred_at), deletion)
            }
            _ => Inspected::new(CHANGED, Some(*occurred_at), accommodation),
        })
    })
}

pub fn changed_id(event: Fields<'_>) -> Result<String, String> {
    event.id(Field::AccommodationId).map(Id::into_string)
}

/// Its JSON is what a stored digest is of, so the fields keep their order, and a new one is left out while unset.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Accommodation<'a> {
    accommodation_id: Id<'a>,
    name: &'a str,
    status: &'a str,
    occurred_at: Moment,
    created_at: Option<Moment>,
    image_url: Option<&'a str>,
    price: Option<serde_json::Number>,
    address: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    region: Option<&'a str>,
}

impl<'a> Accommodation<'a> {
    /// A deleted one has an empty status, which is never listed.
    fn read(event: Fields<'a>) -> Result<Self, String> {
        let accommodation_id = event.id(Field::AccommodationId)?;
        if event.type_name() == DELETED {
            let occurred_at = event.event_time(&[Field::OccurredAt])?;
            let (name, status, created_at, image_url, price, address, region) = Default::default();
            return Ok(Self {
                accommodation_id,
                name,
                status,
                occurred_at,
                created_at,
                image_url,
                price,
                address,
                region,
            });
        }
        Ok(Self {
            accommodation_id,
            name: event.required(Field::Name, |value| value.text(2048))?,
            status: event.required(Field::Status, |value| value.word(256))?,
            occurred_at: event.event_time(&[Field::OccurredAt])?,
            created_at: event.time(Field::CreatedAt)?,
            image_url: event.text(Field::ImageUrl, 8192)?,
            price: event.optional(Field::Price, Value::amount)?,
            address: event.text(Field::Address, 4096)?,
            region: event.optional(Field::Region, |value| value.word(256))?,
        })
    }
}

fn rows(event: Fields<'_>) -> Result<TableRows, String> {
    let accommodation = Accommodation::read(event)?;
    let text = |text: Option<&str>| Param::Text(text.map(Into::into));
    let row = vec![
        Param::text(accommodation.accommodation_id.as_str()),
        Param::int(accommodation.occurred_at.0),
        // A deletion wins a tie.
        if event.type_name() == DELETED { Param::int(i64::MAX) } else { digest(&typed_json(CHANGED, &accommodation)) },
        Param::text(accommodation.name),
        Param::text(accommodation.status),
        text(accommodation.image_url),
        Param::Text(accommodation.price.map(|price| price.to_string())),
        text(accommodation.address),
        text(accommodation.region),
        Param::Int(accommodation.created_at.map(|time| time.0)),
        Param::int(accommodation.occurred_at.0),
    ];
    Ok(vec![(0, row)])
}
