//! `tallyd check`

use anyhow::Result;
use serde::Serialize;

use super::Exit;
use super::output::Format;
use super::service::Roles;
use crate::app::App;
use crate::calendar::Unit;
use crate::pipeline::Pipeline;
use crate::status::{RedisInfo, probe_redis, problems_of_figures};
use crate::stores::StoreError;
use crate::stores::kafka::Kafka;
use crate::stores::sql::Database;
use crate::terminal::printable;

const DAY_MILLIS: i64 = 86_400_000;

#[derive(clap::Args)]
pub struct Options {
    /// The command that these settings are for [default: any]
    #[arg(long = "for", value_name = "COMMAND")]
    roles: Option<Roles>,
    #[command(flatten)]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Ok,
    Warning,
    /// Stops tallyd from working, or from being exact.
    Error,
}

#[derive(Serialize)]
struct Finding {
    level: Level,
    subject: String,
    message: String,
    mend: Option<String>,
}

#[derive(Default, Serialize)]
struct Report {
    ok: bool,
    findings: Vec<Finding>,
}

impl Report {
    fn add(&mut self, level: Level, subject: &str, message: impl ToString, mend: &str) {
        let mend = (!mend.is_empty()).then(|| mend.into());
        self.findings.push(Finding { level, subject: subject.into(), message: message.to_string(), mend });
    }

    /// The message of a mismatch has its own mend.
    fn unusable(&mut self, subject: &str, error: &StoreError, mend: &str) {
        let message = error.to_string();
        let message = message.strip_prefix(&format!("{subject}: ")).unwrap_or(&message);
        self.add(Level::Error, subject, message, if matches!(error, StoreError::Fatal(_)) { "" } else { mend });
    }
}

pub async fn run(options: &Options, app: &App) -> Result<Exit> {
    let mut report = Report::default();
    let kafka = Kafka::new(&app.config)?;
    report.add(Level::Ok, "settings", "they parse", "");
    if !app.config.http.opens_admin_routes() && options.roles != Some(Roles::Worker) {
        report.add(Level::Warning, "settings", "admin routes answer 403", "set http.admin_token");
    }
    check_kafka(&mut report, app, &kafka).await?;
    if let Some(registry) = app.registry.clone() {
        match tokio::task::spawn_blocking(move || registry.probe()).await? {
            Ok(()) => report.add(Level::Ok, "schema registry", "it answers", ""),
            Err(cause) => report.add(Level::Error, "schema registry", cause, "start it, or mend schema_registry.url"),
        }
    }
    check_redis(&mut report, app).await;
    match (app.verify_database().await, app.try_queries().await) {
        (Ok(()), Err(StoreError::Fatal(cause))) => {
            report.add(Level::Error, "database", cause, "mend the query, or grant SELECT on its tables")
        }
        (Err(error), _) | (_, Err(error)) => report.unusable("database", &error, "start it, or mend database.url"),
        _ if app.database.is_none() => {}
        _ => report.add(Level::Ok, "database", "it answers, and has what tallyd reads", ""),
    }
    if let Some(Err(error)) = app.database.as_ref().map(Database::has_room) {
        report.add(
            Level::Error,
            "database",
            format!("its folder takes no further megabyte: {error}"),
            "free some space, or let tallyd write there",
        );
    }
    if let Some(warning) = options.roles.unwrap_or(Roles::Worker).sqlite_warning(app) {
        report.add(Level::Warning, "database", warning, "use `tallyd run`, or PostgreSQL in database.url");
    }
    report.ok = report.findings.iter().all(|finding| finding.level != Level::Error);
    options.format.print(&report, |report| report.findings.iter().map(for_people).collect())?;
    Ok(if report.ok { Exit::Done } else { Exit::Failed })
}

