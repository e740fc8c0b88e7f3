//! Reads the topics again into staging, holds live commits for a moment, catches up with exactly
//! their checkpoints, and swaps the data.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use chrono::{Days, NaiveDate};
use serde::Serialize;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::{Loader, Summary};
use crate::app::App;
use crate::calendar::{Moment, Window, monday_of};
use crate::decode::{Decoder, Stream};
use crate::drivers::worker::{DeadLetters, Feed};
use crate::pipeline::{Staging, Total};
use crate::sources::files::{Input, Rejects};
use crate::stores::checkpoint::{Checkpoint, Checkpoints, Commit, GapCause, Move};
use crate::stores::kafka::{Kafka, Partition, partitions_of};
use crate::stores::unique_token;

const MAX_ATTEMPTS: u32 = 20;
/// How long live commits are held, and so how long they wait if the rebuild dies. It starts at the
/// first, and doubles whenever that was too short.
const HOLD_MILLIS: (i64, i64) = (5000, 80_000);

pub struct Rebuild<'a> {
    pub app: &'a App,
    pub kafka: &'a Kafka,
    pub runtime: &'a Handle,
    pub stop: &'a CancellationToken,
    pub window: Window,
    pub dry_run: bool,
    pub may_lower: bool,
    pub force: bool,
}

#[derive(Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub summary: Summary,
    pub totals: Vec<Total>,
    pub replaced: bool,
}

/// One projection's share.
struct Part {
    stream: Stream,
    staging: Box<dyn Staging>,
    feed: Feed,
    /// As of the last catch-up.
    live: Checkpoints,
    totals: Vec<Total>,
    swapped: bool,
}

