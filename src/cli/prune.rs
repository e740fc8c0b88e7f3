//! `tallyd prune`

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;

use super::Exit;
use super::output::{Format, table};
use crate::app::App;
use crate::boards::FORMAT;
use crate::pipeline::stored_catalogs;
use crate::stores::redis::Keyspace;
use crate::stores::sql::Database;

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

/// Where a projection lies that the settings no longer declare.
pub enum Leftover {
    /// With the keyspace's hash tag.
    Keyspace(String),
    Rows(Database),
}

impl Leftover {
    async fn remove(&self, name: &str, app: &App) -> Result<()> {
        match self {
            Self::Keyspace(tag) => {
                let keyspace = Keyspace::for_writing(&app.config, tag, FORMAT)?.in_any_zone();
                app.declared_keyspaces.remove(name, &keyspace).await?;
            }
            Self::Rows(database) => stored_catalogs::remove(database, name).await?,
        }
        Ok(())
    }
}

/// By their names.
pub async fn undeclared_projections(app: &App) -> Result<BTreeMap<String, Leftover>> {
    let mut stored: BTreeMap<String, Leftover> = BTreeMap::new();
    for (name, tag) in app.declared_keyspaces.list().await? {
        stored.insert(name, Leftover::Keyspace(tag));
    }
    if let Some(database) = app.database.as_ref().filter(|database| database.is_managed()) {
        for name in stored_catalogs::list(database).await? {
            stored.insert(name, Leftover::Rows(database.clone()));
        }
    }

    stored.retain(|name, _| app.pipelines.iter().all(|pipeline| pipeline.name != *name));
    Ok(stored)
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

    for (name, leftover) in undeclared_projections(app).await? {
        if options.yes {
            leftover.remove(&name, app).await?;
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
