//! `tallyd erase`

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;
use tokio::runtime::Handle;

use super::Exit;
use super::output::{Format, table};
use crate::app::{App, Router};
use crate::config::{MappingSettings, UsageError};
use crate::decode::{NoMetadata, Rows};
use crate::sources::kafka::{Publication, Publisher};
use crate::stores::kafka::Kafka;

const ERASED: &str = "application.erased";
const DAY_MILLIS: u64 = 86_400_000;
/// How `retention.ms` says that records are never deleted.
const FOR_EVER: i64 = -1;

#[derive(clap::Args)]
pub struct Options {
    /// The form's id
    #[arg(long, value_name = "ID", allow_hyphen_values = true)]
    form: String,
    /// The application's id
    #[arg(long, value_name = "ID", allow_hyphen_values = true)]
    application: String,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    published_to: String,
    /// The topics that may still hold the person's events.
    topics: Vec<TopicRetention>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct TopicRetention {
    topic: String,
    /// -1 means for ever. Null if the retention cannot be read.
    retention_ms: Option<i64>,
}

pub fn run(options: &Options, app: &App, runtime: &Handle) -> Result<Exit> {
    let event = serde_json::json!({ "type": ERASED, "formId": options.form, "applicationId": options.application });
    let event = event.to_string();
    let topic = topic_for(&event, app)?;

    let kafka = Kafka::new(&app.config)?;
    // Fails at once if Kafka is down.
    kafka.any_broker()?;
    let mut publisher = Publisher::new(&kafka, runtime)?;
    // A compacted topic demands a key. With the event itself as its key, no submission can take the erasure's place.
    publisher.publish(Publication::new(&topic, Some(&event), event.as_bytes()))?;
    publisher.settle()?;

    let topics = topics_holding_events(&topic, app, &kafka, runtime)?;
    let report = Report { published_to: topic, topics };
    options.format.print(&report, |report| for_people(report, app))?;
    Ok(Exit::Done)
}

/// Checks the erasure as a worker would, and returns the topic to publish it to.
fn topic_for(event: &str, app: &App) -> Result<String, UsageError> {
    let feature_is_off = || UsageError("the feature statistics is off".into());
    let readers = app.built_in_pipelines();
    let has_reader = readers.iter().flat_map(|reader| reader.schema.event_types()).any(|kind| kind.name == ERASED);
    if !has_reader {
        return Err(feature_is_off());
    }

    let decoder = app.decoder(&MappingSettings::default(), &readers).map_err(UsageError)?;
    let mut rows = Rows::default();
    let decoded = decoder.decode_line(event.as_bytes(), &NoMetadata, &mut rows);

    let router = Router { app, readers: &readers, decoder: &decoder, mapping: None, topic: None };
    let routed = router.route(&decoded, &rows, true);
    if let Some(cause) = routed.rejection {
        return Err(UsageError(cause));
    }
    let outgoing = routed.outgoing.first().ok_or_else(feature_is_off)?;
    Ok(outgoing.topic.to_owned())
}

/// All topics of the built-in pipelines that read `erasure_topic`, and the dead-letter topic.
fn topics_holding_events(
    erasure_topic: &str,
    app: &App,
    kafka: &Kafka,
    runtime: &Handle,
) -> Result<Vec<TopicRetention>> {
    let mut names: Vec<String> = Vec::new();
    for reader in app.readers_of(erasure_topic) {
        if !reader.is_declared() {
            names.extend_from_slice(&reader.topics);
        }
    }
    names.push(kafka.dead_letter_topic().into());

    let mut settings_by_topic = runtime.block_on(kafka.topic_settings(&names))?;
    let mut topics = Vec::new();
    for topic in names {
        let settings = settings_by_topic.remove(&topic).unwrap_or_default();
        topics.push(TopicRetention { topic, retention_ms: retention_ms(&settings) });
    }
    Ok(topics)
}

fn retention_ms(topic_settings: &BTreeMap<String, String>) -> Option<i64> {
    let never_deletes = topic_settings.get("cleanup.policy").is_some_and(|policy| !policy.contains("delete"));
    if never_deletes {
        return Some(FOR_EVER);
    }
    topic_settings.get("retention.ms")?.parse().ok()
}

impl TopicRetention {
    fn row(&self) -> [String; 2] {
        let retention = match self.retention_ms {
            None => "not known".into(),
            Some(..0) => "for ever".into(),
            Some(millis) => format!("{} days, or until its segment ends", (millis as u64).div_ceil(DAY_MILLIS)),
        };
        [self.topic.clone(), retention]
    }
}

fn for_people(report: &Report, app: &App) -> String {
    let is_managed = app.database.as_ref().is_some_and(|database| database.is_managed());
    let effect = if is_managed {
        "A worker removes the person as soon as it reads that."
    } else {
        "In external mode that only evicts the cache: delete the row in your own database first."
    };
    format!(
        "The erasure is published to {}. {effect}\n\
        Kafka still holds the person's events, and now this one with their id, as do backups:\n\n{}",
        report.published_to,
        table(["TOPIC", "KEEPS A RECORD"], report.topics.iter().map(TopicRetention::row))
    )
}
