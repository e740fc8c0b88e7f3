//! What one condition tests a value for.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use serde_json::json;
use toml::Value as Setting;

use crate::decode::{Cause, Decimal, Value, folded};

const IS_OBJECT: &str = "is an object, which cannot be compared. If it is a union in Avro's JSON encoding, such as \
    {\"string\": \"PAID\"}, add the wrapper's key to the source";
const IS_UNSEEN: &str = "is left out, as Debezium does with a large column that an update has not changed, so it \
    cannot be compared; set REPLICA IDENTITY FULL on its table";
const NO_TEXTS: &str = "must have a string, an integer or a boolean, or a list of those; none empty";
const KNOWN_TESTS: &str = "not, exists, gt, gte, lt and lte";

struct Texts {
    written: BTreeSet<String>,
    folded: BTreeSet<String>,
}

impl Texts {
    /// Reads one value or a list of values.
    fn parse(setting: &Setting) -> Result<Self, String> {
        let values = match setting {
            Setting::Array(values) => values.as_slice(),
            value => std::slice::from_ref(value),
        };
        if values.is_empty() {
            return Err(NO_TEXTS.into());
        }

        let mut written = BTreeSet::new();
        for value in values {
            let text = match value {
                Setting::String(text) if !text.trim().is_empty() => text.trim().to_owned(),
                Setting::Integer(_) | Setting::Boolean(_) => value.to_string(),
                _ => return Err(NO_TEXTS.into()),
            };

            written.insert(text);
        }
        let folded = written.iter().map(|text| folded(text).into_owned()).collect();
        Ok(Self { written, folded })
    }

    #[inline]
    fn has(&self, element: Value<'_>) -> bool {
        self.folded.contains(folded(element.as_written()).as_ref())
    }
}

/// Text such as `>100` would be compared as text, and so would leave every record out in silence. A list can hold
/// such text, as for an age bracket.
fn refuse_comparison(text: &str) -> Result<(), String> {
    for (sign, test) in [
        (">=", "gte"),
        ("<=", "lte"),
        ("≥", "gte"),
        ("≤", "lte"),
        ("!=", "not"),
        ("<>", "not"),
        (">", "gt"),
        ("<", "lt"),
    ] {
        if let Some(number) = text.strip_prefix(sign).map(str::trim)
            && Decimal::parse(number).is_ok()
        {
            return Err(format!(
                "has {text:?}, which is text and no comparison; write {{ {test} = {number} }}, \
                or [{text:?}] for that text"
            ));
        }
    }
    Ok(())
}

struct Bound {
    /// `gt`, `gte`, `lt` or `lte`.
    name: String,
    number: Decimal,
    /// Where the numbers that pass lie to `number`.
    side: Ordering,
    is_inclusive: bool,
}

impl Bound {
    fn parse(name: &str, setting: &Setting) -> Result<Self, String> {
        let text = match setting {
            Setting::String(text) => text.trim().to_owned(),
            // A float is written with the fewest digits that give it back, so 0.1 stays 0.1.
            Setting::Float(number) => format!("{number:e}"),
            other => other.to_string(),
        };
        let number = Decimal::parse(&text).map_err(|cause| format!("has {name} = {setting}, which {cause}"))?;
        let side = if name.starts_with('g') { Ordering::Greater } else { Ordering::Less };
        Ok(Self { name: name.into(), number, side, is_inclusive: name.ends_with('e') })
    }

    fn admits(&self, number: Decimal) -> bool {
        let order = number.compare(self.number);
        order == self.side || (order.is_eq() && self.is_inclusive)
    }
}

/// A value passes if it passes all the tests that are set.
#[derive(Default)]
pub struct Tests {
    accepted: Option<Texts>,
    refused: Option<Texts>,
    exists: Option<bool>,
    bounds: Vec<Bound>,
}

