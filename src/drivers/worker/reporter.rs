//! Watches a group's lanes from outside, so that a lane which hangs is seen too. Reports each partition's state in the
//! heartbeats and the metrics.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::Offset;
use tokio::runtime::Handle;

use super::delays::Delay;
use super::group::{Group, Wait};
use super::progress::Progress;
use crate::app::App;
use crate::metrics::METRICS;
use crate::pipeline::DeclaredKind;
use crate::pipeline::heartbeat::{self, Beat, OPEN_TRANSACTION, PartitionState};
use crate::status::is_pressing;
use crate::stores::kafka::{Kafka, Partition, partitions_of};
use crate::util::lock;

const STALLED_AFTER: Duration = Duration::from_secs(5);

pub struct Reporter {
    app: Arc<App>,
    kafka: Kafka,
    group: Arc<Group>,
    /// Has an entry for each series that has gauges.
    delays: HashMap<Series, Delay>,
    /// The partitions' end offsets, as Kafka last told them.
    ends: HashMap<Partition, i64>,
    /// For a catalog: the end offsets that this worker first saw.
    first_ends: HashMap<Partition, i64>,
    /// All partitions of the group's topics. Another worker may have some of them, and lack one of the pipelines.
    all_partitions: BTreeSet<Partition>,
}

/// What the gauges of lag and delay are kept for.
#[derive(PartialEq, Eq, Hash)]
struct Series {
    pipeline: String,
    partition: Partition,
}

impl Series {
    fn labels(&self) -> [String; 3] {
        [self.pipeline.clone(), self.partition.topic.clone(), self.partition.number.to_string()]
    }
}

impl Reporter {
    pub fn new(app: &Arc<App>, kafka: &Kafka, group: &Arc<Group>) -> Self {
        Self {
            app: app.clone(),
            kafka: kafka.clone(),
            group: group.clone(),
            delays: HashMap::new(),
            ends: HashMap::new(),
            first_ends: HashMap::new(),
            all_partitions: BTreeSet::new(),
        }
    }

    /// Returns whether this worker has partitions, and Kafka has told their ends.
    pub fn report(&mut self, runtime: &Handle) -> bool {
        let group = self.group.clone();
        let assignment = lock(&group.assignment).clone();
        self.drop_unassigned_gauges(&assignment);
        let has_kafka_answered = self.refresh_partitions(&assignment);

        for progress in &group.members {
            let mut beats: Vec<Beat> = Vec::new();
            for (index, partition) in assignment.iter().enumerate() {
                let lane = index % group.waits.len();
                beats.push(self.beat(progress, partition, lane));
            }

            let name: &str = &progress.pipeline.name;
            let sending = heartbeat::send(&self.app.status, name, assignment.iter().zip(&beats), &self.all_partitions);
            let is_sent = runtime.block_on(sending).is_ok();
            self.set_problem_gauges(progress, &beats, is_sent);
        }
        has_kafka_answered
    }

    fn drop_unassigned_gauges(&mut self, assignment: &[Partition]) {
        for (series, _) in self.delays.extract_if(|series, _| !assignment.contains(&series.partition)) {
            let labels = series.labels();
            METRICS.lag.remove_label_values(&labels).ok();
            METRICS.delay.remove_label_values(&labels).ok();
        }
    }

    /// Asks Kafka for the assigned partitions' ends, and for all partitions. Returns whether Kafka has told any end.
    fn refresh_partitions(&mut self, assignment: &[Partition]) -> bool {
        let ends = self.kafka.written_ends(assignment).unwrap_or_default();
        for (partition, end) in assignment.iter().zip(&ends) {
            self.ends.insert(partition.clone(), *end);
        }

        let has_kafka_answered = !ends.is_empty();
        if has_kafka_answered && let Ok(topics) = self.kafka.topics(&self.group.first().topics) {
            self.all_partitions = partitions_of(&topics).into_iter().collect();
        }
        self.all_partitions.extend(assignment.iter().cloned());
        has_kafka_answered
    }

