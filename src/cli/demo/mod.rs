//! `tallyd demo`

mod private_redis;
mod traffic;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use rdkafka::mocking::MockCluster;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use self::private_redis::PrivateRedis;
use self::traffic::Traffic;
use super::Exit;
use super::send::Publisher;
use super::service::{self, Roles};
use crate::app::App;
use crate::calendar::Calendar;
use crate::config::Config;
use crate::decode::Event;
use crate::stores::kafka::Kafka;
use crate::stores::unique_token;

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

pub async fn run(options: &Options, given: &Config, calendar: Calendar, stop: CancellationToken) -> Result<Exit> {
    let listener = service::bind(&given.http.listen, "TALLYD_HTTP__LISTEN").await?;
    let folder = tempfile::Builder::new().prefix("tallyd-demo-").tempdir()?;
    let redis = PrivateRedis::start(folder.path()).await?;
    let broker = MockCluster::new(1)?;

    // Nothing that names a server is taken from the user's settings.
    let mut config = Config {
        time_zone: given.time_zone,
        http: given.http.clone(),
        mappings: given.mappings.clone(),
        ..Config::default()
    };
    let topics = config.input_topics();
    config.mappings.retain(|name, _| !topics.contains(name));
    config.kafka.brokers = broker.bootstrap_servers();
    config.redis.url = redis.url.clone();
    config.database.url = format!("sqlite://{}/tallyd.db", folder.path().display());
    config.ranking.list_unknown = true;
    let token = config.http.admin_token.get_or_insert_with(unique_token).clone();
    for topic in topics.iter().chain([&config.kafka.dead_letter_topic]) {
        broker.create_topic(topic, 4, 1)?;
    }
    let settings = write_settings(&config, &options.write_config.clone().unwrap_or(folder.path().join("tallyd.toml")))?;

    let app = App::new(config, calendar)?;
    let mut address = listener.local_addr()?;
    if address.ip().is_unspecified() {
        address.set_ip(std::net::Ipv4Addr::LOCALHOST.into());
    }
    write!(std::io::stdout(), "{}", welcome(&app, &format!("http://{address}"), &token, &settings)?)?;
    if !options.empty {
        let (app, stop, runtime) = (app.clone(), stop.clone(), Handle::current());
        std::thread::spawn(move || {
            send_traffic(&app, &runtime, &stop).inspect_err(|error| tracing::warn!("the sample traffic ended: {error}"))
        });
    }
    service::run_on(Some(listener), app, Roles::Run, stop).await?;
    Ok(Exit::Done)
}

/// Readable only by its owner, and removed when the result is dropped.
fn write_settings(config: &Config, path: &Path) -> Result<tempfile::TempPath> {
    let path = std::path::absolute(path)?;
    let is_theirs = std::fs::read(&path).is_ok_and(|text| !text.starts_with(MARK.as_bytes()));
    anyhow::ensure!(!is_theirs, "{} exists and is not a demo's; name another file with --write-config", path.display());
    let write = || {
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
        write!(file, "{MARK}{}", toml::to_string(config)?)?;
        file.persist(&path)?;
        anyhow::Ok(tempfile::TempPath::try_from_path(&path)?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

fn welcome(app: &App, url: &str, token: &str, settings: &Path) -> Result<String> {
    let quoted = |text: &str| format!("'{}'", text.replace('\'', r"'\''"));
    let (program, settings) =
        (quoted(&std::env::current_exe()?.to_string_lossy()), quoted(&settings.to_string_lossy()));
    let in_link: String = form_urlencoded::byte_serialize(token.as_bytes()).collect();
    let (now, bearer) = (app.calendar.stamp().to_rfc3339(), quoted(&format!("Authorization: Bearer {token}")));
    Ok(format!(
        r#"
tallyd is running. Its data is temporary: Ctrl-C stops it and removes everything.

The page:
  {url}/#token={in_link}

Send a reservation:
  echo '{{"type":"reservation.created","reservationId":"r-1","accommodationId":"my-hotel","reservedAt":"{now}"}}' | {program} send - --config {settings}

Ask for the ranking and the response times:
  curl '{url}/api/v1/accommodations/popular?limit=20'
  curl -H {bearer} '{url}/api/v1/admin/latency'

"#
    ))
}

fn send_traffic(app: &App, runtime: &Handle, stop: &CancellationToken) -> Result<()> {
    let mut publisher = Publisher::new(&Kafka::new(&app.config)?, runtime)?;
    let mut publish = |event: Event<'_>| {
        publisher.publish(&event.kind().stream().topics(&app.config)[0], None, event.to_json().as_bytes())
    };
    let mut traffic = Traffic::new(&app.calendar);
    traffic.history().into_iter().try_for_each(&mut publish)?;
    while !stop.is_cancelled() {
        traffic.one_second().into_iter().try_for_each(&mut publish)?;
        std::thread::sleep(Duration::from_secs(1));
    }
    Ok(())
}
