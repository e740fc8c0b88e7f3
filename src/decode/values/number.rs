//! Decimal text, read without passing through floating point.

use std::borrow::Cow;
use std::fmt::{self, Display, Formatter};

use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

/// A number times a power of ten, cut at the decimal point.
pub struct Scaled {
    pub negative: bool,
    pub whole: u64,
    /// The part cut off is a half or more.
    pub rounds_up: bool,
    /// Nothing was cut off.
    pub exact: bool,
}

/// A number's sign, its digits before and after the point, and its exponent.
fn split(text: &str) -> Option<(bool, &str, &str, i16)> {
    let negative = text.starts_with('-');
    let text = text.strip_prefix(['-', '+']).unwrap_or(text);
    let digits_end = |text: &str| text.bytes().position(|b| !b.is_ascii_digit()).unwrap_or(text.len());
    let (integer, rest) = text.split_at(digits_end(text));
    let (fraction, rest) = rest.strip_prefix('.').map_or(("", rest), |rest| rest.split_at(digits_end(rest)));
    let exponent: i16 = if rest.is_empty() { 0 } else { rest.strip_prefix(['e', 'E'])?.parse().ok()? };
    (!integer.is_empty() || !fraction.is_empty()).then_some((negative, integer, fraction, exponent))
}

/// `digits × 10^exponent`, of up to 38 digits.
#[derive(Clone, Copy)]
pub struct Decimal {
    digits: i128,
    exponent: i32,
}

impl Decimal {
    pub const ONE: Self = Self { digits: 1, exponent: 0 };

    pub(in crate::decode) fn parse(text: &str) -> Result<Self, &'static str> {
        let (negative, integer, fraction, exponent) = split(text).ok_or("is not a number")?;
        let fraction = fraction.trim_end_matches('0');
        let push = |digits: i128, digit: u8| digits.checked_mul(10)?.checked_add((digit - b'0').into());
        let digits = integer.bytes().chain(fraction.bytes()).try_fold(0, push).ok_or("has more than 38 digits")?;
        Ok(Self {
            digits: if negative { -digits } else { digits },
            exponent: i32::from(exponent) - fraction.len() as i32,
        })
    }

    /// `None`: the product has too many digits.
    pub fn times(self, other: Self) -> Option<Self> {
        Some(Self { digits: self.digits.checked_mul(other.digits)?, exponent: self.exponent + other.exponent })
    }

    pub fn is_whole(self) -> bool {
        let divisor = 10i128.checked_pow(self.exponent.min(0).unsigned_abs());
        self.digits == 0 || divisor.is_some_and(|divisor| divisor == 1 || self.digits % divisor == 0)
    }

    /// In units of the last of so many decimals, rounded half away from zero. `None`: too large.
    pub fn units(self, decimals: u8) -> Option<i128> {
        let shift = self.exponent + i32::from(decimals);
        match 10i128.checked_pow(shift.unsigned_abs()) {
            _ if self.digits == 0 => Some(0),
            Some(factor) if shift >= 0 => self.digits.checked_mul(factor),
            Some(divisor) => Some(self.digits / divisor + self.digits % divisor / (divisor / 2)),
            None => (shift < 0).then_some(0),
        }
    }
}

/// An exact figure: so many units of the last decimal. It is written without trailing zeros, also as JSON.
#[derive(Clone, Copy)]
pub struct Amount {
    pub units: i128,
    pub decimals: u8,
}

impl Amount {
    pub fn whole(count: impl Into<i128>) -> Self {
        Self { units: count.into(), decimals: 0 }
    }

    pub fn is_less_than(self, other: Self) -> bool {
        let widened = |a: Self, b: Self| a.units.saturating_mul(10i128.saturating_pow(b.decimals.into()));
        widened(self, other) < widened(other, self)
    }
}

impl Display for Amount {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        let decimals = usize::from(self.decimals);
        let digits = format!("{:01$}", self.units.unsigned_abs(), decimals + 1);
        let (integer, fraction) = digits.split_at(digits.len() - decimals);
        let sign = if self.units < 0 { "-" } else { "" };
        let fraction = fraction.trim_end_matches('0');
        write!(formatter, "{sign}{integer}{}{fraction}", if fraction.is_empty() { "" } else { "." })
    }
}

