//! `tallyd demo`

mod private_redis;
mod traffic;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use chrono::SecondsFormat;
use rdkafka::mocking::MockCluster;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use toml::Table;

use self::private_redis::PrivateRedis;
use self::traffic::Traffic;
use super::Exit;
use super::service::{self, Roles};
use crate::app::App;
use crate::calendar::Moment;
use crate::config::{OneOrMore, Settings};
use crate::sources::kafka::{Publication, Publisher};
use crate::stores::kafka::Kafka;
use crate::stores::sql::Access;
use crate::util::unique_token;

#[derive(clap::Args)]
pub struct Options {
    /// Start with no sample traffic
    #[arg(long)]
    empty: bool,
    /// Write the demo's settings there while it runs, for `send` and the other commands
    #[arg(long, value_name = "FILE")]
    write_config: Option<PathBuf>,
}

const MARK: &str = "# Written by `tallyd demo`, and good only while it runs.\n";

pub async fn run(options: &Options, given: &App, stop: CancellationToken) -> Result<Exit> {
    let listener = service::bind(&given.config.http.listen, "TALLYD_HTTP__LISTEN").await?;
    let folder = tempfile::Builder::new().prefix("tallyd-demo-").tempdir()?;
    let redis = PrivateRedis::start(folder.path()).await?;
    let broker = MockCluster::new(1)?;

    let first = |given: &Option<OneOrMore>| given.as_ref().map_or_else(unique_token, |all| all.as_slice()[0].clone());
    let token = first(&given.config.http.admin_token);
    let ingest_token = first(&given.config.http.ingest_token);
    let servers = toml::toml! {
        kafka = { brokers = (broker.bootstrap_servers()) }
        redis = { url = (redis.url.clone()) }
        database = { url = (format!("sqlite://{}/tallyd.db", folder.path().display())) }
        http = { admin_token = (token.clone()), ingest_token = (ingest_token.clone()), jwt_secret = (given.config.http.jwt_secret.clone().unwrap_or_else(unique_token)) }
    };
    let text = toml::to_string(&demo_settings(&given.settings, servers)?)?;
    let app = App::new(Settings::parse(&text, [])?, Access::Use, Moment::now)?;
    for topic in app.input_topics().iter().chain([&app.config.kafka.dead_letter_topic]) {
        broker.create_topic(topic, 4, 1)?;
    }
    let settings = write_settings(&text, &options.write_config.clone().unwrap_or(folder.path().join("tallyd.toml")))?;

    let mut address = listener.local_addr()?;
    if address.ip().is_unspecified() {
        address.set_ip(std::net::Ipv4Addr::LOCALHOST.into());
    }
    let deploy = (!options.empty).then(|| traffic::deploy_time(&app.calendar));
    write!(
        std::io::stdout(),
        "{}",
        welcome(&app, &format!("http://{address}"), [&token, &ingest_token], &settings, deploy)?
    )?;
    if let Some(deploy) = deploy {
        let app = app.clone();
        let stop = stop.clone();
        let runtime = Handle::current();
        std::thread::spawn(move || {
            send_traffic(&app, deploy, &runtime, &stop)
                .inspect_err(|error| tracing::warn!("the sample traffic ended: {error}"))
        });
    }
    service::run_on(Some(listener), app, Roles::Run, stop).await?;
    Ok(Exit::Done)
}

/// The user's rankings and mappings beside the demo's own. Nothing that names a server is taken from them.
fn demo_settings(given: &Table, servers: Table) -> Result<Table> {
    let mut settings: Table = include_str!("demo.toml").parse()?;
    let taken = given
        .clone()
        .into_iter()
        .filter(|(key, _)| ["time_zone", "http", "log", "mappings", "rankings"].contains(&key.as_str()));
    for (key, value) in taken.chain(servers) {
        match (settings.get_mut(&key).and_then(toml::Value::as_table_mut), value) {
            (Some(known), toml::Value::Table(more)) => known.extend(more),
            (_, value) => drop(settings.insert(key, value)),
        }
    }
    if let Some(mappings) = settings.get_mut("mappings").and_then(toml::Value::as_table_mut) {
        mappings.retain(|name, _| !traffic::TOPICS.contains(&name) && name != "demo.spans");
    }
    Ok(settings)
}

/// Readable only by its owner, and removed when the result is dropped.
fn write_settings(text: &str, path: &Path) -> Result<tempfile::TempPath> {
    let path = std::path::absolute(path)?;
    let is_theirs = std::fs::read(&path).is_ok_and(|text| !text.starts_with(MARK.as_bytes()));
    anyhow::ensure!(!is_theirs, "{} exists and is not a demo's; name another file with --write-config", path.display());
    let write = || {
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
        write!(file, "{MARK}{text}")?;
        file.persist(&path)?;
        anyhow::Ok(tempfile::TempPath::try_from_path(&path)?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

fn welcome(
    app: &App,
    url: &str,
    [token, ingest_token]: [&str; 2],
    settings: &Path,
    deploy: Option<Moment>,
) -> Result<String> {
    let quoted = |text: &str| format!("'{}'", text.replace('\'', r"'\''"));
    let program = quoted(&std::env::current_exe()?.to_string_lossy());
    let settings = quoted(&settings.to_string_lossy());
    let in_link: String = form_urlencoded::byte_serialize(token.as_bytes()).collect();
    let now = app.calendar.stamp().to_rfc3339();
    let bearer = quoted(&format!("Authorization: Bearer {token}"));
    let ingest = quoted(&format!("Authorization: Bearer {ingest_token}"));
    let changes = deploy.map_or_else(String::new, |deploy| {
        let at = app.calendar.local(deploy).to_utc().to_rfc3339_opts(SecondsFormat::Secs, true);
        let request = format!("curl -H {bearer} '{url}/api/v1/admin/latency/changes?at={at}'");
        format!("\nAsk what got slower after the deploy two hours ago:\n  {request}\n")
    });
    Ok(format!(
        r#"
tallyd is running. Its data is temporary: Ctrl-C stops it and removes everything.

The page:
  {url}/#token={in_link}

Send a reservation:
  curl -H {ingest} '{url}/api/v1/events' -d '{{"type":"reservation.created","reservationId":"r-1","accommodationId":"my-hotel","reservedAt":"{now}"}}'

Ask for the rankings and the response times:
  curl '{url}/api/v1/accommodations/popular?limit=20'
  curl '{url}/api/v1/rankings/most-viewed?period=24h'
  curl '{url}/api/v1/rankings/revenue?period=week&segment=region:Seoul'
  curl -H {bearer} '{url}/api/v1/admin/latency'
{changes}
Run any other command against it:
  {program} status --config {settings}

"#
    ))
}

fn send_traffic(app: &App, deploy: Moment, runtime: &Handle, stop: &CancellationToken) -> Result<()> {
    let mut publisher = Publisher::new(&Kafka::new(&app.config)?, runtime)?;
    let mut publish =
        |(topic, event): traffic::Event| publisher.publish(Publication::new(topic, None, event.to_string().as_bytes()));
    let mut traffic = Traffic::new(&app.calendar, deploy);
    traffic.history().into_iter().try_for_each(&mut publish)?;
    while !stop.is_cancelled() {
        traffic.one_second().into_iter().try_for_each(&mut publish)?;
        std::thread::sleep(Duration::from_secs(1));
    }
    Ok(())
}
