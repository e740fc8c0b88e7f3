//! Tells a reader whether a pipeline's figures are being kept up to date.

use std::time::{Duration, Instant};

use super::heartbeat::{self, PartitionState};
use crate::stores::redis::Keyspace;

/// How long the result of a check is reused.
const FRESH_FOR: Duration = Duration::from_millis(250);

pub struct Liveness {
    /// Where workers send their heartbeats.
    keyspace: Keyspace,
    pipeline: String,
    topics: Vec<String>,
    is_stale_while_behind: bool,
    latest_check: tokio::sync::Mutex<Option<Check>>,
}

#[derive(Clone, Copy)]
struct Check {
    made_at: Instant,
    is_stale: bool,
}

impl Liveness {
    pub fn new(keyspace: &Keyspace, pipeline: &str, topics: &[String]) -> Self {
        Self {
            keyspace: keyspace.clone(),
            pipeline: pipeline.into(),
            topics: topics.into(),
            is_stale_while_behind: false,
            latest_check: Default::default(),
        }
    }

    pub fn stale_while_behind(self) -> Self {
        Self { is_stale_while_behind: true, ..self }
    }

    /// Whether a partition is stopped or stalled, or may be. A pipeline without topics is never stale.
    pub async fn is_stale(&self) -> bool {
        if self.topics.is_empty() {
            return false;
        }

        let mut latest_check = self.latest_check.lock().await;
        if let Some(check) = *latest_check
            && check.made_at.elapsed() < FRESH_FOR
        {
            return check.is_stale;
        }

        let is_stale = !self.are_all_partitions_read().await;
        *latest_check = Some(Check { made_at: Instant::now(), is_stale });
        is_stale
    }

    async fn are_all_partitions_read(&self) -> bool {
        let mut partitions = heartbeat::roster(&self.keyspace, &self.pipeline).await.unwrap_or_default();
        partitions.retain(|partition| self.topics.contains(&partition.topic));

        let beats = heartbeat::read(&self.keyspace, &self.pipeline, &partitions).await;
        let is_read = |beat: &heartbeat::Beat| match beat.state {
            PartitionState::Reading => true,
            PartitionState::Behind => !self.is_stale_while_behind,
            _ => false,
        };
        !beats.is_empty() && beats.iter().all(is_read)
    }
}
