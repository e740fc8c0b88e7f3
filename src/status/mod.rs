//! The state of the pipeline, as any process can work it out from Kafka and the stores.

pub mod agreement;
mod figures;
mod health;
mod problems;
mod redis_info;
pub mod resolved;
pub mod sources;

use std::sync::Arc;

use chrono::{DateTime, FixedOffset};
pub use figures::problems_of_figures;
use futures_util::future::join_all;
pub use health::{Health, probe_redis};
pub use problems::{StatusProblem, is_pressing};
pub use redis_info::RedisInfo;
use serde::Serialize;
use utoipa::ToSchema;

use crate::app::App;
use crate::pipeline::heartbeat::{self, PartitionState};
use crate::pipeline::{Conflicts, Pipeline};
use crate::stores::StoreResult;
use crate::stores::checkpoint::{Beginning, Checkpoint, Checkpoints, GapCause};
use crate::stores::kafka::{Kafka, Partition, Topics, partitions_of};

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub state: PipelineState,
    pub checked_at: DateTime<FixedOffset>,
    pub problems: Vec<StatusProblem>,
    /// Of days and weeks.
    time_zone: &'static str,
    pub stores: Stores,
    pub projections: Vec<ProjectionStatus>,
}

/// `degraded`: there are problems.
#[derive(PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum PipelineState {
    Ok,
    Degraded,
}

#[derive(Serialize, ToSchema)]
pub struct Stores {
    pub kafka: StoreStatus,
    pub redis: StoreStatus,
    pub database: StoreStatus,
}

#[derive(Serialize, ToSchema)]
pub struct StoreStatus {
    pub state: StoreState,
    pub error: Option<String>,
}

#[derive(PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum StoreState {
    Ok,
    Unavailable,
    /// No feature needs it.
    Unused,
}

