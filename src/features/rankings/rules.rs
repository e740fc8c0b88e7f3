//! What a record means under a declaration.

use std::sync::Arc;

use serde_json::json;
use smallvec::SmallVec;

use super::conditions::{Condition, first_unmet};
use super::fields::DeclaredFields;
use super::keyed::{check_plain_tombstone, read_id};
use super::settings::Declaration;
use crate::boards::{Action, Change, Contribution, Identity, Label, Rules, TieRule, Version, line_bytes};
use crate::decode::Takes;
use crate::decode::{Amount, Cause, Content, Fields, Id, Inspected, MAX_LINE_BYTES, RowKey, Schema, Value};

const TRUNCATED: &str = "the table was truncated, and its rows are still counted, since a truncation does not name \
    them; delete rows with DELETE, or count the table anew in a ranking of another name";

pub struct DeclaredRules {
    pub(super) fields: DeclaredFields,
    /// `None`: a fraction is rejected.
    pub(super) decimals: Option<u8>,
    /// `version = "log:"`
    follows_log: bool,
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

/// A record that is not rejected. One that counts nothing may still change an id or a label.
struct Judgement<'r, 'a> {
    change: Option<Change<'a>>,
    ignored: Option<Reason<'r>>,
}

impl<'r> From<Reason<'r>> for Judgement<'r, '_> {
    fn from(reason: Reason<'r>) -> Self {
        Self { change: None, ignored: Some(reason) }
    }
}

/// What a record's lines come to.
#[derive(Default)]
struct Lines<'r, 'a> {
    counted: SmallVec<[Contribution<'a>; 1]>,
    labels: Vec<Label<'a>>,
    /// Why the last line that was left out was.
    left_out: Option<Reason<'r>>,
}

impl DeclaredRules {
    /// `declaration` has been checked.
    pub fn compile(declaration: &Declaration) -> (Arc<Self>, Schema) {
        let follows_log = declaration.follows_log();
        let rules = Arc::new(Self {
            fields: DeclaredFields::new(declaration, !follows_log),
            decimals: declaration.decimals.map(|decimals| decimals as u8),
            follows_log,
            label_source: declaration.label_digest(),
        });
        let inspecting = rules.clone();
        let schema = Schema {
            fields: rules.fields.specs.clone(),
            takes: Takes::EveryRecord { required: rules.fields.required() },
            structure: rules.fields.structure(),
            inspect: Box::new(move |record| inspecting.inspect(record)),
        };
        (rules, schema)
    }

    #[inline]
    fn judge<'a>(&self, record: Fields<'a>) -> Result<Judgement<'_, 'a>, String> {
        let content = record.content();
        match content {
            Content::Truncation => return Err(TRUNCATED.into()),
            Content::Tombstone if !record.is_change_data() => {
                self.fields.id.map_or(Ok(()), |id| check_plain_tombstone(record, id))?;
                return Ok(Reason::Tombstone.into());
            }
            Content::Tombstone if matches!(record.row_key(), RowKey::Absent) => return Ok(Reason::Tombstone.into()),
            _ => {}
        }
        let retract = &self.fields.retract;
        if record.is_delete() || (!retract.is_empty() && first_unmet(retract, record)?.is_none()) {
            return self.retraction(record);
        }

        // A batch without elements has only what lies beside them.
        let testable = self.fields.only.iter().filter(|condition| content == Content::Event || condition.is_outer);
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
    fn required_id<'a>(&self, record: Fields<'a>, field: usize) -> Result<Id<'a>, String> {
        read_id(record, field)?.ok_or_else(|| record.wrong(field, "is missing"))
    }

    #[inline]
    fn version(&self, record: Fields<'_>) -> Result<Option<Version>, String> {
        if self.fields.id.is_some() && (self.follows_log || record.is_change_data()) {
            return Ok(Some(Version::Log));
        }
        let Some(field) = self.fields.version else { return Ok(None) };
        Ok(record.optional(field, |value| read_version(value, record))?.map(Version::Number))
    }

