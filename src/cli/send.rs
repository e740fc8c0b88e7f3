//! `tallyd send`

use std::sync::Arc;

use anyhow::{Context as _, Result, bail};
use indicatif::ProgressBar;
use serde::Serialize;
use tokio::runtime::Handle;

use super::Exit;
use super::file_options::{FileOptions, no_readers};
use super::mends::Mends;
use super::output::Format;
use crate::app::{App, Outgoing, Routed, Router};
use crate::config::UsageError;
use crate::decode::{NoMetadata, Rows};
use crate::drivers::replay::Files;
use crate::sources::files::Record;
use crate::sources::kafka::{ExportedLetter, Publication, Publisher};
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
    let Files { inputs, mapping, readers, mut rejects, .. } = options.files.open(app, &[])?;
    let decoder = Arc::new(app.decoder(&mapping, &readers).map_err(UsageError)?);
    let kafka = Kafka::new(&app.config)?;
    // Fails at once if Kafka is down.
    kafka.any_broker()?;
    let router =
        Router { app, readers: &readers, decoder: &decoder, mapping: options.files.mapping.as_deref(), topic: None };
    let mut publisher = Publisher::new(&kafka, runtime)?;
    let mut summary = Summary::default();
    let progress = ProgressBar::hidden();
    let mut rows = Rows::default();
    let mut mends = Mends::new(app, &kafka, runtime);
    // Returns why the record is rejected, if it is.
    let mut send_record = |record: &Record<'_>| -> Result<Option<String>> {
        summary.read += 1;
        match ExportedLetter::parse(record.raw) {
            Some(Ok(letter)) => {
                return Ok(Some(mends.send(&letter, &mut publisher)?.join("; ")).filter(|why| !why.is_empty()));
            }
            Some(Err(why)) => return Ok(Some(why)),
            None if readers.is_empty() => return Err(no_readers().into()),
            None => {}
        }
        rows.clear();
        let is_value = record.is_value() && options.files.one_type.is_none();
        let Routed { outgoing, rejection } =
            router.route(&record.decode(&decoder, &NoMetadata, &mut rows), &rows, is_value);
        summary.ignored += u64::from(outgoing.is_empty() && rejection.is_none());
        for Outgoing { topic, key, value } in &outgoing {
            publisher.publish(Publication::new(
                topic,
                key.as_deref(),
                value.as_ref().map_or(record.raw, String::as_bytes),
            ))?;
        }
        Ok(rejection.map(|why| decoder.explain(why, record.raw, &NoMetadata)))
    };
    let mut send_all = || {
        for input in &inputs {
            let opened = input.open(&decoder, &progress).with_context(|| input.name.clone());
            let mut records = opened.map_err(|error| if readers.is_empty() { no_readers().into() } else { error })?;
            let header = records.header().to_vec();
            while let Some(record) = records.next().with_context(|| input.name.clone())? {
                if let Some(why) = send_record(&record)? {
                    rejects.add(input, &header, &record, &why, &progress)?;
                }
            }
        }
        anyhow::Ok(())
    };
    let read = send_all();
    publisher.settle()?;
    mends.resolve()?;
    match read {
        Err(error) if error.is::<UsageError>() => return Err(error),
        Err(error) => bail!("{error:#}; {} records before that were sent", publisher.delivered),
        Ok(()) => {}
    }
    decoder.unused_in_files().iter().for_each(|source| tracing::warn!("{}", source.never_had_a_value()));
    summary.sent = publisher.delivered;
    summary.rejected = rejects.count;
    options.format.print(&summary, |s| {
        format!("{} read: {} sent, {} ignored, {} rejected", s.read, s.sent, s.ignored, s.rejected)
    })?;
    Ok(Exit::after(summary.rejected))
}
