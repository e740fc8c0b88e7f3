//! The command line of `tallyd replay`.

use chrono::NaiveDate;

use crate::calendar::{DateRange, parse_date};
use crate::cli::file_options::FileOptions;
use crate::cli::output::Format;
use crate::config::UsageError;
use crate::drivers::replay::{Files, Request};
use crate::pipeline::{DeclaredKind, Pipeline};

pub const EXAMPLES: &str = "Examples:
  tallyd replay events.jsonl.gz
  tallyd replay export.csv --type reservation.created --rejects bad.csv
  tallyd replay access.jsonl --mapping nginx --dry-run
  tallyd replay orders.csv --ranking best-sellers --dry-run
  tallyd replay products.csv --catalog products
  tallyd replay --rebuild --only latency --since 2026-08-24

Replaying a file again, even renamed or grown, counts nothing twice.";

#[derive(clap::Args)]
#[command(mut_arg("files", |files| files.required_unless_present("rebuild")))]
pub struct Options {
    #[command(flatten)]
    pub files: FileOptions,
    /// Only events from this day on
    #[arg(long, value_name = "DATE", value_parser = parse_date)]
    pub since: Option<NaiveDate>,
    /// Only events up to and including this day
    #[arg(long, value_name = "DATE", value_parser = parse_date)]
    pub until: Option<NaiveDate>,
    /// The records without ids are others than those that Kafka or other files brought for the same time
    #[arg(long)]
    pub add: bool,
    /// The files hold every event since their earliest, so those periods are complete
    #[arg(long)]
    complete: bool,
    /// Report what would happen, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub format: Format,
    /// Count the topics again, and the files if any, and replace the stored figures
    #[arg(long, help_heading = "Rebuilding")]
    pub rebuild: bool,
    /// Rebuild only these: ranking, accommodations, latency, statistics, rankings.NAME or catalogs.NAME
    #[arg(long, value_name = "FEATURE", value_delimiter = ',', requires = "rebuild", help_heading = "Rebuilding")]
    pub only: Vec<String>,
    /// Replace the figures even if a total goes down, or a file that was replayed is not given
    #[arg(long, requires = "rebuild", help_heading = "Rebuilding")]
    pub yes: bool,
    /// Rebuild even periods that Kafka no longer holds in full
    #[arg(long, requires = "rebuild", help_heading = "Rebuilding")]
    pub force: bool,
}

impl Options {
    pub fn check_dates_fit(&self, pipeline: &Pipeline) -> Result<(), UsageError> {
        let has_dates = self.since.is_some() || self.until.is_some();
        if has_dates && pipeline.name_as(DeclaredKind::Catalog).is_some() {
            return Err(UsageError(format!(
                "--since and --until: the entries of {} have no dates; leave both out",
                pipeline.name
            )));
        }
        Ok(())
    }

    pub fn request(&self, files: &Files) -> Request {
        let range = DateRange { since: self.since, until: self.until };
        Request { range, options: files.options.clone(), is_added: self.add, is_complete: self.complete }
    }
}
