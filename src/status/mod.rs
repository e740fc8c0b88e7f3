//! The state of the pipelines, which any process can work out from Kafka and the stores.

pub mod agreement;
mod figures;
mod health;
mod problems;
mod redis_info;
pub mod resolved;
pub mod sources;

use std::collections::BTreeMap;

use chrono::{DateTime, FixedOffset};
pub use figures::{problem_of_entries, problems_of_figures};
use futures_util::future::join_all;
pub use health::{Health, probe_redis};
pub use problems::{StatusProblem, is_pressing};
pub use redis_info::RedisInfo;
use serde::Serialize;
use utoipa::ToSchema;

use crate::app::{App, TopicSource};
use crate::calendar::Calendar;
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
    pub unused_sources: Vec<TopicSource>,
    /// For people; the wording may change.
    pub notes: Vec<String>,
    /// The ids whose records contradict each other. Null unless it is a ranking with ids.
    pub conflicts: Option<Conflicts>,
    #[serde(skip)]
    figure_problems: Vec<StatusProblem>,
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
    const UNUSED: Self = Self { state: StoreState::Unused, error: None };

    fn from_result<T>(result: &StoreResult<T>) -> Self {
        match result {
            Ok(_) => Self { state: StoreState::Ok, error: None },
            Err(error) => Self { state: StoreState::Unavailable, error: Some(error.to_string()) },
        }
    }
}

/// What Kafka says about the input topics.
struct Log {
    topics: Topics,
    /// Each partition's end offset.
    ends: BTreeMap<Partition, i64>,
}

impl Log {
    async fn read(app: &App, kafka: &Kafka) -> StoreResult<Self> {
        let names = app.input_topics();
        kafka
            .ask(move |kafka| {
                let topics = kafka.topics(&names)?;
                let partitions = partitions_of(&topics);
                let ends = kafka.written_ends(&partitions)?;
                Ok(Self { topics, ends: partitions.into_iter().zip(ends).collect() })
            })
            .await
    }
}

impl Status {
    pub async fn read(app: &App, kafka: &Kafka) -> Self {
        let all_checkpoints =
            join_all(app.pipelines.iter().map(async |pipeline| pipeline.projection().checkpoints().await));
        let (all_checkpoints, redis, database) = tokio::join!(all_checkpoints, probe_redis(app), app.verify_database());
        // The ends are read after the checkpoints, so that no position is past its partition's end.
        let log = Log::read(app, kafka).await;
        let mut differences = agreement::differences(&app.status_reader).await.unwrap_or_default();

        let mut projections = Vec::new();
        for (pipeline, checkpoints) in app.pipelines.iter().zip(all_checkpoints) {
            let mut status = ProjectionStatus::read(app, kafka, pipeline, &checkpoints, &log).await;
            status.differing_settings = differences.remove(&pipeline.name).unwrap_or_default();
            if !status.differing_settings.is_empty() {
                status.rebuild_command = pipeline.rebuild_command(&["--yes"]).await;
            }

            let is_switched_off = pipeline.topics.is_empty() && !pipeline.is_declared();
            if !is_switched_off || status.lost_at.is_some() {
                projections.push(status);
            }
        }

        let stores = Stores {
            kafka: StoreStatus::from_result(&log),
            redis: StoreStatus::from_result(&redis),
            database: if app.database.is_some() { StoreStatus::from_result(&database) } else { StoreStatus::UNUSED },
        };
        let problems = all_problems(&stores, &projections);
        Self {
            state: if problems.is_empty() { PipelineState::Ok } else { PipelineState::Degraded },
            checked_at: app.calendar.stamp(),
            problems,
            time_zone: app.calendar.zone.name(),
            stores,
            projections,
        }
    }
}

fn all_problems(stores: &Stores, projections: &[ProjectionStatus]) -> Vec<StatusProblem> {
    let mut found = problems::of_stores(stores);
    for problem in projections.iter().flat_map(problems::of_projection) {
        // A store that is down stops many projections, but is reported only once.
        let is_store_error = stores.by_name().iter().any(|(_, store)| store.error.as_ref() == Some(&problem.cause));
        if !is_store_error {
            found.push(problem);
        }
    }
    found
}

impl ProjectionStatus {
    async fn read(
        app: &App,
        kafka: &Kafka,
        pipeline: &Pipeline,
        checkpoints: &StoreResult<Checkpoints>,
        log: &StoreResult<Log>,
    ) -> Self {
        let partitions = read_partitions(app, pipeline, checkpoints.as_ref().ok(), log.as_ref().ok()).await;
        let findings = if checkpoints.is_ok() { StoreFindings::read(pipeline).await } else { StoreFindings::default() };
        let unused_sources = sources::unused(app, pipeline).await.unwrap_or_default();

        let failure = checkpoints.as_ref().err().or(log.as_ref().err()).map(ToString::to_string);
        let total_lag: Option<i64> = partitions.iter().map(|partition| partition.lag).sum();
        let total_rejected: Option<u64> = partitions.iter().map(|partition| partition.rejected).sum();
        let beginning = checkpoints.as_ref().ok().and_then(Beginning::of);
        let loss = beginning.filter(|beginning| beginning.lost);
        let missing_topics: Vec<String> = match log {
            Ok(log) => pipeline.topics.iter().filter(|topic| !log.topics.contains_key(*topic)).cloned().collect(),
            Err(_) => Vec::new(),
        };

        Self {
            name: pipeline.name.clone(),
            group: if pipeline.topics.is_empty() { None } else { Some(kafka.group(&pipeline.group)) },
            differing_settings: Vec::new(),
            lost_at: loss.map(|beginning| app.calendar.local(beginning.at)),
            unused_sources,
            notes: findings.notes,
            conflicts: findings.conflicts,
            figure_problems: findings.figure_problems,
            rebuild_command: String::new(),
            lag: if failure.is_none() { total_lag } else { None },
            rejected: if checkpoints.is_ok() { total_rejected } else { None },
            stopped: failure.or(findings.mismatch).or(cause_if_all_stopped(&partitions)),
            missing_topics,
            partitions,
        }
    }
}

