//! SIGINT and SIGTERM stop a command cleanly. SIGHUP makes a service read its tokens again.

use std::path::PathBuf;

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::config::{Config, Settings};
use crate::web::Tokens;

pub fn stop_on_signal() -> Result<CancellationToken> {
    stop_on(&[SignalKind::interrupt(), SignalKind::terminate()])
}

pub fn stop_on(kinds: &[SignalKind]) -> Result<CancellationToken> {
    let stop = CancellationToken::new();
    for kind in kinds {
        let mut signals = signal(*kind)?;
        let guard = stop.clone().drop_guard();
        tokio::spawn(async move { (signals.recv().await, drop(guard)) });
    }
    Ok(stop)
}

pub fn read_tokens_on_hangup(settings: Option<PathBuf>, tokens: Tokens) -> Result<()> {
    let mut hangups = signal(SignalKind::hangup())?;
    tokio::spawn(async move {
        while hangups.recv().await.is_some() {
            match Settings::load(settings.as_deref()).and_then(|mut settings| Config::take(&mut settings)) {
                Ok(config) => {
                    tokens.replace(config.http);
                    tracing::info!("the tokens and http.jwt_secret were read again; any other change takes a restart");
                }
                Err(error) => tracing::warn!("the tokens stay as they were: {error}"),
            }
        }
    });
    Ok(())
}
