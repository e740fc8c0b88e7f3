//! Connections to Kafka, Redis and SQL, and the checkpoints that tie them together.

pub mod checkpoint;
pub mod kafka;
pub mod redis;
pub mod sql;

use std::sync::{Mutex, MutexGuard, PoisonError};

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    /// Worth trying again.
    #[error("{0}")]
    Transient(String),
    /// Going on would damage the figures: the process stops.
    #[error("{0}")]
    Fatal(String),
}

pub type StoreResult<T> = Result<T, StoreError>;

/// No lock in this crate guards an invariant that a panic could leave half kept.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Logs a failure when it starts and when it ends, however often it is retried in between.
pub struct Outage {
    subject: String,
    cause: Mutex<Option<String>>,
}

impl Outage {
    pub fn new(subject: impl Into<String>) -> Self {
        Self { subject: subject.into(), cause: Mutex::default() }
    }

    pub fn begin(&self, cause: impl ToString) {
        let cause = cause.to_string();
        if lock(&self.cause).replace(cause.clone()).is_none() {
            tracing::warn!("{} has stopped: {cause}", self.subject);
        }
    }

    pub fn end(&self) {
        if lock(&self.cause).take().is_some() {
            tracing::info!("{} is working again", self.subject);
        }
    }

    pub fn note<T>(&self, result: &StoreResult<T>) {
        match result {
            Ok(_) => self.end(),
            Err(error) => self.begin(error),
        }
    }

    pub fn cause(&self) -> Option<String> {
        lock(&self.cause).clone()
    }
}

/// Text that no other process or attempt will come up with.
pub fn unique_token() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}
