//! A ledger in Redis: a hash whose fields are buckets, named by their number. Entries share a bucket because a field
//! costs Redis some 60 bytes. Buckets are read with plain commands, because Redis hashes every byte that enters Lua.
//!
//! The field `header` changes with every write. A write is refused if the header has changed since it was read.

use serde::{Deserialize, Serialize};

use super::conflicts::ConflictLog;
use super::entry::damaged;
use super::keys::Ledger;
use crate::stores::StoreResult;
use crate::stores::redis::Keyspace;

pub const HEADER: &str = "header";
pub const CONFLICTS: &str = "conflicts";
pub const PASS: &str = "pass";

/// These limits keep a read under about 5 ms.
const MAX_BUCKETS_AT_ONCE: usize = 1000;
const MAX_READ_BYTES: usize = 8 << 20;
const LARGE_BUCKET_BYTES: usize = MAX_READ_BYTES / MAX_BUCKETS_AT_ONCE;

#[derive(Clone, Serialize, Deserialize)]
pub struct Header {
    pub buckets: u32,
    pub bytes: u64,
    /// The part of `bytes` that is in large buckets.
    large_bytes: usize,
    /// An upper bound on a bucket's size. It returns to 0 whenever the ledger has no large bucket.
    largest_bucket: usize,
    pub ids_in_conflict: u64,
    /// Makes each header differ from all earlier headers, also after Redis has gone back in time.
    stamp: u64,
}

impl Header {
    pub fn new(buckets: u32) -> Self {
        Self { buckets, bytes: 0, large_bytes: 0, largest_bucket: 0, ids_in_conflict: 0, stamp: 0 }
    }

    /// A ledger without a header has one empty bucket.
    pub fn parse(bytes: &[u8]) -> StoreResult<Self> {
        if bytes.is_empty() {
            return Ok(Self::new(1));
        }
        let header: Self = postcard::from_bytes(bytes).map_err(|_| damaged())?;
        if !(1..1 << 31).contains(&header.buckets) {
            return Err(damaged());
        }
        Ok(header)
    }

    /// The header as it is stored, with a new stamp.
    pub fn stamped(&self) -> Vec<u8> {
        let stamp = uuid::Uuid::new_v4().as_u64_pair().1;
        postcard::to_stdvec(&Self { stamp, ..self.clone() }).unwrap_or_default()
    }

    /// Accounts for a change of one bucket's size.
    pub fn note_change(&mut self, old_bytes: usize, new_bytes: usize) {
        self.bytes = (self.bytes + new_bytes as u64).saturating_sub(old_bytes as u64);

        let large_part = |bytes: usize| if bytes > LARGE_BUCKET_BYTES { bytes } else { 0 };
        self.large_bytes = (self.large_bytes + large_part(new_bytes)).saturating_sub(large_part(old_bytes));
        self.largest_bucket = if self.large_bytes == 0 { 0 } else { self.largest_bucket.max(new_bytes) };
    }
}

/// The field `pass`: how far the inbox's first packets are merged. The ledger of values adds counts, so it must not
/// merge an entry twice. The field is empty between passes.
#[derive(Serialize, Deserialize)]
pub struct PassProgress {
    pub packets: usize,
    pub last_token: Vec<u8>,
    /// The entries of all earlier buckets are merged.
    pub next_bucket: u32,
}

/// Some buckets, and the stored header that was read in the same command.
pub struct Snapshot {
    pub buckets: Vec<Vec<u8>>,
    pub header: Vec<u8>,
}

/// A ledger's header, conflicts and unfinished pass, as they were when the view was opened.
pub struct LedgerView {
    pub header: Header,
    pub stored_header: Vec<u8>,
    pub conflicts: ConflictLog,
    pub pass: Option<PassProgress>,
}

impl LedgerView {
    pub async fn open(ledger: Ledger, keyspace: &Keyspace) -> StoreResult<Self> {
        let mut command = redis::cmd("HMGET");
        command.arg(keyspace.key(ledger.name())).arg(HEADER).arg(CONFLICTS).arg(PASS);
        let (stored_header, conflicts, pass): (Vec<u8>, Vec<u8>, Vec<u8>) = keyspace.redis.run(&command).await?;

        let pass = if pass.is_empty() { None } else { Some(postcard::from_bytes(&pass).map_err(|_| damaged())?) };
        Ok(Self {
            header: Header::parse(&stored_header)?,
            stored_header,
            conflicts: ConflictLog::parse(&conflicts),
            pass,
        })
    }

    /// How many buckets one command may read.
    pub fn buckets_at_once(&self) -> usize {
        if self.header.large_bytes <= MAX_READ_BYTES {
            return MAX_BUCKETS_AT_ONCE;
        }
        (MAX_READ_BYTES / self.header.largest_bucket.max(1)).clamp(1, MAX_BUCKETS_AT_ONCE)
    }
}

pub async fn read_buckets(ledger: Ledger, keyspace: &Keyspace, numbers: Vec<u32>) -> StoreResult<Snapshot> {
    debug_assert!(numbers.len() <= MAX_BUCKETS_AT_ONCE, "a read is short");
    let mut command = redis::cmd("HMGET");
    command.arg(keyspace.key(ledger.name()));
    for number in numbers {
        command.arg(&number.to_be_bytes());
    }
    command.arg(HEADER);

    let mut buckets: Vec<Vec<u8>> = keyspace.redis.run(&command).await?;
    let header = buckets.pop().unwrap_or_default();
    Ok(Snapshot { buckets, header })
}
