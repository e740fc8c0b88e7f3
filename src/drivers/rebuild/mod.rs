//! Reads the topics again into staging, holds live commits for a moment, catches up with exactly the live
//! checkpoints, and swaps the data.

mod files;
mod losses;
mod mends;
mod part;
mod reading;

use std::convert::Infallible;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use serde::Serialize;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use self::part::{Part, Swapped};
use super::replay::{Evictions, Files, Loader, Pass, Request, Summary, Target};
use crate::app::App;
use crate::decode::Amount;
use crate::pipeline::{Hold, Pipeline, keep_holding};
use crate::sources::kafka::{DeadLetters, RejectionLog};
use crate::stores::StoreError;
use crate::stores::kafka::Kafka;
use crate::terminal::shell_line;

const MAX_ATTEMPTS: u32 = 60;
/// The wait after a disturbed attempt is random, so that two rebuilds do not keep disturbing each other.
const RETRY_MILLIS: Range<u64> = 200..1000;

pub struct Rebuild<'a> {
    pub app: &'a App,
    pub kafka: &'a Kafka,
    pub runtime: &'a Handle,
    pub stop: &'a CancellationToken,
    pub rejection_log: Arc<RejectionLog>,
    pub request: Request,
    /// The words of the command line that asked for the rebuild.
    pub command: Vec<String>,
    pub dry_run: bool,
    /// `--yes`: totals may go down.
    pub may_lower: bool,
    /// `--force`: go on although Kafka has lost records, or the dead letters cannot be read.
    pub force: bool,
}

#[derive(Serialize)]
pub struct Total {
    pub of: String,
    pub before: Amount,
    pub after: Amount,
}

pub struct Report {
    pub summary: Summary,
    pub totals: Vec<Total>,
    pub replaced: bool,
}

/// How a rebuild that has not failed ends.
struct Built {
    summary: Summary,
    is_replaced: bool,
}

/// How one try at replacing the live data ends.
enum Attempt {
    Replaced,
    WouldLower,
    /// The rejected records have to reach the dead-letter topic first.
    NeedsLetters,
    /// Another process had the hold, or it lapsed.
    Disturbed,
}

/// The holds on some projections, which are renewed while this lives.
struct Holds<'a> {
    holds: Vec<RenewedHold>,
    runtime: &'a Handle,
}

struct RenewedHold {
    hold: Arc<dyn Hold>,
    renewal: AbortOnDropHandle<Infallible>,
}

impl<'a> Holds<'a> {
    /// `None` if another process has any of the holds.
    fn take(parts: &[&mut Part], runtime: &'a Handle) -> Result<Option<Self>> {
        let mut taken = Self { holds: Vec::new(), runtime };
        for part in parts {
            let hold = part.staging.hold();
            if !runtime.block_on(hold.take())? {
                return Ok(None);
            }
            let renewal = AbortOnDropHandle::new(runtime.spawn(keep_holding(hold.clone())));
            taken.holds.push(RenewedHold { hold, renewal });
        }
        Ok(Some(taken))
    }

