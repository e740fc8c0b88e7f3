//! Protobuf. Schemas are compiled from their text, so users need no `protoc`.

use std::collections::HashMap;
use std::path::Path;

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

use super::{Json, Members, Style};
use crate::decode::envelopes::connect::decimal_text;
use crate::decode::values::number::Amount;

/// The name under which a registry's schema is compiled.
const ROOT: &str = "registered.proto";

pub struct ProtoSchema {
    file: FileDescriptor,
    /// A map's entry is a nested message too. Writers count it among the indexes if their schema spells it out, and
    /// some do regardless.
    counts_maps: bool,
    /// For records without a framing that names one.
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

/// The files in these folders.
struct Folders(Vec<std::path::PathBuf>);

impl FileResolver for Folders {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        let path = self.0.iter().map(|folder| folder.join(name)).find(|path| path.is_file());
        let text = crate::config::read_text(&path.ok_or_else(|| protox::Error::file_not_found(name))?);
        File::from_source(name, &text.map_err(protox::Error::new)?)
    }
}

fn compile(name: &str, files: impl FileResolver + 'static) -> Result<FileDescriptor, String> {
    let supplied = include_str!("imports.txt").split("\n== ").skip(1).filter_map(|file| file.split_once('\n'));
    let mut resolver = ChainFileResolver::new();
    resolver.add(GoogleFileResolver::new());
    resolver.add(files);
    resolver.add(Texts(supplied.map(|(name, text)| (name.into(), format!("syntax = 'proto3';{text}"))).collect()));
    let mut compiler = protox::Compiler::with_file_resolver(resolver);
    // The error's `Debug` has the file and the line.
    compiler.open_file(name).map_err(|error| format!("it is no Protobuf schema: {error:?}"))?;
    compiler.descriptor_pool().get_file_by_name(name).ok_or_else(|| format!("{name} is not there"))
}

impl ProtoSchema {
    pub fn new(text: &str, references: &[(String, String)]) -> Result<Self, String> {
        // Kafka Connect's converter uses these options without importing them.
        let lacks_import = text.contains("(confluent.") && !text.contains("confluent/meta.proto");
        let whole = format!("{text}{}", if lacks_import { "\nimport 'confluent/meta.proto';" } else { "" });
        let texts = references.iter().cloned().chain([(ROOT.into(), whole)]);
        Ok(Self { file: compile(ROOT, Texts(texts.collect()))?, counts_maps: !text.contains("map<"), message: None })
    }

    /// Imports are looked for beside it and in the folders above. A file of one message needs no `message`.
    pub fn from_file(path: &Path, message: Option<&str>) -> Result<Self, String> {
        let whole = std::fs::canonicalize(path).map_err(|error| format!("schema_file: {}: {error}", path.display()))?;
        let folders = Folders(whole.ancestors().skip(1).map(Into::into).collect());
        let name = whole.file_name().unwrap_or_default().to_string_lossy();
        let file = compile(&name, folders).map_err(|cause| format!("schema_file: {cause}"))?;
        let by_name = |name: &str| file.parent_pool().get_message_by_name(name);
        let found = match message {
            Some(name) => by_name(name).or_else(|| by_name(&format!("{}.{name}", file.package_name()))),
            None => file.messages().next().filter(|_| file.messages().len() == 1),
        };
        let names = Vec::from_iter(file.messages().map(|message| message.full_name().to_owned()));
        let message = found.ok_or_else(|| format!("message: must name one of the file's, such as {names:?}"))?;
        Ok(Self { file, counts_maps: false, message: Some(message) })
    }

    fn message_at(&self, indexes: &[usize]) -> Option<MessageDescriptor> {
        let (first, inner) = indexes.split_first().unwrap_or((&0, &[]));
        let walk = |counts_maps: bool| {
            let child = |outer: MessageDescriptor, at: &usize| {
                outer.child_messages().filter(|child| counts_maps || !child.is_map_entry()).nth(*at)
            };
            inner.iter().try_fold(self.file.messages().nth(*first)?, child).filter(|found| !found.is_map_entry())
        };
        walk(self.counts_maps).or_else(|| walk(!self.counts_maps))
    }

    #[inline]
    pub fn read<'a>(&self, indexes: Option<&[usize]>, bytes: &[u8], style: &'a Style) -> Result<Datum<'a>, String> {
        let descriptor = indexes.map_or_else(|| self.message.clone(), |indexes| self.message_at(indexes));
        let descriptor = descriptor.ok_or("the record names a message that its Protobuf schema does not have")?;
        let message = DynamicMessage::decode(descriptor, bytes);
        Ok(Datum { message: message.map_err(|e| format!("the record does not fit its Protobuf schema: {e}"))?, style })
    }
}

