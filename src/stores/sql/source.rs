//! A query that answers are read from, be it over tallyd's tables or the user's.
//!
//! The user's columns are read as text and parsed as events' fields are, which covers every type of
//! number, enum and time. Only the key is compared in its own type, so that its index serves.

use std::sync::Arc;

use chrono_tz::Tz;
use tokio::sync::OnceCell;
use uuid::Uuid;

use super::{Connection, Database, Dialect, Param, Row};
use crate::calendar::Moment;
use crate::config::Config;
use crate::decode::{TimeRules, Value};
use crate::metrics::METRICS;
use crate::stores::{Outage, StoreError, StoreResult};

/// In place of the type of an optional column that is not there.
const LACKING: &str = "(lacking)";

pub struct SourceSpec {
    /// Its key in `database.queries`.
    pub name: &'static str,
    pub managed: &'static str,
    /// The first is the key that rows are looked up by.
    pub columns: &'static [&'static str],
    /// Those of `columns` that the user's query may lack.
    pub optional: &'static [&'static str],
}

#[derive(Clone, Copy)]
pub enum Select<'a> {
    /// Rows with exactly one of these keys.
    Keys(&'a [&'a str]),
    /// The first rows in key order, after a key, whose key or second column holds a text.
    Page { after: Option<&'a str>, containing: Option<&'a str>, limit: usize },
    /// What follows `from (…) q`, and its parameters.
    Where(&'a str, &'a [Param]),
}

impl Select<'_> {
    fn is_ascii(self) -> bool {
        match self {
            Self::Keys(ids) => ids.iter().all(|id| id.is_ascii()),
            Self::Page { after, containing, .. } => after.into_iter().chain(containing).all(str::is_ascii),
            Self::Where(_, params) => params.iter().filter_map(Param::as_text).all(str::is_ascii),
        }
    }
}

#[derive(Clone)]
pub struct Source {
    database: Database,
    spec: &'static SourceSpec,
    query: String,
    zone: Tz,
    shape: Arc<OnceCell<Shape>>,
    outage: Arc<Outage>,
}

struct Shape {
    select: String,
    key: KeyType,
    lacking: Vec<&'static str>,
    /// How each column's text is read as a time; `None` for tallyd's own tables, which hold integers.
    times: Option<Vec<TimeRules>>,
}

enum KeyType {
    Integer,
    Uuid,
    /// With the name that PostgreSQL has to cast a parameter to.
    Text(&'static str),
    /// MySQL: text with a binary collation, or a UUID in 16 bytes.
    Binary,
    /// SQLite: any row may hold either text or an integer.
    Dynamic,
}

impl Source {
    /// `None` in external mode without the user's query.
    pub fn new(config: &Config, database: &Database, spec: &'static SourceSpec) -> Option<Self> {
        let theirs = config.database.queries.get(spec.name);
        let query = if database.is_managed() { spec.managed } else { theirs?.trim().trim_end_matches(';') };
        let zone = config.database.time_zone.unwrap_or(config.time_zone);
        METRICS.queries.with_label_values(&[spec.name]);
        let outage = Arc::new(Outage::new(format!("the {} query", spec.name)));
        Some(Self { database: database.clone(), spec, query: query.into(), zone, shape: Arc::default(), outage })
    }

    pub fn name(&self) -> &'static str {
        self.spec.name
    }

    pub fn dialect(&self) -> Dialect {
        self.database.dialect()
    }

    /// Tries the query. `Fatal`: the database answered, and the query will not do.
    pub async fn try_out(&self) -> StoreResult<()> {
        self.database
            .read(async |mut connection| {
                let shape = self.shape(&mut connection).await?;
                let tried = connection.execute(&format!("{} where 1 = 0", shape.select), &[]).await;
                tried.map_err(|error| self.unfit(&error.to_string()))?;
                connection.finish(())
            })
            .await
    }

    /// Whether the user's query is without that optional column.
    pub async fn lacks(&self, column: &str) -> StoreResult<bool> {
        let read = async |mut connection: Connection| {
            let lacks = self.shape(&mut connection).await?.lacking.contains(&column);
            connection.finish(lacks)
        };
        self.database.read(read).await
    }

    fn unfit(&self, cause: &str) -> StoreError {
        StoreError::Fatal(format!("database.queries.{}: {cause}", self.spec.name))
    }

    async fn shape(&self, connection: &mut Connection) -> StoreResult<&Shape> {
        self.shape.get_or_try_init(|| self.describe(connection)).await
    }

