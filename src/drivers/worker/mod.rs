//! The consumers. Each projection has threads that read and commit, and one that stays in its
//! group, so that neither a slow store nor another projection holds it up.

mod cursor;
mod dead_letters;
mod driver;
mod feed;
mod intake;
mod member;

use std::sync::Arc;
use std::time::Duration;

pub use dead_letters::{DeadLetters, HEADERS};
pub use feed::Feed;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use self::driver::{Driver, Lane};
use self::member::{Member, Shared};
use crate::app::App;
use crate::config::UsageError;
use crate::decode::Stream;
use crate::pipeline::Invalidator;
use crate::stores::kafka::Kafka;
use crate::stores::{Outage, StoreError, StoreResult};

const EVICT_EVERY: Duration = Duration::from_millis(200);

/// Each task runs until `stop`, or until an error that must end the process.
pub fn start(
    app: &Arc<App>,
    kafka: &Kafka,
    stop: &CancellationToken,
    tasks: &mut JoinSet<StoreResult<()>>,
) -> Result<(), UsageError> {
    let letters = DeadLetters::new(kafka)?;
    for stream in Stream::ALL {
        // Also for a stream without topics: a replay that was interrupted leaves changes behind.
        if let Some(invalidator) = app.invalidator(stream) {
            tasks.spawn(invalidate(invalidator, stop.clone()));
        }
        if stream.topics(&app.config).is_empty() {
            continue;
        }
        let shared = Arc::new(Shared::new(stream));
        let member = Member::new(app, kafka, shared.clone())?;
        let drivers_done = CancellationToken::new();
        let running = Arc::new(drivers_done.clone().drop_guard());
        // A second lane doubles the decoding of timings, and fills one batch of reservations while Redis
        // applies another.
        let lanes = if matches!(stream, Stream::Latency | Stream::Ranking) { 2 } else { 1 };
        for number in 0..lanes {
            let (lane, feed) = (Lane { number, of: lanes }, Feed::new(app, kafka, stream)?);
            let driver = Driver::new(lane, app.projection(stream), feed, letters.clone(), shared.clone());
            let (stop, running) = (stop.clone(), running.clone());
            tasks.spawn_blocking(move || {
                let _running = running;
                driver.run(&stop)
            });
        }
        tasks.spawn_blocking(move || member.run(&drivers_done));
    }
    let (kafka, runtime) = (kafka.clone(), tokio::runtime::Handle::current());
    // So that it is there for others to read; a failure shows, and is retried, when a letter needs it.
    std::thread::spawn(move || kafka.ensure_dead_letter_topic(&runtime).ok());
    Ok(())
}

async fn invalidate(invalidator: Invalidator, stop: CancellationToken) -> StoreResult<()> {
    let outage = Outage::new(format!("eviction after {}", invalidator.stream.name()));
    loop {
        let last_round = stop.is_cancelled();
        if last_round {
            // For the last batch, which is being committed now.
            tokio::time::sleep(EVICT_EVERY).await;
        }
        match invalidator.drain().await {
            Err(StoreError::Fatal(cause)) => return Err(StoreError::Fatal(cause)),
            _ if last_round => return Ok(()),
            drained => outage.note(&drained),
        }
        stop.run_until_cancelled(tokio::time::sleep(EVICT_EVERY)).await;
    }
}