/// The first partition's cause, if every partition is stopped.
fn cause_if_all_stopped(partitions: &[PartitionStatus]) -> Option<String> {
    if partitions.iter().any(|partition| partition.state != PartitionState::Stopped) {
        return None;
    }
    partitions.first()?.cause.clone()
}

/// What a pipeline's store says about its figures. Whatever cannot be read stays empty.
#[derive(Default)]
struct StoreFindings {
    notes: Vec<String>,
    conflicts: Option<Conflicts>,
    figure_problems: Vec<StatusProblem>,
    /// Why the stored layout does not fit the settings.
    mismatch: Option<String>,
}

impl StoreFindings {
    async fn read(pipeline: &Pipeline) -> Self {
        let Some(store) = pipeline.periods() else {
            let figure_problems = Vec::from_iter(problem_of_entries(pipeline).await.unwrap_or_default());
            return Self { figure_problems, ..Self::default() };
        };
        let Ok(Some(layout)) = store.peek().await else { return Self::default() };

        let mut notes = Vec::new();
        if let Some(note) = store.retention_note(&layout) {
            notes.push(note);
        }
        notes.extend(store.reading_zone_note().await.unwrap_or_default());
        notes.extend(store.data.notes(store).await.unwrap_or_default());

        let conflicts = store.data.conflicts(store).await.unwrap_or_default();
        let figure_problems = problems_of_figures(store, &layout).await.unwrap_or_default();
        let mismatch = store.mismatch(&layout).await;
        Self { notes, conflicts, figure_problems, mismatch }
    }
}

/// `checkpoints` and `log` are `None` if they could not be read.
async fn read_partitions(
    app: &App,
    pipeline: &Pipeline,
    checkpoints: Option<&Checkpoints>,
    log: Option<&Log>,
) -> Vec<PartitionStatus> {
    let partitions = known_partitions(pipeline, checkpoints, log);
    let beats = heartbeat::read(&app.status_reader, &pipeline.name, &partitions).await;

    let mut statuses = Vec::new();
    for (partition, beat) in partitions.into_iter().zip(beats) {
        let end = log.and_then(|log| log.ends.get(&partition)).copied();
        let mut status = PartitionStatus::new(&partition, end, beat);
        if let Some(checkpoints) = checkpoints
            && let Ok(checkpoint) = Checkpoint::decode(checkpoints.get(&partition.to_string()))
        {
            status.set_progress(&checkpoint, Beginning::of(checkpoints), &app.calendar);
        }
        statuses.push(status);
    }
    statuses
}

/// The pipeline's partitions, in order. Without an answer from Kafka, these are the partitions that have a checkpoint.
fn known_partitions(pipeline: &Pipeline, checkpoints: Option<&Checkpoints>, log: Option<&Log>) -> Vec<Partition> {
    let mut partitions: Vec<Partition> = match (log, checkpoints) {
        (Some(log), _) => log.ends.keys().cloned().collect(),
        (None, Some(checkpoints)) => checkpoints.keys().filter_map(|field| Partition::parse(field)).collect(),
        (None, None) => Vec::new(),
    };
    partitions.retain(|partition| pipeline.reads(&partition.topic));
    partitions.sort();
    partitions
}

impl PartitionStatus {
    /// The status of a partition whose checkpoint is not known.
    fn new(partition: &Partition, end: Option<i64>, beat: heartbeat::Beat) -> Self {
        let heartbeat::Beat { state, cause } = beat;
        let cause = if state == PartitionState::Reading { None } else { Some(cause) };
        let is_standing_still = matches!(state, PartitionState::Stopped | PartitionState::Stalled);
        Self {
            topic: partition.topic.clone(),
            partition: partition.number,
            position: None,
            end,
            lag: None,
            rejected: None,
            last_record_at: None,
            state,
            stopped: if is_standing_still { cause.clone() } else { None },
            cause,
            gaps: Vec::new(),
        }
    }

    fn set_progress(&mut self, checkpoint: &Checkpoint, beginning: Option<Beginning>, calendar: &Calendar) {
        self.position = Some(checkpoint.next);
        // A position past the end belongs to an earlier log, so all of the present log is still to be read.
        self.lag = self.end.map(|end| if checkpoint.next > end { end } else { end - checkpoint.next });
        self.rejected = Some(checkpoint.rejected);
        self.last_record_at = checkpoint.last.and_then(|last| last.time).map(|time| calendar.local(time));

        for gap in &checkpoint.gaps {
            self.gaps.push(GapStatus {
                cause: gap.cause,
                from: gap.from,
                to: gap.to,
                noticed_at: calendar.local(gap.noticed_at),
                skipped: gap.skipped,
                is_pressing: is_pressing(gap, beginning, calendar.now()),
            });
        }
    }

    /// `TOPIC:PARTITION`
    pub fn name(&self) -> String {
        format!("{}:{}", self.topic, self.partition)
    }
}