impl Tests {
    /// Reads a value, a list of values, or a table of tests. An error follows the condition's source in a sentence.
    pub fn parse(setting: &Setting) -> Result<Self, String> {
        if let Setting::String(text) = setting {
            refuse_comparison(text.trim())?;
        }
        let Setting::Table(table) = setting else {
            return Ok(Self { accepted: Some(Texts::parse(setting)?), ..Self::default() });
        };
        if table.is_empty() {
            return Err(format!("has no test; the tests are {KNOWN_TESTS}"));
        }

        let mut tests = Self::default();
        for (name, operand) in table {
            match name.as_str() {
                "not" => tests.refused = Some(Texts::parse(operand)?),
                "exists" => tests.exists = Some(operand.as_bool().ok_or("must have true or false for exists")?),
                "gt" | "gte" | "lt" | "lte" => tests.bounds.push(Bound::parse(name, operand)?),
                _ => return Err(format!("has the test {name:?}, which is none of {KNOWN_TESTS}")),
            }
        }
        tests.check_can_pass()?;
        Ok(tests)
    }

    fn check_can_pass(&self) -> Result<(), String> {
        for lower in self.bounds.iter().filter(|bound| bound.side.is_gt()) {
            if let Some(upper) = self
                .bounds
                .iter()
                .find(|upper| upper.side.is_lt() && !(upper.admits(lower.number) && lower.admits(upper.number)))
            {
                return Err(format!("has {} and {} with no number between them", lower.name, upper.name));
            }
        }
        if let Some(bound) = self.bounds.first()
            && self.exists == Some(false)
        {
            return Err(format!("has exists = false and {}, which no value passes together", bound.name));
        }
        Ok(())
    }

    /// A form that no respelling of the tests changes. Its digest is stored.
    pub fn digest_form(&self) -> serde_json::Value {
        if let Some(accepted) = &self.accepted {
            return json!(accepted.written);
        }
        let mut bounds: Vec<String> =
            self.bounds.iter().map(|bound| format!("{} {}", bound.name, bound.number)).collect();
        bounds.sort();
        json!([self.refused.as_ref().map(|refused| &refused.folded), self.exists, bounds])
    }

    /// Why a record that fails these tests is ignored.
    pub fn failure(&self) -> &'static str {
        if self.accepted.is_some() { "has none of its values" } else { "fails its tests" }
    }

    pub fn pass_without_value(&self) -> bool {
        self.accepted.is_none() && self.bounds.is_empty() && self.exists != Some(true)
    }

    /// For a value that exists, but that the record does not show. Such a value is too large to be an accepted text.
    pub fn pass_unseen_value(&self) -> Result<bool, Cause> {
        if self.accepted.is_some() || self.exists == Some(false) {
            return Ok(false);
        }
        if self.refused.is_some() || !self.bounds.is_empty() {
            return Err(IS_UNSEEN.into());
        }
        Ok(true)
    }

    /// An array passes if no element is refused, and some element passes the other tests. An array without elements is
    /// no value.
    #[inline]
    pub fn pass(&self, value: Value<'_>) -> Result<bool, Cause> {
        let compares = self.accepted.is_some() || self.refused.is_some() || !self.bounds.is_empty();
        let mut has_element = false;
        let mut has_match = false;
        let mut has_refused = false;
        value.for_each_element(|element| {
            has_element = true;
            if compares && element.is_object() {
                return Err(IS_OBJECT.into());
            }
            if self.refused.as_ref().is_some_and(|refused| refused.has(element)) {
                has_refused = true;
            } else {
                has_match |= self.is_match(element)?;
            }
            Ok(())
        })?;

        if !has_element {
            return Ok(self.pass_without_value());
        }
        Ok(has_match && !has_refused && self.exists != Some(false))
    }

    #[inline]
    fn is_match(&self, element: Value<'_>) -> Result<bool, Cause> {
        if let Some(accepted) = &self.accepted {
            return Ok(accepted.has(element));
        }
        if self.bounds.is_empty() {
            return Ok(true);
        }
        let number = element.decimal()?;
        Ok(self.bounds.iter().all(|bound| bound.admits(number)))
    }
}
