//! Redis: a guarded connection, keyspaces on it, and the scripts that run on those.

mod connection;
mod keyspace;
mod script;
mod sentinel;

pub use connection::Redis;
pub use keyspace::Keyspace;
pub use script::{Call, Script, expiry_arg};
