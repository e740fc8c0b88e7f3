//! Reads the topics again into staging, holds live commits for a moment, catches up with exactly
//! their checkpoints, and swaps the data.

mod files;
mod losses;
mod mends;
mod part;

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

pub struct Rebuild<'a> {
    pub app: &'a App,
    pub kafka: &'a Kafka,
    pub runtime: &'a Handle,
    pub stop: &'a CancellationToken,
    pub rejection_log: Arc<RejectionLog>,
    pub request: Request,
    /// The words that asked for it.
    pub command: Vec<String>,
    pub dry_run: bool,
    pub may_lower: bool,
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
    holds: Vec<(Arc<dyn Hold>, AbortOnDropHandle<std::convert::Infallible>)>,
    runtime: &'a Handle,
}

impl<'a> Holds<'a> {
    /// `None` if another process has one of them.
    fn take(parts: &[&mut Part], runtime: &'a Handle) -> Result<Option<Self>> {
        let mut taken = Self { holds: Vec::new(), runtime };
        for hold in parts.iter().map(|part| part.staging.hold()) {
            if !runtime.block_on(hold.take())? {
                return Ok(None);
            }
            taken.holds.push((hold.clone(), AbortOnDropHandle::new(runtime.spawn(keep_holding(hold)))));
        }
        Ok(Some(taken))
    }

    fn have_lasted(&self) -> Result<bool> {
        self.holds.iter().try_fold(true, |all, (hold, _)| Ok(all && self.runtime.block_on(hold.renew())?))
    }
}

impl Drop for Holds<'_> {
    /// One that cannot be released lapses.
    fn drop(&mut self) {
        for (hold, renewing) in self.holds.drain(..) {
            drop(renewing);
            self.runtime.block_on(hold.release()).ok();
        }
    }
}

