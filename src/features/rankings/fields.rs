//! The fields that a declaration reads, as a schema for the decoder.

use super::conditions::Condition;
use super::settings::{Conditions, Declaration, accepted};
use crate::config::OneOrMore;
use crate::decode::{FieldSpec, Role, SourceKind, Structure, source_kind};

/// Each number is a place in the schema.
pub struct DeclaredFields {
    pub item: usize,
    /// The first of these that has a value.
    pub time: Vec<usize>,
    pub label: Option<usize>,
    pub id: Option<usize>,
    /// `None` also if the log's order is the version.
    pub version: Option<usize>,
    pub distinct: Option<usize>,
    pub lines: Option<usize>,
    /// The weight and the multiplier.
    pub factors: Vec<usize>,
    pub segments: Vec<(String, usize)>,
    /// The conditions of `where` on the whole record.
    pub only: Vec<Condition>,
    /// The conditions of `where` on each line.
    pub only_lines: Vec<Condition>,
    pub retract: Vec<Condition>,
    pub specs: Vec<FieldSpec>,
}

#[derive(Default)]
struct Specs(Vec<FieldSpec>);

impl Specs {
    fn add(&mut self, name: String, sources: &[String], role: Role) -> usize {
        self.0.push(FieldSpec { name, sources: Some(sources.into()), role, is_implied: false });
        self.0.len() - 1
    }

    /// A field that the declaration leaves out, and that is read from its usual source.
    fn implied(&mut self, source: &str, role: Role) -> usize {
        let field = self.add(source.into(), &[source.into()], role);
        self.0[field].is_implied = true;
        field
    }

    fn named(&mut self, key: &str, sources: &[String], role: Role) -> usize {
        self.add(format!("{key} ({})", sources.join(", ")), sources, role)
    }

    fn optional(&mut self, key: &str, sources: &Option<OneOrMore>, role: Role) -> Option<usize> {
        Some(self.named(key, sources.as_ref()?.as_slice(), role))
    }

    fn conditions(&mut self, key: &str, written: &Conditions) -> Vec<Condition> {
        let condition = |(source, values): (&String, &toml::Value)| {
            let field = self.named(key, std::slice::from_ref(source), Role::Plain);
            let is_outer = source_kind(source) == Ok(SourceKind::Outer);
            Condition::new(field, source, is_outer, &accepted(values).unwrap_or_default())
        };
        written.iter().map(condition).collect()
    }
}

impl DeclaredFields {
    /// `declaration` has been checked. Without `reads_version`, its `version` is left unread.
    pub fn new(declaration: &Declaration, reads_version: bool) -> Self {
        let mut specs = Specs::default();
        let item = specs.optional("item", &declaration.item, Role::Plain).unwrap_or_default();
        let time = match specs.optional("time", &declaration.time, Role::Plain) {
            Some(time) => vec![time],
            None => vec![specs.implied("occurredAt", Role::EventTime), specs.implied("timestamp:", Role::Plain)],
        };
        let label = specs.optional("label", &declaration.label, Role::Plain);
        let id = specs.optional("id", &declaration.id, Role::Plain);
        let version = reads_version.then(|| specs.optional("version", &declaration.version, Role::Plain)).flatten();
        let distinct = specs.optional("distinct", &declaration.distinct, Role::Plain);
        let weight = specs.optional("weight", &declaration.weight, Role::Number);
        let multiplier = specs.optional("multiplier", &declaration.multiplier, Role::Number);
        let lines = specs.optional("lines", &declaration.lines, Role::Plain);

        let mut segments = Vec::new();
        for (name, sources) in &declaration.segments {
            segments.push((name.clone(), specs.named(&format!("segments.{name}"), sources.as_slice(), Role::Plain)));
        }
        let is_on_line = |condition: &Condition| source_kind(&condition.source) == Ok(SourceKind::Line);
        let (only_lines, only) = specs.conditions("where", &declaration.only).into_iter().partition(is_on_line);
        let retract = specs.conditions("retract", &declaration.retract);

        let factors = weight.into_iter().chain(multiplier).collect();
        Self {
            item,
            time,
            label,
            id,
            version,
            distinct,
            lines,
            factors,
            segments,
            only,
            only_lines,
            retract,
            specs: specs.0,
        }
    }

    /// A table's header has one field of each group. A column of lines stands for all that its lines may hold.
    pub fn required(&self) -> Vec<Vec<usize>> {
        let of_lines = [self.item].into_iter().chain(self.distinct).chain(self.factors.iter().copied());
        let mut groups = Vec::from_iter(of_lines.map(|field| vec![field]).chain([self.time.clone()]));
        groups.iter_mut().for_each(|group| group.extend(self.lines));
        groups.extend(self.id.map(|id| vec![id]));
        groups
    }

    pub fn structure(&self) -> Structure {
        let of_record = || self.only.iter().chain(&self.retract).map(|condition| condition.field);
        let mut inherited = self.time.clone();
        inherited.extend(self.version.into_iter().chain(of_record()));
        inherited.extend(self.only_lines.iter().map(|condition| condition.field));
        inherited.extend(self.segments.iter().map(|(_, field)| *field));

        // Without lines, each row is tested by itself, so rows that differ in a condition need not be told apart.
        let mut distinguishing = Vec::from_iter(self.version);
        distinguishing.extend(of_record().filter(|_| self.lines.is_some()));
        Structure { id: self.id, lines: self.lines, inherited, distinguishing, ..Structure::default() }
    }
}
