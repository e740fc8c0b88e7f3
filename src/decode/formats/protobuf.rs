//! Protobuf. Schemas are compiled from their text, so users need no `protoc`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use chrono::{DateTime, NaiveDate};
use prost::Message;
use prost_reflect::prost_types::FileDescriptorProto;
use prost_reflect::{
    DynamicMessage, FieldDescriptor, FileDescriptor, Kind, MapKey, MessageDescriptor, ReflectMessage, Value,
};
use protox::file::{ChainFileResolver, File, FileResolver, GoogleFileResolver};
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use super::{Members, Style, to_json};
use crate::decode::envelopes::connect::decimal_text;
use crate::decode::values::number::Amount;

/// The name under which a registry's schema is compiled.
const ROOT: &str = "registered.proto";

// The numbers of the fields in well-known types. A `Timestamp` and a `Duration` have the same fields.
const TIME_SECONDS: u32 = 1;
const TIME_NANOS: u32 = 2;
const DATE_YEAR: u32 = 1;
const DATE_MONTH: u32 = 2;
const DATE_DAY: u32 = 3;
const MONEY_UNITS: u32 = 2;
const MONEY_NANOS: u32 = 3;
const DECIMAL_VALUE: u32 = 1;
const DECIMAL_SCALE: u32 = 3;

pub struct ProtoSchema {
    file: FileDescriptor,
    /// Whether a frame's indexes probably count the entries of maps, which are nested messages too. Writers count an
    /// entry if their schema spells it out as a message, and some writers count it regardless.
    counts_maps: bool,
    /// The message type of records that have no framing to name a type.
    message: Option<MessageDescriptor>,
}

pub struct Datum<'a> {
    message: DynamicMessage,
    style: &'a Style,
}

/// Texts by the name under which they are imported.
struct Texts(HashMap<String, String>);

impl FileResolver for Texts {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        let text = self.0.get(name).ok_or_else(|| protox::Error::file_not_found(name))?;
        // Some clients register a descriptor in base64, and some registries hand it back as it came.
        match BASE64_STANDARD.decode(text).ok().and_then(|bytes| FileDescriptorProto::decode(&bytes[..]).ok()) {
            Some(file) => Ok(File::from_file_descriptor_proto(FileDescriptorProto { name: Some(name.into()), ..file })),
            None => File::from_source(name, text),
        }
    }
}

/// Folders in which imports are looked for, in order.
struct Folders(Vec<PathBuf>);

impl FileResolver for Folders {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        let mut candidates = self.0.iter().map(|folder| folder.join(name));
        let path = candidates.find(|path| path.is_file()).ok_or_else(|| protox::Error::file_not_found(name))?;
        let text = crate::config::read_text(&path).map_err(protox::Error::new)?;
        File::from_source(name, &text)
    }
}

/// The files that Confluent's clients import without registering them.
fn built_in_imports() -> Texts {
    let mut texts = HashMap::new();
    for section in include_str!("imports.txt").split("\n== ").skip(1) {
        if let Some((name, text)) = section.split_once('\n') {
            texts.insert(name.to_owned(), format!("syntax = 'proto3';{text}"));
        }
    }
    Texts(texts)
}

fn compile(name: &str, files: impl FileResolver + 'static) -> Result<FileDescriptor, String> {
    let mut resolver = ChainFileResolver::new();
    resolver.add(GoogleFileResolver::new());
    resolver.add(files);
    resolver.add(built_in_imports());

    let mut compiler = protox::Compiler::with_file_resolver(resolver);
    // The error's `Debug` has the file and the line.
    compiler.open_file(name).map_err(|error| format!("it is no Protobuf schema: {error:?}"))?;
    compiler.descriptor_pool().get_file_by_name(name).ok_or_else(|| format!("{name} is not there"))
}

impl ProtoSchema {
    pub fn new(text: &str, references: &[(String, String)]) -> Result<Self, String> {
        let mut root_text = text.to_owned();
        // Kafka Connect's converter uses Confluent's options without importing them.
        if text.contains("(confluent.") && !text.contains("confluent/meta.proto") {
            root_text.push_str("\nimport 'confluent/meta.proto';");
        }

        let mut texts: HashMap<String, String> = references.iter().cloned().collect();
        texts.insert(ROOT.into(), root_text);
        Ok(Self { file: compile(ROOT, Texts(texts))?, counts_maps: !text.contains("map<"), message: None })
    }

