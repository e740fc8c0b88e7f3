//! A mapping applied to schemas: which slots hold each field, and what a record's type name means.

pub mod columns;
pub mod grouping;
pub mod line_items;

use std::collections::BTreeMap;
use std::sync::Arc;

use super::schema::binding::Binding;
use super::schema::{FieldSpec, Role, Schema};
use super::sources::source::{DELETED_FLAG, Source};
use super::values::rows::{Kind, RowInfo};
use super::values::value::{Shape, Value};
use crate::config::{Envelope, MappingSettings, OneOrMore};

pub struct Mapping {
    /// What fills each slot. Fields with one source share its slot.
    pub sources: Vec<Source>,
    pub readers: Vec<Binding>,
    pub type_slots: Vec<usize>,
    pub one_type: Option<Kind>,
    pub deleted_slot: usize,
    /// The slot of [`Source::RowKey`], if a reader has an id.
    pub row_key_slot: Option<usize>,
    /// The arrays that readers take lines from, each as the slots to try.
    pub line_sets: Vec<Vec<usize>>,
    heeds_deleted_flag: bool,
    /// Every event type that tallyd has.
    pub kinds: Vec<Kind>,
    /// The user's type names. `None` is `ignore`.
    types: BTreeMap<String, Option<Kind>>,
}

impl Mapping {
    /// `catalog` has every schema, so that a mapping may name events that these `readers` do not take.
    pub fn new(settings: &MappingSettings, catalog: &[Arc<Schema>], readers: &[Arc<Schema>]) -> Result<Self, String> {
        if settings.one_type.is_some() && settings.type_from.is_some() {
            return Err("type and type_from exclude each other".into());
        }
        let kinds = catalog.iter().flat_map(|schema| {
            let reader = readers.iter().position(|reader| Arc::ptr_eq(reader, schema));
            schema.event_types().iter().map(move |event| Kind { name: event.name, reader })
        });
        let all_sources = settings.fields.values().chain(&settings.type_from).flat_map(OneOrMore::as_slice);
        let heeds_deleted_flag = !all_sources.flat_map(|text| Source::parse(text)).any(|s| s.reads_deleted_flag());
        let (sources, bindings, type_slots, one_type, deleted_slot, types) = Default::default();
        let mut mapping = Self {
            sources,
            readers: bindings,
            type_slots,
            one_type,
            deleted_slot,
            row_key_slot: None,
            line_sets: Vec::new(),
            heeds_deleted_flag,
            kinds: kinds.collect(),
            types,
        };

        // Names that come from the environment have lost their letter case.
        let written = |name: &str| settings.fields.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|e| e.1);
        let of_events = || catalog.iter().filter(|schema| schema.takes_events()).flat_map(|schema| &schema.fields);
        for (name, sources) in &settings.fields {
            let is_field =
                of_events().map(|field| field.name.as_str()).chain(["type"]).any(|n| n.eq_ignore_ascii_case(name));
            if !is_field && !of_events().any(|field| field.member(name).is_some()) {
                return Err(format!("fields.{name}: no event has such a field"));
            }
            let parsed = parse_all(sources.as_slice()).map_err(|cause| format!("fields.{name}: {cause}"))?;
            if parsed.iter().any(Source::reads_line) {
                return Err(format!("fields.{name}: line: is only for a ranking that has `lines`"));
            }
        }
        let has_envelope = settings.envelope == Envelope::CloudEvents;
        for schema in readers {
            let schema = schema.clone();
            let slots = Vec::new();
            let named = Vec::new();
            let written_sources = Vec::new();
            let heeds_deleted_flag = heeds_deleted_flag || !schema.takes_events();
            let members =
                settings.fields.iter().filter(|(name, _)| schema.fields.iter().any(|it| it.member(name).is_some()));
            let members = members
                .map(|(name, sources)| FieldSpec { sources: Some(sources.as_slice().into()), ..FieldSpec::new(name) });
            let fields = Vec::from_iter(schema.fields.iter().cloned().chain(members));
            let mut binding = Binding {
                schema,
                fields: fields.clone(),
                slots,
                named,
                written: written_sources,
                heeds_deleted_flag,
                line_set: None,
                id_sources: Vec::new(),
            };
            for (at, field) in fields.iter().enumerate() {
                let named = field.sources.as_deref().or(written(&field.name).map(OneOrMore::as_slice));
                let mut sources = named.map_or(Ok(vec![Source::Body(vec![field.name.clone()])]), parse_all)?;
                sources.extend((has_envelope && field.role == Role::EventTime).then_some(Source::EnvelopeTime));
                binding.heeds_deleted_flag &= !sources.iter().any(Source::reads_deleted_flag);
                let slots = mapping.slots_of(sources);
                let texts = named.filter(|_| !field.is_implied).unwrap_or_default();
                binding.written.extend(texts.iter().zip(&slots).map(|(text, slot)| (at, text.clone(), *slot)));
                binding.slots.push(slots);
                binding.named.push(named.is_some());
            }
            mapping.bind_structure(&mut binding);
            mapping.readers.push(binding);
        }

