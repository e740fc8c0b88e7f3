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
use crate::stores::kafka::Kafka;
use crate::stores::sql::Dialect;
use crate::stores::{StoreError, StoreResult};

/// A task that takes longer to stop is abandoned. The checkpoints make that safe.
const STOP_WITHIN: Duration = Duration::from_secs(6);

/// With the default backlog of 128, each client of a larger burst would wait a second to be let in or refused.
const LISTEN_BACKLOG: i32 = 4096;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Roles {
    Run,
    Worker,
    Serve,
}

impl Roles {
    pub fn sqlite_warning(self, app: &App) -> Option<&'static str> {
        let database = app.database.as_ref()?;
        let is_managed_sqlite = database.is_managed() && database.dialect() == Dialect::Sqlite;
        if self == Self::Run || !is_managed_sqlite {
            return None;
        }
        Some("a lone worker or API on SQLite works only if both are on one machine and open the same file")
    }
}

pub async fn bind(address: &str, setting: &str) -> Result<TcpListener> {
    let listener = TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address}; set {setting} to a free address"))?;
    socket2::SockRef::from(&listener).listen(LISTEN_BACKLOG)?;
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
    let has_worker = roles != Roles::Serve;
    let health = Health::new(&app, if has_worker { Some(&kafka) } else { None });

    stop.run_until_cancelled(check_stores(&app, &health)).await.transpose()?;
    if let Some(warning) = roles.sqlite_warning(&app) {
        tracing::warn!("{warning}");
    }

    let mut tasks: JoinSet<StoreResult<()>> = JoinSet::new();
    tasks.spawn(health.clone().watch(stop.clone()));
    if has_worker {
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

    wait_for_stop(&mut tasks, &stop).await
}

/// Fails only if the stores do not fit the settings. A store that is down does not keep the service from starting.
async fn check_stores(app: &App, health: &Health) -> Result<()> {
    health.probe_stores().await?;
    // The probe reports a database that is down.
    if let Err(StoreError::Fatal(cause)) = app.try_queries().await {
        return Err(UsageError(cause).into());
    }
    Ok(())
}

/// Waits for `stop` or for the first task to end, and then stops all tasks.
async fn wait_for_stop(tasks: &mut JoinSet<StoreResult<()>>, stop: &CancellationToken) -> Result<()> {
    // A task ends by itself only on an error.
    let first_ended = stop.run_until_cancelled(tasks.join_next()).await.flatten();
    stop.cancel();

    let join_the_rest = async { while tasks.join_next().await.is_some() {} };
    if tokio::time::timeout(STOP_WITHIN, join_the_rest).await.is_err() {
        tracing::warn!("stopping without waiting any longer for the servers");
    }

    if let Some(joined) = first_ended {
        let task_result = joined?;
        task_result?;
    }
    Ok(())
}
