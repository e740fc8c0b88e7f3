//! Membership of a consumer group, which only shares the partitions out. Checkpoints keep
//! the counts exact, so a worker reads on through a rebalance until it is told something new.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, Rebalance, RebalanceProtocol};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{ClientContext, Offset};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::group::Group;
use super::losses::mark_of;
use super::reporter::Reporter;
use crate::app::App;
use crate::config::UsageError;
use crate::stores::kafka::{Kafka, Partition, offset_list};
use crate::stores::{Outage, StoreError, StoreResult};
use crate::util::lock;

const REPORT_EVERY: Duration = Duration::from_secs(1);

struct Assignments(Arc<Group>);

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
        // While the consumer closes, librdkafka may never answer for its assignment.
        if is_final && let Ok(assigned) = consumer.assignment() {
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
    kafka: Kafka,
    consumer: BaseConsumer<Assignments>,
    group: Arc<Group>,
    runtime: Handle,
    reporter: Reporter,
}

impl Member {
    pub fn new(app: &Arc<App>, kafka: &Kafka, group: Arc<Group>) -> Result<Self, UsageError> {
        let consumer = kafka.member(&group.first().group, Assignments(group.clone()))?;
        Ok(Self {
            kafka: kafka.clone(),
            consumer,
            reporter: Reporter::new(app, kafka, &group),
            group,
            runtime: Handle::current(),
        })
    }

    pub fn run(mut self, stop: &CancellationToken) -> StoreResult<()> {
        self.consumer.subscribe(&Vec::from_iter(self.group.first().topics.iter().map(String::as_str)))?;
        let membership = Outage::new(format!("joining the group {}", self.kafka.group(&self.group.first().group)));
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
                _ if !lock(&self.group.assignment).is_empty() => membership.end(),
                _ => {}
            }
            if reported.elapsed() >= REPORT_EVERY {
                if self.reporter.report(&self.runtime) {
                    self.commit_offsets();
                }
                reported = Instant::now();
            }
        }
        // Closing waits for it, and the process does not wait long for that.
        self.commit_offsets();
        Ok(())
    }

    /// Where the hindmost pipeline is. Only lag tools and [`super::losses`] read these, so a failure, as during
    /// a rebalance, does no harm.
    fn commit_offsets(&self) {
        let marks: String = self
            .group
            .members
            .iter()
            .filter(|member| !lock(&member.positions).is_empty())
            .map(|member| mark_of(&member.pipeline))
            .take(400)
            .collect();
        let assignment = lock(&self.group.assignment).clone();
        let hindmost =
            |partition: &Partition| self.group.members.iter().filter_map(|member| member.position(partition)).min();
        let positions =
            assignment.iter().filter_map(|partition| Some((partition, Offset::Offset(hindmost(partition)?))));
        if let Ok(offsets) = offset_list(positions) {
            offsets.elements().iter_mut().for_each(|offset| offset.set_metadata(&marks));
            self.consumer.commit(&offsets, CommitMode::Async).ok();
        }
    }
}