    /// Imports are looked for beside the file and in the folders above. A file of one message needs no `message`.
    pub fn from_file(path: &Path, message: Option<&str>) -> Result<Self, String> {
        let absolute =
            std::fs::canonicalize(path).map_err(|error| format!("schema_file: {}: {error}", path.display()))?;
        let folders = Folders(absolute.ancestors().skip(1).map(Into::into).collect());
        let name = absolute.file_name().unwrap_or_default().to_string_lossy();
        let file = compile(&name, folders).map_err(|cause| format!("schema_file: {cause}"))?;

        let by_name = |name: &str| file.parent_pool().get_message_by_name(name);
        let found = match message {
            Some(name) => by_name(name).or_else(|| by_name(&format!("{}.{name}", file.package_name()))),
            None if file.messages().len() == 1 => file.messages().next(),
            None => None,
        };
        let Some(message) = found else {
            let names: Vec<String> = file.messages().map(|message| message.full_name().to_owned()).collect();
            return Err(format!("message: must name one of the file's, such as {names:?}"));
        };
        Ok(Self { file, counts_maps: false, message: Some(message) })
    }

    /// The message type that a frame's indexes name. Tries the likelier way of counting first.
    fn message_at(&self, indexes: &[usize]) -> Option<MessageDescriptor> {
        self.follow_indexes(indexes, self.counts_maps).or_else(|| self.follow_indexes(indexes, !self.counts_maps))
    }

    fn follow_indexes(&self, indexes: &[usize], counts_maps: bool) -> Option<MessageDescriptor> {
        // An empty list stands for the file's first message.
        let (first, nested) = indexes.split_first().unwrap_or((&0, &[]));
        let mut message = self.file.messages().nth(*first)?;
        for index in nested {
            let child = message.child_messages().filter(|child| counts_maps || !child.is_map_entry()).nth(*index)?;
            message = child;
        }
        if message.is_map_entry() { None } else { Some(message) }
    }

    /// `indexes` is `None` if the record has no framing.
    #[inline]
    pub fn read<'a>(&self, indexes: Option<&[usize]>, bytes: &[u8], style: &'a Style) -> Result<Datum<'a>, String> {
        let descriptor = match indexes {
            Some(indexes) => self.message_at(indexes),
            None => self.message.clone(),
        };
        let descriptor = descriptor.ok_or("the record names a message that its Protobuf schema does not have")?;
        match DynamicMessage::decode(descriptor, bytes) {
            Ok(message) => Ok(Datum { message, style }),
            Err(error) => Err(format!("the record does not fit its Protobuf schema: {error}")),
        }
    }
}

impl Datum<'_> {
    pub fn type_name(&self) -> String {
        self.message.descriptor().full_name().into()
    }

    pub fn json(&self) -> Result<String, String> {
        to_json(&MessageView { message: &self.message, style: Some(self.style) })
    }

    pub fn stable_json(&self) -> Result<String, String> {
        to_json(&MessageView { message: &self.message, style: None })
    }

    #[inline]
    pub(super) fn fill(&self, members: &mut Members<'_>) -> Result<(), String> {
        MessageView { message: &self.message, style: Some(self.style) }.each_field(|field, value| {
            members.add(field.name(), value)?;
            if field.json_name() != field.name() {
                members.add(field.json_name(), value)?;
            }
            Ok(())
        })
    }
}

#[derive(Clone, Copy)]
struct MessageView<'a> {
    message: &'a DynamicMessage,
    /// Without a style, each field is shown under its declared name.
    style: Option<&'a Style>,
}

#[derive(Clone, Copy)]
struct View<'a> {
    value: &'a Value,
    /// Gives the names of an enum's values.
    field: &'a FieldDescriptor,
    style: Option<&'a Style>,
}

