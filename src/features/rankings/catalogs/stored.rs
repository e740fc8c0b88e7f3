//! A catalog in tallyd's own table, which topics and files fill.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::value::{RawValue, to_raw_value};

use super::NAME;
use super::rules::{CatalogRules, Statement};
use super::settings::CatalogSettings;
use crate::calendar::Moment;
use crate::config::texts;
use crate::decode::Fields;
use crate::features::Context;
use crate::features::rankings::rules::MAX_VERSION_UNITS;
use crate::pipeline::{
    Declared, DeclaredKind, DeclaredTables, Pipeline, Place, Store, Table, TableRows, TableSet, TableWriter,
};
use crate::reader::{Catalog, Changes, Entry};
use crate::sources::kafka::ErasureScope;
use crate::stores::StoreResult;
use crate::stores::sql::{Cells, Param, Source};

/// A removal without a version cannot be ordered among versions. So the removal unlists whichever entry wins, unless
/// that entry came later in the log.
const IS_LISTED: &str = "is_listed = 1 and (removed_at is null or removed_at < place)";

static TABLES: [Table; 1] = [Table {
    name: "tallyd_catalog_entries",
    key: &["id", "projection"],
    version: &["version", "place"],
    newest: &["definition", "is_listed", "label", "details"],
    earliest: &[],
    latest: &["removed_at"],
    time: "place",
    total: Some(("entries", "1 = 1")),
    outlasts_rebuild: false,
}];

const COLUMNS: [&str; 5] = ["id", "listed", "label", "details", "definition"];
// Indexes into `COLUMNS`.
const LISTED: usize = 1;
const LABEL: usize = 2;
const DETAILS: usize = 3;
const DEFINITION: usize = 4;

/// Turns records into rows of [`TABLES`].
struct RowMaker {
    projection: String,
    rules: Arc<CatalogRules>,
    definition: i64,
    /// Orders the files of this process after those of earlier replays.
    started_at: Moment,
}

impl RowMaker {
    fn rows(&self, record: Fields<'_>, place: Place) -> Result<TableRows, String> {
        let Some(Statement { id, version, entry }) = self.rules.read(record)? else { return Ok(Vec::new()) };
        let place = self.sortable_place(place);
        let removed_at = (entry.is_none() && version.is_none()).then(|| place.clone());
        let definition = entry.is_some().then_some(self.definition);
        let Entry { is_listed, label, details } = entry.unwrap_or(Entry::without_details(false));

        let row = vec![
            Param::text(id.as_str()),
            Param::text(&self.projection),
            Param::Text(Some(version.map(sortable_version).unwrap_or_default())),
            Param::Text(Some(place)),
            Param::Int(definition),
            Param::int(is_listed.into()),
            Param::Text(label),
            Param::Text(details.map(|details| details.get().to_owned())),
            Param::Text(removed_at),
        ];
        Ok(vec![(0, row)])
    }

    fn sortable_place(&self, place: Place) -> String {
        match place {
            Place::File { file, record } => format!("0{:014x}{file:08x}{record:012x}", self.started_at.0),
            Place::Unknown => "1".into(),
            Place::Kafka { greatest_time, topic, partition, offset } => {
                format!("2{greatest_time:016x}{topic:04x}{partition:08x}{offset:016x}")
            }
        }
    }
}

fn sortable_version(version: i128) -> String {
    format!("{:022x}", version + MAX_VERSION_UNITS as i128)
}

/// Compaction drops a tombstone in time, and the removed item would then be listed again: as unknown, or by a file's
/// entry. Therefore a rebuild keeps each removal, unless the rebuild has met something later.
fn keep_removals(projection: &str) -> String {
    let removal_place =
        "case when excluded.removed_at > excluded.place then excluded.removed_at else excluded.place end";
    format!(
        "insert into tallyd_catalog_entries_staged as staged (id, projection, version, place, is_listed, removed_at) \
        select id, projection, version, place, 0, removed_at from tallyd_catalog_entries \
        where projection = '{projection}' and (definition is null or removed_at > place) \
        on conflict (projection, id) do update set removed_at = {removal_place} \
        where {removal_place} > staged.place and {removal_place} > coalesce(staged.removed_at, '')"
    )
}

pub fn pipeline_and_catalog(
    name: &str,
    settings: &CatalogSettings,
    erasures: ErasureScope,
    context: &Context,
) -> (Pipeline, Catalog) {
    let projection = format!("{NAME}.{name}");
    let rules = CatalogRules::new(settings);
    let schema = rules.schema();
    let definition = settings.definition(&context.config);

    let row_maker = RowMaker { projection: projection.clone(), rules, definition, started_at: Moment::now() };
    let set = Arc::new(TableSet {
        erasures: Some(erasures),
        declared: Some(DeclaredTables {
            definition,
            has_topics: !settings.topics.is_empty(),
            before_swap: keep_removals(&projection),
        }),
        ..TableSet::new(&projection, &TABLES, move |record, place| row_maker.rows(record, place))
    });
    let store = Store::Tables(TableWriter::new(&context.worker_database, set.clone()), None);
    let mut pipeline =
        Pipeline::new(&projection, &settings.topics, schema, &[NAME, name], &CatalogSettings::SHARED_SETTINGS, store);
    pipeline.declared = Some(Declared { kind: DeclaredKind::Catalog, name: name.into() });

    let query = format!(
        "select id, cast(case when {IS_LISTED} then 1 else 0 end as bigint) as listed, label, details, definition \
        from tallyd_catalog_entries where {}",
        set.own_rows()
    );
    let fields: Vec<String> = settings.fields.keys().cloned().collect();
    let declared_fields = fields.clone();
    let catalog = Catalog {
        source: Some(Source::of_query(&context.config, &context.database, &projection, &query, texts(&COLUMNS))),
        read_row: Box::new(move |row| read_row(row, definition, &declared_fields)),
        changes: Changes::noted(&context.database, &set),
        fields,
        list_unknown: settings.list_unknown,
        liveness: Some(context.liveness(&pipeline).stale_while_behind()),
    };
    (pipeline, catalog)
}

fn read_row(row: &Cells<'_>, definition: i64, fields: &[String]) -> StoreResult<Entry> {
    if row.int(LISTED)? != Some(1) {
        return Ok(Entry::without_details(false));
    }

    let stored = row.text(DETAILS)?.unwrap_or("{}");
    let details = if row.int(DEFINITION)? == Some(definition) {
        RawValue::from_string(stored.into()).ok()
    } else {
        with_only(fields, stored)
    };
    Ok(Entry { is_listed: true, label: row.text(LABEL)?.map(Into::into), details })
}

/// Details that were stored under other settings may hold a field that is no longer meant to be shown.
fn with_only(fields: &[String], stored: &str) -> Option<Box<RawValue>> {
    let members: HashMap<&str, &RawValue> = serde_json::from_str(stored).ok()?;
    let shown: indexmap::IndexMap<&String, Option<&RawValue>> =
        fields.iter().map(|field| (field, members.get(field.as_str()).copied())).collect();
    to_raw_value(&shown).ok()
}
