//! Parts of statements that several commits need, mostly for handling many rows at once.

use crate::pipeline::Side;
use crate::stores::StoreResult;
use crate::stores::sql::{Connection, Dialect, Param};

const ROWS_PER_STATEMENT: usize = 250;

/// Ends the name of a table. A rebuild fills a temporary copy of each table.
pub fn table_suffix(side: Side) -> &'static str {
    match side {
        Side::Live => "",
        Side::Staged => "_staged",
    }
}

/// `head` is the part of the statement before `values`, and `tail` is the part after the rows.
pub async fn insert(connection: &mut Connection, head: &str, tail: &str, rows: Vec<Vec<Param>>) -> StoreResult<()> {
    let dialect = connection.dialect();
    for chunk in rows.chunks(ROWS_PER_STATEMENT) {
        let values = placeholders(dialect, chunk);
        connection.execute(&format!("{head} values {values} {tail}"), &chunk.concat()).await?;
    }
    Ok(())
}

/// For example `($1, $2), ($3, $4)`.
fn placeholders(dialect: Dialect, rows: &[Vec<Param>]) -> String {
    let mut row_texts: Vec<String> = Vec::new();
    let mut earlier_params = 0;
    for row in rows {
        let marks: Vec<String> = (1..=row.len()).map(|column| dialect.mark(earlier_params + column)).collect();
        row_texts.push(format!("({})", marks.join(", ")));
        earlier_params += row.len();
    }
    row_texts.join(", ")
}

/// A condition on a table's rows, with its parameter.
pub struct Selection {
    pub condition: String,
    pub params: [Param; 1],
}

/// Selects the rows whose `columns` equal an element of `values`. Each element is a list with a value for each column.
pub fn among(dialect: Dialect, columns: &[&str], values: impl serde::Serialize) -> Selection {
    let elements = if dialect == Dialect::Sqlite { "json_each($1)" } else { "json_array_elements(cast($1 as json))" };
    let parts: Vec<String> = (0..columns.len()).map(|index| format!("value ->> {index}")).collect();
    Selection {
        condition: format!("({}) in (select {} from {elements})", columns.join(", "), parts.join(", ")),
        params: [Param::text(&serde_json::json!(values).to_string())],
    }
}
