//! A projection into SQL tables. A feature declares how its rows merge; from that come both the fold
//! of a batch and the upsert, so that the two cannot disagree.

use std::collections::{BTreeMap, BTreeSet, btree_map};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;

use super::{Outcome, Projection};
use crate::calendar::Moment;
use crate::decode::Fields;
use crate::stores::StoreResult;
use crate::stores::checkpoint::{Checkpoints, Commit, Move};
use crate::stores::sql::{Connection, Database, Param, Row, within};
use crate::util::lock;

const MAX_ROWS: usize = 4000;
const ROWS_PER_STATEMENT: usize = 250;
const COMMIT_TIMEOUT: Duration = Duration::from_secs(30);

/// A row is its `key`, `version`, `newest` and `earliest` columns, in that order.
pub struct Table {
    pub name: &'static str,
    pub key: &'static [&'static str],
    /// Of two rows, the one with the greater version gives these and the `newest` columns. At a tie
    /// it is the later one. Null is the least version.
    pub version: &'static [&'static str],
    pub newest: &'static [&'static str],
    /// Keep their least value that is not null.
    pub earliest: &'static [&'static str],
    /// The time by which a rebuild selects rows.
    pub time: &'static str,
    /// What a rebuild's total counts, and the condition for it.
    pub total: (&'static str, &'static str),
}

/// Each with its index in [`TableSet::tables`].
pub type TableRows = Vec<(usize, Vec<Param>)>;

/// A change of a row evicts the id in its first key column.
pub struct TableSet {
    /// The projection's.
    pub name: &'static str,
    pub tables: &'static [Table],
    pub rows: fn(Fields<'_>) -> Result<TableRows, String>,
}

/// Orders two events of one time by their content, so that their order of arrival does not matter.
pub fn digest(event_json: &str) -> Param {
    Param::int((xxhash_rust::xxh3::xxh3_64(event_json.as_bytes()) >> 1) as i64)
}

impl Table {
    pub(super) fn columns(&self) -> String {
        [self.key, self.version, self.newest, self.earliest].concat().join(", ")
    }

    /// Both rows are without their key.
    fn merge(&self, kept: &mut [Param], new: Vec<Param>) {
        let wins = new[..self.version.len()] >= kept[..self.version.len()];
        for (at, (kept, new)) in kept.iter_mut().zip(new).enumerate() {
            let follows_version = at < self.version.len() + self.newest.len();
            if if follows_version { wins } else { !new.is_null() && (kept.is_null() || new < *kept) } {
                *kept = new;
            }
        }
    }

    /// [`Self::merge`] in SQL, for a table named `t`.
    pub(super) fn on_conflict(&self) -> String {
        let version =
            |of: &str| self.version.iter().map(|column| format!("{of}.{column}")).collect::<Vec<_>>().join(", ");
        let wins = format!("t.{} is null or ({}) >= ({})", self.version[0], version("excluded"), version("t"));
        let set = |column: &str, when: &str| {
            format!("{column} = case when {when} then excluded.{column} else t.{column} end")
        };
        let newest = self.version.iter().chain(self.newest).map(|column| set(column, &wins));
        let earliest = self.earliest.iter().map(|c| set(c, &format!("t.{c} is null or excluded.{c} < t.{c}")));
        format!(
            "on conflict ({}) do update set {}",
            self.key.join(", "),
            newest.chain(earliest).collect::<Vec<_>>().join(", ")
        )
    }
}

#[derive(Clone)]
pub struct Tables {
    pub(super) database: Database,
    pub(super) set: &'static TableSet,
    /// Clones share it. It is absent while in use, so that an error or a cancellation closes it.
    connection: Arc<Mutex<Option<Connection>>>,
    /// Writes go to a rebuild's temporary tables.
    pub(super) staged: bool,
    batch: BTreeMap<(usize, Vec<Param>), Vec<Param>>,
}

/// The head and the tail of the statement that notes changed ids.
pub(super) const NOTE: (&str, &str) = (
    "insert into tallyd_changes (projection, id, seq)",
    "on conflict (projection, id) do update set seq = excluded.seq",
);

impl Tables {
    pub fn new(database: &Database, set: &'static TableSet) -> Self {
        Self { database: database.clone(), set, connection: Arc::default(), staged: false, batch: BTreeMap::new() }
    }

    pub(super) fn on_new_connection(&self) -> Self {
        Self::new(&self.database, self.set)
    }

    pub(super) async fn take_connection(&self) -> StoreResult<Connection> {
        let kept = lock(&self.connection).take();
        match kept {
            Some(connection) => Ok(connection),
            None => self.database.connect().await,
        }
    }

    /// Hands the connection back after its work has succeeded.
    pub(super) fn keep<T>(&self, connection: Connection, result: T) -> StoreResult<T> {
        *lock(&self.connection) = Some(connection);
        Ok(result)
    }

