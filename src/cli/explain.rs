//! `tallyd explain`

use anyhow::Result;
use serde_json::value::RawValue;

use super::Exit;
use super::output::Format;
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

#[derive(serde::Deserialize)]
struct Explanation<'a> {
    id: String,
    state: &'a str,
    item: Option<String>,
    date: Option<&'a str>,
    #[serde(borrow)]
    weight: Option<&'a RawValue>,
}

pub async fn run(options: &Options, app: &App) -> Result<Exit> {
    let all = || app.pipelines.iter().filter_map(|pipeline| pipeline.ids.as_ref());
    let ids = all().find(|ids| ids.name() == options.ranking).ok_or_else(|| {
        let names = Vec::from_iter(all().map(|ids| ids.name()));
        UsageError(format!("no ranking named {:?} has an id; those that have are {names:?}", options.ranking))
    })?;
    let json = RawValue::from_string(ids.explain(&options.id).await?)?;
    let Explanation { id, state, item, date, weight } = serde_json::from_str(json.get())?;
    let details = item
        .zip(date.zip(weight))
        .map(|(item, (date, weight))| format!(" for {item} on {date}, with the weight {weight}"));
    options.format.print(&json, |_| printable(&format!("{id} is {state}{}", details.unwrap_or_default())))?;
    Ok(Exit::Done)
}
