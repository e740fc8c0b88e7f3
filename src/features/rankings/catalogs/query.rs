//! A catalog in the user's own database. Each row of the query is read as a JSON record with a key for each column.

use std::sync::{Arc, Once};

use indexmap::IndexSet;

use super::NAME;
use super::rules::CatalogRules;
use super::settings::{CatalogSettings, KeyedSource, mistake};
use crate::calendar::Moment;
use crate::config::{MappingSettings, UsageError};
use crate::decode::{Decoder, NoMetadata, Rows, Share, columns_of};
use crate::features::Context;
use crate::features::rankings::definition::canonical;
use crate::reader::{Catalog, Changes, Entry};
use crate::stores::StoreResult;
use crate::stores::sql::{Cells, Source};

struct RowReader {
    /// The setting that holds the query.
    setting: String,
    columns: Vec<String>,
    decoder: Decoder,
    rules: Arc<CatalogRules>,
    warning: Once,
}

pub fn catalog(name: &str, query: &str, settings: &CatalogSettings, context: &Context) -> Result<Catalog, UsageError> {
    let config = &context.config;
    let full_name = format!("{NAME}.{name}");
    let setting = format!("{full_name}.query");
    let columns = columns(name, settings)?;
    let source =
        Source::of_query(config, &context.database, &full_name, query, columns.clone()).in_setting(setting.clone());

    let rules = CatalogRules::new(settings);
    let mapping = MappingSettings { time_zone: config.database.time_zone, ..MappingSettings::default() };
    let decoder = Decoder::new(config, &mapping, &[], &[Arc::new(rules.schema())], None);
    let decoder = decoder.map_err(|cause| mistake(name, "", &cause))?;
    let row_reader = RowReader { setting, columns, decoder, rules, warning: Once::new() };

    Ok(Catalog {
        source: Some(source),
        read_row: Box::new(move |row| row_reader.read(row)),
        changes: Changes::Unannounced,
        fields: settings.fields.keys().cloned().collect(),
        list_unknown: settings.list_unknown,
        liveness: None,
    })
}

/// The columns that the sources read. The id's column comes first.
fn columns(name: &str, settings: &CatalogSettings) -> Result<Vec<String>, UsageError> {
    let mut columns: IndexSet<String> = IndexSet::new();
    for KeyedSource { key, source } in settings.sources() {
        let Some(own_columns) = columns_of(source).filter(|columns| columns.iter().all(|column| is_plain_name(column)))
        else {
            let cause =
                format!("{source:?} must read columns of the query, whose names have only letters, digits and _");
            return Err(mistake(name, &key, &cause));
        };

        let is_whole_column = matches!(own_columns.as_slice(), [column] if canonical(source) == canonical(column));
        if key == ".id" && (!is_whole_column || !columns.is_empty()) {
            return Err(mistake(name, &key, "must be one column of the query, since rows are looked up by it"));
        }
        columns.extend(own_columns);
    }
    Ok(columns.into_iter().collect())
}

fn is_plain_name(column: &str) -> bool {
    let starts_with_letter = column.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_');
    starts_with_letter && column.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

impl RowReader {
    /// A row that cannot be read may be meant to be unlisted, and so is unlisted.
    fn read(&self, row: &Cells<'_>) -> StoreResult<Entry> {
        let mut members = Vec::with_capacity(self.columns.len());
        for (index, column) in self.columns.iter().enumerate() {
            members.push(format!("\"{column}\":{}", row.json(index)?));
        }

        let entry = self.entry_of(&format!("{{{}}}", members.join(","))).unwrap_or_else(|cause| {
            self.warning.call_once(|| {
                tracing::warn!("{}: a row is not listed, since it cannot be read: {cause}", self.setting)
            });
            None
        });
        Ok(entry.unwrap_or(Entry::without_details(false)))
    }

    fn entry_of(&self, json: &str) -> Result<Option<Entry>, String> {
        let mut rows = Rows::default();
        let decoded = self.decoder.decode_line(json.as_bytes(), &NoMetadata, &mut rows);
        let record = match self.decoder.share(0, &decoded, &rows, Moment::now()) {
            Share::Events(mut events) => events.next(),
            Share::Rejected(cause) => return Err(cause),
            Share::Ignored | Share::Nothing => None,
        };
        let Some(record) = record else { return Ok(None) };
        Ok(self.rules.read(record)?.and_then(|statement| statement.entry))
    }
}
