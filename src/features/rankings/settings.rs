//! `[rankings.NAME]`

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;
use toml::Value;

use super::NAME;
use crate::boards::Span;
use crate::calendar::Unit;
use crate::config::{Config, MappingSettings, OneOrMore, UsageError, check_range, check_retention, section, texts};
use crate::decode::{SourceKind, source_kind};
use crate::pipeline::periods::Definition;

const MAX_SEGMENT_FIELDS: usize = 16;
const MAX_NAME_BYTES: usize = 64;
/// As a `version`: the record's place in the log.
const LOG: &str = "log:";
/// These keys apply to the whole record, so they cannot have a `line:` source.
const KEYS_OF_RECORD: [&str; 4] = [".id", ".version", ".retract", ".lines"];

/// For each source, the value or the list of values that the condition accepts.
pub type Conditions = BTreeMap<String, Value>;

section!(Declaration {
    topics: Vec<String> = Vec::new(),
    item: Option<OneOrMore> = None,
    time: Option<OneOrMore> = None,
    label: Option<OneOrMore> = None,
    id: Option<OneOrMore> = None,
    version: Option<OneOrMore> = None,
    distinct: Option<OneOrMore> = None,
    weight: Option<OneOrMore> = None,
    multiplier: Option<OneOrMore> = None,
    lines: Option<OneOrMore> = None,
    decimals: Option<u32> = None,
    segments: BTreeMap<String, OneOrMore> = BTreeMap::new(),
    max_segments: u32 = 10_000,
    #[serde(rename = "where")]
    only: Conditions = Conditions::new(),
    retract: Conditions = Conditions::new(),
    periods: Vec<String> = texts(&["day", "week"]),
    retention_days: u32 = 35,
    public: bool = false,
});

/// The texts that a condition accepts. `None` if there is no value, or if any value is not allowed.
pub fn accepted_texts(values: &Value) -> Option<BTreeSet<String>> {
    let values = match values {
        Value::Array(values) => values.as_slice(),
        value => std::slice::from_ref(value),
    };
    if values.is_empty() {
        return None;
    }
    values.iter().map(accepted_text).collect()
}

/// A value is a string that is not blank, an integer or a boolean.
fn accepted_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) if !text.trim().is_empty() => Some(text.trim().to_owned()),
        Value::Integer(_) | Value::Boolean(_) => Some(value.to_string()),
        _ => None,
    }
}

/// A source in one spelling, whether or not its key was written as a JSON pointer.
fn canonical(source: &str) -> String {
    match source.strip_prefix("line:") {
        Some(inner) if !inner.is_empty() => format!("line:{}", canonical(inner)),
        _ if source.contains([':', '/', '~']) => source.into(),
        _ => format!("/{source}"),
    }
}

fn canonical_list(sources: &OneOrMore) -> Vec<String> {
    sources.as_slice().iter().map(|source| canonical(source)).collect()
}

fn is_name(name: &str, is_letter: fn(&u8) -> bool) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len())
        && name.bytes().all(|byte| is_letter(&byte) || byte.is_ascii_digit() || byte == b'-' || byte == b'_')
}

/// A mistake in the ranking `name`. `key` starts with a dot, or is empty for a mistake in the name.
fn mistake(name: &str, key: &str, cause: &str) -> UsageError {
    UsageError::in_settings(format_args!("{NAME}.{}{key}: {cause}", name.escape_debug()))
}

fn check_name(name: &str, has_reservations: bool) -> Result<(), UsageError> {
    if !is_name(name, u8::is_ascii_lowercase) {
        return Err(mistake(name, "", "a name is 1 to 64 of a-z, 0-9, - and _"));
    }
    if name == "reservations" && has_reservations {
        let cause = "the accommodation ranking has this name; choose another, or leave it out of features";
        return Err(mistake(name, "", cause));
    }
    Ok(())
}

impl Declaration {
    /// The keys on which workers must agree. The periods and the retention are not among them, since workers follow
    /// the stored periods and retention.
    pub const SHARED_SETTINGS: [&str; 15] = [
        "topics",
        "item",
        "time",
        "label",
        "id",
        "version",
        "distinct",
        "weight",
        "multiplier",
        "lines",
        "decimals",
        "segments",
        "max_segments",
        "where",
        "retract",
    ];

