//! The tables of one projection, and how an event becomes their rows.

use super::{People, Table};
use crate::decode::Fields;
use crate::pipeline::Place;
use crate::sources::kafka::ErasureScope;
use crate::stores::sql::Param;

/// Each row with the index of its table in [`TableSet::tables`]. In the table of [`People`], a row that is only a key
/// erases that person. An event without rows is ignored.
pub type TableRows = Vec<(usize, Vec<Param>)>;

type ReadRows = dyn Fn(Fields<'_>, Place) -> Result<TableRows, String> + Send + Sync;

/// A change of a row is noted under the id in its first key column.
pub struct TableSet {
    /// The name under which this projection's checkpoints are stored.
    pub name: String,
    pub tables: &'static [Table],
    pub rows: Box<ReadRows>,
    /// The rows that an event writes even though it is rejected.
    pub salvage: Option<fn(Fields<'_>) -> TableRows>,
    pub people: Option<&'static People>,
    /// Set if the rows are items of rankings, and so can be erased.
    pub erasures: Option<ErasureScope>,
    /// Set for a projection that the settings declare.
    pub declared: Option<DeclaredTables>,
}

/// The projections that the settings declare share their tables. The column `projection` holds a row's [`TableSet::name`],
/// and the column `definition` a digest of the settings under which the row was made.
pub struct DeclaredTables {
    /// The digest of the present settings.
    pub definition: i64,
    pub has_topics: bool,
    /// Statements that add to a rebuild's rows the live rows that must outlast the rebuild.
    pub before_swap: String,
}

impl TableSet {
    pub fn new(
        name: &str,
        tables: &'static [Table],
        rows: impl Fn(Fields<'_>, Place) -> Result<TableRows, String> + Send + Sync + 'static,
    ) -> Self {
        Self {
            name: name.into(),
            tables,
            rows: Box::new(rows),
            salvage: None,
            people: None,
            erasures: None,
            declared: None,
        }
    }

    /// The condition that selects this projection's rows.
    pub fn own_rows(&self) -> String {
        if self.declared.is_some() { format!("projection = '{}'", self.name) } else { "1 = 1".into() }
    }
}
