//! Entries that are committed and not yet in the ledger. A record's body is its writer's number (4), then entries.

use super::entry::{damaged, take_array};
use super::keys;
use super::lease::Lease;
use super::ledger_writer::{Consumed, LedgerWriter};
use super::pass::{Committed, MergePass};
use super::queue::{self, QueueReader};
use super::script::{Interruption, Settling};
use crate::stores::StoreResult;

/// The more entries a pass has, the more of them share a bucket. The settler holds a pass in memory.
const MAX_PASS_BYTES: usize = 25 << 20;

/// The record as it is stored; empty if there is no entry.
pub fn record(writer: u32, entries: &[u8]) -> Vec<u8> {
    if entries.is_empty() {
        return Vec::new();
    }
    queue::record_of(&[&writer.to_be_bytes(), entries])
}

fn parse_record(record: &[u8]) -> StoreResult<Committed<'_>> {
    let mut body = queue::body_of(record)?;
    let writer = u32::from_be_bytes(take_array(&mut body).ok_or_else(damaged)?);
    Ok(Committed { writer, entries: body })
}

/// Merges up to `count` of the inbox's first records into the ledger, and returns how many it took.
pub async fn merge_pass(lease: &Lease<'_>, count: usize) -> Settling<usize> {
    let mut ledger = LedgerWriter::open(lease.store, lease.layout, Some(lease)).await?;

    let mut reader = QueueReader::new(&lease.store.keyspace, keys::INBOX);
    let mut records: Vec<Vec<u8>> = Vec::new();
    while reader.records < count && reader.bytes < MAX_PASS_BYTES {
        let page = reader.next_page(count).await?.ok_or(Interruption::Overtaken)?;
        records.extend(page);
    }

    let mut pass = MergePass { commits: Vec::new() };
    for record in &records {
        pass.commits.push(parse_record(record)?);
    }

    ledger.merge(&pass, Consumed::Inbox { records: reader.records, last_token: &reader.last_token }).await?;
    Ok(reader.records)
}
