//! Redis: a guarded connection, and each feature's space of keys on it.

mod connection;
mod space;

pub use connection::Redis;
pub use space::{Call, Script, Space};
