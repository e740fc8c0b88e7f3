//! A projection into SQL tables.

use std::collections::{BTreeMap, btree_map};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use async_trait::async_trait;

use super::people::{self, Key, Keys, People};
use super::statements::insert;
use super::transaction::{Transaction, begin, finish, note_changes, stored};
use super::{Table, TableRows, TableSet, shelf_rows};
use crate::decode::Fields;
use crate::pipeline::{Outcome, Place, Projection};
use crate::stores::checkpoint::{Checkpoints, Commit, CompareAndSet};
use crate::stores::sql::{Connection, Database, Dialect, Param, within};
use crate::stores::{Outage, StoreResult};
use crate::util::lock;

const MAX_ROWS: usize = 4000;
const MAX_BYTES: usize = 8 << 20;
const COMMIT_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Tables {
    pub database: Database,
    pub set: &'static TableSet,
    /// Clones share it. It is absent while in use, so that an error or a cancellation closes it.
    connection: Arc<Mutex<Option<Connection>>>,
    /// Writes go to a rebuild's temporary tables.
    pub(super) staged: bool,
    batch: BTreeMap<(usize, Vec<Param>), Vec<Param>>,
    /// Of the texts that have been folded.
    bytes: usize,
    /// Whom the batch erases.
    erasures: Keys,
    /// Whom a rebuild will erase when it swaps. Clones share them.
    pub(super) staged_erasures: Arc<Mutex<Keys>>,
    is_open: bool,
    scrub_at: Instant,
    scrubbing: Arc<Outage>,
}

impl Tables {
    pub fn new(database: &Database, set: &'static TableSet) -> Self {
        let (connection, staged, batch, bytes, erasures, staged_erasures, is_open) = Default::default();
        let scrub_at = Instant::now();
        let scrubbing = Arc::new(Outage::new("scrubbing erased people from SQLite's files"));
        Self {
            database: database.clone(),
            set,
            connection,
            staged,
            batch,
            bytes,
            erasures,
            staged_erasures,
            is_open,
            scrub_at,
            scrubbing,
        }
    }

