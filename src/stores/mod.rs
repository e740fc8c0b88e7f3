//! Connections to Kafka, Redis and SQL, and the checkpoints that tie them together.

pub mod checkpoint;
mod error;
pub mod kafka;
mod outage;
pub mod redis;
pub mod sql;

pub use error::{StoreError, StoreResult};
pub use outage::Outage;
