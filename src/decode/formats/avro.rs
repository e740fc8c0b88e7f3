//! Avro. A record is read with the schema that wrote it, so schemas may evolve in any way.

use std::collections::HashMap;

use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::schema::{Name, RecordSchema, ResolvedSchema};
use apache_avro::types::Value;
use apache_avro::{AvroResult, Schema, util, validator};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use chrono::{DateTime, NaiveDate, Utc};
use serde::{Serialize, Serializer};
use serde_json::Value as JsonValue;

use super::{Json, Members, Style};
use crate::decode::envelopes::Zoneless;
use crate::decode::envelopes::connect::decimal_text;

/// For one record's values, and for one unpacked block of a file.
const MAX_BYTES: usize = 64 << 20;
/// Each record, union, array and reference is a level. A thread's stack has to hold them in a debug build too.
const MAX_DEPTH: usize = 48;

struct Resolved<'a> {
    reader: GenericDatumReader<'a>,
    root: &'a Schema,
    names: HashMap<Name, &'a Schema>,
}

self_cell::self_cell!(
    /// Owns the schemas that are referred to, and last the record's own.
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

/// Java's library and the registries let names pass that the specification does not, such as Debezium's
/// `my-server.public.orders`, or Korean ones.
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
    /// The library keeps the first settings that it is given, and its defaults once it has read anything.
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
        let adapted = |text: &str| {
            let mut schema = serde_json::from_str(text).map_err(|error| format!("it is not JSON: {error}"))?;
            adapt(&mut schema, style);
            Ok(schema.to_string())
        };
        let references: Vec<String> =
            references.iter().map(|(_, text)| adapted(text)).collect::<Result<_, String>>()?;
        let parsed = Schema::parse_str_with_list(&adapted(text)?, references).and_then(|(root, mut all)| {
            all.push(root);
            Self::try_new(all, |all| {
                let root = &all[all.len() - 1];
                let resolved = ResolvedSchema::new_with_schemata(all.iter().collect())?;
                let names = resolved.get_names().clone();
                let reader = GenericDatumReader::builder(root).resolved_writer_schemata(resolved).build()?;
                Ok(Resolved { reader, root, names })
            })
        });
        parsed.map_err(|error| format!("it is no Avro schema: {error}"))
    }

    /// Takes one record off the front of `bytes`.
    #[inline]
    pub fn read(&self, bytes: &mut &[u8]) -> Result<Datum<'_>, String> {
        let schema = self.borrow_dependent();
        let value = schema.reader.read_value(bytes);
        Ok(Datum { schema, value: value.map_err(|error| format!("the record does not fit its Avro schema: {error}"))? })
    }
}

/// Says in logical types what Kafka Connect and Debezium say in `connect.name`, which the library drops.
fn adapt(schema: &mut JsonValue, style: &Style) {
    schema.as_array_mut().into_iter().flatten().for_each(|each| adapt(each, style));
    let Some(object) = schema.as_object_mut() else { return };
    // Reading needs none of these, and the library refuses some that others write.
    object.retain(|key, _| !matches!(key.as_str(), "default" | "doc" | "aliases"));
    for key in ["type", "fields", "items", "values"] {
        object.get_mut(key).into_iter().for_each(|inner| adapt(inner, style));
    }
    let zoneless = |unit: &str| match &style.zoneless {
        Zoneless::WallClock => Some(format!("local-timestamp-{unit}")),
        other => {
            other.warn_if_utc();
            Some(format!("timestamp-{unit}"))
        }
    };
    let logical_type = match object.get("connect.name").and_then(JsonValue::as_str).unwrap_or_default() {
        "io.debezium.time.Timestamp" => zoneless("millis"),
        "io.debezium.time.MicroTimestamp" => zoneless("micros"),
        "io.debezium.time.NanoTimestamp" => zoneless("nanos"),
        "io.debezium.time.Date" | "org.apache.kafka.connect.data.Date" => Some("date".into()),
        "org.apache.kafka.connect.data.Decimal" if !object.contains_key("logicalType") => {
            let scale = object.get("connect.parameters").and_then(|all| all["scale"].as_str()?.parse::<u32>().ok());
            object.extend([("scale".into(), scale.unwrap_or(0).into()), ("precision".into(), 64.into())]);
            Some("decimal".into())
        }
        _ => object.get("logicalType").and_then(JsonValue::as_str).map(Into::into),
    };
    // A UUID in a string stays as it was written, and `epoch_is_local` is about numbers.
    let is_left = |name: &String| {
        (name == "uuid" && object.get("type").is_some_and(|base| base == "string"))
            || (name.starts_with("timestamp-") && style.epoch_is_local)
    };
    match logical_type.filter(|name| !is_left(name)) {
        Some(name) => object.insert("logicalType".into(), name.into()),
        None => object.remove("logicalType"),
    };
}