fn for_people(finding: &Finding) -> String {
    let level = ["ok", "warning", "ERROR"][finding.level as usize];
    let mend = finding.mend.as_ref().map(|mend| format!("{:9}mend: {mend}\n", "")).unwrap_or_default();
    format!("{level:9}{}: {}\n{mend}", finding.subject, printable(&finding.message))
}

/// For how many days an event counts in some period; `i64::MAX` if for ever.
fn days_needed(pipeline: &Pipeline) -> Option<i64> {
    let needed = |(unit, days): (&Unit, &u32)| match unit {
        Unit::All => i64::MAX,
        unit => i64::from(*days) + [1, 1, 7, 31, 366][*unit as usize],
    };
    pipeline.periods()?.retention.days.iter().map(needed).max()
}

async fn check_kafka(report: &mut Report, app: &App, kafka: &Kafka) -> Result<()> {
    let inputs = app.input_topics();
    let dead_letters = kafka.dead_letter_topic();
    let names = [inputs.as_slice(), &[dead_letters.into()]].concat();
    let topics = match kafka.ask(move |kafka| kafka.topics(&names)).await {
        Ok(topics) => topics,
        Err(error) => {
            report.unusable("Kafka", &error, "start it, or mend kafka.brokers and kafka.properties");
            return Ok(());
        }
    };
    report.add(Level::Ok, "Kafka", "it answers", "");
    if !topics.contains_key(dead_letters) {
        report.add(
            Level::Warning,
            &format!("topic {dead_letters}"),
            "it is missing",
            "create it, unless workers may create topics",
        );
    }
    let settings = kafka.topic_settings(&[&inputs[..], &[dead_letters.into()]].concat()).await?;
    let retention = |name: &str| {
        let millis: i64 = settings.get(name)?.get("retention.ms")?.parse().ok()?;
        Some(if millis < 0 { i64::MAX } else { millis })
    };
    let counted_topics =
        app.pipelines.iter().filter(|pipeline| pipeline.lacks_ids()).flat_map(|pipeline| &pipeline.topics);
    if let Some((kept, needed)) = retention(dead_letters).zip(counted_topics.filter_map(|topic| retention(topic)).max())
        && kept < needed
    {
        report.add(
            Level::Warning,
            &format!("topic {dead_letters}"),
            "it forgets a letter while its record can still be read again, so that a record and its mend may both count",
            &format!("set retention.ms={} on it", if needed == i64::MAX { -1 } else { needed }),
        );
    }
    for name in &inputs {
        let subject = format!("topic {name}");
        let Some(topic) = topics.get(name) else {
            report.add(Level::Error, &subject, "it is missing", "create it, or take it out of the settings' topics");
            continue;
        };
        let setting = |key: &str| settings.get(name)?.get(key).map(String::as_str);
        let limit = |name: &str| setting(name)?.parse::<i64>().ok().filter(|limit| *limit >= 0);
        let ours = app.pipelines.iter().filter(|pipeline| pipeline.reads(name)).filter_map(|p| days_needed(p)).max();
        let loss = "so a lost Redis or a rebuild would not get all figures back";
        match (ours, setting("cleanup.policy")) {
            (Some(_), None) => report.add(
                Level::Warning,
                &subject,
                "its retention cannot be read",
                "grant DescribeConfigs, or check it yourself",
            ),
            (Some(_), Some(policy)) if policy.contains("compact") => {
                report.add(
                    Level::Warning,
                    &subject,
                    format!("it is compacted, {loss}"),
                    "set cleanup.policy=delete on it",
                );
            }
            (Some(i64::MAX), _) if limit("retention.ms").is_some() => {
                let message = format!("it forgets records, though figures of all time are kept, {loss}");
                report.add(Level::Warning, &subject, message, "set retention.ms=-1 on it, or back Redis up");
            }
            (Some(days), _) if limit("retention.ms").is_some_and(|millis| millis < days.saturating_mul(DAY_MILLIS)) => {
                let message =
                    format!("its retention is shorter than the {days} days for which figures are kept, {loss}");
                report.add(Level::Warning, &subject, message, &format!("set retention.ms={} on it", days * DAY_MILLIS));
            }
            (Some(_), _) if limit("retention.bytes").is_some() => {
                report.add(
                    Level::Warning,
                    &subject,
                    format!("its retention is limited by size, {loss}"),
                    "set retention.bytes=-1 on it",
                );
            }
            _ => report.add(Level::Ok, &subject, format!("partitions: {}", topic.partitions), ""),
        }
    }
    Ok(())
}

