//! From a record of any supported shape to the values that a feature asked for:
//! format → envelope → sources → values. It knows no feature.
//!
//! A feature describes what it reads as a [`Schema`]. A [`Decoder`] compiles the sources of all schemas
//! that read a topic or file to numbered slots, which one pass over each record fills.

mod columns;
mod connect;
mod decoder;
mod derived;
mod digest;
mod duration;
mod envelope;
mod fields;
mod formats;
mod line_items;
mod mapping;
mod number;
mod paths;
mod record;
mod row_groups;
mod row_key;
mod rows;
mod schema;
mod source;
mod time;
mod time_text;
mod value;

pub use columns::Columns;
pub use decoder::{Decoder, NamedSource, Share};
pub use fields::{Fields, as_millis};
pub use formats::{AvroSchema, Failure, Language, SchemaId, SchemaSource, SchemaText, TEXT_HEADER, otlp};
pub use line_items::{MAX_LINE_BYTES, MAX_LINES};
pub use number::{Amount, Decimal, is_grouped};
pub use record::{MAX_RECORD_BYTES, Metadata, NoMetadata};
pub use row_groups::{CellRow, RowGroups};
pub use row_key::RowKey;
pub use rows::{Content, Decoded, Rows};
pub(crate) use schema::fields;
pub use schema::{EventType, FieldSpec, Inspected, Role, Schema, Structure, typed_json};
pub use source::{SourceKind, source_kind};
pub use time::TimeRules;
pub use value::{Cause, Id, NO_VALUE, Value, without_zero_fraction};
