//! A `[mappings.NAME]` table as it is written; `decode::Decoder` gives it meaning.

use std::collections::BTreeMap;

use chrono_tz::Tz;
use serde::{Deserialize, Serialize};

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct MappingSettings {
    pub envelope: Envelope,
    #[serde(rename = "type")]
    pub one_type: Option<String>,
    pub type_from: Option<Sources>,
    pub types: BTreeMap<String, String>,
    pub fields: BTreeMap<String, Sources>,
    pub each: Option<String>,
    pub pattern: Option<String>,
    pub absent: Vec<String>,
    pub time_zone: Option<Tz>,
    pub time_format: Option<String>,
    pub duration_unit: DurationUnit,
    pub epoch_is_local: bool,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(untagged, expecting = "a source or a list of sources")]
pub enum Sources {
    One(String),
    FirstOf(Vec<String>),
}

impl Sources {
    pub fn as_slice(&self) -> &[String] {
        match self {
            Self::One(source) => std::slice::from_ref(source),
            Self::FirstOf(sources) => sources,
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Envelope {
    #[default]
    None,
    CloudEvents,
    Connect,
    Debezium,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum DurationUnit {
    S,
    #[default]
    Ms,
    Us,
    Ns,
}

impl DurationUnit {
    /// The power of ten that turns this unit into microseconds.
    pub fn to_micros(self) -> i32 {
        match self {
            Self::S => 6,
            Self::Ms => 3,
            Self::Us => 0,
            Self::Ns => -3,
        }
    }
}
