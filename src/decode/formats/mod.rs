//! Binary formats: which schema a record has, and the step from the libraries' values to JSON's.

mod avro;
mod framing;
pub mod otlp;
mod protobuf;

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

pub use avro::AvroSchema;
use framing::Part;
pub use framing::SchemaId;
use serde::Serialize;

use super::envelopes::Zoneless;
use super::input::{MAX_RECORD_BYTES, Metadata};
use super::sources::paths::Paths;
use super::values::rows::Rows;
use crate::config::{Format, MappingSettings};
use crate::util::lock;

/// Defaults and names make JSON larger than its source, without any bound of their own.
const MAX_JSON_BYTES: usize = 8 << 20;
const MAX_COMPILED: usize = 1000;

/// Why a record cannot be read.
#[derive(Clone)]
pub enum Failure {
    /// For good.
    Rejected(String),
    /// For now: its schema is not to be had.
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
    /// Names and texts of all that it refers to, each after those that it needs itself.
    pub references: Vec<(String, String)>,
}

pub trait SchemaSource: Send + Sync {
    fn schema(&self, id: SchemaId) -> Result<Arc<SchemaText>, Failure>;
}

/// What of a mapping decides how values are shown.
pub struct Style {
    pub zoneless: Zoneless,
    pub epoch_is_local: bool,
    /// Every key that a source names. A Protobuf field is shown under the spellings that are among them.
    pub names: HashSet<String, foldhash::fast::RandomState>,
}

enum Compiled {
    Avro(AvroSchema),
    Protobuf(protobuf::ProtoSchema),
    /// It says nothing that the JSON does not.
    Json,
}

/// The schema that a framing names, the way to a Protobuf message in it, and the bytes after the framing.
type Registered<'a> = (Arc<Compiled>, Vec<usize>, &'a [u8]);

/// A record's value, with its framing taken off.
pub enum Content<'a> {
    /// `None` in a tombstone.
    Text(Option<&'a [u8]>),
    Datum(Datum<'a>),
    Spans(&'a [u8]),
}

pub enum Datum<'a> {
    Avro(avro::Datum<'a>),
    Protobuf(protobuf::Datum<'a>),
}

/// Marks a value as text, even on a topic of bare Avro or Protobuf. A mended dead letter has it.
pub const TEXT_HEADER: &str = "tallyd.text";

/// How one topic's records are read.
pub struct Formats {
    pub style: Style,
    format: Format,
    /// From the mapping's `schema_file`.
    own_schema: Option<Compiled>,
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
        let own_schema = match (settings.format, &settings.schema_file, &settings.message) {
            (Format::Json | Format::Otlp, None, None) => None,
            (Format::Json | Format::Otlp, ..) => return Err("format: must be \"avro\" or \"protobuf\" here".into()),
            _ if settings.pattern.is_some() => {
                return Err("pattern: is for lines of text, so it excludes format".into());
            }
            (_, None, _) => return Err("schema_file: is missing; with a schema registry, leave format out".into()),
            (Format::Avro, Some(_), Some(_)) => return Err("message: is only for format = \"protobuf\"".into()),
            (Format::Avro, Some(path), None) => {
                let schema = crate::config::read_text(path).and_then(|text| AvroSchema::parse(&text, &[], &style));
                Some(Compiled::Avro(schema.map_err(|cause| format!("schema_file: {cause}"))?))
            }
            (Format::Protobuf, Some(path), message) => {
                Some(Compiled::Protobuf(protobuf::ProtoSchema::from_file(path, message.as_deref())?))
            }
        };
        Ok(Self { style, format: settings.format, own_schema, registry, compiled: Mutex::default() })
    }

    /// Hands the content of a Kafka record's value to `read`.
    #[inline]
    pub fn open<T>(
        &self,
        value: Option<&[u8]>,
        metadata: &dyn Metadata,
        read: impl FnOnce(Content<'_>) -> Result<T, String>,
    ) -> Result<T, Failure> {
        let Some(bytes) = value else { return Ok(read(Content::Text(None))?) };
        if self.format == Format::Otlp {
            return Ok(read(Content::Spans(bytes))?);
        }
        if let Some(schema) = self.own_schema.as_ref().filter(|_| metadata.header(TEXT_HEADER).is_none()) {
            return Ok(read(self.content(schema, None, bytes)?)?);
        }
        match self.registered(Part::Value, bytes, metadata)? {
            Some((schema, indexes, bytes)) => Ok(read(self.content(&schema, Some(&indexes), bytes)?)?),
            None => Ok(read(Content::Text(value))?),
        }
    }

    /// As JSON; `None` unless it is in a registry's framing.
    pub fn key(&self, metadata: &dyn Metadata) -> Result<Option<String>, Failure> {
        let Some(key) = metadata.record_key() else { return Ok(None) };
        let Some((schema, indexes, bytes)) = self.registered(Part::Key, key, metadata)? else { return Ok(None) };
        Ok(Some(self.content(&schema, Some(&indexes), bytes)?.into_json()?))
    }

    /// The mend for a record that seems to be in a framing which is not read.
    pub fn unread_framing(&self, value: &[u8], metadata: &dyn Metadata) -> Option<&'static str> {
        let is_unread = self.own_schema.is_some() || (self.registry.is_none() && self.format.is_json());
        (is_unread && framing::Frame::of(Part::Value, value, metadata).is_ok_and(|frame| frame.is_some())).then_some(
            "the record looks like Avro, Protobuf or JSON Schema behind a schema-registry prefix; \
            set schema_registry.url, and no format",
        )
    }

    #[inline]
    fn registered<'a>(
        &self,
        part: Part,
        bytes: &'a [u8],
        metadata: &'a dyn Metadata,
    ) -> Result<Option<Registered<'a>>, Failure> {
        let Some(registry) = &self.registry else { return Ok(None) };
        let Some(frame) = framing::Frame::of(part, bytes, metadata)? else { return Ok(None) };
        let known = lock(&self.compiled).get(&frame.id).cloned();
        let schema = known.map_or_else(|| self.compile(frame.id, registry.as_ref()), Ok)?;
        let (indexes, bytes) = frame.payload(matches!(*schema, Compiled::Protobuf(_)))?;
        Ok(Some((schema, indexes, bytes)))
    }

    #[cold]
    fn compile(&self, id: SchemaId, registry: &dyn SchemaSource) -> Result<Arc<Compiled>, Failure> {
        let SchemaText { language, text, references } = &*registry.schema(id)?;
        let schema = match language {
            Language::Avro => AvroSchema::parse(text, references, &self.style).map(Compiled::Avro),
            Language::Protobuf => protobuf::ProtoSchema::new(text, references).map(Compiled::Protobuf),
            Language::Json => Ok(Compiled::Json),
        };
        // The records may well be good, so they wait.
        let schema = Arc::new(schema.map_err(|cause| Failure::Unavailable(format!("schema {id}: {cause}")))?);
        let mut compiled = lock(&self.compiled);
        if compiled.len() >= MAX_COMPILED {
            compiled.clear();
        }
        compiled.insert(id, schema.clone());
        Ok(schema)
    }

    #[inline]
    fn content<'a>(
        &'a self,
        schema: &'a Compiled,
        indexes: Option<&[usize]>,
        mut bytes: &'a [u8],
    ) -> Result<Content<'a>, String> {
        Ok(match schema {
            _ if bytes.len() > MAX_RECORD_BYTES => return Err("the record is over 1 MiB".into()),
            Compiled::Json => Content::Text(Some(bytes)),
            Compiled::Protobuf(schema) => Content::Datum(Datum::Protobuf(schema.read(indexes, bytes, &self.style)?)),
            Compiled::Avro(schema) => match schema.read(&mut bytes)? {
                datum if bytes.is_empty() => Content::Datum(Datum::Avro(datum)),
                _ => return Err("the record does not fit its Avro schema: bytes are left over".into()),
            },
        })
    }
}

