//! Logging of a failure that lasts.

use std::sync::Mutex;

use super::StoreResult;
use crate::util::lock;

/// Logs a failure when it starts and when it ends, however often it is retried in between.
pub struct Outage {
    subject: String,
    /// `None` while the subject works.
    cause: Mutex<Option<String>>,
}

impl Outage {
    pub fn new(subject: impl Into<String>) -> Self {
        Self { subject: subject.into(), cause: Mutex::default() }
    }

    pub fn begin(&self, cause: impl ToString) {
        let cause = cause.to_string();
        let was_working = lock(&self.cause).replace(cause.clone()).is_none();
        if was_working {
            tracing::warn!("{} has stopped: {cause}", self.subject);
        }
    }

    pub fn end(&self) {
        let had_stopped = lock(&self.cause).take().is_some();
        if had_stopped {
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
