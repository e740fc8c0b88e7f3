//! Decimal text, read without passing through floating point.

use std::borrow::Cow;

/// A number times a power of ten, cut at the decimal point.
pub struct Scaled {
    pub negative: bool,
    pub whole: u64,
    /// The part cut off is a half or more.
    pub rounds_up: bool,
    /// Nothing was cut off.
    pub exact: bool,
}

/// `text × 10^power`; `None` if `text` is no number. `whole` saturates.
pub fn scale(text: &str, power: i32) -> Option<Scaled> {
    let negative = text.starts_with('-');
    let text = text.strip_prefix(['-', '+']).unwrap_or(text);
    let digits_end = |text: &str| text.bytes().position(|b| !b.is_ascii_digit()).unwrap_or(text.len());
    let (integer, rest) = text.split_at(digits_end(text));
    let (fraction, rest) = rest.strip_prefix('.').map_or(("", rest), |rest| rest.split_at(digits_end(rest)));
    let exponent: i16 = if rest.is_empty() { 0 } else { rest.strip_prefix(['e', 'E'])?.parse().ok()? };
    if integer.is_empty() && fraction.is_empty() {
        return None;
    }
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
    text.as_bytes().contains(&b'+')
        && text.split_once('+').is_some_and(|(mantissa, exponent)| {
            let digits = |text: &str| text.bytes().all(|b| b.is_ascii_digit() || b == b'.' || b == b',');
            mantissa.strip_suffix(['E', 'e']).is_some_and(|m| !m.is_empty() && digits(m)) && digits(exponent)
        })
}
