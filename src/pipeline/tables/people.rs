//! A table whose rows are people. Sums over the table are kept in step with every change. A person can be erased for
//! good: a salted digest of the person's key remains, and keeps out every later row with that key.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::Table;
use super::statements::{Selection, among, insert, table_suffix};
use crate::pipeline::Side;
use crate::stores::sql::{Connection, Dialect, Param, Row};
use crate::stores::{StoreError, StoreResult};

/// How long to wait for another process that is emptying SQLite's log.
const LOG_PATIENCE: Duration = Duration::from_secs(10);
const LOG_RETRY_PAUSE: Duration = Duration::from_millis(50);
/// The time between the starts of two scrubs is at least this many times as long as the first scrub took.
const SCRUB_SPACING: u32 = 10;

/// The id of a group, such as a form, and the id of a person in the group.
pub type Key = [String; 2];
pub type Keys = BTreeSet<Key>;

/// Indexes into a [`Key`], and into the key columns of the table of people.
pub const GROUP: usize = 0;
pub const PERSON: usize = 1;

pub struct People {
    /// The index of the table of people in its set. The table's key is a [`Key`].
    pub table: usize,
    /// The name of the table of sums. Its group column has the same name as in the table of people.
    pub sums: &'static str,
    /// Makes the statement that adds rows to the sums. The arguments are the dialect, the condition that selects the
    /// rows, and the factor with which each row is added.
    pub add_up: fn(Dialect, &str, i8) -> String,
    /// Statements that remove what existed only because of people who are now gone. `{changed}` selects the changed
    /// groups' ids, and `{seq}` is the commit's number.
    pub tidy: &'static str,
    /// Statements that run before a rebuild's rows replace the live rows. `{live}` selects the live rows, and
    /// `{staged}` selects the rebuild's rows.
    pub before_swap: &'static str,
}

/// A set's [`People`], with the table that holds the people.
#[derive(Clone, Copy)]
pub struct PeopleTable {
    pub people: &'static People,
    pub table: &'static Table,
}

/// Digests are stored, so this function must never change. The separator is safe, since no id holds a control
/// character.
fn digest(salt: &str, key: &Key) -> String {
    let bytes = openssl::sha::sha256([salt, key[GROUP].as_str(), key[PERSON].as_str()].join("\0").as_bytes());
    base64::Engine::encode(&base64::prelude::BASE64_STANDARD_NO_PAD, bytes)
}

async fn salt(connection: &mut Connection) -> StoreResult<String> {
    Ok(connection.texts("select salt from tallyd_erasure", &[]).await?.concat())
}

/// The people among `keys` who have been erased.
pub async fn erased_among(connection: &mut Connection, keys: &Keys) -> StoreResult<Keys> {
    let salt = salt(connection).await?;
    let mut by_digest: BTreeMap<String, &Key> = keys.iter().map(|key| (digest(&salt, key), key)).collect();

    let digests: Vec<[&String; 1]> = by_digest.keys().map(|digest| [digest]).collect();
    let Selection { condition, params } = among(connection.dialect(), &["digest"], digests);
    let found = connection.texts(&format!("select digest from tallyd_erased where {condition}"), &params).await?;
    Ok(found.iter().filter_map(|digest| by_digest.remove(digest)).cloned().collect())
}

pub async fn delete(connection: &mut Connection, table: &Table, side: Side, keys: &Keys) -> StoreResult<()> {
    if keys.is_empty() {
        return Ok(());
    }
    let suffix = table_suffix(side);
    let Selection { condition, params } = among(connection.dialect(), table.key, keys);
    connection.execute(&format!("delete from {}{suffix} where {condition}", table.name), &params).await
}

/// Stores these people's digests, and deletes their live rows.
pub async fn erase(connection: &mut Connection, table: &Table, keys: &Keys, seq: i64) -> StoreResult<()> {
    if keys.is_empty() {
        return Ok(());
    }

    let salt = salt(connection).await?;
    let mut rows = Vec::new();
    for key in keys {
        rows.push(vec![Param::text(&digest(&salt, key)), Param::text(&key[GROUP]), Param::int(seq)]);
    }
    let head = format!("insert into tallyd_erased (digest, {}, seq)", table.group_column());
    insert(connection, &head, "on conflict do nothing", rows).await?;

    delete(connection, table, Side::Live, keys).await?;
    connection.script("update tallyd_erasure set erasures = erasures + 1").await
}

