//! `tallyd send`

use std::sync::Arc;

use anyhow::{Context as _, Result, bail};
use indicatif::ProgressBar;
use serde::Serialize;
use tokio::runtime::Handle;

use super::Exit;
use super::file_options::FileOptions;
use super::output::Format;
use crate::app::{App, Outgoing, Router};
use crate::config::UsageError;
use crate::decode::{NoMetadata, Rows};
use crate::drivers::replay::Files;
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

pub fn run(options: &Options, app: &App, runtime: &Handle) -> Result<Exit> {
    let Files { inputs, mapping, readers, mut rejects } = options.files.open(app, &[])?;
    let (decoder, kafka) = (Arc::new(app.decoder(&mapping, &readers).map_err(UsageError)?), Kafka::new(&app.config)?);
    // Fails at once if Kafka is down.
    kafka.any_broker()?;
    let router =
        Router { app, readers: &readers, decoder: &decoder, mapping: options.files.mapping.as_deref(), topic: None };
    let (mut publisher, mut summary) = (Publisher::new(&kafka, runtime)?, Summary::default());
    let (progress, mut rows) = (ProgressBar::hidden(), Rows::default());
    let mut send_all = || {
        for input in &inputs {
            let mut records = input.open(&decoder, &progress).with_context(|| input.name.clone())?;
            let header = records.header().to_vec();
            while let Some(record) = records.next().with_context(|| input.name.clone())? {
                summary.read += 1;
                rows.clear();
                let is_value = record.is_value() && options.files.one_type.is_none();
                match router.route(&record.decode(&decoder, &NoMetadata, &mut rows), &rows, is_value) {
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