impl Serialize for Amount {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        RawValue::from_string(self.to_string()).map_err(serde::ser::Error::custom)?.serialize(serializer)
    }
}

/// `text × 10^power`; `None` if `text` is no number. `whole` saturates.
pub fn scale(text: &str, power: i32) -> Option<Scaled> {
    let (negative, integer, fraction, exponent) = split(text)?;
    let mut kept = integer.len() as i64 + i64::from(exponent) + i64::from(power);
    let mut scaled = Scaled { negative, whole: 0, rounds_up: false, exact: true };
    for digit in integer.bytes().chain(fraction.bytes()).map(|b| u64::from(b - b'0')) {
        if kept > 0 {
            scaled.whole = scaled.whole.saturating_mul(10).saturating_add(digit);
        } else {
            scaled.rounds_up |= kept == 0 && digit >= 5;
            scaled.exact &= digit == 0;
        }
        kept -= 1;
    }
    scaled.whole = scaled.whole.saturating_mul(10u64.saturating_pow(kept.clamp(0, 20) as u32));
    Some(scaled)
}

/// Takes thousands separators out and turns a decimal comma into a point, where only one reading is
/// possible.
pub fn without_commas(text: &str) -> Result<Cow<'_, str>, &'static str> {
    let Some((before, after)) = text.rsplit_once(',') else {
        return Ok(text.into());
    };
    let grouped = |integer: &str, separator: char| is_grouped(integer.trim_start_matches('-'), separator);
    if after.contains('.') || before.contains(',') {
        let integer = text.split('.').next().unwrap_or_default();
        return grouped(integer, ',').then(|| text.replace(',', "").into()).ok_or("is not a number");
    }
    match (before.contains('.'), grouped(text, ',')) {
        (true, _) if !grouped(before, '.') => Err("is not a number"),
        (false, true) => Err("is ambiguous: its comma may mark thousands or decimals; write it without a comma"),
        _ => Ok(format!("{}.{after}", before.replace('.', "")).into()),
    }
}

/// Whether `text` could be a whole number with its thousands marked by `separator`.
pub fn is_grouped(text: &str, separator: char) -> bool {
    let digits = |group: &str| group.bytes().all(|b| b.is_ascii_digit());
    text.split_once(separator).is_some_and(|(first, rest)| {
        (1..=3).contains(&first.len())
            && digits(first)
            && !first.starts_with('0')
            && rest.split(separator).all(|group| group.len() == 3 && digits(group))
    })
}

/// `1.23E+17` is what a spreadsheet leaves of a long number.
pub fn is_spreadsheet_rounded(text: &str) -> bool {
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.' || c == ',';
    let before_exponent = text.trim_end_matches(is_numeric).strip_suffix('+');
    let mantissa = before_exponent.and_then(|rest| rest.strip_suffix(['E', 'e']));
    mantissa.is_some_and(|mantissa| !mantissa.is_empty() && mantissa.chars().all(is_numeric))
}

/// `1.23E+05` does, and `1.2345E+03` does not.
pub fn lacks_whole_digits(text: &str) -> bool {
    split(text).is_none_or(|(_, _, fraction, exponent)| (fraction.len() as i64) < exponent.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_product_is_exact_and_rounds_half_away_from_zero() {
        for (weight, multiplier, decimals, expected) in [
            ("1.005", "1", 2, Some("1.01")),
            ("-3", "0.835", 2, Some("-2.51")),
            ("0.0049999", "1", 2, Some("0")),
            ("1e2", "12.50", 2, Some("1250")),
            ("0.30000000000000004", "0.30000000000000004", 9, Some("0.09")),
            ("1e-300", "1", 0, Some("0")),
            ("1e300", "1", 0, None),
        ] {
            let product = Decimal::parse(weight).unwrap().times(Decimal::parse(multiplier).unwrap()).unwrap();
            assert_eq!(
                product.units(decimals).map(|units| Amount { units, decimals }.to_string()).as_deref(),
                expected
            );
        }
    }
}
