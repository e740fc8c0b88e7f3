//! One field as it was written, and its readings as an id, a text or a number.

use std::borrow::Cow;

use super::number::{Decimal, Scaled, is_grouped, is_spreadsheet_rounded, lacks_whole_digits, scale, without_commas};
use serde::Serialize;

pub type Cause = Cow<'static, str>;

/// The cause with which a reading says that this is a spelling of "no value", so that the next source is tried.
pub const NO_VALUE: Cause = Cow::Borrowed("has no value");

/// Debezium writes this for a large column that an update did not change.
pub(in crate::decode) const UNAVAILABLE: &str = "__debezium_unavailable_value";

pub const ROUNDED: &str = "was rounded into scientific notation, as spreadsheets do, so digits are lost; \
    export the column as text";

/// Trimmed, 1 to 512 bytes, with no control character.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Id<'a>(Cow<'a, str>);

impl<'a> Id<'a> {
    pub fn new(text: impl Into<Cow<'a, str>>) -> Result<Self, &'static str> {
        let text = trimmed(text.into());
        match text.len() {
            0 => Err("is empty"),
            513.. => Err("is longer than 512 bytes"),
            // Plain ASCII is the common case, and is told without decoding characters.
            _ if is_printable_ascii(&text) => Ok(Self(text)),
            _ if text.chars().any(char::is_control) => Err("holds a control character"),
            _ => Ok(Self(text)),
        }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn into_string(self) -> String {
        self.0.into_owned()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(in crate::decode) enum Shape {
    Text,
    Number,
    /// From a table, where text and numbers look alike.
    Cell,
    Boolean,
    List,
    Object,
    /// Its text says why.
    Unreadable,
}

#[derive(Clone, Copy)]
pub struct Value<'a> {
    pub(in crate::decode) shape: Shape,
    pub(in crate::decode) text: &'a str,
}

impl<'a> Value<'a> {
    /// Blank text is absent, and so is Debezium's placeholder.
    #[inline(always)]
    pub(in crate::decode) fn new(shape: Shape, text: &'a str) -> Option<Self> {
        let blank = text.as_bytes().first().is_none_or(|first| !first.is_ascii_graphic() && text.trim().is_empty());
        (!blank && text != UNAVAILABLE).then_some(Self { shape, text })
    }

    pub fn cell(text: &'a str) -> Option<Self> {
        Self::new(Shape::Cell, text)
    }

    /// As it was written, without quotes or space around it.
    pub fn as_written(self) -> &'a str {
        self.text.trim()
    }

    fn is_scalar(self) -> bool {
        matches!(self.shape, Shape::Text | Shape::Number | Shape::Cell)
    }

    pub fn id(self) -> Result<Id<'a>, Cause> {
        let plain = self.text.bytes().all(|b| b.is_ascii_digit());
        let text: Cow<'a, str> = match self.shape {
            _ if !self.is_scalar() => return Err("must be text or an integer".into()),
            _ if plain => self.text.into(),
            Shape::Number if self.text.contains(['e', 'E']) => match scale(self.text, 0) {
                // Past 2^53 a double, which is what writes exponents, has lost digits.
                Some(number) if number.whole >= 1 << 53 => return Err(ROUNDED.into()),
                number => signed(number).ok_or("must be text or an integer")?.to_string().into(),
            },
            Shape::Number => without_zero_fraction(self.text).ok_or("must be text or an integer")?.into(),
            _ if is_spreadsheet_rounded(self.text.trim()) => return Err(ROUNDED.into()),
            Shape::Cell if is_grouped(self.text, '.') || is_grouped(self.text, ',') => {
                return Err("is ambiguous: it looks like a number with its thousands marked; export it as text".into());
            }
            Shape::Cell => without_zero_fraction(self.text).unwrap_or(self.text).into(),
            _ => self.text.into(),
        };
        Ok(Id::new(text)?)
    }

