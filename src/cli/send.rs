//! `tallyd send`

use std::collections::VecDeque;

use anyhow::{Context as _, Result, anyhow, bail};
use futures_util::FutureExt;
use indicatif::ProgressBar;
use rdkafka::producer::{DeliveryFuture, FutureProducer, FutureRecord};
use serde::Serialize;
use tokio::runtime::Handle;

use super::Exit;
use super::file_options::FileOptions;
use super::output::Format;
use crate::app::App;
use crate::config::UsageError;
use crate::decode::{Event, Rejection};
use crate::stores::kafka::{Context, Kafka};

const MAX_IN_FLIGHT: usize = 20_000;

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

/// Publishes without waiting for each record, and knows how many the broker has taken.
pub struct Publisher<'a> {
    producer: FutureProducer<Context>,
    runtime: &'a Handle,
    in_flight: VecDeque<DeliveryFuture>,
    delivered: u64,
}

impl<'a> Publisher<'a> {
    pub fn new(kafka: &Kafka, runtime: &'a Handle) -> Result<Self, UsageError> {
        let producer = kafka.producer(&[
            ("enable.idempotence", "true"),
            ("compression.type", "lz4"),
            ("message.timeout.ms", "60000"),
            ("topic.metadata.propagation.max.ms", "3000"),
        ])?;
        Ok(Self { producer, runtime, in_flight: VecDeque::new(), delivered: 0 })
    }

    pub fn publish(&mut self, topic: &str, key: Option<&str>, value: &[u8]) -> Result<()> {
        self.settle(MAX_IN_FLIGHT)?;
        let mut record = FutureRecord::to(topic).payload(value);
        record.key = key;
        let delivery = self
            .producer
            .send_result(record)
            .map_err(|(error, _)| anyhow!("the topic {topic} did not take a record: {error}"))?;
        self.in_flight.push_back(delivery);
        Ok(())
    }

    /// Waits until at most `left` are in flight, and notes those that have arrived besides.
    pub fn settle(&mut self, left: usize) -> Result<()> {
        loop {
            let must_wait = self.in_flight.len() > left;
            let delivery = self.in_flight.front_mut();
            match delivery.and_then(|delivery| {
                if must_wait { Some(self.runtime.block_on(delivery)) } else { delivery.now_or_never() }
            }) {
                None => return Ok(()),
                Some(result) => result?.map_err(|(error, record)| {
                    let (topic, count) = (rdkafka::Message::topic(&record), self.delivered);
                    anyhow!("the topic {topic} did not take a record, after {count} were sent: {error}")
                })?,
            };
            self.in_flight.pop_front();
            self.delivered += 1;
        }
    }
}

/// Keeps a submission and its correction in one partition, and so in order.
fn key_of<'e>(event: &'e Event<'_>) -> Option<&'e str> {
    match event {
        Event::Submission(submission) => Some(submission.application_id.as_str()),
        _ => None,
    }
}

pub fn run(options: &Options, app: &App, runtime: &Handle) -> Result<Exit> {
    let (decoder, inputs, mut rejects) =
        (options.files.decoder(app)?, options.files.inputs()?, options.files.rejects()?);
    let kafka = Kafka::new(&app.config)?;
    kafka.topics(&app.config.input_topics())?;
    let (mut publisher, mut summary, progress) =
        (Publisher::new(&kafka, runtime)?, Summary::default(), ProgressBar::hidden());
    let mut send_all = || {
        for input in &inputs {
            let mut records = input.open(&decoder, &progress).with_context(|| input.name.clone())?;
            let header = records.header().to_vec();
            while let Some(record) = records.next().with_context(|| input.name.clone())? {
                summary.read += 1;
                let routed = record.decode(&decoder, app.calendar.now()).and_then(|event| {
                    event
                        .map(|event| Ok((destination(app, &options.files, &event, record.is_json())?, event)))
                        .transpose()
                });
                match routed {
                    Ok(Some(((topic, true), event))) => publisher.publish(topic, key_of(&event), record.raw)?,
                    Ok(Some(((topic, false), event))) => {
                        publisher.publish(topic, key_of(&event), event.to_json().as_bytes())?
                    }
                    Ok(None) => summary.ignored += 1,
                    Err(rejection) => rejects.add(input, &header, &record, &rejection, &progress)?,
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
    (summary.sent, summary.rejected) = (publisher.delivered, rejects.count);
    options.format.print(&summary, |s| {
        format!("{} read: {} sent, {} ignored, {} rejected", s.read, s.sent, s.ignored, s.rejected)
    })?;
    Ok(Exit::after(summary.rejected))
}

/// The topic, and whether that reads the record as it stands; if not, it goes in tallyd's own shape.
fn destination<'a>(
    app: &'a App,
    options: &FileOptions,
    event: &Event<'_>,
    is_json: bool,
) -> Result<(&'a str, bool), Rejection> {
    let topics = event.kind().stream().topics(&app.config);
    let as_it_stands = is_json && options.one_type.is_none();
    let of_mapping = topics.iter().find(|topic| as_it_stands && Some(*topic) == options.mapping.as_ref());
    let unmapped = topics.iter().find(|topic| !app.config.mappings.contains_key(*topic));
    match (of_mapping, unmapped) {
        (Some(topic), _) => Ok((topic, true)),
        (None, Some(topic)) => Ok((topic, as_it_stands && options.mapping.is_none())),
        (None, None) => {
            Err(format!("type: the settings have no topic without a mapping for {}", event.kind().name()).into())
        }
    }
}