/// Deletes the people who were erased after the commit `seq` from a rebuild's copy. The rebuild may have written their
/// rows before the erasure.
pub async fn purge_staged(connection: &mut Connection, table: &Table, seq: i64) -> StoreResult<()> {
    let recent = "from tallyd_erased where seq > $1";
    let params = [Param::int(seq)];
    let recent_digests = connection.texts(&format!("select digest {recent}"), &params).await?;
    let recent_digests: BTreeSet<String> = recent_digests.into_iter().collect();
    let salt = salt(connection).await?;

    let group = table.group_column();
    let sql = format!(
        "select {} from {}_staged where {group} in (select {group} {recent})",
        table.key.join(", "),
        table.name
    );
    let mut erased = Keys::new();
    let note_if_erased = |row: &dyn Row| {
        let group_id = row.text(GROUP)?.unwrap_or_default().to_owned();
        let person_id = row.text(PERSON)?.unwrap_or_default().to_owned();
        let key = [group_id, person_id];
        if recent_digests.contains(&digest(&salt, &key)) {
            erased.insert(key);
        }
        Ok(())
    };
    connection.each(&sql, &params, note_if_erased).await?;

    delete(connection, table, Side::Staged, &erased).await
}

/// The query that selects the ids that the commit `seq` has noted as changed.
fn select_changed_ids(projection: &str, seq: i64) -> String {
    format!("select id from tallyd_changes where projection = '{projection}' and seq = {seq}")
}

impl People {
    /// Adds these people's rows to the sums. A commit calls this with the sign -1 before the rows change, and with the
    /// sign 1 afterwards.
    pub async fn count(&self, connection: &mut Connection, table: &Table, keys: &Keys, sign: i8) -> StoreResult<()> {
        debug_assert!(matches!(sign, -1 | 1), "a person is added or subtracted exactly once");
        let Selection { condition, params } = among(connection.dialect(), table.key, keys);
        let sql = (self.add_up)(connection.dialect(), &condition, sign);
        connection.execute(&sql, &params).await
    }

    /// Computes the sums afresh for every group that the commit `seq` has changed.
    pub async fn recount(
        &self,
        connection: &mut Connection,
        table: &Table,
        projection: &str,
        seq: i64,
    ) -> StoreResult<()> {
        let condition = format!("{} in ({})", table.group_column(), select_changed_ids(projection, seq));
        let add_up = (self.add_up)(connection.dialect(), &condition, 1);
        connection.script(&format!("delete from {} where {condition};\n{add_up}", self.sums)).await
    }

    pub async fn tidy(&self, connection: &mut Connection, projection: &str, seq: i64) -> StoreResult<()> {
        let changed_ids = select_changed_ids(projection, seq);
        let sql = self.tidy.replace("{changed}", &changed_ids).replace("{seq}", &seq.to_string());
        connection.script(&sql).await
    }
}

/// Rewrites SQLite's file and empties its log, if anybody was erased since the last scrub. `secure_delete` is not
/// enough: it misses the copies that a row leaves behind when the row moves to another page.
///
/// Returns the earliest time for the next scrub, so that scrubbing takes a tenth of the time at most.
pub async fn scrub(connection: &mut Connection) -> StoreResult<Instant> {
    let started = Instant::now();
    let erasures = connection.number("select erasures from tallyd_erasure where erasures > scrubbed", &[]).await?;
    if erasures > 0 {
        // If anybody has run `analyze`, `sqlite_stat4` holds samples of rows.
        connection.script("drop table if exists sqlite_stat4; vacuum").await?;
        empty_log(connection).await?;
        connection.execute("update tallyd_erasure set scrubbed = $1", &[Param::int(erasures)]).await?;
    }
    Ok(started + started.elapsed() * SCRUB_SPACING)
}

/// SQLite waits for readers and writers, but not for another process that is emptying the log. So this retries.
async fn empty_log(connection: &mut Connection) -> StoreResult<()> {
    let deadline = Instant::now() + LOG_PATIENCE;
    while connection.number("pragma wal_checkpoint(truncate)", &[]).await? != 0 {
        if Instant::now() >= deadline {
            return Err(StoreError::Transient("a long read keeps SQLite's log from being emptied".into()));
        }
        tokio::time::sleep(LOG_RETRY_PAUSE).await;
    }
    Ok(())
}
