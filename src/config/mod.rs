//! The settings that all features share, with their defaults. A feature's own are in its folder.

pub mod duration;
mod file;
mod kafka_properties;
mod load;
mod mapping;
mod secrets;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use chrono_tz::Tz;
pub use file::read_text;
pub use kafka_properties::property_name;
pub use load::Settings;
pub use mapping::{DurationUnit, Envelope, Format, MappingSettings, OneOrMore};
use serde::{Deserialize, Serialize};

/// Wrong settings or usage: the process exits with status 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UsageError(pub String);

impl UsageError {
    pub fn in_settings(cause: impl Display) -> Self {
        Self(format!("wrong settings: {cause}"))
    }
}

/// Declares one table of the settings file, each key beside its default.
macro_rules! section {
    ($name:ident { $($(#[$attribute:meta])* $key:ident: $type:ty = $default:expr),* $(,)? }) => {
        // No `Debug`: some of these hold passwords.
        #[derive(Clone, serde::Deserialize, serde::Serialize)]
        #[serde(default, deny_unknown_fields, expecting = "a table")]
        pub struct $name { $($(#[$attribute])* pub $key: $type,)* }

        impl Default for $name {
            fn default() -> Self {
                Self { $($key: $default,)* }
            }
        }
    };
}
pub(crate) use section;

#[derive(Clone)]
pub struct Config {
    pub namespace: String,
    pub time_zone: Tz,
    pub kafka: KafkaSettings,
    pub schema_registry: RegistrySettings,
    pub redis: RedisSettings,
    pub database: DatabaseSettings,
    pub http: HttpSettings,
    pub worker: WorkerSettings,
    pub log: LogSettings,
    pub mappings: BTreeMap<String, MappingSettings>,
}

section!(KafkaSettings {
    brokers: String = "127.0.0.1:9092".into(),
    dead_letter_topic: String = "tallyd.dead-letters".into(),
    properties: BTreeMap<String, String> = BTreeMap::new(),
});

section!(RegistrySettings { url: Option<String> = None });

section!(RedisSettings {
    url: String = "redis://127.0.0.1:6379".into(),
    cluster: bool = false,
    sentinels: Vec<String> = Vec::new(),
    master_name: Option<String> = None,
    allow_eviction: bool = false,
});

/// As the tables are named in the SQL that tallyd is written with.
pub const TABLE_PREFIX: &str = "tallyd_";

section!(DatabaseSettings {
    url: String = "sqlite://tallyd.db".into(),
    mode: Mode = Mode::Managed,
    time_zone: Option<Tz> = None,
    table_prefix: String = TABLE_PREFIX.into(),
    queries: BTreeMap<String, String> = BTreeMap::new(),
});

section!(HttpSettings {
    listen: String = "127.0.0.1:8080".into(),
    admin_token: Option<OneOrMore> = None,
    ingest_token: Option<OneOrMore> = None,
    jwt_secret: Option<String> = None,
    cors_origins: Vec<String> = Vec::new(),
    // A load balancer must close a connection first, and Google's keep theirs for 600 s.
    #[serde(with = "duration")]
    idle_timeout: Duration = Duration::from_secs(620),
});

impl HttpSettings {
    pub fn opens_admin_routes(&self) -> bool {
        self.admin_token.is_some() || self.jwt_secret.is_some()
    }

    fn check_secrets(&self) -> Result<(), String> {
        let [admin, ingest] = [&self.admin_token, &self.ingest_token].map(|set| set.as_ref().map(OneOrMore::as_slice));
        let is_token = |token: &String| !token.is_empty() && token.bytes().all(|b| b.is_ascii_graphic());
        for (name, tokens) in [("admin", admin), ("ingest", ingest)] {
            if tokens.is_some_and(|tokens| tokens.is_empty() || !tokens.iter().all(is_token)) {
                return Err(format!(
                    "http.{name}_token: must be ASCII without spaces; leave it out to switch {name} routes off"
                ));
            }
        }
        if admin.zip(ingest).is_some_and(|(admin, ingest)| admin.iter().any(|token| ingest.contains(token))) {
            return Err("http.ingest_token: is also an admin token, so every sender could read everything".into());
        }
        match &self.jwt_secret {
            Some(secret) if secret.len() < 32 => Err("http.jwt_secret: must have at least 32 bytes".into()),
            _ => Ok(()),
        }
    }
}

section!(WorkerSettings {
    listen: Option<String> = None,
    #[serde(with = "duration")]
    max_delay: Duration = Duration::from_secs(30),
});

section!(LogSettings { format: LogFormat = LogFormat::Text, level: LogLevel = LogLevel::Info });

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Managed,
    External,
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Error,
    Warn,
    Info,
    Debug,
}

pub fn texts(items: &[&str]) -> Vec<String> {
    items.iter().map(|item| (*item).to_owned()).collect()
}

pub fn check_range(name: &str, value: u32, range: RangeInclusive<u32>) -> Result<(), UsageError> {
    let wrong = || UsageError::in_settings(format_args!("{name}: must be from {} to {}", range.start(), range.end()));
    range.contains(&value).then_some(()).ok_or_else(wrong)
}

pub fn check_retention(name: &str, days: u32) -> Result<(), UsageError> {
    check_range(name, days, 0..=36_500)
}

pub fn check_cache_ttl(name: &str, ttl: Duration) -> Result<(), UsageError> {
    check_range(&format!("{name}, in seconds"), u32::try_from(ttl.as_secs()).unwrap_or(u32::MAX), 0..=31_536_000)
}

fn is_name(name: &str, punctuation: &str) -> bool {
    (1..=200).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

impl Config {
    pub fn take(settings: &mut Settings) -> Result<Self, UsageError> {
        let config = Self {
            namespace: settings.take("namespace", "tallyd".into())?,
            time_zone: settings.take("time_zone", Tz::Asia__Seoul)?,
            kafka: settings.take("kafka", Default::default())?,
            schema_registry: settings.take("schema_registry", Default::default())?,
            redis: settings.take("redis", Default::default())?,
            database: settings.take("database", Default::default())?,
            http: settings.take("http", Default::default())?,
            worker: settings.take("worker", Default::default())?,
            log: settings.take("log", Default::default())?,
            mappings: settings.take_named("mappings")?,
        };
        config.validate().map_err(UsageError::in_settings)?;
        Ok(config)
    }

    pub fn check_topics(&self, inputs: &[String]) -> Result<(), UsageError> {
        let dead_letters = &self.kafka.dead_letter_topic;
        let cause = match inputs.iter().chain([dead_letters]).find(|topic| !is_name(topic, "._-")) {
            Some(topic) => format!("topic {topic:?}: a name is 1 to 200 letters, digits, or any of . _ -"),
            None if inputs.contains(dead_letters) => {
                "kafka.dead_letter_topic: is also an input topic, so rejected records would circle".into()
            }
            None => return Ok(()),
        };
        Err(UsageError::in_settings(cause))
    }

    fn validate(&self) -> Result<(), String> {
        if !is_name(&self.namespace, "._-:") {
            return Err("namespace: must be 1 to 200 letters, digits, or any of . _ - :".into());
        }
        kafka_properties::check(&self.kafka.properties).map_err(|cause| format!("kafka.properties: {cause}"))?;
        // PostgreSQL folds letter case, and cuts a name at 63 bytes.
        let prefix = &self.database.table_prefix;
        let starts_well = prefix.starts_with(|c: char| c.is_ascii_lowercase());
        if !starts_well || prefix.len() > 30 || !is_name(prefix, "_") || *prefix != prefix.to_lowercase() {
            return Err("database.table_prefix: must be 1 to 30 of a-z, 0-9 and _, and start with a letter".into());
        }
        if self.database.mode == Mode::Managed && !self.database.queries.is_empty() {
            return Err("database.queries: are only used with database.mode = \"external\"".into());
        }
        for (name, address) in [("http", Some(&self.http.listen)), ("worker", self.worker.listen.as_ref())] {
            if address.is_some_and(|a| a.rsplit_once(':').is_none_or(|(_, port)| port.parse::<u16>().is_err())) {
                return Err(format!("{name}.listen: must be HOST:PORT, such as 127.0.0.1:8080"));
            }
        }
        self.http.check_secrets()?;
        for (name, value) in
            [("http.idle_timeout", self.http.idle_timeout), ("worker.max_delay", self.worker.max_delay)]
        {
            if !(1..=86_400).contains(&value.as_secs()) {
                return Err(format!("{name}: must be from 1s to 24h"));
            }
        }
        match (self.redis.sentinels.is_empty(), &self.redis.master_name) {
            (true, Some(_)) => return Err("redis.master_name: is only used with redis.sentinels".into()),
            (false, _) if self.redis.cluster => return Err("redis.sentinels: exclude redis.cluster".into()),
            _ => {}
        }
        let is_origin = |origin: &str| origin.split_once("://").is_some_and(|(_, host)| is_name(host, ".-:[]"));
        if let Some(origin) = self.http.cors_origins.iter().find(|origin| *origin != "*" && !is_origin(origin)) {
            return Err(format!("http.cors_origins: {origin:?} must be * or SCHEME://HOST[:PORT], with no path"));
        }
        Ok(())
    }
}