    fn retraction<'a>(&self, record: Fields<'a>) -> Result<Judgement<'_, 'a>, String> {
        let Some(field) = self.fields.id else { return Ok(Reason::DeleteWithoutId.into()) };
        let identity = Identity::Id(self.required_id(record, field)?);

        // A retraction needs only its id, so nothing else that it has is a reason to reject it.
        let mut labels = Vec::new();
        let passes = |conditions: &[Condition], fields: Fields<'_>| matches!(first_unmet(conditions, fields), Ok(None));
        if self.fields.label.is_some() && passes(&self.fields.only, record) {
            let lines = record.lines().into_iter().flatten().filter(|line| passes(&self.fields.only_lines, *line));
            labels.extend(lines.filter_map(|line| self.readable_label(line)));
        }
        let change = Change { identity, version: self.version(record)?, action: Action::Retract(None), labels };
        Ok(Judgement { change: Some(change), ignored: None })
    }

    /// A record that counts nothing still replaces its id's earlier versions.
    fn exclusion<'r, 'a>(&'r self, record: Fields<'a>, reason: Reason<'r>) -> Result<Judgement<'r, 'a>, String> {
        let (Some(field), Some(version)) = (self.fields.id, self.version(record)?) else { return Ok(reason.into()) };
        let id = match read_id(record, field) {
            Ok(Some(id)) => id,
            Err(why) if record.is_change_data() => return Err(why),
            // Nothing can have counted under such an id.
            Ok(None) | Err(_) => return Ok(reason.into()),
        };
        let item = if self.fields.lines.is_none() { self.item(record).ok() } else { None };
        let change = Change {
            identity: Identity::Id(id),
            version: Some(version),
            action: Action::Exclude(item),
            labels: Vec::new(),
        };
        Ok(Judgement { change: Some(change), ignored: Some(reason) })
    }

    #[inline]
    fn count<'a>(&self, record: Fields<'a>) -> Result<Judgement<'_, 'a>, String> {
        let id = self.fields.id.map(|field| self.required_id(record, field)).transpose()?;
        let version = self.version(record)?;
        if let (Some(field), None) = (self.fields.version, version) {
            return Err(record.wrong(field, "is missing"));
        }

        let mut lines = Lines::default();
        match self.fields.lines {
            None => self.add_line(record, &mut lines)?,
            Some(field) => {
                let elements = record.lines().map_err(|cause| record.wrong(field, cause))?;
                lines.counted.reserve_exact(elements.len());
                for (index, line) in elements.enumerate() {
                    self.add_line(line, &mut lines).map_err(|why| format!("in its line {}: {why}", index + 1))?;
                }
                if bytes_of(&lines.counted) > MAX_LINE_BYTES {
                    return Err(record.wrong(field, "has over 4 MiB of items and segments"));
                }
            }
        }

        let Lines { counted, labels, left_out } = lines;
        if !counted.is_empty() {
            let identity = id.map_or(Identity::None, Identity::Id);
            return Ok(Judgement {
                change: Some(Change { identity, version, action: Action::Count(counted), labels }),
                ignored: None,
            });
        }
        let identity = id.filter(|_| version.is_some()).map_or(Identity::None, Identity::Id);
        let change = Change { identity, version, action: Action::Exclude(None), labels };
        Ok(Judgement { change: Some(change), ignored: left_out.or(Some(Reason::NoLines)) })
    }

    #[inline]
    fn add_line<'r, 'a>(&'r self, line: Fields<'a>, lines: &mut Lines<'r, 'a>) -> Result<(), String> {
        if let Some(unmet) = first_unmet(&self.fields.only_lines, line)? {
            lines.left_out = Some(Reason::Where(unmet));
            return Ok(());
        }
        let distinct = self.fields.distinct.map(|field| line.optional(field, Value::whole_id)).transpose()?;
        if matches!(distinct, Some(None)) {
            lines.left_out = Some(Reason::NoDistinctValue);
            lines.labels.extend(self.readable_label(line));
            return Ok(());
        }

        let counted = self.contribution(line, distinct.flatten())?;
        if let Some(text) = self.label_text(line)? {
            lines.labels.push(Label { time: counted.time, item: counted.item.clone(), text });
        }
        lines.counted.push(counted);
        Ok(())
    }

    fn in_words(&self, reason: Reason<'_>, record: Fields<'_>) -> String {
        match reason {
            Reason::Where(unmet) => format!("where: {} has none of its values", unmet.source),
            Reason::NoDistinctValue => record.wrong(self.fields.distinct.unwrap_or_default(), "has no value"),
            Reason::NoLines => "it has no lines".into(),
            Reason::DeleteWithoutId => "a delete takes nothing from a ranking without id".into(),
            Reason::Tombstone => "it says nothing of any row".into(),
        }
    }

    fn inspect<'a>(&self, record: Fields<'a>) -> Result<Inspected<'a>, String> {
        let judgement = self.judge(record)?;
        let (Some(change), None) = (judgement.change, judgement.ignored) else {
            let ignored = judgement.ignored.map(|reason| self.in_words(reason, record));
            return Ok(Inspected { time: None, key: None, json: Box::new(|| "null".into()), ignored, bytes: 0 });
        };
        let lines = if let Action::Count(lines) = &change.action { lines.as_slice() } else { &[] };
        let time = lines.iter().map(|line| line.time).max();
        let bytes = bytes_of(lines);
        let decimals = self.decimals.unwrap_or(0);
        let has_lines = self.fields.lines.is_some();
        Ok(Inspected {
            time,
            key: None,
            ignored: None,
            bytes,
            json: Box::new(move || preview(&change, decimals, has_lines)),
        })
    }
}

