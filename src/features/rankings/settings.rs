//! `[rankings.NAME]`

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;
use toml::Value;

use super::NAME;
use crate::boards::Span;
use crate::calendar::Unit;
use crate::config::{OneOrMore, UsageError, check_range, check_retention, section, texts};
use crate::decode::check_source;
use crate::pipeline::periods::Definition;

const MAX_SEGMENT_FIELDS: usize = 16;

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
    decimals: u32 = 0,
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

fn is_name(name: &str, is_letter: fn(&u8) -> bool) -> bool {
    (1..=64).contains(&name.len())
        && name.bytes().all(|b| is_letter(&b) || b.is_ascii_digit() || b == b'-' || b == b'_')
}

impl Declaration {
    /// The keys on which workers must agree. They follow the stored periods and retention anyway.
    pub const FOR_WRITERS: [&str; 14] = [
        "topics",
        "item",
        "time",
        "label",
        "id",
        "version",
        "distinct",
        "weight",
        "multiplier",
        "decimals",
        "segments",
        "max_segments",
        "where",
        "retract",
    ];

    /// The keys whose value is a source, in the order of their fields.
    pub fn sources(&self) -> [(&'static str, &Option<OneOrMore>); 8] {
        [
            ("item", &self.item),
            ("time", &self.time),
            ("label", &self.label),
            ("id", &self.id),
            ("version", &self.version),
            ("distinct", &self.distinct),
            ("weight", &self.weight),
            ("multiplier", &self.multiplier),
        ]
    }

    /// Returns its periods.
    pub fn check(&self, name: &str, has_reservations: bool) -> Result<Vec<Span>, UsageError> {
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
        check_range(&format!("{NAME}.{name}.decimals"), self.decimals, 0..=9)?;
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
            sources.iter().try_for_each(|source| check_source(source)).map_err(|cause| wrong(&key, &cause))?;
        }
        for (key, conditions) in [(".where", &self.only), (".retract", &self.retract)] {
            for (source, values) in conditions {
                check_source(source).map_err(|cause| wrong(key, &cause))?;
                let cause =
                    format!("{source:?} must have a string, an integer or a boolean, or a list of those; none empty");
                accepted(values).ok_or_else(|| wrong(key, &cause))?;
            }
        }
        let (has_id, is_distinct) = (self.id.is_some(), self.distinct.is_some());
        let keeps_all = spans.contains(&Span::Calendar(Unit::All));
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

    /// The digest is stored, so it covers only the keys that are set, in a form that no respelling changes.
    pub fn definition(&self) -> Definition {
        let plain =
            |source: &String| if source.contains([':', '/', '~']) { source.clone() } else { format!("/{source}") };
        let list = |sources: &OneOrMore| Vec::from_iter(sources.as_slice().iter().map(plain));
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
        Definition { digest: format!("{digest:032x}"), decimals: self.decimals as u8 }
    }
}