    async fn write(&self, connection: &mut Connection, moves: &[Move]) -> StoreResult<Commit> {
        if self.staged {
            return self.upsert(connection, "_staged").await.map(|()| Commit::Done);
        }
        let seq = match begin(connection, self.set.name, moves, None).await? {
            Ok(seq) => seq,
            Err(refusal) => return Ok(refusal),
        };
        self.upsert(connection, "").await?;
        let ids: BTreeSet<&Param> = self.batch.keys().map(|(_, key)| &key[0]).collect();
        let notes = ids.into_iter().map(|id| vec![Param::text(self.set.name), id.clone(), Param::int(seq)]);
        insert(connection, NOTE, notes.collect()).await?;
        finish(connection, self.set.name, moves).await
    }

    async fn upsert(&self, connection: &mut Connection, suffix: &str) -> StoreResult<()> {
        for (index, table) in self.set.tables.iter().enumerate() {
            let rows = self.batch.iter().filter(|((of, _), _)| *of == index);
            let rows = rows.map(|((_, key), rest)| [key.as_slice(), rest].concat()).collect();
            let head = format!("insert into {}{suffix} as t ({})", table.name, table.columns());
            insert(connection, (&head, &table.on_conflict()), rows).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Projection for Tables {
    async fn open(&mut self) -> StoreResult<()> {
        self.clear();
        Ok(())
    }

    fn fold(&mut self, event: Fields<'_>) -> Result<Outcome, String> {
        for (index, mut key) in (self.set.rows)(event)? {
            let table = &self.set.tables[index];
            let rest = key.split_off(table.key.len());
            match self.batch.entry((index, key)) {
                btree_map::Entry::Occupied(mut kept) => table.merge(kept.get_mut(), rest),
                btree_map::Entry::Vacant(free) => drop(free.insert(rest)),
            }
        }
        Ok(Outcome::Applied(None))
    }

    fn is_full(&self) -> bool {
        self.batch.len() >= MAX_ROWS
    }

    fn clear(&mut self) {
        self.batch.clear();
    }

    async fn checkpoints(&mut self) -> StoreResult<Checkpoints> {
        self.database.verify().await?;
        let name = self.set.name;
        self.database
            .read(async |mut connection| {
                let checkpoints = stored(&mut connection, name).await?;
                connection.finish(checkpoints)
            })
            .await
    }

    async fn commit(&mut self, moves: &[Move]) -> StoreResult<Commit> {
        if self.batch.is_empty() && moves.is_empty() {
            return Ok(Commit::Done);
        }
        let mut connection = self.take_connection().await?;
        let commit = within(COMMIT_TIMEOUT, self.write(&mut connection, moves)).await?;
        if commit == Commit::Done {
            self.clear();
        }
        self.keep(connection, commit)
    }
}

async fn stored(connection: &mut Connection, name: &str) -> StoreResult<Checkpoints> {
    let sql = "select source, checkpoint from tallyd_checkpoints where projection = $1";
    let pair = |row: &dyn Row| Ok((row.text(0)?.unwrap_or_default().into(), row.text(1)?.unwrap_or_default().into()));
    Ok(connection.all(sql, &[Param::text(name)], pair).await?.into_iter().collect())
}

/// Opens a transaction that no other commit of the projection `name` overlaps, and returns its sequence number;
/// or says why it must not go on. Only `holder` may commit during its hold, and only then.
///
/// The number follows the clock, so that it still rises after the database was restored from a copy.
pub(super) async fn begin(
    connection: &mut Connection,
    name: &str,
    moves: &[Move],
    holder: Option<&str>,
) -> StoreResult<Result<i64, Commit>> {
    connection.begin().await?;
    let sql = "update tallyd_pipelines set seq = case when seq < $1 then $1 else seq + 1 end where name = $2 \
        returning seq, case when held_until > $1 then held_by end";
    let params = [Param::int(Moment::now().0), Param::text(name)];
    let locked = connection.all(sql, &params, |row| Ok((row.int(0)?, row.text(1)? == holder))).await?;
    let checkpoints = stored(connection, name).await?;
    let refusal = match locked[..] {
        _ if !moves.iter().all(|step| step.starts_at(&checkpoints)) => Commit::Conflict,
        [(Some(seq), true)] => return Ok(Ok(seq)),
        _ => Commit::Held,
    };
    connection.script("rollback").await?;
    Ok(Err(refusal))
}

pub(super) async fn finish(connection: &mut Connection, name: &str, moves: &[Move]) -> StoreResult<Commit> {
    let rows = moves.iter().map(|step| [name, &step.field, &step.text()].map(Param::text).into()).collect();
    let head = "insert into tallyd_checkpoints (projection, source, checkpoint)";
    insert(connection, (head, "on conflict (projection, source) do update set checkpoint = excluded.checkpoint"), rows)
        .await?;
    connection.script("commit").await?;
    Ok(Commit::Done)
}

async fn insert(connection: &mut Connection, (head, tail): (&str, &str), rows: Vec<Vec<Param>>) -> StoreResult<()> {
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
