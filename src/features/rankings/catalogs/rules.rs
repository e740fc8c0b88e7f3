//! What a record means to a catalog.

use std::sync::Arc;

use serde_json::json;
use serde_json::value::RawValue;

use super::settings::CatalogSettings;
use crate::decode::{Cause, Content, FieldSpec, Fields, Id, Inspected, Role, RowKey, Schema, Structure, Takes, Value};
use crate::features::rankings::conditions::{Condition, first_unmet};
use crate::features::rankings::fields::SpecList;
use crate::features::rankings::keyed::read_id;
use crate::features::rankings::line::MAX_LABEL_BYTES;
use crate::features::rankings::rules::read_version;
use crate::reader::Entry;

const MAX_VALUE_BYTES: usize = 8192;
const MAX_ELEMENTS: usize = 100;
const MAX_DETAILS_BYTES: usize = 16 << 10;

const TRUNCATED: &str = "the table was truncated, and its entries are still in the catalog, since a truncation does \
    not name them; delete rows with DELETE, or fill a catalog of another name";
const UNCHANGED: &str = "was left out of the change, as Debezium does with a large column that an update has not \
    changed; give the table REPLICA IDENTITY FULL";

/// Each number is the index of a field in `specs`.
pub struct CatalogRules {
    id: usize,
    /// `None` if the log's order is the version.
    version: Option<usize>,
    label: Option<usize>,
    /// Each member of the details, with its name.
    details: Vec<(String, usize)>,
    listed: Vec<Condition>,
    specs: Vec<FieldSpec>,
}

/// What a record says of one item.
pub struct Statement<'a> {
    pub id: Id<'a>,
    /// `None` if only the record's place in the log orders the record.
    pub version: Option<i128>,
    /// `None` if the record removes the item.
    pub entry: Option<Entry>,
}

impl CatalogRules {
    /// `settings` have been checked.
    pub fn new(settings: &CatalogSettings) -> Arc<Self> {
        let mut list = SpecList::default();
        let id = list.add_if_set("id", &settings.id, Role::Plain).unwrap_or_default();
        let version = list.add_if_set("version", &settings.own_version().cloned(), Role::Plain);
        let label = list.add_if_set("label", &settings.label, Role::Plain);

        let mut details = Vec::new();
        for (name, sources) in &settings.fields {
            details.push((name.clone(), list.add(&format!("fields.{name}"), sources.as_slice(), Role::Plain)));
        }
        let listed = list.add_conditions("listed", &settings.listed);
        Arc::new(Self { id, version, label, details, listed, specs: list.specs })
    }

    pub fn schema(self: &Arc<Self>) -> Schema {
        let mut required = vec![vec![self.id]];
        required.extend(self.version.map(|version| vec![version]));

        // A shop's export gives a product's variants as further rows of its id, with most cells empty.
        let inherited = (0..self.specs.len()).collect();
        let structure = Structure {
            id: Some(self.id),
            inherited,
            distinguishing: Vec::from_iter(self.version),
            ..Structure::default()
        };

        let rules = self.clone();
        Schema {
            fields: self.specs.clone(),
            takes: Takes::EveryRecord { required },
            structure,
            inspect: Box::new(move |record| rules.inspect(record)),
        }
    }

