//! Evicts what a replay or a rebuild has written, with no need for a worker.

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
        let drained = self.invalidator.as_ref().map(|invalidator| runtime.block_on(invalidator.drain()));
        if let Some(Err(error)) =
            drained.filter(|drained| drained.is_err() && !std::mem::replace(&mut self.has_warned, true))
        {
            tracing::warn!("the rows are stored, but cached answers are left for a worker to evict: {error}");
        }
    }
}
