//! How an id is compared with the key column of a query, so that the column's index serves.

use uuid::Uuid;

use super::{Dialect, Param};

pub enum KeyType {
    Integer,
    Uuid,
    /// With the type to which PostgreSQL has to cast a parameter.
    Text(&'static str),
    /// MySQL: text with a binary collation, or a UUID in 16 bytes.
    Binary,
    /// SQLite: any row may hold either text or an integer.
    Dynamic,
}

impl KeyType {
    pub fn new(sql_type: &str, dialect: Dialect) -> Self {
        if dialect == Dialect::Sqlite {
            return Self::Dynamic;
        }
        match sql_type {
            "NUMERIC" | "DECIMAL" => Self::Integer,
            "UUID" => Self::Uuid,
            "BINARY" | "VARBINARY" => Self::Binary,
            "CHAR" | "BPCHAR" => Self::Text("bpchar"),
            "CITEXT" => Self::Text("citext"),
            _ if sql_type.contains("INT") => Self::Integer,
            _ => Self::Text("text"),
        }
    }

    /// Binds each form in which `id` may be stored, and returns the placeholders. There are no placeholders if `id`
    /// cannot be of this type.
    pub fn marks(&self, id: &str, dialect: Dialect, params: &mut Vec<Param>) -> Vec<String> {
        let integer = id.parse::<i128>().ok().filter(|number| number.to_string() == id);
        let small_integer = integer.and_then(|number| i64::try_from(number).ok());
        let uuid = Uuid::try_parse(id).ok();

        let mut marks = Vec::new();
        let mut bind = |param: Param, cast: Option<&str>| {
            params.push(param);
            let mark = dialect.mark(params.len());
            marks.push(match cast {
                Some(sql_type) => format!("cast({mark} as {sql_type})"),
                None => mark,
            });
        };

        match self {
            Self::Integer => {
                if let Some(number) = small_integer {
                    bind(Param::int(number), None);
                } else if integer.is_some() {
                    bind(Param::text(id), Some("decimal(39)"));
                }
            }
            Self::Uuid => {
                if let Some(uuid) = uuid {
                    bind(Param::text(&uuid.to_string()), Some("uuid"));
                }
            }
            Self::Text(sql_type) if dialect == Dialect::Postgres => bind(Param::text(id), Some(*sql_type)),
            Self::Text(_) => bind(Param::text(id), None),
            Self::Binary => {
                if let Some(uuid) = uuid {
                    bind(Param::Bytes(uuid.as_bytes().into()), None);
                }
                bind(Param::text(id), None);
            }
            Self::Dynamic => {
                if let Some(number) = small_integer {
                    bind(Param::int(number), None);
                }
                bind(Param::text(id), None);
            }
        }
        marks
    }
}
