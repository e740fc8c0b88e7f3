//! Two helpers that every layer needs.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// No lock in this crate guards an invariant that a panic could leave half kept.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Text that no other process or attempt will come up with.
pub fn unique_token() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

/// For work that is done again later, and warns then.
pub fn without_log<T>(work: impl FnOnce() -> T) -> T {
    tracing::subscriber::with_default(tracing::subscriber::NoSubscriber::new(), work)
}
