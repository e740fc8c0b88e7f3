//! Popular accommodations: reservations counted in Redis sorted sets, details from SQL.

pub mod accommodations;
mod keys;
mod reader;
mod routes;
mod rules;
mod writer;

pub use reader::Reader;
pub use routes::{Api, router};
pub use writer::Writer;

/// The Redis Cluster hash tag of all its keys.
pub const TAG: &str = "ranking";