    fn have_lasted(&self) -> Result<bool> {
        for RenewedHold { hold, .. } in &self.holds {
            if !self.runtime.block_on(hold.renew())? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl Drop for Holds<'_> {
    /// A hold that cannot be released lapses.
    fn drop(&mut self) {
        for RenewedHold { hold, renewal } in self.holds.drain(..) {
            drop(renewal);
            self.runtime.block_on(hold.release()).ok();
        }
    }
}

impl Rebuild<'_> {
    /// The rebuild's own command, with further options. A `--since` among them replaces the `--since` that was given.
    pub fn command_with(&self, options: &[&str]) -> String {
        let mut words = self.command.clone();
        if options.contains(&"--since") {
            if let Some(index) = words.iter().position(|word| word == "--since") {
                let after_value = words.len().min(index + 2);
                words.drain(index..after_value);
            }
            words.retain(|word| !word.starts_with("--since="));
        }

        // After `--` every word is a file.
        let end = words.iter().position(|word| word == "--").unwrap_or(words.len());
        words.splice(end..end, options.iter().map(|option| option.to_string()));
        shell_line(&words)
    }

    /// The rebuild's options that another command for the same purpose needs too.
    fn kept_options(&self) -> Vec<String> {
        let mut options = self.request.range.options();
        if self.force {
            options.push("--force".into());
        }
        options
    }

    pub fn run(&self, pipelines: &[Arc<Pipeline>], files: &mut Files) -> Result<Report> {
        let mut parts = Vec::new();
        let built = self.build(pipelines, files, &mut parts);
        self.clean_up(&mut parts);
        let Built { mut summary, is_replaced } = built.map_err(|error| error.context(what_was_changed(&parts)))?;

        // So far the summary counts only the files' records.
        for part in &parts {
            summary.counts += part.counts();
            for pipeline_summary in &mut summary.by_pipeline {
                if pipeline_summary.name == part.pipeline.name {
                    pipeline_summary.counts += part.counts();
                }
            }
        }
        summary.read = summary.counts.by_name().iter().map(|(_, count)| count).sum();

        let totals = parts.into_iter().flat_map(|part| part.totals).collect();
        Ok(Report { summary, totals, replaced: is_replaced })
    }

    fn clean_up(&self, parts: &mut [Part]) {
        for part in parts {
            // What cannot be removed now, a worker removes.
            self.runtime.block_on(part.staging.discard()).ok();
            if part.swapped != Swapped::No {
                Evictions::new(&part.pipeline).make(self.runtime);
            }
        }
    }

    /// Adds each part to `parts` as it starts, so that the caller can clean up after an error too.
    fn build(&self, pipelines: &[Arc<Pipeline>], files: &mut Files, parts: &mut Vec<Part>) -> Result<Built> {
        self.read_dead_letters(pipelines)?;
        self.read_erasures(pipelines)?;

        let inputs = files.inputs(self.app)?;
        for pipeline in pipelines {
            let pipeline_inputs = if reads_files(pipeline, files) { Some(&inputs) } else { None };
            if let Some(part) = Part::start(self, pipeline, pipeline_inputs)? {
                parts.push(part);
            }
        }
        files::test_all_given(self, parts.iter())?;
        losses::account_for(self, parts)?;

        // Files come first: they hold the past, and where order matters the later event counts.
        let mut summary = self.load_files(files, parts)?;
        for part in parts.iter_mut() {
            part.watch_files(self)?;
        }

        let is_replaced = if self.dry_run {
            for part in parts.iter_mut() {
                part.catch_up(self, None)?;
                part.compare(self, None)?;
            }
            false
        } else {
            self.replace(parts)?
        };

        for part in parts {
            summary.add_conflicts(&part.pipeline, std::mem::take(&mut part.conflicts));
        }
        Ok(Built { summary, is_replaced })
    }

    fn read_dead_letters(&self, pipelines: &[Arc<Pipeline>]) -> Result<()> {
        if pipelines.iter().all(|pipeline| pipeline.topics.is_empty()) {
            return Ok(());
        }
        let Err(error) = self.rejection_log.read_on(self.kafka) else { return Ok(()) };

        // Whoever has withheld the right to read the dead letters has chosen to do without them.
        if self.force || matches!(error, StoreError::Forbidden(_)) {
            return Ok(());
        }
        bail!("the dead letters tell which records came too early to count, and cannot be read: {error}")
    }

    fn read_erasures(&self, pipelines: &[Arc<Pipeline>]) -> Result<()> {
        let erasable: Vec<&Arc<Pipeline>> = pipelines.iter().filter(|pipeline| pipeline.erasures().is_some()).collect();
        if erasable.iter().any(|pipeline| !pipeline.topics.is_empty()) {
            if let Err(error) = self.app.erasures.read_on(self.kafka) {
                bail!("the erasure topic tells which items must stay out, and cannot be read: {error}")
            }
        } else if !erasable.is_empty() {
            self.app.erasures.read_on_if_reachable(self.kafka);
        }
        Ok(())
    }

    /// Replays the files into staging.
    fn load_files(&self, files: &mut Files, parts: &[Part]) -> Result<Summary> {
        let mut targets = Vec::new();
        for part in parts {
            if reads_files(&part.pipeline, files) {
                let store = part.period_store.clone();
                targets.push(Target::staged(
                    &part.pipeline,
                    part.staging.as_ref(),
                    store,
                    &part.recognised,
                    self.dry_run,
                ));
            }
        }

        let loader =
            Loader { app: self.app, runtime: self.runtime, request: self.request.clone(), pass: Pass::Store, targets };
        loader.load_all(files)
    }

    /// Returns whether the live data was replaced.
    fn replace(&self, parts: &mut [Part]) -> Result<bool> {
        let mut dead_letters: Option<DeadLetters> = None;
        for _ in 0..MAX_ATTEMPTS {
            match self.attempt(parts, dead_letters.as_ref())? {
                Attempt::Replaced => return Ok(true),
                Attempt::WouldLower => {
                    ensure!(
                        parts.iter().all(|part| part.swapped == Swapped::No),
                        "a total would go down; if that is right, run `{}`",
                        self.command_with(&["--yes"])
                    );
                    return Ok(false);
                }
                Attempt::NeedsLetters => {
                    let sender = DeadLetters::new(self.kafka)?;
                    for part in parts.iter() {
                        part.send_rejected(self, &sender)?;
                    }
                    dead_letters = Some(sender);
                }
                Attempt::Disturbed => std::thread::sleep(Duration::from_millis(fastrand::u64(RETRY_MILLIS))),
            }
        }
        bail!("live commits could not be held in {MAX_ATTEMPTS} attempts; is another rebuild running?")
    }

    /// Tries to swap the parts that are not swapped yet.
    fn attempt(&self, parts: &mut [Part], dead_letters: Option<&DeadLetters>) -> Result<Attempt> {
        let mut parts: Vec<&mut Part> = parts.iter_mut().filter(|part| part.swapped == Swapped::No).collect();
        // Twice: the first catch-up may be long, and the hold should be short.
        for _ in 0..2 {
            for part in &mut parts {
                part.catch_up(self, dead_letters)?;
            }
        }

        let Some(holds) = Holds::take(&parts, self.runtime)? else { return Ok(Attempt::Disturbed) };
        for part in &mut parts {
            part.compare(self, dead_letters)?;
        }
        if !self.may_lower {
            // A replay may have ended since the rebuild began.
            files::test_all_given(self, parts.iter().map(|part| &**part))?;
        }

        // Totals from before and after a live commit could seem to go down when they do not.
        if !holds.have_lasted()? {
            return Ok(Attempt::Disturbed);
        }
        if !self.may_lower && parts.iter().any(|part| part.would_lower_a_total()) {
            return Ok(Attempt::WouldLower);
        }
        // Letters are sent only now, so that a rebuild that is refused for a wrong mapping does not flood the topic.
        if dead_letters.is_none() && parts.iter().any(|part| part.counts().rejected > 0) {
            return Ok(Attempt::NeedsLetters);
        }
        ensure!(!self.stop.is_cancelled(), "interrupted");

        // The slow swaps in SQL come first, so that a rebuild is least likely to die between two swaps.
        parts.sort_by_key(|part| part.pipeline.periods().is_some());
        for part in parts {
            if !part.swap(self)? {
                return Ok(Attempt::Disturbed);
            }
        }
        Ok(Attempt::Replaced)
    }
}

fn reads_files(pipeline: &Arc<Pipeline>, files: &Files) -> bool {
    files.readers.iter().any(|reader| Arc::ptr_eq(reader, pipeline))
}

fn what_was_changed(parts: &[Part]) -> String {
    let names_of = |state: Swapped| {
        let names: Vec<&str> =
            parts.iter().filter(|part| part.swapped == state).map(|part| part.pipeline.name.as_str()).collect();
        names.join(" and ")
    };
    match (names_of(Swapped::Yes).as_str(), names_of(Swapped::Perhaps).as_str()) {
        ("", "") => "nothing was changed".into(),
        (replaced, "") => format!("only {replaced} was replaced"),
        ("", perhaps) => format!("it is not known whether {perhaps} was replaced"),
        (replaced, perhaps) => format!("{replaced} was replaced, and perhaps {perhaps}"),
    }
}
