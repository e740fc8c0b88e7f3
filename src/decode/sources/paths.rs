//! The wanted places in a JSON value, as a tree, and one pass over the text that fills their slots.

use std::collections::HashMap;
use std::fmt::{self, Formatter};

use crate::decode::values::rows::Rows;
use serde::de::{Deserialize, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

#[derive(Clone, Default)]
pub struct Paths {
    slot: Option<usize>,
    children: Vec<(String, Paths)>,
}

impl Paths {
    pub fn single(steps: &[String], slot: usize) -> Self {
        let mut paths = Self::default();
        paths.add(steps, slot);
        paths
    }

    pub fn add(&mut self, steps: &[String], slot: usize) {
        let Some((step, rest)) = steps.split_first() else { return self.slot = Some(slot) };
        let at = self.children.iter().position(|(name, _)| name == step).unwrap_or_else(|| {
            self.children.push((step.clone(), Self::default()));
            self.children.len() - 1
        });
        self.children[at].1.add(rest, slot);
    }

    pub fn is_empty(&self) -> bool {
        self.slot.is_none() && self.children.is_empty()
    }

    /// Whether a value that is an array could hold anything that is wanted.
    pub fn has_indexes(&self) -> bool {
        self.children.iter().any(|(name, _)| name.parse::<usize>().is_ok())
    }

    /// Fills the row that `rows` is at.
    pub fn fill(&self, json: &str, rows: &mut Rows) -> serde_json::Result<()> {
        let mut deserializer = serde_json::Deserializer::from_str(json);
        Walk(self, rows).deserialize(&mut deserializer).and_then(|()| deserializer.end())
    }

    /// The same, from an array's next element. Returns whether there was one.
    pub fn fill_next<'de, S: SeqAccess<'de>>(&self, elements: &mut S, rows: &mut Rows) -> Result<bool, S::Error> {
        Ok(elements.next_element_seed(Walk(self, rows))?.is_some())
    }

    /// For text that may or may not be JSON, such as a string inside JSON or a table's cell.
    pub fn fill_if_json(&self, text: &str, rows: &mut Rows) {
        if serde_json::from_str::<IgnoredAny>(text).is_ok() {
            self.fill(text, rows).ok();
        }
    }

    /// The same, for JSON that tallyd has written itself, and so need not check.
    #[inline]
    pub fn fill_value(&self, json: &str, rows: &mut Rows) {
        match self.slot {
            Some(slot) if self.children.is_empty() => rows.set_json(slot, json),
            _ => drop(self.fill(json, rows)),
        }
    }

    #[inline]
    pub fn child(&self, name: &str) -> Option<&Self> {
        self.children.iter().find(|(wanted, _)| wanted == name).map(|(_, child)| child)
    }
}

/// The JSON at the end of `steps`. Like a source, they lead on into a string that holds JSON.
pub fn find(json: &str, steps: &[String]) -> Option<String> {
    let inside = serde_json::from_str::<String>(json).ok();
    let json = inside.as_deref().unwrap_or(json).trim_ascii();
    let Some((step, rest)) = steps.split_first() else { return Some(json.into()) };
    let child = match json.starts_with('[') {
        true => *serde_json::from_str::<Vec<&RawValue>>(json).ok()?.get(step.parse::<usize>().ok()?)?,
        false => *serde_json::from_str::<HashMap<String, &RawValue>>(json).ok()?.get(step)?,
    };
    find(child.get(), rest)
}

struct Walk<'a>(&'a Paths, &'a mut Rows);

impl<'de> DeserializeSeed<'de> for Walk<'_> {
    type Value = ();

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        let Some(slot) = self.0.slot else { return deserializer.deserialize_any(self) };
        let json = <&RawValue>::deserialize(deserializer)?.get();
        self.1.set_json(slot, json);
        if !self.0.children.is_empty() {
            serde_json::Deserializer::from_str(json).deserialize_any(self).ok();
        }
        Ok(())
    }
}

/// Nothing lies inside these.
macro_rules! scalars {
    ($($method:ident($($type:ty)?))*) => {$(
        fn $method<E>(self $(, _: $type)?) -> Result<(), E> {
            Ok(())
        }
    )*};
}

impl<'de> Visitor<'de> for Walk<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        formatter.write_str("any JSON value")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<(), M::Error> {
        while let Some(child) = map.next_key_seed(Key(self.0))? {
            match child {
                Some(child) => map.next_value_seed(Walk(child, self.1))?,
                None => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        Ok(())
    }

    fn visit_seq<S: SeqAccess<'de>>(self, mut items: S) -> Result<(), S::Error> {
        for index in 0usize.. {
            let found = match self.0.child(&index.to_string()) {
                Some(child) => items.next_element_seed(Walk(child, self.1))?,
                None => items.next_element::<IgnoredAny>()?.map(drop),
            };
            if found.is_none() {
                break;
            }
        }
        Ok(())
    }

    /// A path leads on into a string that holds JSON.
    fn visit_str<E>(self, text: &str) -> Result<(), E> {
        if serde_json::from_str::<IgnoredAny>(text).is_ok() {
            serde_json::Deserializer::from_str(text).deserialize_any(self).ok();
        }
        Ok(())
    }

    scalars!(visit_bool(bool) visit_i64(i64) visit_u64(u64) visit_f64(f64) visit_unit());
}

/// Looks an object's key up among the children, without copying it.
struct Key<'a>(&'a Paths);

impl<'de, 'a> DeserializeSeed<'de> for Key<'a> {
    type Value = Option<&'a Paths>;

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl<'a> Visitor<'_> for Key<'a> {
    type Value = Option<&'a Paths>;

    fn expecting(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        formatter.write_str("a key")
    }

    #[inline]
    fn visit_str<E>(self, name: &str) -> Result<Self::Value, E> {
        Ok(self.0.child(name))
    }
}
