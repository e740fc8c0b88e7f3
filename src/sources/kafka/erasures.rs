//! The erasure topic, which outlives Redis and the database. A record names its item only by a digest.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex, Once};

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use rdkafka::Message;
use serde::{Deserialize, Serialize};

use super::own_topic::{read_to_end, topic_bounds};
use super::publisher::{Publication, Publisher};
use crate::decode::ITEM_ERASED;
use crate::stores::kafka::Kafka;
use crate::stores::{StoreError, StoreResult};
use crate::util::lock;

/// A digest starts with the item's quick hash, in this many hexadecimal digits.
const QUICK_HASH_DIGITS: usize = 8;

fn quick_hash(item: &[u8]) -> u32 {
    xxhash_rust::xxh3::xxh3_64(item) as u32
}

/// Digests are stored, so this function must never change.
fn digest_of(item: &[u8]) -> String {
    let sha = openssl::sha::sha256(&[b"tallyd item\0", item].concat());
    format!("{:08x}{}", quick_hash(item), BASE64_STANDARD_NO_PAD.encode(sha))
}

/// A set of items that are known only by their digests.
#[derive(Clone, Default)]
pub struct ErasedItems {
    /// Spares nearly every other item the slow digest.
    quick_hashes: foldhash::HashSet<u32>,
    digests: foldhash::HashSet<String>,
}

impl ErasedItems {
    pub fn new(digests: impl IntoIterator<Item = String>) -> Self {
        let digests: foldhash::HashSet<String> = digests.into_iter().collect();
        let quick_hash_in = |digest: &String| u32::from_str_radix(digest.get(..QUICK_HASH_DIGITS)?, 16).ok();
        Self { quick_hashes: digests.iter().filter_map(quick_hash_in).collect(), digests }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.digests.is_empty()
    }

    #[inline]
    pub fn contains(&self, item: impl AsRef<[u8]>) -> bool {
        let item = item.as_ref();
        !self.is_empty() && self.quick_hashes.contains(&quick_hash(item)) && self.digests.contains(&digest_of(item))
    }
}

/// A record of the topic.
#[derive(Serialize, Deserialize)]
struct Erasure {
    r#type: String,
    namespace: String,
    /// `None` stands for every ranking, including those that are declared later.
    ranking: Option<String>,
    digest: String,
}

/// The erasures that this process knows of. Clones share them.
#[derive(Clone, Default)]
pub struct ErasureLog {
    /// By [`Erasure::ranking`].
    digests: Arc<Mutex<BTreeMap<Option<String>, BTreeSet<String>>>>,
    /// How far each partition has been read.
    positions: Arc<Mutex<HashMap<i32, i64>>>,
}

impl ErasureLog {
    fn add(&self, erasure: Erasure) {
        lock(&self.digests).entry(erasure.ranking).or_default().insert(erasure.digest);
    }

    /// Reads the erasures that have come since the last call. Blocks. Without the right to describe the topic there are
    /// no erasures, as in a cluster whose rules have never heard of the topic.
    pub fn read_on(&self, kafka: &Kafka) -> StoreResult<()> {
        static WARNING: Once = Once::new();
        let topic = kafka.erasure_topic();
        let bounds = match topic_bounds(kafka, topic) {
            Err(StoreError::Forbidden(_)) => {
                WARNING.call_once(|| tracing::warn!("erased items may come back: grant Read and Describe on {topic}"));
                return Ok(());
            }
            bounds => bounds?,
        };

        read_to_end(kafka, topic, &bounds, &mut lock(&self.positions), |record| {
            if let Ok(erasure) = serde_json::from_slice::<Erasure>(record.payload().unwrap_or_default())
                && erasure.r#type == ITEM_ERASED
                && erasure.namespace == kafka.namespace()
            {
                self.add(erasure);
            }
            Ok(())
        })
    }

    /// For work that needs no Kafka, and then relies on a store's own copy of the erasures. If that store was emptied, a
    /// worker removes whatever erased items the work brings.
    pub fn read_on_if_reachable(&self, kafka: &Kafka) {
        if !kafka.refuses_connections()
            && let Err(error) = self.read_on(kafka)
        {
            tracing::debug!("the erasure topic is not read: {error}");
        }
    }

    /// Returns once the broker has the erasure.
    pub fn publish(
        &self,
        item: &str,
        ranking: Option<&str>,
        kafka: &Kafka,
        runtime: &tokio::runtime::Handle,
    ) -> anyhow::Result<()> {
        let erasure = Erasure {
            r#type: ITEM_ERASED.into(),
            namespace: kafka.namespace().into(),
            ranking: ranking.map(Into::into),
            digest: digest_of(item.as_bytes()),
        };
        let json = serde_json::to_string(&erasure)?;

        kafka.ensure_erasure_topic(runtime)?;
        let mut publisher = Publisher::new(kafka, runtime)?;
        // With the record itself as its key, compaction removes only repeats.
        publisher.publish(Publication::new(kafka.erasure_topic(), Some(&json), json.as_bytes()))?;
        publisher.settle()?;

        self.add(erasure);
        Ok(())
    }

    /// Rises with each new erasure, and is 0 while no erasure is known.
    pub fn version(&self) -> usize {
        lock(&self.digests).values().map(BTreeSet::len).sum()
    }

    /// The erasures for a store that these rankings use.
    pub fn scope(&self, rankings: Vec<String>) -> ErasureScope {
        ErasureScope { log: self.clone(), rankings }
    }
}

/// The erasures that apply to one store.
#[derive(Clone)]
pub struct ErasureScope {
    log: ErasureLog,
    /// A store that several rankings share loses an item only once all of those rankings have.
    rankings: Vec<String>,
}

impl ErasureScope {
    pub fn rankings(&self) -> &[String] {
        &self.rankings
    }

    /// Rises whenever [`Self::digests`] may have changed.
    pub fn version(&self) -> usize {
        self.log.version()
    }

    pub fn digests(&self) -> Vec<String> {
        let by_ranking = lock(&self.log.digests);
        let digests_of = |ranking: &String| by_ranking.get(&Some(ranking.clone()));

        let mut digests = self.rankings.first().and_then(digests_of).cloned().unwrap_or_default();
        for ranking in &self.rankings {
            let erased = digests_of(ranking);
            digests.retain(|digest| erased.is_some_and(|erased| erased.contains(digest)));
        }
        digests.extend(by_ranking.get(&None).into_iter().flatten().cloned());
        digests.into_iter().collect()
    }

    pub fn covers(&self, item: &str) -> bool {
        ErasedItems::new(self.digests()).contains(item)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_digest_keeps_its_stored_form_and_finds_only_its_item() {
        assert_eq!(digest_of(b"player-7"), "26944322TZn+WeVJoTnSZ0XFso3/SQ9d5cwIhK/deag03Z3L10M");
        let erased = ErasedItems::new([digest_of(b"player-7"), "damaged".into()]);
        assert!(erased.contains("player-7"));
        assert!(!erased.contains("player-70") && !erased.contains("Player-7") && !erased.contains(""));
    }
}
