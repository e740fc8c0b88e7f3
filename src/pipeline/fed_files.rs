//! What a store remembers of the files that it was fed: enough to know each file again, to tell when another source
//! covers the same time, and to say how to rebuild.

use std::collections::{BTreeMap, HashMap};

use chrono::{DateTime, Utc};
use indexmap::{IndexMap, IndexSet};
use serde::{Deserialize, Serialize};

use super::Shelves;
use crate::calendar::{DateRange, Moment, TimeSpan};
use crate::sources::files::Prefix;
use crate::stores::checkpoint::{Checkpoints, CompareAndSet, Shelf};
use crate::stores::{StoreError, StoreResult};
use crate::terminal::shell_line;

/// A field among a period store's checkpoints, which changes whenever the files do.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Stamp {
    /// It only rises, so a store that has gone back in time has a lower one.
    pub number: i64,
    /// `false` only if the store certainly holds nothing from a file.
    pub has_files: bool,
}

impl Stamp {
    pub const FIELD: &str = "fed-files";
    /// For a store that may hold files which it does not list.
    pub const UNKNOWN_FILES: Self = Self { number: 0, has_files: true };

    pub fn of(stored: &Checkpoints) -> Self {
        let parse = |text: &String| serde_json::from_str(text).unwrap_or(Self::UNKNOWN_FILES);
        stored.get(Self::FIELD).map(parse).unwrap_or_default()
    }

    pub fn text(self) -> String {
        serde_json::to_string(&self).unwrap_or_default()
    }

    pub fn later(self, has_files: bool) -> Self {
        Self { number: Moment::now().0.max(self.number.saturating_add(1)), has_files }
    }

    pub fn replacing(self, stored: &Checkpoints) -> CompareAndSet {
        CompareAndSet::new(Self::FIELD, stored.get(Self::FIELD).cloned().unwrap_or_default(), self.text())
    }

