//! `tallyd status`

use anyhow::Result;

use super::Exit;
use super::output::{Format, or_dash, table};
use crate::app::App;
use crate::status::{PartitionStatus, ProjectionStatus, Status, StoreState, StoreStatus, agreement};
use crate::stores::checkpoint::Beginning;
use crate::stores::kafka::Kafka;
use crate::terminal::printable;

/// Fails only if a store is unavailable, since then part of the answer is missing.
pub async fn run(format: Format, app: &App) -> Result<Exit> {
    let status = Status::read(app, &Kafka::new(&app.config)?).await;
    format.print(&status, for_people)?;
    Ok(if stores(&status).iter().any(|(_, store)| store.error.is_some()) { Exit::Failed } else { Exit::Done })
}

fn stores(status: &Status) -> [(&'static str, &StoreStatus); 3] {
    [("Kafka", &status.stores.kafka), ("Redis", &status.stores.redis), ("database", &status.stores.database)]
}

fn for_people(status: &Status) -> String {
    let used = stores(status).into_iter().filter(|(_, store)| store.state != StoreState::Unused);
    let stores = used.map(|(name, store)| [name.into(), store.error.clone().unwrap_or("ok".into())]);
    let partitions = status
        .projections
        .iter()
        .flat_map(|projection| projection.partitions.iter().map(|partition| row(projection, partition)));
    let notes: Vec<String> = status.projections.iter().flat_map(notes).map(|note| printable(&note)).collect();
    let header = ["PROJECTION", "PARTITION", "POSITION", "LAG", "REJECTED", "LAST RECORD", "STATE"];
    format!("{}\n\n{}\n\n{}", table(["STORE", "STATE"], stores), table(header, partitions), notes.join("\n"))
}

fn row(projection: &ProjectionStatus, partition: &PartitionStatus) -> [String; 7] {
    let state = match (&partition.stopped, &projection.stopped) {
        (_, Some(_)) => "stopped".into(),
        (Some(why), None) => format!("stopped: {why}"),
        (None, None) => "reading".into(),
    };
    let (name, last) = (
        format!("{}:{}", partition.topic, partition.partition),
        partition.last_record_at.map(|time| time.format("%F %T")),
    );
    [
        projection.name.clone(),
        name,
        or_dash(partition.position),
        or_dash(partition.lag),
        or_dash(partition.rejected),
        or_dash(last),
        state,
    ]
}

fn notes(projection: &ProjectionStatus) -> Vec<String> {
    let name = &projection.name;
    let mut notes: Vec<String> = projection.stopped.iter().map(|why| format!("{name} is stopped: {why}")).collect();
    notes.extend(projection.missing_topics.iter().map(|topic| format!("{name} waits for the missing topic {topic}")));
    notes.extend(projection.lost_at.map(|time| format!("{name}, on {}: {}", time.format("%F %T"), Beginning::LOST)));
    if !projection.differing_settings.is_empty() {
        notes.push(format!("{name}: {}", agreement::describe(&projection.differing_settings)));
    }
    let unused = projection.unused_sources.iter();
    notes.extend(unused.map(|source| format!("{name}, in {}: {}", source.topic, source.named.never_had_a_value())));
    notes.extend(projection.notes.iter().cloned());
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
