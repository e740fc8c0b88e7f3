//! Keeps one store's list of files in step with a replay, and knows which times other sources have covered.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use tokio::runtime::Handle;

use crate::calendar::{DateRange, Moment, TimeSpan};
use crate::decode::Decoder;
use crate::pipeline::fed_files::{Covered, FedFile, FedFiles};
use crate::pipeline::{Pipeline, Shelves};
use crate::sources::files::{Input, Prefix, Survey};
use crate::stores::checkpoint::{Checkpoint, Checkpoints, Move, Shelf};
use crate::stores::kafka::Partition;
use crate::util::{lock, unique_token};

/// Among the names of what has covered a time. No file has this name.
pub const KAFKA: &str = "";

/// The files of a command line, and what is known of how they start.
pub struct Inputs<'a> {
    pub inputs: &'a [Input],
    pub decoder: Arc<Decoder>,
    pub surveys: &'a Mutex<Vec<Survey>>,
}

/// A store's files, and which of them are on the command line.
#[derive(Clone, Default)]
pub struct Recognised {
    pub known: FedFiles,
    /// For each input, the names of the known files that it starts with.
    matches: Vec<Vec<String>>,
}

impl Inputs<'_> {
    pub fn recognise(&self, pipeline: &Pipeline, runtime: &Handle) -> Result<Recognised> {
        let known = runtime.block_on(pipeline.fed_files())?;
        let mut surveys = lock(self.surveys);
        surveys.resize_with(self.inputs.len(), Survey::default);
        let mut matches = Vec::new();
        for (input, survey) in self.inputs.iter().zip(surveys.iter_mut()) {
            survey.look_for(known.0.values().map(|file| file.content), input, &self.decoder);
            let matching = known.0.iter().filter(|(_, file)| survey.starts_with(&file.content));
            matches.push(matching.map(|(key, _)| key.clone()).collect());
        }
        Ok(Recognised { known, matches })
    }
}

impl Recognised {
    pub fn is_given(&self, key: &str) -> bool {
        self.matches.iter().flatten().any(|given| given == key)
    }

    pub fn given_keys(&self) -> Vec<String> {
        self.matches.concat()
    }

    fn files_of(&self, input: usize) -> impl Iterator<Item = (&String, &FedFile)> {
        self.matches.get(input).into_iter().flatten().filter_map(|key| self.known.0.get_key_value(key))
    }

    /// The dates that the input was replayed with; all dates if it never was.
    pub fn dates_of(&self, input: usize) -> Vec<DateRange> {
        let dates = Vec::from_iter(self.files_of(input).flat_map(|(_, file)| file.dates.iter().copied()));
        if dates.is_empty() { vec![DateRange::default()] } else { dates }
    }

    /// What Kafka, and the files that are not on the command line, have covered.
    pub fn covered(&self, checkpoints: &Checkpoints) -> Result<Covered> {
        let others = self.known.0.iter().filter(|(key, _)| !self.is_given(key));
        let mut spans = Vec::from_iter(others.filter_map(|(key, file)| Some((key.clone(), file.span?))));
        let mut of_partitions = Vec::new();
        for (_, text) in checkpoints.iter().filter(|(field, _)| Partition::parse(field).is_some()) {
            of_partitions.extend(Checkpoint::decode(Some(text))?.span);
        }
        spans.extend(TimeSpan::around(of_partitions).map(|span| (KAFKA.into(), span)));
        Ok(Covered::new(spans))
    }
}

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
    key: String,
    pub file: FedFile,
    /// The file has brought an event that the store has taken, now or before.
    has_events: bool,
    /// It has brought one that the store had not counted before.
    has_new_events: bool,
    is_known: bool,
    asks_to_add: bool,
}

impl Feeding {
    /// `index` is the input's place on the command line.
    pub fn new(recognised: &Recognised, index: usize, input: &Input, request: &Request, now: Moment) -> Self {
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
        recognised.files_of(index).flat_map(|(_, known)| &known.dates).for_each(|dates| add_dates(&mut file, *dates));
        let key = longest.map_or_else(unique_token, |(key, _)| key.clone());
        let asks_to_add = file.is_added;
        Self { key, file, has_events: false, has_new_events: false, is_known: longest.is_some(), asks_to_add }
    }

    pub fn is_known(&self) -> bool {
        self.is_known
    }

    pub fn add_dates(&mut self, dates: DateRange) {
        add_dates(&mut self.file, dates);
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
    pub fn step(&mut self, read: Prefix, shelves: &dyn Shelves, runtime: &Handle) -> Result<Option<Move>> {
        if !self.has_events {
            return Ok(None);
        }
        if read.records >= self.file.content.records {
            self.file.content = read;
        }
        // A store that has counted these lines and does not list them got them from a release that tested no overlap.
        self.file.is_added = self.asks_to_add || (!self.is_known && !self.has_new_events);
        let stored = runtime.block_on(shelves.get(Shelf::Files, &self.key))?;
        let text = self.file.text();
        Ok((stored != text).then(|| Shelf::Files.change(&self.key, &stored, &text)))
    }
}

fn add_dates(file: &mut FedFile, dates: DateRange) {
    if dates.is_everything() {
        file.dates.clear();
    }
    if !file.dates.iter().any(|known| known.is_everything() || *known == dates) {
        file.dates.push(dates);
    }
}

/// A file's new records without ids that lie within what other sources have covered.
#[derive(Default)]
pub struct Collisions {
    pub records: u64,
    /// The input's name, and the first such record's line.
    pub first: Option<(String, u64)>,
    /// The files' names on the shelf, or [`KAFKA`].
    pub sources: BTreeSet<String>,
    /// The time of the latest record whose sources were looked up.
    last_time: Option<Moment>,
}

impl Collisions {
    pub fn add(&mut self, time: Moment, covered: &Covered, place: impl FnOnce() -> (String, u64)) {
        self.records += 1;
        self.first.get_or_insert_with(place);
        if self.last_time.replace(time) != Some(time) {
            for source in covered.names_at(time) {
                if !self.sources.contains(source) {
                    self.sources.insert(source.clone());
                }
            }
        }
    }
}
