//! The consumers. Each consumer group has lanes that read and commit. A further thread stays in the group, so that
//! neither a slow store nor another group holds the membership up.

mod committer;
mod delays;
mod erasures;
mod group;
mod lane;
mod losses;
mod member;
mod progress;
mod reporter;
mod upkeep;

use std::sync::Arc;

use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use self::group::Group;
use self::lane::Lane;
use self::member::Member;
use self::progress::Progress;
use crate::app::App;
use crate::config::UsageError;
use crate::sources::kafka::{DeadLetters, RejectionLog};
use crate::status::agreement;
use crate::stores::StoreResult;
use crate::stores::kafka::Kafka;

/// Each task runs until `stop`, or until an error that must end the process.
pub fn start(
    app: &Arc<App>,
    kafka: &Kafka,
    stop: &CancellationToken,
    tasks: &mut JoinSet<StoreResult<()>>,
) -> Result<(), UsageError> {
    let dead_letters = DeadLetters::new(kafka)?;
    let rejection_log = RejectionLog::new();
    let pipelines: Vec<Arc<Progress>> =
        app.pipelines.iter().map(|pipeline| Progress::new(pipeline, app, kafka)).collect();

    // A pipeline without topics needs upkeep too: files fill its store, and an interrupted replay leaves work behind.
    for progress in &pipelines {
        tasks.spawn(upkeep::tidy(progress.clone(), stop.clone()));
        if let Some(change_follower) = progress.pipeline.change_follower() {
            tasks.spawn(upkeep::follow_changes(change_follower, progress.clone(), stop.clone()));
        }
    }
    if app.pipelines.iter().any(|pipeline| pipeline.erasures().is_some()) {
        tasks.spawn(erasures::follow_topic(app.erasures.clone(), kafka.clone(), stop.clone()));
        tasks.spawn(erasures::keep_purged(app.clone(), stop.clone()));
    }

    for group in Group::from_pipelines(&pipelines) {
        let member = Member::new(app, kafka, group.clone())?;
        // The member leaves the group when the last lane has dropped its share of the guard.
        let lanes_done = CancellationToken::new();
        let running = Arc::new(lanes_done.clone().drop_guard());
        for number in 0..group.first().lanes {
            let lane = Lane::new(number, app, kafka, &group, &dead_letters, &rejection_log)?;
            let stop = stop.clone();
            let running = running.clone();
            tasks.spawn_blocking(move || {
                let _running = running;
                lane.run(&stop)
            });
        }
        tasks.spawn_blocking(move || member.run(&lanes_done));
    }
    tasks.spawn(agreement::announce(app.clone(), stop.clone()));

    // The dead-letter topic is created now, so that others can read it. If that fails, the first dead letter tries
    // again and reports the failure.
    let kafka = kafka.clone();
    let runtime = tokio::runtime::Handle::current();
    std::thread::spawn(move || kafka.ensure_dead_letter_topic(&runtime).ok());
    Ok(())
}
