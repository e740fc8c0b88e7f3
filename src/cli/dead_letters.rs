//! `tallyd dead-letters`

use std::collections::{HashMap, HashSet};
use std::io::{IsTerminal, Write};

use anyhow::Result;
use chrono::{DateTime, FixedOffset};
use serde::Serialize;

use super::Exit;
use super::output::{Format, or_dash, table};
use crate::app::App;
use crate::sources::kafka::{StoredLetter, read_letters};
use crate::stores::kafka::Kafka;
use crate::terminal::printable;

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
    read_letters(&Kafka::new(&app.config)?, &mut HashMap::new(), |letter| {
        let StoredLetter { topic, partition, offset, rejected_at, error, truncated: is_cut, value } = letter;
        // After a crash or a lost store a record is rejected again. A recreated topic reuses offsets. Several
        // rankings may each have a cause of their own.
        let origin = format!("{topic:?}{partition:?}{offset:?}{:?}", error.as_ref().filter(|_| !options.export));
        if !seen.insert(xxhash_rust::xxh3::xxh3_128(&[origin.as_bytes(), value].concat())) {
            return Ok(());
        }
        if options.export {
            truncated += u64::from(is_cut);
            // JSON has line breaks only where a space will do.
            let line: Vec<u8> =
                value.iter().map(|byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { *byte }).collect();
            let line = if out.is_terminal() { printable(&String::from_utf8_lossy(&line)).into() } else { line };
            return Ok(out.write_all(&[&line[..], b"\n"].concat())?);
        }
        let rejected_at = rejected_at.map(|time| app.calendar.local(time));
        letters.push(Letter { topic, partition, offset, rejected_at, error, truncated: is_cut });
        anyhow::Ok(())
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
