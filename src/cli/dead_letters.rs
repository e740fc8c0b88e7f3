//! `tallyd dead-letters`. It prints as it reads, a page at a time.

use std::collections::{HashMap, HashSet};
use std::io::Write;

use anyhow::{Context, Result};
use serde::Serialize;
use tokio::runtime::Handle;

use super::Exit;
use super::letter_export::{Export, Exporter};
use super::output::{Format, or_dash, table};
use crate::app::App;
use crate::calendar::Moment;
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
    /// One that is exported in part has not been dealt with.
    fn is_shown_whole(&self) -> bool {
        self.exported.is_none() || !self.summary.truncated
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
    /// Of letters, or when exporting of records. After a crash or a lost store a record is rejected again.
    printed: HashSet<u128>,
    knows_resolved: bool,
    resolved: usize,
    truncated: usize,
}

pub fn run(options: &Options, app: &App, runtime: &Handle) -> Result<Exit> {
    let since = |text: &str| {
        let ago =
            duration::parse(text).and_then(|ago| app.calendar.now().0.checked_sub(ago.as_micros().try_into().ok()?));
        let time = TimeRules::typed(text, app.calendar.zone).or(ago.map(Moment));
        time.ok_or_else(|| UsageError("--since: must be a date, a time, or a duration such as 2h".into()))
    };
    let since = options.since.as_deref().map(since).transpose()?;
    let kafka = Kafka::new(&app.config)?;
    let mut listing = Listing {
        options,
        app,
        runtime,
        since,
        exporter: options.export.then(|| Exporter::new(app, &kafka)).transpose()?,
        page: Vec::new(),
        page_bytes: 0,
        printed: HashSet::new(),
        knows_resolved: true,
        resolved: 0,
        truncated: 0,
    };
    read_letters(&kafka, &mut HashMap::new(), |letter| listing.add(&letter))?;
    listing.finish().map(|()| Exit::Done)
}

impl Listing<'_> {
    fn add(&mut self, letter: &StoredLetter<'_>) -> Result<()> {
        let Options { topic, error, .. } = self.options;
        let has_cause = |part: &String| letter.error.as_ref().is_some_and(|cause| cause.contains(part));
        if (topic.is_some() && *topic != letter.topic)
            || letter.rejected_at < self.since
            || !error.iter().all(has_cause)
        {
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
        if self.page.len() < PAGE_LETTERS && self.page_bytes < PAGE_BYTES { Ok(()) } else { self.print_page() }
    }

    /// The letters among these that are resolved; `None` if Redis cannot tell.
    fn resolved_among(&mut self, letters: Vec<LetterIds>) -> Result<Option<HashSet<LetterIds>>> {
        if !self.knows_resolved {
            return Ok(None);
        }
        match self.runtime.block_on(resolved::look_up(&self.app.status, &letters)) {
            Ok(found) => {
                Ok(Some(letters.into_iter().zip(found).filter(|(_, found)| *found).map(|(ids, _)| ids).collect()))
            }
            Err(error) if self.options.resolve => Err(error.into()),
            Err(error) => {
                self.knows_resolved = false;
                tracing::warn!("which letters are resolved is not known, so these are all of them: {error}");
                Ok(None)
            }
        }
    }

    /// Takes the page's letters that are to be shown.
    fn chosen(&mut self) -> Result<Vec<Listed>> {
        let mut page = std::mem::take(&mut self.page);
        let of_exports = page.iter().filter_map(|letter| letter.exported.as_ref()).flat_map(Export::letters);
        let asked = page.iter().map(|letter| letter.ids).chain(of_exports).collect();
        let Some(resolved) = self.resolved_among(asked)? else { return Ok(page) };
        page.iter_mut().for_each(|letter| letter.resolved = Some(resolved.contains(&letter.ids)));
        if !self.options.all {
            page.retain(|letter| letter.resolved != Some(true));
            page.iter_mut()
                .filter_map(|letter| letter.exported.as_mut())
                .for_each(|export| export.leave_out(&resolved));
        }
        Ok(page)
    }

    fn print_page(&mut self) -> Result<()> {
        let mut page = self.chosen()?;
        let was_empty = self.printed.is_empty();
        let stdout = std::io::stdout();
        let ids = Vec::from_iter(
            page.iter().filter(|letter| self.options.resolve && letter.is_shown_whole()).map(|letter| letter.ids.own),
        );
        page.retain(|letter| {
            self.printed.insert(letter.exported.as_ref().map_or(letter.ids.own, |export| export.record_id))
        });
        let mut text: Vec<u8> = Vec::new();
        if self.options.export {
            for letter in &mut page {
                let Some(export) = letter.exported.as_mut() else { continue };
                self.truncated += usize::from(letter.summary.truncated);
                text.extend(printable_json(&export.line(self.app)?).bytes().chain([b'\n']));
            }
        } else if !page.is_empty() {
            page.sort_by_cached_key(|Listed { summary, .. }| {
                (summary.topic.clone(), summary.partition, summary.offset)
            });
            text = match self.options.format.json {
                true => {
                    let array = printable_json(&serde_json::to_string_pretty(&page)?);
                    format!("{}{}", if was_empty { '[' } else { ',' }, array[1..array.len() - 1].trim_end())
                }
                false => table(["TOPIC", "PARTITION", "OFFSET", "REJECTED AT", "CAUSE"], page.iter().map(row)) + "\n",
            }
            .into();
        }
        let written = stdout.lock().write_all(&text).and_then(|()| stdout.lock().flush());
        match written {
            // As text, since a broken pipe would pass for a success.
            Err(error) if self.options.resolve => anyhow::bail!("{error}; only {} were resolved", self.resolved),
            written => written?,
        }
        let marked = self.runtime.block_on(resolved::add(&self.app.status, &ids));
        marked.with_context(|| format!("only the first {} were resolved", self.resolved))?;
        self.resolved = self.resolved + page.iter().filter(|letter| letter.is_shown_whole()).count();
        self.page_bytes = 0;
        Ok(())
    }

    fn finish(mut self) -> Result<()> {
        self.print_page()?;
        let ending = match (self.options.export, self.options.format.json, self.printed.is_empty()) {
            (false, true, true) => "[]\n",
            (false, true, false) => "\n]\n",
            (false, false, true) => "No rejected records.\n",
            _ => "",
        };
        write!(std::io::stdout(), "{ending}")?;
        if self.truncated > 0 {
            tracing::warn!("{} of these were too large for the dead-letter topic, and are cut", self.truncated);
        }
        if self.options.resolve {
            tracing::info!("{} are now resolved; none that was exported in part is", self.resolved);
        }
        Ok(())
    }
}

fn row(Listed { summary, resolved, .. }: &Listed) -> [String; 5] {
    let remarks = [(summary.truncated, " (cut)"), (*resolved == Some(true), " (resolved)")];
    let remarks = String::from_iter(remarks.into_iter().filter_map(|(holds, remark)| holds.then_some(remark)));
    let time = or_dash(summary.rejected_at.map(|time| time.format("%F %T")));
    let cause = or_dash(summary.error.as_ref()) + &remarks;
    [or_dash(summary.topic.as_ref()), or_dash(summary.partition), or_dash(summary.offset), time, cause]
}
