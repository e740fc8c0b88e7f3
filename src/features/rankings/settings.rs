//! `[rankings.NAME]`

use std::collections::BTreeMap;

use chrono_tz::Tz;

use serde::{Deserialize, Serialize};
use toml::Value;
use utoipa::ToSchema;

use super::NAME;
use crate::boards::Span;
use crate::calendar::Unit;
use crate::config::{Config, OneOrMore, UsageError, check_range, check_retention, section, texts};
use crate::decode::{SourceKind, source_kind};

use super::value_tests::Tests;

const MAX_SEGMENT_FIELDS: usize = 16;
const MAX_NAME_BYTES: usize = 64;
/// As a `version`: the record's place in the log.
pub(super) const LOG: &str = "log:";
/// These keys apply to the whole record, so they cannot have a `line:` source.
const KEYS_OF_RECORD: [&str; 4] = [".id", ".version", ".retract", ".lines"];

/// For each source, what its value is tested for; see [`Tests::parse`].
pub type Conditions = BTreeMap<String, Value>;

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ScoreName {
    Sum,
    Max,
    Min,
    Average,
    Latest,
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Order {
    Descending,
    Ascending,
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Ties {
    Shared,
    First,
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum OncePer {
    Day,
}

section!(Declaration {
    topics: Vec<String> = Vec::new(),
    item: Option<OneOrMore> = None,
    time: Option<OneOrMore> = None,
    label: Option<OneOrMore> = None,
    id: Option<OneOrMore> = None,
    version: Option<OneOrMore> = None,
    distinct: Option<OneOrMore> = None,
    weight: Option<OneOrMore> = None,
    minus: Option<OneOrMore> = None,
    multiplier: Option<OneOrMore> = None,
    lines: Option<OneOrMore> = None,
    decimals: Option<u32> = None,
    score: ScoreName = ScoreName::Sum,
    order: Option<Order> = None,
    min_count: u32 = 1,
    ties: Ties = Ties::Shared,
    once_per: Option<OncePer> = None,
    segments: BTreeMap<String, OneOrMore> = BTreeMap::new(),
    max_segments: u32 = 10_000,
    #[serde(rename = "where")]
    only: Conditions = Conditions::new(),
    retract: Conditions = Conditions::new(),
    periods: Vec<String> = texts(&["day", "week"]),
    time_zone: Option<Tz> = None,
    week_starts: Option<String> = None,
    day_starts: Option<String> = None,
    retention_days: u32 = 35,
    public: bool = false,
    catalog: Option<String> = None,
});

pub(super) fn is_name(name: &str, is_letter: fn(&u8) -> bool) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len())
        && name.bytes().all(|byte| is_letter(&byte) || byte.is_ascii_digit() || byte == b'-' || byte == b'_')
}

/// A mistake in the ranking `name`. `key` starts with a dot, or is empty for a mistake in the name.
pub(super) fn mistake(name: &str, key: &str, cause: &str) -> UsageError {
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
    pub const SHARED_SETTINGS: [&str; 23] = [
        "topics",
        "item",
        "time",
        "label",
        "id",
        "version",
        "distinct",
        "weight",
        "minus",
        "score",
        "min_count",
        "ties",
        "once_per",
        "multiplier",
        "lines",
        "decimals",
        "segments",
        "max_segments",
        "where",
        "retract",
        "time_zone",
        "week_starts",
        "day_starts",
    ];

    /// The keys whose value is a source.
    pub(super) fn sources(&self) -> [(&'static str, &Option<OneOrMore>); 10] {
        [
            ("item", &self.item),
            ("time", &self.time),
            ("label", &self.label),
            ("id", &self.id),
            ("version", &self.version),
            ("distinct", &self.distinct),
            ("weight", &self.weight),
            ("minus", &self.minus),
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
            Tests::parse(values).map_err(|cause| mistake(name, key, &format!("{source:?} {cause}")))?;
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

        if self.item.is_none() {
            return refuse(".item", "is missing; it says what is ranked");
        }
        if spans.is_empty() {
            return refuse(".periods", "must name a period");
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
}