    /// The keys whose value is a source.
    fn sources(&self) -> [(&'static str, &Option<OneOrMore>); 9] {
        [
            ("item", &self.item),
            ("time", &self.time),
            ("label", &self.label),
            ("id", &self.id),
            ("version", &self.version),
            ("distinct", &self.distinct),
            ("weight", &self.weight),
            ("multiplier", &self.multiplier),
            ("lines", &self.lines),
        ]
    }

    pub fn follows_log(&self) -> bool {
        self.version.as_ref().is_some_and(|version| version.as_slice() == [LOG])
    }

    /// `key` is the key that has this source, such as `.item`.
    fn check_source(&self, key: &str, source: &str) -> Result<(), String> {
        if source == LOG {
            let is_allowed = key == ".version" && self.follows_log();
            return if is_allowed { Ok(()) } else { Err("\"log:\" can only be the one source of version".into()) };
        }
        match source_kind(source)? {
            SourceKind::Line if KEYS_OF_RECORD.contains(&key) => {
                Err(format!("{source:?} reads one line, but this key is of the whole record"))
            }
            SourceKind::Line if self.lines.is_none() => Err(format!("{source:?} needs `lines`, which names the array")),
            _ => Ok(()),
        }
    }

    fn check_sources(&self, name: &str, key: &str, sources: &OneOrMore) -> Result<(), UsageError> {
        if sources.as_slice().is_empty() {
            return Err(mistake(name, key, "names no source"));
        }
        for source in sources.as_slice() {
            self.check_source(key, source).map_err(|cause| mistake(name, key, &cause))?;
        }
        Ok(())
    }

    fn check_conditions(&self, name: &str, key: &str, conditions: &Conditions) -> Result<(), UsageError> {
        for (source, values) in conditions {
            self.check_source(key, source).map_err(|cause| mistake(name, key, &cause))?;
            if accepted_texts(values).is_none() {
                let cause =
                    format!("{source:?} must have a string, an integer or a boolean, or a list of those; none empty");
                return Err(mistake(name, key, &cause));
            }
        }
        Ok(())
    }

    /// Returns the ranking's periods.
    pub fn check(&self, name: &str, has_reservations: bool, config: &Config) -> Result<Vec<Span>, UsageError> {
        check_name(name, has_reservations)?;
        check_range(&format!("{NAME}.{name}.decimals"), self.decimals.unwrap_or(0), 0..=9)?;
        check_range(&format!("{NAME}.{name}.max_segments"), self.max_segments, 1..=1_000_000)?;
        check_retention(&format!("{NAME}.{name}.retention_days"), self.retention_days)?;
        let spans = Span::parse_all(&self.periods).map_err(|cause| mistake(name, ".periods", &cause))?;

        for (key, sources) in self.sources() {
            if let Some(sources) = sources {
                self.check_sources(name, &format!(".{key}"), sources)?;
            }
        }
        for (field, sources) in &self.segments {
            self.check_sources(name, &format!(".segments.{field}"), sources)?;
        }
        self.check_conditions(name, ".where", &self.only)?;
        self.check_conditions(name, ".retract", &self.retract)?;

        if self.reads_change_data(config)
            && let Some(cause) = self.unfit_for_change_data(name, &spans)
        {
            return Err(UsageError::in_settings(cause));
        }
        self.check_keys_together(name, &spans)?;
        Ok(spans)
    }

    /// Finds a key that is missing, or that does not go with the other keys.
    fn check_keys_together(&self, name: &str, spans: &[Span]) -> Result<(), UsageError> {
        let refuse = |key: &str, cause: &str| -> Result<(), UsageError> { Err(mistake(name, key, cause)) };
        let has_id = self.id.is_some();
        let is_distinct = self.distinct.is_some();

        if self.item.is_none() {
            return refuse(".item", "is missing; it says what is ranked");
        }
        if spans.is_empty() {
            return refuse(".periods", "must name a period");
        }

        if is_distinct && has_id {
            return refuse(".distinct", "excludes id");
        }
        if is_distinct && self.weight.is_some() {
            return refuse(".distinct", "excludes weight");
        }
        if is_distinct && self.multiplier.is_some() {
            return refuse(".distinct", "excludes multiplier");
        }

        if self.version.is_some() && !has_id {
            return refuse(".version", "needs id, to tell what it is a version of");
        }
        if !self.retract.is_empty() && !has_id {
            return refuse(".retract", "needs id, to tell what is retracted");
        }

        if self.segments.len() > MAX_SEGMENT_FIELDS {
            return refuse(".segments", "may have 16 fields at most");
        }
        if self.segments.keys().any(|field| !is_name(field, u8::is_ascii_alphabetic)) {
            return refuse(".segments", "a field's name is 1 to 64 letters, digits, - and _");
        }

        // A ranking without topics reads only files. Files end, so their distinct values do not grow for ever.
        if is_distinct && spans.contains(&Span::Calendar(Unit::All)) && !self.topics.is_empty() {
            return refuse(
                ".distinct",
                "excludes all among the periods, under which every value that the topics bring would be remembered for ever",
            );
        }
        Ok(())
    }

    fn reads_change_data(&self, config: &Config) -> bool {
        let mut mappings = self.topics.iter().filter_map(|topic| config.mappings.get(topic));
        mappings.any(|mapping| mapping.envelope.is_change_data())
    }

    /// Why this ranking cannot read change data, if it cannot.
    pub fn unfit_for_change_data(&self, name: &str, spans: &[Span]) -> Option<String> {
        let cause = if self.id.is_none() && self.distinct.is_none() {
            "id: is missing; on change data it must name the row's key, or each update would count as another row"
        } else if self.time.is_none() && spans != [Span::Calendar(Unit::All)] {
            "time: is missing; on change data it must name a column, or each update would move its row to that day"
        } else {
            return None;
        };
        Some(format!("{NAME}.{name}.{cause}"))
    }

    /// Each label is stored with this digest of its sources, so that a label from other sources is not served.
    pub fn label_digest(&self) -> Option<u32> {
        let sources = json!(canonical_list(self.label.as_ref()?));
        Some(xxhash_rust::xxh3::xxh3_64(sources.to_string().as_bytes()) as u32)
    }

    pub fn definition(&self, config: &Config) -> Definition {
        let digest_of_topic = |topic: &String| (topic.clone(), mapping_digest(config.mappings.get(topic)));
        Definition {
            digest: self.digest(),
            decimals: self.decimals.unwrap_or(0) as u8,
            mappings: self.topics.iter().map(digest_of_topic).collect(),
        }
    }

    /// The digest is stored, so it covers only the keys that are set, in a form that no respelling changes.
    fn digest(&self) -> String {
        let mut keys = BTreeMap::new();
        for (key, sources) in self.sources() {
            // The label has a digest of its own.
            if key != "label"
                && let Some(sources) = sources
            {
                keys.insert(key.to_owned(), json!(canonical_list(sources)));
            }
        }
        for (field, sources) in &self.segments {
            keys.insert(format!("segments {field}"), json!(canonical_list(sources)));
        }
        for (key, conditions) in [("where", &self.only), ("retract", &self.retract)] {
            for (source, values) in conditions {
                keys.insert(format!("{key} {}", canonical(source)), json!(accepted_texts(values)));
            }
        }

        let digest = xxhash_rust::xxh3::xxh3_128(json!(keys).to_string().as_bytes());
        format!("{digest:032x}")
    }
}

/// A stored digest of the keys of a topic's mapping that decide which records a ranking sees, and at what times.
fn mapping_digest(mapping: Option<&MappingSettings>) -> String {
    let MappingSettings { envelope, each, pattern, time_zone, epoch_is_local, .. } =
        mapping.cloned().unwrap_or_default();
    let keys = json!([envelope, each.as_deref().map(canonical), pattern, time_zone, epoch_is_local]);
    format!("{:016x}", xxhash_rust::xxh3::xxh3_64(keys.to_string().as_bytes()))
}
