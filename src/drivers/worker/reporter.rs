//! Watches a group's lanes from outside, so that one which hangs is seen too, and tells the heartbeats and the
//! metrics how each partition is.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::Offset;
use tokio::runtime::Handle;

use super::delays::Delay;
use super::group::Group;
use super::progress::Progress;
use crate::app::App;
use crate::metrics::METRICS;
use crate::pipeline::heartbeat::OPEN_TRANSACTION;
use crate::pipeline::heartbeat::{self, Beat, PartitionState};
use crate::status::is_pressing;
use crate::stores::kafka::{Kafka, Partition, partitions_of};
use crate::util::lock;

const STALLED_AFTER: Duration = Duration::from_secs(5);

pub struct Reporter {
    app: Arc<App>,
    kafka: Kafka,
    group: Arc<Group>,
    /// By the pipeline's name, for the partitions that have gauges.
    delays: HashMap<(String, Partition), Delay>,
    /// As Kafka last told them.
    ends: HashMap<Partition, i64>,
    /// Of the group's topics. Another worker may have some, and lack one of the pipelines.
    all_partitions: BTreeSet<Partition>,
}

fn labels(pipeline: &str, partition: &Partition) -> [String; 3] {
    [pipeline.into(), partition.topic.clone(), partition.number.to_string()]
}

impl Reporter {
    pub fn new(app: &Arc<App>, kafka: &Kafka, group: &Arc<Group>) -> Self {
        Self {
            app: app.clone(),
            kafka: kafka.clone(),
            group: group.clone(),
            delays: HashMap::new(),
            ends: HashMap::new(),
            all_partitions: BTreeSet::new(),
        }
    }

    /// Returns whether this worker has partitions, and Kafka has answered for them.
    pub fn report(&mut self, runtime: &Handle) -> bool {
        let group = self.group.clone();
        let assignment = lock(&self.group.assignment).clone();
        for ((name, given_up), _) in self.delays.extract_if(|(_, partition), _| !assignment.contains(partition)) {
            METRICS.lag.remove_label_values(&labels(&name, &given_up)).ok();
            METRICS.delay.remove_label_values(&labels(&name, &given_up)).ok();
        }
        let ends = self.kafka.written_ends(&assignment).unwrap_or_default();
        self.ends.extend(assignment.iter().cloned().zip(ends.iter().copied()));
        if !ends.is_empty()
            && let Ok(topics) = self.kafka.topics(&group.first().topics)
        {
            self.all_partitions = partitions_of(&topics).into_iter().collect();
        }
        self.all_partitions.extend(assignment.iter().cloned());
        for member in &group.members {
            let beat = |(at, partition): (usize, &Partition)| {
                let behind = self.ends.get(partition).copied().and_then(|end| self.measure(member, partition, end));
                self.obstacle(member, partition, at % group.steps.len())
                    .or(behind.map(|cause| (PartitionState::Behind, cause)))
                    .unwrap_or((PartitionState::Reading, String::new()))
            };
            let beats: Vec<Beat> = assignment.iter().enumerate().map(beat).collect();
            let name: &str = &member.pipeline.name;
            let sending = heartbeat::send(&self.app.status, name, assignment.iter().zip(&beats), &self.all_partitions);
            let sent = runtime.block_on(sending);
            let has = |wanted: PartitionState| beats.iter().any(|(state, _)| *state == wanted);
            let has_gap = lock(&member.gaps)
                .values()
                .any(|gap| is_pressing(gap, member.losses.beginning(), self.app.calendar.now()));
            let is_stopped = has(PartitionState::Stopped) || !lock(&member.failing_lanes).is_empty();
            for (state, holds) in [
                ("stopped", is_stopped),
                ("stalled", has(PartitionState::Stalled)),
                ("behind", has(PartitionState::Behind)),
                ("unknown", sent.is_err()),
                ("gap", has_gap),
            ] {
                METRICS.problems.with_label_values(&[name, state]).set(holds.into());
            }
            METRICS.stopped.with_label_values(&[name]).set((is_stopped || has(PartitionState::Stalled)).into());
        }
        !ends.is_empty()
    }

    fn obstacle(&self, member: &Progress, partition: &Partition, lane: usize) -> Option<Beat> {
        let waiting = lock(&member.waiting).get(partition).cloned();
        let stopped = waiting.or_else(|| lock(&member.failing_lanes).get(&lane).cloned());
        let stopped = stopped
            .or_else(|| member.eviction.cause().map(|cause| format!("cached answers cannot be evicted: {cause}")));
        let (waits_for, since) = *lock(&self.group.steps[lane]);
        let stalled = || format!("the worker has waited {} s for {waits_for}", since.elapsed().as_secs());
        (stopped.map(|cause| (PartitionState::Stopped, cause)))
            .or((since.elapsed() > STALLED_AFTER).then(|| (PartitionState::Stalled, stalled())))
    }

    /// Sets the partition's gauges, and says why it is behind, if it is.
    fn measure(&mut self, member: &Progress, partition: &Partition, end: i64) -> Option<String> {
        let name = &member.pipeline.name;
        let position = member.position(partition)?;
        let delay =
            self.delays.entry((name.clone(), partition.clone())).or_default().measure(position, end, Instant::now());
        METRICS.lag.with_label_values(&labels(name, partition)).set((end - position).max(0));
        METRICS.delay.with_label_values(&labels(name, partition)).set(delay.as_secs() as i64);
        (delay > self.app.config.worker.max_delay).then(|| {
            let readable = self.kafka.offsets(std::slice::from_ref(partition), Offset::End);
            match readable.is_ok_and(|readable| readable[0] <= position) {
                true => format!("{OPEN_TRANSACTION} has held back offset {position} on for {} s", delay.as_secs()),
                false => format!("a record has waited {} s, and {} offsets are left", delay.as_secs(), end - position),
            }
        })
    }
}