fn bytes_of(lines: &[Contribution<'_>]) -> usize {
    lines.iter().map(|line| line_bytes(line.item.as_str(), &line.segments)).sum()
}

/// The record as a dry run shows it.
fn preview(change: &Change<'_>, decimals: u8, has_lines: bool) -> String {
    let id = if let Identity::Id(id) = &change.identity { Some(id) } else { None };
    let Action::Count(lines) = &change.action else { return json!({ "id": id, "retracted": true }).to_string() };
    let shown = |Contribution { time, item, weight, segments, .. }: &Contribution<'_>| {
        let weight = Amount { units: (*weight).into(), decimals };
        json!({ "item": item, "time": time, "weight": weight, "segments": Vec::from_iter(segments.split_terminator('\0')) })
    };
    let mut record = match lines.first() {
        Some(line) if !has_lines => shown(line),
        _ => json!({ "lines": Vec::from_iter(lines.iter().map(shown)) }),
    };
    record["id"] = json!(id);
    record.to_string()
}

/// In millionths, so that a time and its epoch seconds are the same version.
fn read_version(value: Value<'_>, record: Fields<'_>) -> Result<i128, Cause> {
    match value.exact() {
        Ok(number) => number.units(6).filter(|units| units.unsigned_abs() < 1 << 86).ok_or("is too large".into()),
        Err(_) => record
            .rules
            .times
            .read(&value)
            .map(|time| time.0.into())
            .map_err(|cause| format!("is no number, and {cause}").into()),
    }
}

impl Rules for DeclaredRules {
    fn tie_rule(&self) -> Option<TieRule> {
        match (self.fields.id, self.fields.lines) {
            (Some(_), Some(_)) => Some(TieRule::WholeRecord),
            (Some(_), None) => Some(TieRule::ByItem),
            (None, _) => self.fields.distinct.map(|_| TieRule::OneLine),
        }
    }

    fn uses_places(&self, is_change_data: bool) -> bool {
        let has_version = self.fields.version.is_some() || self.follows_log || is_change_data;
        (self.fields.id.is_some() && has_version) || self.fields.label.is_some()
    }

    fn label_source(&self) -> Option<u32> {
        self.label_source
    }

    #[inline]
    fn read<'a>(&self, record: Fields<'a>) -> Result<Option<Change<'a>>, String> {
        Ok(self.judge(record)?.change)
    }
}
