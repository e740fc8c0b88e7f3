//! Reads one line: an element of a record's `lines`, or else the record itself.

use std::collections::BTreeSet;

use super::fields::SegmentField;
use super::rules::DeclaredRules;
use crate::boards::{Contribution, Label};
use crate::decode::{Cause, Decimal, Fields, Id, Value};

/// A line's weight stays below this limit. Nine lines of that weight still fit in a score.
const MAX_UNITS: u128 = 10u128.pow(15);
const TOO_LARGE: &str = "is too large: a line must stay below 10^15 units of the last decimal";
const HAS_FRACTION: &str = "has a fraction; set `decimals` to the number of decimals to keep, such as 2 for cents";

pub(super) const MAX_LABEL_BYTES: usize = 2048;
const MAX_SEGMENT_VALUE_BYTES: usize = 256;
const MAX_SEGMENT_VALUES: usize = 100;
const MAX_SEGMENT_BYTES_PER_LINE: usize = 32 << 10;

impl DeclaredRules {
    #[inline]
    pub(super) fn item<'a>(&self, line: Fields<'a>) -> Result<Id<'a>, String> {
        line.required(self.fields.item, Value::whole_id)
    }

    #[inline]
    pub(super) fn contribution<'a>(
        &self,
        line: Fields<'a>,
        distinct: Option<Id<'a>>,
    ) -> Result<Contribution<'a>, String> {
        Ok(Contribution {
            item: self.item(line)?,
            time: line.event_time(&self.fields.time)?,
            weight: self.weight(line)?,
            segments: self.segments(line)?,
            distinct,
        })
    }

    /// (weight − minus) × multiplier, in units of the last decimal. Without a weight or a multiplier, a line weighs 1.
    #[inline]
    fn weight(&self, line: Fields<'_>) -> Result<i64, String> {
        let decimals = self.decimals.unwrap_or(0);
        let Some(first_factor) = self.fields.factors.first().copied() else { return Ok(10i64.pow(decimals.into())) };
        let too_large = || line.error(first_factor, TOO_LARGE);

        let mut product = Decimal::ONE;
        let mut field_with_fraction = None;
        for field in &self.fields.factors {
            let mut factor = line.required(*field, Value::decimal)?;
            let mut blamed_field = *field;
            if let Some(minus) = self.fields.minus
                && *field == first_factor
                && let Some(subtracted) = line.optional(minus, Value::decimal)?
            {
                if factor.is_whole() {
                    blamed_field = minus;
                }
                factor = factor.minus(subtracted).ok_or_else(|| line.error(minus, TOO_LARGE))?;
            }

            product = product.times(factor).ok_or_else(too_large)?;
            if self.decimals.is_none() && !factor.is_whole() {
                field_with_fraction = Some(blamed_field);
            }
        }
        if let Some(field) = field_with_fraction
            && !product.is_whole()
        {
            return Err(line.error(field, HAS_FRACTION));
        }

        match product.units(decimals) {
            Some(units) if units.unsigned_abs() < MAX_UNITS => Ok(units as i64),
            _ => Err(too_large()),
        }
    }

    /// The line's segments, each as `field:value` with a NUL after it.
    #[inline]
    fn segments(&self, line: Fields<'_>) -> Result<String, String> {
        let mut segments = String::new();
        for SegmentField { name, field } in &self.fields.segments {
            let Some(value) = line.optional(*field, Ok)? else { continue };
            if !value.may_be_array() {
                let text = value.category(MAX_SEGMENT_VALUE_BYTES).map_err(|cause| line.error(*field, cause))?;
                push_segment(&mut segments, name, text);
                continue;
            }

            let texts = distinct_elements(value).map_err(|cause| line.error(*field, cause))?;
            for text in &texts {
                push_segment(&mut segments, name, text);
            }
            if segments.len() > MAX_SEGMENT_BYTES_PER_LINE {
                return Err(line.error(*field, "takes a line's segments past 32 KiB"));
            }
        }
        Ok(segments)
    }

    /// On change data a row is a whole state, so a row without a label has an empty label.
    #[inline]
    pub(super) fn label_text<'a>(&self, line: Fields<'a>) -> Result<Option<&'a str>, String> {
        let Some(field) = self.fields.label else { return Ok(None) };
        if let Some(text) = line.optional(field, |value| value.word(MAX_LABEL_BYTES))? {
            return Ok(Some(text));
        }

        let is_cleared = line.is_change_data() && !line.is_delete() && !line.is_unchanged(field);
        Ok(if is_cleared { Some("") } else { None })
    }

    /// The label of a line that counts nothing. Such a line is not rejected for a label that cannot be read.
    pub(super) fn readable_label<'a>(&self, line: Fields<'a>) -> Option<Label<'a>> {
        let Ok(Some(text)) = self.label_text(line) else { return None };
        let time = line.event_time(&self.fields.time).ok()?;
        let item = self.item(line).ok()?;
        Some(Label { time, item, text })
    }
}

#[inline]
fn push_segment(segments: &mut String, name: &str, value: &str) {
    segments.reserve(name.len() + value.len() + 2);
    segments.extend([name, ":", value, "\0"]);
}

fn distinct_elements(array: Value<'_>) -> Result<BTreeSet<String>, Cause> {
    let mut texts = BTreeSet::new();
    array.for_each_element(|element| {
        texts.insert(element.category(MAX_SEGMENT_VALUE_BYTES)?.to_owned());
        if texts.len() > MAX_SEGMENT_VALUES {
            return Err("has more than 100 values".into());
        }
        Ok(())
    })?;
    Ok(texts)
}
