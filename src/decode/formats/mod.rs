//! Binary formats: which schema a record has, and the step from the libraries' values to JSON's.

mod avro;
mod framing;
pub mod otlp;
mod protobuf;

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

pub use avro::AvroSchema;
pub use framing::SchemaId;
use framing::{Frame, Part, Unframed};
use serde::Serialize;

use super::envelopes::Zoneless;
use super::input::{MAX_RECORD_BYTES, Metadata};
use super::sources::paths::Paths;
use super::values::rows::Rows;
use crate::config::{Format, MappingSettings};
use crate::util::lock;

/// Default values and field names can make a record's JSON larger than its binary form by any factor.
const MAX_JSON_BYTES: usize = 8 << 20;
/// The cache of compiled schemas is emptied when it holds this many.
const MAX_COMPILED: usize = 1000;

/// Why a record cannot be read.
#[derive(Clone)]
pub enum Failure {
    /// The record can never be read.
    Rejected(String),
    /// The record's schema cannot be had for now.
    Unavailable(String),
}

impl From<String> for Failure {
    fn from(why: String) -> Self {
        Self::Rejected(why)
    }
}

#[derive(Clone, Copy, Default, serde::Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Language {
    #[default]
    Avro,
    Protobuf,
    Json,
}

/// A schema as a registry keeps it.
pub struct SchemaText {
    pub language: Language,
    pub text: String,
    /// The name and the text of each schema that this schema refers to. Each comes after its own references.
    pub references: Vec<(String, String)>,
}

pub trait SchemaSource: Send + Sync {
    fn schema(&self, id: SchemaId) -> Result<Arc<SchemaText>, Failure>;
}

/// The parts of a mapping that decide how binary values are shown as JSON.
pub struct Style {
    pub zoneless: Zoneless,
    pub epoch_is_local: bool,
    /// Every key that a source names. A Protobuf field is shown under those of its spellings that are in this set.
    pub names: HashSet<String, foldhash::fast::RandomState>,
}

enum Compiled {
    Avro(AvroSchema),
    Protobuf(protobuf::ProtoSchema),
    /// A JSON Schema, which is not needed to read the JSON.
    Json,
}

/// A key or a value in a registry's framing.
struct Registered<'a> {
    /// The schema that the framing names.
    schema: Arc<Compiled>,
    /// The indexes that lead to a Protobuf message in the schema.
    indexes: Vec<usize>,
    /// The bytes without the framing.
    bytes: &'a [u8],
}