impl MessageView<'_> {
    /// An unset field has its default value, unless the schema tracks the field's presence.
    #[inline]
    fn has_value(self, field: &FieldDescriptor) -> bool {
        !field.supports_presence() || self.message.has_field(field)
    }

    #[inline]
    fn each_field<E>(self, mut visit: impl FnMut(&FieldDescriptor, &View<'_>) -> Result<(), E>) -> Result<(), E> {
        for field in self.message.descriptor().fields() {
            if self.has_value(&field) {
                visit(&field, &View { value: &self.message.get_field(&field), field: &field, style: self.style })?;
            }
        }
        Ok(())
    }

    fn number(self, field: u32) -> i64 {
        let value = self.message.get_field_by_number(field);
        value.and_then(|value| value.as_i64().or(value.as_i32().map(Into::into))).unwrap_or(0)
    }

    /// Adds up a field of whole units and a field of billionths, as a duration and money have them.
    fn amount(self, units_field: u32, nanos_field: u32) -> Amount {
        let units = i128::from(self.number(units_field));
        let nanos = i128::from(self.number(nanos_field));
        Amount { units: units * 1_000_000_000 + nanos, decimals: 9 }
    }

    /// Whether a source reads a key of this name.
    fn is_named(self, name: &str) -> bool {
        self.style.is_some_and(|style| style.names.contains(name))
    }

    /// The text that a message of a well-known type stands for. `None` for other types, and for an invalid message.
    fn as_text(self, type_name: &str) -> Option<String> {
        match type_name {
            "google.protobuf.Duration" => Some(format!("{}s", self.amount(TIME_SECONDS, TIME_NANOS))),
            "google.type.Date" => {
                let year = self.number(DATE_YEAR) as i32;
                let month = self.number(DATE_MONTH) as u32;
                let day = self.number(DATE_DAY) as u32;
                Some(NaiveDate::from_ymd_opt(year, month, day)?.to_string())
            }
            "confluent.type.Decimal" => {
                let unscaled = self.message.get_field_by_number(DECIMAL_VALUE)?;
                decimal_text(unscaled.as_bytes()?, self.number(DECIMAL_SCALE))
            }
            _ => None,
        }
    }

    /// Writes the one field that a wrapper has.
    fn serialize_wrapped<S: Serializer>(self, descriptor: &MessageDescriptor, out: S) -> Result<S::Ok, S::Error> {
        let Some(field) = descriptor.fields().find(|field| self.has_value(field)) else { return out.serialize_unit() };
        if field.name() == "null_value" {
            return out.serialize_unit();
        }
        let value = self.message.get_field(&field);
        View { value: &value, field: &field, style: self.style }.serialize(out)
    }

    /// Writes each field under the spellings that sources read, or else under its declared name.
    fn serialize_object<S: Serializer>(self, type_name: &str, out: S) -> Result<S::Ok, S::Error> {
        let mut map = out.serialize_map(None)?;
        self.each_field::<S::Error>(|field, value| {
            let declared_name = field.name();
            let json_name = field.json_name();
            let needs_json_name = json_name != declared_name && self.is_named(json_name);
            if needs_json_name {
                map.serialize_entry(json_name, value)?;
            }
            if !needs_json_name || self.is_named(declared_name) {
                map.serialize_entry(declared_name, value)?;
            }
            Ok(())
        })?;

        if type_name == "google.type.Money" {
            map.serialize_entry("amount", &self.amount(MONEY_UNITS, MONEY_NANOS).to_string())?;
        }
        map.end()
    }
}

/// Whether a message of this type stands for its one field. Wrappers do, and so do the types that hold JSON.
fn is_wrapper(descriptor: &MessageDescriptor) -> bool {
    let name = descriptor.full_name();
    if name == "google.type.Decimal" {
        return true;
    }
    descriptor.package_name() == "google.protobuf" && (name.ends_with("Value") || name.ends_with(".Struct"))
}

impl Serialize for MessageView<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let descriptor = self.message.descriptor();
        let name = descriptor.full_name();
        if name == "google.protobuf.Timestamp"
            && let Some(time) = DateTime::from_timestamp(self.number(TIME_SECONDS), self.number(TIME_NANOS) as u32)
        {
            return time.serialize(out);
        }
        if let Some(text) = self.as_text(name) {
            return out.serialize_str(&text);
        }
        if is_wrapper(&descriptor) {
            return self.serialize_wrapped(&descriptor, out);
        }
        self.serialize_object(name, out)
    }
}

impl Serialize for View<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self.value {
            Value::Bool(value) => out.serialize_bool(*value),
            Value::I32(number) => out.serialize_i32(*number),
            Value::I64(number) => out.serialize_i64(*number),
            Value::U32(number) => out.serialize_u32(*number),
            Value::U64(number) => out.serialize_u64(*number),
            Value::F32(number) => out.serialize_f32(*number),
            Value::F64(number) => out.serialize_f64(*number),
            Value::String(text) => out.serialize_str(text),
            Value::Bytes(bytes) => out.serialize_str(&BASE64_STANDARD.encode(bytes)),
            Value::EnumNumber(number) => match self.field.kind().as_enum().and_then(|names| names.get_value(*number)) {
                Some(known) => out.serialize_str(known.name()),
                None => out.serialize_i32(*number),
            },
            Value::Message(message) => MessageView { message, style: self.style }.serialize(out),
            Value::List(items) => out.collect_seq(items.iter().map(|value| View { value, ..*self })),
            Value::Map(entries) => {
                let Kind::Message(entry) = self.field.kind() else { return out.serialize_unit() };
                let field = &entry.map_entry_value_field();
                out.collect_map(entries.iter().map(|(key, value)| (key_text(key), View { value, field, ..*self })))
            }
        }
    }
}

fn key_text(key: &MapKey) -> String {
    match key {
        MapKey::Bool(value) => value.to_string(),
        MapKey::I32(number) => number.to_string(),
        MapKey::I64(number) => number.to_string(),
        MapKey::U32(number) => number.to_string(),
        MapKey::U64(number) => number.to_string(),
        MapKey::String(text) => text.clone(),
    }
}
