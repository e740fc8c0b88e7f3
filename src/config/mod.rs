//! The settings, with their defaults.

mod load;
mod mapping;

use std::collections::BTreeMap;
use std::time::Duration;

use chrono_tz::Tz;
use serde::{Deserialize, Serialize};

pub use mapping::{Envelope, MappingSettings, Sources};

/// Wrong settings or usage: the process exits with status 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UsageError(pub String);

/// Declares one table of the settings file, each key beside its default.
macro_rules! section {
    ($name:ident { $($(#[$attribute:meta])* $key:ident: $type:ty = $default:expr),* $(,)? }) => {
        // No `Debug`: some of these hold passwords.
        #[derive(Clone, Deserialize, Serialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct $name { $($(#[$attribute])* pub $key: $type,)* }

        impl Default for $name {
            fn default() -> Self {
                Self { $($key: $default,)* }
            }
        }
    };
}

section!(Config {
    namespace: String = "tallyd".into(),
    time_zone: Tz = Tz::Asia__Seoul,
    kafka: KafkaSettings = KafkaSettings::default(),
    redis: RedisSettings = RedisSettings::default(),
    database: DatabaseSettings = DatabaseSettings::default(),
    http: HttpSettings = HttpSettings::default(),
    worker: WorkerSettings = WorkerSettings::default(),
    log: LogSettings = LogSettings::default(),
    ranking: RankingSettings = RankingSettings::default(),
    latency: LatencySettings = LatencySettings::default(),
    statistics: StatisticsSettings = StatisticsSettings::default(),
    mappings: BTreeMap<String, MappingSettings> = BTreeMap::new(),
});

section!(KafkaSettings {
    brokers: String = "127.0.0.1:9092".into(),
    dead_letter_topic: String = "tallyd.dead-letters".into(),
    properties: BTreeMap<String, String> = BTreeMap::new(),
});

section!(RedisSettings { url: String = "redis://127.0.0.1:6379".into(), cluster: bool = false });

section!(DatabaseSettings {
    url: String = "sqlite://tallyd.db".into(),
    mode: Mode = Mode::Managed,
    time_zone: Option<Tz> = None,
    queries: Queries = Queries::default(),
});

section!(Queries {
    accommodations: Option<String> = None,
    forms: Option<String> = None,
    applications: Option<String> = None,
});

section!(HttpSettings {
    listen: String = "127.0.0.1:8080".into(),
    admin_token: Option<String> = None,
    cors_origins: Vec<String> = Vec::new(),
});

section!(WorkerSettings {
    listen: Option<String> = None,
});

section!(LogSettings { format: LogFormat = LogFormat::Text, level: LogLevel = LogLevel::Info });

section!(RankingSettings {
    topics: Vec<String> = texts(&["reservations"]),
    accommodation_topics: Vec<String> = texts(&["accommodations"]),
    retention_days: u32 = 35,
    #[serde(with = "humantime_serde")]
    cache_ttl: Duration = Duration::from_secs(60),
    list_unknown: bool = false,
});

section!(LatencySettings {
    topics: Vec<String> = texts(&["request-timings"]),
    retention_days: u32 = 7,
    max_samples: u32 = 1000,
    max_routes: u32 = 1000,
    include_prefixes: Vec<String> = Vec::new(),
    exclude_substrings: Vec<String> =
        texts(&["data-collection-performance", "/api/v1/admin/latency", "/actuator", "/healthz", "/readyz"]),
});

section!(StatisticsSettings {
    topics: Vec<String> = texts(&["applications"]),
    #[serde(with = "humantime_serde")]
    cache_ttl: Duration = Duration::from_secs(30 * 60),
    min_applicants: u32 = 3,
    release_step: u32 = 5,
    round_to: u32 = 1,
    also_evict: Vec<String> = Vec::new(),
});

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

fn texts(items: &[&str]) -> Vec<String> {
    items.iter().map(|item| (*item).to_owned()).collect()
}

/// Checkpoints decide where reading starts; these Kafka properties would take that from them, or
/// let a dead letter go unacknowledged.
const RESERVED_PROPERTIES: [&str; 9] = [
    "group.id",
    "enable.auto.commit",
    "enable.auto.offset.store",
    "auto.offset.reset",
    "enable.partition.eof",
    "isolation.level",
    "acks",
    "request.required.acks",
    "transactional.id",
];

impl Config {
    /// Every topic that a consumer reads, once.
    pub fn input_topics(&self) -> Vec<String> {
        let lists =
            [&self.ranking.topics, &self.ranking.accommodation_topics, &self.latency.topics, &self.statistics.topics];
        let topics: indexmap::IndexSet<&String> = lists.into_iter().flatten().collect();
        topics.into_iter().cloned().collect()
    }

    fn validate(&self) -> Result<(), String> {
        let is_name = |name: &str, extra: &str| {
            (1..=200).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || extra.contains(c))
        };
        if !is_name(&self.namespace, "._-:") {
            return Err("namespace: must be 1 to 200 letters, digits, or any of . _ - :".into());
        }
        let topics = self.input_topics();
        if let Some(topic) = topics.iter().chain([&self.kafka.dead_letter_topic]).find(|t| !is_name(t, "._-")) {
            return Err(format!("topic {topic:?}: a name is 1 to 200 letters, digits, or any of . _ -"));
        }
        if topics.contains(&self.kafka.dead_letter_topic) {
            return Err("kafka.dead_letter_topic: is also an input topic, so rejected records would circle".into());
        }
        if let Some(name) = RESERVED_PROPERTIES.iter().find(|name| self.kafka.properties.contains_key(**name)) {
            return Err(format!("kafka.properties: {name} is set by tallyd, whose counts depend on it; remove it"));
        }
        let seconds = |ttl: Duration| u32::try_from(ttl.as_secs()).unwrap_or(u32::MAX);
        for (name, value, range) in [
            ("ranking.retention_days", self.ranking.retention_days, 0..=36_500),
            ("ranking.cache_ttl, in seconds", seconds(self.ranking.cache_ttl), 0..=31_536_000),
            ("latency.retention_days", self.latency.retention_days, 0..=36_500),
            ("latency.max_samples", self.latency.max_samples, 1..=100_000),
            ("latency.max_routes", self.latency.max_routes, 1..=10_000),
            ("statistics.cache_ttl, in seconds", seconds(self.statistics.cache_ttl), 0..=31_536_000),
            ("statistics.release_step", self.statistics.release_step, 1..=1_000_000),
            ("statistics.round_to", self.statistics.round_to, 1..=1_000_000),
        ] {
            if !range.contains(&value) {
                return Err(format!("{name}: must be from {} to {}", range.start(), range.end()));
            }
        }
        for (name, address) in [("http", Some(&self.http.listen)), ("worker", self.worker.listen.as_ref())] {
            if address.is_some_and(|a| a.rsplit_once(':').is_none_or(|(_, port)| port.parse::<u16>().is_err())) {
                return Err(format!("{name}.listen: must be HOST:PORT, such as 127.0.0.1:8080"));
            }
        }
        if self.http.admin_token.iter().any(|token| token.is_empty() || !token.bytes().all(|b| b.is_ascii_graphic())) {
            return Err(
                "http.admin_token: must be ASCII without spaces; leave it out to switch admin routes off".into()
            );
        }
        let is_origin = |origin: &str| origin.split_once("://").is_some_and(|(_, host)| is_name(host, ".-:[]"));
        if let Some(origin) = self.http.cors_origins.iter().find(|origin| *origin != "*" && !is_origin(origin)) {
            return Err(format!("http.cors_origins: {origin:?} must be * or SCHEME://HOST[:PORT], with no path"));
        }
        if self.latency.exclude_substrings.iter().any(String::is_empty) {
            return Err("latency.exclude_substrings: an empty text would exclude every request".into());
        }
        Ok(())
    }
}
