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
    /// As committed to the store.
    pub positions: Mutex<HashMap<Partition, i64>>,
    outage: Outage,
    pub eviction: Outage,
    /// Each with its cause. The outage lasts while there is any.
    pub failing_lanes: Mutex<HashMap<usize, String>>,
    /// Each partition's latest.
    pub gaps: Mutex<HashMap<Partition, Gap>>,
    /// Partitions that wait while the others go on, and why.
    pub waiting: Mutex<HashMap<Partition, String>>,
    /// When rejected records were last warned of.
    warned: Mutex<Option<Instant>>,
}

impl Progress {
    pub fn new(pipeline: &Arc<Pipeline>, app: &App, kafka: &Kafka) -> Arc<Self> {
        let (positions, failing_lanes, gaps, waiting, warned) = Default::default();
        let losses = LossWatch::new(pipeline, kafka, &app.calendar);
        let outage = Outage::new(format!("the {} projection", pipeline.name));
        let eviction = Outage::new(format!("eviction after {}", pipeline.name));
        Arc::new(Self {
            pipeline: pipeline.clone(),
            losses,
            positions,
            outage,
            eviction,
            failing_lanes,
            gaps,
            waiting,
            warned,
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

    /// Also mends what the lane that had a partition before a rebalance has reported late.
    pub fn publish(&self, cursors: &[Cursor]) {
        lock(&self.positions).extend(cursors.iter().map(|cursor| (cursor.partition.clone(), cursor.committed_next())));
        for cursor in cursors {
            match cursor.at.gaps.last() {
                Some(gap) => lock(&self.gaps).insert(cursor.partition.clone(), gap.clone()),
                None => lock(&self.gaps).remove(&cursor.partition),
            };
        }
        for cursor in
            cursors.iter().filter(|cursor| cursor.limit == i64::MAX && cursor.committed_next() >= cursor.bounds.1)
        {
            self.partition_works(&cursor.partition);
        }
    }

    /// For a cursor whose step has just been committed.
    pub fn report_step(&self, cursor: &mut Cursor) {
        let name = self.pipeline.name.as_str();
        let partition = &cursor.partition;
        self.losses.note_commit(cursor);
        if cursor.limit == i64::MAX {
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
        let mut warned = lock(&self.warned);
        if let Some(Letter { record, .. }) =
            letters.first().filter(|_| warned.is_none_or(|at| at.elapsed() >= WARN_EVERY))
        {
            *warned = Some(Instant::now());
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
