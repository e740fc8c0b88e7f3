//! What a pipeline's threads tell each other, the log and the metrics.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rdkafka::Message;

use super::losses::LossWatch;
use crate::app::App;
use crate::drivers::sink::Sink;
use crate::metrics::METRICS;
use crate::pipeline::Pipeline;
use crate::sources::kafka::{Cursor, Letter};
use crate::stores::Outage;
use crate::stores::checkpoint::Gap;
use crate::stores::kafka::{Kafka, Partition};
use crate::util::lock;

const WARN_EVERY: Duration = Duration::from_secs(10);

pub struct Progress {
    pub pipeline: Arc<Pipeline>,
    pub losses: LossWatch,
    /// Each partition's next offset, as committed to the store.
    pub positions: Mutex<HashMap<Partition, i64>>,
    outage: Outage,
    pub eviction: Outage,
    /// The cause of each failing lane. `outage` lasts while any lane fails.
    pub failing_lanes: Mutex<HashMap<usize, String>>,
    /// Each partition's latest gap.
    pub gaps: Mutex<HashMap<Partition, Gap>>,
    /// Partitions that wait while the others go on, and why.
    pub waiting: Mutex<HashMap<Partition, String>>,
    /// When the log last warned of rejected records.
    warned_at: Mutex<Option<Instant>>,
}

impl Progress {
    pub fn new(pipeline: &Arc<Pipeline>, app: &App, kafka: &Kafka) -> Arc<Self> {
        Arc::new(Self {
            pipeline: pipeline.clone(),
            losses: LossWatch::new(pipeline, kafka, app),
            positions: Mutex::default(),
            outage: Outage::new(format!("the {} projection", pipeline.name)),
            eviction: Outage::new(format!("eviction after {}", pipeline.name)),
            failing_lanes: Mutex::default(),
            gaps: Mutex::default(),
            waiting: Mutex::default(),
            warned_at: Mutex::default(),
        })
    }

    pub fn position(&self, partition: &Partition) -> Option<i64> {
        lock(&self.positions).get(partition).copied()
    }

    pub fn lane_fails(&self, lane: usize, cause: String) {
        let mut failing = lock(&self.failing_lanes);
        failing.insert(lane, cause.clone());
        self.outage.begin(cause);
    }

    pub fn lane_works(&self, lane: usize) {
        let mut failing = lock(&self.failing_lanes);
        if failing.remove(&lane).is_some() && failing.is_empty() {
            self.outage.end();
        }
    }

    pub fn partition_waits(&self, partition: &Partition, cause: &str) {
        if lock(&self.waiting).insert(partition.clone(), cause.into()).is_none() {
            tracing::warn!("{}: {partition} has stopped: {cause}", self.pipeline.name);
        }
    }

    fn partition_works(&self, partition: &Partition) {
        if lock(&self.waiting).remove(partition).is_some() {
            tracing::info!("{}: {partition} is working again", self.pipeline.name);
        }
    }

    /// Makes the cursors' positions and gaps known to the other threads. After a rebalance, this also corrects a late
    /// report from the lane that had a partition before.
    pub fn publish(&self, cursors: &[Cursor]) {
        lock(&self.positions).extend(cursors.iter().map(|cursor| (cursor.partition.clone(), cursor.committed_next())));

        for cursor in cursors {
            match cursor.checkpoint.gaps.last() {
                Some(gap) => lock(&self.gaps).insert(cursor.partition.clone(), gap.clone()),
                None => lock(&self.gaps).remove(&cursor.partition),
            };
        }

        for cursor in cursors {
            if !is_blocked(cursor) && cursor.committed_next() >= cursor.bounds.end {
                self.partition_works(&cursor.partition);
            }
        }
    }

    /// Reports what a cursor has met before the checkpoint that was just committed, and marks the cursor committed.
    pub fn report_commit(&self, cursor: &mut Cursor) {
        let name = self.pipeline.name.as_str();
        let partition = &cursor.partition;
        self.losses.note_commit(cursor);
        if !is_blocked(cursor) {
            self.partition_works(partition);
        }

        for gap in cursor.new_gaps.drain(..) {
            METRICS.gaps.with_label_values(&[name]).inc();
            tracing::warn!("{name}: gap in {partition}: {}", gap.cause.describe(gap.from, gap.to));
        }
        if cursor.skipped > 0 {
            METRICS.skipped_records.with_label_values(&[name]).inc_by(cursor.skipped);
            let count = std::mem::take(&mut cursor.skipped);
            tracing::warn!(
                "{name}: passed over {count} records of {partition} that are no newer than those counted before its gap"
            );
        }

        cursor.mark_committed();
    }

    pub fn report_batch(&self, sink: &mut Sink, letters: &[Letter]) {
        let name = self.pipeline.name.as_str();
        for (outcome, count) in std::mem::take(&mut sink.counts).by_name() {
            METRICS.records.with_label_values(&[name, outcome]).inc_by(count);
        }

        let mut warned_at = lock(&self.warned_at);
        if let Some(Letter { record, .. }) = letters.first()
            && warned_at.is_none_or(|warned_at| warned_at.elapsed() >= WARN_EVERY)
        {
            *warned_at = Some(Instant::now());
            let count = letters.len();
            let topic = record.topic();
            let partition = record.partition();
            let offset = record.offset();
            tracing::warn!(
                "{name}: rejected {count} from {topic}:{partition} at offset {offset} on; `tallyd dead-letters` says why"
            );
        }

        self.publish(&sink.cursors);
    }
}

/// In a worker, a cursor has a limit only while its partition stops before an obstacle.
fn is_blocked(cursor: &Cursor) -> bool {
    cursor.limit != i64::MAX
}
