//! A rebuild of SQL tables. It fills temporary tables, which end with its connection.

use std::sync::Arc;

use async_trait::async_trait;

use super::transaction::{NOTE, Transaction, begin, finish, last_seq, note_changes};
use super::{Table, Tables, people};
use crate::calendar::{Calendar, DateRange, Moment};
use crate::decode::Amount;
use crate::pipeline::{Hold, Projection, Shelves, Side, Staging};
use crate::stores::StoreResult;
use crate::stores::checkpoint::{Checkpoints, Commit, CompareAndSet};
use crate::stores::sql::{Connection, Param};
use crate::util::{lock, unique_token};

pub struct SqlStaging {
    tables: Tables,
    hold: Arc<SqlHold>,
    range: DateRange,
    /// That of the last commit before it began.
    first_seq: i64,
    /// The range's first instant, and the first after it.
    bounds: (Option<Moment>, Option<Moment>),
}

/// On a connection of its own, so that it is renewed during a long query.
struct SqlHold {
    tables: Tables,
    token: String,
}

#[async_trait]
impl Hold for SqlHold {
    async fn set(&self, millis: i64, renewal: bool) -> StoreResult<bool> {
        let may = if renewal { "held_by = $1 and held_until > $4" } else { "(held_by = $1 or held_until <= $4)" };
        let sql = format!(
            "update tallyd_writers set held_by = $1, held_until = $2 where name = $3 and {may} returning held_until"
        );
        let now = Moment::now().0;
        let name = self.tables.set.name;
        let params = [Param::text(&self.token), Param::int(now + millis * 1000), Param::text(name), Param::int(now)];
        let mut connection = self.tables.take_connection().await?;
        let taken = connection.number(&sql, &params).await? != 0;
        self.tables.keep(connection, taken)
    }
}

impl SqlStaging {
    pub async fn start(live: &Tables, range: DateRange, calendar: &Calendar) -> StoreResult<Self> {
        let mut tables = live.on_new_connection();
        let mut connection = tables.take_connection().await?;
        for table in tables.set.tables {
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
        connection.script(shelves).await?;
        let first_seq = last_seq(&mut connection, tables.set.name).await?;
        tables.staged = true;
        tables.keep(connection, ())?;
        let bounds =
            (range.since.map(|day| calendar.start_of(day, 0)), range.until.map(|day| calendar.start_of(day, 1)));
        let hold = Arc::new(SqlHold { tables: live.on_new_connection(), token: unique_token() });
        Ok(Self { tables, hold, range, first_seq, bounds })
    }

    fn in_range(&self, table: &Table) -> String {
        let from = self.bounds.0.map(|from| format!(" and {} >= {}", table.time, from.0));
        let to = self.bounds.1.map(|to| format!(" and {} < {}", table.time, to.0));
        format!("1 = 1{}{}", from.unwrap_or_default(), to.unwrap_or_default())
    }

    async fn replace(&self, connection: &mut Connection, table: &Table, seq: i64) -> StoreResult<()> {
        let name = table.name;
        let columns = table.columns();
        let chosen = self.in_range(table);
        // A row without a time is only there because of others, which may lie in the range.
        let staged = format!("{name}_staged where {chosen} or {} is null", table.time);
        let id = table.key[0];
        let projection = self.tables.set.name;
        let replaced = match table.outlasts_rebuild {
            true => format!(
                "{chosen} and exists (select 1 from (select * from {staged}) staged where staged.{id} = {name}.{id} \
                and staged.{time} >= {name}.{time})",
                time = table.time
            ),
            false => chosen.clone(),
        };
        let statements = [
            format!(
                "{} select '{projection}', id, {seq} from \
                (select {id} as id from {name} where {chosen} union select {id} from {staged}) ids where 1 = 1 {}",
                NOTE.0, NOTE.1
            ),
            format!("delete from {name} where {replaced}"),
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
        if let Some((_, table)) = self.tables.people() {
            people::purge_staged(&mut connection, table, self.first_seq).await?;
        }
        for table in self.tables.set.tables {
            let name = table.name;
            let columns = table.columns();
            let key = table.key.join(", ");
            // A row that is only there because of others must not take the live one's place: a private form
            // whose own event has left the topic would become public.
            let keep = format!(
                "insert into {name}_staged as t ({columns}) select {columns} from {name} \
                where ({key}) in (select {key} from {name}_staged where {} is null) {}",
                table.time,
                table.on_conflict()
            );
            connection.script(&keep).await?;
            // What a row says of the time before the range is not the rebuild's to change.
            for (column, from) in table.earliest.iter().filter_map(|column| Some((column, self.bounds.0?.0))) {
                let same_row =
                    table.key.iter().map(|key| format!(" and live.{key} = {name}_staged.{key}")).collect::<String>();
                let sql = format!(
                    "update {name}_staged set {column} = live.{column} from {name} live where live.{column} < {from}{same_row}"
                );
                connection.script(&sql).await?;
            }
        }
        self.tables.keep(connection, ())
    }

    async fn totals(&self, side: Side) -> StoreResult<Vec<(String, Amount)>> {
        let mut connection = self.tables.take_connection().await?;
        let mut totals = Vec::new();
        for table in self.tables.set.tables {
            let Some((of, condition)) = table.total else { continue };
            let suffix = if side == Side::Staged { "_staged" } else { "" };
            let sql =
                format!("select count(*) from {}{suffix} where {condition} and {}", table.name, self.in_range(table));
            totals.push((of.into(), Amount::whole(connection.number(&sql, &[]).await?)));
        }
        self.tables.keep(connection, totals)
    }

    async fn swap(&mut self, updates: &[CompareAndSet]) -> StoreResult<Commit> {
        let mut connection = self.tables.take_connection().await?;
        let name = self.tables.set.name;
        let commit = match begin(&mut connection, name, updates, Some(&self.hold.token)).await? {
            Transaction::Refused(refusal) => refusal,
            Transaction::Open(seq) => {
                if let Some((people, table)) = self.tables.people() {
                    let rows = |suffix: &str| {
                        format!("select {} from {}{suffix} where {}", table.columns(), table.name, self.in_range(table))
                    };
                    let statement =
                        people.before_swap.replace("{live}", &rows("")).replace("{staged}", &rows("_staged"));
                    connection.script(&statement).await?;
                }
                for table in self.tables.set.tables {
                    self.replace(&mut connection, table, seq).await?;
                }
                let shelves = format!(
                    "delete from tallyd_shelves where projection = '{name}'; \
                    insert into tallyd_shelves select * from tallyd_shelves_staged"
                );
                connection.script(&shelves).await?;
                if let Some((people, table)) = self.tables.people() {
                    // An erasure has no time, so it reaches beyond any range.
                    let erasures = lock(&self.tables.staged_erasures).clone();
                    note_changes(&mut connection, name, erasures.iter().map(|[id, _]| id.as_str()).collect(), seq)
                        .await?;
                    people::erase(&mut connection, table, &erasures, seq).await?;
                    people.recount(&mut connection, table, name, seq).await?;
                    people.tidy(&mut connection, name, seq).await?;
                }
                finish(&mut connection, name, updates).await?
            }
        };
        self.tables.keep(connection, commit)
    }

    async fn discard(&mut self) -> StoreResult<()> {
        self.hold.release().await?;
        // As a replay's end does, so that whom it erased does not wait for a worker.
        let mut live = self.tables.on_new_connection();
        live.open().await?;
        live.finish().await
    }
}
