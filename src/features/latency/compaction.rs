//! Replaces a list's chunks by their sum, which changes no figure. A list is read back once it has doubled, so
//! compaction costs about as much as the writes did, however large the list is.

use std::collections::HashMap;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use chrono::NaiveDate;

use super::batch::Part;
use super::chunk::{Chunk, ID_BYTES, NO_NAME_LIMIT};
use super::days;
use super::keys::List;
use crate::stores::StoreResult;
use crate::stores::redis::{Call, Keyspace, Script};

static COMPACT: LazyLock<Script> = LazyLock::new(|| Script::new("allow-oom", include_str!("compact.lua")));

/// A list is not worth compacting for its growth until this much has been added to it.
const MIN_GROWTH_BYTES: usize = 64 << 10;
const MAX_CHUNKS: usize = 1000;

/// A list up to this size is cheap to compact, so its chunks wait only for a short time.
const SMALL_LIST_BYTES: usize = 16 << 10;
const SMALL_LIST_WAIT: Duration = Duration::from_secs(2);
const LARGE_LIST_WAIT: Duration = Duration::from_secs(30);
/// After this time, a tick starts no further compaction.
const TIME_PER_TICK: Duration = Duration::from_millis(30);

/// A list that gets no chunk for this long is forgotten.
const REMEMBERED_FOR: Duration = Duration::from_secs(600);

/// How a list has grown, as far as this writer knows.
struct Growth {
    day: NaiveDate,
    list: List,
    /// The list's size when it was last compact.
    sum_bytes: usize,
    added_bytes: usize,
    chunks: usize,
    /// When the list was last compact.
    last_compact: Instant,
}

impl Growth {
    fn new(day: NaiveDate, list: List) -> Self {
        Self { day, list, sum_bytes: 0, added_bytes: 0, chunks: 0, last_compact: Instant::now() }
    }

    fn is_compact(&self) -> bool {
        self.added_bytes == 0
    }

    fn has_grown(&self) -> bool {
        self.added_bytes >= self.sum_bytes.max(MIN_GROWTH_BYTES) || self.chunks >= MAX_CHUNKS
    }

    fn has_waited(&self) -> bool {
        let wait = if self.sum_bytes > SMALL_LIST_BYTES { LARGE_LIST_WAIT } else { SMALL_LIST_WAIT };
        self.last_compact.elapsed() >= wait
    }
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

    /// `lengths` has the length of each of the parts' lists, after the parts were written.
    pub fn note_written(&mut self, parts: &[Part], lengths: &[usize]) {
        let mut lengths = lengths.iter().copied();
        for part in parts {
            for (list, chunk) in &part.chunks {
                let Some(length) = lengths.next() else { return };
                let name = list.name(part.day, &part.service);
                let growth = self.lists.entry(name).or_insert_with(|| Growth::new(part.day, *list));
                if growth.is_compact() {
                    growth.last_compact = Instant::now();
                }
                growth.chunks = length;

                // A single chunk is its own sum. But only a compaction notices that a day has too many routes.
                if length == 1 && part.route_count <= self.max_routes as usize {
                    growth.sum_bytes = chunk.len();
                } else {
                    growth.added_bytes += chunk.len();
                }
            }
        }
    }

    pub async fn compact_grown(&mut self) {
        self.compact(Growth::has_grown, Duration::MAX).await;
    }

    pub async fn compact_waiting(&mut self) {
        self.lists.retain(|_, growth| !growth.is_compact() || growth.last_compact.elapsed() < REMEMBERED_FOR);
        self.compact(Growth::has_waited, TIME_PER_TICK).await;
    }

    pub async fn compact_all(&mut self) {
        self.compact(|_| true, Duration::MAX).await;
    }

    /// A failure only costs memory until the next try, so it is not passed on to the writer.
    async fn compact(&mut self, is_due: fn(&Growth) -> bool, time_limit: Duration) {
        let started = Instant::now();
        for (name, growth) in &mut self.lists {
            if growth.is_compact() || !is_due(growth) {
                continue;
            }

            let max_names = if growth.list == List::Objectives { NO_NAME_LIMIT } else { self.max_routes };
            let compacted = compact_list(&self.keyspace, name, growth.day, max_names).await;
            growth.added_bytes = 0;
            growth.chunks = 1;
            growth.last_compact = Instant::now();
            match compacted {
                Ok(sum_bytes) => growth.sum_bytes = sum_bytes,
                Err(error) => {
                    tracing::debug!("latency: a list of {} is not compacted: {error}", growth.day);
                    return;
                }
            }

            if started.elapsed() >= time_limit {
                return;
            }
        }
    }
}

/// Returns the size of the sum.
async fn compact_list(keyspace: &Keyspace, name: &str, day: NaiveDate, max_names: u32) -> StoreResult<usize> {
    let chunks = days::read_list(keyspace, name).await?;
    let sum = Chunk::sum(&chunks, max_names)?;
    if sum.is_truncated() {
        days::mark_truncated(keyspace, day, "max_routes").await?;
    }

    let encoded_sum = sum.encode();
    if let Some(last) = chunks.last() {
        let mut call = Call::default();
        call.key(keyspace.key(name)).arg(chunks.len()).arg(&last[..ID_BYTES]).arg(&encoded_sum);
        keyspace.run::<()>(&COMPACT, &call).await?;
    }
    Ok(encoded_sum.len())
}
