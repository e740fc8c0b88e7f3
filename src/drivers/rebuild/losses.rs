//! What a rebuild cannot count again, since Kafka no longer holds it.

use anyhow::{Result, bail};
use chrono::{Days, NaiveDate};

use super::Rebuild;
use super::part::Part;
use super::reading::Batches;
use crate::calendar::Moment;
use crate::sources::kafka::Cursor;
use crate::stores::checkpoint::{Checkpoint, Checkpoints, GapCause};
use crate::stores::kafka::{Bounds, Partition, partitions_of};

/// A pipeline whose rebuild would replace periods that lack records.
struct Refusal<'a> {
    name: &'a str,
    /// The first day at which its rebuild could safely start, if there is such a day.
    safe_day: Option<NaiveDate>,
}

impl Refusal<'_> {
    /// What Kafka no longer holds all of.
    fn subject(&self) -> String {
        let name = self.name;
        match self.safe_day {
            Some(safe) => format!("{name} before {safe}"),
            None => name.into(),
        }
    }
}

/// Marks the periods that would lack records. Unless the rebuild is forced, this refuses to replace any such period.
pub fn account_for(rebuild: &Rebuild<'_>, parts: &[Part]) -> Result<()> {
    let mut refusals = Vec::new();
    for part in parts {
        let Some(lost_until) = lost_until(rebuild, part)? else { continue };
        rebuild.runtime.block_on(part.staging.projection().mark_gap(lost_until))?;

        let last_lost_day = rebuild.app.calendar_of(&part.pipeline).day_of(lost_until);
        let safe_day = part.staging.next_start(last_lost_day + Days::new(1));
        let starts_safely = match (part.staging.first_day(), safe_day) {
            (Some(first_day), Some(safe_day)) => first_day >= safe_day,
            _ => false,
        };
        if !starts_safely {
            refusals.push(Refusal { name: &part.pipeline.name, safe_day });
        }
    }
    if rebuild.force || refusals.is_empty() {
        return Ok(());
    }

    let subjects: Vec<String> = refusals.iter().map(Refusal::subject).collect();
    let narrowing = match earliest_safe_day(rebuild, parts, &refusals) {
        Some(safe) => format!(
            "The earliest safe date is {safe}: run `{}`. Or",
            rebuild.command_with(&["--since", &safe.to_string()])
        ),
        None => "No date is safe for all of its periods. So".into(),
    };
    bail!(
        "Kafka no longer holds all of {}. {narrowing} go without what Kafka has deleted, unless you name files that hold \
        it: `{}`",
        subjects.join(", "),
        rebuild.command_with(&["--force"])
    )
}

/// The earliest `--since` with which no pipeline would be refused.
fn earliest_safe_day(rebuild: &Rebuild<'_>, parts: &[Part], refusals: &[Refusal<'_>]) -> Option<NaiveDate> {
    if parts.iter().any(|part| part.staging.needs_everything()) {
        return None;
    }

    let safe_days: Option<Vec<NaiveDate>> = refusals.iter().map(|refusal| refusal.safe_day).collect();
    let safe_day = safe_days?.into_iter().max()?;
    if rebuild.request.range.until.is_some_and(|until| until < safe_day) {
        return None;
    }
    Some(safe_day)
}

/// Kafka has lost no record newer than this time. `None` if Kafka has lost nothing.
fn lost_until(rebuild: &Rebuild<'_>, part: &Part) -> Result<Option<Moment>> {
    let live = rebuild.runtime.block_on(part.staging.live_checkpoints())?;
    let now = rebuild.app.calendar.now();
    let mut feed = rebuild.feed(&part.pipeline, part.pipeline.projection(), None)?;
    feed.place(&partitions_of(&feed.current_topics()?), &[Checkpoints::new()])?;

    let missing_topics = feed.missing_topics();
    let has_deleted_topic = live
        .keys()
        .filter_map(|field| Partition::parse(field))
        .any(|partition| missing_topics.contains(&partition.topic));
    if has_deleted_topic {
        return Ok(Some(now));
    }

    // Only the first record of each partition with a loss is read, for its timestamp.
    for cursor in &mut feed.sinks[0].cursors {
        let Bounds { first, end } = cursor.bounds;
        let has_loss = checkpoint_if_lossy(cursor, &live)?.is_some();
        cursor.limit = if has_loss { end.min(first + 1) } else { 0 };
    }
    rebuild.read(&mut feed, Batches::Discard, None)?;

    let mut latest: Option<Moment> = None;
    for cursor in &feed.sinks[0].cursors {
        let Some(stored) = checkpoint_if_lossy(cursor, &live)? else { continue };
        // The last counted record bounds the loss only if Kafka has deleted no record after it.
        let last_counted =
            if stored.next >= cursor.bounds.first { stored.last.and_then(|last| last.time) } else { None };
        let lost_until = cursor.first_time.or(last_counted).or(stored.skip_until).unwrap_or(now);
        latest = latest.max(Some(lost_until));
    }
    Ok(latest.map(|time| time.min(now)))
}

/// The live checkpoint of the cursor's partition, if the partition has lost records.
fn checkpoint_if_lossy(cursor: &Cursor, live: &Checkpoints) -> Result<Option<Checkpoint>> {
    let Bounds { first, end } = cursor.bounds;
    let stored = Checkpoint::decode(live.get(&cursor.partition.to_string()))?;
    let has_log_changed = stored.is_from_other_log(cursor.checkpoint.topic_id.as_ref(), end)
        || stored.gaps.iter().any(|gap| gap.cause == GapCause::LogChanged);
    Ok(if has_log_changed || first > 0 { Some(stored) } else { None })
}
