//! What a rebuild cannot count again, since Kafka no longer holds it.

use anyhow::{Result, bail};
use chrono::{Days, NaiveDate};

use super::Rebuild;
use super::part::Part;
use crate::calendar::Moment;
use crate::sources::kafka::Cursor;
use crate::stores::checkpoint::{Checkpoint, Checkpoints, GapCause};
use crate::stores::kafka::{Partition, partitions_of};

/// Marks the periods that would lack records, and unless it is forced refuses to replace any of them.
pub fn account_for(rebuild: &Rebuild<'_>, parts: &[Part]) -> Result<()> {
    // Each with the first day that it could safely start at, if there is one.
    let mut refusals: Vec<(Option<NaiveDate>, &str)> = Vec::new();
    for part in parts {
        let Some(lost_until) = lost_until(rebuild, part)? else { continue };
        rebuild.runtime.block_on(part.staging.projection().mark_gap(lost_until))?;
        let safe = part.staging.next_start(rebuild.app.calendar.day_of(lost_until) + Days::new(1));
        if part.staging.first_day().zip(safe).is_none_or(|(first, safe)| first < safe) {
            refusals.push((safe, &part.pipeline.name));
        }
    }
    if rebuild.force || refusals.is_empty() {
        return Ok(());
    }
    let each = refusals.iter().map(|(safe, name)| safe.map_or((*name).into(), |safe| format!("{name} before {safe}")));
    let safe_days: Option<Vec<NaiveDate>> = refusals.iter().map(|(safe, _)| *safe).collect();
    let may_narrow = parts.iter().all(|part| !part.staging.needs_everything());
    let safe = safe_days.and_then(|days| days.into_iter().max());
    let safe = safe.filter(|safe| may_narrow && rebuild.request.range.until.is_none_or(|until| *safe <= until));
    let narrowing = match safe {
        Some(safe) => format!(
            "The earliest safe date is {safe}: run `{}`. Or",
            rebuild.command_with(&["--since", &safe.to_string()])
        ),
        None => "No date is safe for all of its periods. So".into(),
    };
    bail!(
        "Kafka no longer holds all of {}. {narrowing} go without what Kafka has deleted, unless you name files that hold \
        it: `{}`",
        Vec::<String>::from_iter(each).join(", "),
        rebuild.command_with(&["--force"])
    )
}

/// Kafka has lost no record newer than this.
fn lost_until(rebuild: &Rebuild<'_>, part: &Part) -> Result<Option<Moment>> {
    let live = rebuild.runtime.block_on(part.staging.live_checkpoints())?;
    let now = rebuild.app.calendar.now();
    let mut feed = rebuild.feed(&part.pipeline, part.pipeline.projection(), None)?;
    feed.place(&partitions_of(&feed.current_topics()?), &[Checkpoints::new()])?;
    let is_deleted = |partition: Partition| feed.missing_topics().contains(&partition.topic);
    if live.keys().filter_map(|field| Partition::parse(field)).any(is_deleted) {
        return Ok(Some(now));
    }
    // What was stored of a partition, if that has lost records.
    let with_loss = |cursor: &Cursor| {
        let stored = Checkpoint::decode(live.get(&cursor.partition.to_string()))?;
        let has_changed = stored.is_from_other_log(cursor.at.topic_id.as_ref(), cursor.bounds.1)
            || stored.gaps.iter().any(|gap| gap.cause == GapCause::LogChanged);
        anyhow::Ok((has_changed || cursor.bounds.0 > 0).then_some(stored))
    };
    for cursor in &mut feed.sinks[0].cursors {
        cursor.limit = if with_loss(cursor)?.is_some() { cursor.bounds.1.min(cursor.bounds.0 + 1) } else { 0 };
    }
    rebuild.read(&mut feed, false, None)?;
    let mut latest = None;
    for cursor in &feed.sinks[0].cursors {
        let Some(stored) = with_loss(cursor)? else { continue };
        let last_counted = stored.last.and_then(|last| last.time).filter(|_| stored.next >= cursor.bounds.0);
        latest = latest.max(cursor.first_time.or(last_counted).or(stored.skip_until).or(Some(now)));
    }
    Ok(latest.map(|time| time.min(now)))
}
