//! A record's id, checked against its Kafka key where the records are a table's rows.

use crate::decode::{Fields, Id, RowKey, Value};

const NEEDS_UPSERT: &str = "a tombstone has it in its key, so this topic seems to hold a table's rows; to count \
    deletes, give the topic a mapping with envelope = \"upsert\"";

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
            Err(record.wrong(field, format_args!("is only in the record's key, which {cause}")))
        }
        RowKey::Unreadable(_) => Ok(id),
        RowKey::Single(key) => match (id, key.whole_id()) {
            (None, key) if record.is_delete() => key.map(Some).map_err(|cause| record.wrong(field, cause)),
            (Some(id), key) if key.as_ref() != Ok(&id) => {
                Err(record.wrong(field, "differs from the record's key; on change data, `id` must be the row's key"))
            }
            (id, _) => Ok(id),
        },
        RowKey::Fields(names) if record.id_reads_all(&names) => Ok(id),
        RowKey::Fields(names) => {
            let names: String = names.join(", ").chars().take(200).collect();
            let cause = format!(
                "does not read all of the record's key, which has {names:?}; on change data, `id` must be the row's \
                key, with join: if that has several fields"
            );
            Err(record.wrong(field, cause))
        }
    }
}

/// Outside change data a tombstone is no delete, which must not pass in silence if it is meant as one.
pub fn check_plain_tombstone(record: Fields<'_>, field: usize) -> Result<(), String> {
    match record.row_key() {
        RowKey::Fields(names) if names.iter().any(|name| record.id_reads(name)) => {
            Err(record.wrong(field, NEEDS_UPSERT))
        }
        _ => Ok(()),
    }
}
