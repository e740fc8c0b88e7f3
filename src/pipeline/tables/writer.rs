//! A projection into SQL tables.

use std::collections::{BTreeMap, BTreeSet, btree_map};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use async_trait::async_trait;

use super::erased_items::{self, StoredErasures};
use super::people::{self, GROUP, Key, Keys, PERSON, PeopleTable};
use super::statements::{insert, table_suffix};
use super::transaction::{Transaction, advance_and_commit, begin, note_changes, stored_checkpoints};
use super::{TableRows, TableSet, shelf_rows};
use crate::decode::Fields;
use crate::pipeline::{Outcome, Place, Projection, Side};
use crate::stores::checkpoint::{Checkpoints, Commit, CompareAndSet};
use crate::stores::sql::{Connection, Database, Dialect, Param, within};
use crate::stores::{Outage, StoreResult};
use crate::util::lock;

const MAX_ROWS: usize = 4000;
const MAX_BYTES: usize = 8 << 20;
const COMMIT_TIMEOUT: Duration = Duration::from_secs(30);
const PAUSE_AFTER_SCRUB: Duration = Duration::from_secs(1);
const PAUSE_AFTER_FAILED_SCRUB: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct TableWriter {
    pub database: Database,
    pub set: Arc<TableSet>,
    /// Clones share the connection. It is taken out while in use, so that an error or a cancellation closes it.
    connection: Arc<Mutex<Option<Connection>>>,
    /// Whether writes go to the live tables or to a rebuild's temporary tables.
    pub(super) side: Side,
    /// For each row, the values that follow the key.
    batch: BTreeMap<RowId, Vec<Param>>,
    /// The size of the texts that have been folded into the batch.
    text_bytes: usize,
    /// The people whom the batch erases.
    erasures: Keys,
    /// The people whom a rebuild will erase when it swaps. Clones share this set.
    pub(super) staged_erasures: Arc<Mutex<Keys>>,
    erased_items: StoredErasures,
    is_open: bool,
    next_scrub_at: Instant,
    scrub_outage: Arc<Outage>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct RowId {
    /// The index in [`TableSet::tables`].
    table_index: usize,
    key: Vec<Param>,
}

impl RowId {
    fn id(&self) -> &str {
        self.key[0].as_text().unwrap_or_default()
    }
}

struct PeopleInBatch {
    /// The people whom the batch writes or erases.
    changed: Keys,
    /// The changed people who must have no row.
    erased: Keys,
}

impl TableWriter {
    pub fn new(database: &Database, set: Arc<TableSet>) -> Self {
        Self {
            database: database.clone(),
            set,
            connection: Arc::default(),
            side: Side::Live,
            batch: BTreeMap::new(),
            text_bytes: 0,
            erasures: Keys::new(),
            staged_erasures: Arc::default(),
            erased_items: StoredErasures::default(),
            is_open: false,
            next_scrub_at: Instant::now(),
            scrub_outage: Arc::new(Outage::new("scrubbing erased rows from SQLite's files")),
        }
    }

    pub fn on_new_connection(&self) -> Self {
        Self::new(&self.database, self.set.clone())
    }

    pub(super) async fn take_connection(&self) -> StoreResult<Connection> {
        let idle_connection = lock(&self.connection).take();
        match idle_connection {
            Some(connection) => Ok(connection),
            None => self.database.connect().await,
        }
    }

    /// Keeps the connection for the next user. Call this only after the connection's work has succeeded.
    pub(super) fn put_back(&self, connection: Connection) {
        *lock(&self.connection) = Some(connection);
    }

    /// Gives a declared projection the row that its commits lock, and stores the erasures that this process knows of.
    pub(super) async fn prepare(&self, connection: &mut Connection) -> StoreResult<()> {
        if self.set.declared.is_some() {
            let sql = "insert into tallyd_writers (name) values ($1) on conflict do nothing";
            connection.execute(sql, &[Param::text(&self.set.name)]).await?;
        }
        erased_items::adopt(connection, &self.set).await
    }

    /// Deletes the rows of all erased items, and scrubs SQLite's files.
    pub async fn purge_erased_items(&self) -> StoreResult<()> {
        let mut writer = self.on_new_connection();
        writer.open().await?;

        let mut connection = writer.take_connection().await?;
        erased_items::purge_live(&mut connection, &self.set).await?;
        writer.put_back(connection);
        writer.finish().await
    }

    pub(super) fn people_table(&self) -> Option<PeopleTable> {
        let people = self.set.people?;
        Some(PeopleTable { people, table: &self.set.tables[people.table] })
    }

    fn holds_people(&self, table_index: usize) -> bool {
        self.set.people.is_some_and(|people| people.table == table_index)
    }

    async fn people_in_batch(&self, connection: &mut Connection) -> StoreResult<PeopleInBatch> {
        let mut changed = self.erasures.clone();
        for row in self.batch.keys() {
            if self.holds_people(row.table_index) {
                changed.insert(person_key(&row.key));
            }
        }

        let mut erased =
            if changed.is_empty() { Keys::new() } else { people::erased_among(connection, &changed).await? };
        erased.extend(self.erasures.iter().cloned());
        erased.extend(changed.intersection(&lock(&self.staged_erasures)).cloned());
        debug_assert!(erased.is_subset(&changed), "the sums are corrected for everybody who is erased");
        Ok(PeopleInBatch { changed, erased })
    }

    /// The ids whose cache entries the batch makes stale.
    fn changed_ids(&self) -> BTreeSet<&str> {
        let written = self.batch.keys().map(RowId::id);
        let erased = self.erasures.iter().map(|key| key[GROUP].as_str());
        written.chain(erased).collect()
    }

    async fn drop_erased_items(&mut self, connection: &mut Connection) -> StoreResult<()> {
        if self.set.erasures.is_none() || self.batch.is_empty() {
            return Ok(());
        }
        self.erased_items.refresh(connection, &self.set.name).await?;
        self.batch.retain(|row, _| !self.erased_items.items.contains(row.id()));
        Ok(())
    }

    async fn write(&mut self, connection: &mut Connection, updates: &[CompareAndSet]) -> StoreResult<Commit> {
        match self.side {
            Side::Live => self.write_live(connection, updates).await,
            Side::Staged => self.write_staged(connection, updates).await,
        }
    }

    async fn write_staged(&mut self, connection: &mut Connection, updates: &[CompareAndSet]) -> StoreResult<Commit> {
        shelf_rows::write(connection, &self.set.name, Side::Staged, updates).await?;
        self.drop_erased_items(connection).await?;

        let erased = self.people_in_batch(connection).await?.erased;
        self.upsert(connection, &erased).await?;
        if let Some(PeopleTable { table, .. }) = self.people_table() {
            people::delete(connection, table, Side::Staged, &self.erasures).await?;
            lock(&self.staged_erasures).extend(self.erasures.iter().cloned());
        }
        Ok(Commit::Done)
    }

    async fn write_live(&mut self, connection: &mut Connection, updates: &[CompareAndSet]) -> StoreResult<Commit> {
        let seq = match begin(connection, &self.set.name, updates, None).await? {
            Transaction::Open(seq) => seq,
            Transaction::Refused(refusal) => return Ok(refusal),
        };
        self.drop_erased_items(connection).await?;

        let projection = self.set.name.as_str();
        note_changes(connection, projection, self.changed_ids(), seq).await?;

        let PeopleInBatch { changed, erased } = self.people_in_batch(connection).await?;
        if let Some(PeopleTable { people, table }) = self.people_table()
            && !changed.is_empty()
        {
            // The old rows leave the sums, and the new rows enter the sums.
            people.count(connection, table, &changed, -1).await?;
            self.upsert(connection, &erased).await?;
            people::erase(connection, table, &self.erasures, seq).await?;
            people.count(connection, table, &changed, 1).await?;
            people.tidy(connection, projection, seq).await?;
        } else {
            self.upsert(connection, &erased).await?;
        }

        advance_and_commit(connection, projection, updates).await
    }

    fn add(&mut self, rows: TableRows) {
        let texts = rows.iter().flat_map(|(_, row)| row).filter_map(Param::as_text);
        self.text_bytes += texts.map(str::len).sum::<usize>();

        for (table_index, mut key) in rows {
            let table = &self.set.tables[table_index];
            // The row is split in place, so that only its key remains.
            let values = key.split_off(table.key.len());
            if values.is_empty() {
                debug_assert!(self.holds_people(table_index), "only a person can be erased");
                self.erasures.insert(person_key(&key));
                continue;
            }

            debug_assert_eq!(values.len(), table.value_count(), "a row has a value for each column");
            match self.batch.entry(RowId { table_index, key }) {
                btree_map::Entry::Occupied(mut entry) => table.merge(entry.get_mut(), values),
                btree_map::Entry::Vacant(entry) => {
                    entry.insert(values);
                }
            }
        }
    }

    /// Writes the batch's rows, except the rows of erased people.
    async fn upsert(&self, connection: &mut Connection, erased: &Keys) -> StoreResult<()> {
        let suffix = table_suffix(self.side);
        for (table_index, table) in self.set.tables.iter().enumerate() {
            let head = format!("insert into {}{suffix} as t ({})", table.name, table.columns());
            let rows = self.rows_to_write(table_index, erased);
            insert(connection, &head, &table.on_conflict(), rows).await?;
        }
        Ok(())
    }

    fn rows_to_write(&self, table_index: usize, erased: &Keys) -> Vec<Vec<Param>> {
        let mut rows = Vec::new();
        for (row, values) in &self.batch {
            if row.table_index != table_index {
                continue;
            }
            // Making a person's key allocates, so that is skipped if nobody is erased.
            let is_erased = !erased.is_empty() && erased.contains(&person_key(&row.key));
            if !is_erased {
                rows.push([row.key.as_slice(), values.as_slice()].concat());
            }
        }
        rows
    }
}

#[async_trait]
impl Projection for TableWriter {
    async fn open(&mut self) -> StoreResult<()> {
        self.clear();
        // Unlike a read, connecting waits for a migration.
        let mut connection = self.take_connection().await?;
        if self.side == Side::Live {
            self.prepare(&mut connection).await?;
        }
        self.put_back(connection);
        self.is_open = true;
        Ok(())
    }

    fn fold(&mut self, event: Fields<'_>, place: Place) -> Result<Outcome, String> {
        let rows = (self.set.rows)(event, place)?;
        if rows.is_empty() {
            return Ok(Outcome::Ignored);
        }
        self.add(rows);
        Ok(Outcome::Applied(None))
    }

    fn salvage(&mut self, event: Fields<'_>) {
        if let Some(salvaged_rows) = self.set.salvage {
            self.add(salvaged_rows(event));
        }
    }

    fn is_full(&self) -> bool {
        self.batch.len() + self.erasures.len() >= MAX_ROWS || self.text_bytes >= MAX_BYTES
    }

    fn clear(&mut self) {
        self.batch.clear();
        self.erasures.clear();
        self.text_bytes = 0;
    }

    async fn checkpoints(&mut self) -> StoreResult<Checkpoints> {
        self.database.verify().await?;
        let projection = self.set.name.as_str();
        self.database
            .read(async |mut connection| {
                let checkpoints = stored_checkpoints(&mut connection, projection).await?;
                connection.release_with(checkpoints)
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
        self.put_back(connection);
        Ok(commit)
    }

    async fn tick(&mut self) -> StoreResult<()> {
        if Instant::now() < self.next_scrub_at {
            return Ok(());
        }

        // A failed scrub is only logged. The figures are right either way, so counting goes on.
        let scrubbed = self.finish().await;
        self.scrub_outage.note(&scrubbed);
        let pause = if scrubbed.is_ok() { PAUSE_AFTER_SCRUB } else { PAUSE_AFTER_FAILED_SCRUB };
        self.next_scrub_at = self.next_scrub_at.max(Instant::now() + pause);
        Ok(())
    }

    async fn finish(&mut self) -> StoreResult<()> {
        let has_erasures = self.set.people.is_some() || self.set.erasures.is_some();
        let needs_scrubbing = has_erasures && self.side == Side::Live && self.database.dialect() == Dialect::Sqlite;
        if !needs_scrubbing || !self.is_open {
            return Ok(());
        }

        let mut connection = self.take_connection().await?;
        self.next_scrub_at = people::scrub(&mut connection).await?;
        self.put_back(connection);
        Ok(())
    }
}

/// A row's key columns as the key of a person. A missing column becomes the empty text.
fn person_key(key: &[Param]) -> Key {
    let id_at = |index: usize| key.get(index).and_then(Param::as_text).unwrap_or_default().to_owned();
    [id_at(GROUP), id_at(PERSON)]
}
