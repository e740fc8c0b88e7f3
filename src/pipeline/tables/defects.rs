//! What keeps a declared projection's rows from being relied on.

use super::TableSet;
use super::transaction::stored_checkpoints;
use crate::pipeline::fed_files::Stamp;
use crate::stores::StoreResult;
use crate::stores::checkpoint::Beginning;
use crate::stores::sql::Connection;

#[derive(Clone, Copy, PartialEq)]
pub enum Defect {
    /// A worker has noticed that the database lost the rows, and no rebuild has followed.
    Lost,
    /// Neither a worker nor a file has fed the projection, or the database has lost all trace of that.
    Unfed,
    /// A row was made under other settings.
    Outdated,
}

impl TableSet {
    pub async fn defect(&self, connection: &mut Connection) -> StoreResult<Option<Defect>> {
        let Some(declared) = &self.declared else { return Ok(None) };
        let checkpoints = stored_checkpoints(connection, &self.name).await?;
        let beginning = Beginning::of(&checkpoints);
        if beginning.is_some_and(|beginning| beginning.lost) {
            return Ok(Some(Defect::Lost));
        }
        let is_fed_by_worker = declared.has_topics && beginning.is_some();
        if !is_fed_by_worker && !Stamp::of(&checkpoints).has_files {
            return Ok(Some(Defect::Unfed));
        }

        let own_rows = self.own_rows();
        for table in self.tables {
            // An index finds the least and the greatest value at once.
            let name = table.name;
            let sql = format!(
                "select min(definition) from {name} where {own_rows} \
                union all select max(definition) from {name} where {own_rows}"
            );
            let definitions = connection.all(&sql, &[], |row| row.int(0)).await?;
            if definitions.into_iter().flatten().any(|definition| definition != declared.definition) {
                return Ok(Some(Defect::Outdated));
            }
        }
        Ok(None)
    }
}
