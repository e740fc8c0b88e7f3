//! Avro. A record is read with the schema that wrote it, so schemas may evolve in any way.

use std::collections::{BTreeMap, HashMap};

use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::schema::{Name, RecordSchema, ResolvedSchema};
use apache_avro::types::Value;
use apache_avro::{AvroResult, Schema, util, validator};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use chrono::{DateTime, NaiveDate, Utc};
use serde::{Serialize, Serializer};
use serde_json::{Map, Value as JsonValue};

use super::{Members, Style, to_json};
use crate::decode::envelopes::Zoneless;
use crate::decode::envelopes::connect::decimal_text;

/// The limit for one record's values, and for one unpacked block of a file.
const MAX_BYTES: usize = 64 << 20;
/// Each record, union, array and reference is a level. A thread's stack must hold all levels, even in a debug build.
const MAX_DEPTH: usize = 48;
/// The library requires a precision for each decimal, and Kafka Connect may give none.
const CONNECT_DECIMAL_PRECISION: u32 = 64;
const MILLIS_PER_DAY: u64 = 86_400_000;

struct Resolved<'a> {
    reader: GenericDatumReader<'a>,
    root: &'a Schema,
    names: HashMap<Name, &'a Schema>,
}

self_cell::self_cell!(
    /// Owns the schemas that are referred to, followed by the record's own schema.
    pub struct AvroSchema {
        owner: Vec<Schema>,
        #[covariant]
        dependent: Resolved,
    }
);

pub struct Datum<'a> {
    schema: &'a Resolved<'a>,
    value: Value,
}

/// Accepts any name. Java's library and the registries accept names that the specification does not, such as
/// Debezium's `my-server.public.orders`, or Korean names.
struct AnyName;

impl validator::SchemaNameValidator for AnyName {
    /// Returns where the name starts, after its namespace.
    fn validate(&self, name: &str) -> AvroResult<usize> {
        Ok(name.rfind('.').map_or(0, |dot| dot + 1))
    }
}

macro_rules! accept_all {
    ($($validator:ident)*) => {$(
        impl validator::$validator for AnyName {
            fn validate(&self, _name: &str) -> AvroResult<()> {
                Ok(())
            }
        }
    )*};
}

accept_all!(SchemaNamespaceValidator EnumSymbolNameValidator RecordFieldNameValidator);

impl AvroSchema {
    /// Call this before any other use of the library. The library keeps the first settings that it is given, and
    /// keeps its defaults once it has read anything.
    pub fn set_up() {
        validator::set_schema_name_validator(Box::new(AnyName)).ok();
        validator::set_schema_namespace_validator(Box::new(AnyName)).ok();
        validator::set_enum_symbol_name_validator(Box::new(AnyName)).ok();
        validator::set_record_field_name_validator(Box::new(AnyName)).ok();
        util::max_allocation_bytes(MAX_BYTES);
        util::max_decode_recursion_depth(MAX_DEPTH);
    }

    pub fn parse(text: &str, references: &[(String, String)], style: &Style) -> Result<Self, String> {
        Self::set_up();
        let mut adapted_references = Vec::new();
        for (_name, reference) in references {
            adapted_references.push(adapted_text(reference, style)?);
        }
        let adapted_root = adapted_text(text, style)?;
        Self::resolve(&adapted_root, adapted_references).map_err(|error| format!("it is no Avro schema: {error}"))
    }

    fn resolve(root: &str, references: Vec<String>) -> AvroResult<Self> {
        let (root, mut schemas) = Schema::parse_str_with_list(root, references)?;
        schemas.push(root);
        Self::try_new(schemas, |schemas| {
            let root = &schemas[schemas.len() - 1];
            let resolved = ResolvedSchema::new_with_schemata(schemas.iter().collect())?;
            let names = resolved.get_names().clone();
            let reader = GenericDatumReader::builder(root).resolved_writer_schemata(resolved).build()?;
            Ok(Resolved { reader, root, names })
        })
    }

    /// Takes one record off the front of `bytes`.
    #[inline]
    pub fn read(&self, bytes: &mut &[u8]) -> Result<Datum<'_>, String> {
        let schema = self.borrow_dependent();
        match schema.reader.read_value(bytes) {
            Ok(value) => Ok(Datum { schema, value }),
            Err(error) => Err(format!("the record does not fit its Avro schema: {error}")),
        }
    }
}

fn adapted_text(text: &str, style: &Style) -> Result<String, String> {
    let mut schema: JsonValue = serde_json::from_str(text).map_err(|error| format!("it is not JSON: {error}"))?;
    adapt(&mut schema, style);
    Ok(schema.to_string())
}

