//! A record's id, checked against its Kafka key where the records are a table's rows.

use crate::decode::{Fields, Id, RowKey, Value};

const NEEDS_UPSERT: &str = "a tombstone has it in its key, so this topic seems to hold a table's rows; to count \
    deletes, give the topic a mapping with envelope = \"upsert\"";

/// An error quotes at most this much of the names of a key's fields.
const MAX_QUOTED_CHARS: usize = 200;

/// `None` if the record has no id. On change data the id must be the row's key, since a delete may bring nothing else.
#[inline]
pub fn read_id<'a>(record: Fields<'a>, field: usize) -> Result<Option<Id<'a>>, String> {
    let id = record.optional(field, Value::whole_id)?;
    if !record.is_change_data() {
        return Ok(id);
    }

    match record.row_key() {
        RowKey::Absent => Ok(id),
        RowKey::Unreadable(cause) if id.is_none() && record.is_delete() => {
            Err(record.error(field, format_args!("is only in the record's key, which {cause}")))
        }
        RowKey::Unreadable(_) => Ok(id),
        RowKey::Single(key) => check_against_key(record, field, id, key),
        RowKey::Fields(names) if record.id_reads_all(&names) => Ok(id),
        RowKey::Fields(names) => {
            let names: String = names.join(", ").chars().take(MAX_QUOTED_CHARS).collect();
            let cause = format!(
                "does not read all of the record's key, which has {names:?}; on change data, `id` must be the row's \
                key, with join: if that has several fields"
            );
            Err(record.error(field, cause))
        }
    }
}

/// For a key that is a single value. A delete without an id takes the key as its id.
#[inline]
fn check_against_key<'a>(
    record: Fields<'a>,
    field: usize,
    id: Option<Id<'a>>,
    key: Value<'a>,
) -> Result<Option<Id<'a>>, String> {
    let id_in_key = key.whole_id();
    match id {
        None if record.is_delete() => id_in_key.map(Some).map_err(|cause| record.error(field, cause)),
        None => Ok(None),
        Some(id) if id_in_key.as_ref() == Ok(&id) => Ok(Some(id)),
        Some(_) => {
            Err(record.error(field, "differs from the record's key; on change data, `id` must be the row's key"))
        }
    }
}

/// Outside change data a tombstone deletes nothing. A tombstone whose key holds the id seems meant as a delete, so it
/// is rejected rather than ignored in silence.
pub fn check_plain_tombstone(record: Fields<'_>, field: usize) -> Result<(), String> {
    match record.row_key() {
        RowKey::Fields(names) if names.iter().any(|name| record.id_reads(name)) => {
            Err(record.error(field, NEEDS_UPSERT))
        }
        _ => Ok(()),
    }
}