    /// An id in which text is read as a cell is, so that `42.0` is `42` wherever it is written.
    #[inline]
    pub fn whole_id(self) -> Result<Id<'a>, Cause> {
        if !self.text.trim_end().ends_with('0') || self.shape != Shape::Text {
            return self.id();
        }
        let integer = without_zero_fraction(self.as_written());
        Self { text: integer.unwrap_or(self.text), ..self }.id()
    }

    pub fn is_object(self) -> bool {
        self.shape == Shape::Object
    }

    /// Text may hold an array too, as in a table's cell or a database's column.
    #[inline]
    pub fn may_be_array(self) -> bool {
        self.text.trim_ascii_start().starts_with('[')
    }

    #[inline(always)]
    pub fn text(self, max_bytes: usize) -> Result<&'a str, Cause> {
        match self.text {
            _ if !self.is_scalar() => Err("must be text".into()),
            text if text.len() > max_bytes => Err(format!("is longer than {max_bytes} bytes").into()),
            // PostgreSQL would refuse the whole batch.
            text if text.as_bytes().contains(&0) => Err("holds a NUL character".into()),
            text => Ok(text),
        }
    }

    /// Text without space around it.
    #[inline(always)]
    pub fn word(self, max_bytes: usize) -> Result<&'a str, Cause> {
        self.text(max_bytes).map(str::trim)
    }

    /// A word, or `true` or `false`.
    pub fn category(self, max_bytes: usize) -> Result<&'a str, Cause> {
        if self.shape == Shape::Boolean { Ok(self.text) } else { self.word(max_bytes) }
    }

    /// Text that holds a JSON array or object is that, as in a table's cell or a database's column.
    pub fn json(self) -> serde_json::Value {
        let is_compound = self.as_written().starts_with(['[', '{']);
        is_compound.then(|| serde_json::from_str(self.text).ok()).flatten().unwrap_or_else(|| self.text.into())
    }

    /// As JSON, spreadsheets and databases write it.
    pub fn boolean(self) -> Result<bool, Cause> {
        let is_any = |spellings: [&str; 3]| spellings.iter().any(|one| one.eq_ignore_ascii_case(self.as_written()));
        let is_true = is_any(["true", "t", "1"]);
        (is_true || is_any(["false", "f", "0"])).then_some(is_true).ok_or("must be true or false".into())
    }

    /// What stands in the place of a number or a time that there is not.
    pub(in crate::decode) fn is_no_number(self) -> bool {
        !self.text.starts_with(|c: char| c.is_ascii_digit())
            && ["-", "N/A", "#N/A"].iter().any(|spelling| spelling.eq_ignore_ascii_case(self.text.trim()))
    }

    fn decimal(self) -> Result<Cow<'a, str>, Cause> {
        match self.shape {
            Shape::Number => Ok(self.text.into()),
            _ if self.is_no_number() => Err(NO_VALUE),
            Shape::Text | Shape::Cell => Ok(without_commas(self.text.trim())?),
            _ => Err("is not a number".into()),
        }
    }

    pub fn exact(self) -> Result<Decimal, Cause> {
        if self.shape != Shape::Number
            && is_spreadsheet_rounded(self.text.trim())
            && lacks_whole_digits(self.text.trim())
        {
            return Err(ROUNDED.into());
        }
        Ok(Decimal::parse(&self.decimal()?)?)
    }

    pub fn integer(self) -> Result<i64, Cause> {
        Ok(signed(scale(&self.decimal()?, 0)).ok_or("is not a whole number")?)
    }

    pub fn amount(self) -> Result<serde_json::Number, Cause> {
        let text = self.decimal()?;
        let number = scale(&text, 0).ok_or("is not a number")?;
        let fraction = || serde_json::Number::from_f64(text.parse().ok()?);
        Ok(signed(Some(number)).map(Into::into).or_else(fraction).ok_or("is too large")?)
    }
}

fn signed(number: Option<Scaled>) -> Option<i64> {
    let number = number.filter(|number| number.exact)?;
    i64::try_from(number.whole).ok().map(|whole| if number.negative { -whole } else { whole })
}

/// `42` of `42` and of `42.0`.
pub fn without_zero_fraction(text: &str) -> Option<&str> {
    let (integer, fraction) = text.split_once('.').unwrap_or((text, "0"));
    let digits = integer.strip_prefix('-').unwrap_or(integer);
    let is_integer = !digits.is_empty() && digits.bytes().all(|b| b.is_ascii_digit());
    (is_integer && !fraction.is_empty() && fraction.bytes().all(|b| b == b'0')).then_some(integer)
}

/// Looks at every byte, since a loop without an early exit is vectorised.
#[inline]
fn is_printable_ascii(text: &str) -> bool {
    text.bytes().fold(true, |is_printable, byte| is_printable & (b' '..=b'~').contains(&byte))
}

#[inline(always)]
fn trimmed(text: Cow<'_, str>) -> Cow<'_, str> {
    match text {
        Cow::Borrowed(text) => text.trim().into(),
        Cow::Owned(text) if text.trim().len() == text.len() => text.into(),
        Cow::Owned(text) => text.trim().to_owned().into(),
    }
}
