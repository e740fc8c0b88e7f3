//! `tallyd dead-letters`, which prints the letters a page at a time while it reads them.

use std::collections::{HashMap, HashSet};
use std::io::Write;

use anyhow::{Context, Result};
use serde::Serialize;
use tokio::runtime::Handle;

use super::Exit;
use super::letter_export::{Export, Exporter};
use super::output::{Format, or_dash, table};
use crate::app::App;
use crate::calendar::{Calendar, Moment};
use crate::config::{UsageError, duration};
use crate::decode::TimeRules;
use crate::sources::kafka::{LetterIds, LetterSummary, StoredLetter, read_letters};
use crate::status::resolved;
use crate::stores::kafka::Kafka;
use crate::terminal::printable_json;

const PAGE_LETTERS: usize = 10_000;
const PAGE_BYTES: usize = 8 << 20;

#[derive(clap::Args)]
pub struct Options {
    /// Only records of this topic
    #[arg(long, value_name = "TOPIC")]
    topic: Option<String>,
    /// Only those rejected since this date or time, or within this long, such as 2h
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Only those whose cause holds this text
    #[arg(long, value_name = "TEXT")]
    error: Option<String>,
    /// Those that are resolved too
    #[arg(long, conflicts_with = "resolve")]
    all: bool,
    /// Mark the chosen ones as dealt with, once they are printed
    #[arg(long)]
    resolve: bool,
    /// Print the records, one a line, to be mended and given to `tallyd send`
    #[arg(long, conflicts_with = "json")]
    export: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Listed {
    #[serde(flatten)]
    summary: LetterSummary,
    /// Null if Redis cannot tell.
    resolved: Option<bool>,
    #[serde(skip)]
    ids: LetterIds,
    #[serde(skip)]
    exported: Option<Export>,
}

impl Listed {
    /// A letter that is exported only in part must not count as dealt with.
    fn is_shown_whole(&self) -> bool {
        self.exported.is_none() || !self.summary.truncated
    }

    /// What is printed only once: the record in an export, and the letter in a list.
    fn print_id(&self) -> u128 {
        match &self.exported {
            Some(export) => export.record_id,
            None => self.ids.own,
        }
    }

    fn row(&self) -> [String; 5] {
        let summary = &self.summary;
        let mut cause = or_dash(summary.error.as_ref());
        if summary.truncated {
            cause += " (cut)";
        }
        if self.resolved == Some(true) {
            cause += " (resolved)";
        }

        let time = or_dash(summary.rejected_at.map(|time| time.format("%F %T")));
        [or_dash(summary.topic.as_ref()), or_dash(summary.partition), or_dash(summary.offset), time, cause]
    }
}

struct Listing<'a> {
    options: &'a Options,
    app: &'a App,
    runtime: &'a Handle,
    since: Option<Moment>,
    exporter: Option<Exporter<'a>>,
    page: Vec<Listed>,
    page_bytes: usize,
    /// Each [`Listed::print_id`] so far. Ids repeat, since a record is rejected again after a crash or a lost store.
    printed_ids: HashSet<u128>,
    /// False once Redis has failed to tell which letters are resolved.
    can_look_up_resolved: bool,
    resolved_count: usize,
    truncated_count: usize,
}

pub fn run(options: &Options, app: &App, runtime: &Handle) -> Result<Exit> {
    let since = options.since.as_deref().map(|text| parse_since(text, &app.calendar)).transpose()?;
    let kafka = Kafka::new(&app.config)?;
    let exporter = if options.export { Some(Exporter::new(app, &kafka)?) } else { None };

    let mut listing = Listing {
        options,
        app,
        runtime,
        since,
        exporter,
        page: Vec::new(),
        page_bytes: 0,
        printed_ids: HashSet::new(),
        can_look_up_resolved: true,
        resolved_count: 0,
        truncated_count: 0,
    };
    read_letters(&kafka, &mut HashMap::new(), |letter| listing.add(&letter))?;
    listing.finish()?;
    Ok(Exit::Done)
}

fn parse_since(text: &str, calendar: &Calendar) -> Result<Moment, UsageError> {
    TimeRules::typed(text, calendar.zone)
        .or_else(|| parse_time_ago(text, calendar.now()))
        .ok_or_else(|| UsageError("--since: must be a date, a time, or a duration such as 2h".into()))
}

/// Reads a duration such as `2h`, and returns the moment that long before `now`.
fn parse_time_ago(text: &str, now: Moment) -> Option<Moment> {
    let micros = i64::try_from(duration::parse(text)?.as_micros()).ok()?;
    now.0.checked_sub(micros).map(Moment)
}