    pub fn on_new_connection(&self) -> Self {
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

    /// With their table.
    pub(super) fn people(&self) -> Option<(&'static People, &'static Table)> {
        self.set.people.as_ref().map(|people| (people, &self.set.tables[people.table]))
    }

    /// The people whom the batch writes or erases, and those of them who are to have no row.
    async fn people_in_batch(&self, connection: &mut Connection) -> StoreResult<(Keys, Keys)> {
        let rows = self.batch.keys().filter(|(of, _)| self.people().is_some_and(|(people, _)| people.table == *of));
        let keys = Keys::from_iter(rows.map(|(_, key)| key_of(key)).chain(self.erasures.iter().cloned()));
        let mut erased = if keys.is_empty() { Keys::new() } else { people::erased_among(connection, &keys).await? };
        erased.extend(self.erasures.iter().chain(keys.intersection(&lock(&self.staged_erasures))).cloned());
        Ok((keys, erased))
    }

    async fn write_staged(&self, connection: &mut Connection, updates: &[CompareAndSet]) -> StoreResult<Commit> {
        shelf_rows::write(connection, self.set.name, "_staged", updates).await?;
        let (_, erased) = self.people_in_batch(connection).await?;
        self.upsert(connection, "_staged", &erased).await?;
        if let Some((_, table)) = self.people() {
            people::delete(connection, table, "_staged", &self.erasures).await?;
            lock(&self.staged_erasures).extend(self.erasures.iter().cloned());
        }
        Ok(Commit::Done)
    }

    async fn write(&self, connection: &mut Connection, updates: &[CompareAndSet]) -> StoreResult<Commit> {
        if self.staged {
            return self.write_staged(connection, updates).await;
        }
        let seq = match begin(connection, self.set.name, updates, None).await? {
            Transaction::Open(seq) => seq,
            Transaction::Refused(refusal) => return Ok(refusal),
        };
        let ids = self.batch.keys().filter_map(|(_, key)| key[0].as_text());
        note_changes(
            connection,
            self.set.name,
            ids.chain(self.erasures.iter().map(|[id, _]| id.as_str())).collect(),
            seq,
        )
        .await?;
        let (keys, erased) = self.people_in_batch(connection).await?;
        if let Some((people, table)) = self.people().filter(|_| !keys.is_empty()) {
            people.count(connection, table, &keys, -1).await?;
            self.upsert(connection, "", &erased).await?;
            people::erase(connection, table, &self.erasures, seq).await?;
            people.count(connection, table, &keys, 1).await?;
            people.tidy(connection, self.set.name, seq).await?;
        } else {
            self.upsert(connection, "", &erased).await?;
        }
        finish(connection, self.set.name, updates).await
    }

    fn add(&mut self, rows: TableRows) {
        let texts = rows.iter().flat_map(|(_, row)| row).filter_map(Param::as_text);
        self.bytes += texts.map(str::len).sum::<usize>();
        for (index, mut key) in rows {
            let table = &self.set.tables[index];
            let rest = key.split_off(table.key.len());
            if rest.is_empty() {
                self.erasures.insert(key_of(&key));
                continue;
            }
            match self.batch.entry((index, key)) {
                btree_map::Entry::Occupied(mut kept) => table.merge(kept.get_mut(), rest),
                btree_map::Entry::Vacant(free) => drop(free.insert(rest)),
            }
        }
    }

    async fn upsert(&self, connection: &mut Connection, suffix: &str, erased: &Keys) -> StoreResult<()> {
        for (index, table) in self.set.tables.iter().enumerate() {
            let rows = self
                .batch
                .iter()
                .filter(|((of, key), _)| *of == index && (erased.is_empty() || !erased.contains(&key_of(key))));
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
        // Unlike a read, this waits for a migration.
        self.keep(self.take_connection().await?, ())?;
        self.is_open = true;
        Ok(())
    }

    fn fold(&mut self, event: Fields<'_>, _: Place) -> Result<Outcome, String> {
        self.add((self.set.rows)(event)?);
        Ok(Outcome::Applied(None))
    }

    fn salvage(&mut self, event: Fields<'_>) {
        if let Some(rows) = self.set.salvage {
            self.add(rows(event));
        }
    }

    fn is_full(&self) -> bool {
        self.batch.len() + self.erasures.len() >= MAX_ROWS || self.bytes >= MAX_BYTES
    }

    fn clear(&mut self) {
        self.batch.clear();
        self.erasures.clear();
        self.bytes = 0;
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

    async fn commit(&mut self, updates: &[CompareAndSet]) -> StoreResult<Commit> {
        if self.batch.is_empty() && self.erasures.is_empty() && updates.is_empty() {
            return Ok(Commit::Done);
        }
        let mut connection = self.take_connection().await?;
        let commit = within(COMMIT_TIMEOUT, self.write(&mut connection, updates)).await?;
        if commit == Commit::Done {
            self.clear();
        }
        self.keep(connection, commit)
    }

    async fn tick(&mut self) -> StoreResult<()> {
        if self.scrub_at <= Instant::now() {
            // The figures are right either way, so counting goes on.
            let scrubbed = self.finish().await;
            self.scrubbing.note(&scrubbed);
            self.scrub_at =
                self.scrub_at.max(Instant::now() + Duration::from_secs(if scrubbed.is_ok() { 1 } else { 60 }));
        }
        Ok(())
    }

    async fn finish(&mut self) -> StoreResult<()> {
        if self.set.people.is_none() || self.staged || self.database.dialect() != Dialect::Sqlite || !self.is_open {
            return Ok(());
        }
        let mut connection = self.take_connection().await?;
        self.scrub_at = people::scrub(&mut connection).await?;
        self.keep(connection, ())
    }
}

fn key_of(key: &[Param]) -> Key {
    [0, 1].map(|at| key.get(at).and_then(Param::as_text).unwrap_or_default().into())
}