/// Rewrites a schema, and the schemas within it, so that the library reads values as tallyd needs them.
fn adapt(schema: &mut JsonValue, style: &Style) {
    match schema {
        JsonValue::Array(schemas) => {
            for inner in schemas {
                adapt(inner, style);
            }
        }
        JsonValue::Object(object) => {
            // Reading needs none of these attributes, and the library refuses some values that other libraries write.
            object.retain(|key, _| !matches!(key.as_str(), "default" | "doc" | "aliases"));
            for key in ["type", "fields", "items", "values"] {
                if let Some(inner) = object.get_mut(key) {
                    adapt(inner, style);
                }
            }
            adapt_logical_type(object, style);
        }
        _ => {}
    }
}

/// Kafka Connect and Debezium name their types in `connect.name`, which the library drops. This sets the logical type
/// that means the same.
fn adapt_logical_type(object: &mut Map<String, JsonValue>, style: &Style) {
    let connect_name = object.get("connect.name").and_then(JsonValue::as_str).unwrap_or_default();
    let logical_type: Option<String> = match connect_name {
        "io.debezium.time.Timestamp" => Some(zoneless_logical_type("millis", style)),
        "io.debezium.time.MicroTimestamp" => Some(zoneless_logical_type("micros", style)),
        "io.debezium.time.NanoTimestamp" => Some(zoneless_logical_type("nanos", style)),
        "io.debezium.time.Date" | "org.apache.kafka.connect.data.Date" => Some("date".into()),
        "org.apache.kafka.connect.data.Decimal" if !object.contains_key("logicalType") => {
            let parameters = object.get("connect.parameters");
            let scale = parameters.and_then(|parameters| parameters["scale"].as_str()?.parse::<u32>().ok());
            object.insert("scale".into(), scale.unwrap_or(0).into());
            object.insert("precision".into(), CONNECT_DECIMAL_PRECISION.into());
            Some("decimal".into())
        }
        _ => object.get("logicalType").and_then(JsonValue::as_str).map(Into::into),
    };

    if let Some(name) = logical_type
        && !stays_plain(&name, object, style)
    {
        object.insert("logicalType".into(), name.into());
    } else {
        object.remove("logicalType");
    }
}

/// The logical type for one of Debezium's timestamps without a zone.
fn zoneless_logical_type(unit: &str, style: &Style) -> String {
    if matches!(style.zoneless, Zoneless::WallClock) {
        return format!("local-timestamp-{unit}");
    }
    style.zoneless.warn_if_utc();
    format!("timestamp-{unit}")
}

/// Whether values are to be read without their logical type. A UUID in a string stays as it was written. Under
/// `epoch_is_local` a timestamp stays a number, since that setting applies only to numbers.
fn stays_plain(logical_type: &str, object: &Map<String, JsonValue>, style: &Style) -> bool {
    let is_uuid_string = logical_type == "uuid" && object.get("type").is_some_and(|base| base == "string");
    is_uuid_string || (logical_type.starts_with("timestamp-") && style.epoch_is_local)
}

impl Datum<'_> {
    fn view(&self) -> View<'_> {
        View { resolved: self.schema, schema: self.schema.root, value: &self.value }.unwrapped()
    }

    pub fn type_name(&self) -> Option<String> {
        self.view().schema.name().map(|name| name.fullname(None))
    }

    pub fn json(&self) -> Result<String, String> {
        to_json(&self.view())
    }

    #[inline]
    pub(super) fn fill(&self, members: &mut Members<'_>) -> Result<(), String> {
        let view = self.view();
        let (Schema::Record(schema), Value::Record(fields)) = (view.schema, view.value) else {
            return Err("the record is no Avro record, but a bare value".into());
        };
        for (name, member) in view.members(schema, fields) {
            members.add(name, &member)?;
        }
        Ok(())
    }
}

/// A value with its schema, which alone knows a decimal's scale.
#[derive(Clone, Copy)]
struct View<'a> {
    resolved: &'a Resolved<'a>,
    schema: &'a Schema,
    value: &'a Value,
}

impl<'a> View<'a> {
    /// Follows references and unions to the value's actual schema.
    fn unwrapped(self) -> Self {
        let inner = match (self.schema, self.value) {
            (Schema::Ref { name }, value) => self.resolved.names.get(name).map(|schema| (*schema, value)),
            (Schema::Union(union), Value::Union(index, value)) => {
                union.variants().get(*index as usize).map(|schema| (schema, &**value))
            }
            _ => None,
        };
        match inner {
            Some((schema, value)) => Self { schema, value, ..self }.unwrapped(),
            None => self,
        }
    }

