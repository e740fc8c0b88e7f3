//! `tallyd erase --item`

use anyhow::{Context, Result};
use indexmap::IndexSet;
use serde::Serialize;
use tokio::runtime::Handle;

use super::retention::{self, TopicRetention};
use crate::app::App;
use crate::cli::output::Format;
use crate::cli::prune::undeclared_projections;
use crate::config::UsageError;
use crate::decode::{Id, without_zero_fraction};
use crate::stores::kafka::Kafka;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    published_to: String,
    /// The projections that no longer have the item.
    erased_from: Vec<String>,
    /// The catalogs that keep the item's entry, since other rankings use them too.
    kept_in: Vec<String>,
    /// The projections that the settings no longer declare, and that may still have the item.
    undeclared: Vec<String>,
    /// The topics that may still hold the item's records.
    topics: Vec<TopicRetention>,
}

pub fn erase(item: &str, ranking: Option<&str>, format: Format, app: &App, runtime: &Handle) -> Result<()> {
    let id = Id::new(item).map_err(|cause| UsageError(format!("--item: {cause}")))?;
    check_ranking(ranking, app)?;
    // Declared rankings count `42.0` as `42`.
    let item = without_zero_fraction(id.as_str()).unwrap_or(id.as_str());

    let kafka = Kafka::new(&app.config)?;
    app.erasures.read_on(&kafka).context("nothing was erased")?;
    app.erasures.publish(item, ranking, &kafka, runtime).context("nothing was erased")?;

    let mut report = Report { published_to: kafka.erasure_topic().into(), ..Report::default() };
    let mut topics: IndexSet<String> = IndexSet::new();
    for pipeline in &app.pipelines {
        let Some(scope) = pipeline
            .erasures()
            .filter(|scope| ranking.is_none_or(|name| scope.rankings().iter().any(|own| own == name)))
        else {
            continue;
        };
        if !scope.covers(item) {
            report.kept_in.push(pipeline.name.clone());
            continue;
        }

        runtime.block_on(pipeline.purge_erased_items()).with_context(|| {
            format!(
                "the erasure is published, but {} may still have the item; a worker removes it, or run this again",
                pipeline.name
            )
        })?;
        report.erased_from.push(pipeline.name.clone());
        topics.extend(pipeline.topics.iter().cloned());
    }

    if ranking.is_none() {
        report.undeclared = runtime.block_on(undeclared_projections(app))?.into_keys().collect();
    }
    report.topics = retention::read(Vec::from_iter(topics), &kafka, runtime)?;
    format.print(&report, for_people)?;
    Ok(())
}

fn check_ranking(ranking: Option<&str>, app: &App) -> Result<(), UsageError> {
    let scopes = app.pipelines.iter().filter_map(|pipeline| pipeline.erasures());
    let known: IndexSet<&str> = scopes.flat_map(|scope| scope.rankings()).map(String::as_str).collect();
    match ranking {
        Some(name) if !known.contains(name) => Err(UsageError(format!(
            "--ranking: the settings have no ranking {name:?}; they have {:?}",
            known.as_slice()
        ))),
        None if known.is_empty() => Err(UsageError("--item: the settings have no ranking".into())),
        _ => Ok(()),
    }
}

fn for_people(report: &Report) -> String {
    let mut text = format!(
        "The item is erased from {}. {} keeps it out from now on.\n",
        report.erased_from.join(", "),
        report.published_to
    );
    if !report.kept_in.is_empty() {
        text += &format!("Its entry stays in {}, which other rankings use too.\n", report.kept_in.join(", "));
    }
    if !report.undeclared.is_empty() {
        let names = report.undeclared.join(", ");
        text += &format!("It may still be in what is no longer declared, which `tallyd prune` removes: {names}.\n");
    }
    text + &format!("Kafka still holds its records, as do backups:\n\n{}", retention::for_people(&report.topics))
}
