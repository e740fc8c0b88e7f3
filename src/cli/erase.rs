//! `tallyd erase`

use anyhow::Result;
use serde::Serialize;
use tokio::runtime::Handle;

use super::Exit;
use super::output::{Format, table};
use crate::app::{App, Router};
use crate::config::UsageError;
use crate::decode::{NoMetadata, Rows};
use crate::sources::kafka::{Publication, Publisher};
use crate::stores::kafka::Kafka;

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
    /// Where the person's events may still lie.
    topics: Vec<Holder>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Holder {
    topic: String,
    /// -1 is for ever; null if it cannot be read.
    retention_ms: Option<i64>,
}

const ERASED: &str = "application.erased";

pub fn run(options: &Options, app: &App, runtime: &Handle) -> Result<Exit> {
    let event = serde_json::json!({ "type": ERASED, "formId": options.form, "applicationId": options.application });
    let event = event.to_string();
    let readers = app.built_in_pipelines();
    let mut rows = Rows::default();
    let is_off = || UsageError("the feature statistics is off".into());
    if !readers.iter().flat_map(|it| it.schema.event_types()).any(|kind| kind.name == ERASED) {
        return Err(is_off().into());
    }
    let decoder = app.decoder(&Default::default(), &readers).map_err(UsageError)?;
    let router = Router { app, readers: &readers, decoder: &decoder, mapping: None, topic: None };
    let routed = router.route(&decoder.decode_line(event.as_bytes(), &NoMetadata, &mut rows), &rows, true);
    if let Some(why) = routed.rejection {
        return Err(UsageError(why).into());
    }
    let topic = routed.outgoing.first().ok_or_else(is_off)?.topic;

    let kafka = Kafka::new(&app.config)?;
    kafka.any_broker()?;
    let mut publisher = Publisher::new(&kafka, runtime)?;
    // A compacted topic demands a key, and with this one no submission can take the erasure's place.
    publisher.publish(Publication::new(topic, Some(&event), event.as_bytes())).and_then(|()| publisher.settle())?;

    let mut names =
        Vec::from_iter(app.readers_of(topic).iter().filter(|it| !it.is_declared()).flat_map(|it| it.topics.clone()));
    names.push(kafka.dead_letter_topic().into());
    let mut settings = runtime.block_on(kafka.topic_settings(&names))?;
    let holder = |topic: String| {
        let settings = settings.remove(&topic).unwrap_or_default();
        let is_kept = settings.get("cleanup.policy").is_some_and(|policy| !policy.contains("delete"));
        Holder {
            topic,
            retention_ms: if is_kept { Some(-1) } else { settings.get("retention.ms").and_then(|it| it.parse().ok()) },
        }
    };
    let report = Report { published_to: topic.into(), topics: names.into_iter().map(holder).collect() };
    options.format.print(&report, |report| for_people(report, app))?;
    Ok(Exit::Done)
}

fn for_people(report: &Report, app: &App) -> String {
    let row = |holder: &Holder| {
        let kept = match holder.retention_ms {
            None => "not known".into(),
            Some(..0) => "for ever".into(),
            Some(millis) => format!("{} days, or until its segment ends", (millis as u64).div_ceil(86_400_000)),
        };
        [holder.topic.clone(), kept]
    };
    let effect = match app.database.as_ref().is_some_and(|database| database.is_managed()) {
        true => "A worker removes the person as soon as it reads that.",
        false => "In external mode that only evicts the cache: delete the row in your own database first.",
    };
    format!(
        "The erasure is published to {}. {effect}\n\
        Kafka still holds the person's events, and now this one with their id, as do backups:\n\n{}",
        report.published_to,
        table(["TOPIC", "KEEPS A RECORD"], report.topics.iter().map(row))
    )
}
