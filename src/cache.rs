//! A cache with a limit on its bytes.
//!
//! moka is large, and is compiled anew for each pair of key and value types. So this module hides those types from
//! moka, which is then compiled once.

use std::any::Any;
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use moka::policy::EvictionPolicy;

trait AnyKey: Any + Send + Sync {
    fn hash_into(&self, hasher: &mut dyn Hasher);
    fn equals(&self, other: &dyn Any) -> bool;
}

impl<K: Hash + Eq + Any + Send + Sync> AnyKey for K {
    fn hash_into(&self, mut hasher: &mut dyn Hasher) {
        self.hash(&mut hasher);
    }

    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }
}

impl Hash for dyn AnyKey {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.hash_into(hasher);
    }
}

impl PartialEq for dyn AnyKey {
    fn eq(&self, other: &Self) -> bool {
        self.equals(other)
    }
}

impl Eq for dyn AnyKey {}

#[derive(Clone)]
struct Entry {
    value: Arc<dyn Any + Send + Sync>,
    bytes: u32,
}

type Entries = moka::future::Cache<Box<dyn AnyKey>, Entry, foldhash::quality::RandomState>;

pub struct Cache<K, V> {
    entries: Entries,
    estimate_bytes: Box<dyn Fn(&V) -> usize + Send + Sync>,
    key_type: PhantomData<K>,
}

impl<K: Hash + Eq + Send + Sync + 'static, V: Clone + Send + Sync + 'static> Cache<K, V> {
    /// Without a `time_to_live`, an entry stays until it is the least recently used entry of a full cache.
    pub fn new(
        max_bytes: u64,
        time_to_live: Option<Duration>,
        estimate_bytes: impl Fn(&V) -> usize + Send + Sync + 'static,
    ) -> Self {
        Self {
            entries: new_entries(max_bytes, time_to_live),
            estimate_bytes: Box::new(estimate_bytes),
            key_type: PhantomData,
        }
    }

    pub async fn get(&self, key: &K) -> Option<V> {
        self.entries.get::<dyn AnyKey>(key).await.map(Self::value_of)
    }

    pub async fn insert(&self, key: K, value: V) {
        self.entries.insert(Box::new(key), self.entry_of(value)).await;
    }

    /// Concurrent callers with the same key share one `compute`.
    pub async fn get_or_compute(&self, key: K, compute: impl Future<Output = V> + Send) -> V {
        let compute: BoxFuture<'_, Entry> = Box::pin(async { self.entry_of(compute.await) });
        Self::value_of(self.entries.get_with(Box::new(key), compute).await)
    }

    fn entry_of(&self, value: V) -> Entry {
        let bytes = u32::try_from((self.estimate_bytes)(&value)).unwrap_or(u32::MAX);
        Entry { value: Arc::new(value), bytes }
    }

    fn value_of(entry: Entry) -> V {
        entry.value.downcast_ref::<V>().expect("only `entry_of` makes entries").clone()
    }
}

fn new_entries(max_bytes: u64, time_to_live: Option<Duration>) -> Entries {
    let builder = moka::future::Cache::builder().max_capacity(max_bytes).weigher(|_, entry: &Entry| entry.bytes);
    let builder = match time_to_live {
        Some(time_to_live) => builder.time_to_live(time_to_live),
        None => builder.eviction_policy(EvictionPolicy::lru()),
    };
    builder.build_with_hasher(Default::default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_value_is_found_by_an_equal_key_and_computed_once() {
        let cache: Cache<(String, u8), u32> = Cache::new(1000, None, |_| 1);
        cache.insert(("a".into(), 1), 10).await;
        assert_eq!(cache.get(&("a".into(), 1)).await, Some(10));
        assert_eq!(cache.get(&("a".into(), 2)).await, None);

        assert_eq!(cache.get_or_compute(("b".into(), 1), async { 20 }).await, 20);
        assert_eq!(cache.get_or_compute(("b".into(), 1), async { 30 }).await, 20);
        assert_eq!(cache.get(&("b".into(), 1)).await, Some(20));
    }
}
