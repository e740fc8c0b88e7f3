//! A rebuild of SQL tables. The rebuild fills temporary tables, which vanish when its connection closes.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;

use super::erased_items;
use super::people::{self, GROUP, PeopleTable};
use super::statements::table_suffix;
use super::transaction::{NOTE_HEAD, NOTE_TAIL, Transaction, advance_and_commit, begin, last_seq, note_changes};
use super::{Table, TableWriter};
use crate::calendar::{Calendar, DateRange, Moment};
use crate::decode::Amount;
use crate::pipeline::{Hold, Projection, Shelves, Side, Staging};
use crate::stores::StoreResult;
use crate::stores::checkpoint::{Checkpoints, Commit, CompareAndSet};
use crate::stores::sql::{Connection, Param};
use crate::util::{lock, unique_token};

const MICROS_PER_MILLI: i64 = 1000;

pub struct SqlStaging {
    tables: TableWriter,
    hold: Arc<SqlHold>,
    range: DateRange,
    /// The sequence number of the last commit before the rebuild began.
    initial_seq: i64,
    /// The range's first instant.
    range_start: Option<Moment>,
    /// The first instant after the range.
    range_end: Option<Moment>,
}

/// Has a connection of its own, so that the hold can be renewed during a long query.
struct SqlHold {
    tables: TableWriter,
    token: String,
}

#[async_trait]
impl Hold for SqlHold {
    async fn set(&self, millis: i64, is_renewal: bool) -> StoreResult<bool> {
        let may_hold =
            if is_renewal { "held_by = $1 and held_until > $4" } else { "(held_by = $1 or held_until <= $4)" };
        let sql = format!(
            "update tallyd_writers set held_by = $1, held_until = $2 where name = $3 and {may_hold} \
            returning held_until"
        );
        let now = Moment::now().0;
        let held_until = now + millis * MICROS_PER_MILLI;
        let projection = self.tables.set.name.as_str();
        let params = [Param::text(&self.token), Param::int(held_until), Param::text(projection), Param::int(now)];

        let mut connection = self.tables.take_connection().await?;
        let has_hold = connection.number(&sql, &params).await? != 0;
        self.tables.put_back(connection);
        Ok(has_hold)
    }
}

/// Creates an empty temporary copy of each table and of the shelves.
async fn create_staged_tables(connection: &mut Connection, tables: &[Table]) -> StoreResult<()> {
    for table in tables {
        let name = table.name;
        let columns = table.columns();
        let key = table.key.join(", ");
        let sql = format!(
            "create temporary table {name}_staged as select {columns} from {name} where 1 = 0; \
            create unique index {name}_staged_key on {name}_staged ({key})"
        );
        connection.script(&sql).await?;
    }

    let shelves = "create temporary table tallyd_shelves_staged as select * from tallyd_shelves where 1 = 0; \
        create unique index tallyd_shelves_staged_key on tallyd_shelves_staged (projection, shelf, name)";
    connection.script(shelves).await
}

/// Merges the live row into each staged row that has no time. Such a staged row exists only because of other rows, and
/// must not replace the live row. Otherwise a private form whose own event has left the topic would become public.
async fn fill_rows_without_time(connection: &mut Connection, table: &Table) -> StoreResult<()> {
    let name = table.name;
    let columns = table.columns();
    let key = table.key.join(", ");
    let sql = format!(
        "insert into {name}_staged as t ({columns}) select {columns} from {name} \
        where ({key}) in (select {key} from {name}_staged where {} is null) {}",
        table.time,
        table.on_conflict()
    );
    connection.script(&sql).await
}

/// Copies the live `earliest` values that lie before the range into the staged rows. A rebuild must not change what a
/// row says about the time before the range.
async fn keep_earlier_values(connection: &mut Connection, table: &Table, range_start: Moment) -> StoreResult<()> {
    let name = table.name;
    let start = range_start.0;
    let same_row: String = table.key.iter().map(|key| format!(" and live.{key} = {name}_staged.{key}")).collect();
    for column in table.earliest {
        let sql = format!(
            "update {name}_staged set {column} = live.{column} from {name} live \
            where live.{column} < {start}{same_row}"
        );
        connection.script(&sql).await?;
    }
    Ok(())
}

impl SqlStaging {
    pub async fn start(
        live: &TableWriter,
        range: DateRange,
        is_dry_run: bool,
        calendar: &Calendar,
    ) -> StoreResult<Self> {
        let mut tables = live.on_new_connection();
        let mut connection = tables.take_connection().await?;
        if !is_dry_run {
            tables.prepare(&mut connection).await?;
        }
        create_staged_tables(&mut connection, tables.set.tables).await?;
        let initial_seq = last_seq(&mut connection, &tables.set.name).await?;
        tables.side = Side::Staged;
        tables.put_back(connection);

        Ok(Self {
            tables,
            hold: Arc::new(SqlHold { tables: live.on_new_connection(), token: unique_token() }),
            range,
            initial_seq,
            range_start: range.since.map(|day| calendar.start_of(day, 0)),
            range_end: range.until.map(|day| calendar.start_of(day, 1)),
        })
    }

    /// The condition that selects the table's rows within the range.
    fn in_range(&self, table: &Table) -> String {
        let mut conditions = vec![self.tables.set.own_rows()];
        if let Some(start) = self.range_start {
            conditions.push(format!("{} >= {}", table.time, start.0));
        }
        if let Some(end) = self.range_end {
            conditions.push(format!("{} < {}", table.time, end.0));
        }
        conditions.join(" and ")
    }

    /// The query that selects one side's rows within the range.
    fn select_in_range(&self, table: &Table, side: Side) -> String {
        let suffix = table_suffix(side);
        format!("select {} from {}{suffix} where {}", table.columns(), table.name, self.in_range(table))
    }

