//! The tables of one projection, and how an event becomes their rows.

use super::{People, Table};
use crate::decode::Fields;
use crate::stores::sql::Param;

/// Each row with the index of its table in [`TableSet::tables`]. In the table of [`People`], a row that is only a key
/// erases that person.
pub type TableRows = Vec<(usize, Vec<Param>)>;

/// A change of a row evicts the id in its first key column.
pub struct TableSet {
    /// The name under which this projection's checkpoints are stored.
    pub name: &'static str,
    pub tables: &'static [Table],
    pub rows: fn(Fields<'_>) -> Result<TableRows, String>,
    /// The rows that an event writes even though it is rejected.
    pub salvage: Option<fn(Fields<'_>) -> TableRows>,
    pub people: Option<People>,
}
