//! What every commit to SQL does around its rows: lock, compare checkpoints, note the changed ids, move on.

use std::collections::BTreeSet;

use super::shelf_rows;
use super::statements::insert;
use crate::calendar::Moment;
use crate::stores::StoreResult;
use crate::stores::checkpoint::{Checkpoints, Commit, CompareAndSet};
use crate::stores::sql::{Connection, Param};

/// The head and the tail of the statement that notes changed ids.
pub const NOTE: (&str, &str) = (
    "insert into tallyd_changes (projection, id, seq)",
    "on conflict (projection, id) do update set seq = excluded.seq",
);

pub async fn stored(connection: &mut Connection, name: &str) -> StoreResult<Checkpoints> {
    let sql = "select source, checkpoint from tallyd_checkpoints where projection = $1";
    Ok(connection.text_pairs(sql, &[Param::text(name)]).await?.into_iter().collect())
}

/// The sequence number of the projection's last commit.
pub async fn last_seq(connection: &mut Connection, name: &str) -> StoreResult<i64> {
    connection.number("select seq from tallyd_writers where name = $1", &[Param::text(name)]).await
}

pub enum Transaction {
    /// With the commit's sequence number.
    Open(i64),
    /// The transaction has been rolled back.
    Refused(Commit),
}

/// Opens a transaction that no other commit of the projection `name` overlaps.
/// Only `holder` may commit during its hold, and only then.
///
/// The number follows the clock, so that it still rises after the database was restored from a copy.
pub async fn begin(
    connection: &mut Connection,
    name: &str,
    updates: &[CompareAndSet],
    holder: Option<&str>,
) -> StoreResult<Transaction> {
    connection.begin().await?;
    let sql = "update tallyd_writers set seq = case when seq < $1 then $1 else seq + 1 end where name = $2 \
        returning seq, case when held_until > $1 then held_by end";
    let params = [Param::int(Moment::now().0), Param::text(name)];
    let locked = connection.all(sql, &params, |row| Ok((row.int(0)?, row.text(1)? == holder))).await?;
    let checkpoints = stored(connection, name).await?;
    let is_as_expected = updates.iter().all(|step| step.shelf.is_some() || step.starts_at(&checkpoints))
        && shelf_rows::are_as_expected(connection, name, updates).await?;
    let refusal = match locked[..] {
        _ if !is_as_expected => Commit::Conflict,
        [(Some(seq), true)] => return Ok(Transaction::Open(seq)),
        _ => Commit::Held,
    };
    connection.script("rollback").await?;
    Ok(Transaction::Refused(refusal))
}

pub async fn note_changes(connection: &mut Connection, name: &str, ids: BTreeSet<&str>, seq: i64) -> StoreResult<()> {
    insert(
        connection,
        NOTE,
        ids.into_iter().map(|id| vec![Param::text(name), Param::text(id), Param::int(seq)]).collect(),
    )
    .await
}

pub async fn finish(connection: &mut Connection, name: &str, updates: &[CompareAndSet]) -> StoreResult<Commit> {
    shelf_rows::write(connection, name, "", updates).await?;
    let checkpoints = updates.iter().filter(|step| step.shelf.is_none());
    let rows = checkpoints.map(|step| [name, &step.field, &step.text()].map(Param::text).into()).collect();
    let head = "insert into tallyd_checkpoints (projection, source, checkpoint)";
    insert(connection, (head, "on conflict (projection, source) do update set checkpoint = excluded.checkpoint"), rows)
        .await?;
    connection.script("commit").await?;
    Ok(Commit::Done)
}
