//! `tallyd prune`

use anyhow::Result;
use serde::Serialize;

use super::Exit;
use super::output::{Format, table};
use crate::app::App;
use crate::boards::FORMAT;
use crate::stores::redis::Keyspace;

#[derive(clap::Args)]
pub struct Options {
    /// Remove it; without this, only show what would go
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Change {
    projection: String,
    what: String,
}

#[derive(Serialize)]
struct Report {
    changes: Vec<Change>,
    pruned: bool,
}

pub async fn run(options: &Options, app: &App) -> Result<Exit> {
    let mut changes = Vec::new();
    for store in app.pipelines.iter().filter_map(|pipeline| pipeline.periods()) {
        let surplus = store.surplus().await?;
        if options.yes && !surplus.is_empty() {
            store.prune().await?;
        }
        changes.extend(surplus.into_iter().map(|what| Change { projection: store.name.clone(), what }));
    }
    for (name, tag) in app.catalog.list().await? {
        if app.pipelines.iter().all(|pipeline| pipeline.name != name) {
            if options.yes {
                app.catalog.remove(&name, &Keyspace::for_writing(&app.config, &tag, FORMAT)?.in_any_zone()).await?;
            }
            changes.push(Change { projection: name, what: "no longer declared; all of it goes".into() });
        }
    }
    let report = Report { pruned: options.yes && !changes.is_empty(), changes };
    options.format.print(&report, |report| {
        let rows = report.changes.iter().map(|change| [change.projection.clone(), change.what.clone()]);
        let ending = if report.pruned { "Pruned." } else { "Nothing was changed. To remove this for good, add --yes." };
        match report.changes.is_empty() {
            true => "Nothing is kept beyond what the settings ask for.".into(),
            false => format!("{}\n\n{ending}", table(["PROJECTION", "CHANGE"], rows)),
        }
    })?;
    Ok(Exit::Done)
}
