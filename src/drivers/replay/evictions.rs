//! Evicts the cached answers that a replay or a rebuild has made stale, with no need for a worker.

use tokio::runtime::Handle;

use crate::pipeline::{Invalidator, Pipeline};

pub struct Evictions {
    invalidator: Option<Invalidator>,
    has_warned: bool,
}

impl Evictions {
    pub fn new(pipeline: &Pipeline) -> Self {
        Self { invalidator: pipeline.invalidator(), has_warned: false }
    }

    pub fn make(&mut self, runtime: &Handle) {
        let Some(invalidator) = &self.invalidator else { return };
        if let Err(error) = runtime.block_on(invalidator.drain())
            && !self.has_warned
        {
            self.has_warned = true;
            tracing::warn!("the rows are stored, but cached answers are left for a worker to evict: {error}");
        }
    }
}
