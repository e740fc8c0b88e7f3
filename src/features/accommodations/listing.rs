//! The accommodations as a catalog, and the list that stands in for the ranking while Redis is unavailable.

use serde_json::value::to_raw_value;

use super::answer::Details;
use super::settings::RankingSettings;
use crate::decode::Value;
use crate::reader::{Catalog, Changes, Entry, Page};
use crate::stores::StoreResult;
use crate::stores::sql::{Cells, Dialect, Param, Select, Source};

/// The one member of the details that a filter names.
pub const REGION_FIELD: &str = "region";

// Indexes into the columns of `table::SOURCE`.
const NAME: usize = 1;
const STATUS: usize = 2;
const IMAGE_URL: usize = 3;
const PRICE: usize = 4;
const ADDRESS: usize = 5;
const REGION: usize = 6;

/// `source` is `None` in external mode without the query.
pub fn catalog(source: Option<Source>, changes: Changes, settings: &RankingSettings) -> Catalog {
    let list_unknown = settings.list_unknown;
    let settings = settings.clone();
    let read_row = move |row: &Cells<'_>| -> StoreResult<Entry> {
        let Some(details) = listed_details(row, &settings)? else { return Ok(Entry::without_details(false)) };
        Ok(Entry { is_listed: true, details: to_raw_value(&details).ok(), label: details.name })
    };
    Catalog {
        source,
        read_row: Box::new(read_row),
        changes,
        fields: vec![REGION_FIELD.into()],
        list_unknown,
        liveness: None,
    }
}

/// `None` if the accommodation is not listed.
fn listed_details(row: &Cells<'_>, settings: &RankingSettings) -> StoreResult<Option<Details>> {
    if !row.text(STATUS)?.is_some_and(|status| settings.is_listed(status)) {
        return Ok(None);
    }

    let text = |column: usize| -> StoreResult<Option<String>> {
        Ok(row.text(column)?.filter(|text| Value::cell(text).is_some()).map(str::to_owned))
    };
    let price = row.text(PRICE)?.and_then(Value::cell).and_then(|price| price.amount().ok());
    let region = row.text(REGION)?.and_then(Value::cell).map(|region| region.as_written().to_owned());
    Ok(Some(Details { name: text(NAME)?, image_url: text(IMAGE_URL)?, price, address: text(ADDRESS)?, region }))
}

/// Each accommodation with its id.
pub async fn newest_listed(
    source: &Source,
    settings: &RankingSettings,
    region: Option<&str>,
    page: Page,
) -> StoreResult<Vec<(String, Details)>> {
    if region.is_some() && source.lacks(REGION_FIELD).await? {
        return Ok(Vec::new());
    }

    let dialect = source.dialect();
    let statuses = &settings.listed_statuses;
    let params: Vec<Param> = statuses.iter().map(|status| status.trim()).chain(region).map(Param::text).collect();
    let marks: Vec<String> = (1..=statuses.len()).map(|number| format!("upper({})", dialect.mark(number))).collect();
    let in_region =
        region.map(|_| format!("and trim({}) = {}", dialect.as_text("q.region"), dialect.mark(params.len())));
    // SQLite and MySQL put nulls last by themselves, and MySQL lacks this syntax.
    let nulls = if dialect == Dialect::Postgres { "nulls last" } else { "" };
    let Page { offset, limit } = page;
    let tail = format!(
        "where upper(trim({})) in ({}) {} order by q.created_at desc {nulls}, q.id desc limit {limit} offset {offset}",
        dialect.as_text("q.status"),
        marks.join(", "),
        in_region.unwrap_or_default()
    );

    let mut newest = Vec::new();
    let add = |row: &Cells<'_>| {
        if let Some(details) = listed_details(row, settings)? {
            newest.push((row.key()?.to_owned(), details));
        }
        Ok(())
    };
    source.each(Select::Where(&tail, &params), add).await?;
    Ok(newest)
}
