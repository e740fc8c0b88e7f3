//! The pipelines that share a consumer group.

use std::sync::{Arc, Mutex};

use indexmap::IndexMap;

use super::progress::Progress;
use crate::pipeline::Pipeline;
use crate::stores::kafka::Partition;

pub struct Group {
    /// Never empty.
    pub members: Vec<Arc<Progress>>,
    /// This worker's partitions.
    pub assignment: Mutex<Vec<Partition>>,
}

impl Group {
    pub fn all(pipelines: &[Arc<Progress>]) -> Vec<Arc<Self>> {
        let mut groups: IndexMap<&str, Vec<Arc<Progress>>> = IndexMap::new();
        for progress in pipelines.iter().filter(|progress| !progress.pipeline.topics.is_empty()) {
            groups.entry(&progress.pipeline.group).or_default().push(progress.clone());
        }
        groups.into_values().map(|members| Arc::new(Self { members, assignment: Mutex::default() })).collect()
    }

    /// It stands for all in their group's name, topics and lanes.
    pub fn first(&self) -> &Pipeline {
        &self.members[0].pipeline
    }
}