/// A record's value, with its framing taken off.
pub enum Payload<'a> {
    /// `None` in a tombstone.
    Text(Option<&'a [u8]>),
    Datum(Datum<'a>),
    Spans(&'a [u8]),
}

pub enum Datum<'a> {
    Avro(avro::Datum<'a>),
    Protobuf(protobuf::Datum<'a>),
}

/// Marks a value as text, even on a topic of bare Avro or Protobuf. A corrected dead letter has this header.
pub const TEXT_HEADER: &str = "tallyd.text";

/// How one topic's records are read.
pub struct Formats {
    pub style: Style,
    format: Format,
    /// From the mapping's `schema_file`.
    file_schema: Option<Compiled>,
    registry: Option<Arc<dyn SchemaSource>>,
    /// Not shared between decoders: threads that share a Protobuf descriptor fight over its reference count.
    compiled: Mutex<foldhash::HashMap<SchemaId, Arc<Compiled>>>,
}

impl Formats {
    pub fn new(
        settings: &MappingSettings,
        style: Style,
        registry: Option<Arc<dyn SchemaSource>>,
    ) -> Result<Self, String> {
        let file_schema = compile_schema_file(settings, &style)?;
        Ok(Self { style, format: settings.format, file_schema, registry, compiled: Mutex::default() })
    }

    /// Hands the payload of a Kafka record's value to `read`.
    #[inline]
    pub fn open<T>(
        &self,
        value: Option<&[u8]>,
        metadata: &dyn Metadata,
        read: impl FnOnce(Payload<'_>) -> Result<T, String>,
    ) -> Result<T, Failure> {
        let Some(bytes) = value else { return read(Payload::Text(None)).map_err(Failure::Rejected) };
        if self.format == Format::Otlp {
            return read(Payload::Spans(bytes)).map_err(Failure::Rejected);
        }

        if let Some(schema) = &self.file_schema
            && metadata.header(TEXT_HEADER).is_none()
        {
            let payload = self.decode(schema, None, bytes)?;
            return read(payload).map_err(Failure::Rejected);
        }

        let Some(registered) = self.registered(Part::Value, bytes, metadata)? else {
            return read(Payload::Text(value)).map_err(Failure::Rejected);
        };
        let payload = self.decode(&registered.schema, Some(&registered.indexes), registered.bytes)?;
        read(payload).map_err(Failure::Rejected)
    }

    /// `None` unless the record's key is in a registry's framing.
    pub fn key_as_json(&self, metadata: &dyn Metadata) -> Result<Option<String>, Failure> {
        let Some(key) = metadata.record_key() else { return Ok(None) };
        let Some(registered) = self.registered(Part::Key, key, metadata)? else { return Ok(None) };
        let payload = self.decode(&registered.schema, Some(&registered.indexes), registered.bytes)?;
        Ok(Some(payload.into_json()?))
    }

    /// How to fix the settings, if the record seems to be in a framing that these settings do not read.
    pub fn unread_framing_hint(&self, value: &[u8], metadata: &dyn Metadata) -> Option<&'static str> {
        let ignores_framing = self.file_schema.is_some() || (self.registry.is_none() && self.format.is_json());
        if !ignores_framing {
            return None;
        }
        let is_framed = matches!(Frame::find(Part::Value, value, metadata), Ok(Some(_)));
        is_framed.then_some(
            "the record looks like Avro, Protobuf or JSON Schema behind a schema-registry prefix; \
            set schema_registry.url, and no format",
        )
    }

    /// `None` if there is no registry, or if the bytes are not framed.
    #[inline]
    fn registered<'a>(
        &self,
        part: Part,
        bytes: &'a [u8],
        metadata: &'a dyn Metadata,
    ) -> Result<Option<Registered<'a>>, Failure> {
        let Some(registry) = &self.registry else { return Ok(None) };
        let Some(frame) = Frame::find(part, bytes, metadata)? else { return Ok(None) };

        // The lock is released here, since `compile` takes it again.
        let cached = lock(&self.compiled).get(&frame.id).cloned();
        let schema = match cached {
            Some(schema) => schema,
            None => self.compile(frame.id, registry.as_ref())?,
        };

        let has_indexes = matches!(*schema, Compiled::Protobuf(_));
        let Unframed { indexes, payload } = frame.unframe(has_indexes)?;
        Ok(Some(Registered { schema, indexes, bytes: payload }))
    }

    /// Fetches a schema from the registry, compiles it and caches the result.
    #[cold]
    fn compile(&self, id: SchemaId, registry: &dyn SchemaSource) -> Result<Arc<Compiled>, Failure> {
        let SchemaText { language, text, references } = &*registry.schema(id)?;
        let schema = match language {
            Language::Avro => AvroSchema::parse(text, references, &self.style).map(Compiled::Avro),
            Language::Protobuf => protobuf::ProtoSchema::new(text, references).map(Compiled::Protobuf),
            Language::Json => Ok(Compiled::Json),
        };
        // The records of a schema that does not compile may well be good, so they wait and are not rejected.
        let schema = Arc::new(schema.map_err(|cause| Failure::Unavailable(format!("schema {id}: {cause}")))?);

        let mut compiled = lock(&self.compiled);
        if compiled.len() >= MAX_COMPILED {
            compiled.clear();
        }
        compiled.insert(id, schema.clone());
        Ok(schema)
    }

    #[inline]
    fn decode<'a>(
        &'a self,
        schema: &'a Compiled,
        indexes: Option<&[usize]>,
        mut bytes: &'a [u8],
    ) -> Result<Payload<'a>, String> {
        if bytes.len() > MAX_RECORD_BYTES {
            return Err("the record is over 1 MiB".into());
        }
        match schema {
            Compiled::Json => Ok(Payload::Text(Some(bytes))),
            Compiled::Protobuf(schema) => {
                let datum = schema.read(indexes, bytes, &self.style)?;
                Ok(Payload::Datum(Datum::Protobuf(datum)))
            }
            Compiled::Avro(schema) => {
                let datum = schema.read(&mut bytes)?;
                if !bytes.is_empty() {
                    return Err("the record does not fit its Avro schema: bytes are left over".into());
                }
                Ok(Payload::Datum(Datum::Avro(datum)))
            }
        }
    }
}

