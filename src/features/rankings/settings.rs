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
/// As a `version`: the record's place in the log.
const LOG: &str = "log:";
/// These keys speak of the whole record, so no line can give them.
const OF_RECORD: [&str; 4] = [".id", ".version", ".retract", ".lines"];

/// By source, a value or a list of them.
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

/// The texts that a condition accepts; `None` if it is empty or has other than strings, integers and booleans.
pub fn accepted(values: &Value) -> Option<BTreeSet<String>> {
    let text = |value: &Value| match value {
        Value::String(text) => Some(text.trim().to_owned()).filter(|text| !text.is_empty()),
        Value::Integer(_) | Value::Boolean(_) => Some(value.to_string()),
        _ => None,
    };
    let values = values.as_array().map_or(std::slice::from_ref(values), Vec::as_slice);
    values.iter().map(text).collect::<Option<BTreeSet<String>>>().filter(|texts| !texts.is_empty())
}

/// A source in one spelling, whether or not its key was written as a pointer.
fn plain(source: &str) -> String {
    match source.strip_prefix("line:") {
        Some(inner) if !inner.is_empty() => format!("line:{}", plain(inner)),
        _ if source.contains([':', '/', '~']) => source.into(),
        _ => format!("/{source}"),
    }
}

fn list(sources: &OneOrMore) -> Vec<String> {
    sources.as_slice().iter().map(|source| plain(source)).collect()
}

fn is_name(name: &str, is_letter: fn(&u8) -> bool) -> bool {
    (1..=64).contains(&name.len())
        && name.bytes().all(|b| is_letter(&b) || b.is_ascii_digit() || b == b'-' || b == b'_')
}

