//! Finds a rebuild's mends beforehand, since a mend lies later in the log than the original that it replaces.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;

use super::Rebuild;
use super::reading::Batches;
use crate::drivers::resends::{self, MendPage};
use crate::pipeline::{Pipeline, Staging};
use crate::stores::checkpoint::Checkpoints;
use crate::stores::kafka::partitions_of;

/// The mends that the live shelf lists or that the topics hold, by the names of their pages.
pub fn find(
    rebuild: &Rebuild<'_>,
    pipeline: &Arc<Pipeline>,
    staging: &dyn Staging,
) -> Result<HashMap<String, MendPage>> {
    let Some(shelves) = pipeline.shelves() else { return Ok(HashMap::new()) };
    let live_checkpoints = rebuild.runtime.block_on(staging.live_checkpoints())?;
    let mut mends = rebuild.runtime.block_on(resends::read_mends(shelves.as_ref()))?;

    // Where an original has counted, the workers have passed over its mends.
    let has_counted_original = mends.values().flat_map(|page| page.0.values()).any(|counted| !counted.is_mend);
    let has_letters = rebuild.rejection_log.has_any(&pipeline.topics, pipeline.rejecter());
    // A rebuild of only some days stops where the workers are, and cannot take back an original of another day.
    if !staging.range().is_everything() || !(has_counted_original || has_letters) {
        return Ok(mends);
    }

    // The shelf lists the mends before the live checkpoints, unless the workers have passed some over.
    let start = if has_counted_original { Checkpoints::new() } else { live_checkpoints };
    let mut feed = rebuild.feed(pipeline, pipeline.projection(), None)?;
    feed.sinks[0].resends.takes_only_mends = true;
    feed.place(&partitions_of(&feed.current_topics()?), &[start])?;
    for cursor in &mut feed.sinks[0].cursors {
        cursor.limit = cursor.bounds.end;
    }

    rebuild.read(&mut feed, Batches::Discard, None)?;
    feed.sinks[0].resends.add_mends_to(&mut mends);
    Ok(mends)
}
