//! The order in which a keyspace first saw its files, which is their order in the log.

use std::collections::{BTreeSet, HashMap};
use std::sync::LazyLock;

use super::{Layout, PeriodStore};
use crate::pipeline::Place;
use crate::stores::StoreResult;
use crate::stores::redis::{Keyspace, Script};

/// Hash with two fields for each file: the file's identity holds its number, and `#NUMBER` holds its name. A rebuild of
/// everything has a hash of its own.
pub const FILE_ORDER: &str = "file-order";

/// Finds or assigns a file's number. The counter is in the live meta hash, so a rebuild's numbers follow all numbers
/// that are in use.
static NUMBER: LazyLock<Script> = LazyLock::new(|| {
    let body = "check_format()
        local order, live_meta, identity, name, is_new = key(), key(), arg(), arg(), arg() == '1'
        local number = not is_new and tonumber(redis.call('HGET', order, identity))
        if not number then
          number = redis.call('HINCRBY', live_meta, 'files', 1)
          redis.call('HSET', order, identity, number, '#' .. number, name)
          expire(order, SHARED_EXPIRY)
        end
        return number";
    Script::new("", body)
});

pub(super) struct KnownFile<'a> {
    pub identity: String,
    pub name: &'a str,
    /// No fingerprint matches the file, so any number under its identity was an earlier file's.
    pub is_new: bool,
}

pub(super) async fn number_of(
    file: KnownFile<'_>,
    store: &PeriodStore,
    layout: &Layout,
    live: &Keyspace,
) -> StoreResult<u32> {
    let mut call = layout.call(&store.calendar);
    call.key(store.keyspace.key(FILE_ORDER)).key(live.key("meta"));
    store.keyspace.run(&NUMBER, call.arg(file.identity).arg(file.name).arg(file.is_new)).await
}

/// By their numbers, the names of the files that these places are in.
pub async fn file_names(keyspace: &Keyspace, places: &[Place]) -> StoreResult<HashMap<u32, String>> {
    let mut numbers: BTreeSet<u32> = BTreeSet::new();
    for place in places {
        if let Place::File { file, .. } = place {
            numbers.insert(*file);
        }
    }
    if numbers.is_empty() {
        return Ok(HashMap::new());
    }

    let fields: Vec<String> = numbers.iter().map(|number| format!("#{number}")).collect();
    let names: Vec<Option<String>> =
        keyspace.redis.run(redis::cmd("HMGET").arg(keyspace.key(FILE_ORDER)).arg(fields)).await?;

    let mut names_by_number = HashMap::new();
    for (number, name) in numbers.into_iter().zip(names) {
        if let Some(name) = name {
            names_by_number.insert(number, name);
        }
    }
    Ok(names_by_number)
}
