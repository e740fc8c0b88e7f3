//! Entries that are committed and not yet in their ledger.

use super::entry::{damaged, take_array};
use super::keys::Ledger;
use super::lease::Lease;
use super::ledger::PassProgress;
use super::ledger_writer::{Consumed, LedgerWriter};
use super::pass::{Committed, MergePass};
use super::queue::{self, QueueReader};
use super::script::{Interruption, Settling};
use crate::stores::StoreResult;

/// The more entries a pass has, the more of them share a bucket. The settler holds a pass in memory.
const MAX_PASS_BYTES: usize = 25 << 20;

fn parse_packet(packet: &[u8]) -> StoreResult<Committed<'_>> {
    let mut body = queue::body_of(packet)?;
    let writer = u32::from_be_bytes(take_array(&mut body).ok_or_else(damaged)?);
    Ok(Committed { writer, entries: body })
}

/// Merges up to `count` of the first packets of the ledger's inbox, and returns how many it took. A pass that has begun
/// must have the same packets again, however many they are.
pub async fn merge_pass(lease: &Lease<'_>, ledger: Ledger, count: usize) -> Settling<usize> {
    let keyspace = &lease.store.keyspace;
    let mut writer = LedgerWriter::open(ledger, lease.store, lease.layout, Some(lease)).await?;

    let mut begun = writer.view.pass.take();
    // The packets of an abandoned pass may have expired.
    if let Some(progress) = &begun
        && !queue::ends_with_token(keyspace, ledger.inbox(), progress.packets, &progress.last_token).await?
    {
        begun = None;
    }
    let count = begun.as_ref().map_or(count, |progress| progress.packets);

    let mut reader = QueueReader::new(keyspace, ledger.inbox());
    let mut packets: Vec<Vec<u8>> = Vec::new();
    while reader.packets < count && (begun.is_some() || reader.bytes < MAX_PASS_BYTES) {
        let page = reader.next_page(count).await?.ok_or(Interruption::Overtaken)?;
        packets.extend(page);
    }

    let mut pass = MergePass { commits: Vec::new() };
    for packet in &packets {
        pass.commits.push(parse_packet(packet)?);
    }

    if ledger == Ledger::Values {
        let next_bucket = begun.map_or(0, |progress| progress.next_bucket);
        let last_token = reader.last_token.clone();
        writer.view.pass = Some(PassProgress { packets: reader.packets, last_token, next_bucket });
    }
    writer.merge(&pass, Consumed::Inbox { packets: reader.packets, last_token: &reader.last_token }).await?;
    Ok(reader.packets)
}