    async fn describe(&self, connection: &mut Connection) -> StoreResult<Shape> {
        // The line break ends a comment at the end of the user's query.
        let from = format!("from ({}\n) q", self.query);
        if self.database.is_managed() {
            let select = format!("select {} {from}", self.spec.columns.join(", "));
            return Ok(Shape { select, key: KeyType::Text("text"), lacking: Vec::new(), times: None });
        }
        let found = match connection.columns(&format!("select * {from}")).await {
            Err(StoreError::Fatal(objection)) => return Err(self.unfit(&objection)),
            found => found?,
        };
        let type_of = |name: &&str| {
            let column = found.iter().find(|column| column.name.eq_ignore_ascii_case(name));
            let missing = || self.unfit(&format!("has no column {name}; if there is none, select `null as {name}`"));
            let lacking = || self.spec.optional.contains(name).then(|| LACKING.into());
            column.map(|column| column.sql_type.to_uppercase()).or_else(lacking).ok_or_else(missing)
        };
        let types: Vec<String> = self.spec.columns.iter().map(type_of).collect::<StoreResult<_>>()?;
        let dialect = self.dialect();
        let key = match types[0].as_str() {
            _ if dialect == Dialect::Sqlite => KeyType::Dynamic,
            name if name.contains("INT") || name == "NUMERIC" || name == "DECIMAL" => KeyType::Integer,
            "UUID" => KeyType::Uuid,
            "BINARY" | "VARBINARY" => KeyType::Binary,
            "CHAR" | "BPCHAR" => KeyType::Text("bpchar"),
            "CITEXT" => KeyType::Text("citext"),
            _ => KeyType::Text("text"),
        };
        let columns =
            self.spec.columns.iter().zip(&types).enumerate().map(|(at, (name, sql_type))| match sql_type.as_str() {
                LACKING => format!("{} as c{at}", dialect.as_text("null")),
                // As text it would have the locale's currency sign and separators.
                "MONEY" => format!("cast(cast(q.{name} as numeric) as text) as c{at}"),
                // Bytes that are not text are a UUID.
                "BINARY" | "VARBINARY" if name.ends_with("id") => format!(
                    "case when length(q.{name}) = 16 and hex(q.{name}) not regexp '^([2-7].)*$' then \
                lower(insert(insert(insert(insert(hex(q.{name}), 21, 0, '-'), 17, 0, '-'), 13, 0, '-'), 9, 0, '-')) \
                else cast(q.{name} as char) end as c{at}"
                ),
                _ => format!("{} as c{at}", dialect.as_text(&format!("q.{name}"))),
            });
        // MySQL shows a TIMESTAMP in the session's zone, which sqlx sets to UTC, and without an offset.
        let zone =
            |sql_type: &String| if dialect == Dialect::MySql && sql_type == "TIMESTAMP" { Tz::UTC } else { self.zone };
        let times =
            types.iter().map(|sql_type| TimeRules { zone: zone(sql_type), format: None, epoch_is_local: false });
        let select = format!("select {} {from}", columns.collect::<Vec<_>>().join(", "));
        let lacking =
            self.spec.columns.iter().zip(&types).filter(|(_, sql_type)| *sql_type == LACKING).map(|(name, _)| *name);
        Ok(Shape { select, key, lacking: lacking.collect(), times: Some(times.collect()) })
    }

    /// In any letter case that the database knows of.
    fn containing(&self, part: &str, params: &mut Vec<Param>) -> String {
        let pattern = format!("%{}%", part.replace('!', "!!").replace('%', "!%").replace('_', "!_"));
        let holds = |column: &&str| {
            params.push(Param::text(&pattern));
            let text = self.dialect().as_text(&format!("q.{column}"));
            let mark = self.dialect().mark(params.len());
            format!("lower({text}) like lower({mark}) escape '!'")
        };
        format!("({})", Vec::from_iter(self.spec.columns[..2].iter().map(holds)).join(" or "))
    }

    /// For statements of one's own over tallyd's tables, which are logged and counted as this source's.
    pub async fn read_managed<T, F: Future<Output = StoreResult<T>>>(
        &self,
        work: impl FnOnce(Connection) -> F,
    ) -> StoreResult<T> {
        METRICS.queries.with_label_values(&[self.spec.name]).inc();
        let result = self.database.read(work).await;
        self.outage.note(&result);
        result
    }

    pub fn is_managed(&self) -> bool {
        self.database.is_managed()
    }

