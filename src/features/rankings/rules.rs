//! What a record means under a declaration.

use std::sync::Arc;

use serde_json::json;
use smallvec::SmallVec;

use super::conditions::{Condition, first_unmet};
use super::fields::DeclaredFields;
use super::keyed::{check_plain_tombstone, read_id};
use super::settings::Declaration;
use crate::boards::{Action, Change, Contribution, Identity, Label, Rules, TieRule, Version, line_bytes};
use crate::decode::{Amount, Cause, Content, Fields, Id, Inspected, MAX_LINE_BYTES, RowKey, Schema, Takes, Value};
use crate::pipeline::periods::Scoring;

const TRUNCATED: &str = "the table was truncated, and its rows are still counted, since a truncation does not name \
    them; delete rows with DELETE, or count the table anew in a ranking of another name";

/// A version is counted in millionths, so that a time and its epoch seconds are the same version.
const VERSION_DECIMALS: u8 = 6;
pub(super) const MAX_VERSION_UNITS: u128 = 1 << 86;

pub struct DeclaredRules {
    pub(super) fields: DeclaredFields,
    /// With `None`, a weight that has a fraction is rejected.
    pub(super) decimals: Option<u8>,
    scoring: Scoring,
    /// The declaration has `version = "log:"`.
    follows_log: bool,
    /// The digest of the label's sources.
    label_source: Option<u32>,
}

/// Why a record counts nothing.
#[derive(Clone, Copy)]
enum Reason<'r> {
    Where(&'r Condition),
    NoDistinctValue,
    NoLines,
    DeleteWithoutId,
    Tombstone,
}

/// What becomes of a record that is not rejected. An ignored record may still change an id or a label.
struct Judgement<'r, 'a> {
    change: Option<Change<'a>>,
    ignored: Option<Reason<'r>>,
}

impl<'r, 'a> Judgement<'r, 'a> {
    #[inline]
    fn applied(change: Change<'a>) -> Self {
        Self { change: Some(change), ignored: None }
    }

    fn ignored(reason: Reason<'r>) -> Self {
        Self { change: None, ignored: Some(reason) }
    }

    fn ignored_with_change(reason: Reason<'r>, change: Change<'a>) -> Self {
        Self { change: Some(change), ignored: Some(reason) }
    }
}

/// What has been read of a record's lines.
#[derive(Default)]
struct Lines<'r, 'a> {
    counted: SmallVec<[Contribution<'a>; 1]>,
    labels: Vec<Label<'a>>,
    /// The reason for the last line that was left out.
    left_out: Option<Reason<'r>>,
}

impl DeclaredRules {
    /// `declaration` has been checked.
    pub fn new(declaration: &Declaration) -> Self {
        Self {
            fields: DeclaredFields::new(declaration),
            decimals: declaration.decimals(),
            scoring: declaration.scoring(),
            follows_log: declaration.follows_log(),
            label_source: declaration.label_digest(),
        }
    }

    pub fn schema(self: &Arc<Self>) -> Schema {
        let rules = Arc::clone(self);
        Schema {
            fields: self.fields.specs.clone(),
            takes: Takes::EveryRecord { required: self.fields.required() },
            structure: self.fields.structure(),
            inspect: Box::new(move |record| rules.inspect(record)),
        }
    }

    #[inline]
    fn judge<'a>(&self, record: Fields<'a>) -> Result<Judgement<'_, 'a>, String> {
        let content = record.content();
        match content {
            Content::Truncation => return Err(TRUNCATED.into()),
            Content::Tombstone if !record.is_change_data() => {
                if let Some(field) = self.fields.id {
                    check_plain_tombstone(record, field)?;
                }
                return Ok(Judgement::ignored(Reason::Tombstone));
            }
            Content::Tombstone if matches!(record.row_key(), RowKey::Absent) => {
                return Ok(Judgement::ignored(Reason::Tombstone));
            }
            _ => {}
        }

        if record.is_delete() || self.meets_retract_conditions(record)? {
            return self.retraction(record);
        }

        // A batch without elements has only the values outside its array, so only those can be tested.
        let testable =
            self.fields.record_conditions.iter().filter(|condition| content == Content::Event || condition.is_outer);
        if let Some(unmet) = first_unmet(testable, record)? {
            return self.exclusion(record, Reason::Where(unmet));
        }

        match content {
            Content::MissingElements => Err(record.rules.missing_elements()),
            Content::NoElements => self.exclusion(record, Reason::NoLines),
            _ => self.count(record),
        }
    }

    #[inline]
    fn meets_retract_conditions(&self, record: Fields<'_>) -> Result<bool, String> {
        let conditions = &self.fields.retract_conditions;
        // A batch without elements lacks their values. That lack must not meet a test such as `not`.
        let is_met_by_lack = |condition: &Condition| !condition.is_outer && condition.tests.pass_without_value();
        let is_testable = record.content() == Content::Event || !conditions.iter().any(is_met_by_lack);
        Ok(!conditions.is_empty() && is_testable && first_unmet(conditions, record)?.is_none())
    }

