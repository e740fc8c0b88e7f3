//! `tallyd send`

use std::sync::Arc;

use anyhow::{Context as _, Result, bail};
use indicatif::ProgressBar;
use serde::Serialize;
use tokio::runtime::Handle;

use super::Exit;
use super::file_options::FileOptions;
use super::output::Format;
use crate::app::App;
use crate::config::UsageError;
use crate::decode::{Decoder, NoMetadata, Rows, Share};
use crate::drivers::replay::Files;
use crate::pipeline::Pipeline;
use crate::sources::files::Record;
use crate::sources::kafka::Publisher;
use crate::stores::kafka::Kafka;

#[derive(clap::Args)]
#[command(mut_arg("files", |files| files.required(true)))]
pub struct Options {
    #[command(flatten)]
    files: FileOptions,
    #[command(flatten)]
    format: Format,
}

#[derive(Default, Serialize)]
struct Summary {
    read: u64,
    sent: u64,
    ignored: u64,
    rejected: u64,
}

/// What is to be published. Without a value of its own, that is the record as it stands.
struct Outgoing<'a> {
    topic: &'a str,
    key: Option<String>,
    value: Option<String>,
}

struct Router<'a> {
    app: &'a App,
    options: &'a FileOptions,
    readers: &'a [Arc<Pipeline>],
    decoder: &'a Decoder,
}

pub fn run(options: &Options, app: &App, runtime: &Handle) -> Result<Exit> {
    let Files { inputs, mapping, readers, mut rejects } = options.files.open(app, &[])?;
    let (decoder, kafka) = (Arc::new(app.decoder(&mapping, &readers).map_err(UsageError)?), Kafka::new(&app.config)?);
    kafka.topics(&app.input_topics())?;
    let router = Router { app, options: &options.files, readers: &readers, decoder: &decoder };
    let (mut publisher, mut summary) = (Publisher::new(&kafka, runtime)?, Summary::default());
    let (progress, mut rows) = (ProgressBar::hidden(), Rows::default());
    let mut send_all = || {
        for input in &inputs {
            let mut records = input.open(&decoder, &progress).with_context(|| input.name.clone())?;
            let header = records.header().to_vec();
            while let Some(record) = records.next().with_context(|| input.name.clone())? {
                summary.read += 1;
                match router.route(&record, &mut rows) {
                    Ok(all) if all.is_empty() => summary.ignored += 1,
                    Ok(all) => all.iter().try_for_each(|Outgoing { topic, key, value }| {
                        publisher.publish(topic, key.as_deref(), value.as_ref().map_or(record.raw, String::as_bytes))
                    })?,
                    Err(why) => rejects.add(
                        input,
                        &header,
                        &record,
                        &decoder.explain(why, record.raw, &NoMetadata),
                        &progress,
                    )?,
                }
            }
        }
        anyhow::Ok(())
    };
    let (read, settled) = (send_all(), publisher.settle(0));
    settled?;
    if let Err(error) = read {
        bail!("{error:#}; {} records before that were sent", publisher.delivered);
    }
    decoder.unused_in_files().iter().for_each(|source| tracing::warn!("{}", source.never_had_a_value()));
    (summary.sent, summary.rejected) = (publisher.delivered, rejects.count);
    options.format.print(&summary, |s| {
        format!("{} read: {} sent, {} ignored, {} rejected", s.read, s.sent, s.ignored, s.rejected)
    })?;
    Ok(Exit::after(summary.rejected))
}

impl<'a> Router<'a> {
    fn route(&self, record: &Record<'_>, rows: &mut Rows) -> Result<Vec<Outgoing<'a>>, String> {
        rows.clear();
        let (decoded, mut all) = (record.decode(self.decoder, rows), Vec::<Outgoing<'a>>::new());
        for (reader, pipeline) in self.readers.iter().enumerate() {
            let events = match self.decoder.share(reader, &decoded, rows, self.app.calendar.now()) {
                Share::Events(events) => events,
                Share::Rejected(why) => return Err(pipeline.rejection(why)),
                Share::Ignored | Share::Nothing => continue,
            };
            for event in events {
                let inspected = (pipeline.schema.inspect)(event).map_err(|why| pipeline.rejection(why))?;
                let (topic, as_it_stands) = self.destination(pipeline, record.is_value(), event.type_name())?;
                if !as_it_stands || all.iter().all(|other| other.topic != topic) {
                    all.push(Outgoing { topic, key: inspected.key, value: (!as_it_stands).then(inspected.json) });
                }
            }
        }
        Ok(all)
    }

    /// The topic, and whether that reads the record as it stands; if not, it goes in tallyd's own shape.
    fn destination(&self, pipeline: &'a Pipeline, is_value: bool, type_name: &str) -> Result<(&'a str, bool), String> {
        let (topics, mappings, named) = (&pipeline.topics, &self.app.config.mappings, self.options.mapping.as_ref());
        let as_it_stands = is_value && self.options.one_type.is_none();
        let of_mapping = topics.iter().find(|topic| as_it_stands && Some(*topic) == named);
        let unmapped = topics.iter().find(|topic| !mappings.contains_key(*topic));
        if !pipeline.schema.has_types() {
            let usual = topics
                .iter()
                .find(|topic| mappings.contains_key(*topic))
                .or(unmapped)
                .filter(|_| is_value && named.is_none());
            let why = "none of its topics reads this record as it stands; store it with `tallyd replay`";
            return of_mapping
                .or(usual)
                .map(|topic| (topic.as_str(), true))
                .ok_or_else(|| pipeline.rejection(why.into()));
        }
        match (of_mapping, unmapped) {
            (Some(topic), _) => Ok((topic, true)),
            (None, Some(topic)) => Ok((topic, as_it_stands && named.is_none())),
            (None, None) => Err(format!("type: the settings have no topic without a mapping for {type_name}")),
        }
    }
}
