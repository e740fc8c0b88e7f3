//! Reads files into projections.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use tokio::runtime::Handle;

use super::timings::Timings;
use super::when_not_held;
use crate::app::App;
use crate::calendar::{Moment, Window};
use crate::decode::{Decoded, Decoder, Event, Stream};
use crate::features::latency;
use crate::pipeline::{Counts, Outcome, Projection};
use crate::sources::files::{Block, Input, Record, Rejects};

const PREVIEWED: usize = 5;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub read: u64,
    #[serde(flatten)]
    pub counts: Counts,
    /// Of the applied timings, those that an earlier replay had counted.
    pub already_counted: u64,
    #[serde(skip)]
    pub has_timings: bool,
    /// The streams that had expired records.
    #[serde(skip)]
    pub expired_in: Vec<Stream>,
    /// In a dry run, the first few events as decoded.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub preview: Vec<Box<serde_json::value::RawValue>>,
}

pub struct Loader<'a> {
    pub app: &'a App,
    pub decoder: &'a Decoder,
    pub runtime: &'a Handle,
    pub rejects: &'a mut Rejects,
    pub window: Window,
    pub dry_run: bool,
    /// Events that have no projection or writer here are ignored.
    pub projections: HashMap<Stream, &'a mut dyn Projection>,
    pub timings: Option<latency::Writer>,
    /// Called after each commit.
    pub committed: &'a dyn Fn(Stream),
    pub summary: Summary,
}

/// The one that is being read.
struct File<'a> {
    input: &'a Input,
    header: Vec<u8>,
    progress: &'a ProgressBar,
    timings: Timings<'a>,
    now: Moment,
}

impl Loader<'_> {
    pub fn load_all(mut self, inputs: &[Input]) -> Result<Summary> {
        for input in inputs {
            let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}, {eta} left")?;
            let progress =
                ProgressBar::new(input.size().unwrap_or(0)).with_style(style).with_message(input.name.clone());
            let loaded = self.load(input, &progress);
            progress.finish_and_clear();
            loaded.with_context(|| input.name.clone())?;
        }
        if let Some(writer) = &mut self.timings {
            self.runtime.block_on(writer.compact_quiet(Duration::ZERO));
        }
        Ok(self.summary)
    }

    fn load(&mut self, input: &Input, progress: &ProgressBar) -> Result<()> {
        let mut records = input.open(self.decoder, progress)?;
        let timings = Timings::new(self.app, input, self.decoder, self.runtime);
        let mut file =
            File { input, header: records.header().to_vec(), progress, timings, now: self.app.calendar.now() };
        let (decoder, mut block) = (self.decoder, Block::default());
        loop {
            match records.next() {
                Ok(Some(record)) if record.is_json() => {
                    block.push(&record);
                    if block.is_full() {
                        block.drain(decoder, file.now, |record, decoded| self.take(&mut file, record, decoded))?;
                    }
                }
                other => {
                    block.drain(decoder, file.now, |record, decoded| self.take(&mut file, record, decoded))?;
                    let Some(record) = other? else { break };
                    let decoded = record.decode(decoder, file.now);
                    self.take(&mut file, &record, decoded)?;
                }
            }
        }
        if let Some(writer) = &mut self.timings {
            file.timings.commit(writer)?;
        }
        self.summary.already_counted += file.timings.already_counted;
        Stream::ALL.into_iter().try_for_each(|stream| self.commit_if(stream, |_| true))
    }

    fn take(&mut self, file: &mut File<'_>, record: &Record<'_>, decoded: Decoded<'_>) -> Result<()> {
        self.summary.read += 1;
        if self.summary.read.is_multiple_of(1024) {
            file.now = self.app.calendar.now();
        }
        if let Some(writer) = self.timings.as_mut().filter(|_| !self.dry_run) {
            if let Ok(Some(Event::Timing(_))) = decoded {
                self.summary.has_timings = true;
                file.timings.identify(record)?;
            }
            file.timings.pass(record, writer)?;
        }
        let event = match decoded {
            Ok(Some(event)) if self.window.is_everything() || self.selects(&event) => event,
            Ok(_) => {
                self.summary.counts.ignored += 1;
                return Ok(());
            }
            Err(rejection) => {
                self.summary.counts.rejected += 1;
                self.rejects.add(file.input, &file.header, record, &rejection, file.progress)?;
                return Ok(());
            }
        };
        if self.dry_run && self.summary.preview.len() < PREVIEWED {
            self.summary.preview.push(serde_json::value::RawValue::from_string(event.to_json())?);
        }
        let stream = event.kind().stream();
        let outcome = match (event, &mut self.timings) {
            (Event::Timing(timing), Some(writer)) => match writer.judge(&timing, file.now) {
                Ok(_) if self.dry_run => Outcome::Applied,
                Ok((request, route)) => {
                    file.timings.count(request, route);
                    Outcome::Applied
                }
                Err(outcome) => outcome,
            },
            (event, _) => {
                let outcome = self
                    .projections
                    .get_mut(&stream)
                    .map_or(Outcome::Ignored, |projection| projection.fold(event, file.now));
                self.commit_if(stream, |projection| projection.is_full())?;
                outcome
            }
        };
        self.summary.counts.add(outcome);
        if outcome == Outcome::Expired && !self.summary.expired_in.contains(&stream) {
            self.summary.expired_in.push(stream);
        }
        Ok(())
    }

    /// A cancellation has no time, and belongs with its reservation wherever that is.
    fn selects(&self, event: &Event<'_>) -> bool {
        event.time().is_none_or(|time| self.window.contains(self.app.calendar.day_of(time)))
    }

    /// These events are idempotent, so they need no checkpoint.
    fn commit_if(&mut self, stream: Stream, due: fn(&dyn Projection) -> bool) -> Result<()> {
        match self.projections.get_mut(&stream).filter(|projection| due(&***projection)) {
            Some(projection) if self.dry_run => projection.clear(),
            Some(projection) => {
                when_not_held(|| self.runtime.block_on(projection.commit(&[])))?;
                (self.committed)(stream);
            }
            None => {}
        }
        Ok(())
    }
}
