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
    /// By lane: what it is waiting for, and since when.
    pub steps: Vec<Mutex<(&'static str, Instant)>>,
}

impl Group {
    pub fn all(pipelines: &[Arc<Progress>]) -> Vec<Arc<Self>> {
        let mut groups: IndexMap<&str, Vec<Arc<Progress>>> = IndexMap::new();
        for progress in pipelines.iter().filter(|progress| !progress.pipeline.topics.is_empty()) {
            groups.entry(&progress.pipeline.group).or_default().push(progress.clone());
        }
        let group = |members: Vec<Arc<Progress>>| {
            let steps = (0..members[0].pipeline.lanes).map(|_| Mutex::new(("its start", Instant::now()))).collect();
            Arc::new(Self { members, assignment: Mutex::default(), steps })
        };
        groups.into_values().map(group).collect()
    }

    /// Notes that a lane is alive, and what it turns to.
    pub fn step(&self, lane: usize, waits_for: &'static str) {
        *lock(&self.steps[lane]) = (waits_for, Instant::now());
    }

    /// It stands for all in their group's name, topics and lanes.
    pub fn first(&self) -> &Pipeline {
        &self.members[0].pipeline
    }
}