        let type_sources = match settings.type_from.as_ref().or(written("type")) {
            Some(sources) => parse_all(sources.as_slice()).map_err(|cause| format!("type_from: {cause}"))?,
            None => has_envelope.then_some(Source::EnvelopeType).into_iter().chain(Source::parse("type")).collect(),
        };
        if readers.iter().any(|schema| schema.takes_events()) {
            mapping.type_slots = mapping.slots_of(type_sources);
        }
        mapping.deleted_slot = mapping.slot_of(Source::Body(vec![DELETED_FLAG.into()]));
        let one_type = settings.one_type.as_deref().map(|name| mapping.kind_named(name)).transpose();
        mapping.one_type = one_type.map_err(|cause| format!("type: {cause}"))?;
        for (theirs, ours) in &settings.types {
            let kind = (ours != "ignore").then(|| mapping.kind_named(ours)).transpose();
            mapping.types.insert(theirs.clone(), kind.map_err(|cause| format!("types.{theirs}: {cause}, ignore"))?);
        }
        Ok(mapping)
    }

    fn bind_structure(&mut self, binding: &mut Binding) {
        if let Some(id) = binding.schema.structure.id {
            binding.id_sources = binding.slots[id].iter().map(|slot| self.sources[*slot].clone()).collect();
            self.row_key_slot = Some(self.slot_of(Source::RowKey));
        }
        if let Some(lines) = binding.schema.structure.lines {
            let slots = &binding.slots[lines];
            if !self.line_sets.contains(slots) {
                self.line_sets.push(slots.clone());
            }
            binding.line_set = self.line_sets.iter().position(|known| known == slots);
        }
    }

    /// The slots that a join is made of, or else this slot.
    pub fn parts_of(&self, slot: usize) -> Vec<usize> {
        let slot_of = |leaf: &Source| self.sources.iter().position(|source| source == leaf);
        self.sources[slot].leaves().into_iter().filter_map(slot_of).collect()
    }

    fn slots_of(&mut self, sources: Vec<Source>) -> Vec<usize> {
        sources.into_iter().map(|source| self.slot_of(source)).collect()
    }

    fn slot_of(&mut self, source: Source) -> usize {
        if let Source::Join(parts, _) = &source {
            self.slots_of(parts.iter().map(|(_, part)| part.clone()).collect());
        }
        self.sources.iter().position(|known| *known == source).unwrap_or_else(|| {
            self.sources.push(source);
            self.sources.len() - 1
        })
    }

    fn kind_named(&self, name: &str) -> Result<Kind, String> {
        self.kinds.iter().copied().find(|kind| kind.name == name).ok_or_else(|| {
            let shown: String = name.chars().take(64).collect();
            let names: Vec<&str> = self.kinds.iter().map(|kind| kind.name).collect();
            format!("{shown:?} is none of {}", names.join(", "))
        })
    }

    /// The event type of a row whose type sources give `written`. `None`: it is mapped to `ignore`.
    pub fn kind_of(&self, written: Option<Value<'_>>, row: &RowInfo) -> Result<Option<Kind>, String> {
        match (self.one_type, written) {
            _ if row.is_delete(self.heeds_deleted_flag) => self.translate("deleted").map_err(|_| {
                "type: the mapping's types do not say what \"deleted\" is; give it an event type or \"ignore\"".into()
            }),
            (Some(kind), Some(own)) if own.text != kind.name && self.kinds.iter().any(|k| k.name == own.text) => {
                Err(format!("type: is {}, but all were to be {}", own.text, kind.name))
            }
            (Some(kind), _) => Ok(Some(kind)),
            (None, None) => Err("type: is missing".into()),
            (None, Some(own)) if own.shape == Shape::Unreadable => Err(format!("type: {}", own.text)),
            (None, Some(own)) => self.translate(own.text.trim()),
        }
    }

    fn translate(&self, their_type: &str) -> Result<Option<Kind>, String> {
        match self.types.get(their_type).or_else(|| self.types.get("*")) {
            Some(kind) => Ok(*kind),
            None if self.types.is_empty() => self.kind_named(their_type).map(Some).map_err(|e| format!("type: {e}")),
            None => self.kind_named(their_type).map(Some).map_err(|e| format!("type: {e}, nor in the mapping's types")),
        }
    }
}

fn parse_all(sources: &[String]) -> Result<Vec<Source>, String> {
    sources.iter().map(|source| Source::parse(source)).collect()
}
