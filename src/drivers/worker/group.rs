//! The pipelines that share a consumer group.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use indexmap::IndexMap;

use super::progress::Progress;
use crate::pipeline::Pipeline;
use crate::stores::kafka::Partition;
use crate::util::lock;

pub struct Group {
    /// Never empty.
    pub members: Vec<Arc<Progress>>,
    /// This worker's partitions.
    pub assignment: Mutex<Vec<Partition>>,
    /// By lane.
    pub waits: Vec<Mutex<Wait>>,
}

/// What a lane is waiting for, and since when.
#[derive(Clone, Copy)]
pub struct Wait {
    pub subject: &'static str,
    pub since: Instant,
}

impl Wait {
    fn begin(subject: &'static str) -> Self {
        Self { subject, since: Instant::now() }
    }
}

impl Group {
    /// A pipeline without topics is in no group.
    pub fn from_pipelines(pipelines: &[Arc<Progress>]) -> Vec<Arc<Self>> {
        let mut members_by_group: IndexMap<&str, Vec<Arc<Progress>>> = IndexMap::new();
        for progress in pipelines.iter().filter(|progress| !progress.pipeline.topics.is_empty()) {
            members_by_group.entry(&progress.pipeline.group).or_default().push(progress.clone());
        }
        members_by_group.into_values().map(Self::new).collect()
    }

    fn new(members: Vec<Arc<Progress>>) -> Arc<Self> {
        let lanes = members[0].pipeline.lanes;
        let waits = (0..lanes).map(|_| Mutex::new(Wait::begin("its start"))).collect();
        Arc::new(Self { members, assignment: Mutex::default(), waits })
    }

    /// Notes that a lane is alive, and what it waits for next.
    pub fn note_wait(&self, lane: usize, subject: &'static str) {
        *lock(&self.waits[lane]) = Wait::begin(subject);
    }

    /// The pipeline that gives the group its name, its topics and its number of lanes.
    pub fn first(&self) -> &Pipeline {
        &self.members[0].pipeline
    }
}