impl Datum<'_> {
    pub fn type_name(&self) -> String {
        self.message.descriptor().full_name().into()
    }

    pub fn json(&self) -> Result<String, String> {
        Json::of(&MessageView { message: &self.message, style: Some(self.style) })
    }

    pub fn stable_json(&self) -> Result<String, String> {
        Json::of(&MessageView { message: &self.message, style: None })
    }

    #[inline]
    pub(super) fn fill(&self, members: &mut Members<'_>) -> Result<(), String> {
        MessageView { message: &self.message, style: Some(self.style) }.each_field(|field, value| {
            members.add(field.name(), value)?;
            if field.json_name() == field.name() { Ok(()) } else { members.add(field.json_name(), value) }
        })
    }
}

#[derive(Clone, Copy)]
struct MessageView<'a> {
    message: &'a DynamicMessage,
    style: Option<&'a Style>,
}

#[derive(Clone, Copy)]
struct View<'a> {
    value: &'a Value,
    /// For an enum's names.
    field: &'a FieldDescriptor,
    style: Option<&'a Style>,
}

impl MessageView<'_> {
    /// An unset field is its default, unless the schema tracks its presence.
    #[inline]
    fn each_field<E>(self, mut visit: impl FnMut(&FieldDescriptor, &View<'_>) -> Result<(), E>) -> Result<(), E> {
        for field in self.message.descriptor().fields() {
            if !field.supports_presence() || self.message.has_field(&field) {
                visit(&field, &View { value: &self.message.get_field(&field), field: &field, style: self.style })?;
            }
        }
        Ok(())
    }

    fn number(self, field: u32) -> i64 {
        let value = self.message.get_field_by_number(field);
        value.and_then(|value| value.as_i64().or(value.as_i32().map(Into::into))).unwrap_or(0)
    }

    /// Of a duration or of money, whose second field holds billionths.
    fn with_nanos(self, field: u32) -> Amount {
        Amount {
            units: i128::from(self.number(field)) * 1_000_000_000 + i128::from(self.number(field + 1)),
            decimals: 9,
        }
    }

    /// The text that a message of this type stands for, if it is valid.
    fn as_text(self, type_name: &str) -> Option<String> {
        match type_name {
            "google.protobuf.Duration" => Some(format!("{}s", self.with_nanos(1))),
            "google.type.Date" => {
                let [year, month, day] = [1, 2, 3].map(|field| self.number(field));
                Some(NaiveDate::from_ymd_opt(year as i32, month as u32, day as u32)?.to_string())
            }
            "confluent.type.Decimal" => decimal_text(self.message.get_field_by_number(1)?.as_bytes()?, self.number(3)),
            _ => None,
        }
    }
}

impl Serialize for MessageView<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let descriptor = self.message.descriptor();
        let name = descriptor.full_name();
        if name == "google.protobuf.Timestamp"
            && let Some(time) = DateTime::from_timestamp(self.number(1), self.number(2) as u32)
        {
            return time.serialize(out);
        }
        if let Some(text) = self.as_text(name) {
            return out.serialize_str(&text);
        }
        // Wrappers, and JSON in a `Struct`, stand for the one field that they have.
        let is_wrapper = name == "google.type.Decimal"
            || (descriptor.package_name() == "google.protobuf"
                && (name.ends_with("Value") || name.ends_with(".Struct")));
        if is_wrapper {
            let field = descriptor.fields().find(|field| !field.supports_presence() || self.message.has_field(field));
            let Some(field) = field.filter(|field| field.name() != "null_value") else { return out.serialize_unit() };
            return View { value: &self.message.get_field(&field), field: &field, style: self.style }.serialize(out);
        }
        let mut map = out.serialize_map(None)?;
        let is_named = |name: &str| self.style.is_some_and(|s| s.names.contains(name));
        self.each_field(|field, value| {
            let declared = field.name();
            let camel = field.json_name();
            let as_camel = camel != declared && is_named(camel);
            if as_camel {
                map.serialize_entry(camel, value)?;
            }
            if !as_camel || is_named(declared) { map.serialize_entry(declared, value) } else { Ok(()) }
        })?;
        if name == "google.type.Money" {
            map.serialize_entry("amount", &self.with_nanos(2).to_string())?;
        }
        map.end()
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
            Value::EnumNumber(number) => match self.field.kind().as_enum().and_then(|all| all.get_value(*number)) {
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
