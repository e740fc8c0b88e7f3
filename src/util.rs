//! Small helpers that any layer may use.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Ignores poisoning. No lock in this crate guards an invariant that a panic could break.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A random text that is unique among all processes and attempts.
pub fn unique_token() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

/// Runs `work` with the log switched off. Use this for work that is repeated later, and logs its warnings then.
pub fn without_log<T>(work: impl FnOnce() -> T) -> T {
    tracing::subscriber::with_default(tracing::subscriber::NoSubscriber::new(), work)
}
