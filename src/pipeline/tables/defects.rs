//! What keeps a declared projection's rows from being relied on.

use super::TableSet;
use super::transaction::stored_checkpoints;
use crate::stores::StoreResult;
use crate::stores::checkpoint::Beginning;
use crate::stores::sql::Connection;

#[derive(Clone, Copy, PartialEq)]
pub enum Defect {
    /// A worker has noticed that the database lost the rows, and no rebuild has followed.
    Lost,
    /// The projection has no rows, and no worker has begun to read topics into it.
    Unfed,
    /// A row was made under other settings.
    Outdated,
}

impl TableSet {
    pub async fn defect(&self, connection: &mut Connection) -> StoreResult<Option<Defect>> {
        let Some(declared) = &self.declared else { return Ok(None) };
        let beginning = Beginning::of(&stored_checkpoints(connection, &self.name).await?);
        if beginning.is_some_and(|beginning| beginning.lost) {
            return Ok(Some(Defect::Lost));
        }

        let own_rows = self.own_rows();
        let mut definitions: Vec<i64> = Vec::new();
        for table in self.tables {
            // An index finds the least and the greatest value at once.
            let name = table.name;
            let sql = format!(
                "select min(definition) from {name} where {own_rows} \
                union all select max(definition) from {name} where {own_rows}"
            );
            definitions.extend(connection.all(&sql, &[], |row| row.int(0)).await?.into_iter().flatten());
        }

        let is_fed_by_worker = declared.has_topics && beginning.is_some();
        if definitions.is_empty() && !is_fed_by_worker {
            return Ok(Some(Defect::Unfed));
        }
        Ok(definitions.iter().any(|definition| *definition != declared.definition).then_some(Defect::Outdated))
    }
}