/// Checks the settings `format`, `schema_file` and `message`. `None` if the format needs no schema file.
fn compile_schema_file(settings: &MappingSettings, style: &Style) -> Result<Option<Compiled>, String> {
    if matches!(settings.format, Format::Json | Format::Otlp) {
        if settings.schema_file.is_some() || settings.message.is_some() {
            return Err("format: must be \"avro\" or \"protobuf\" here".into());
        }
        return Ok(None);
    }
    if settings.pattern.is_some() {
        return Err("pattern: is for lines of text, so it excludes format".into());
    }
    let Some(path) = &settings.schema_file else {
        return Err("schema_file: is missing; with a schema registry, leave format out".into());
    };

    if settings.format == Format::Protobuf {
        let schema = protobuf::ProtoSchema::from_file(path, settings.message.as_deref())?;
        return Ok(Some(Compiled::Protobuf(schema)));
    }

    if settings.message.is_some() {
        return Err("message: is only for format = \"protobuf\"".into());
    }
    let schema = crate::config::read_text(path)
        .and_then(|text| AvroSchema::parse(&text, &[], style))
        .map_err(|cause| format!("schema_file: {cause}"))?;
    Ok(Some(Compiled::Avro(schema)))
}

impl Payload<'_> {
    pub fn into_json(self) -> Result<String, String> {
        match self {
            Self::Text(bytes) => String::from_utf8(bytes.unwrap_or_default().into()).or(Err("is not UTF-8".into())),
            Self::Datum(datum) => datum.json(),
            Self::Spans(bytes) => otlp::server_spans_as_json(bytes),
        }
    }
}

impl Datum<'_> {
    /// The full name of the datum's record or message type.
    pub fn type_name(&self) -> Option<String> {
        match self {
            Self::Avro(datum) => datum.type_name(),
            Self::Protobuf(datum) => Some(datum.type_name()),
        }
    }

    pub fn json(&self) -> Result<String, String> {
        match self {
            Self::Avro(datum) => datum.json(),
            Self::Protobuf(datum) => datum.json(),
        }
    }

    /// JSON that does not depend on how the settings spell the fields. `None` if [`Self::json`] does not either.
    pub fn stable_json(&self) -> Result<Option<String>, String> {
        match self {
            Self::Avro(_) => Ok(None),
            Self::Protobuf(datum) => datum.stable_json().map(Some),
        }
    }

    /// Fills the slots as the datum's JSON would, without writing the members that no source reads.
    #[inline]
    pub(super) fn fill(&self, paths: &Paths, rows: &mut Rows) -> Result<(), String> {
        let members = &mut Members::new(paths, rows);
        match self {
            Self::Avro(datum) => datum.fill(members),
            Self::Protobuf(datum) => datum.fill(members),
        }
    }
}

/// Takes an object's members, one by one, into the row that is being filled.
pub(super) struct Members<'a> {
    paths: &'a Paths,
    pub rows: &'a mut Rows,
    json: JsonBuffer,
}

impl<'a> Members<'a> {
    pub fn new(paths: &'a Paths, rows: &'a mut Rows) -> Self {
        Self { paths, rows, json: JsonBuffer::default() }
    }

    /// Forgets the JSON of earlier members, so that it does not count towards the size limit.
    fn start_object(&mut self) {
        self.json.0.clear();
    }

    #[inline]
    fn add(&mut self, name: &str, value: &impl Serialize) -> Result<(), String> {
        if let Some(wanted) = self.paths.child(name) {
            wanted.fill_value(self.json.append(value)?, self.rows);
        }
        Ok(())
    }
}

fn to_json(value: &impl Serialize) -> Result<String, String> {
    JsonBuffer::default().append(value).map(String::from)
}

/// A buffer that refuses to grow past [`MAX_JSON_BYTES`].
struct JsonBuffer(Vec<u8>);

impl Default for JsonBuffer {
    fn default() -> Self {
        Self(Vec::with_capacity(512))
    }
}

impl JsonBuffer {
    /// Returns the JSON that was appended.
    #[inline]
    fn append(&mut self, value: &impl Serialize) -> Result<&str, String> {
        let start = self.0.len();
        serde_json::to_writer(&mut *self, value).map_err(|error| error.to_string())?;
        std::str::from_utf8(&self.0[start..]).map_err(|error| error.to_string())
    }
}

impl std::io::Write for JsonBuffer {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.write_all(bytes)?;
        Ok(bytes.len())
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> std::io::Result<()> {
        if self.0.len() + bytes.len() > MAX_JSON_BYTES {
            return Err(std::io::Error::other("the record is over 8 MiB as JSON"));
        }
        self.0.extend_from_slice(bytes);
        Ok(())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