    #[inline]
    fn required_id<'a>(&self, record: Fields<'a>, field: usize) -> Result<Id<'a>, String> {
        read_id(record, field)?.ok_or_else(|| record.error(field, "is missing"))
    }

    #[inline]
    fn version(&self, record: Fields<'_>) -> Result<Option<Version>, String> {
        if self.fields.id.is_some() && (self.follows_log || record.is_change_data()) {
            return Ok(Some(Version::Log));
        }
        let Some(field) = self.fields.version else { return Ok(None) };
        let number = record.optional(field, |value| read_version(value, record))?;
        Ok(number.map(Version::Number))
    }

    fn retraction<'a>(&self, record: Fields<'a>) -> Result<Judgement<'_, 'a>, String> {
        let Some(field) = self.fields.id else { return Ok(Judgement::ignored(Reason::DeleteWithoutId)) };
        let identity = Identity::Id(self.required_id(record, field)?);
        let labels = self.labels_of_retraction(record);
        let version = self.version(record)?;
        Ok(Judgement::applied(Change { identity, version, action: Action::Retract(None), labels }))
    }

    /// A retraction needs only its id, so a condition, a line or a label that cannot be read does not reject it.
    fn labels_of_retraction<'a>(&self, record: Fields<'a>) -> Vec<Label<'a>> {
        let meets = |conditions: &[Condition], fields: Fields<'_>| matches!(first_unmet(conditions, fields), Ok(None));
        if self.fields.label.is_none() || !meets(&self.fields.record_conditions, record) {
            return Vec::new();
        }

        let Ok(lines) = record.lines() else { return Vec::new() };
        lines
            .filter(|line| meets(&self.fields.line_conditions, *line))
            .filter_map(|line| self.readable_label(line))
            .collect()
    }

    /// A record that counts nothing still replaces its id's earlier versions.
    fn exclusion<'r, 'a>(&'r self, record: Fields<'a>, reason: Reason<'r>) -> Result<Judgement<'r, 'a>, String> {
        let Some(version) = self.version(record)? else { return Ok(Judgement::ignored(reason)) };
        let Some(field) = self.fields.id else { return Ok(Judgement::ignored(reason)) };
        let id = match read_id(record, field) {
            Ok(Some(id)) => id,
            Err(error) if record.is_change_data() => return Err(error),
            // Nothing can have counted under an id that is missing or cannot be read.
            Ok(None) | Err(_) => return Ok(Judgement::ignored(reason)),
        };

        let item = if self.fields.lines.is_none() { self.item(record).ok() } else { None };
        let change = Change {
            identity: Identity::Id(id),
            version: Some(version),
            action: Action::Exclude(item),
            labels: Vec::new(),
        };
        Ok(Judgement::ignored_with_change(reason, change))
    }

    #[inline]
    fn count<'a>(&self, record: Fields<'a>) -> Result<Judgement<'_, 'a>, String> {
        let identity = match self.fields.id {
            Some(field) => Identity::Id(self.required_id(record, field)?),
            None => Identity::None,
        };
        let version = self.version(record)?;
        if let Some(field) = self.fields.version
            && version.is_none()
        {
            return Err(record.error(field, "is missing"));
        }

        let mut lines = Lines::default();
        match self.fields.lines {
            None => self.add_line(record, &mut lines)?,
            Some(field) => self.add_array_of_lines(record, field, &mut lines)?,
        }

        let Lines { counted, labels, left_out } = lines;
        if !counted.is_empty() {
            return Ok(Judgement::applied(Change { identity, version, action: Action::Count(counted), labels }));
        }

        // No line counts. Without a version the record replaces nothing, and only its labels matter.
        let identity = if version.is_some() { identity } else { Identity::None };
        let change = Change { identity, version, action: Action::Exclude(None), labels };
        Ok(Judgement::ignored_with_change(left_out.unwrap_or(Reason::NoLines), change))
    }

    #[inline]
    fn add_array_of_lines<'r, 'a>(
        &'r self,
        record: Fields<'a>,
        field: usize,
        lines: &mut Lines<'r, 'a>,
    ) -> Result<(), String> {
        let elements = record.lines().map_err(|cause| record.error(field, cause))?;
        lines.counted.reserve_exact(elements.len());
        for (index, line) in elements.enumerate() {
            self.add_line(line, lines).map_err(|why| format!("in its line {}: {why}", index + 1))?;
        }

        if self.bytes_of(&lines.counted) > MAX_LINE_BYTES {
            return Err(record.error(field, "has over 4 MiB of items and segments"));
        }
        Ok(())
    }

    #[inline]
    fn add_line<'r, 'a>(&'r self, line: Fields<'a>, lines: &mut Lines<'r, 'a>) -> Result<(), String> {
        if let Some(unmet) = first_unmet(&self.fields.line_conditions, line)? {
            lines.left_out = Some(Reason::Where(unmet));
            return Ok(());
        }

        let distinct = match self.fields.distinct {
            Some(field) => line.optional(field, Value::whole_id)?,
            None => None,
        };
        if self.fields.distinct.is_some() && distinct.is_none() {
            lines.left_out = Some(Reason::NoDistinctValue);
            if let Some(label) = self.readable_label(line) {
                lines.labels.push(label);
            }
            return Ok(());
        }

        let contribution = self.contribution(line, distinct)?;
        if let Some(text) = self.label_text(line)? {
            lines.labels.push(Label { time: contribution.time, item: contribution.item.clone(), text });
        }
        lines.counted.push(contribution);
        Ok(())
    }

    fn bytes_of(&self, lines: &[Contribution<'_>]) -> usize {
        let has_value = self.scoring.kind.counts_values();
        lines.iter().map(|line| line_bytes(line.item.as_str(), &line.segments, has_value)).sum()
    }

    fn describe(&self, reason: Reason<'_>, record: Fields<'_>) -> String {
        match reason {
            Reason::Where(unmet) => format!("where: {} {}", unmet.source, unmet.tests.failure()),
            Reason::NoDistinctValue => record.error(self.fields.distinct.unwrap_or_default(), "has no value"),
            Reason::NoLines => "it has no lines".into(),
            Reason::DeleteWithoutId => "a delete takes nothing from a ranking without id".into(),
            Reason::Tombstone => "it says nothing of any row".into(),
        }
    }

    fn inspect<'a>(&self, record: Fields<'a>) -> Result<Inspected<'a>, String> {
        let Judgement { change, ignored } = self.judge(record)?;
        match change {
            Some(change) if ignored.is_none() => Ok(self.inspect_change(change)),
            _ => {
                let ignored = ignored.map(|reason| self.describe(reason, record));
                Ok(Inspected { time: None, key: None, json: Box::new(|| "null".into()), ignored, bytes: 0 })
            }
        }
    }

    fn inspect_change<'a>(&self, change: Change<'a>) -> Inspected<'a> {
        let lines = if let Action::Count(lines) = &change.action { lines.as_slice() } else { &[] };
        let time = lines.iter().map(|line| line.time).max();
        let bytes = self.bytes_of(lines);

        let decimals = self.decimals.unwrap_or(0);
        let has_lines = self.fields.lines.is_some();
        let json = Box::new(move || preview(&change, decimals, has_lines));
        Inspected { time, key: None, ignored: None, bytes, json }
    }
}

