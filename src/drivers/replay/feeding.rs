//! Keeps one store's list of files in step with a replay.

use anyhow::Result;
use tokio::runtime::Handle;

use super::reading::Reading;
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
    /// The file has brought an event that the store had not counted before.
    has_new_events: bool,
    /// The store listed the file before this replay.
    is_known: bool,
    /// This replay, or an earlier replay of the file, was given `--add`.
    asks_to_add: bool,
    /// An entry under `key` that does not reach this time belongs to an expired file with the same first record.
    pub horizon: Option<Moment>,
}

impl Feeding {
    /// A file that the store does not list gets `new_key`.
    pub(super) fn new(recognised: &Recognised, reading: &Reading<'_>, request: &Request, new_key: String) -> Self {
        let input_index = reading.input_index;
        let input = &reading.inputs.inputs[input_index];
        let mut key = new_key;
        let mut file = FedFile {
            name: input.name.clone(),
            path: input.absolute_path(),
            options: request.options.clone(),
            content: Prefix::default(),
            dates: Vec::new(),
            span: None,
            is_added: request.is_added,
            is_complete: request.is_complete,
            first_fed_at: reading.now,
        };

        // The input may start with several known files. It continues the entry of the longest.
        let longest = recognised.files_of(input_index).max_by_key(|(_, known)| known.content.records);
        if let Some((known_key, known)) = longest {
            key = known_key.clone();
            file.content = known.content;
            file.span = known.span;
            file.is_added |= known.is_added;
            file.first_fed_at = known.first_fed_at;
        }
        for (_, known) in recognised.files_of(input_index) {
            file.is_complete |= known.is_complete;
            for dates in &known.dates {
                file.add_dates(*dates);
            }
        }

        Self {
            key,
            asks_to_add: file.is_added,
            file,
            has_events: false,
            has_new_events: false,
            is_known: longest.is_some(),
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

    /// What to commit with a batch; `None` if the entry stays as it is. `prefix` is the file as far as it was read.
    pub fn update(&mut self, prefix: Prefix, shelves: &dyn Shelves, runtime: &Handle) -> Result<Option<CompareAndSet>> {
        if !self.has_events {
            return Ok(None);
        }
        if prefix.records >= self.file.content.records {
            self.file.content = prefix;
        }

        let stored_text = runtime.block_on(shelves.get(Shelf::Files, &self.key))?;
        let stored = FedFile::parse_entry(&stored_text)?;
        let stored = stored.filter(|stored| self.horizon.is_none_or(|horizon| stored.reaches(horizon)));
        let mut file = match &stored {
            Some(stored) => self.file.merged_with(stored),
            None => self.file.clone(),
        };
        file.is_added = self.is_added(stored.as_ref());

        let text = file.text();
        if text == stored_text {
            return Ok(None);
        }
        Ok(Some(Shelf::Files.change(&self.key, &stored_text, &text)))
    }

    /// Whether the file is to be listed as holding other records than all other sources.
    fn is_added(&self, stored: Option<&FedFile>) -> bool {
        if self.asks_to_add {
            return true;
        }
        match stored {
            Some(stored) => stored.is_added && (self.is_known || !self.has_new_events),
            // If a store has counted these lines and does not list the file, the lines came from a release that did not
            // test for overlaps.
            None => !self.is_known && !self.has_new_events,
        }
    }
}
