//! `tallyd demo`

mod private_redis;
mod traffic;

use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use chrono::SecondsFormat;
use rdkafka::mocking::MockCluster;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use toml::Table;

use self::private_redis::PrivateRedis;
use self::traffic::{Event, Traffic};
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

/// The first line of a settings file that a demo wrote. Only such a file may be overwritten.
const MARK: &str = "# Written by `tallyd demo`, and good only while it runs.\n";

/// The parts of the user's settings that the demo takes. None of them names a server.
const USER_KEYS: [&str; 6] = ["time_zone", "http", "log", "mappings", "rankings", "catalogs"];

const PARTITIONS: i32 = 4;
const REPLICAS: i32 = 1;

struct DemoTokens {
    admin: String,
    ingest: String,
}

/// `user_app` is made from the user's own settings.
pub async fn run(options: &Options, user_app: &App, stop: CancellationToken) -> Result<Exit> {
    let user_http = &user_app.config.http;
    let listener = service::bind(&user_http.listen, "TALLYD_HTTP__LISTEN").await?;
    let folder = tempfile::Builder::new().prefix("tallyd-demo-").tempdir()?;
    let redis = PrivateRedis::start(folder.path()).await?;
    let broker = MockCluster::new(1)?;

    let tokens = DemoTokens {
        admin: first_or_new_token(user_http.admin_token.as_ref()),
        ingest: first_or_new_token(user_http.ingest_token.as_ref()),
    };
    let jwt_secret = user_http.jwt_secret.clone().unwrap_or_else(unique_token);
    let servers = toml::toml! {
        kafka = { brokers = (broker.bootstrap_servers()) }
        redis = { url = (redis.url.clone()) }
        database = { url = (format!("sqlite://{}/tallyd.db", folder.path().display())) }
        http = {
            admin_token = (tokens.admin.clone()),
            ingest_token = (tokens.ingest.clone()),
            jwt_secret = (jwt_secret.clone())
        }
    };
    let settings_text = toml::to_string(&demo_settings(&user_app.settings, servers)?)?;
    let app = App::new(Settings::parse(&settings_text, [])?, Access::Use, Moment::now)?;

    for topic in app.input_topics().iter().chain([&app.config.kafka.dead_letter_topic, &app.config.kafka.erasure_topic])
    {
        broker.create_topic(topic, PARTITIONS, REPLICAS)?;
    }
    let settings_path = options.write_config.clone().unwrap_or(folder.path().join("tallyd.toml"));
    let settings_file = write_settings(&settings_text, &settings_path)?;

    let url = local_url(listener.local_addr()?);
    let deploy = if options.empty { None } else { Some(traffic::deploy_time(&app.calendar)) };
    let greeting = welcome(&app, &url, &tokens, &settings_file, deploy)?;
    write!(std::io::stdout(), "{greeting}")?;

    if let Some(deploy) = deploy {
        start_traffic(app.clone(), deploy, stop.clone());
    }
    service::run_on(Some(listener), app, Roles::Run, stop).await?;
    Ok(Exit::Done)
}

fn first_or_new_token(tokens: Option<&OneOrMore>) -> String {
    match tokens {
        Some(tokens) => tokens.as_slice()[0].clone(),
        None => unique_token(),
    }
}

/// The URL under which this machine reaches a listener.
fn local_url(mut address: SocketAddr) -> String {
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    format!("http://{address}")
}

/// Lays part of the user's settings over the demo's own settings, and `servers` over both.
fn demo_settings(user_settings: &Table, servers: Table) -> Result<Table> {
    let mut settings: Table = include_str!("demo.toml").parse()?;
    let from_user = user_settings.clone().into_iter().filter(|(key, _)| USER_KEYS.contains(&key.as_str()));
    for (key, value) in from_user.chain(servers) {
        match (settings.get_mut(&key).and_then(toml::Value::as_table_mut), value) {
            (Some(section), toml::Value::Table(additions)) => section.extend(additions),
            (_, value) => {
                settings.insert(key, value);
            }
        }
    }

    // A user's mapping must not change how the demo's own topics are read.
    if let Some(mappings) = settings.get_mut("mappings").and_then(toml::Value::as_table_mut) {
        mappings.retain(|name, _| !traffic::TOPICS.contains(&name) && name != "demo.spans");
    }
    Ok(settings)
}