    /// The partition's worst state. Its gauges are set in any state.
    fn beat(&mut self, progress: &Progress, partition: &Partition, lane: usize) -> Beat {
        let why_behind = self.measure(progress, partition).or_else(|| self.why_filling(progress, partition));
        if let Some(cause) = why_stopped(progress, partition, lane) {
            return Beat { state: PartitionState::Stopped, cause };
        }
        if let Some(cause) = self.why_stalled(lane) {
            return Beat { state: PartitionState::Stalled, cause };
        }
        match why_behind {
            Some(cause) => Beat { state: PartitionState::Behind, cause },
            None => Beat { state: PartitionState::Reading, cause: String::new() },
        }
    }

    fn why_stalled(&self, lane: usize) -> Option<String> {
        let Wait { subject, since } = *lock(&self.group.waits[lane]);
        let waited = since.elapsed();
        if waited <= STALLED_AFTER {
            return None;
        }
        Some(format!("the worker has waited {} s for {subject}", waited.as_secs()))
    }

    /// Sets the partition's gauges. If the partition is behind, says why.
    fn measure(&mut self, progress: &Progress, partition: &Partition) -> Option<String> {
        let end = *self.ends.get(partition)?;
        let position = progress.position(partition)?;
        let series = Series { pipeline: progress.pipeline.name.clone(), partition: partition.clone() };
        let labels = series.labels();
        let delay = self.delays.entry(series).or_default().measure(position, end, Instant::now());
        METRICS.lag.with_label_values(&labels).set((end - position).max(0));
        METRICS.delay.with_label_values(&labels).set(delay.as_secs() as i64);
        if delay <= self.app.config.worker.max_delay {
            return None;
        }

        let readable_ends = self.kafka.offsets(std::slice::from_ref(partition), Offset::End);
        if readable_ends.is_ok_and(|readable_ends| readable_ends[0] <= position) {
            Some(format!("{OPEN_TRANSACTION} has held back offset {position} on for {} s", delay.as_secs()))
        } else {
            Some(format!("a record has waited {} s, and {} offsets are left", delay.as_secs(), end - position))
        }
    }

    /// A catalog is behind from the start, since its rankings take the items that it has not reached for unknown.
    fn why_filling(&mut self, progress: &Progress, partition: &Partition) -> Option<String> {
        progress.pipeline.name_as(DeclaredKind::Catalog)?;
        if let Some(&end) = self.ends.get(partition) {
            let first_end = *self.first_ends.entry(partition.clone()).or_insert(end);
            if progress.position(partition) >= Some(first_end.min(end)) {
                return None;
            }
        }
        Some("the entries from before this worker's start are still being read".into())
    }

    fn set_problem_gauges(&self, progress: &Progress, beats: &[Beat], are_beats_sent: bool) {
        let name: &str = &progress.pipeline.name;
        let has_state = |wanted: PartitionState| beats.iter().any(|beat| beat.state == wanted);
        let has_gap = lock(&progress.gaps)
            .values()
            .any(|gap| is_pressing(gap, progress.losses.beginning(), self.app.calendar.now()));
        let is_stopped = has_state(PartitionState::Stopped) || !lock(&progress.failing_lanes).is_empty();
        let is_stalled = has_state(PartitionState::Stalled);

        for (problem, is_present) in [
            ("stopped", is_stopped),
            ("stalled", is_stalled),
            ("behind", has_state(PartitionState::Behind)),
            ("unknown", !are_beats_sent),
            ("gap", has_gap),
        ] {
            METRICS.problems.with_label_values(&[name, problem]).set(is_present.into());
        }
        METRICS.stopped.with_label_values(&[name]).set((is_stopped || is_stalled).into());
    }
}

fn why_stopped(progress: &Progress, partition: &Partition, lane: usize) -> Option<String> {
    if let Some(cause) = lock(&progress.waiting).get(partition) {
        return Some(cause.clone());
    }
    if let Some(cause) = lock(&progress.failing_lanes).get(&lane) {
        return Some(cause.clone());
    }
    let cause = progress.eviction.cause()?;
    Some(format!("cached answers cannot be evicted: {cause}"))
}
