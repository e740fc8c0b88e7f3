//! `tallyd status`

use anyhow::Result;

use super::Exit;
use super::output::{Format, conflict_lines, or_dash, table};
use crate::app::App;
use crate::pipeline::heartbeat::NO_WORKER;
use crate::status::{PartitionStatus, ProjectionStatus, Status, StatusProblem, StoreState};
use crate::stores::checkpoint::Beginning;
use crate::stores::kafka::Kafka;
use crate::terminal::printable;

/// The states that do not fit into the sentence "SUBJECT is STATE".
const UNSPOKEN_STATES: [&str; 4] = ["gap", "missing", "differing", "capped"];

pub async fn run(format: Format, app: &App) -> Result<Exit> {
    let status = Status::read(app, &Kafka::new(&app.config)?).await;
    format.print(&status, for_people)?;
    Ok(exit_for(&status))
}

fn exit_for(status: &Status) -> Exit {
    // A missing worker delays no figure unless a record waits. That is usual before a worker starts, or between two.
    let is_caught_up = status.projections.iter().all(|projection| projection.lag == Some(0));
    if status.problems.iter().all(|problem| is_caught_up && problem.cause.ends_with(NO_WORKER)) {
        return Exit::Done;
    }

    // Without one of the stores, part of the status is missing.
    let has_store_error = status.stores.by_name().iter().any(|(_, store)| store.error.is_some());
    if has_store_error { Exit::Failed } else { Exit::Degraded }
}

fn for_people(status: &Status) -> String {
    let mut lines: Vec<String> = Vec::new();
    for problem in &status.problems {
        lines.extend(problem_lines(problem));
    }
    for projection in &status.projections {
        lines.extend(notes(projection));
    }
    let lines: Vec<String> = lines.iter().map(|line| printable(line)).collect();

    format!("{}\n\n{}\n\n{}", store_table(status), partition_table(status), lines.join("\n"))
}

fn store_table(status: &Status) -> String {
    let mut rows = Vec::new();
    for (name, store) in status.stores.by_name() {
        if store.state != StoreState::Unused {
            let state = store.error.as_deref().unwrap_or("ok");
            rows.push([name.to_owned(), state.to_owned()]);
        }
    }
    table(["STORE", "STATE"], rows)
}

fn partition_table(status: &Status) -> String {
    let mut rows = Vec::new();
    for projection in &status.projections {
        for partition in &projection.partitions {
            rows.push(partition_row(projection, partition));
        }
    }
    table(["PROJECTION", "PARTITION", "POSITION", "LAG", "REJECTED", "LAST RECORD", "STATE"], rows)
}

fn partition_row(projection: &ProjectionStatus, partition: &PartitionStatus) -> [String; 7] {
    let state = if projection.stopped.is_some() { "stopped" } else { partition.state.name() };
    let last_record_at = partition.last_record_at.map(|time| time.format("%F %T"));
    [
        projection.name.clone(),
        partition.name(),
        or_dash(partition.position),
        or_dash(partition.lag),
        or_dash(partition.rejected),
        or_dash(last_record_at),
        state.into(),
    ]
}

fn problem_lines(problem: &StatusProblem) -> [String; 2] {
    let StatusProblem { state, subject, cause, mend } = problem;
    let heading = if UNSPOKEN_STATES.contains(state) {
        format!("{subject}: {cause}")
    } else {
        format!("{subject} is {state}: {cause}")
    };
    [heading, format!("  mend: {mend}")]
}

fn notes(projection: &ProjectionStatus) -> Vec<String> {
    let name = &projection.name;
    let mut notes = Vec::new();
    if let Some(time) = projection.lost_at {
        notes.push(format!("{name}, on {}: {}", time.format("%F %T"), Beginning::loss_message(name)));
    }
    for source in &projection.unused_sources {
        notes.push(format!("{name}, in {}: {}", source.topic, source.named.never_had_a_value()));
    }
    notes.extend(projection.notes.iter().cloned());

    if let Some(conflicts) = &projection.conflicts
        && conflicts.count > 0
    {
        notes.push(format!("{name}: ids in conflict: {}", conflicts.count));
        notes.extend(conflict_lines(conflicts));
    }

    for partition in &projection.partitions {
        for gap in &partition.gaps {
            let mut description = gap.cause.describe(gap.from, gap.to);
            if gap.skipped > 0 {
                description += &format!(", and has passed over {}", gap.skipped);
            }
            let noticed_at = gap.noticed_at.format("%F %T");
            notes.push(format!("{name} has a gap in {}, noticed {noticed_at}: {description}", partition.name()));
        }
    }
    notes
}
