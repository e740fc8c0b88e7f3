//! `tallyd dead-letters`

use std::collections::HashSet;
use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use chrono::{DateTime, FixedOffset};
use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaError;
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset};
use serde::Serialize;

use super::Exit;
use super::output::{Format, or_dash, table};
use crate::app::App;
use crate::decode::Metadata;
use crate::drivers::worker::HEADERS;
use crate::stores::kafka::{Kafka, offset_list, partitions_of};
use crate::terminal::printable;

const PATIENCE: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
pub struct Options {
    /// Print the records' values, one a line, to be mended and sent again
    #[arg(long, conflicts_with = "json")]
    export: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Letter {
    topic: Option<String>,
    partition: Option<i32>,
    offset: Option<i64>,
    rejected_at: Option<DateTime<FixedOffset>>,
    error: Option<String>,
    truncated: bool,
}

pub fn run(options: &Options, app: &App) -> Result<Exit> {
    let (mut letters, mut seen, mut truncated) = (Vec::new(), HashSet::new(), 0);
    let mut out = std::io::stdout();
    read_all(&Kafka::new(&app.config)?, |record| {
        let [error, topic, partition, offset, cut] =
            HEADERS.map(|name| record.header(name).map(|v| String::from_utf8_lossy(v).into_owned()));
        let value = record.payload().unwrap_or_default();
        // After a crash or a lost store a record is rejected again. A recreated topic reuses offsets.
        let origin = format!("{topic:?}{partition:?}{offset:?}");
        if !seen.insert(xxhash_rust::xxh3::xxh3_128(&[origin.as_bytes(), value].concat())) {
            return Ok(());
        }
        if options.export {
            truncated += u64::from(cut.is_some());
            // JSON has line breaks only where a space will do.
            let line: Vec<u8> =
                value.iter().map(|byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { *byte }).collect();
            let line = if out.is_terminal() { printable(&String::from_utf8_lossy(&line)).into() } else { line };
            return Ok(out.write_all(&[&line[..], b"\n"].concat())?);
        }
        let (partition, offset) =
            (partition.and_then(|text| text.parse().ok()), offset.and_then(|text| text.parse().ok()));
        let rejected_at = record.record_time().map(|time| app.calendar.local(time));
        letters.push(Letter { topic, partition, offset, rejected_at, error, truncated: cut.is_some() });
        Ok(())
    })?;
    if truncated > 0 {
        tracing::warn!("{truncated} of these were too large for the dead-letter topic, and are cut");
    }
    if !options.export {
        letters.sort_by(|a, b| (&a.topic, a.partition, a.offset).cmp(&(&b.topic, b.partition, b.offset)));
        options.format.print(&letters, |letters| for_people(letters))?;
    }
    Ok(Exit::Done)
}

fn for_people(letters: &[Letter]) -> String {
    let row = |letter: &Letter| {
        let time = or_dash(letter.rejected_at.map(|time| time.format("%F %T")));
        let cause = format!("{}{}", or_dash(letter.error.as_ref()), if letter.truncated { " (cut)" } else { "" });
        [or_dash(letter.topic.as_ref()), or_dash(letter.partition), or_dash(letter.offset), time, cause]
    };
    match letters {
        [] => "No rejected records.".into(),
        _ => table(["TOPIC", "PARTITION", "OFFSET", "REJECTED AT", "CAUSE"], letters.iter().map(row)),
    }
}

/// Up to where the topic ends now.
fn read_all(kafka: &Kafka, mut visit: impl FnMut(&BorrowedMessage<'_>) -> Result<()>) -> Result<()> {
    let partitions = partitions_of(&kafka.topics(&[kafka.dead_letter_topic().into()])?);
    let ends = kafka.offsets(&partitions, Offset::End)?;
    let consumer = kafka.reader("dead-letters")?;
    consumer.assign(&offset_list(partitions.iter().map(|partition| (partition, Offset::Beginning)))?)?;
    let (mut open, mut progressed): (HashSet<i32>, _) =
        (partitions.iter().map(|partition| partition.number).collect(), Instant::now());
    while !open.is_empty() {
        match consumer.poll(Duration::from_millis(200)) {
            Some(Ok(record)) if ends.get(record.partition() as usize).is_some_and(|end| record.offset() < *end) => {
                visit(&record)?
            }
            Some(Ok(record)) => drop(open.remove(&record.partition())),
            Some(Err(KafkaError::PartitionEOF(partition))) => drop(open.remove(&partition)),
            Some(Err(error)) => bail!("cannot read {}: {error}", kafka.dead_letter_topic()),
            None if progressed.elapsed() > PATIENCE => bail!("Kafka sends nothing from {}", kafka.dead_letter_topic()),
            None => continue,
        }
        progressed = Instant::now();
    }
    Ok(())
}
