//! What every commit to SQL does around its rows: lock, compare the checkpoints, note the changed ids, and advance the
//! checkpoints.

use std::collections::BTreeSet;

use super::shelf_rows;
use super::statements::insert;
use crate::calendar::Moment;
use crate::pipeline::Side;
use crate::stores::StoreResult;
use crate::stores::checkpoint::{Checkpoints, Commit, CompareAndSet};
use crate::stores::sql::{Connection, Param};

/// The start of the statement that notes changed ids.
pub const NOTE_HEAD: &str = "insert into tallyd_changes (projection, id, seq)";
/// The end of the statement that notes changed ids.
pub const NOTE_TAIL: &str = "on conflict (projection, id) do update set seq = excluded.seq";

pub async fn stored_checkpoints(connection: &mut Connection, projection: &str) -> StoreResult<Checkpoints> {
    let sql = "select source, checkpoint from tallyd_checkpoints where projection = $1";
    Ok(connection.text_pairs(sql, &[Param::text(projection)]).await?.into_iter().collect())
}

/// The sequence number of the projection's last commit.
pub async fn last_seq(connection: &mut Connection, projection: &str) -> StoreResult<i64> {
    connection.number("select seq from tallyd_writers where name = $1", &[Param::text(projection)]).await
}

pub enum Transaction {
    /// With the commit's sequence number.
    Open(i64),
    /// The transaction has been rolled back.
    Refused(Commit),
}

/// A projection's row of `tallyd_writers`, as the statement that locks the row returns it.
struct LockedWriter {
    seq: Option<i64>,
    /// Whether the hold allows this commit.
    may_commit: bool,
}

impl LockedWriter {
    const SEQ_COLUMN: usize = 0;
    const HOLDER_COLUMN: usize = 1;
}

/// Opens a transaction that no other commit of the projection overlaps. During a hold, only the hold's owner may
/// commit. A caller that names itself as the `holder` may commit only during its own hold.
///
/// The sequence number follows the clock, so that the number still rises after the database was restored from a copy.
pub async fn begin(
    connection: &mut Connection,
    projection: &str,
    updates: &[CompareAndSet],
    holder: Option<&str>,
) -> StoreResult<Transaction> {
    connection.begin().await?;
    let sql = "update tallyd_writers set seq = case when seq < $1 then $1 else seq + 1 end where name = $2 \
        returning seq, case when held_until > $1 then held_by end";
    let params = [Param::int(Moment::now().0), Param::text(projection)];
    let writers = connection
        .all(sql, &params, |row| {
            let seq = row.int(LockedWriter::SEQ_COLUMN)?;
            let may_commit = row.text(LockedWriter::HOLDER_COLUMN)? == holder;
            Ok(LockedWriter { seq, may_commit })
        })
        .await?;

    let checkpoints = stored_checkpoints(connection, projection).await?;
    let are_checkpoints_expected =
        updates.iter().all(|update| update.shelf.is_some() || update.starts_at(&checkpoints));
    if !are_checkpoints_expected || !shelf_rows::are_as_expected(connection, projection, updates).await? {
        return refuse(connection, Commit::Conflict).await;
    }

    let [LockedWriter { seq: Some(seq), may_commit: true }] = writers[..] else {
        return refuse(connection, Commit::Held).await;
    };
    Ok(Transaction::Open(seq))
}

async fn refuse(connection: &mut Connection, refusal: Commit) -> StoreResult<Transaction> {
    connection.script("rollback").await?;
    Ok(Transaction::Refused(refusal))
}

pub async fn note_changes(
    connection: &mut Connection,
    projection: &str,
    ids: BTreeSet<&str>,
    seq: i64,
) -> StoreResult<()> {
    let mut rows = Vec::new();
    for id in ids {
        rows.push(vec![Param::text(projection), Param::text(id), Param::int(seq)]);
    }
    insert(connection, NOTE_HEAD, NOTE_TAIL, rows).await
}

/// Applies the updates to the shelves and the checkpoints, and commits the transaction.
pub async fn advance_and_commit(
    connection: &mut Connection,
    projection: &str,
    updates: &[CompareAndSet],
) -> StoreResult<Commit> {
    shelf_rows::write(connection, projection, Side::Live, updates).await?;

    let mut rows = Vec::new();
    for update in updates {
        if update.shelf.is_none() {
            rows.push(vec![Param::text(projection), Param::text(&update.field), Param::text(&update.text())]);
        }
    }
    let head = "insert into tallyd_checkpoints (projection, source, checkpoint)";
    let tail = "on conflict (projection, source) do update set checkpoint = excluded.checkpoint";
    insert(connection, head, tail, rows).await?;

    connection.script("commit").await?;
    Ok(Commit::Done)
}
