//! What every commit to SQL does around its rows: lock, compare checkpoints, note the changed ids, move on.

use std::collections::BTreeSet;

use super::sql_shelves;
use crate::calendar::Moment;
use crate::stores::StoreResult;
use crate::stores::checkpoint::{Checkpoints, Commit, Move};
use crate::stores::sql::{Connection, Param, Row};

const ROWS_PER_STATEMENT: usize = 250;

/// The head and the tail of the statement that notes changed ids.
pub const NOTE: (&str, &str) = (
    "insert into tallyd_changes (projection, id, seq)",
    "on conflict (projection, id) do update set seq = excluded.seq",
);

pub async fn stored(connection: &mut Connection, name: &str) -> StoreResult<Checkpoints> {
    let sql = "select source, checkpoint from tallyd_checkpoints where projection = $1";
    let pair = |row: &dyn Row| Ok((row.text(0)?.unwrap_or_default().into(), row.text(1)?.unwrap_or_default().into()));
    Ok(connection.all(sql, &[Param::text(name)], pair).await?.into_iter().collect())
}

/// The sequence number of the projection's last commit.
pub async fn last_seq(connection: &mut Connection, name: &str) -> StoreResult<i64> {
    connection.number("select seq from tallyd_writers where name = $1", &[Param::text(name)]).await
}

/// Opens a transaction that no other commit of the projection `name` overlaps, and returns its sequence number;
/// or says why it must not go on. Only `holder` may commit during its hold, and only then.
///
/// The number follows the clock, so that it still rises after the database was restored from a copy.
pub async fn begin(
    connection: &mut Connection,
    name: &str,
    moves: &[Move],
    holder: Option<&str>,
) -> StoreResult<Result<i64, Commit>> {
    connection.begin().await?;
    let sql = "update tallyd_writers set seq = case when seq < $1 then $1 else seq + 1 end where name = $2 \
        returning seq, case when held_until > $1 then held_by end";
    let params = [Param::int(Moment::now().0), Param::text(name)];
    let locked = connection.all(sql, &params, |row| Ok((row.int(0)?, row.text(1)? == holder))).await?;
    let checkpoints = stored(connection, name).await?;
    let is_as_expected = moves.iter().all(|step| step.shelf.is_some() || step.starts_at(&checkpoints))
        && sql_shelves::are_as_expected(connection, name, moves).await?;
    let refusal = match locked[..] {
        _ if !is_as_expected => Commit::Conflict,
        [(Some(seq), true)] => return Ok(Ok(seq)),
        _ => Commit::Held,
    };
    connection.script("rollback").await?;
    Ok(Err(refusal))
}

pub async fn note_changes(connection: &mut Connection, name: &str, ids: BTreeSet<&str>, seq: i64) -> StoreResult<()> {
    insert(
        connection,
        NOTE,
        ids.into_iter().map(|id| vec![Param::text(name), Param::text(id), Param::int(seq)]).collect(),
    )
    .await
}

pub async fn finish(connection: &mut Connection, name: &str, moves: &[Move]) -> StoreResult<Commit> {
    sql_shelves::write(connection, name, "", moves).await?;
    let checkpoints = moves.iter().filter(|step| step.shelf.is_none());
    let rows = checkpoints.map(|step| [name, &step.field, &step.text()].map(Param::text).into()).collect();
    let head = "insert into tallyd_checkpoints (projection, source, checkpoint)";
    insert(connection, (head, "on conflict (projection, source) do update set checkpoint = excluded.checkpoint"), rows)
        .await?;
    connection.script("commit").await?;
    Ok(Commit::Done)
}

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
