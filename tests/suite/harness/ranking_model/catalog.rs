//! Which items a catalog lists, and what it says of them.

use std::collections::BTreeMap;

use super::Ranking;
use super::lines::Line;
use crate::harness::Value;

#[derive(Clone)]
pub struct Catalog {
    declaration: Value,
    /// The last record of each id.
    entries: BTreeMap<String, Value>,
}

impl Catalog {
    /// A record with `__deleted` stands for a tombstone.
    pub fn of(declaration: &Value, records: &[Value]) -> Self {
        let id_of = |record: &Value| Line::whole(0, record).values(declaration["id"].as_str().unwrap()).remove(0);
        let entries = records.iter().map(|record| (id_of(record), record.clone())).collect();
        Self { declaration: declaration.clone(), entries }
    }

    fn selects(&self, item: &str, filters: &[(String, String)]) -> bool {
        let Some(entry) = self.entries.get(item) else {
            return filters.is_empty() && self.declaration["list_unknown"] != false;
        };
        let line = Line::whole(0, entry);
        let passes = |(field, value): &(String, String)| {
            line.values(self.declaration["fields"][field].as_str().unwrap()).contains(value)
        };
        entry["__deleted"] != "true" && line.meets(&self.declaration["listed"]) && filters.iter().all(passes)
    }

    fn read(&self, item: &str, source: &Value) -> Option<Value> {
        Some(self.entries.get(item)?.pointer(source.as_str()?).cloned().unwrap_or_default())
    }
}

impl Ranking {
    pub fn selects(&self, item: &str) -> bool {
        self.catalog.as_ref().is_none_or(|catalog| catalog.selects(item, &self.filters))
    }

    pub fn label(&self, item: &str) -> Option<String> {
        let of_catalog = self.catalog.as_ref().and_then(|catalog| catalog.read(item, &catalog.declaration["label"]));
        let of_catalog = of_catalog.and_then(|label| label.as_str().map(str::to_owned));
        of_catalog.or_else(|| self.labels.get(item)?.text.clone())
    }

    pub fn details(&self, item: &str) -> Option<Value> {
        let catalog = self.catalog.as_ref()?;
        let fields = catalog.declaration["fields"].as_object()?;
        let members: Option<_> =
            fields.iter().map(|(name, source)| Some((name.clone(), catalog.read(item, source)?))).collect();
        members.map(Value::Object)
    }
}
