//! Evicts the cached answers that a replay or a rebuild has made stale, with no need for a worker.

use tokio::runtime::Handle;

use crate::pipeline::{ChangeFollower, Pipeline};

pub struct Evictions {
    change_follower: Option<ChangeFollower>,
    has_warned: bool,
}

impl Evictions {
    pub fn new(pipeline: &Pipeline) -> Self {
        Self { change_follower: pipeline.change_follower(), has_warned: false }
    }

    pub fn make(&mut self, runtime: &Handle) {
        let Some(change_follower) = &self.change_follower else { return };
        if let Err(error) = runtime.block_on(change_follower.drain())
            && !self.has_warned
        {
            self.has_warned = true;
            tracing::warn!("the rows are stored, but cached answers are left for a worker to evict: {error}");
        }
    }
}
