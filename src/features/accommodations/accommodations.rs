//! Accommodations in SQL: the table that events fill, and what answers read.

use std::collections::HashMap;

use super::rules::{Details, Item};
use crate::decode::{Event, Stream, Value};
use crate::pipeline::{Rows, Table, TableSet, digest};
use crate::stores::StoreResult;
use crate::stores::sql::{Cells, Dialect, Param, Select, Source, SourceSpec};

pub static TABLES: TableSet = TableSet {
    stream: Stream::Accommodations,
    tables: &[Table {
        name: "tallyd_accommodations",
        key: &["id"],
        version: &["occurred_at", "digest"],
        newest: &["name", "status", "image_url", "price", "address"],
        earliest: &["created_at", "first_seen"],
        time: "occurred_at",
        total: ("accommodations", "1 = 1"),
    }],
    rows,
    evicts_by_id: false,
};

fn rows(event: Event<'_>) -> Rows {
    let digest = digest(&event);
    let Event::Accommodation(place) = event else { return Rows::new() };
    let row = vec![
        Param::text(place.accommodation_id.as_str()),
        Param::int(place.occurred_at.0),
        digest,
        Param::Text(Some(place.name)),
        Param::Text(Some(place.status)),
        Param::Text(place.image_url),
        Param::Text(place.price.map(|price| price.to_string())),
        Param::Text(place.address),
        Param::Int(place.created_at.map(|time| time.0)),
        Param::int(place.occurred_at.0),
    ];
    vec![(0, row)]
}

pub static SOURCE: SourceSpec = SourceSpec {
    name: "accommodations",
    managed: "select id, name, status, image_url, price, address, coalesce(created_at, first_seen) as created_at \
        from tallyd_accommodations",
    columns: &["id", "name", "status", "image_url", "price", "address", "created_at"],
};

/// The id, and the details if the accommodation is active.
fn read(row: &Cells<'_>) -> StoreResult<(String, Option<Details>)> {
    let text = |column: usize| row.text(column).map(|text| text.filter(|text| !text.is_empty()).map(str::to_owned));
    let price = row.text(4)?.and_then(Value::cell).and_then(|price| price.amount().ok());
    let details = Details { name: text(1)?, image_url: text(3)?, price, address: text(5)? };
    let active = row.text(2)?.is_some_and(|status| status.trim().eq_ignore_ascii_case("ACTIVE"));
    Ok((text(0)?.unwrap_or_default(), active.then_some(details)))
}

/// Those of `ids` that the database has.
pub(super) async fn look_up(source: &Source, ids: &[&str]) -> StoreResult<HashMap<String, Option<Details>>> {
    let mut found = HashMap::new();
    for chunk in ids.chunks(500) {
        source.each(Select::Keys(chunk), |row| read(row).map(|(id, details)| drop(found.insert(id, details)))).await?;
    }
    Ok(found)
}

pub(super) async fn newest_active(source: &Source, limit: usize) -> StoreResult<Vec<Item>> {
    // The other two put nulls last by themselves, and MySQL lacks the words.
    let nulls = if source.dialect() == Dialect::Postgres { "nulls last" } else { "" };
    let status = source.dialect().as_text("q.status");
    let tail =
        format!("where upper(trim({status})) = 'ACTIVE' order by q.created_at desc {nulls}, q.id desc limit {limit}");
    let mut items = Vec::new();
    let add = |row: &Cells<'_>| {
        if let (accommodation_id, Some(details)) = read(row)? {
            items.push(Item { rank: items.len() + 1, accommodation_id, score: None, details });
        }
        Ok(())
    };
    source.each(Select::Where(&tail), add).await?;
    Ok(items)
}
