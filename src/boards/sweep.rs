//! Drops the ids, distinct values and labels whose last day no period holds any more. A sweep begins when the horizon
//! has moved, and goes on a step at a time.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use super::keys::{self, Ledger};
use super::label::StoredLabel;
use super::lease::Lease;
use super::ledger_writer::LedgerWriter;
use super::script::Settling;
use super::state::day_number;
use crate::pipeline::periods::{Layout, PeriodStore};
use crate::stores::StoreResult;
use crate::stores::redis::Script;

/// Stores the progress, and removes each expired label that has not changed since it was read.
static END_STEP: LazyLock<Script> = LazyLock::new(|| {
    let body = "if layout_changed() then return end
        local labels = key()
        redis.call('HSET', META, 'sweep', arg())
        while args_read < #ARGV do
          local item, label = arg(), arg()
          if redis.call('HGET', labels, item) == label then redis.call('HDEL', labels, item) end
        end";
    Script::new("allow-oom", body)
});

/// The meta hash's field `sweep`. A part that is `None` is done.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Progress {
    /// The number of the first day that is kept.
    horizon: u16,
    /// A split moves ids only to later buckets, so a sweep in rising order misses no id.
    next_bucket: Option<u32>,
    /// The same for the ledger of values.
    next_value_bucket: Option<u32>,
    label_cursor: Option<u64>,
}

/// Where the sweep goes on; `None` if no sweep is due.
pub async fn next_progress(store: &PeriodStore, layout: &Layout) -> StoreResult<Option<Progress>> {
    let keyspace = &store.keyspace;
    let stored: Vec<u8> = keyspace.redis.run(redis::cmd("HGET").arg(keyspace.key("meta")).arg("sweep")).await?;
    let mut progress: Progress = serde_json::from_slice(&stored).unwrap_or_default();
    let horizon = day_number(layout.retention.horizon(store.calendar.day_of(store.safe_now().await?)));

    let has_ended =
        progress.next_bucket.is_none() && progress.next_value_bucket.is_none() && progress.label_cursor.is_none();
    if has_ended {
        if progress.horizon == horizon {
            return Ok(None);
        }
        let next_value_bucket = layout.scoring().kind.counts_values().then_some(0);
        progress = Progress { horizon, next_bucket: Some(0), next_value_bucket, label_cursor: Some(0) };
    }

    // The retention may have been raised since the sweep began.
    progress.horizon = progress.horizon.min(horizon);
    Ok(Some(progress))
}

/// Sweeps some buckets and a page of labels, and stores the progress.
pub async fn step(lease: &Lease<'_>, mut progress: Progress) -> Settling<()> {
    let keyspace = &lease.store.keyspace;
    if let Some(first) = progress.next_bucket {
        progress.next_bucket = sweep_buckets(lease, Ledger::Ids, first, progress.horizon).await?;
    }
    if let Some(first) = progress.next_value_bucket {
        progress.next_value_bucket = sweep_buckets(lease, Ledger::Values, first, progress.horizon).await?;
    }

    let mut expired: Vec<(Vec<u8>, Vec<u8>)> = Vec::new();
    if let Some(cursor) = progress.label_cursor {
        let (next_cursor, labels) = keyspace.scan_page("HSCAN", keys::LABELS, cursor).await?;
        expired = labels;
        expired.retain(|(_, label)| StoredLabel::parse(label).is_none_or(|label| label.day < progress.horizon));
        progress.label_cursor = if next_cursor == 0 { None } else { Some(next_cursor) };
    }

    let mut call = lease.layout.call(&lease.store.calendar);
    call.key(keyspace.key(keys::LABELS)).arg(serde_json::to_vec(&progress).unwrap_or_default()).arg(expired);
    Ok(keyspace.run(&END_STEP, &call).await?)
}

/// Sweeps some buckets from `first` on, and returns the next bucket if there is one.
async fn sweep_buckets(lease: &Lease<'_>, ledger: Ledger, first: u32, horizon: u16) -> Settling<Option<u32>> {
    let mut writer = LedgerWriter::open(ledger, lease.store, lease.layout, Some(lease)).await?;
    writer.sweep(first, horizon).await
}
