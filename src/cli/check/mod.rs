//! `tallyd check`

mod kafka;
mod redis;
mod report;

use anyhow::Result;

use self::report::Report;
use super::Exit;
use super::output::Format;
use super::service::Roles;
use crate::app::App;
use crate::status::problem_of_entries;
use crate::stores::StoreError;
use crate::stores::kafka::Kafka;

#[derive(clap::Args)]
pub struct Options {
    /// The command that these settings are for [default: any]
    #[arg(long = "for", value_name = "COMMAND")]
    roles: Option<Roles>,
    #[command(flatten)]
    format: Format,
}

pub async fn run(options: &Options, app: &App) -> Result<Exit> {
    let kafka_client = Kafka::new(&app.config)?;
    let mut report = Report::new();

    report.add_ok("settings", "they parse");
    if !app.config.http.opens_admin_routes() && options.roles != Some(Roles::Worker) {
        report.add_warning("settings", "admin routes answer 403", "set http.admin_token");
    }
    self::kafka::check(&mut report, app, &kafka_client).await?;
    check_registry(&mut report, app).await?;
    self::redis::check(&mut report, app).await;
    check_database(&mut report, app, options.roles).await;

    options.format.print(&report, Report::for_people)?;
    Ok(if report.is_ok() { Exit::Done } else { Exit::Failed })
}

async fn check_registry(report: &mut Report, app: &App) -> Result<()> {
    let Some(registry) = app.registry.clone() else { return Ok(()) };
    match tokio::task::spawn_blocking(move || registry.probe()).await? {
        Ok(()) => report.add_ok("schema registry", "it answers"),
        Err(cause) => report.add_error("schema registry", cause, "start it, or mend schema_registry.url"),
    }
    Ok(())
}

async fn check_database(report: &mut Report, app: &App, roles: Option<Roles>) {
    let Some(database) = &app.database else { return };

    let verified = app.verify_database().await;
    let queried = app.try_queries().await;
    match (verified, queried) {
        (Ok(()), Ok(())) => report.add_ok("database", "it answers, and has what tallyd reads"),
        (Ok(()), Err(StoreError::Fatal(cause))) => {
            report.add_error("database", cause, "mend the query, or grant SELECT on its tables");
        }
        (Err(error), _) | (_, Err(error)) => {
            report.add_store_error("database", &error, "start it, or mend database.url");
        }
    }

    for pipeline in &app.pipelines {
        if let Ok(Some(problem)) = problem_of_entries(pipeline).await {
            report.add_warning(&pipeline.name, problem.cause, &problem.mend);
        }
    }

    if let Err(error) = database.has_room() {
        let message = format!("its folder takes no further megabyte: {error}");
        report.add_error("database", message, "free some space, or let tallyd write there");
    }
    // Without `--for`, the settings may be meant for a lone worker.
    if let Some(warning) = roles.unwrap_or(Roles::Worker).sqlite_warning(app) {
        report.add_warning("database", warning, "use `tallyd run`, or PostgreSQL in database.url");
    }
}