impl Content<'_> {
    pub fn into_json(self) -> Result<String, String> {
        match self {
            Self::Text(bytes) => String::from_utf8(bytes.unwrap_or_default().into()).or(Err("is not UTF-8".into())),
            Self::Datum(datum) => datum.json(),
            Self::Spans(bytes) => otlp::server_spans_as_json(bytes),
        }
    }
}

impl Datum<'_> {
    /// The full name of its record or message type.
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

    /// Where [`Self::json`] depends on the spellings that the settings use: JSON that does not.
    pub fn stable_json(&self) -> Result<Option<String>, String> {
        match self {
            Self::Avro(_) => Ok(None),
            Self::Protobuf(datum) => datum.stable_json().map(Some),
        }
    }

    /// Fills the slots as its JSON would, without writing the members that nobody reads.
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
    json: Json,
}

impl<'a> Members<'a> {
    pub fn new(paths: &'a Paths, rows: &'a mut Rows) -> Self {
        Self { paths, rows, json: Json::default() }
    }

    #[inline]
    fn add(&mut self, name: &str, value: &impl Serialize) -> Result<(), String> {
        if let Some(wanted) = self.paths.child(name) {
            wanted.fill_value(self.json.append(value)?, self.rows);
        }
        Ok(())
    }
}

/// A buffer that refuses to grow past [`MAX_JSON_BYTES`].
struct Json(Vec<u8>);

impl Default for Json {
    fn default() -> Self {
        Self(Vec::with_capacity(512))
    }
}

impl Json {
    fn of(value: &impl Serialize) -> Result<String, String> {
        Self::default().append(value).map(Into::into)
    }

    #[inline]
    fn append(&mut self, value: &impl Serialize) -> Result<&str, String> {
        let start = self.0.len();
        serde_json::to_writer(&mut *self, value).map_err(|error| error.to_string())?;
        std::str::from_utf8(&self.0[start..]).map_err(|error| error.to_string())
    }
}

impl std::io::Write for Json {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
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
