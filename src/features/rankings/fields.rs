//! The fields that a declaration reads, as a schema for the decoder.

use super::conditions::Condition;
use super::settings::{Conditions, Declaration};
use super::value_tests::Tests;
use crate::config::OneOrMore;
use crate::decode::{FieldSpec, Role, SourceKind, Structure, source_kind};

/// Each number is the index of a field in `specs`.
pub struct DeclaredFields {
    pub item: usize,
    /// The first of these fields that has a value gives the time.
    pub time: Vec<usize>,
    pub label: Option<usize>,
    pub id: Option<usize>,
    /// `None` also if the log's order is the version.
    pub version: Option<usize>,
    pub distinct: Option<usize>,
    pub lines: Option<usize>,
    /// The weight and the multiplier, as far as they are declared.
    pub factors: Vec<usize>,
    /// What is subtracted from the weight, which is then the first factor.
    pub minus: Option<usize>,
    pub segments: Vec<SegmentField>,
    /// The conditions of `where` on the whole record.
    pub record_conditions: Vec<Condition>,
    /// The conditions of `where` on each line.
    pub line_conditions: Vec<Condition>,
    pub retract_conditions: Vec<Condition>,
    pub specs: Vec<FieldSpec>,
}

pub struct SegmentField {
    /// The key in the declaration's `segments`.
    pub name: String,
    pub field: usize,
}

/// Collects the schema's fields. Adding a field returns its index.
#[derive(Default)]
pub(super) struct SpecList {
    pub specs: Vec<FieldSpec>,
}

impl SpecList {
    fn push(&mut self, spec: FieldSpec) -> usize {
        self.specs.push(spec);
        self.specs.len() - 1
    }

    /// Adds a field that the declaration leaves out, and that is read from its usual source.
    fn add_implied(&mut self, source: &str, role: Role) -> usize {
        self.push(FieldSpec { name: source.into(), sources: Some(vec![source.into()]), role, is_implied: true })
    }

    /// Adds the field of one of the declaration's keys. Errors name the field by its key and its sources.
    pub fn add(&mut self, key: &str, sources: &[String], role: Role) -> usize {
        let name = format!("{key} ({})", sources.join(", "));
        self.push(FieldSpec { name, sources: Some(sources.into()), role, is_implied: false })
    }

    pub fn add_if_set(&mut self, key: &str, sources: &Option<OneOrMore>, role: Role) -> Option<usize> {
        let sources = sources.as_ref()?;
        Some(self.add(key, sources.as_slice(), role))
    }

    pub fn add_conditions(&mut self, key: &str, declared: &Conditions) -> Vec<Condition> {
        let mut conditions = Vec::new();
        for (source, values) in declared {
            let field = self.add(key, std::slice::from_ref(source), Role::Plain);
            let is_outer = source_kind(source) == Ok(SourceKind::Outer);
            let tests = Tests::parse(values).unwrap_or_default();
            conditions.push(Condition { field, source: source.clone(), is_outer, tests });
        }
        conditions
    }
}

impl DeclaredFields {
    /// `declaration` has been checked.
    pub fn new(declaration: &Declaration) -> Self {
        let mut list = SpecList::default();
        let item = list.add_if_set("item", &declaration.item, Role::Plain).unwrap_or_default();
        let time = match list.add_if_set("time", &declaration.time, Role::Plain) {
            Some(time) => vec![time],
            None => vec![list.add_implied("occurredAt", Role::EventTime), list.add_implied("timestamp:", Role::Plain)],
        };
        let label = list.add_if_set("label", &declaration.label, Role::Plain);
        let id = list.add_if_set("id", &declaration.id, Role::Plain);
        let version = if declaration.follows_log() {
            None
        } else {
            list.add_if_set("version", &declaration.version, Role::Plain)
        };
        let distinct = list.add_if_set("distinct", &declaration.distinct, Role::Plain);
        let weight = list.add_if_set("weight", &declaration.weight, Role::Number);
        let minus = list.add_if_set("minus", &declaration.minus, Role::Number);
        let multiplier = list.add_if_set("multiplier", &declaration.multiplier, Role::Number);
        let lines = list.add_if_set("lines", &declaration.lines, Role::Plain);

        let mut segments = Vec::new();
        for (name, sources) in &declaration.segments {
            let field = list.add(&format!("segments.{name}"), sources.as_slice(), Role::Plain);
            segments.push(SegmentField { name: name.clone(), field });
        }

        let is_on_line = |condition: &Condition| source_kind(&condition.source) == Ok(SourceKind::Line);
        let where_conditions = list.add_conditions("where", &declaration.only);
        let (line_conditions, record_conditions) = where_conditions.into_iter().partition(is_on_line);
        let retract_conditions = list.add_conditions("retract", &declaration.retract);

        Self {
            item,
            time,
            label,
            id,
            version,
            distinct,
            lines,
            factors: [weight, multiplier].into_iter().flatten().collect(),
            minus,
            segments,
            record_conditions,
            line_conditions,
            retract_conditions,
            specs: list.specs,
        }
    }

    /// Groups of fields. A table's header must have at least one field of each group.
    pub fn required(&self) -> Vec<Vec<usize>> {
        let mut groups = vec![vec![self.item]];
        if let Some(distinct) = self.distinct {
            groups.push(vec![distinct]);
        }
        for factor in &self.factors {
            groups.push(vec![*factor]);
        }
        groups.push(self.time.clone());

        // A column of lines stands for every field that its lines may hold.
        if let Some(lines) = self.lines {
            for group in &mut groups {
                group.push(lines);
            }
        }

        if let Some(id) = self.id {
            groups.push(vec![id]);
        }
        groups
    }

    pub fn structure(&self) -> Structure {
        let conditions_on_record = self.record_conditions.iter().chain(&self.retract_conditions);
        let tested_on_record: Vec<usize> = conditions_on_record.map(|condition| condition.field).collect();

        let mut inherited = self.time.clone();
        let mut distinguishing = Vec::new();
        if let Some(version) = self.version {
            inherited.push(version);
            distinguishing.push(version);
        }

        inherited.extend_from_slice(&tested_on_record);
        inherited.extend(self.line_conditions.iter().map(|condition| condition.field));
        inherited.extend(self.segments.iter().map(|segment| segment.field));

        // Without lines, each row is tested by itself, so rows that differ in a condition need not be told apart.
        if self.lines.is_some() {
            distinguishing.extend_from_slice(&tested_on_record);
        }
        Structure { id: self.id, lines: self.lines, inherited, distinguishing, ..Structure::default() }
    }
}
