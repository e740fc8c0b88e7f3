//! What a record means under a declaration.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::json;

use super::settings::{Conditions, Declaration, accepted};
use crate::boards::{Change, Contribution, Identity, Label, MAX_SCORE, Rules, State};
use crate::calendar::Moment;
use crate::decode::{Amount, Cause, Decimal, FieldSpec, Fields, Inspected, Role, Schema, Value};

const TOO_LARGE: &str = "is too large to add exactly: it must stay below 2^53 units of the last decimal";

struct Condition {
    field: usize,
    source: String,
    accepted: BTreeSet<String>,
}

impl Condition {
    fn holds(&self, record: Fields<'_>) -> bool {
        let value = record.optional(self.field, |value| Ok(value.as_written())).ok().flatten();
        value.is_some_and(|value| self.accepted.contains(value))
    }
}

/// Each number is a field of the schema.
pub struct DeclaredRules {
    item: usize,
    /// The first of these that has a value.
    time: Vec<usize>,
    label: Option<usize>,
    id: Option<usize>,
    version: Option<usize>,
    distinct: Option<usize>,
    factors: Vec<usize>,
    decimals: u8,
    segments: Vec<(String, usize)>,
    only: Vec<Condition>,
    retract: Vec<Condition>,
}

/// Why a record is ignored.
enum Passed<'a> {
    Where(&'a Condition),
    NoDistinctValue,
    DeleteWithoutId,
}

impl DeclaredRules {
    /// `declaration` has been checked.
    pub fn compile(declaration: &Declaration) -> (Arc<Self>, Schema) {
        let mut fields: Vec<FieldSpec> = Vec::new();
        let mut add = |name: String, sources: &[String], role: Role| {
            fields.push(FieldSpec { name, sources: Some(sources.into()), role });
            fields.len() - 1
        };
        let [item, time, label, id, version, distinct, weight, multiplier] =
            declaration.sources().map(|(key, sources)| {
                let (sources, is_number) = (sources.as_ref()?.as_slice(), matches!(key, "weight" | "multiplier"));
                Some(add(
                    format!("{key} ({})", sources.join(", ")),
                    sources,
                    if is_number { Role::Number } else { Role::Plain },
                ))
            });
        let time = time.map(|time| vec![time]).unwrap_or_else(|| {
            ["occurredAt", "timestamp:"].map(|source| add(source.into(), &[source.into()], Role::Implied)).into()
        });
        let mut segment = |(name, sources): (&String, &crate::config::OneOrMore)| {
            (
                name.clone(),
                add(format!("segments.{name} ({})", sources.as_slice().join(", ")), sources.as_slice(), Role::Plain),
            )
        };
        let segments = declaration.segments.iter().map(&mut segment).collect();
        let mut conditions = |key: &str, written: &Conditions| -> Vec<Condition> {
            let condition = |(source, values): (&String, &toml::Value)| Condition {
                field: add(format!("{key} ({source})"), std::slice::from_ref(source), Role::Plain),
                source: source.clone(),
                accepted: accepted(values).unwrap_or_default(),
            };
            written.iter().map(condition).collect()
        };
        let (only, retract) = (conditions("where", &declaration.only), conditions("retract", &declaration.retract));
        let (item, factors) = (item.unwrap_or_default(), Vec::from_iter(weight.into_iter().chain(multiplier)));

        let single = [item].into_iter().chain(id).chain(distinct).chain(factors.iter().copied());
        let required = single.map(|field| vec![field]).chain([time.clone()]).collect();
        let decimals = declaration.decimals as u8;
        let rules =
            Arc::new(Self { item, time, label, id, version, distinct, factors, decimals, segments, only, retract });
        let inspecting = rules.clone();
        let schema =
            Schema { required, ..Schema::of_events(fields, Vec::new(), move |record| inspecting.inspect(record)) };
        (rules, schema)
    }