/// A figure that is null is not known.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProjectionStatus {
    pub name: String,
    /// Null if it has no topics.
    group: Option<String>,
    /// Why none of its partitions is being read.
    pub stopped: Option<String>,
    pub missing_topics: Vec<String>,
    /// Settings that change meaning, and in which the running workers differ.
    pub differing_settings: Vec<String>,
    /// When its store was found to have lost it, unless all of it has been rebuilt since.
    pub lost_at: Option<DateTime<FixedOffset>>,
    /// Sources in its settings that have never had a value, and are probably misspelt.
    pub unused_sources: Vec<sources::TopicSource>,
    /// For people; the wording may change.
    pub notes: Vec<String>,
    /// The ids whose records contradict each other. Null unless it is a ranking with ids.
    pub conflicts: Option<Conflicts>,
    #[serde(skip)]
    wrong_figures: Vec<StatusProblem>,
    #[serde(skip)]
    rebuild_command: String,
    pub lag: Option<i64>,
    rejected: Option<u64>,
    pub partitions: Vec<PartitionStatus>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct PartitionStatus {
    pub topic: String,
    pub partition: i32,
    /// The next offset to be counted.
    pub position: Option<i64>,
    /// With what open transactions hold back.
    end: Option<i64>,
    pub lag: Option<i64>,
    pub rejected: Option<u64>,
    /// Kafka's timestamp of the last record that was counted.
    pub last_record_at: Option<DateTime<FixedOffset>>,
    pub state: PartitionState,
    /// Of any state but `reading`.
    pub cause: Option<String>,
    /// The cause, if it is stopped or stalled.
    stopped: Option<String>,
    /// The latest five.
    pub gaps: Vec<GapStatus>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct GapStatus {
    pub cause: GapCause,
    pub from: i64,
    pub to: i64,
    pub noticed_at: DateTime<FixedOffset>,
    /// Records that were passed over after it, as being no newer than those counted before.
    pub skipped: u64,
    #[serde(skip)]
    is_pressing: bool,
}

impl Stores {
    pub fn by_name(&self) -> [(&'static str, &StoreStatus); 3] {
        [("Kafka", &self.kafka), ("Redis", &self.redis), ("database", &self.database)]
    }
}

impl StoreStatus {
    fn of<T>(result: &StoreResult<T>) -> Self {
        let error = result.as_ref().err().map(ToString::to_string);
        Self { state: if error.is_none() { StoreState::Ok } else { StoreState::Unavailable }, error }
    }
}

/// The topics, and each partition with its end.
type Log = (Topics, Vec<(Partition, i64)>);

impl Status {
    pub async fn read(app: &App, kafka: &Kafka) -> Self {
        let stored = join_all(app.pipelines.iter().map(async |pipeline| pipeline.projection().checkpoints().await));
        let (stored, redis, database) = tokio::join!(stored, probe_redis(app), app.verify_database());
        // After the checkpoints, so that no position is past its end.
        let names = app.input_topics();
        let log: StoreResult<Log> = kafka
            .ask(move |kafka| {
                let topics = kafka.topics(&names)?;
                let partitions = partitions_of(&topics);
                let ends = kafka.written_ends(&partitions)?;
                Ok((topics, partitions.into_iter().zip(ends).collect()))
            })
            .await;

        let mut projections = Vec::new();
        let mut differences = agreement::differences(&app.status_reader).await.unwrap_or_default();
        for (pipeline, stored) in app.pipelines.iter().zip(stored) {
            let mut status = ProjectionStatus::read(app, kafka, pipeline, stored, &log).await;
            status.differing_settings = differences.remove(&pipeline.name).unwrap_or_default();
            if !status.differing_settings.is_empty() {
                status.rebuild_command = pipeline.rebuild_command(&["--yes"]).await;
            }
            // A built-in one without topics is switched off, unless there is something to say of it.
            if !pipeline.topics.is_empty() || pipeline.is_declared() || status.lost_at.is_some() {
                projections.push(status);
            }
        }
        let unused = StoreStatus { state: StoreState::Unused, error: None };
        let database = app.database.as_ref().map_or(unused, |_| StoreStatus::of(&database));
        let stores = Stores { kafka: StoreStatus::of(&log), redis: StoreStatus::of(&redis), database };
        let mut problems = Vec::from_iter(problems::of_stores(&stores));
        // A store that is down stops many projections, and is one problem.
        let is_own =
            |problem: &StatusProblem| stores.by_name().iter().all(|(_, it)| it.error.as_ref() != Some(&problem.cause));
        problems.extend(projections.iter().flat_map(problems::of_projection).filter(is_own));
        let state = if problems.is_empty() { PipelineState::Ok } else { PipelineState::Degraded };
        Self {
            state,
            checked_at: app.calendar.stamp(),
            problems,
            time_zone: app.calendar.zone.name(),
            stores,
            projections,
        }
    }
}

impl ProjectionStatus {
    async fn read(
        app: &App,
        kafka: &Kafka,
        pipeline: &Arc<Pipeline>,
        stored: StoreResult<Checkpoints>,
        log: &StoreResult<Log>,
    ) -> Self {
        let topics = &pipeline.topics;
        let mut known: Vec<(Partition, Option<i64>)> = match log {
            Ok((_, ends)) => ends.iter().map(|(partition, end)| (partition.clone(), Some(*end))).collect(),
            Err(_) => stored.iter().flatten().filter_map(|(field, _)| Some((Partition::parse(field)?, None))).collect(),
        };
        known.retain(|(partition, _)| topics.contains(&partition.topic));
        known.sort();
        let names: Vec<Partition> = known.iter().map(|(partition, _)| partition.clone()).collect();
        let beats = heartbeat::read(&app.status_reader, &pipeline.name, &names).await;

        let beginning = stored.as_ref().ok().and_then(Beginning::of);
        let status = |((partition, end), (state, cause)): ((Partition, Option<i64>), heartbeat::Beat)| {
            let cause = (state != PartitionState::Reading).then_some(cause);
            let at =
                stored.as_ref().ok().and_then(|stored| Checkpoint::decode(stored.get(&partition.to_string())).ok());
            let gaps = at.iter().flat_map(|at| &at.gaps).map(|gap| GapStatus {
                cause: gap.cause,
                from: gap.from,
                to: gap.to,
                skipped: gap.skipped,
                is_pressing: is_pressing(gap, beginning, app.calendar.now()),
                noticed_at: app.calendar.local(gap.noticed_at),
            });
            PartitionStatus {
                position: at.as_ref().map(|at| at.next),
                lag: at.as_ref().zip(end).map(|(at, end)| if at.next > end { end } else { end - at.next }),
                rejected: at.as_ref().map(|at| at.rejected),
                last_record_at: at.as_ref().and_then(|at| at.last?.time).map(|time| app.calendar.local(time)),
                stopped: cause.clone().filter(|_| matches!(state, PartitionState::Stopped | PartitionState::Stalled)),
                state,
                cause,
                gaps: gaps.collect(),
                topic: partition.topic,
                partition: partition.number,
                end,
            }
        };
        let partitions: Vec<PartitionStatus> = known.into_iter().zip(beats).map(status).collect();
        let stopped = |partition: &PartitionStatus| {
            partition.cause.clone().filter(|_| partition.state == PartitionState::Stopped)
        };
        let all_stopped = partitions.iter().map(stopped).reduce(|a, b| a.filter(|_| b.is_some()));
        let failure = stored.as_ref().err().or(log.as_ref().err()).map(ToString::to_string);
        let is_missing = |topic: &&String| log.as_ref().is_ok_and(|(found, _)| !found.contains_key(*topic));
        let layout = match pipeline.periods().filter(|_| stored.is_ok()) {
            Some(store) => store.peek().await.ok().flatten().map(|layout| (store, layout)),
            None => None,
        };
        let mut notes = Vec::new();
        let mut conflicts = None;
        let mut wrong_figures = Vec::new();
        let mut mismatch = None;
        if let Some((store, layout)) = &layout {
            notes.extend(store.retention_note(layout));
            notes.extend(store.data.notes(store).await.unwrap_or_default());
            conflicts = store.data.conflicts(store).await.unwrap_or_default();
            wrong_figures = problems_of_figures(store, layout).await.unwrap_or_default();
            mismatch = store.mismatch(layout).await;
        }
        let lost = beginning.filter(|beginning| beginning.lost);
        Self {
            name: pipeline.name.clone(),
            group: (!topics.is_empty()).then(|| kafka.group(&pipeline.group)),
            differing_settings: Vec::new(),
            lost_at: lost.map(|beginning| app.calendar.local(beginning.at)),
            unused_sources: sources::unused(app, pipeline).await.unwrap_or_default(),
            notes,
            conflicts,
            wrong_figures,
            rebuild_command: String::new(),
            lag: partitions.iter().map(|partition| partition.lag).sum::<Option<i64>>().filter(|_| failure.is_none()),
            rejected: partitions
                .iter()
                .map(|partition| partition.rejected)
                .sum::<Option<u64>>()
                .filter(|_| stored.is_ok()),
            stopped: failure.or(mismatch).or(all_stopped.flatten()),
            missing_topics: topics.iter().filter(is_missing).cloned().collect(),
            partitions,
        }
    }
}
