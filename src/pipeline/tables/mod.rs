//! Rows in tallyd's own SQL tables: how a batch is committed, rebuilt and erased.
//! A feature supplies only a [`TableSet`].

mod changes;
mod defects;
mod erased_items;
mod people;
mod shelf_rows;
mod shelves;
mod staging;
mod statements;
pub mod stored_catalogs;
mod table;
mod table_set;
mod transaction;
mod writer;

pub use changes::NotedChange;
pub use defects::Defect;
pub use erased_items::is_purged;
pub use people::People;
pub use staging::SqlStaging;
pub use table::{Table, digest};
pub use table_set::{DeclaredTables, TableRows, TableSet};
pub use transaction::last_seq;
pub use writer::TableWriter;
