//! The ledger after a rebuild of only some days: it must agree with the rebuilt boards inside the range,
//! and with the live ones outside it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::entry::{Entry, bucket_of, day_of_number, entries};
use super::journal::{self, Delta};
use super::keys::{JOURNAL, LABELS, LEDGER};
use crate::calendar::DateRange;
use crate::pipeline::periods::StagedKeys;
use crate::stores::StoreResult;
use crate::stores::redis::Keyspace;

const NEXT_LEDGER: &str = "next:ledger";
const NEXT_JOURNAL: &str = "next:journal";
/// As in `commit.lua`.
const FIRST_BUCKETS: u32 = 65_536;
const BUCKETS_AT_ONCE: u32 = 1000;

async fn bucket_count(keyspace: &Keyspace) -> StoreResult<u32> {
    let count: Option<u32> = keyspace.redis.run(redis::cmd("HGET").arg(keyspace.key(LEDGER)).arg("buckets")).await?;
    Ok(count.unwrap_or(FIRST_BUCKETS))
}

/// The buckets, of `count`, that hold what a ledger of `level` buckets would have in `wanted`.
async fn read(keyspace: &Keyspace, count: u32, wanted: &std::ops::Range<u32>) -> StoreResult<Vec<Vec<u8>>> {
    let numbers: BTreeSet<u32> = wanted.clone().map(|number| bucket_of(&number.to_be_bytes(), count)).collect();
    let names: Vec<Vec<u8>> = numbers.into_iter().map(|number| number.to_be_bytes().into()).collect();
    keyspace.redis.run(redis::cmd("HMGET").arg(keyspace.key(LEDGER)).arg(names)).await
}

/// The entry to keep, and one that the staged boards count and must not.
fn choose<'a>(live: Option<Entry<'a>>, staged: Option<Entry<'a>>, range: DateRange) -> [Option<Entry<'a>>; 2] {
    // `None` for an entry that counts nowhere.
    let is_inside = |entry: Entry<'_>| entry.cell().map(|cell| range.contains(day_of_number(cell.day)));
    match (live.map(is_inside), staged.map(is_inside)) {
        (Some(Some(false)), Some(Some(true))) => [live, staged],
        (Some(Some(false)), _) => [live, None],
        (Some(None), Some(None)) => [live.into_iter().chain(staged).min_by_key(|entry| entry.state()), None],
        (_, Some(Some(true) | None)) => [staged, None],
        (Some(None), _) => [live, None],
        _ => [None, None],
    }
}

/// Returns the staged keys that it made, each with the name that it is to have.
pub async fn merge(live: &Keyspace, staged: &StagedKeys, range: DateRange) -> StoreResult<Vec<(String, String)>> {
    let sides = [live, &staged.store.keyspace];
    let counts = [bucket_count(sides[0]).await?, bucket_count(sides[1]).await?];
    // A power of two, so that each new bucket comes from one old one on either side.
    let buckets = counts[0].max(counts[1]).next_power_of_two();
    staged.clear(NEXT_LEDGER).await?;
    staged.clear(NEXT_JOURNAL).await?;
    let mut bytes = 0;
    for first in (0..buckets).step_by(BUCKETS_AT_ONCE as usize) {
        let wanted = first..buckets.min(first + BUCKETS_AT_ONCE);
        let stored = [read(sides[0], counts[0], &wanted).await?, read(sides[1], counts[1], &wanted).await?];
        let mut ids: HashMap<&[u8], [Option<Entry<'_>>; 2]> = HashMap::new();
        for (side, stored) in stored.iter().enumerate() {
            let all = stored.iter().flat_map(|bucket| entries(bucket));
            for entry in all.filter(|entry| wanted.contains(&bucket_of(entry.id(), buckets))) {
                ids.entry(entry.id()).or_default()[side] = Some(entry);
            }
        }
        let (mut merged, mut surplus) = (BTreeMap::<u32, Vec<u8>>::new(), Delta::new(true));
        for (id, [live, staged]) in ids {
            let [kept, dropped] = choose(live, staged, range);
            merged.entry(bucket_of(id, buckets)).or_default().extend(kept.iter().flat_map(|entry| entry.0));
            dropped.into_iter().for_each(|entry| surplus.take_out(entry));
        }
        bytes += merged.values().map(Vec::len).sum::<usize>();
        let fields = merged.into_iter().filter(|(_, bucket)| !bucket.is_empty());
        let fields: Vec<Vec<u8>> = fields.flat_map(|(number, bucket)| [number.to_be_bytes().into(), bucket]).collect();
        staged.append(NEXT_LEDGER, "HSET", &fields).await?;
        if surplus.len() > 0 {
            staged.append(NEXT_JOURNAL, "RPUSH", &[surplus.record()]).await?;
        }
    }
    staged.append(NEXT_LEDGER, "HSET", &["buckets", &buckets.to_string(), "bytes", &bytes.to_string()]).await?;

    // The live labels stay, and the newer of the staged ones replace them.
    let labels: HashMap<String, Vec<u8>> = sides[1].scan("HSCAN", LABELS).await?;
    let labels: Vec<(&str, &[u8])> = labels.iter().map(|(item, label)| (item.as_str(), label.as_slice())).collect();
    for labels in labels.chunks(500) {
        staged.append(NEXT_JOURNAL, "RPUSH", &[journal::encode(&[], labels, false)]).await?;
    }
    Ok(vec![(NEXT_LEDGER.into(), LEDGER.into()), (NEXT_JOURNAL.into(), JOURNAL.into())])
}
