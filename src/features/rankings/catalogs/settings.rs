//! `[catalogs.NAME]`

use std::collections::BTreeMap;

use serde_json::json;

use super::NAME;
use crate::config::{Config, OneOrMore, UsageError, section};
use crate::decode::{SourceKind, source_kind};
use crate::features::rankings::definition::{canonical, canonical_list, mapping_digest};
use crate::features::rankings::settings::{Conditions, LOG, is_name};
use crate::features::rankings::value_tests::Tests;

const MAX_FIELDS: usize = 32;

section!(CatalogSettings {
    topics: Vec<String> = Vec::new(),
    query: Option<String> = None,
    id: Option<OneOrMore> = None,
    version: Option<OneOrMore> = None,
    label: Option<OneOrMore> = None,
    fields: BTreeMap<String, OneOrMore> = BTreeMap::new(),
    listed: Conditions = Conditions::new(),
    list_unknown: bool = true,
});

/// A mistake in the catalog `name`. `key` starts with a dot, or is empty for a mistake in the name.
pub fn mistake(name: &str, key: &str, cause: &str) -> UsageError {
    UsageError::in_settings(format_args!("{NAME}.{}{key}: {cause}", name.escape_debug()))
}

/// A source, with the key that has the source, such as `.label`.
pub struct KeyedSource<'a> {
    pub key: String,
    pub source: &'a str,
}

impl CatalogSettings {
    /// The keys on which workers must agree.
    pub const SHARED_SETTINGS: [&str; 6] = ["topics", "id", "version", "label", "fields", "listed"];

    /// `None` if the log's order is the version.
    pub fn own_version(&self) -> Option<&OneOrMore> {
        self.version.as_ref().filter(|version| version.as_slice() != [LOG])
    }

    /// The keys whose value is a list of sources.
    fn source_lists(&self) -> Vec<(String, &OneOrMore)> {
        let mut lists = Vec::new();
        for (key, sources) in
            [(".id", self.id.as_ref()), (".version", self.own_version()), (".label", self.label.as_ref())]
        {
            lists.extend(sources.map(|sources| (key.to_owned(), sources)));
        }
        lists.extend(self.fields.iter().map(|(field, sources)| (format!(".fields.{field}"), sources)));
        lists
    }

    /// The id's sources come first.
    pub fn sources(&self) -> Vec<KeyedSource<'_>> {
        let mut all = Vec::new();
        for (key, sources) in self.source_lists() {
            all.extend(sources.as_slice().iter().map(|source| KeyedSource { key: key.clone(), source }));
        }
        all.extend(self.listed.keys().map(|source| KeyedSource { key: ".listed".into(), source }));
        all
    }

    pub fn check(&self, name: &str, has_own_tables: bool) -> Result<(), UsageError> {
        let refuse = |key: &str, cause: &str| -> Result<(), UsageError> { Err(mistake(name, key, cause)) };
        if !is_name(name, u8::is_ascii_lowercase) {
            return refuse("", "a name is 1 to 64 of a-z, 0-9, - and _");
        }
        if self.id.is_none() {
            return refuse(".id", "is missing; it says which item an entry describes");
        }

        if self.query.is_some() && !self.topics.is_empty() {
            return refuse(".query", "excludes topics, since the entries come from one or the other");
        }
        if self.query.is_some() && self.version.is_some() {
            return refuse(".version", "is not for a query, which always gives the present row");
        }
        if self.query.is_none() && !has_own_tables {
            return refuse(
                ".query",
                "is missing; with database.mode = \"external\" tallyd has no table to keep entries in",
            );
        }

        if self.fields.len() > MAX_FIELDS {
            return refuse(".fields", "may have 32 fields at most");
        }
        if self.fields.keys().any(|field| !is_name(field, u8::is_ascii_alphabetic)) {
            return refuse(".fields", "a field's name is 1 to 64 letters, digits, - and _");
        }
        self.check_sources(name)
    }

    fn check_sources(&self, name: &str) -> Result<(), UsageError> {
        if let Some((key, _)) = self.source_lists().iter().find(|(_, sources)| sources.as_slice().is_empty()) {
            return Err(mistake(name, key, "names no source"));
        }
        for KeyedSource { key, source } in self.sources() {
            if source_kind(source).map_err(|cause| mistake(name, &key, &cause))? == SourceKind::Line {
                return Err(mistake(name, &key, &format!("{source:?} reads a line, and a catalog has no lines")));
            }
        }
        for (source, values) in &self.listed {
            Tests::parse(values).map_err(|cause| mistake(name, ".listed", &format!("{source:?} {cause}")))?;
        }
        Ok(())
    }

    /// A digest of what decides an entry. The digest is stored, so it has a form that no respelling changes.
    pub fn definition(&self, config: &Config) -> i64 {
        let mut keys = BTreeMap::new();
        for (key, sources) in self.source_lists() {
            keys.insert(key, json!(canonical_list(sources)));
        }
        for (source, values) in &self.listed {
            let tests = Tests::parse(values).ok().map(|tests| tests.digest_form());
            keys.insert(format!(".listed {}", canonical(source)), json!(tests));
        }
        for topic in &self.topics {
            if let Some(mapping) = config.mappings.get(topic) {
                keys.insert(format!("mapping {topic}"), json!(mapping_digest(Some(mapping))));
            }
        }
        (xxhash_rust::xxh3::xxh3_64(json!(keys).to_string().as_bytes()) >> 1) as i64
    }
}
