//! The fast path: one pass over a JSON object that notes where each known field lies.

use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::field::Field;
use super::value::{Cause, Shape, Value};

pub struct Object<'a>([Option<&'a RawValue>; Field::COUNT]);

impl<'a> Object<'a> {
    pub fn parse(text: &'a str) -> Result<Self, String> {
        let mut object = Self([None; Field::COUNT]);
        let mut deserializer = serde_json::Deserializer::from_str(text);
        deserializer.deserialize_map(&mut object).and_then(|()| deserializer.end()).map_err(describe)?;
        Ok(object)
    }

    #[inline(always)]
    pub fn get(&self, field: Field) -> Result<Option<Value<'a>>, Cause> {
        let Some(raw) = self.0[field as usize].map(RawValue::get) else {
            return Ok(None);
        };
        Ok(match raw.as_bytes() {
            [b'"', inside @ .., b'"'] if !inside.contains(&b'\\') => Value::new(Shape::Text, &raw[1..raw.len() - 1]),
            [b'"', ..] => {
                let text: String = serde_json::from_str(raw).or(Err("holds half of a UTF-16 surrogate pair"))?;
                Value::new(Shape::Text, text)
            }
            [b'n', ..] => None,
            [b'-' | b'0'..=b'9', ..] => Value::new(Shape::Number, raw),
            [b'[', ..] => Value::new(Shape::List, raw),
            _ => Value::new(Shape::Other, raw),
        })
    }
}

/// The library's message for a value of the wrong type would quote it.
pub fn describe(error: serde_json::Error) -> String {
    if error.is_data() {
        return "the record is not a JSON object".into();
    }
    format!("the record is not JSON: {error}").replace(" at line 1 column", " at column")
}

impl<'a> Visitor<'a> for &mut Object<'a> {
    type Value = ();

    fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<(), M::Error> {
        while let Some(Key(key)) = map.next_key()? {
            match key {
                Some(field) => self.0[field as usize] = Some(map.next_value()?),
                None => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        Ok(())
    }
}

struct Key(Option<Field>);

impl<'a> Deserialize<'a> for Key {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(Self(None))
    }
}

impl Visitor<'_> for Key {
    type Value = Self;

    fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("a key")
    }

    fn visit_str<E>(self, name: &str) -> Result<Self, E> {
        Ok(Self(Field::named(name)))
    }
}
