//! Entries that are committed and not yet in the ledger. A packet's body is its writer's number (4), then entries.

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

/// The packet as it is stored; empty if there is no entry.
pub fn packet(writer: u32, entries: &[u8]) -> Vec<u8> {
    if entries.is_empty() {
        return Vec::new();
    }
    queue::packet_of(&[&writer.to_be_bytes(), entries])
}

fn parse_packet(packet: &[u8]) -> StoreResult<Committed<'_>> {
    let mut body = queue::body_of(packet)?;
    let writer = u32::from_be_bytes(take_array(&mut body).ok_or_else(damaged)?);
    Ok(Committed { writer, entries: body })
}

/// Merges up to `count` of the inbox's first packets into the ledger, and returns how many it took.
pub async fn merge_pass(lease: &Lease<'_>, count: usize) -> Settling<usize> {
    let mut ledger = LedgerWriter::open(lease.store, lease.layout, Some(lease)).await?;

    let mut reader = QueueReader::new(&lease.store.keyspace, keys::INBOX);
    let mut packets: Vec<Vec<u8>> = Vec::new();
    while reader.packets < count && reader.bytes < MAX_PASS_BYTES {
        let page = reader.next_page(count).await?.ok_or(Interruption::Overtaken)?;
        packets.extend(page);
    }

    let mut pass = MergePass { commits: Vec::new() };
    for packet in &packets {
        pass.commits.push(parse_packet(packet)?);
    }

    ledger.merge(&pass, Consumed::Inbox { packets: reader.packets, last_token: &reader.last_token }).await?;
    Ok(reader.packets)
}
