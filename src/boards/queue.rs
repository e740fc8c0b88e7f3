//! The inbox and the journal are Redis lists of records. Each record starts with a token that no other has, so a
//! script that finds a token in its place knows that the records up to it are those that were read.

use std::sync::LazyLock;

use super::FORMAT;
use super::entry::damaged;
use super::script::script;
use crate::stores::StoreResult;
use crate::stores::redis::{Keyspace, Script};

pub const TOKEN_BYTES: usize = 16;
/// A record's token is followed by the format, by which a migration tells the records that it has converted.
pub const HEAD_BYTES: usize = TOKEN_BYTES + 1;

/// What one `LRANGE` is meant to bring.
const PAGE_BYTES: usize = 2 << 20;
const FIRST_PAGE_RECORDS: usize = 4;
const MAX_PAGE_RECORDS: usize = 64;

pub static APPEND: LazyLock<Script> = LazyLock::new(|| script("", include_str!("append.lua")));

pub fn record_of(parts: &[&[u8]]) -> Vec<u8> {
    let mut record = Vec::with_capacity(HEAD_BYTES + parts.iter().map(|part| part.len()).sum::<usize>());
    record.extend_from_slice(uuid::Uuid::new_v4().as_bytes());
    record.push(FORMAT as u8);
    parts.iter().for_each(|part| record.extend_from_slice(part));
    record
}

pub fn body_of(record: &[u8]) -> StoreResult<&[u8]> {
    match record.get(TOKEN_BYTES..) {
        Some([format, body @ ..]) if u32::from(*format) == FORMAT => Ok(body),
        _ => Err(damaged()),
    }
}

pub fn token_of(record: &[u8]) -> &[u8] {
    record.get(..TOKEN_BYTES).unwrap_or(record)
}

/// Reads a list's first records, a page at a time.
pub struct QueueReader<'a> {
    keyspace: &'a Keyspace,
    key: String,
    pub records: usize,
    pub bytes: usize,
    pub last_token: Vec<u8>,
}

impl<'a> QueueReader<'a> {
    pub fn new(keyspace: &'a Keyspace, name: &str) -> Self {
        Self { keyspace, key: keyspace.key(name), records: 0, bytes: 0, last_token: Vec::new() }
    }

    /// The next records among the first `count`. `None`: the list has been trimmed or replaced meanwhile.
    pub async fn next_page(&mut self, count: usize) -> StoreResult<Option<Vec<Vec<u8>>>> {
        let wanted = match self.records {
            0 => FIRST_PAGE_RECORDS,
            read => (PAGE_BYTES / (self.bytes / read).max(1)).clamp(1, MAX_PAGE_RECORDS),
        };
        // Pages overlap by a record, which shows that they are of one list.
        let start = self.records.saturating_sub(1);
        let end = count.min(self.records + wanted);
        let mut page: Vec<Vec<u8>> =
            self.keyspace.redis.run(redis::cmd("LRANGE").arg(&self.key).arg(start).arg(end - 1)).await?;
        if page.len() != end - start || (self.records > 0 && token_of(&page.remove(0)) != self.last_token) {
            return Ok(None);
        }

        self.records = end;
        self.bytes += page.iter().map(Vec::len).sum::<usize>();
        self.last_token = page.last().map(|record| token_of(record).to_vec()).unwrap_or_default();
        Ok(Some(page))
    }
}
