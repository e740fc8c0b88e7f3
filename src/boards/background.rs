//! Settles beside a writer, which meanwhile fills its next batches.

use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::Engine;
use super::settler::RETRY_AFTER;
use crate::pipeline::periods::{Layout, PeriodStore};
use crate::stores::{StoreError, StoreResult};

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Demand {
    None,
    /// More records are coming.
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
        let rises = wanted > *current;
        if rises {
            *current = wanted;
        }
        rises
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
        Err(self.task.await.unwrap_or_else(|error| StoreError::Transient(format!("settling has stopped: {error}"))))
    }
}

async fn rises_to(changes: &mut watch::Receiver<Demand>, level: Demand) {
    // The task holds a sender itself, so the channel stays open.
    changes.wait_for(|current| *current >= level).await.ok();
}

async fn run(engine: Engine, store: PeriodStore, layout: Layout, demand: watch::Sender<Demand>) -> StoreError {
    let mut changes = demand.subscribe();
    loop {
        rises_to(&mut changes, Demand::Soon).await;
        // The process's other writers settle too, so the time left is asked for again after each wait.
        while let Some(left) = engine.gather_time().checked_sub(engine.settler.idle_time().await) {
            if tokio::time::timeout(left, rises_to(&mut changes, Demand::Now)).await.is_ok() {
                break;
            }
        }

        let served = demand.send_replace(Demand::None);
        match engine.try_settle(&store, &layout).await {
            Ok(true) => {}
            Ok(false) => {
                raise(&demand, served);
                tokio::time::timeout(engine.gather_time(), rises_to(&mut changes, Demand::Now)).await.ok();
                tokio::time::sleep(RETRY_AFTER).await;
            }
            Err(error) => return error,
        }
    }
}
