//! Replaces a list's chunks by their sum, which changes no figure. A list is read back once it has doubled,
//! so that costs about as much as was written, however large the list is.

use std::collections::HashMap;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use chrono::NaiveDate;

use super::batch::Part;
use super::chunk::{Chunk, ID_BYTES};
use super::days;
use super::keys::List;
use crate::stores::StoreResult;
use crate::stores::redis::{Call, Keyspace, Script};

static COMPACT: LazyLock<Script> = LazyLock::new(|| Script::new("allow-oom", include_str!("compact.lua")));

/// A list that is smaller is not worth compacting for its growth, and is cheap to compact for its age.
const SMALL_BYTES: usize = 64 << 10;
const MAX_CHUNKS: usize = 1000;
/// How long chunks wait in a small list, and in a large one.
const WAITS: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(30)];
const REMEMBERED_FOR: Duration = Duration::from_secs(600);

/// A list, as far as this writer knows.
struct Growth {
    day: NaiveDate,
    list: List,
    sum_bytes: usize,
    added_bytes: usize,
    chunks: usize,
    /// When it was last compact.
    since: Instant,
}

pub struct Compactor {
    keyspace: Keyspace,
    max_routes: u32,
    lists: HashMap<String, Growth>,
}

impl Compactor {
    pub fn new(keyspace: &Keyspace, max_routes: u32) -> Self {
        Self { keyspace: keyspace.clone(), max_routes, lists: HashMap::new() }
    }

    /// `lengths` are those of the parts' lists, once they were written.
    pub fn note(&mut self, parts: &[Part], lengths: &[usize]) {
        let written = parts.iter().flat_map(|part| part.chunks.iter().map(move |chunk| (part, chunk)));
        for ((part, (list, chunk)), length) in written.zip(lengths) {
            let new =
                Growth { day: part.day, list: *list, sum_bytes: 0, added_bytes: 0, chunks: 0, since: Instant::now() };
            let growth = self.lists.entry(list.name(part.day, &part.service)).or_insert(new);
            if growth.added_bytes == 0 {
                growth.since = Instant::now();
            }
            growth.chunks = *length;
            // Compaction is also what notices that a day has too many routes.
            match *length == 1 && part.route_count <= self.max_routes as usize {
                true => growth.sum_bytes = chunk.len(),
                false => growth.added_bytes += chunk.len(),
            }
        }
    }

    pub async fn compact_grown(&mut self) {
        let is_due = |list: &Growth| list.added_bytes >= list.sum_bytes.max(SMALL_BYTES) || list.chunks >= MAX_CHUNKS;
        self.compact(is_due, Duration::MAX).await;
    }

    pub async fn compact_waiting(&mut self) {
        self.lists.retain(|_, list| list.added_bytes > 0 || list.since.elapsed() < REMEMBERED_FOR);
        let is_due = |list: &Growth| list.since.elapsed() >= WAITS[usize::from(list.sum_bytes > SMALL_BYTES / 4)];
        self.compact(is_due, Duration::from_millis(30)).await;
    }

    pub async fn compact_all(&mut self) {
        self.compact(|_| true, Duration::MAX).await;
    }

    /// A failure costs only memory until the next try, so it stops nothing.
    async fn compact(&mut self, is_due: fn(&Growth) -> bool, time: Duration) {
        let started = Instant::now();
        for (name, growth) in self.lists.iter_mut().filter(|(_, growth)| growth.added_bytes > 0 && is_due(growth)) {
            let max_names = if growth.list == List::Objectives { u32::MAX } else { self.max_routes };
            let compacted = compact(&self.keyspace, name, growth.day, max_names).await;
            growth.added_bytes = 0;
            growth.chunks = 1;
            growth.since = Instant::now();
            match compacted {
                Ok(bytes) if started.elapsed() < time => growth.sum_bytes = bytes,
                Ok(bytes) => return growth.sum_bytes = bytes,
                Err(error) => return tracing::debug!("latency: a list of {} is not compacted: {error}", growth.day),
            }
        }
    }
}

/// Returns the size of the sum.
async fn compact(keyspace: &Keyspace, name: &str, day: NaiveDate, max_names: u32) -> StoreResult<usize> {
    let chunks = days::read_list(keyspace, name).await?;
    let sum = Chunk::sum(chunks.iter().map(|stored| Chunk::decode(stored)), max_names)?;
    if sum.is_truncated() {
        days::mark_truncated(keyspace, day, "max_routes").await?;
    }
    let sum = sum.encode();
    let mut call = Call::default();
    if let Some(last) = chunks.last() {
        call.key(keyspace.key(name)).arg(chunks.len()).arg(&last[..ID_BYTES]).arg(&sum);
        keyspace.run::<()>(&COMPACT, &call).await?;
    }
    Ok(sum.len())
}