impl Datum<'_> {
    fn view(&self) -> View<'_> {
        View { all: self.schema, schema: self.schema.root, value: &self.value }.unwrapped()
    }

    pub fn type_name(&self) -> Option<String> {
        self.view().schema.name().map(|name| name.fullname(None))
    }

    pub fn json(&self) -> Result<String, String> {
        Json::of(&self.view())
    }

    #[inline]
    pub(super) fn fill(&self, members: &mut Members<'_>) -> Result<(), String> {
        let view = self.view();
        let (Schema::Record(schema), Value::Record(fields)) = (view.schema, view.value) else {
            return Err("the record is no Avro record, but a bare value".into());
        };
        view.members(schema, fields).try_for_each(|(name, member)| members.add(name, &member))
    }
}

/// A value with its schema, which alone knows a decimal's scale.
#[derive(Clone, Copy)]
struct View<'a> {
    all: &'a Resolved<'a>,
    schema: &'a Schema,
    value: &'a Value,
}

impl<'a> View<'a> {
    /// Past references and unions.
    fn unwrapped(self) -> Self {
        let inner = match (self.schema, self.value) {
            (Schema::Ref { name }, value) => self.all.names.get(name).map(|schema| (*schema, value)),
            (Schema::Union(union), Value::Union(at, value)) => {
                union.variants().get(*at as usize).map(|schema| (schema, &**value))
            }
            _ => None,
        };
        inner.map_or(self, |(schema, value)| Self { schema, value, ..self }.unwrapped())
    }

    fn members(self, schema: &'a RecordSchema, fields: &'a [(String, Value)]) -> impl Iterator<Item = (&'a str, Self)> {
        let pairs = schema.fields.iter().zip(fields);
        pairs.map(move |(field, (name, value))| (name.as_str(), Self { schema: &field.schema, value, ..self }))
    }
}

impl Serialize for View<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let view = self.unwrapped();
        let time = |out: S, number: i64, time: Option<DateTime<Utc>>| match (time, view.value) {
            (None, _) => out.serialize_i64(number),
            (Some(time), Value::TimestampMillis(_) | Value::TimestampMicros(_) | Value::TimestampNanos(_)) => {
                time.serialize(out)
            }
            (Some(time), _) => time.naive_utc().serialize(out),
        };
        let decimal = |out: S, bytes: &[u8], scale: i64| match decimal_text(bytes, scale) {
            Some(text) => out.serialize_str(&text),
            None => out.serialize_str(&BASE64_STANDARD.encode(bytes)),
        };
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
            (Value::TimestampMillis(n) | Value::LocalTimestampMillis(n), _) => {
                time(out, *n, DateTime::from_timestamp_millis(*n))
            }
            (Value::TimestampMicros(n) | Value::LocalTimestampMicros(n), _) => {
                time(out, *n, DateTime::from_timestamp_micros(*n))
            }
            (Value::TimestampNanos(n) | Value::LocalTimestampNanos(n), _) => {
                time(out, *n, Some(DateTime::from_timestamp_nanos(*n)))
            }
            (Value::Duration(duration), _) if u32::from(duration.months()) == 0 => {
                let millis =
                    u64::from(u32::from(duration.days())) * 86_400_000 + u64::from(u32::from(duration.millis()));
                out.collect_str(&format_args!("{millis}ms"))
            }
            (Value::Duration(months), _) => out.serialize_str(&BASE64_STANDARD.encode(<[u8; 12]>::from(*months))),
            (Value::Decimal(number), Schema::Decimal(schema)) => {
                decimal(out, &Vec::try_from(number).unwrap_or_default(), schema.scale as i64)
            }
            (Value::BigDecimal(number), _) => {
                let (unscaled, scale) = number.as_bigint_and_scale();
                decimal(out, &unscaled.to_signed_bytes_be(), scale)
            }
            (Value::Array(items), Schema::Array(array)) => {
                out.collect_seq(items.iter().map(|value| Self { schema: &array.items, value, ..view }))
            }
            (Value::Map(entries), Schema::Map(map)) => {
                // In order, since a file is known again by its records' text.
                let each = entries.iter().map(|(key, value)| (key, Self { schema: &map.types, value, ..view }));
                out.collect_map(each.collect::<std::collections::BTreeMap<_, _>>())
            }
            (Value::Record(fields), Schema::Record(schema)) => match &fields[..] {
                [(_, Value::Int(scale)), (_, Value::Bytes(bytes))] if schema.name.name() == "VariableScaleDecimal" => {
                    decimal(out, bytes, (*scale).into())
                }
                _ => out.collect_map(view.members(schema, fields)),
            },
            _ => Err(serde::ser::Error::custom("the record does not fit its Avro schema")),
        }
    }
}
