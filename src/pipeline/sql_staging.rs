//! A rebuild of SQL tables. It fills temporary tables, which end with its connection.

use async_trait::async_trait;

use super::tables::{NOTE, begin, finish};
use super::{Projection, Staging, Table, Tables, Total};
use crate::calendar::{Calendar, Moment, Window};
use crate::stores::checkpoint::{Checkpoints, Commit, Move};
use crate::stores::sql::{Connection, Param};
use crate::stores::{StoreResult, unique_token};

pub struct SqlStaging {
    tables: Tables,
    token: String,
    /// The window's first instant, and the first after it.
    bounds: (Option<Moment>, Option<Moment>),
}

impl SqlStaging {
    pub async fn start(mut tables: Tables, window: Window, calendar: &Calendar) -> StoreResult<Self> {
        let mut connection = tables.take_connection().await?;
        for table in tables.set.tables {
            let (name, columns, key) = (table.name, table.columns(), table.key.join(", "));
            let sql = format!(
                "create temporary table {name}_staged as select {columns} from {name} where 1 = 0; \
                create unique index {name}_staged_key on {name}_staged ({key})"
            );
            connection.script(&sql).await?;
        }
        tables.staged = true;
        tables.keep(connection, ())?;
        let bounds =
            (window.since.map(|day| calendar.start_of(day, 0)), window.until.map(|day| calendar.start_of(day, 1)));
        Ok(Self { tables, token: unique_token(), bounds })
    }

    fn in_window(&self, table: &Table) -> String {
        let from = self.bounds.0.map(|from| format!(" and {} >= {}", table.time, from.0));
        let to = self.bounds.1.map(|to| format!(" and {} < {}", table.time, to.0));
        format!("1 = 1{}{}", from.unwrap_or_default(), to.unwrap_or_default())
    }

    async fn replace(&self, connection: &mut Connection, table: &Table, seq: i64) -> StoreResult<()> {
        let (name, columns, chosen) = (table.name, table.columns(), self.in_window(table));
        // A row without a time is only there because of others, which may lie in the window.
        let staged = format!("{name}_staged where {chosen} or {} is null", table.time);
        let id = if self.tables.set.evicts_by_id { table.key[0] } else { "'*'" };
        let stream = self.tables.set.stream.name();
        let statements = [
            format!(
                "{} select '{stream}', id, {seq} from \
                (select {id} as id from {name} where {chosen} union select {id} from {staged}) ids where 1 = 1 {}",
                NOTE.0, NOTE.1
            ),
            format!("delete from {name} where {chosen}"),
            format!("insert into {name} as t ({columns}) select {columns} from {staged} {}", table.on_conflict()),
        ];
        connection.script(&statements.join(";\n")).await
    }
}

#[async_trait]
impl Staging for SqlStaging {
    fn projection(&mut self) -> &mut dyn Projection {
        &mut self.tables
    }

    async fn live_checkpoints(&mut self) -> StoreResult<Checkpoints> {
        self.tables.checkpoints().await
    }

    async fn hold(&mut self, millis: i64, renewal: bool) -> StoreResult<bool> {
        let may = if renewal { "held_by = $1 and held_until > $4" } else { "(held_by = $1 or held_until <= $4)" };
        let sql = format!(
            "update tallyd_projections set held_by = $1, held_until = $2 where name = $3 and {may} returning held_until"
        );
        let (now, stream) = (Moment::now().0, self.tables.set.stream.name());
        let params = [Param::text(&self.token), Param::int(now + millis * 1000), Param::text(stream), Param::int(now)];
        let mut connection = self.tables.take_connection().await?;
        let taken = connection.number(&sql, &params).await? != 0;
        self.tables.keep(connection, taken)
    }

    async fn prepare(&mut self) -> StoreResult<Vec<Total>> {
        let mut connection = self.tables.take_connection().await?;
        let mut totals = Vec::new();
        for table in self.tables.set.tables {
            let name = table.name;
            // What a row says of the time before the window is not the rebuild's to change.
            for (column, from) in table.earliest.iter().filter_map(|column| Some((column, self.bounds.0?.0))) {
                let same_row =
                    table.key.iter().map(|key| format!(" and live.{key} = {name}_staged.{key}")).collect::<String>();
                let sql = format!(
                    "update {name}_staged set {column} = live.{column} from {name} live where live.{column} < {from}{same_row}"
                );
                connection.script(&sql).await?;
            }
            let (of, condition) = table.total;
            let count = |suffix: &str| {
                format!("select count(*) from {name}{suffix} where {condition} and {}", self.in_window(table))
            };
            let (before, after) =
                (connection.number(&count(""), &[]).await?, connection.number(&count("_staged"), &[]).await?);
            totals.push(Total { of: of.into(), before: before as u64, after: after as u64 });
        }
        self.tables.keep(connection, totals)
    }

    async fn swap(&mut self, moves: &[Move]) -> StoreResult<Commit> {
        let mut connection = self.tables.take_connection().await?;
        let stream = self.tables.set.stream;
        let commit = match begin(&mut connection, stream, moves, Some(&self.token)).await? {
            Err(refusal) => refusal,
            Ok(seq) => {
                for table in self.tables.set.tables {
                    self.replace(&mut connection, table, seq).await?;
                }
                finish(&mut connection, stream, moves).await?
            }
        };
        self.tables.keep(connection, commit)
    }

    async fn discard(&mut self) -> StoreResult<()> {
        self.hold(0, true).await.map(drop)
    }
}
