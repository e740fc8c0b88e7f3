//! The tables of one projection, and how an event becomes their rows.

use super::{People, Table};
use crate::decode::Fields;
use crate::stores::sql::Param;

/// Each with its index in [`TableSet::tables`]. One of [`People`] that is only a key erases that person.
pub type TableRows = Vec<(usize, Vec<Param>)>;

/// A change of a row evicts the id in its first key column.
pub struct TableSet {
    /// The name under which this projection's checkpoints are stored.
    pub name: &'static str,
    pub tables: &'static [Table],
    pub rows: fn(Fields<'_>) -> Result<TableRows, String>,
    /// The rows that a rejected event writes all the same.
    pub salvage: Option<fn(Fields<'_>) -> TableRows>,
    pub people: Option<People>,
}
