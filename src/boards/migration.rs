//! Moves the ids of an earlier format into the ledger. The boards count these ids already.

use super::keys::Ledger;
use super::ledger_writer::{Consumed, LedgerWriter};
use super::pass::MergePass;
use super::queue::NO_WRITER;
use super::script::Interruption;
use crate::pipeline::periods::{Layout, PeriodStore};
use crate::stores::StoreResult;

/// A key that holds ids, and the commands that read and remove its members.
pub struct Source<'a> {
    name: &'a str,
    scan: &'static str,
    remove: &'static str,
}

impl<'a> Source<'a> {
    pub fn hash(name: &'a str) -> Self {
        Self { name, scan: "HSCAN", remove: "HDEL" }
    }

    pub fn sorted_set(name: &'a str) -> Self {
        Self { name, scan: "ZSCAN", remove: "ZREM" }
    }
}

/// Moves the source's members into the ledger, a page at a time. `convert` gets a member and its value, and appends
/// their entries. The script that writes a page's last entries also removes the page, so in the end the key is gone.
pub async fn drain(
    store: &PeriodStore,
    layout: &Layout,
    source: Source<'_>,
    convert: impl Fn(&[u8], &[u8], &mut Vec<u8>) -> StoreResult<()>,
) -> StoreResult<()> {
    let keyspace = &store.keyspace;
    let mut cursor = 0;
    while keyspace.redis.run(redis::cmd("EXISTS").arg(keyspace.key(source.name))).await? {
        let (next_cursor, page) = keyspace.scan_page::<Vec<u8>, Vec<u8>>(source.scan, source.name, cursor).await?;
        cursor = next_cursor;

        let mut entries = Vec::new();
        for (member, value) in &page {
            convert(member, value, &mut entries)?;
        }

        let members = page.iter().map(|(member, _)| member.as_slice()).collect();
        let consumed = Consumed::Members { name: source.name, command: source.remove, members };
        let mut ledger = LedgerWriter::open(Ledger::Ids, store, layout, None).await?;
        let result = ledger.merge(&MergePass::of(NO_WRITER, &entries), consumed).await;
        match result {
            // The scan comes round to an overtaken page again.
            Ok(()) | Err(Interruption::Overtaken) => {}
            // Another process has finished the migration.
            Err(Interruption::Outdated) => break,
            Err(Interruption::Failed(error)) => return Err(error),
        }
    }
    Ok(())
}
