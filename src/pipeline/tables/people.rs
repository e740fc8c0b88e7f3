//! A table whose rows are people. Sums over it are kept in step with every change, and a person can be erased for
//! good: a salted digest of their key stays, and keeps every later row of theirs out.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::Table;
use super::statements::{among, insert};
use crate::stores::sql::{Connection, Dialect, Param, Row};
use crate::stores::{StoreError, StoreResult};

/// The ids of a group, such as a form, and of a person in it.
pub type Key = [String; 2];
pub type Keys = BTreeSet<Key>;

pub struct People {
    /// Its place in the set. Its key is a [`Key`].
    pub table: usize,
    /// The table of the sums, which names the group as the people's does.
    pub sums: &'static str,
    /// The statement that adds the rows that meet a condition to the sums, that many times.
    pub add_up: fn(Dialect, &str, i8) -> String,
    /// Removes what only the people who have gone were the reason for. `{changed}` selects the changed groups' ids,
    /// and `{seq}` is the commit's number.
    pub tidy: &'static str,
    /// Is run before a rebuild's rows replace the live ones. `{live}` and `{staged}` each select those rows.
    pub before_swap: &'static str,
}

/// Stored, so it must never change. No id holds a control character.
fn digest(salt: &str, [group, person]: &Key) -> String {
    let bytes = openssl::sha::sha256([salt, group, person].join("\0").as_bytes());
    base64::Engine::encode(&base64::prelude::BASE64_STANDARD_NO_PAD, bytes)
}

async fn salt(connection: &mut Connection) -> StoreResult<String> {
    Ok(connection.texts("select salt from tallyd_erasure", &[]).await?.concat())
}

/// Those of `keys` that have been erased.
pub async fn erased_among(connection: &mut Connection, keys: &Keys) -> StoreResult<Keys> {
    let salt = salt(connection).await?;
    let mut by_digest = BTreeMap::from_iter(keys.iter().map(|key| (digest(&salt, key), key)));
    let (chosen, list) = among(connection.dialect(), &["digest"], Vec::from_iter(by_digest.keys().map(|it| [it])));
    let found = connection.texts(&format!("select digest from tallyd_erased where {chosen}"), &list).await?;
    Ok(found.iter().filter_map(|digest| by_digest.remove(digest)).cloned().collect())
}

/// From the table, or with the suffix `_staged` from a rebuild's copy.
pub async fn delete(connection: &mut Connection, table: &Table, suffix: &str, keys: &Keys) -> StoreResult<()> {
    let (chosen, list) = among(connection.dialect(), table.key, keys);
    if keys.is_empty() {
        return Ok(());
    }
    connection.execute(&format!("delete from {}{suffix} where {chosen}", table.name), &list).await
}

pub async fn erase(connection: &mut Connection, table: &Table, keys: &Keys, seq: i64) -> StoreResult<()> {
    if keys.is_empty() {
        return Ok(());
    }
    let salt = salt(connection).await?;
    let rows = keys.iter().map(|key| vec![Param::text(&digest(&salt, key)), Param::text(&key[0]), Param::int(seq)]);
    let head = format!("insert into tallyd_erased (digest, {}, seq)", table.group_column());
    insert(connection, (&head, "on conflict do nothing"), rows.collect()).await?;
    delete(connection, table, "", keys).await?;
    connection.script("update tallyd_erasure set erasures = erasures + 1").await
}

/// Takes those out of a rebuild's copy who were erased after the commit `seq`, when it had them already.
pub async fn purge_staged(connection: &mut Connection, table: &Table, seq: i64) -> StoreResult<()> {
    let recent = "from tallyd_erased where seq > $1";
    let digests = BTreeSet::from_iter(connection.texts(&format!("select digest {recent}"), &[Param::int(seq)]).await?);
    let salt = salt(connection).await?;
    let mut erased = Keys::new();
    let group = table.group_column();
    let sql = format!(
        "select {} from {}_staged where {group} in (select {group} {recent})",
        table.key.join(", "),
        table.name
    );
    let note = |row: &dyn Row| {
        let key = [row.text(0)?.unwrap_or_default().into(), row.text(1)?.unwrap_or_default().into()];
        erased.extend(digests.contains(&digest(&salt, &key)).then_some(key));
        Ok(())
    };
    connection.each(&sql, &[Param::int(seq)], note).await?;
    delete(connection, table, "_staged", &erased).await
}

/// Selects the ids that the commit `seq` has noted as changed.
fn changed(projection: &str, seq: i64) -> String {
    format!("select id from tallyd_changes where projection = '{projection}' and seq = {seq}")
}

impl People {
    /// Before these people's rows change, with the sign -1, and after, with 1.
    pub async fn count(&self, connection: &mut Connection, table: &Table, keys: &Keys, sign: i8) -> StoreResult<()> {
        let (chosen, list) = among(connection.dialect(), table.key, keys);
        connection.execute(&(self.add_up)(connection.dialect(), &chosen, sign), &list).await
    }

    /// All of the groups that the commit `seq` has changed.
    pub async fn recount(
        &self,
        connection: &mut Connection,
        table: &Table,
        projection: &str,
        seq: i64,
    ) -> StoreResult<()> {
        let chosen = format!("{} in ({})", table.group_column(), changed(projection, seq));
        let add_up = (self.add_up)(connection.dialect(), &chosen, 1);
        connection.script(&format!("delete from {} where {chosen};\n{add_up}", self.sums)).await
    }

    pub async fn tidy(&self, connection: &mut Connection, projection: &str, seq: i64) -> StoreResult<()> {
        connection
            .script(&self.tidy.replace("{changed}", &changed(projection, seq)).replace("{seq}", &seq.to_string()))
            .await
    }
}

/// Rewrites SQLite's file and empties its log, if anybody was erased since that was last done. `secure_delete` would
/// not do: it misses the copies that a row leaves behind when it moves to another page.
///
/// Returns when to look again, so that this takes a tenth of the time at most.
pub async fn scrub(connection: &mut Connection) -> StoreResult<Instant> {
    let started = Instant::now();
    let erasures = connection.number("select erasures from tallyd_erasure where erasures > scrubbed", &[]).await?;
    if erasures > 0 {
        // Whoever has run `analyze` has left samples of rows there.
        connection.script("drop table if exists sqlite_stat4; vacuum").await?;
        // SQLite waits for readers and writers, but not for another process that is emptying the log.
        let deadline = Instant::now() + Duration::from_secs(10);
        while connection.number("pragma wal_checkpoint(truncate)", &[]).await? != 0 {
            if Instant::now() >= deadline {
                return Err(StoreError::Transient("a long read keeps SQLite's log from being emptied".into()));
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        connection.execute("update tallyd_erasure set scrubbed = $1", &[Param::int(erasures)]).await?;
    }
    Ok(started + started.elapsed() * 10)
}