/// The record as a dry run shows it.
fn preview(change: &Change<'_>, decimals: u8, has_lines: bool) -> String {
    let id = if let Identity::Id(id) = &change.identity { Some(id) } else { None };
    let Action::Count(lines) = &change.action else { return json!({ "id": id, "retracted": true }).to_string() };

    let mut record = match lines.first() {
        Some(line) if !has_lines => preview_line(line, decimals),
        _ => {
            let previews: Vec<serde_json::Value> = lines.iter().map(|line| preview_line(line, decimals)).collect();
            json!({ "lines": previews })
        }
    };
    record["id"] = json!(id);
    record.to_string()
}

fn preview_line(line: &Contribution<'_>, decimals: u8) -> serde_json::Value {
    let weight = Amount { units: line.weight.into(), decimals };
    let segments: Vec<&str> = line.segments.split_terminator('\0').collect();
    json!({ "item": line.item, "time": line.time, "weight": weight, "segments": segments })
}

/// A version is a number or a time.
pub(super) fn read_version(value: Value<'_>, record: Fields<'_>) -> Result<i128, Cause> {
    if let Ok(number) = value.decimal() {
        return match number.units(VERSION_DECIMALS) {
            Some(units) if units.unsigned_abs() < MAX_VERSION_UNITS => Ok(units),
            _ => Err("is too large".into()),
        };
    }
    match record.rules.times.read(&value) {
        Ok(time) => Ok(time.0.into()),
        Err(cause) => Err(format!("is no number, and {cause}").into()),
    }
}

impl Rules for DeclaredRules {
    fn tie_rule(&self) -> Option<TieRule> {
        match (self.fields.id, self.fields.lines) {
            (Some(_), Some(_)) => Some(TieRule::WholeRecord),
            (Some(_), None) => Some(TieRule::ByItem),
            (None, _) if self.fields.distinct.is_some() => Some(TieRule::OneLine),
            (None, _) => None,
        }
    }

    fn uses_places(&self, is_change_data: bool) -> bool {
        let has_version = self.fields.version.is_some() || self.follows_log || is_change_data;
        (self.fields.id.is_some() && has_version) || self.fields.label.is_some() || self.scoring.orders_by_arrival()
    }

    fn label_source(&self) -> Option<u32> {
        self.label_source
    }

    #[inline]
    fn read<'a>(&self, record: Fields<'a>) -> Result<Option<Change<'a>>, String> {
        Ok(self.judge(record)?.change)
    }
}
