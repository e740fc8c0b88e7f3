//! SIGINT and SIGTERM stop a command cleanly. SIGHUP makes a service read its tokens again.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::config::{Config, Settings, UsageError};
use crate::web::Tokens;

pub fn stop_on_signal() -> Result<CancellationToken> {
    stop_on(&[SignalKind::interrupt(), SignalKind::terminate()])
}

/// For a command that ends with its terminal.
pub fn stop_on_signal_or_hangup() -> Result<CancellationToken> {
    // Under `nohup` there is no terminal, and SIGHUP has to stay ignored.
    if !std::io::stdout().is_terminal() {
        return stop_on_signal();
    }
    stop_on(&[SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()])
}

fn stop_on(kinds: &[SignalKind]) -> Result<CancellationToken> {
    let stop = CancellationToken::new();
    for kind in kinds {
        let mut signals = signal(*kind)?;
        let cancel_on_drop = stop.clone().drop_guard();
        tokio::spawn(async move {
            signals.recv().await;
            drop(cancel_on_drop);
        });
    }
    Ok(stop)
}

pub fn read_tokens_on_hangup(settings_file: Option<PathBuf>, tokens: Tokens) -> Result<()> {
    let mut hangups = signal(SignalKind::hangup())?;
    tokio::spawn(async move {
        while hangups.recv().await.is_some() {
            match read_config(settings_file.as_deref()) {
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

fn read_config(settings_file: Option<&Path>) -> Result<Config, UsageError> {
    let mut settings = Settings::load(settings_file)?;
    Config::take(&mut settings)
}
