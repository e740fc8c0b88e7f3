//! `accommodation.changed` and `accommodation.deleted`, and the table that they fill.

use serde::Serialize;
use serde_json::json;

use crate::calendar::Moment;
use crate::decode::{EventType, Fields, Id, Inspected, Schema, Value, declare_fields, typed_json};
use crate::pipeline::{Table, TableRows, TableSet, digest};
use crate::sources::kafka::ErasureScope;
use crate::stores::sql::{Param, SourceSpec};

pub const PROJECTION: &str = "accommodations";

const CHANGED: &str = "accommodation.changed";
const DELETED: &str = "accommodation.deleted";

const MAX_NAME_BYTES: usize = 2048;
const MAX_STATUS_BYTES: usize = 256;
const MAX_IMAGE_URL_BYTES: usize = 8192;
const MAX_ADDRESS_BYTES: usize = 4096;
pub const MAX_REGION_BYTES: usize = 256;

/// The index of the only table in [`TABLES`].
const ACCOMMODATIONS: usize = 0;

declare_fields! {
    AccommodationId "accommodationId", Name "name", Status "status", OccurredAt "occurredAt" (EventTime),
    CreatedAt "createdAt", ImageUrl "imageUrl", Price "price" (Number), Address "address", Region "region",
}

static TABLES: [Table; 1] = [Table {
    name: "tallyd_accommodations",
    key: &["id"],
    version: &["occurred_at", "digest"],
    newest: &["name", "status", "image_url", "price", "address", "region"],
    earliest: &["created_at", "first_seen"],
    latest: &[],
    time: "occurred_at",
    total: Some(("accommodations", "1 = 1")),
    outlasts_rebuild: false,
}];

pub fn table_set(erasures: ErasureScope) -> TableSet {
    TableSet { erasures: Some(erasures), ..TableSet::new(PROJECTION, &TABLES, |event, _| rows(event)) }
}

pub static SOURCE: SourceSpec = SourceSpec {
    name: "accommodations",
    managed: "select id, name, status, image_url, price, address, region, coalesce(created_at, first_seen) as created_at \
        from tallyd_accommodations",
    columns: &["id", "name", "status", "image_url", "price", "address", "region", "created_at"],
    optional: &["region"],
};

pub fn schema(is_managed: bool) -> Schema {
    if is_managed { managed_schema() } else { external_schema() }
}

/// In external mode the events only say which accommodation has changed.
fn external_schema() -> Schema {
    let types = [CHANGED, DELETED].map(|name| EventType { name, required: &[&["accommodationId"]] });
    Schema::of_events(Field::specs(), types.into(), |event| {
        Ok(Inspected::new(event.type_name(), None, json!({ "accommodationId": changed_id(event)? })))
    })
}

fn managed_schema() -> Schema {
    let types = vec![
        EventType { name: CHANGED, required: &[&["accommodationId"], &["name"], &["status"], &["occurredAt"]] },
        EventType { name: DELETED, required: &[&["accommodationId"], &["occurredAt"]] },
    ];
    Schema::of_events(Field::specs(), types, |event| {
        let accommodation = Accommodation::read(event)?;
        let occurred_at = accommodation.occurred_at;
        if event.type_name() == DELETED {
            let deletion = json!({ "accommodationId": accommodation.accommodation_id, "occurredAt": occurred_at });
            return Ok(Inspected::new(DELETED, Some(occurred_at), deletion));
        }
        Ok(Inspected::new(CHANGED, Some(occurred_at), accommodation))
    })
}

pub fn changed_id(event: Fields<'_>) -> Result<String, String> {
    event.id(Field::AccommodationId).map(Id::into_string)
}

/// A digest of this struct's JSON is stored. So the fields must keep their order, and a new field must be left out
/// while it is unset.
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
    /// A deleted accommodation has an empty status, which is never listed.
    fn read(event: Fields<'a>) -> Result<Self, String> {
        let accommodation_id = event.id(Field::AccommodationId)?;
        if event.type_name() == DELETED {
            return Ok(Self {
                accommodation_id,
                name: "",
                status: "",
                occurred_at: event.event_time(&[Field::OccurredAt])?,
                created_at: None,
                image_url: None,
                price: None,
                address: None,
                region: None,
            });
        }

        Ok(Self {
            accommodation_id,
            name: event.required(Field::Name, |value| value.text(MAX_NAME_BYTES))?,
            status: event.required(Field::Status, |value| value.word(MAX_STATUS_BYTES))?,
            occurred_at: event.event_time(&[Field::OccurredAt])?,
            created_at: event.time(Field::CreatedAt)?,
            image_url: event.text(Field::ImageUrl, MAX_IMAGE_URL_BYTES)?,
            price: event.optional(Field::Price, Value::amount)?,
            address: event.text(Field::Address, MAX_ADDRESS_BYTES)?,
            region: event.optional(Field::Region, |value| value.word(MAX_REGION_BYTES))?,
        })
    }
}

/// The row's cells follow its [`Table`]: `key`, `version`, `newest` and `earliest`.
fn rows(event: Fields<'_>) -> Result<TableRows, String> {
    let accommodation = Accommodation::read(event)?;
    // A deletion wins a tie.
    let tie_breaker =
        if event.type_name() == DELETED { Param::int(i64::MAX) } else { digest(&typed_json(CHANGED, &accommodation)) };

    let text = |text: Option<&str>| Param::Text(text.map(Into::into));
    let row = vec![
        Param::text(accommodation.accommodation_id.as_str()),
        Param::int(accommodation.occurred_at.0),
        tie_breaker,
        Param::text(accommodation.name),
        Param::text(accommodation.status),
        text(accommodation.image_url),
        Param::Text(accommodation.price.map(|price| price.to_string())),
        text(accommodation.address),
        text(accommodation.region),
        Param::Int(accommodation.created_at.map(|time| time.0)),
        Param::int(accommodation.occurred_at.0),
    ];
    Ok(vec![(ACCOMMODATIONS, row)])
}
