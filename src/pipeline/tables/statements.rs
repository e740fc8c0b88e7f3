//! Statements that take many rows at once.

use crate::stores::StoreResult;
use crate::stores::sql::{Connection, Dialect, Param};

const ROWS_PER_STATEMENT: usize = 250;

pub async fn insert(connection: &mut Connection, (head, tail): (&str, &str), rows: Vec<Vec<Param>>) -> StoreResult<()> {
    let dialect = connection.dialect();
    for chunk in rows.chunks(ROWS_PER_STATEMENT) {
        let mut count = 0;
        let mut marks = |row: &Vec<Param>| {
            count += row.len();
            format!("({})", (count - row.len()..count).map(|at| dialect.mark(at + 1)).collect::<Vec<_>>().join(", "))
        };
        let values = chunk.iter().map(&mut marks).collect::<Vec<_>>().join(", ");
        connection.execute(&format!("{head} values {values} {tail}"), &chunk.concat()).await?;
    }
    Ok(())
}

/// A condition on a table's rows, and the list that is its parameter.
pub fn among(dialect: Dialect, columns: &[&str], values: impl serde::Serialize) -> (String, [Param; 1]) {
    let elements = if dialect == Dialect::Sqlite { "json_each($1)" } else { "json_array_elements(cast($1 as json))" };
    let parts = Vec::from_iter((0..columns.len()).map(|at| format!("value ->> {at}"))).join(", ");
    let list = Param::text(&serde_json::json!(values).to_string());
    (format!("({}) in (select {parts} from {elements})", columns.join(", ")), [list])
}
