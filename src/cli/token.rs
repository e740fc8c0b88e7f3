//! `tallyd token`

use std::io::Write;
use std::time::Duration;

use anyhow::Result;

use super::Exit;
use crate::app::App;
use crate::calendar::Moment;
use crate::config::{UsageError, duration};

#[derive(clap::Args)]
pub struct Options {
    /// rankings, rankings:NAME, latency, forms, forms:ID, status or ingest; repeatable
    #[arg(long, value_name = "SCOPE", required = true, value_delimiter = ' ')]
    scope: Vec<String>,
    /// For how long it is good, such as 12h or 30d
    #[arg(long, value_name = "DURATION", value_parser = lifetime)]
    expires: Duration,
}

fn lifetime(text: &str) -> Result<Duration, &'static str> {
    let is_fit = |lifetime: &Duration| (1..=3660 * 86_400).contains(&lifetime.as_secs());
    duration::parse(text).filter(is_fit).ok_or("must be a duration from 1s to 10y, such as 30d")
}

pub fn run(options: &Options, app: &App) -> Result<Exit> {
    let expires = Moment(app.calendar.now().0 + options.expires.as_micros() as i64);
    writeln!(std::io::stdout(), "{}", app.tokens.issue(&options.scope, expires).map_err(UsageError)?)?;
    Ok(Exit::Done)
}
