//! Reads one line: an element of a record's `lines`, or else the record itself.

use std::collections::BTreeSet;

use super::rules::DeclaredRules;
use crate::boards::{Contribution, Label};
use crate::decode::{Decimal, Fields, Id, Value};

/// Nine such lines still fit in a score.
const MAX_UNITS: u128 = 10u128.pow(15);
const TOO_LARGE: &str = "is too large: a line must stay below 10^15 units of the last decimal";
const HAS_FRACTION: &str = "has a fraction; set `decimals` to the number of decimals to keep, such as 2 for cents";

const MAX_LABEL_BYTES: usize = 2048;
const MAX_SEGMENT_BYTES: usize = 256;
const MAX_SEGMENT_VALUES: usize = 100;
const MAX_SEGMENTS_BYTES: usize = 32 << 10;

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

    /// In units of the last decimal.
    #[inline]
    fn weight(&self, line: Fields<'_>) -> Result<i64, String> {
        let decimals = self.decimals.unwrap_or(0);
        let Some(first_factor) = self.fields.factors.first().copied() else { return Ok(10i64.pow(decimals.into())) };
        let too_large = || line.wrong(first_factor, TOO_LARGE);

        let mut product = Decimal::ONE;
        let mut fractional = None;
        for field in &self.fields.factors {
            let factor = line.required(*field, Value::exact)?;
            product = product.times(factor).ok_or_else(too_large)?;
            if self.decimals.is_none() && !factor.is_whole() {
                fractional = Some(*field);
            }
        }
        if let Some(field) = fractional.filter(|_| !product.is_whole()) {
            return Err(line.wrong(field, HAS_FRACTION));
        }
        let units = product.units(decimals).filter(|units| units.unsigned_abs() < MAX_UNITS).ok_or_else(too_large)?;
        Ok(units as i64)
    }

    #[inline]
    fn segments(&self, line: Fields<'_>) -> Result<String, String> {
        let mut segments = String::new();
        for (name, field) in &self.fields.segments {
            let Some(value) = line.optional(*field, Ok)? else { continue };
            if !value.may_be_array() {
                let text = value.category(MAX_SEGMENT_BYTES).map_err(|cause| line.wrong(*field, cause))?;
                segments.reserve(name.len() + text.len() + 2);
                segments.extend([name, ":", text, "\0"]);
                continue;
            }

            let mut texts = BTreeSet::new();
            let read = value.for_each_element(|element| {
                texts.insert(element.category(MAX_SEGMENT_BYTES)?.to_owned());
                if texts.len() > MAX_SEGMENT_VALUES { Err("has more than 100 values".into()) } else { Ok(()) }
            });
            read.map_err(|cause| line.wrong(*field, cause))?;
            texts.iter().for_each(|text| segments.extend([name, ":", text, "\0"]));
            if segments.len() > MAX_SEGMENTS_BYTES {
                return Err(line.wrong(*field, "takes a line's segments past 32 KiB"));
            }
        }
        Ok(segments)
    }

    /// On change data a row is a whole state, so a row without a label has the empty one.
    #[inline]
    pub(super) fn label_text<'a>(&self, line: Fields<'a>) -> Result<Option<&'a str>, String> {
        let Some(field) = self.fields.label else { return Ok(None) };
        let text = line.optional(field, |value| value.word(MAX_LABEL_BYTES))?;
        let is_cleared = || line.is_change_data() && !line.is_delete() && !line.is_unchanged(field);
        Ok(text.or_else(|| is_cleared().then_some("")))
    }

    /// For a line that counts nothing, and so is not rejected for a label that cannot be read.
    pub(super) fn readable_label<'a>(&self, line: Fields<'a>) -> Option<Label<'a>> {
        let text = self.label_text(line).ok()??;
        Some(Label { time: line.event_time(&self.fields.time).ok()?, item: self.item(line).ok()?, text })
    }
}