async fn check_redis(report: &mut Report, app: &App) {
    let keyspace = &app.status;
    let before = report.findings.len();
    let infos = RedisInfo::read(keyspace).await;
    let too_old = |info: &&RedisInfo| {
        info.get("redis_version")
            .split('.')
            .next()
            .and_then(|major| major.parse().ok())
            .is_some_and(|major: u32| major < 7)
    };
    if let Some(info) = infos.iter().flatten().find(too_old) {
        return report.add(
            Level::Error,
            "Redis",
            format!("it is version {}", info.get("redis_version")),
            "use Redis 7.0 or later, or Valkey",
        );
    }
    if let Err(error) = probe_redis(app).await {
        return report.unusable("Redis", &error, "start it, or mend redis.url and redis.cluster");
    }
    let config = async |name: &str| {
        let reply: redis::Value = keyspace.redis.run(redis::cmd("CONFIG").arg("GET").arg(name)).await.ok()?;
        redis::from_redis_value::<(String, String)>(reply).ok().map(|(_, value)| value)
    };
    match &infos {
        Err(error) => report.add(
            Level::Warning,
            "Redis",
            error,
            "allow INFO, by which tallyd sees a restart and the eviction policy",
        ),
        Ok(infos) => {
            if let Some(risk) = infos.iter().find_map(RedisInfo::eviction_risk) {
                let level = if app.config.redis.allow_eviction { Level::Warning } else { Level::Error };
                report.add(level, "Redis", risk, "set maxmemory-policy to noeviction");
            }
            if infos.iter().any(|info| info.get("maxmemory_policy").is_empty()) {
                let mend = "see that maxmemory-policy is noeviction where it is hosted";
                report.add(Level::Warning, "Redis", "it does not tell whether it evicts keys", mend);
            }
            if infos.iter().any(|info| info.get("aof_enabled") != "1") {
                let loss = "after a restart only what Kafka still holds comes back";
                match config("save").await.as_deref() {
                    Some("") => report.add(
                        Level::Warning,
                        "Redis",
                        format!("it has no persistence, so {loss}"),
                        "set appendonly yes",
                    ),
                    None => {
                        let message =
                            format!("it shows no append-only file, and hides its snapshots; without any, {loss}");
                        report.add(Level::Warning, "Redis", message, "switch persistence on where it is hosted");
                    }
                    Some(_) => {}
                }
            }
        }
    }
    for store in app.pipelines.iter().filter_map(|pipeline| pipeline.periods()) {
        let Ok(Some(layout)) = store.peek().await else { continue };
        for problem in problems_of_figures(store, &layout).await.unwrap_or_default() {
            report.add(Level::Warning, &store.name, problem.cause, &problem.mend);
        }
        store.mismatch(&layout).await.into_iter().for_each(|why| report.add(Level::Error, &store.name, why, ""));
        store.retention_note(&layout).into_iter().for_each(|note| report.add(Level::Warning, &store.name, note, ""));
    }
    if config("lazyfree-lazy-expire").await.is_some_and(|lazy| lazy == "no") {
        let message = "it stalls when a board of a million items expires";
        report.add(Level::Warning, "Redis", message, "set lazyfree-lazy-expire yes");
    }
    if report.findings.len() == before {
        report.add(Level::Ok, "Redis", "it answers, takes writes and evicts nothing", "");
    }
}
