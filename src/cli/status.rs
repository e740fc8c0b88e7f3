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

pub async fn run(format: Format, app: &App) -> Result<Exit> {
    let status = Status::read(app, &Kafka::new(&app.config)?).await;
    format.print(&status, for_people)?;
    // Before the first worker starts, or between two, no figure stands still unless a record waits.
    let is_at_rest = status.projections.iter().all(|projection| projection.lag == Some(0));
    Ok(match &status.problems {
        all if all.iter().all(|problem| is_at_rest && problem.cause.ends_with(NO_WORKER)) => Exit::Done,
        // Then part of the answer is missing.
        _ if status.stores.by_name().iter().any(|(_, store)| store.error.is_some()) => Exit::Failed,
        _ => Exit::Degraded,
    })
}

fn for_people(status: &Status) -> String {
    let used = status.stores.by_name().into_iter().filter(|(_, store)| store.state != StoreState::Unused);
    let stores = used.map(|(name, store)| [name.into(), store.error.clone().unwrap_or("ok".into())]);
    let partitions = status
        .projections
        .iter()
        .flat_map(|projection| projection.partitions.iter().map(|partition| row(projection, partition)));
    let problem = |StatusProblem { state, subject, cause, mend }: &StatusProblem| {
        let state = if ["gap", "missing", "differing", "capped"].contains(state) {
            String::new()
        } else {
            format!(" is {state}")
        };
        [format!("{subject}{state}: {cause}"), format!("  mend: {mend}")]
    };
    let lines = status.problems.iter().flat_map(problem).chain(status.projections.iter().flat_map(notes));
    let notes: Vec<String> = lines.map(|line| printable(&line)).collect();
    let header = ["PROJECTION", "PARTITION", "POSITION", "LAG", "REJECTED", "LAST RECORD", "STATE"];
    format!("{}\n\n{}\n\n{}", table(["STORE", "STATE"], stores), table(header, partitions), notes.join("\n"))
}

fn row(projection: &ProjectionStatus, partition: &PartitionStatus) -> [String; 7] {
    let state = if projection.stopped.is_some() { "stopped" } else { partition.state.name() };
    let name = format!("{}:{}", partition.topic, partition.partition);
    let last = partition.last_record_at.map(|time| time.format("%F %T"));
    [
        projection.name.clone(),
        name,
        or_dash(partition.position),
        or_dash(partition.lag),
        or_dash(partition.rejected),
        or_dash(last),
        state.into(),
    ]
}

fn notes(projection: &ProjectionStatus) -> Vec<String> {
    let name = &projection.name;
    let mut notes = Vec::from_iter(
        projection.lost_at.map(|time| format!("{name}, on {}: {}", time.format("%F %T"), Beginning::loss_of(name))),
    );
    let unused = projection.unused_sources.iter();
    notes.extend(unused.map(|source| format!("{name}, in {}: {}", source.topic, source.named.never_had_a_value())));
    notes.extend(projection.notes.iter().cloned());
    if let Some(conflicts) = projection.conflicts.as_ref().filter(|conflicts| conflicts.count > 0) {
        notes.push(format!("{name}: ids in conflict: {}", conflicts.count));
        notes.extend(conflict_lines(conflicts));
    }
    for partition in &projection.partitions {
        for gap in &partition.gaps {
            let skipped =
                if gap.skipped > 0 { format!(", and has passed over {}", gap.skipped) } else { String::new() };
            let what = gap.cause.describe(gap.from, gap.to) + &skipped;
            notes.push(format!(
                "{name} has a gap in {}:{}, noticed {}: {what}",
                partition.topic,
                partition.partition,
                gap.noticed_at.format("%F %T")
            ));
        }
    }
    notes
}
