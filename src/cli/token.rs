//! `tallyd token`

use std::io::Write;
use std::time::Duration;

use anyhow::Result;
use indexmap::IndexSet;

use super::Exit;
use crate::app::App;
use crate::calendar::Moment;
use crate::config::{UsageError, duration};
use crate::web::Opening;

/// A little over ten years.
const MAX_LIFETIME_SECONDS: u64 = 3660 * 86_400;

#[derive(clap::Args)]
pub struct Options {
    /// rankings, rankings:NAME, rankings:NAME/FIELD:VALUE, latency, forms, forms:ID, status or ingest; repeatable
    #[arg(long, value_name = "SCOPE", required = true, value_delimiter = ' ')]
    scope: Vec<String>,
    /// For how long it is good, such as 12h or 30d
    #[arg(long, value_name = "DURATION", value_parser = parse_lifetime)]
    expires: Duration,
}

fn parse_lifetime(text: &str) -> Result<Duration, &'static str> {
    let is_in_range = |lifetime: &Duration| (1..=MAX_LIFETIME_SECONDS).contains(&lifetime.as_secs());
    duration::parse(text).filter(is_in_range).ok_or("must be a duration from 1s to 10y, such as 30d")
}

pub fn run(options: &Options, app: &App) -> Result<Exit> {
    if let Some(useless) =
        options.scope.iter().find(|scope| !app.openings.iter().any(|opening| opening.includes(scope)))
    {
        let known: IndexSet<String> = app.openings.iter().map(Opening::describe).collect();
        let known = Vec::from_iter(known).join(", ");
        return Err(UsageError(format!(
            "--scope: {useless:?} opens nothing; under these settings a scope is one of {known}"
        ))
        .into());
    }

    let expires = Moment(app.calendar.now().0 + options.expires.as_micros() as i64);
    let token = app.tokens.issue(&options.scope, expires).map_err(UsageError)?;
    writeln!(std::io::stdout(), "{token}")?;
    Ok(Exit::Done)
}
