//! Form statistics: applications in SQL, tallied on demand and cached in Redis until one changes.

mod answer;
mod cache;
mod routes;
pub mod tables;
mod tally;

pub use cache::{Reader, keys_of};
pub use routes::{Api, router};

/// The Redis Cluster hash tag of all its keys.
pub const TAG: &str = "forms";