    /// All that the swap writes within its transaction, except the updates.
    async fn replace_live_data(&self, connection: &mut Connection, seq: i64) -> StoreResult<()> {
        let projection = self.tables.set.name.as_str();
        if let Some(PeopleTable { people, table }) = self.tables.people_table() {
            let live_rows = self.select_in_range(table, Side::Live);
            let staged_rows = self.select_in_range(table, Side::Staged);
            let sql = people.before_swap.replace("{live}", &live_rows).replace("{staged}", &staged_rows);
            connection.script(&sql).await?;
        }

        if let Some(declared) = &self.tables.set.declared {
            connection.script(&declared.before_swap).await?;
        }

        for table in self.tables.set.tables {
            self.replace_rows(connection, table, seq).await?;
        }
        let replace_shelves = format!(
            "delete from tallyd_shelves where projection = '{projection}'; \
            insert into tallyd_shelves select * from tallyd_shelves_staged"
        );
        connection.script(&replace_shelves).await?;

        if let Some(PeopleTable { people, table }) = self.tables.people_table() {
            // An erasure has no time, so it reaches beyond any range.
            let erasures = lock(&self.tables.staged_erasures).clone();
            let group_ids: BTreeSet<&str> = erasures.iter().map(|key| key[GROUP].as_str()).collect();
            note_changes(connection, projection, group_ids, seq).await?;
            people::erase(connection, table, &erasures, seq).await?;
            people.recount(connection, table, projection, seq).await?;
            people.tidy(connection, projection, seq).await?;
        }
        Ok(())
    }

    /// Replaces the table's live rows within the range, and notes their ids as changed.
    async fn replace_rows(&self, connection: &mut Connection, table: &Table, seq: i64) -> StoreResult<()> {
        let projection = self.tables.set.name.as_str();
        let name = table.name;
        let columns = table.columns();
        let id = table.key[0];
        let time = table.time;
        let in_range = self.in_range(table);

        // A row without a time exists only because of other rows, which may lie in the range.
        let staged = format!("{name}_staged where {in_range} or {time} is null");
        let is_replaced = if table.outlasts_rebuild {
            format!(
                "{in_range} and exists (select 1 from (select * from {staged}) staged where staged.{id} = {name}.{id} \
                and staged.{time} >= {name}.{time})"
            )
        } else {
            in_range.clone()
        };

        let statements = [
            format!(
                "{NOTE_HEAD} select '{projection}', id, {seq} from \
                (select {id} as id from {name} where {in_range} union select {id} from {staged}) ids \
                where 1 = 1 {NOTE_TAIL}"
            ),
            format!("delete from {name} where {is_replaced}"),
            format!("insert into {name} as t ({columns}) select {columns} from {staged} {}", table.on_conflict()),
        ];
        connection.script(&statements.join(";\n")).await
    }
}

#[async_trait]
impl Staging for SqlStaging {
    fn projection(&self) -> Box<dyn Projection> {
        Box::new(self.tables.clone())
    }

    fn shelves(&self) -> Arc<dyn Shelves> {
        Arc::new(self.tables.clone())
    }

    fn needs_everything(&self) -> bool {
        self.tables.set.declared.is_some()
    }

    fn range(&self) -> DateRange {
        self.range
    }

    fn hold(&self) -> Arc<dyn Hold> {
        self.hold.clone()
    }

    async fn live_checkpoints(&self) -> StoreResult<Checkpoints> {
        self.tables.clone().checkpoints().await
    }

    async fn prepare(&mut self) -> StoreResult<()> {
        let mut connection = self.tables.take_connection().await?;
        if let Some(PeopleTable { table, .. }) = self.tables.people_table() {
            people::purge_staged(&mut connection, table, self.initial_seq).await?;
        }
        erased_items::purge_staged(&mut connection, &self.tables.set).await?;
        for table in self.tables.set.tables {
            fill_rows_without_time(&mut connection, table).await?;
            if let Some(range_start) = self.range_start {
                keep_earlier_values(&mut connection, table, range_start).await?;
            }
        }
        self.tables.put_back(connection);
        Ok(())
    }

    async fn totals(&self, side: Side) -> StoreResult<Vec<(String, Amount)>> {
        let mut connection = self.tables.take_connection().await?;
        let suffix = table_suffix(side);
        let mut totals = Vec::new();
        for table in self.tables.set.tables {
            let Some((label, condition)) = table.total else { continue };
            let in_range = self.in_range(table);
            let sql = format!("select count(*) from {}{suffix} where {condition} and {in_range}", table.name);
            let count = connection.number(&sql, &[]).await?;
            let set = &self.tables.set;
            let label = if set.declared.is_some() { format!("{label} of {}", set.name) } else { label.to_owned() };
            totals.push((label, Amount::whole(count)));
        }
        self.tables.put_back(connection);
        Ok(totals)
    }

    async fn swap(&mut self, updates: &[CompareAndSet]) -> StoreResult<Commit> {
        let mut connection = self.tables.take_connection().await?;
        let projection = self.tables.set.name.as_str();
        let commit = match begin(&mut connection, projection, updates, Some(&self.hold.token)).await? {
            Transaction::Refused(refusal) => refusal,
            Transaction::Open(seq) => {
                self.replace_live_data(&mut connection, seq).await?;
                advance_and_commit(&mut connection, projection, updates).await?
            }
        };
        self.tables.put_back(connection);
        Ok(commit)
    }

    async fn discard(&mut self) -> StoreResult<()> {
        self.hold.release().await?;

        // Scrub now, as the end of a replay does, so that the people whom the rebuild erased do not wait for a worker.
        let mut live = self.tables.on_new_connection();
        live.open().await?;
        live.finish().await
    }
}
