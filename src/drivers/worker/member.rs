//! Membership of a projection's consumer group, which only shares the partitions out. Checkpoints keep
//! the counts exact, so a worker reads on through a rebalance until it is told something new.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, Rebalance, RebalanceProtocol};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{ClientContext, Offset};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use crate::app::App;
use crate::config::UsageError;
use crate::decode::Stream;
use crate::metrics::METRICS;
use crate::status::heartbeat;
use crate::stores::kafka::{Kafka, Partition, offset_list};
use crate::stores::{Outage, StoreError, StoreResult, lock};

const REPORT_EVERY: Duration = Duration::from_secs(1);

/// What a projection's threads tell each other.
pub struct Shared {
    pub stream: Stream,
    pub assignment: Mutex<Vec<Partition>>,
    /// As committed to the store.
    pub positions: Mutex<HashMap<Partition, i64>>,
    outage: Outage,
    /// The outage lasts while any lane is in it.
    failing_lanes: Mutex<HashSet<usize>>,
    /// Partitions that wait while the others go on, and why.
    pub waiting: Mutex<HashMap<Partition, String>>,
}

impl Shared {
    pub fn new(stream: Stream) -> Self {
        let (assignment, positions, waiting, failing_lanes) = Default::default();
        Self {
            stream,
            assignment,
            positions,
            waiting,
            failing_lanes,
            outage: Outage::new(format!("the {} projection", stream.name())),
        }
    }

    pub fn lane_fails(&self, lane: usize, cause: String) {
        let mut failing = lock(&self.failing_lanes);
        failing.insert(lane);
        self.outage.begin(cause);
    }

    pub fn lane_works(&self, lane: usize) {
        let mut failing = lock(&self.failing_lanes);
        if failing.remove(&lane) && failing.is_empty() {
            self.outage.end();
        }
    }
}

struct Assignments(Arc<Shared>);

impl ClientContext for Assignments {
    fn log(&self, _level: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!("librdkafka: {facility}: {message}");
    }

    fn error(&self, _error: KafkaError, _reason: &str) {}
}

impl ConsumerContext for Assignments {
    fn post_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        let is_final = matches!(rebalance, Rebalance::Assign(_))
            || matches!(consumer.rebalance_protocol(), RebalanceProtocol::Cooperative);
        if let (true, Ok(assigned)) = (is_final, consumer.assignment()) {
            // This consumer reads nothing; if the pause fails, what it fetches is dropped.
            consumer.pause(&assigned).ok();
            let elements = assigned.elements();
            let mut partitions: Vec<Partition> =
                elements.iter().map(|e| Partition { topic: e.topic().into(), number: e.partition() }).collect();
            partitions.sort();
            *lock(&self.0.assignment) = partitions;
        }
    }
}

pub struct Member {
    app: Arc<App>,
    kafka: Kafka,
    consumer: BaseConsumer<Assignments>,
    shared: Arc<Shared>,
    runtime: Handle,
    /// Those that have a lag gauge.
    measured: Vec<Partition>,
}

impl Member {
    pub fn new(app: &Arc<App>, kafka: &Kafka, shared: Arc<Shared>) -> Result<Self, UsageError> {
        let consumer = kafka.member(shared.stream.name(), Assignments(shared.clone()))?;
        Ok(Self {
            app: app.clone(),
            kafka: kafka.clone(),
            consumer,
            shared,
            runtime: Handle::current(),
            measured: Vec::new(),
        })
    }

    pub fn run(mut self, stop: &CancellationToken) -> StoreResult<()> {
        let stream = self.shared.stream;
        let topics: indexmap::IndexSet<&str> = stream.topics(&self.app.config).iter().map(String::as_str).collect();
        self.consumer.subscribe(&topics.into_iter().collect::<Vec<_>>())?;
        let membership = Outage::new(format!("joining the group {}", self.kafka.group(stream.name())));
        let mut reported = Instant::now();
        while !stop.is_cancelled() {
            use RDKafkaErrorCode::*;
            match self.consumer.poll(Duration::from_millis(100)) {
                Some(Err(error @ KafkaError::MessageConsumptionFatal(_))) => {
                    let cause = self.consumer.client().fatal_error().map_or(error.to_string(), |(_, cause)| cause);
                    return Err(StoreError::Fatal(format!("Kafka: {cause}")));
                }
                Some(Err(
                    error @ KafkaError::MessageConsumption(
                        GroupAuthorizationFailed | InvalidSessionTimeout | InconsistentGroupProtocol,
                    ),
                )) => {
                    membership.begin(error);
                }
                _ if !lock(&self.shared.assignment).is_empty() => membership.end(),
                _ => {}
            }
            if reported.elapsed() >= REPORT_EVERY {
                self.report();
                reported = Instant::now();
            }
        }
        // Closing waits for it, and the process does not wait long for that.
        self.commit_offsets();
        Ok(())
    }

    fn own_positions(&self) -> Vec<(Partition, i64)> {
        let (assignment, positions) = (lock(&self.shared.assignment).clone(), lock(&self.shared.positions));
        assignment.into_iter().filter_map(|partition| positions.get(&partition).map(|at| (partition, *at))).collect()
    }

    /// Only for tools that show a group's lag, so a failure, as during a rebalance, does no harm.
    fn commit_offsets(&self) {
        let positions = self.own_positions();
        if let Ok(offsets) = offset_list(positions.iter().map(|(partition, at)| (partition, Offset::Offset(*at)))) {
            self.consumer.commit(&offsets, CommitMode::Async).ok();
        }
    }

    fn report(&mut self) {
        let (stream, assignment) = (self.shared.stream, lock(&self.shared.assignment).clone());
        let (stopped, waiting) = (self.shared.outage.cause(), lock(&self.shared.waiting).clone());
        METRICS.stopped.with_label_values(&[stream.name()]).set((stopped.is_some() || !waiting.is_empty()).into());
        let states = assignment.iter().map(|partition| (partition, waiting.get(partition).or(stopped.as_ref())));
        self.runtime.block_on(heartbeat::send(&self.app.writers.status, stream, states)).ok();

        let labels =
            |partition: &Partition| [stream.name().to_owned(), partition.topic.clone(), partition.number.to_string()];
        let (partitions, positions): (Vec<Partition>, Vec<i64>) = self.own_positions().into_iter().unzip();
        for given_up in self.measured.iter().filter(|partition| !partitions.contains(partition)) {
            METRICS.lag.remove_label_values(&labels(given_up)).ok();
        }
        if let Ok(ends) = self.kafka.offsets(&partitions, Offset::End) {
            for ((partition, position), end) in partitions.iter().zip(positions).zip(ends) {
                METRICS.lag.with_label_values(&labels(partition)).set((end - position).max(0));
            }
            self.commit_offsets();
        }
        self.measured = partitions;
    }
}
