//! Redis: a connection behind a breaker, the features' keyspaces, and the scripts that run in a keyspace.

mod connection;
mod keyspace;
mod script;
mod sentinel;

pub use connection::{Redis, a_few_at_once};
pub use keyspace::Keyspace;
pub use script::{Call, Script, expiry_arg};
