//! Moves the ids of an earlier format into the ledger. The boards count them already.

use super::ledger_writer::{Consumed, LedgerWriter};
use super::pass::MergePass;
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

/// `convert` appends the entries of a member and its value. The script that writes a page's last entries also removes
/// the page, so the key is gone when all is done.
pub async fn drain(
    store: &PeriodStore,
    layout: &Layout,
    source: Source<'_>,
    convert: impl Fn(&[u8], &[u8], &mut Vec<u8>) -> StoreResult<()>,
) -> StoreResult<()> {
    let keyspace = &store.keyspace;
    let mut cursor = 0;
    while keyspace.redis.run(redis::cmd("EXISTS").arg(keyspace.key(source.name))).await? {
        let page: Vec<(Vec<u8>, Vec<u8>)>;
        (cursor, page) = keyspace.scan_page(source.scan, source.name, cursor).await?;
        let mut entries = Vec::new();
        for (member, value) in &page {
            convert(member, value, &mut entries)?;
        }

        let members = page.iter().map(|(member, _)| member.as_slice()).collect();
        let consumed = Consumed::Members { name: source.name, command: source.remove, members };
        match LedgerWriter::open(store, layout, None).await?.merge(&MergePass::of(0, &entries), consumed).await {
            // The scan comes round to an overtaken page again.
            Ok(()) | Err(Interruption::Overtaken) => {}
            // Another process has finished the migration.
            Err(Interruption::Outdated) => break,
            Err(Interruption::Failed(error)) => return Err(error),
        }
    }
    Ok(())
}
