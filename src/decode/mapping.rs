//! Where a mapping finds each field, and what it makes of a record's own type names.

use std::collections::BTreeMap;

use serde_json::Value as Json;

use super::Kind;
use super::field::Field;
use super::value::{Shape, Value};
use crate::config::{Envelope, MappingSettings, Sources};

#[derive(Clone)]
pub enum Source {
    /// A top-level key or a column, then the keys that lead on from it.
    Body(Vec<String>),
    Header(String),
    Key(Vec<String>),
    Timestamp,
}

impl Source {
    fn parse(text: &str) -> Result<Self, String> {
        let steps = |pointer: &str| -> Vec<String> {
            pointer.split('/').skip(1).map(|step| step.replace("~1", "/").replace("~0", "~")).collect()
        };
        Ok(match text.split_once(':') {
            _ if text.starts_with('/') => Self::Body(steps(text)),
            Some(("header", name)) if !name.is_empty() => Self::Header(name.into()),
            Some(("key", pointer)) if pointer.is_empty() || pointer.starts_with('/') => Self::Key(steps(pointer)),
            Some(("timestamp", "")) => Self::Timestamp,
            Some(("header" | "key" | "timestamp", _)) => {
                return Err(format!("{text:?} must be header:NAME, key:, key:/POINTER or timestamp:"));
            }
            _ if text.is_empty() => return Err("a source is empty".into()),
            _ => Self::Body(vec![text.into()]),
        })
    }
}

#[derive(Clone)]
pub struct Mapping {
    pub envelope: Envelope,
    /// By field. One that the settings do not name is found under its own name.
    sources: Vec<Vec<Source>>,
    named: [bool; Field::COUNT],
    pub one_type: Option<Kind>,
    /// `None` is `ignore`.
    types: BTreeMap<String, Option<Kind>>,
}

impl Mapping {
    pub fn new(settings: &MappingSettings) -> Result<Self, String> {
        if settings.one_type.is_some() && settings.type_from.is_some() {
            return Err("type and type_from exclude each other".into());
        }
        let mut mapping = Self {
            envelope: settings.envelope,
            sources: Field::ALL.iter().map(|field| vec![Source::Body(vec![field.name().into()])]).collect(),
            named: [false; Field::COUNT],
            one_type: settings.one_type.as_deref().map(Kind::named).transpose().map_err(|e| format!("type: {e}"))?,
            types: BTreeMap::new(),
        };
        for (name, sources) in &settings.fields {
            // Names that come from the environment have lost their letter case.
            let field = Field::ALL.iter().find(|field| field.name().eq_ignore_ascii_case(name));
            let field = field.ok_or_else(|| format!("fields.{name}: no event has such a field"))?;
            mapping.set(*field, sources).map_err(|cause| format!("fields.{name}: {cause}"))?;
        }
        if let Some(sources) = &settings.type_from {
            mapping.set(Field::Type, sources).map_err(|cause| format!("type_from: {cause}"))?;
        }
        for (theirs, ours) in &settings.types {
            let kind = (ours != "ignore").then(|| Kind::named(ours)).transpose();
            mapping.types.insert(theirs.clone(), kind.map_err(|cause| format!("types.{theirs}: {cause}, ignore"))?);
        }
        Ok(mapping)
    }

    fn set(&mut self, field: Field, sources: &Sources) -> Result<(), String> {
        self.sources[field as usize] = sources.as_slice().iter().map(|s| Source::parse(s)).collect::<Result<_, _>>()?;
        self.named[field as usize] = true;
        Ok(())
    }

    pub fn sources(&self, field: Field) -> &[Source] {
        &self.sources[field as usize]
    }

    pub fn names(&self, field: Field) -> bool {
        self.named[field as usize]
    }

    /// `None`: the type is mapped to `ignore`.
    pub fn kind_of(&self, their_type: &str) -> Result<Option<Kind>, String> {
        match self.types.get(their_type).or_else(|| self.types.get("*")) {
            Some(kind) => Ok(*kind),
            None if self.types.is_empty() => Kind::named(their_type).map(Some).map_err(|e| format!("type: {e}")),
            None => Kind::named(their_type).map(Some).map_err(|e| format!("type: {e}, nor in the mapping's types")),
        }
    }
}

/// Follows `steps`, also into a string that holds JSON.
pub fn descend(json: &Json, steps: &[String]) -> Option<Value<'static>> {
    let Some((step, rest)) = steps.split_first() else {
        return match json {
            Json::Null => None,
            Json::String(text) => Value::new(Shape::Text, text.clone()),
            // The exponent marks a number whose last digits were lost in parsing.
            Json::Number(number) => match number.as_f64().filter(|float| number.is_f64() && float.abs() >= 9e15) {
                Some(float) => Value::new(Shape::Number, format!("{float:e}")),
                None => Value::new(Shape::Number, number.to_string()),
            },
            Json::Array(_) => Value::new(Shape::List, json.to_string()),
            Json::Bool(_) | Json::Object(_) => Value::new(Shape::Other, json.to_string()),
        };
    };
    match json {
        Json::Object(object) => descend(object.get(step)?, rest),
        Json::Array(items) => descend(items.get(step.parse::<usize>().ok()?)?, rest),
        Json::String(text) => descend_text(text, steps),
        _ => None,
    }
}

pub fn descend_text(text: &str, steps: &[String]) -> Option<Value<'static>> {
    descend(&serde_json::from_str(text).ok()?, steps)
}
