//! Keeps one store's list of files in step with a replay.

use anyhow::Result;
use tokio::runtime::Handle;

use super::Reading;
use super::recognition::Recognised;
use crate::calendar::{DateRange, Moment, TimeSpan};
use crate::pipeline::Shelves;
use crate::pipeline::fed_files::FedFile;
use crate::sources::files::Prefix;
use crate::stores::checkpoint::{CompareAndSet, Shelf};

/// How a command line asks for its files to be taken.
#[derive(Clone, Default)]
pub struct Request {
    pub range: DateRange,
    /// Words such as `--mapping nginx`.
    pub options: Vec<String>,
    /// `--add`
    pub is_added: bool,
    /// `--complete`
    pub is_complete: bool,
}

/// The entry of the file that is being read.
pub struct Feeding {
    /// The file's name on the shelf.
    pub key: String,
    pub file: FedFile,
    /// The file has brought an event that the store has taken, now or before.
    has_events: bool,
    /// It has brought one that the store had not counted before.
    has_new_events: bool,
    is_known: bool,
    asks_to_add: bool,
    /// An entry under `key` that does not reach this time is that of an expired file with the same first record.
    pub horizon: Option<Moment>,
}

impl Feeding {
    /// A file that the store does not list gets `new_key`.
    pub fn new(recognised: &Recognised, reading: &Reading<'_>, request: &Request, new_key: String) -> Self {
        let Reading { inputs, index, now, .. } = *reading;
        let input = &inputs.inputs[index];
        let longest = recognised.files_of(index).max_by_key(|(_, file)| file.content.records);
        let mut file = FedFile {
            name: input.name.clone(),
            path: input.absolute_path(),
            options: request.options.clone(),
            content: longest.map(|(_, file)| file.content).unwrap_or_default(),
            dates: Vec::new(),
            span: longest.and_then(|(_, file)| file.span),
            is_added: request.is_added || longest.is_some_and(|(_, file)| file.is_added),
            is_complete: request.is_complete || recognised.files_of(index).any(|(_, file)| file.is_complete),
            first_fed_at: longest.map_or(now, |(_, file)| file.first_fed_at),
        };
        recognised.files_of(index).flat_map(|(_, known)| &known.dates).for_each(|dates| file.add_dates(*dates));
        let key = longest.map_or(new_key, |(key, _)| key.clone());
        let asks_to_add = file.is_added;
        Self {
            key,
            file,
            has_events: false,
            has_new_events: false,
            is_known: longest.is_some(),
            asks_to_add,
            horizon: None,
        }
    }

    pub fn is_known(&self) -> bool {
        self.is_known
    }

    #[inline]
    pub fn note(&mut self, time: Option<Moment>, is_new: bool) {
        self.has_events = true;
        self.has_new_events |= is_new;
        if let Some(time) = time {
            TimeSpan::include(&mut self.file.span, time);
        }
    }

    /// What to commit with a batch; `None` if the entry stays as it is. `read` is the file so far.
    pub fn step(&mut self, read: Prefix, shelves: &dyn Shelves, runtime: &Handle) -> Result<Option<CompareAndSet>> {
        if !self.has_events {
            return Ok(None);
        }
        if read.records >= self.file.content.records {
            self.file.content = read;
        }
        let stored_text = runtime.block_on(shelves.get(Shelf::Files, &self.key))?;
        let stored = FedFile::parse_entry(&stored_text)?;
        let stored = stored.filter(|stored| self.horizon.is_none_or(|horizon| stored.reaches(horizon)));
        let mut file = stored.as_ref().map_or_else(|| self.file.clone(), |stored| self.file.merged_with(stored));
        file.is_added = match stored {
            _ if self.asks_to_add => true,
            Some(stored) => stored.is_added && (self.is_known || !self.has_new_events),
            // A store that has counted these lines and does not list them got them from a release that tested no overlap.
            None => !self.is_known && !self.has_new_events,
        };
        let text = file.text();
        Ok((stored_text != text).then(|| Shelf::Files.change(&self.key, &stored_text, &text)))
    }
}
