//! Tells what a projection's commits have changed.

use crate::stores::StoreResult;
use crate::stores::sql::{Connection, Param, Row};

/// A row of `tallyd_changes`: the commit with the number `seq` has changed `id`.
#[derive(Clone, Default)]
pub struct NotedChange {
    pub seq: i64,
    pub id: String,
}

impl NotedChange {
    const SEQ_COLUMN: usize = 0;
    const ID_COLUMN: usize = 1;

    /// The next changes of the projection, in the order of their commits.
    pub async fn following(
        &self,
        connection: &mut Connection,
        projection: &str,
        limit: usize,
    ) -> StoreResult<Vec<Self>> {
        let sql = format!(
            "select seq, id from tallyd_changes where projection = $1 and (seq, id) > ($2, $3) \
            order by seq, id limit {limit}"
        );
        let params = [Param::text(projection), Param::int(self.seq), Param::text(&self.id)];
        let read_change = |row: &dyn Row| {
            let seq = row.int(Self::SEQ_COLUMN)?.unwrap_or(0);
            let id = row.text(Self::ID_COLUMN)?.unwrap_or_default().to_owned();
            Ok(Self { seq, id })
        };
        connection.all(&sql, &params, read_change).await
    }
}