impl Listing<'_> {
    fn add(&mut self, letter: &StoredLetter<'_>) -> Result<()> {
        if !self.passes_filters(letter) {
            return Ok(());
        }

        let exported = self.exporter.as_mut().map(|exporter| exporter.export(letter)).transpose()?;
        self.page_bytes += exported.as_ref().map_or(0, Export::size) + letter.error.as_ref().map_or(0, String::len);
        self.page.push(Listed {
            summary: letter.summary(&self.app.calendar),
            resolved: None,
            ids: letter.ids(),
            exported,
        });

        if self.page.len() >= PAGE_LETTERS || self.page_bytes >= PAGE_BYTES {
            self.print_page()?;
        }
        Ok(())
    }

    /// Applies `--topic`, `--since` and `--error`. A letter that lacks what a filter asks about does not pass.
    fn passes_filters(&self, letter: &StoredLetter<'_>) -> bool {
        let has_topic = self.options.topic.is_none() || self.options.topic == letter.topic;
        let is_recent = self.since.is_none_or(|since| letter.rejected_at.is_some_and(|time| time >= since));
        let has_cause = match &self.options.error {
            Some(text) => letter.error.as_ref().is_some_and(|cause| cause.contains(text)),
            None => true,
        };
        has_topic && is_recent && has_cause
    }

    /// The resolved letters among the given letters. `None` if Redis cannot tell.
    fn resolved_among(&mut self, letters: Vec<LetterIds>) -> Result<Option<HashSet<LetterIds>>> {
        if !self.can_look_up_resolved {
            return Ok(None);
        }

        let are_resolved = match self.runtime.block_on(resolved::look_up(&self.app.status, &letters)) {
            Ok(are_resolved) => are_resolved,
            Err(error) if self.options.resolve => return Err(error.into()),
            Err(error) => {
                self.can_look_up_resolved = false;
                tracing::warn!("which letters are resolved is not known, so these are all of them: {error}");
                return Ok(None);
            }
        };

        let mut resolved_ids = HashSet::new();
        for (ids, is_resolved) in letters.into_iter().zip(are_resolved) {
            if is_resolved {
                resolved_ids.insert(ids);
            }
        }
        Ok(Some(resolved_ids))
    }

    /// Empties the page, and returns its letters that are to be shown. Only `--all` shows resolved letters.
    fn take_page(&mut self) -> Result<Vec<Listed>> {
        let mut page = std::mem::take(&mut self.page);
        self.page_bytes = 0;

        let exports = page.iter().filter_map(|letter| letter.exported.as_ref());
        let asked_ids = page.iter().map(|letter| letter.ids).chain(exports.flat_map(Export::letter_ids)).collect();
        let Some(resolved_ids) = self.resolved_among(asked_ids)? else { return Ok(page) };
        for letter in &mut page {
            letter.resolved = Some(resolved_ids.contains(&letter.ids));
        }

        if !self.options.all {
            page.retain(|letter| letter.resolved != Some(true));
            for export in page.iter_mut().filter_map(|letter| letter.exported.as_mut()) {
                export.leave_out(&resolved_ids);
            }
        }
        Ok(page)
    }

    fn print_page(&mut self) -> Result<()> {
        let mut page = self.take_page()?;

        // These ids include the repeats, which are not printed: an exported line stands for all letters of its record.
        let ids_to_resolve: Vec<u128> = if self.options.resolve {
            page.iter().filter(|letter| letter.is_shown_whole()).map(|letter| letter.ids.own).collect()
        } else {
            Vec::new()
        };

        let is_first_output = self.printed_ids.is_empty();
        page.retain(|letter| self.printed_ids.insert(letter.print_id()));
        let text = if self.options.export {
            self.export_text(&mut page)?
        } else {
            self.list_text(&mut page, is_first_output)?
        };
        match write_and_flush(&text) {
            // The error becomes text, since a broken pipe would pass for a success.
            Err(error) if self.options.resolve => anyhow::bail!("{error}; only {} were resolved", self.resolved_count),
            written => written?,
        }

        self.runtime
            .block_on(resolved::add(&self.app.status, &ids_to_resolve))
            .with_context(|| format!("only the first {} were resolved", self.resolved_count))?;
        self.resolved_count += page.iter().filter(|letter| letter.is_shown_whole()).count();
        Ok(())
    }

    fn export_text(&mut self, page: &mut [Listed]) -> Result<String> {
        let mut text = String::new();
        for letter in page {
            let Some(export) = letter.exported.as_mut() else { continue };
            if letter.summary.truncated {
                self.truncated_count += 1;
            }
            text += &printable_json(&export.line(self.app)?);
            text.push('\n');
        }
        Ok(text)
    }

    fn list_text(&self, page: &mut [Listed], is_first_output: bool) -> Result<String> {
        if page.is_empty() {
            return Ok(String::new());
        }

        page.sort_by_cached_key(|Listed { summary, .. }| (summary.topic.clone(), summary.partition, summary.offset));
        if !self.options.format.json {
            let header = ["TOPIC", "PARTITION", "OFFSET", "REJECTED AT", "CAUSE"];
            return Ok(table(header, page.iter().map(Listed::row)) + "\n");
        }

        // All pages together make one array, which `finish` closes.
        let array = printable_json(&serde_json::to_string_pretty(&*page)?);
        let elements = array[1..array.len() - 1].trim_end();
        let opening = if is_first_output { '[' } else { ',' };
        Ok(format!("{opening}{elements}"))
    }

    fn finish(mut self) -> Result<()> {
        self.print_page()?;
        write!(std::io::stdout(), "{}", self.ending())?;

        if self.truncated_count > 0 {
            tracing::warn!("{} of these were too large for the dead-letter topic, and are cut", self.truncated_count);
        }
        if self.options.resolve {
            tracing::info!("{} are now resolved; none that was exported in part is", self.resolved_count);
        }
        Ok(())
    }

    /// What is printed after the last page.
    fn ending(&self) -> &'static str {
        if self.options.export {
            return "";
        }
        let is_empty = self.printed_ids.is_empty();
        if self.options.format.json {
            return if is_empty { "[]\n" } else { "\n]\n" };
        }
        if is_empty { "No rejected records.\n" } else { "" }
    }
}

fn write_and_flush(text: &str) -> std::io::Result<()> {
    let mut stdout = std::io::stdout().lock();
    stdout.write_all(text.as_bytes())?;
    stdout.flush()
}