    pub async fn each(
        &self,
        select: Select<'_>,
        mut visit: impl FnMut(&Cells<'_>) -> StoreResult<()> + Send,
    ) -> StoreResult<()> {
        let mut left = vec![select];
        let mut result = Ok(());
        while let Some(select) = left.pop().filter(|_| result.is_ok()) {
            result = self.run(select, &mut visit).await;
            // No row has a key that the database cannot spell, but it refuses the whole query.
            if matches!(result, Err(StoreError::Untranslatable)) && !select.is_ascii() {
                if let Select::Keys(ids @ [_, _, ..]) = select {
                    left.extend(ids.chunks(ids.len().div_ceil(2)).map(Select::Keys));
                }
                result = Ok(());
            }
        }
        self.outage.note(&result);
        result
    }

    async fn run(
        &self,
        select: Select<'_>,
        visit: &mut (impl FnMut(&Cells<'_>) -> StoreResult<()> + Send),
    ) -> StoreResult<()> {
        let read = async |mut connection: Connection| {
            let shape = self.shape(&mut connection).await?;
            let key = self.spec.columns[0];
            let mut params = Vec::new();
            let mut marks = |id: &str| shape.key.marks(id, self.dialect(), &mut params);
            let tail = match select {
                Select::Keys(ids) => match ids.iter().flat_map(|id| marks(id)).collect::<Vec<_>>().join(", ") {
                    none if none.is_empty() => return connection.finish(()),
                    marks => format!("where q.{key} in ({marks})"),
                },
                Select::Page { after, containing, limit } => {
                    let mut conditions = vec!["1 = 1".to_owned()];
                    if let Some(after) = after {
                        let Some(mark) = marks(after).into_iter().next() else { return connection.finish(()) };
                        params.truncate(1);
                        conditions.push(format!("q.{key} > {mark}"));
                    }
                    conditions.extend(containing.map(|part| self.containing(part, &mut params)));
                    format!("where {} order by q.{key} limit {limit}", conditions.join(" and "))
                }
                Select::Where(tail, given) => {
                    params = given.into();
                    tail.into()
                }
            };
            METRICS.queries.with_label_values(&[self.spec.name]).inc();
            let visit = |row: &dyn Row| match select {
                // A collation or a conversion may match other spellings, whose cache entries no event evicts.
                Select::Keys(ids) if shape.times.is_some() && !row.text(0)?.is_some_and(|id| ids.contains(&id)) => {
                    Ok(())
                }
                _ => visit(&Cells { row, spec: self.spec, times: shape.times.as_deref() }),
            };
            connection.each(&format!("{} {tail}", shape.select), &params, visit).await?;
            connection.finish(())
        };
        self.database.read(read).await
    }
}

impl KeyType {
    /// Binds what `id` may be stored as, and returns the placeholders: none if it cannot be of this type.
    fn marks(&self, id: &str, dialect: Dialect, params: &mut Vec<Param>) -> Vec<String> {
        let integer = id.parse::<i128>().ok().filter(|number| number.to_string() == id);
        let small = integer.and_then(|number| i64::try_from(number).ok()).map(Param::int);
        let uuid = Uuid::try_parse(id).ok();
        let mut bind = |param: Param, cast: Option<&str>| {
            params.push(param);
            let mark = dialect.mark(params.len());
            cast.map_or(mark.clone(), |sql_type| format!("cast({mark} as {sql_type})"))
        };
        let postgres = dialect == Dialect::Postgres;
        match self {
            Self::Integer => match (small, integer) {
                (Some(small), _) => vec![bind(small, None)],
                (None, Some(_)) => vec![bind(Param::text(id), Some("decimal(39)"))],
                (None, None) => Vec::new(),
            },
            Self::Uuid => uuid.map(|uuid| bind(Param::text(&uuid.to_string()), Some("uuid"))).into_iter().collect(),
            Self::Text(sql_type) => vec![bind(Param::text(id), postgres.then_some(*sql_type))],
            Self::Binary => {
                let packed = uuid.map(|uuid| Param::Bytes(uuid.as_bytes().into()));
                packed.into_iter().chain([Param::text(id)]).map(|param| bind(param, None)).collect()
            }
            Self::Dynamic => small.into_iter().chain([Param::text(id)]).map(|param| bind(param, None)).collect(),
        }
    }
}

/// A row, with columns in the order of its [`SourceSpec`].
pub struct Cells<'a> {
    row: &'a dyn Row,
    spec: &'static SourceSpec,
    times: Option<&'a [TimeRules]>,
}

impl<'a> Cells<'a> {
    /// Of one of tallyd's own tables.
    pub fn managed(row: &'a dyn Row, spec: &'static SourceSpec) -> Self {
        Self { row, spec, times: None }
    }

    pub fn text(&self, column: usize) -> StoreResult<Option<&str>> {
        self.row.text(column)
    }

    /// `None` also for text that is no whole number.
    pub fn int(&self, column: usize) -> StoreResult<Option<i64>> {
        match self.times {
            None => self.row.int(column),
            Some(_) => Ok(self.text(column)?.and_then(Value::cell).and_then(|value| value.integer().ok())),
        }
    }

    pub fn time(&self, column: usize) -> StoreResult<Option<Moment>> {
        let Some(times) = self.times else {
            return Ok(self.row.int(column)?.map(Moment));
        };
        // MySQL's zero date and PostgreSQL's infinities say "none".
        let text = self.text(column)?.filter(|text| !text.starts_with("0000-00-00") && !text.ends_with("infinity"));
        text.and_then(Value::cell).map(|value| times[column].read(&value)).transpose().map_err(|cause| {
            let query = self.spec.name;
            let column = self.spec.columns[column];
            StoreError::Transient(format!("database.queries.{query}: a row's {column} {cause}"))
        })
    }
}