    /// The move that gives the store a later stamp.
    pub fn renew(stored: &Checkpoints, has_files: bool) -> CompareAndSet {
        Self::of(stored).later(has_files).replacing(stored)
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FedFile {
    /// As it was last given on a command line.
    pub name: String,
    /// Absolute; `None` for a pipe.
    pub path: Option<String>,
    /// Those that it was read with, such as `--mapping nginx`.
    pub options: Vec<String>,
    /// As far as it was read.
    pub content: Prefix,
    /// What each replay of it asked for.
    pub dates: Vec<DateRange>,
    /// Of the events that count in a period.
    pub span: Option<TimeSpan>,
    /// Its records were said to differ from all others, by `--add`.
    pub is_added: bool,
    /// It was replayed with `--complete`.
    pub is_complete: bool,
    pub first_fed_at: Moment,
}

impl FedFile {
    pub fn parse(text: &str) -> StoreResult<Self> {
        serde_json::from_str(text).map_err(|_| StoreError::Transient("the list of replayed files is damaged".into()))
    }

    /// `None` for the empty text of an entry that the shelf lacks.
    pub fn parse_entry(text: &str) -> StoreResult<Option<Self>> {
        if text.is_empty() { Ok(None) } else { Self::parse(text).map(Some) }
    }

    pub fn text(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    /// `false` if its events all lie before `horizon`.
    pub fn reaches(&self, horizon: Moment) -> bool {
        self.span.map_or(self.first_fed_at, |span| span.last) >= horizon
    }

    pub fn add_dates(&mut self, dates: DateRange) {
        if dates.is_everything() {
            self.dates.clear();
        }
        if !self.dates.iter().any(|known| known.is_everything() || *known == dates) {
            self.dates.push(dates);
        }
    }

    /// Keeps what another replay of the same file has stored. The longer copy gives its name and its content.
    pub fn merged_with(&self, stored: &Self) -> Self {
        let longer = if stored.content.records > self.content.records { stored } else { self };
        let mut merged = Self {
            dates: stored.dates.clone(),
            span: TimeSpan::around(self.span.into_iter().chain(stored.span)),
            is_complete: self.is_complete || stored.is_complete,
            first_fed_at: self.first_fed_at.min(stored.first_fed_at),
            ..longer.clone()
        };
        self.dates.iter().for_each(|dates| merged.add_dates(*dates));
        merged
    }
}

/// By their names on the shelf.
#[derive(Clone, Default)]
pub struct FedFiles(pub BTreeMap<String, FedFile>);

impl FedFiles {
    pub async fn read(shelves: &dyn Shelves) -> StoreResult<Self> {
        let mut files = BTreeMap::new();
        for (key, text) in shelves.all(Shelf::Files).await? {
            files.insert(key, FedFile::parse(&text)?);
        }
        Ok(Self(files))
    }

    pub fn since(mut self, horizon: Moment) -> Self {
        self.0.retain(|_, file| file.reaches(horizon));
        self
    }

    pub fn only(&self, is_wanted: impl Fn(&str, &FedFile) -> bool) -> Self {
        let mut files = self.clone();
        files.0.retain(|key, file| is_wanted(key, file));
        files
    }

    pub fn names(&self) -> String {
        let names: IndexSet<&str> = self.0.values().map(|file| file.name.as_str()).collect();
        Vec::from_iter(names).join(", ")
    }

    /// Oldest first.
    fn in_order(&self) -> Vec<&FedFile> {
        let mut files: Vec<&FedFile> = self.0.values().collect();
        files.sort_by_key(|file| file.first_fed_at);
        files
    }

    fn by_path(&self) -> FilesByPath<'_> {
        let mut by_path: HashMap<&str, Vec<&FedFile>> = HashMap::new();
        for file in self.0.values() {
            if let Some(path) = &file.path {
                by_path.entry(path).or_default().push(file);
            }
        }
        FilesByPath(by_path)
    }

    /// The commands that replay these files once more. Those with the same options share one, since they may overlap.
    pub fn replay_commands(&self) -> Vec<String> {
        let mut files_by_options: IndexMap<Vec<String>, IndexSet<String>> = IndexMap::new();
        let by_path = self.by_path();
        for file in self.in_order() {
            for dates in &file.dates {
                let mut options = [file.options.clone(), dates.options()].concat();
                options.extend(file.is_added.then(|| "--add".into()));
                options.extend(file.is_complete.then(|| "--complete".into()));
                files_by_options.entry(options).or_default().insert(by_path.word_for(file));
            }
        }
        let command = |(options, files): (Vec<String>, IndexSet<String>)| {
            shell_line(&Vec::from_iter(["tallyd".into(), "replay".into()].into_iter().chain(files).chain(options)))
        };
        files_by_options.into_iter().map(command).collect()
    }

    /// The command that rebuilds a projection with these files. One rebuild reads all its files alike, so further
    /// commands follow for the files that were read with other options.
    pub fn rebuild_command(&self, projection: &str, options: &[&str]) -> String {
        let reading = self.in_order().first().map(|file| file.options.clone()).unwrap_or_default();
        let together = self.only(|_, file| file.options == reading);
        let apart = self.only(|_, file| file.options != reading);

        let by_path = self.by_path();
        let mut words = Vec::from(["tallyd", "replay", "--rebuild", "--only", projection].map(String::from));
        words.extend(IndexSet::<String>::from_iter(together.in_order().into_iter().map(|file| by_path.word_for(file))));
        words.extend(reading);
        words.extend(options.iter().map(|option| option.to_string()));
        if !apart.0.is_empty() && !options.contains(&"--yes") {
            words.push("--yes".into());
        }
        [vec![shell_line(&words)], apart.replay_commands()].concat().join("; ")
    }

    /// The commands that rebuild a projection with these files, but take the `cut` ones only for some dates.
    pub fn cutting_command(&self, projection: &str, cut: &Self, dates: DateRange, options: &[&str]) -> String {
        let whole = self.only(|key, _| !cut.0.contains_key(key));
        let mut cut = cut.clone();
        for file in cut.0.values_mut() {
            file.dates = file.dates.iter().filter_map(|own| own.shared_with(dates)).collect();
        }
        let rebuild = whole.rebuild_command(projection, &[options, &["--yes"]].concat());
        [vec![rebuild], cut.replay_commands()].concat().join("; ")
    }
}

struct FilesByPath<'a>(HashMap<&'a str, Vec<&'a FedFile>>);

impl FilesByPath<'_> {
    /// What names a file in a command. Where its records cannot be found again, these are words for the user to
    /// replace, so that the command fails and does not drop the file's figures.
    fn word_for(&self, file: &FedFile) -> String {
        let day = DateTime::<Utc>::from(file.first_fed_at).date_naive();
        let Some(path) = &file.path else { return format!("THE FILE THAT WAS PIPED IN ON {day}") };
        let mut at_same_path = self.0.get(path.as_str()).into_iter().flatten();
        if at_same_path.any(|other| other.first_fed_at > file.first_fed_at && !other.content.starts_like(&file.content))
        {
            return format!("THE FILE THAT WAS {path} ON {day}");
        }
        path.clone()
    }
}