/// Writes a file that only its owner can read. The file is removed when the result is dropped.
fn write_settings(text: &str, path: &Path) -> Result<tempfile::TempPath> {
    let path = std::path::absolute(path)?;
    let is_users_file = std::fs::read(&path).is_ok_and(|text| !text.starts_with(MARK.as_bytes()));
    if is_users_file {
        anyhow::bail!("{} exists and is not a demo's; name another file with --write-config", path.display());
    }
    replace_file(&path, text).with_context(|| format!("cannot write {}", path.display()))
}

fn replace_file(path: &Path, text: &str) -> Result<tempfile::TempPath> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    write!(file, "{MARK}{text}")?;
    file.persist(path)?;
    Ok(tempfile::TempPath::try_from_path(path)?)
}

fn shell_quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

fn welcome(app: &App, url: &str, tokens: &DemoTokens, settings_file: &Path, deploy: Option<Moment>) -> Result<String> {
    let program = shell_quoted(&std::env::current_exe()?.to_string_lossy());
    let settings = shell_quoted(&settings_file.to_string_lossy());
    let token_in_link: String = form_urlencoded::byte_serialize(tokens.admin.as_bytes()).collect();
    let admin_header = shell_quoted(&format!("Authorization: Bearer {}", tokens.admin));
    let ingest_header = shell_quoted(&format!("Authorization: Bearer {}", tokens.ingest));
    let now = app.calendar.stamp().to_rfc3339();

    let changes = deploy.map_or_else(String::new, |deploy| {
        let deployed_at = app.calendar.local(deploy).to_utc().to_rfc3339_opts(SecondsFormat::Secs, true);
        let request = format!("curl -H {admin_header} '{url}/api/v1/admin/latency/changes?at={deployed_at}'");
        format!("\nAsk what got slower after the deploy two hours ago:\n  {request}\n")
    });

    Ok(format!(
        r#"
tallyd is running. Its data is temporary: Ctrl-C stops it and removes everything.

The page:
  {url}/#token={token_in_link}

Send a reservation:
  curl -H {ingest_header} '{url}/api/v1/events' -d '{{"type":"reservation.created","reservationId":"r-1","accommodationId":"my-hotel","reservedAt":"{now}"}}'

Ask for the rankings and the response times:
  curl '{url}/api/v1/accommodations/popular?limit=20'
  curl '{url}/api/v1/rankings/most-viewed?period=24h'
  curl '{url}/api/v1/rankings/revenue?period=week&segment=region:Seoul'
  curl '{url}/api/v1/rankings/revenue?period=week&filter=kind:Hanok'
  curl '{url}/api/v1/rankings/fastest-lap?period=week'
  curl -H {admin_header} '{url}/api/v1/admin/latency'
{changes}
Run any other command against it:
  {program} status --config {settings}

"#
    ))
}

fn start_traffic(app: Arc<App>, deploy: Moment, stop: CancellationToken) {
    let runtime = Handle::current();
    std::thread::spawn(move || {
        if let Err(error) = send_traffic(&app, deploy, &runtime, &stop) {
            tracing::warn!("the sample traffic ended: {error}");
        }
    });
}

fn send_traffic(app: &App, deploy: Moment, runtime: &Handle, stop: &CancellationToken) -> Result<()> {
    let mut publisher = Publisher::new(&Kafka::new(&app.config)?, runtime)?;
    let mut traffic = Traffic::new(&app.calendar, deploy);

    publish_all(&mut publisher, traffic.history())?;
    while !stop.is_cancelled() {
        publish_all(&mut publisher, traffic.one_second())?;
        std::thread::sleep(Duration::from_secs(1));
    }
    Ok(())
}

fn publish_all(publisher: &mut Publisher<'_>, events: Vec<Event>) -> Result<()> {
    for Event { topic, json } in events {
        publisher.publish(Publication::new(topic, None, json.to_string().as_bytes()))?;
    }
    Ok(())
}