impl Rebuild<'_> {
    /// Its own command, with further options. A `--since` among them replaces the one that was given.
    pub fn command_with(&self, options: &[&str]) -> String {
        let mut words = self.command.clone();
        if options.contains(&"--since") {
            if let Some(at) = words.iter().position(|word| word == "--since") {
                words.drain(at..words.len().min(at + 2));
            }
            words.retain(|word| !word.starts_with("--since="));
        }
        // After `--` every word is a file.
        let end = words.iter().position(|word| word == "--").unwrap_or(words.len());
        words.splice(end..end, options.iter().map(|option| option.to_string()));
        shell_line(&words)
    }

    /// Those of its options that another command for the same purpose needs too.
    fn kept_options(&self) -> Vec<String> {
        let mut options = self.request.range.options();
        options.extend(self.force.then(|| "--force".into()));
        options
    }

    pub fn run(&self, pipelines: &[Arc<Pipeline>], files: &mut Files) -> Result<Report> {
        let mut parts = Vec::new();
        let built = self.build(pipelines, files, &mut parts);
        for part in &mut parts {
            // What cannot be removed now, a worker removes.
            self.runtime.block_on(part.staging.discard()).ok();
            if part.swapped != Swapped::No {
                Evictions::new(&part.pipeline).make(self.runtime);
            }
        }
        let (mut summary, replaced) = built.map_err(|error| error.context(what_was_changed(&parts)))?;
        for part in &parts {
            summary.counts += part.counts();
            summary
                .by_pipeline
                .iter_mut()
                .filter(|own| own.name == part.pipeline.name)
                .for_each(|own| own.counts += part.counts());
        }
        summary.read = summary.counts.by_name().iter().map(|(_, count)| count).sum();
        Ok(Report { summary, totals: parts.into_iter().flat_map(|part| part.totals).collect(), replaced })
    }

    fn build(&self, pipelines: &[Arc<Pipeline>], files: &mut Files, parts: &mut Vec<Part>) -> Result<(Summary, bool)> {
        // Whoever has withheld the right to read them has chosen to do without.
        if pipelines.iter().any(|pipeline| !pipeline.topics.is_empty())
            && let Err(error) = self.rejection_log.read_on(self.kafka)
            && !self.force
            && !matches!(error, StoreError::Forbidden(_))
        {
            bail!("the dead letters tell which records came too early to count, and cannot be read: {error}");
        }
        let inputs = files.inputs(self.app)?;
        let reads_files = |pipeline: &Arc<Pipeline>| files.readers.iter().any(|reader| Arc::ptr_eq(reader, pipeline));
        for pipeline in pipelines {
            parts.extend(Part::start(self, pipeline, reads_files(pipeline).then_some(&inputs))?);
        }
        files::test_all_given(self, parts.iter())?;
        losses::account_for(self, parts)?;
        // Files first: they hold the past, and where order matters the later event counts.
        let targets = parts.iter().filter(|part| reads_files(&part.pipeline)).map(|part| {
            Target::staged(
                &part.pipeline,
                part.staging.as_ref(),
                part.period_store.clone(),
                &part.recognised,
                self.dry_run,
            )
        });
        let loader = Loader {
            app: self.app,
            runtime: self.runtime,
            request: self.request.clone(),
            pass: Pass::Store,
            targets: targets.collect(),
        };
        let mut summary = loader.load_all(files)?;
        parts.iter_mut().try_for_each(|part| part.watch_files(self))?;
        if self.dry_run {
            parts.iter_mut().try_for_each(|part| part.catch_up(self, None).and_then(|()| part.compare(self, None)))?;
        }
        let is_replaced = !self.dry_run && self.replace(parts)?;
        for part in parts {
            summary.add_conflicts(&part.pipeline, std::mem::take(&mut part.conflicts));
        }
        Ok((summary, is_replaced))
    }

    /// Returns whether the live data was replaced.
    fn replace(&self, parts: &mut [Part]) -> Result<bool> {
        let mut letters: Option<DeadLetters> = None;
        for _ in 0..MAX_ATTEMPTS {
            match self.attempt(parts, letters.as_ref())? {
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
                    let sender = letters.insert(DeadLetters::new(self.kafka)?);
                    parts.iter().try_for_each(|part| part.send_rejected(self, sender))?;
                }
                Attempt::Disturbed => std::thread::sleep(Duration::from_millis(fastrand::u64(200..1000))),
            }
        }
        bail!("live commits could not be held in {MAX_ATTEMPTS} attempts; is another rebuild running?")
    }

    fn attempt(&self, parts: &mut [Part], letters: Option<&DeadLetters>) -> Result<Attempt> {
        let mut parts: Vec<&mut Part> = parts.iter_mut().filter(|part| part.swapped == Swapped::No).collect();
        // Twice: the first may be long, and the hold should be short.
        for _ in 0..2 {
            parts.iter_mut().try_for_each(|part| part.catch_up(self, letters))?;
        }
        let Some(holds) = Holds::take(&parts, self.runtime)? else { return Ok(Attempt::Disturbed) };
        parts.iter_mut().try_for_each(|part| part.compare(self, letters))?;
        if !self.may_lower {
            // A replay may have ended since the rebuild began.
            files::test_all_given(self, parts.iter().map(|part| &**part))?;
        }
        // Totals from before and after a commit would show a fall that is none.
        if !holds.have_lasted()? {
            return Ok(Attempt::Disturbed);
        }
        if !self.may_lower
            && parts.iter().flat_map(|part| &part.totals).any(|total| total.after.is_less_than(total.before))
        {
            return Ok(Attempt::WouldLower);
        }
        // Not sooner: a rebuild with a wrong mapping, which is refused, must not flood the topic.
        if letters.is_none() && parts.iter().any(|part| part.counts().rejected > 0) {
            return Ok(Attempt::NeedsLetters);
        }
        ensure!(!self.stop.is_cancelled(), "interrupted");
        // The slow ones in SQL first, so that a rebuild is least likely to die between two.
        parts.sort_by_key(|part| part.pipeline.periods().is_some());
        for part in parts {
            if !part.swap(self)? {
                return Ok(Attempt::Disturbed);
            }
        }
        Ok(Attempt::Replaced)
    }
}

fn what_was_changed(parts: &[Part]) -> String {
    let names = |state: Swapped| {
        Vec::from_iter(parts.iter().filter(|part| part.swapped == state).map(|part| part.pipeline.name.as_str()))
            .join(" and ")
    };
    match (names(Swapped::Yes).as_str(), names(Swapped::Perhaps).as_str()) {
        ("", "") => "nothing was changed".into(),
        (replaced, "") => format!("only {replaced} was replaced"),
        ("", perhaps) => format!("it is not known whether {perhaps} was replaced"),
        (replaced, perhaps) => format!("{replaced} was replaced, and perhaps {perhaps}"),
    }
}