    fn members(self, schema: &'a RecordSchema, fields: &'a [(String, Value)]) -> impl Iterator<Item = (&'a str, Self)> {
        let pairs = schema.fields.iter().zip(fields);
        pairs.map(move |(field, (name, value))| (name.as_str(), Self { schema: &field.schema, value, ..self }))
    }

    /// Writes a local timestamp without an offset. `time` is `None` if `number` is out of range for a time.
    fn serialize_timestamp<S: Serializer>(
        self,
        out: S,
        number: i64,
        time: Option<DateTime<Utc>>,
    ) -> Result<S::Ok, S::Error> {
        let Some(time) = time else { return out.serialize_i64(number) };
        match self.value {
            Value::TimestampMillis(_) | Value::TimestampMicros(_) | Value::TimestampNanos(_) => time.serialize(out),
            _ => time.naive_utc().serialize(out),
        }
    }
}

impl Serialize for View<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let view = self.unwrapped();
        match (view.value, view.schema) {
            (Value::Null, _) => out.serialize_unit(),
            (Value::Boolean(value), _) => out.serialize_bool(*value),
            (Value::Int(number) | Value::TimeMillis(number), _) => out.serialize_i32(*number),
            (Value::Long(number) | Value::TimeMicros(number), _) => out.serialize_i64(*number),
            (Value::Float(number), _) => out.serialize_f32(*number),
            (Value::Double(number), _) => out.serialize_f64(*number),
            (Value::String(text) | Value::Enum(_, text), _) => out.serialize_str(text),
            (Value::Bytes(bytes) | Value::Fixed(_, bytes), _) => out.serialize_str(&BASE64_STANDARD.encode(bytes)),
            (Value::Uuid(uuid), _) => out.collect_str(uuid),
            (Value::Date(days), _) => match NaiveDate::from_epoch_days(*days) {
                Some(day) => day.serialize(out),
                None => out.serialize_i32(*days),
            },
            (Value::TimestampMillis(millis) | Value::LocalTimestampMillis(millis), _) => {
                view.serialize_timestamp(out, *millis, DateTime::from_timestamp_millis(*millis))
            }
            (Value::TimestampMicros(micros) | Value::LocalTimestampMicros(micros), _) => {
                view.serialize_timestamp(out, *micros, DateTime::from_timestamp_micros(*micros))
            }
            (Value::TimestampNanos(nanos) | Value::LocalTimestampNanos(nanos), _) => {
                view.serialize_timestamp(out, *nanos, Some(DateTime::from_timestamp_nanos(*nanos)))
            }
            (Value::Duration(duration), _) if u32::from(duration.months()) == 0 => {
                let days = u64::from(u32::from(duration.days()));
                let millis = days * MILLIS_PER_DAY + u64::from(u32::from(duration.millis()));
                out.collect_str(&format_args!("{millis}ms"))
            }
            // Months have no fixed length, so the duration is shown as its bytes.
            (Value::Duration(duration), _) => out.serialize_str(&BASE64_STANDARD.encode(<[u8; 12]>::from(*duration))),
            (Value::Decimal(number), Schema::Decimal(schema)) => {
                let unscaled = Vec::<u8>::try_from(number).unwrap_or_default();
                serialize_decimal(out, &unscaled, schema.scale as i64)
            }
            (Value::BigDecimal(number), _) => {
                let (unscaled, scale) = number.as_bigint_and_scale();
                serialize_decimal(out, &unscaled.to_signed_bytes_be(), scale)
            }
            (Value::Array(items), Schema::Array(array)) => {
                out.collect_seq(items.iter().map(|value| Self { schema: &array.items, value, ..view }))
            }
            (Value::Map(entries), Schema::Map(map)) => {
                // The keys are sorted, since a replayed file is recognised by its records' text.
                let sorted: BTreeMap<_, _> =
                    entries.iter().map(|(key, value)| (key, Self { schema: &map.types, value, ..view })).collect();
                out.collect_map(sorted)
            }
            (Value::Record(fields), Schema::Record(schema)) => match &fields[..] {
                [(_, Value::Int(scale)), (_, Value::Bytes(bytes))] if schema.name.name() == "VariableScaleDecimal" => {
                    serialize_decimal(out, bytes, (*scale).into())
                }
                _ => out.collect_map(view.members(schema, fields)),
            },
            _ => Err(serde::ser::Error::custom("the record does not fit its Avro schema")),
        }
    }
}

/// A decimal that is too large to write as a number is shown as its bytes.
fn serialize_decimal<S: Serializer>(out: S, unscaled: &[u8], scale: i64) -> Result<S::Ok, S::Error> {
    match decimal_text(unscaled, scale) {
        Some(text) => out.serialize_str(&text),
        None => out.serialize_str(&BASE64_STANDARD.encode(unscaled)),
    }
}
