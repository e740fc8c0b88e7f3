//! Caches what the stores said a moment ago. Concurrent requests for a key share one fetch.

use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use prometheus::IntCounter;
use tokio::sync::Semaphore;

use super::{Code, Problem};
use crate::cache::Cache;
use crate::metrics::METRICS;

const FRESH_FOR: Duration = Duration::from_millis(500);
const MAX_BYTES: u64 = 32 << 20;
/// What an entry is assumed to take besides its value.
const ENTRY_OVERHEAD_BYTES: usize = 1024;
const MAX_FETCHES: usize = 1024;

/// Errors are cached too, so that a failing store gets no more requests than a working store.
type Fetched<V> = Result<Arc<V>, Arc<Problem>>;

pub struct Recent<K, V> {
    cache: Cache<K, Fetched<V>>,
    fetches: Arc<Semaphore>,
}

impl<K: Hash + Eq + Send + Sync + 'static, V: Send + Sync + 'static> Recent<K, V> {
    /// `size` estimates a value's bytes.
    pub fn new(size: fn(&V) -> usize) -> Self {
        let weigh = move |fetched: &Fetched<V>| ENTRY_OVERHEAD_BYTES + fetched.as_deref().map_or(0, size);
        Self { cache: Cache::new(MAX_BYTES, Some(FRESH_FOR), weigh), fetches: Arc::new(Semaphore::new(MAX_FETCHES)) }
    }

    pub async fn get<F>(&self, key: K, fetch: impl FnOnce(&K) -> F) -> Result<Arc<V>, Problem>
    where
        F: Future<Output = Result<V, Problem>> + Send + 'static,
    {
        let fetched = match self.cache.get(&key).await {
            Some(fetched) => fetched,
            None => {
                let fetch = Box::pin(fetch(&key));
                Box::pin(self.cache.get_or_compute(key, self.run(fetch))).await
            }
        };
        fetched.map_err(Arc::unwrap_or_clone)
    }

    /// Runs the fetch in a task of its own, since a client that hangs up must not abandon a lease that others wait on.
    async fn run(&self, fetch: impl Future<Output = Result<V, Problem>> + Send + 'static) -> Fetched<V> {
        let overloaded = || Code::Unavailable.because("too many answers are being computed");
        let Ok(permit) = self.fetches.clone().try_acquire_owned() else {
            METRICS.http_refused.inc();
            return Err(overloaded().into());
        };

        let task = tokio::spawn(async move {
            let _permit = permit;
            fetch.await
        });
        let fetched = task.await.map_err(|_| overloaded())?;
        fetched.map(Arc::new).map_err(Arc::new)
    }
}

/// How a fetched value came about.
pub struct Origin {
    /// True from the computation of the value until a read has been counted as the miss.
    has_uncounted_miss: AtomicBool,
    is_fallback: bool,
}

impl Origin {
    pub fn computed() -> Self {
        Self { has_uncounted_miss: true.into(), is_fallback: false }
    }

    pub fn cached() -> Self {
        Self { has_uncounted_miss: false.into(), is_fallback: false }
    }

    /// The value was computed another way, since Redis failed.
    pub fn fallback() -> Self {
        Self { has_uncounted_miss: true.into(), is_fallback: true }
    }

    pub fn is_fallback(&self) -> bool {
        self.is_fallback
    }

    /// Returns `true` at most once. The load spares the hits a write to shared memory.
    fn take_miss(&self) -> bool {
        self.has_uncounted_miss.load(Relaxed) && self.has_uncounted_miss.swap(false, Relaxed)
    }
}

/// Counts a feature's reads. Of the reads that share one computation, the first is the miss.
pub struct CacheMeter {
    hits: IntCounter,
    misses: IntCounter,
    fallbacks: IntCounter,
}

impl CacheMeter {
    pub fn new(feature: &str) -> Self {
        let requests = |result: &str| METRICS.cache_requests.with_label_values(&[feature, result]);
        Self {
            hits: requests("hit"),
            misses: requests("miss"),
            fallbacks: METRICS.fallbacks.with_label_values(&[feature]),
        }
    }

    pub fn count(&self, origin: &Origin) {
        if origin.take_miss() {
            self.misses.inc();
        } else {
            self.hits.inc();
        }
        if origin.is_fallback {
            self.fallbacks.inc();
        }
    }
}
