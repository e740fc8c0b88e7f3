//! What the stores said a moment ago. However many ask for a key, one of them fetches it.

use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use moka::future::Cache;
use prometheus::IntCounter;
use tokio::sync::Semaphore;

use super::{Code, Problem};
use crate::metrics::METRICS;

const FRESH_FOR: Duration = Duration::from_millis(500);
const MAX_BYTES: u64 = 32 << 20;
const MAX_FETCHES: usize = 1024;

/// Errors are kept too, so that a failing store is not asked harder than a working one.
type Fetched<V> = Result<Arc<V>, Arc<Problem>>;

pub struct Recent<K, V> {
    cache: Cache<K, Fetched<V>, foldhash::quality::RandomState>,
    fetches: Arc<Semaphore>,
}

impl<K: Hash + Eq + Send + Sync + 'static, V: Send + Sync + 'static> Recent<K, V> {
    pub fn new(size: fn(&V) -> usize) -> Self {
        let weigh =
            move |_: &K, value: &Fetched<V>| u32::try_from(1024 + value.as_deref().map_or(0, size)).unwrap_or(u32::MAX);
        let builder = Cache::builder().time_to_live(FRESH_FOR).max_capacity(MAX_BYTES).weigher(weigh);
        Self { cache: builder.build_with_hasher(Default::default()), fetches: Arc::new(Semaphore::new(MAX_FETCHES)) }
    }

    pub async fn get<F>(&self, key: K, fetch: impl FnOnce(&K) -> F) -> Result<Arc<V>, Problem>
    where
        F: Future<Output = Result<V, Problem>> + Send + 'static,
    {
        let fetched = match self.cache.get(&key).await {
            Some(fetched) => fetched,
            None => {
                let fetch = Box::pin(fetch(&key));
                Box::pin(self.cache.get_with(key, self.run(fetch))).await
            }
        };
        fetched.map_err(Arc::unwrap_or_clone)
    }

    /// In a task of its own: a client that hangs up must not abandon a lease that others wait on.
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
        Ok(Arc::new(task.await.map_err(|_| overloaded())??))
    }
}

/// How a fetched value came about.
pub struct Origin {
    /// Until a read has been counted as the miss.
    computed: AtomicBool,
    fallback: bool,
}

impl Origin {
    pub fn new(computed: bool) -> Self {
        Self { computed: computed.into(), fallback: false }
    }

    /// Computed another way, since Redis failed.
    pub fn fallback() -> Self {
        Self { computed: true.into(), fallback: true }
    }

    pub fn is_fallback(&self) -> bool {
        self.fallback
    }
}

/// Counts a feature's reads. Of those that share one computation, the first is the miss.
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

    pub fn count(&self, Origin { computed, fallback }: &Origin) {
        if computed.load(Relaxed) && computed.swap(false, Relaxed) { &self.misses } else { &self.hits }.inc();
        if *fallback {
            self.fallbacks.inc();
        }
    }
}
