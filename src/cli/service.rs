//! `run`, `worker` and `serve`.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::app::App;
use crate::config::UsageError;
use crate::drivers::worker;
use crate::server;
use crate::status::Health;
use crate::stores::StoreError;
use crate::stores::StoreResult;
use crate::stores::kafka::Kafka;
use crate::stores::sql::Dialect;

/// What has not finished by then is abandoned, which checkpoints make safe.
const STOP_WITHIN: Duration = Duration::from_secs(6);

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Roles {
    Run,
    Worker,
    Serve,
}

impl Roles {
    pub fn sqlite_warning(self, app: &App) -> Option<&'static str> {
        (self != Self::Run
            && app
                .database
                .as_ref()
                .is_some_and(|database| database.is_managed() && database.dialect() == Dialect::Sqlite))
        .then_some("a lone worker or API on SQLite works only if both are on one machine and open the same file")
    }
}

pub async fn bind(address: &str, setting: &str) -> Result<TcpListener> {
    let listener = TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address}; set {setting} to a free address"))?;
    // Past the default backlog of 128, a burst of clients would wait a second each to be let in or refused.
    socket2::SockRef::from(&listener).listen(4096)?;
    Ok(listener)
}

pub async fn run(app: Arc<App>, roles: Roles, stop: CancellationToken) -> Result<()> {
    let listener = match (roles, &app.config.worker.listen) {
        (Roles::Worker, None) => None,
        (Roles::Worker, Some(address)) => Some(bind(address, "worker.listen").await?),
        _ => Some(bind(&app.config.http.listen, "http.listen").await?),
    };
    run_on(listener, app, roles, stop).await
}

pub async fn run_on(listener: Option<TcpListener>, app: Arc<App>, roles: Roles, stop: CancellationToken) -> Result<()> {
    let kafka = Kafka::new(&app.config)?;
    let health = Health::new(&app, Some(&kafka).filter(|_| roles != Roles::Serve));
    let checks = async {
        health.probe_stores().await?;
        // A database that is down now is the probe's to report.
        if let Err(StoreError::Fatal(cause)) = app.try_queries().await {
            return Err(UsageError(cause).into());
        }
        anyhow::Ok(())
    };
    stop.run_until_cancelled(checks).await.transpose()?;
    if let Some(warning) = roles.sqlite_warning(&app) {
        tracing::warn!("{warning}");
    }

    let mut tasks: JoinSet<StoreResult<()>> = JoinSet::new();
    tasks.spawn(health.clone().watch(stop.clone()));
    if roles != Roles::Serve {
        worker::start(&app, &kafka, &stop, &mut tasks)?;
        tracing::info!("reading {} from {}", app.input_topics().join(", "), app.config.kafka.brokers);
    }
    if let Some(listener) = listener {
        tracing::info!("listening on http://{}", listener.local_addr()?);
        let gate = if roles == Roles::Worker {
            server::worker_probes(&app, health)
        } else {
            server::api(&app, &kafka, health)
        };
        let server = server::serve(listener, gate, app.config.http.clone(), stop.clone());
        tasks.spawn(async move {
            server.await;
            Ok(())
        });
    }

    // A task ends by itself only on an error.
    let first = stop.run_until_cancelled(tasks.join_next()).await.flatten();
    stop.cancel();
    if tokio::time::timeout(STOP_WITHIN, async { while tasks.join_next().await.is_some() {} }).await.is_err() {
        tracing::warn!("stopping without waiting any longer for the servers");
    }
    first.transpose()?.transpose()?;
    Ok(())
}
