//! Finds out which of the files that a store lists are on the command line.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use tokio::runtime::Handle;

use crate::calendar::DateRange;
use crate::decode::Decoder;
use crate::pipeline::covered::Covered;
use crate::pipeline::fed_files::{FedFile, FedFiles};
use crate::pipeline::{Pipeline, Shelves};
use crate::sources::files::{Input, PrefixIndex, Survey};
use crate::stores::checkpoint::Shelf;
use crate::util::lock;

/// The files of a command line, and what is known of how they start.
pub struct Inputs<'a> {
    pub inputs: &'a [Input],
    pub decoder: Arc<Decoder>,
    pub surveys: &'a Mutex<Vec<Survey>>,
}

impl Inputs<'_> {
    pub fn recognise(&self, pipeline: &Pipeline, runtime: &Handle) -> Result<Recognised> {
        let mut recognised = Recognised::default();
        recognised.update(runtime.block_on(pipeline.fed_files())?, self);
        Ok(recognised)
    }

    /// The keys of those files in `prefixes` that one input starts with.
    fn matches<'k>(&self, input_index: usize, prefixes: &PrefixIndex<'k>) -> Vec<&'k str> {
        let mut surveys = lock(self.surveys);
        surveys.resize_with(self.inputs.len(), Survey::default);
        surveys[input_index].matches(prefixes, &self.inputs[input_index], &self.decoder)
    }
}

/// A store's files, and which of them are on the command line. A key is a file's name on the shelf.
#[derive(Clone, Default)]
pub struct Recognised {
    pub known: FedFiles,
    /// For each input, the keys of the known files that it starts with.
    matches: Vec<Vec<String>>,
    /// The keys of all matches, and of the files that this replay adds to the store's list.
    given: HashSet<String>,
}

impl Recognised {
    /// Takes the store's current list. Only its new files are compared with the inputs: the entry of a file that is
    /// being replayed grows with each commit, and each comparison would read the input from its start.
    pub fn update(&mut self, listed: FedFiles, inputs: &Inputs<'_>) {
        let mut new_prefixes = PrefixIndex::default();
        for (key, file) in &listed.0 {
            if !self.known.0.contains_key(key) && !self.is_given(key) {
                new_prefixes.insert(key, file.content);
            }
        }

        if !new_prefixes.is_empty() {
            self.matches.resize_with(inputs.inputs.len(), Vec::new);
            for input_index in 0..inputs.inputs.len() {
                for key in inputs.matches(input_index, &new_prefixes) {
                    self.matches[input_index].push(key.into());
                    self.add_given(key);
                }
            }
        }
        self.known = listed;
    }

    /// Compares one input with its matches again, since a replay may have extended those files with records that the
    /// input lacks. Returns whether all of the files still match.
    pub fn confirm(
        &mut self,
        input_index: usize,
        inputs: &Inputs<'_>,
        shelves: &dyn Shelves,
        runtime: &Handle,
    ) -> Result<bool> {
        let mut do_all_match = true;
        for key in self.matches.get(input_index).cloned().unwrap_or_default() {
            let text = runtime.block_on(shelves.get(Shelf::Files, &key))?;
            let Some(file) = FedFile::parse_entry(&text)? else { continue };

            let mut prefixes = PrefixIndex::default();
            prefixes.insert(&key, file.content);
            if inputs.matches(input_index, &prefixes).is_empty() {
                do_all_match = false;
                self.remove_match(input_index, &key);
            }
            self.known.0.insert(key, file);
        }
        Ok(do_all_match)
    }

    /// The file stays given if another input starts with it.
    fn remove_match(&mut self, input_index: usize, key: &str) {
        self.matches[input_index].retain(|matched| matched != key);
        if !self.matches.iter().flatten().any(|matched| matched == key) {
            self.given.remove(key);
        }
    }

    pub fn add_given(&mut self, key: &str) {
        self.given.insert(key.into());
    }

    pub fn is_given(&self, key: &str) -> bool {
        self.given.contains(key)
    }

    pub fn matched_keys(&self) -> Vec<String> {
        self.matches.concat()
    }

    /// The known files that one input starts with, each with its key.
    pub fn files_of(&self, input_index: usize) -> impl Iterator<Item = (&String, &FedFile)> {
        self.matches.get(input_index).into_iter().flatten().filter_map(|key| self.known.0.get_key_value(key))
    }

    /// The dates that the input was replayed with; all dates if it never was.
    pub fn dates_of(&self, input_index: usize) -> Vec<DateRange> {
        let dates: Vec<DateRange> =
            self.files_of(input_index).flat_map(|(_, file)| file.dates.iter().copied()).collect();
        if dates.is_empty() { vec![DateRange::default()] } else { dates }
    }

    /// What the files that are not on the command line have covered.
    pub fn covered_by_others(&self) -> Covered {
        let mut spans = Vec::new();
        for (key, file) in &self.known.0 {
            if !self.is_given(key)
                && let Some(span) = file.span
            {
                spans.push((key.clone(), span));
            }
        }
        Covered::new(spans)
    }
}