    /// The outer error rejects the record, and the inner one ignores it.
    fn judge<'a>(&self, record: Fields<'a>) -> Result<Result<Change<'a>, Passed<'_>>, String> {
        let unmet = self.only.iter().find(|condition| !condition.holds(record));
        let retracts =
            record.is_delete() || (!self.retract.is_empty() && self.retract.iter().all(|rule| rule.holds(record)));
        let version =
            || self.version.map_or(Ok(None), |field| record.optional(field, |value| read_version(value, record)));
        match (self.id, unmet) {
            (None, _) if retracts => Ok(Err(Passed::DeleteWithoutId)),
            (Some(id), _) if retracts => {
                // It needs only its id, so a label that cannot be read is no reason to reject it.
                let label = unmet.is_none().then(|| self.readable_label(record)).flatten();
                Ok(Ok(Change {
                    identity: Identity::Id(record.id(id)?),
                    version: version()?,
                    state: State::Retracted(None),
                    label,
                }))
            }
            (id, Some(unmet)) => Ok(match id.and_then(|id| record.id(id).ok()).zip(version().ok().flatten()) {
                Some((id, version)) => {
                    Ok(Change { identity: Identity::Id(id), version: Some(version), state: State::Absent, label: None })
                }
                None => Err(Passed::Where(unmet)),
            }),
            (id, None) => {
                let identity = match (id, self.distinct) {
                    (Some(id), _) => Identity::Id(record.id(id)?),
                    (None, Some(field)) => match record.optional(field, Value::id)? {
                        Some(value) => Identity::Distinct(value),
                        None => return Ok(self.label_alone(record).ok_or(Passed::NoDistinctValue)),
                    },
                    (None, None) => Identity::None,
                };
                let version = self
                    .version
                    .map(|field| record.required(field, |value| read_version(value, record)))
                    .transpose()?;
                let counted = self.contribution(record)?;
                let label =
                    self.label_text(record)?.map(|text| Label { time: counted.time, item: counted.item.clone(), text });
                Ok(Ok(Change { identity, version, state: State::Counts(counted), label }))
            }
        }
    }

    /// For a record that passes `where` and counts nothing.
    fn label_alone<'a>(&self, record: Fields<'a>) -> Option<Change<'a>> {
        let label = Some(self.readable_label(record)?);
        Some(Change { identity: Identity::None, version: None, state: State::Absent, label })
    }

    fn readable_label<'a>(&self, record: Fields<'a>) -> Option<Label<'a>> {
        let text = self.label_text(record).ok()??;
        Some(Label { time: self.time(record).ok()?, item: record.id(self.item).ok()?, text })
    }

    fn time(&self, record: Fields<'_>) -> Result<Moment, String> {
        record.event_time(&self.time)
    }

    fn contribution<'a>(&self, record: Fields<'a>) -> Result<Contribution<'a>, String> {
        let (item, time, mut product) = (record.id(self.item)?, self.time(record)?, Some(Decimal::ONE));
        for field in &self.factors {
            let factor = record.required(*field, Value::exact)?;
            product = product.and_then(|product| product.times(factor));
        }
        let units = product
            .and_then(|product| product.units(self.decimals))
            .filter(|units| units.unsigned_abs() < MAX_SCORE as u128);
        let weight =
            units.ok_or_else(|| record.wrong(self.factors.first().copied().unwrap_or(self.item), TOO_LARGE))? as i64;
        let mut segments = String::new();
        for (name, field) in &self.segments {
            if let Some(value) = record.optional(*field, |value| value.category(256))? {
                segments.extend([name, ":", value, "\0"]);
            }
        }
        Ok(Contribution { time, item, weight, segments: segments.into() })
    }

    fn label_text<'a>(&self, record: Fields<'a>) -> Result<Option<&'a str>, String> {
        self.label.map_or(Ok(None), |field| record.optional(field, |value| value.word(2048)))
    }

    fn inspect<'a>(&self, record: Fields<'a>) -> Result<Inspected<'a>, String> {
        let because = |passed: Passed<'_>| match passed {
            Passed::Where(unmet) => format!("where: {} has none of its values", unmet.source),
            Passed::NoDistinctValue => record.wrong(self.distinct.unwrap_or_default(), "has no value"),
            Passed::DeleteWithoutId => "a delete takes nothing from a ranking without id".into(),
        };
        let ignored =
            |why: String| Inspected { time: None, key: None, json: Box::new(|| "null".into()), ignored: Some(why) };
        let change = match self.judge(record)? {
            Ok(Change { state: State::Absent, .. }) => {
                let unmet = self.only.iter().find(|condition| !condition.holds(record));
                return Ok(ignored(because(unmet.map_or(Passed::NoDistinctValue, Passed::Where))));
            }
            Ok(change) => change,
            Err(passed) => return Ok(ignored(because(passed))),
        };
        let (decimals, time) =
            (self.decimals, if let State::Counts(counted) = &change.state { Some(counted.time) } else { None });
        let json = move || {
            let id = if let Identity::Id(id) = &change.identity { Some(id) } else { None };
            let State::Counts(Contribution { time, item, weight, segments }) = &change.state else {
                return json!({ "id": id, "retracted": true }).to_string();
            };
            let (weight, segments) =
                (Amount { units: (*weight).into(), decimals }, Vec::from_iter(segments.split_terminator('\0')));
            json!({ "id": id, "item": item, "time": time, "weight": weight, "segments": segments }).to_string()
        };
        Ok(Inspected { time, key: None, ignored: None, json: Box::new(json) })
    }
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
    fn has_ids(&self) -> bool {
        self.id.is_some() || self.distinct.is_some()
    }

    fn read<'a>(&self, record: Fields<'a>) -> Result<Option<Change<'a>>, String> {
        self.judge(record).map(Result::ok)
    }
}