impl Rebuild<'_> {
    pub fn run(
        &self,
        streams: &[Stream],
        inputs: &[Input],
        decoder: &Decoder,
        rejects: &mut Rejects,
    ) -> Result<Report> {
        let (mut parts, mut timings) = (Vec::new(), None);
        let mut build = || {
            for &stream in streams {
                let feed = Feed::new(self.app, self.kafka, stream)?;
                let (staging, writer) = self.runtime.block_on(self.app.staging(stream, self.window))?;
                timings = timings.take().or(writer);
                parts.push(Part {
                    stream,
                    staging,
                    feed,
                    live: Checkpoints::new(),
                    totals: Vec::new(),
                    swapped: false,
                });
            }
            if !self.force {
                self.refuse_what_kafka_lacks(&mut parts)?;
            }
            // Files first: they hold the past, and where order matters the later event counts.
            let loader = Loader {
                app: self.app,
                decoder,
                runtime: self.runtime,
                rejects,
                window: Window::default(),
                dry_run: false,
                projections: parts.iter_mut().map(|part| (part.stream, part.staging.projection())).collect(),
                // A dry run must leave no fingerprint of a file behind.
                timings: timings.take().filter(|_| !self.dry_run),
                committed: &|_| {},
                summary: Summary::default(),
            };
            Ok((loader.load_all(inputs)?, self.replace(&mut parts)?))
        };
        let built: Result<(Summary, bool)> = build();
        for part in &mut parts {
            // What cannot be removed now expires.
            self.runtime.block_on(part.staging.discard()).ok();
        }
        let swapped: Vec<&str> = parts.iter().filter(|part| part.swapped).map(|part| part.stream.name()).collect();
        let (mut summary, replaced) = built.map_err(|error| match swapped.as_slice() {
            [] => error.context("nothing was changed"),
            names => error.context(format!("only {} was replaced", names.join(" and "))),
        })?;
        for part in &parts {
            summary.counts += part.feed.counts;
        }
        summary.read = summary.counts.by_name().iter().map(|(_, count)| count).sum();
        Ok(Report { summary, totals: parts.into_iter().flat_map(|part| part.totals).collect(), replaced })
    }

    fn refuse_what_kafka_lacks(&self, parts: &mut [Part]) -> Result<()> {
        let mut refusals: Vec<(NaiveDate, &str)> = Vec::new();
        for part in parts {
            let Some(lost_until) = self.lost_until(part)? else { continue };
            let (safe, today) = (self.app.calendar.day_of(lost_until) + Days::new(1), self.app.calendar.today());
            let kept_from = |days: u32| Some(today - Days::new(days.into()));
            let (safe, first) = match part.stream {
                Stream::Ranking => (
                    monday_of(safe + Days::new(6)),
                    self.window.since.max(kept_from(self.app.config.ranking.retention_days)).map(monday_of),
                ),
                Stream::Latency => (safe, self.window.since.max(kept_from(self.app.config.latency.retention_days))),
                _ => (safe, self.window.since),
            };
            if first.is_none_or(|first| first < safe) {
                refusals.push((safe, part.stream.name()));
            }
        }
        let Some((safe, _)) = refusals.iter().max() else { return Ok(()) };
        let each: Vec<String> = refusals.iter().map(|(safe, name)| format!("{name} before {safe}")).collect();
        bail!(
            "Kafka no longer holds all of {}. The earliest safe date is {safe}: add --since {safe}, \
            narrow the rebuild with --only, or give the missing events as files and add --force",
            each.join(", ")
        )
    }

    /// A time that no record which Kafka has lost is later than.
    fn lost_until(&self, part: &mut Part) -> Result<Option<Moment>> {
        let live = self.runtime.block_on(part.staging.live_checkpoints())?;
        part.feed.place(&partitions_of(&part.feed.current_topics()?), &Checkpoints::new())?;
        for cursor in &mut part.feed.cursors {
            cursor.limit = cursor.bounds.1.min(cursor.bounds.0 + 1);
        }
        self.read(&mut part.feed, None, None)?;
        let is_deleted = |partition: Partition| part.feed.missing_topics().contains(&partition.topic);
        let deleted = live.keys().filter_map(|field| Partition::parse(field)).any(is_deleted);
        let mut latest = deleted.then(|| self.app.calendar.now());
        for cursor in &part.feed.cursors {
            let stored = Checkpoint::decode(live.get(&cursor.partition.to_string()))?;
            let changed = stored.is_from_other_log(cursor.at.topic_id.as_ref(), cursor.bounds.1)
                || stored.gaps.iter().any(|gap| gap.cause == GapCause::LogChanged);
            if changed || cursor.bounds.0 > 0 {
                let last_counted = stored.last.and_then(|last| last.time).filter(|_| stored.next >= cursor.bounds.0);
                latest = latest
                    .max(cursor.first_time.or(last_counted).or(stored.skip_until).or(Some(self.app.calendar.now())));
            }
        }
        part.feed.reset()?;
        Ok(latest.map(|time| time.min(self.app.calendar.now())))
    }

    /// Reads up to the cursors' limits: into `staging`, or else only for what the feed notes.
    fn read(&self, feed: &mut Feed, staging: Option<&mut dyn Staging>, letters: Option<&DeadLetters>) -> Result<()> {
        let (keep, mut scratch) = (staging.is_some(), self.app.projection(feed.stream));
        let projection = match staging {
            Some(staging) => staging.projection(),
            None => scratch.as_mut(),
        };
        feed.fetch()?;
        while !feed.is_at_limits() {
            ensure!(!self.stop.is_cancelled(), "interrupted");
            let before = feed.counts;
            feed.fill(projection)?;
            if feed.counts == before {
                feed.pass_holes()?;
                ensure!(
                    feed.current_topics()?
                        .iter()
                        .all(|(name, now)| feed.topics.get(name).is_none_or(|then| then.id == now.id)),
                    "a topic was recreated"
                );
            }
            let rejected = std::mem::take(&mut feed.letters);
            if let Some(undelivered) = letters.and_then(|letters| letters.send(&rejected, self.runtime).pop()) {
                bail!(undelivered.cause);
            }
            if keep {
                // A cluster's client may send a script again by itself, which the move brings to light.
                let step = Move { field: unique_token(), from: String::new(), to: "1".into() };
                let commit = self.runtime.block_on(projection.commit(&[step]))?;
                ensure!(commit == Commit::Done, "the connection to Redis broke; run this again");
            } else {
                projection.clear();
            }
        }
        Ok(())
    }

    /// Brings staging to the live checkpoints. A rebuild of everything may go past them, since it
    /// takes the checkpoints along; so it needs no worker to have run.
    fn catch_up(&self, part: &mut Part, letters: Option<&DeadLetters>) -> Result<()> {
        part.live = self.runtime.block_on(part.staging.live_checkpoints())?;
        let known = std::mem::take(&mut part.feed.topics);
        let all = partitions_of(&part.feed.current_topics()?);
        let is_new = |partition: &&Partition| part.feed.cursors.iter().all(|cursor| cursor.partition != **partition);
        let new: Vec<Partition> = all.iter().filter(is_new).cloned().collect();
        part.feed.place(&new, &Checkpoints::new())?;
        ensure!(
            known.iter().all(|(name, then)| part.feed.topics.get(name).is_some_and(|now| now.id == then.id)),
            "a topic was deleted or recreated"
        );
        let partitions: Vec<Partition> = part.feed.cursors.iter().map(|cursor| cursor.partition.clone()).collect();
        for (cursor, end) in part.feed.cursors.iter_mut().zip(self.kafka.offsets(&partitions, rdkafka::Offset::End)?) {
            let live = Checkpoint::decode(part.live.get(&cursor.partition.to_string()))?;
            let position =
                (!live.is_from_other_log(cursor.at.topic_id.as_ref(), end)).then_some(live.next.max(cursor.bounds.0));
            cursor.limit = match position {
                _ if self.window.is_everything() => position.unwrap_or(0).max(cursor.bounds.1),
                Some(position) if position >= cursor.at.next => position,
                _ => bail!("the checkpoint of {} does not fit its log; let a worker catch up first", cursor.partition),
            };
        }
        self.read(&mut part.feed, Some(part.staging.as_mut()), letters)
    }

    /// Returns whether the live data was replaced.
    fn replace(&self, parts: &mut [Part]) -> Result<bool> {
        let (mut letters, mut millis): (Option<DeadLetters>, i64) = (None, HOLD_MILLIS.0);
        for _ in 0..MAX_ATTEMPTS {
            // Twice: the first may be long, and the hold should be short.
            for _ in 0..2 {
                parts
                    .iter_mut()
                    .filter(|part| !part.swapped)
                    .try_for_each(|part| self.catch_up(part, letters.as_ref()))?;
            }
            if self.hold(parts, millis, false)? {
                for part in parts.iter_mut().filter(|part| !part.swapped) {
                    self.catch_up(part, letters.as_ref())?;
                    part.totals = self.runtime.block_on(part.staging.prepare())?;
                }
                let lowers = parts.iter().flat_map(|part| &part.totals).any(|total| total.after < total.before);
                if self.dry_run || (lowers && !self.may_lower) {
                    ensure!(
                        parts.iter().all(|part| !part.swapped),
                        "a total would go down; if that is right, add --yes"
                    );
                    return Ok(false);
                }
                // Not sooner: a rebuild with a wrong mapping, which is refused, must not flood the topic.
                if letters.is_none() && parts.iter().any(|part| part.feed.counts.rejected > 0) {
                    self.release(parts)?;
                    let sender = letters.insert(DeadLetters::new(self.kafka)?);
                    parts.iter().try_for_each(|part| self.send_rejected(part, sender))?;
                    continue;
                }
                if self.hold(parts, millis, true)? && self.swap(parts)? {
                    return Ok(true);
                }
                millis = (millis * 2).min(HOLD_MILLIS.1);
            }
            self.release(parts)?;
            std::thread::sleep(Duration::from_millis(fastrand::u64(200..1000)));
        }
        bail!("live commits could not be held for long enough in {MAX_ATTEMPTS} attempts; is another rebuild running?")
    }

    fn hold(&self, parts: &mut [Part], millis: i64, renewal: bool) -> Result<bool> {
        for part in parts.iter_mut().filter(|part| !part.swapped) {
            if !self.runtime.block_on(part.staging.hold(millis, renewal))? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn release(&self, parts: &mut [Part]) -> Result<()> {
        Ok(parts.iter_mut().try_for_each(|part| self.runtime.block_on(part.staging.hold(0, true)).map(drop))?)
    }

    fn send_rejected(&self, part: &Part, letters: &DeadLetters) -> Result<()> {
        let mut feed = Feed::new(self.app, self.kafka, part.stream)?;
        for read in part.feed.cursors.iter().filter(|cursor| cursor.at.rejected > 0) {
            feed.place(std::slice::from_ref(&read.partition), &Checkpoints::new())?;
            feed.cursors
                .iter_mut()
                .filter(|cursor| cursor.partition == read.partition)
                .for_each(|cursor| cursor.limit = read.at.next);
        }
        self.read(&mut feed, None, Some(letters))
    }

    /// Each part is swapped at once, the slow ones in SQL first, so that a rebuild is least likely to die
    /// between two. Checkpoints are compared too: in SQL, a worker judges the hold by its own clock.
    fn swap(&self, parts: &mut [Part]) -> Result<bool> {
        ensure!(!self.stop.is_cancelled(), "interrupted");
        for part in parts.iter_mut().rev().filter(|part| !part.swapped) {
            let mut moves = Vec::new();
            for cursor in &part.feed.cursors {
                let (field, live) = (cursor.partition.to_string(), part.live.get(&cursor.partition.to_string()));
                let to = match live {
                    None => cursor.at.encode(),
                    Some(live) if !self.window.is_everything() => live.clone(),
                    Some(_) => Checkpoint { gaps: Checkpoint::decode(live)?.gaps, ..cursor.at.clone() }.encode(),
                };
                moves.push(Move { field, from: live.cloned().unwrap_or_default(), to });
            }
            part.swapped = self.runtime.block_on(part.staging.swap(&moves))? == Commit::Done;
            if !part.swapped {
                return Ok(false);
            }
            self.runtime.block_on(part.staging.hold(0, true))?;
        }
        Ok(true)
    }
}
