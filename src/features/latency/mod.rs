//! Response times: per day, a capped list of raw samples and mergeable histograms in Redis.

mod histogram;
pub mod keys;
mod routes;
mod rules;
mod segment;
mod writer;

pub use routes::{Api, Reader, router};
pub use writer::{Request, Writer};

/// The Redis Cluster hash tag of all its keys.
pub const TAG: &str = "latency";