    /// `None` for a record that says nothing of any item.
    pub fn read<'a>(&self, record: Fields<'a>) -> Result<Option<Statement<'a>>, String> {
        match record.content() {
            Content::Event => {}
            Content::Tombstone => return self.read_tombstone(record),
            Content::Truncation => return Err(TRUNCATED.into()),
            Content::MissingElements => return Err(record.rules.missing_elements()),
            Content::NoElements => return Ok(None),
        }

        let id = read_id(record, self.id)?.ok_or_else(|| record.error(self.id, "is missing"))?;
        let version_field = self.version.filter(|_| !record.is_change_data());
        let version = match version_field {
            Some(field) => record.optional(field, |value| read_version(value, record))?,
            None => None,
        };
        if record.is_delete() {
            return Ok(Some(Statement { id, version, entry: None }));
        }

        if let Some(field) = version_field.filter(|_| version.is_none()) {
            return Err(record.error(field, "is missing"));
        }
        Ok(Some(Statement { id, version, entry: Some(self.entry(record)?) }))
    }

    /// A tombstone has only its key. The key is the id itself, or has the fields that the id is read from.
    fn read_tombstone<'a>(&self, record: Fields<'a>) -> Result<Option<Statement<'a>>, String> {
        let id = match (record.optional(self.id, Value::whole_id)?, record.row_key()) {
            (Some(id), _) => id,
            (None, RowKey::Single(key)) => key.whole_id().map_err(|cause| record.error(self.id, cause))?,
            (None, RowKey::Absent) => return Ok(None),
            (None, RowKey::Unreadable(cause)) => {
                return Err(record.error(self.id, format_args!("is only in the tombstone's key, which {cause}")));
            }
            (None, RowKey::Fields(_)) => {
                return Err(record.error(self.id, "is not among the fields of the tombstone's key"));
            }
        };
        Ok(Some(Statement { id, version: None, entry: None }))
    }

    fn entry(&self, record: Fields<'_>) -> Result<Entry, String> {
        let label = match self.label {
            Some(field) => shown_value(record, field, |value| value.word(MAX_LABEL_BYTES))?,
            None => None,
        };

        let mut members = Vec::new();
        for (name, field) in &self.details {
            let json = shown_value(record, *field, value_as_json)?;
            members.push(format!("\"{name}\":{}", json.as_deref().unwrap_or("null")));
        }
        let details = format!("{{{}}}", members.join(","));
        if details.len() > MAX_DETAILS_BYTES {
            return Err("fields: their values have over 16 KiB together".into());
        }

        Ok(Entry {
            is_listed: first_unmet(&self.listed, record)?.is_none(),
            label: label.map(Into::into),
            details: Some(RawValue::from_string(details).map_err(|error| format!("fields: {error}"))?),
        })
    }

    fn inspect<'a>(&self, record: Fields<'a>) -> Result<Inspected<'a>, String> {
        let Some(Statement { id, entry, .. }) = self.read(record)? else {
            let ignored = Some("it says nothing of any item".into());
            return Ok(Inspected { time: None, key: None, ignored, bytes: 0, json: Box::new(|| "null".into()) });
        };

        // With the id as its key, an entry keeps its order among the entries of its item.
        let key = Some(id.as_str().to_owned());
        let preview = move || match entry {
            Some(Entry { is_listed, label, details }) => {
                json!({ "id": id, "listed": is_listed, "label": label, "details": details }).to_string()
            }
            None => json!({ "id": id, "removed": true }).to_string(),
        };
        Ok(Inspected { time: None, key, ignored: None, bytes: 0, json: Box::new(preview) })
    }
}

/// An entry replaces the whole entry before it, so a value that is only left out must not pass for no value.
fn shown_value<'a, T>(
    record: Fields<'a>,
    field: usize,
    read: impl Fn(Value<'a>) -> Result<T, Cause>,
) -> Result<Option<T>, String> {
    match record.optional(field, read)? {
        None if record.is_unchanged(field) => Err(record.error(field, UNCHANGED)),
        value => Ok(value),
    }
}

/// A scalar or an array of scalars. An array without values is null.
fn value_as_json(value: Value<'_>) -> Result<String, Cause> {
    const NOT_A_VALUE: &str = "must be a text, a number, true, false or a list of those; name the key within it";
    let scalar_as_json = |value: Value<'_>| -> Result<String, Cause> {
        if value.is_object() { Err(NOT_A_VALUE.into()) } else { value.scalar_as_json(MAX_VALUE_BYTES) }
    };
    if !value.may_be_array() || !value.json().is_array() {
        return scalar_as_json(value);
    }

    let mut elements = Vec::new();
    value.for_each_element(|element| {
        elements.push(scalar_as_json(element)?);
        if elements.len() > MAX_ELEMENTS { Err("has more than 100 values".into()) } else { Ok(()) }
    })?;
    Ok(if elements.is_empty() { "null".into() } else { format!("[{}]", elements.join(",")) })
}
