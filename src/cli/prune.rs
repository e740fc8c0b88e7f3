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
        let is_declared = app.pipelines.iter().any(|pipeline| pipeline.name == name);
        if is_declared {
            continue;
        }
        if options.yes {
            let keyspace = Keyspace::for_writing(&app.config, &tag, FORMAT)?.in_any_zone();
            app.catalog.remove(&name, &keyspace).await?;
        }
        changes.push(Change { projection: name, what: "no longer declared; all of it goes".into() });
    }

    let report = Report { pruned: options.yes && !changes.is_empty(), changes };
    options.format.print(&report, for_people)?;
    Ok(Exit::Done)
}

fn for_people(report: &Report) -> String {
    if report.changes.is_empty() {
        return "Nothing is kept beyond what the settings ask for.".into();
    }

    let rows = report.changes.iter().map(|change| [change.projection.clone(), change.what.clone()]);
    let ending = if report.pruned { "Pruned." } else { "Nothing was changed. To remove this for good, add --yes." };
    format!("{}\n\n{ending}", table(["PROJECTION", "CHANGE"], rows))
}