impl Declaration {
    /// The keys on which workers must agree. They follow the stored periods and retention anyway.
    pub const FOR_WRITERS: [&str; 15] = [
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

    /// `key` is where the source stands, as in `.item`.
    fn check_source(&self, key: &str, source: &str) -> Result<(), String> {
        if source == LOG {
            let is_allowed = key == ".version" && self.follows_log();
            return if is_allowed { Ok(()) } else { Err("\"log:\" can only be the one source of version".into()) };
        }
        match source_kind(source)? {
            SourceKind::Line if OF_RECORD.contains(&key) => {
                Err(format!("{source:?} reads one line, but this key is of the whole record"))
            }
            SourceKind::Line if self.lines.is_none() => Err(format!("{source:?} needs `lines`, which names the array")),
            _ => Ok(()),
        }
    }

    /// Returns its periods.
    pub fn check(&self, name: &str, has_reservations: bool, config: &Config) -> Result<Vec<Span>, UsageError> {
        let wrong = |key: &str, cause: &str| {
            UsageError::in_settings(format_args!("{NAME}.{}{key}: {cause}", name.escape_debug()))
        };
        if !is_name(name, u8::is_ascii_lowercase) {
            return Err(wrong("", "a name is 1 to 64 of a-z, 0-9, - and _"));
        }
        if name == "reservations" && has_reservations {
            return Err(wrong(
                "",
                "the accommodation ranking has this name; choose another, or leave it out of features",
            ));
        }
        check_range(&format!("{NAME}.{name}.decimals"), self.decimals.unwrap_or(0), 0..=9)?;
        check_range(&format!("{NAME}.{name}.max_segments"), self.max_segments, 1..=1_000_000)?;
        check_retention(&format!("{NAME}.{name}.retention_days"), self.retention_days)?;
        let spans = Span::parse_all(&self.periods).map_err(|cause| wrong(".periods", &cause))?;

        let of_keys =
            self.sources().into_iter().filter_map(|(key, sources)| Some((format!(".{key}"), sources.as_ref()?)));
        for (key, sources) in
            of_keys.chain(self.segments.iter().map(|(field, sources)| (format!(".segments.{field}"), sources)))
        {
            let sources =
                Some(sources.as_slice()).filter(|all| !all.is_empty()).ok_or_else(|| wrong(&key, "names no source"))?;
            sources
                .iter()
                .try_for_each(|source| self.check_source(&key, source))
                .map_err(|cause| wrong(&key, &cause))?;
        }
        for (key, conditions) in [(".where", &self.only), (".retract", &self.retract)] {
            for (source, values) in conditions {
                self.check_source(key, source).map_err(|cause| wrong(key, &cause))?;
                let cause =
                    format!("{source:?} must have a string, an integer or a boolean, or a list of those; none empty");
                accepted(values).ok_or_else(|| wrong(key, &cause))?;
            }
        }
        let has_id = self.id.is_some();
        let is_distinct = self.distinct.is_some();
        let keeps_all = spans.contains(&Span::Calendar(Unit::All));
        let is_change_data = |topic: &String| config.mappings.get(topic).is_some_and(|it| it.envelope.is_change_data());
        if let Some(mistake) =
            self.unfit_for_change_data(name, &spans).filter(|_| self.topics.iter().any(is_change_data))
        {
            return Err(UsageError::in_settings(mistake));
        }
        let mistakes = [
            (self.item.is_none(), ".item", "is missing; it says what is ranked"),
            (spans.is_empty(), ".periods", "must name a period"),
            (is_distinct && has_id, ".distinct", "excludes id"),
            (is_distinct && self.weight.is_some(), ".distinct", "excludes weight"),
            (is_distinct && self.multiplier.is_some(), ".distinct", "excludes multiplier"),
            (self.version.is_some() && !has_id, ".version", "needs id, to tell what it is a version of"),
            (!self.retract.is_empty() && !has_id, ".retract", "needs id, to tell what is retracted"),
            (self.segments.len() > MAX_SEGMENT_FIELDS, ".segments", "may have 16 fields at most"),
            (
                self.segments.keys().any(|field| !is_name(field, u8::is_ascii_alphabetic)),
                ".segments",
                "a field's name is 1 to 64 letters, digits, - and _",
            ),
            // Files end, and topics do not.
            (
                is_distinct && keeps_all && !self.topics.is_empty(),
                ".distinct",
                "excludes all among the periods, under which every value that the topics bring would be remembered for ever",
            ),
        ];
        mistakes.into_iter().find(|(is_made, ..)| *is_made).map_or(Ok(spans), |(_, key, cause)| Err(wrong(key, cause)))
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

    /// Each label is stored with this digest, so that one from another source is not served.
    pub fn label_digest(&self) -> Option<u32> {
        Some(xxhash_rust::xxh3::xxh3_64(json!(list(self.label.as_ref()?)).to_string().as_bytes()) as u32)
    }

    /// The digest is stored, so it covers only the keys that are set, in a form that no respelling changes.
    pub fn definition(&self, config: &Config) -> Definition {
        let mut meaning = BTreeMap::new();
        for (key, sources) in self.sources().into_iter().filter(|(key, _)| *key != "label") {
            meaning.extend(sources.as_ref().map(|sources| (key.to_owned(), json!(list(sources)))));
        }
        meaning
            .extend(self.segments.iter().map(|(field, sources)| (format!("segments {field}"), json!(list(sources)))));
        for (key, conditions) in [("where", &self.only), ("retract", &self.retract)] {
            meaning.extend(
                conditions.iter().map(|(source, values)| (format!("{key} {}", plain(source)), json!(accepted(values)))),
            );
        }
        let digest = xxhash_rust::xxh3::xxh3_128(json!(meaning).to_string().as_bytes());
        let of_topic = |topic: &String| (topic.clone(), mapping_digest(config.mappings.get(topic)));
        Definition {
            digest: format!("{digest:032x}"),
            decimals: self.decimals.unwrap_or(0) as u8,
            mappings: self.topics.iter().map(of_topic).collect(),
        }
    }
}

/// Of the keys of a topic's mapping that decide which records a ranking sees, and at what times. It is stored.
fn mapping_digest(mapping: Option<&MappingSettings>) -> String {
    let MappingSettings { envelope, each, pattern, time_zone, epoch_is_local, .. } =
        mapping.cloned().unwrap_or_default();
    let meaning = json!([envelope, each.as_deref().map(plain), pattern, time_zone, epoch_is_local]);
    format!("{:016x}", xxhash_rust::xxh3::xxh3_64(meaning.to_string().as_bytes()))
}
