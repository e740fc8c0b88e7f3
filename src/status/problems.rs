//! What keeps the status from being `ok`, each with its mend.

use indexmap::IndexMap;
use serde::Serialize;
use utoipa::ToSchema;

use super::{ProjectionStatus, Stores, agreement};
use crate::calendar::Moment;
use crate::pipeline::heartbeat::{NO_WORKER, OPEN_TRANSACTION, PartitionState};
use crate::stores::checkpoint::{Beginning, Gap};

#[derive(Clone, Serialize, ToSchema)]
pub struct StatusProblem {
    /// `unavailable`, `stopped`, `stalled`, `behind`, `unknown`, `gap`, `missing`, `differing`, `capped`, `evicted` or `overlap`.
    pub state: &'static str,
    /// A store or a projection.
    pub subject: String,
    /// For people, as is `mend`; the wording may change.
    pub cause: String,
    pub mend: String,
}

/// For a day after it was noticed. A first start on a topic whose beginning is gone has lost nothing.
pub fn is_pressing(gap: &Gap, store: Option<Beginning>, now: Moment) -> bool {
    let is_first_start = store.is_some_and(|store| !store.lost && gap.noticed_at.0 - store.at.0 < 60 * Moment::SECOND);
    !(gap.from == 0 && is_first_start) && now.0 - gap.noticed_at.0 < Moment::DAY
}

pub fn of_stores(stores: &Stores) -> impl Iterator<Item = StatusProblem> {
    stores.by_name().into_iter().filter_map(|(name, store)| {
        let subject = name.into();
        let mend = "start it; `tallyd check` tries the settings".into();
        Some(StatusProblem { state: "unavailable", subject, cause: store.error.clone()?, mend })
    })
}

fn mend(state: PartitionState, cause: &str) -> &'static str {
    match state {
        PartitionState::Behind if cause.starts_with(OPEN_TRANSACTION) => {
            "let its producer commit or abort; `kafka-transactions.sh find-hanging` finds one that never will"
        }
        PartitionState::Behind => "wait if the lag falls; if it does not, add workers and partitions",
        PartitionState::Stalled => "end what locks or slows the store; if nothing does, restart the worker",
        PartitionState::Unknown => {
            "start Redis, or let this process read the namespace's keys; `tallyd check` tries it"
        }
        _ if cause == NO_WORKER => "start `tallyd worker` or `tallyd run`",
        _ => "remove the cause, and it goes on by itself; `tallyd check` tries the servers",
    }
}

pub fn of_projection(projection: &ProjectionStatus) -> Vec<StatusProblem> {
    let mut problems = Vec::new();
    let name = &projection.name;
    let mut add = |state: &'static str, cause: String, mend: &str| {
        problems.push(StatusProblem { state, subject: name.clone(), cause, mend: mend.into() });
    };
    // Partitions in one state are one problem, with the first one's cause.
    let mut by_state: IndexMap<&str, (PartitionState, &str, Vec<String>)> = IndexMap::new();
    for partition in &projection.partitions {
        let place = format!("{}:{}", partition.topic, partition.partition);
        let state = partition.state;
        for gap in partition.gaps.iter().filter(|gap| gap.is_pressing) {
            let mend = "give a file of just the missing events to `tallyd replay --add`; this problem ends a day after the gap";
            add("gap", format!("in {place}, {}", gap.cause.describe(gap.from, gap.to)), mend);
        }
        if let Some(cause) = &partition.cause {
            by_state.entry(state.name()).or_insert((state, cause, Vec::new())).2.push(place);
        }
    }
    match &projection.stopped {
        Some(cause) => add("stopped", cause.clone(), mend(PartitionState::Stopped, cause)),
        None => by_state.into_values().for_each(|(state, cause, places)| {
            let others = if places.len() > 1 { format!(" and {} more", places.len() - 1) } else { String::new() };
            add(state.name(), format!("in {}{others}, {cause}", places[0]), mend(state, cause));
        }),
    }
    for topic in &projection.missing_topics {
        add("missing", format!("it waits for the missing topic {topic}"), "create it, or take it out of the settings");
    }
    if !projection.differing_settings.is_empty() {
        let mend =
            format!("give all workers the same settings, and then count again with `{}`", projection.rebuild_command);
        add("differing", agreement::describe(&projection.differing_settings), &mend);
    }
    problems.extend(projection.wrong_figures.iter().cloned());
    problems
}
