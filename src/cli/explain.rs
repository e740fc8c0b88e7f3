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
        let mut parts = vec![match self.rule.as_str() {
            "earliest" => "the earliest record".to_owned(),
            "version" => "the greatest version".to_owned(),
            "log" => "the last record in the log".to_owned(),
            _ => "a retraction".to_owned(),
        }];
        parts.extend(self.version.as_ref().map(|version| format!("version {version}")));
        parts.extend(self.time.as_ref().map(|time| format!("of {time}")));
        if let (Some(partition), Some(offset)) = (self.partition, self.offset) {
            parts.push(format!(
                "offset {offset} of {}:{partition}",
                self.topic.as_deref().unwrap_or("an earlier topic")
            ));
        }
        parts.extend(
            self.record.map(|record| format!("record {record} of {}", self.file.as_deref().unwrap_or("a file"))),
        );
        parts.join(", ")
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
        if lines.len() > 1 || lines.iter().any(|line| !line.segments.is_empty()) {
            let row = |line: &Line| {
                [
                    line.item.clone(),
                    line.date.clone(),
                    line.weight.to_string(),
                    line.segments.join(", "),
                    line.decided_by.in_words(),
                ]
            };
            return format!(
                "{heading}\n\n{}",
                table(["ITEM", "DATE", "WEIGHT", "SEGMENTS", "DECIDED BY"], lines.iter().map(row))
            );
        }
        let reason = decided_by.as_ref().map(|record| printable(&format!("Decided by {}.", record.in_words())));
        format!("{heading}\n{}", reason.unwrap_or_default())
    }
}

pub async fn run(options: &Options, app: &App) -> Result<Exit> {
    let all = || app.pipelines.iter().filter_map(|pipeline| pipeline.ids.as_ref());
    let ids = all().find(|ids| ids.name() == options.ranking).ok_or_else(|| {
        let names = Vec::from_iter(all().map(|ids| ids.name()));
        UsageError(format!("no ranking named {:?} has an id; those that have are {names:?}", options.ranking))
    })?;
    let json = RawValue::from_string(ids.explain(&options.id).await?)?;
    let explanation: Explanation = serde_json::from_str(json.get())?;
    options.format.print(&json, |_| explanation.for_people())?;
    Ok(Exit::Done)
}
