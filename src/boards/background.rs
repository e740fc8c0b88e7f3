//! Settles beside a writer, which meanwhile fills its next batches.

use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::Engine;
use super::settler::RETRY_AFTER;
use crate::pipeline::periods::{Layout, PeriodStore};
use crate::stores::{StoreError, StoreResult};

/// How urgently the writer wants its commits settled.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Demand {
    None,
    /// More records are coming, so the settler lets them gather.
    Soon,
    Now,
}

pub struct BackgroundSettler {
    demand: watch::Sender<Demand>,
    /// Ends only with an error.
    task: AbortOnDropHandle<StoreError>,
}

fn raise(demand: &watch::Sender<Demand>, wanted: Demand) {
    demand.send_if_modified(|current| {
        let is_higher = wanted > *current;
        if is_higher {
            *current = wanted;
        }
        is_higher
    });
}

impl BackgroundSettler {
    pub fn start(engine: &Engine, store: &PeriodStore, layout: &Layout) -> Self {
        let demand = watch::Sender::new(Demand::None);
        let task = tokio::spawn(run(engine.clone(), store.clone(), layout.clone(), demand.clone()));
        Self { demand, task: AbortOnDropHandle::new(task) }
    }

    pub fn ask(&self, wanted: Demand) {
        raise(&self.demand, wanted);
    }

    /// Stops gathering, if any commit waits.
    pub fn hurry(&self) {
        if *self.demand.borrow() == Demand::Soon {
            self.ask(Demand::Now);
        }
    }

    /// Gives the settler back unless it has failed.
    pub async fn check(self) -> StoreResult<Self> {
        if !self.task.is_finished() {
            return Ok(self);
        }
        match self.task.await {
            Ok(error) => Err(error),
            Err(error) => Err(StoreError::Transient(format!("settling has stopped: {error}"))),
        }
    }
}

async fn rises_to(changes: &mut watch::Receiver<Demand>, level: Demand) {
    // The task holds a sender itself, so the channel stays open.
    changes.wait_for(|current| *current >= level).await.ok();
}

/// Waits until the engine's gather time has passed since the last round, or until the demand is `Now`.
async fn gather(engine: &Engine, changes: &mut watch::Receiver<Demand>) {
    // The process's other writers settle too, so the time left is worked out again after each wait.
    while let Some(time_left) = engine.gather_time().checked_sub(engine.settler.idle_time().await) {
        let is_urgent = tokio::time::timeout(time_left, rises_to(changes, Demand::Now)).await.is_ok();
        if is_urgent {
            break;
        }
    }
}

async fn run(engine: Engine, store: PeriodStore, layout: Layout, demand: watch::Sender<Demand>) -> StoreError {
    let mut changes = demand.subscribe();
    loop {
        rises_to(&mut changes, Demand::Soon).await;
        gather(&engine, &mut changes).await;

        let served = demand.send_replace(Demand::None);
        match engine.try_settle(&store, &layout).await {
            Ok(true) => {}
            Ok(false) => {
                // Another process was in the way, so the demand still stands.
                raise(&demand, served);
                tokio::time::timeout(engine.gather_time(), rises_to(&mut changes, Demand::Now)).await.ok();
                tokio::time::sleep(RETRY_AFTER).await;
            }
            Err(error) => return error,
        }
    }
}
