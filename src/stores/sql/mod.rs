//! The database: tallyd's own tables in managed mode, the user's in external mode.

mod connection;
mod database;
mod error;
mod key_type;
mod migrations;
mod server;
mod source;

pub use connection::{Connection, Dialect, Param, Row};
pub use database::{Database, within};
pub use migrations::Access;
pub use server::READ_TIMEOUT;
pub use source::{Cells, Select, Source, SourceSpec};
