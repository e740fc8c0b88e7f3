//! `tallyd explain`

use anyhow::Result;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::Exit;
use super::output::{Format, table};
use crate::app::App;
use crate::config::UsageError;
use crate::terminal::printable;

#[derive(clap::Args)]
pub struct Options {
    /// A declared ranking that has `id`, or reservations
    #[arg(value_name = "NAME")]
    ranking: String,
    #[arg(value_name = "ID", allow_hyphen_values = true)]
    id: String,
    #[command(flatten)]
    format: Format,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Explanation {
    id: String,
    state: String,
    lines: Vec<Line>,
    decided_by: Option<DecidingRecord>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Line {
    item: String,
    date: String,
    weight: Box<RawValue>,
    segments: Vec<String>,
    decided_by: DecidingRecord,
}

#[derive(Deserialize)]
struct DecidingRecord {
    rule: String,
    version: Option<Box<RawValue>>,
    time: Option<String>,
    topic: Option<String>,
    partition: Option<u32>,
    offset: Option<u64>,
    file: Option<String>,
    record: Option<u64>,
}

impl DecidingRecord {
    fn in_words(&self) -> String {
        let rule = match self.rule.as_str() {
            "earliest" => "the earliest record",
            "version" => "the greatest version",
            "log" => "the last record in the log",
            _ => "a retraction",
        };

        let mut parts = vec![rule.to_owned()];
        if let Some(version) = &self.version {
            parts.push(format!("version {version}"));
        }
        if let Some(time) = &self.time {
            parts.push(format!("of {time}"));
        }
        if let (Some(partition), Some(offset)) = (self.partition, self.offset) {
            let topic = self.topic.as_deref().unwrap_or("an earlier topic");
            parts.push(format!("offset {offset} of {topic}:{partition}"));
        }
        if let Some(record) = self.record {
            let file = self.file.as_deref().unwrap_or("a file");
            parts.push(format!("record {record} of {file}"));
        }
        parts.join(", ")
    }
}

impl Line {
    fn row(&self) -> [String; 5] {
        [
            self.item.clone(),
            self.date.clone(),
            self.weight.to_string(),
            self.segments.join(", "),
            self.decided_by.in_words(),
        ]
    }
}

impl Explanation {
    fn for_people(&self) -> String {
        let Self { id, state, lines, decided_by } = self;
        let details = match lines.as_slice() {
            [] => String::new(),
            [Line { item, date, weight, .. }] => format!(" for {item} on {date}, with the weight {weight}"),
            _ => format!(" for {} lines", lines.len()),
        };
        let heading = printable(&format!("{id} is {state}{details}"));

        let needs_table = lines.len() > 1 || lines.iter().any(|line| !line.segments.is_empty());
        if needs_table {
            let header = ["ITEM", "DATE", "WEIGHT", "SEGMENTS", "DECIDED BY"];
            return format!("{heading}\n\n{}", table(header, lines.iter().map(Line::row)));
        }

        let reason = decided_by.as_ref().map(|record| printable(&format!("Decided by {}.", record.in_words())));
        format!("{heading}\n{}", reason.unwrap_or_default())
    }
}

pub async fn run(options: &Options, app: &App) -> Result<Exit> {
    let rankings: Vec<_> = app.pipelines.iter().filter_map(|pipeline| pipeline.explainer.as_ref()).collect();
    let Some(ranking) = rankings.iter().find(|ranking| ranking.name() == options.ranking) else {
        let names: Vec<&str> = rankings.iter().map(|ranking| ranking.name()).collect();
        let message = format!("no ranking named {:?} has an id; those that have are {names:?}", options.ranking);
        return Err(UsageError(message).into());
    };

    let json = RawValue::from_string(ranking.explain(&options.id).await?)?;
    let explanation: Explanation = serde_json::from_str(json.get())?;
    options.format.print(&json, |_| explanation.for_people())?;
    Ok(Exit::Done)
}
