//! What a store remembers of the files that it was fed: enough to recognise each file, to tell when another source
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

/// A field among a period store's checkpoints, which changes whenever the list of fed files changes.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Stamp {
    /// Only ever rises, so a store that has gone back in time has a lower number.
    pub number: i64,
    /// `false` only if the store certainly holds nothing from a file.
    pub has_files: bool,
}

impl Stamp {
    pub const FIELD: &str = "fed-files";
    /// The stamp of a store that may hold figures from files which it does not list.
    pub const UNKNOWN_FILES: Self = Self { number: 0, has_files: true };

    pub fn of(stored: &Checkpoints) -> Self {
        let Some(text) = stored.get(Self::FIELD) else {
            return Self::default();
        };
        serde_json::from_str(text).unwrap_or(Self::UNKNOWN_FILES)
    }

    pub fn text(self) -> String {
        serde_json::to_string(&self).unwrap_or_default()
    }

    pub fn later(self, has_files: bool) -> Self {
        Self { number: Moment::now().0.max(self.number.saturating_add(1)), has_files }
    }

    /// The update that replaces the stored stamp with this stamp.
    pub fn replacing(self, stored: &Checkpoints) -> CompareAndSet {
        let stored_text = stored.get(Self::FIELD).cloned().unwrap_or_default();
        CompareAndSet::new(Self::FIELD, stored_text, self.text())
    }

    /// The update that gives the store a later stamp.
    pub fn renew(stored: &Checkpoints, has_files: bool) -> CompareAndSet {
        Self::of(stored).later(has_files).replacing(stored)
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FedFile {
    /// The file's name, as it was last given on a command line.
    pub name: String,
    /// The absolute path. `None` for a pipe.
    pub path: Option<String>,
    /// The options that the file was read with, such as `--mapping nginx`.
    pub options: Vec<String>,
    /// Identifies the part of the file that was read.
    pub content: Prefix,
    /// The dates that each replay of the file asked for.
    pub dates: Vec<DateRange>,
    /// The time span of the events that count in a period.
    pub span: Option<TimeSpan>,
    /// The file was replayed with `--add`, which says that its records differ from all other records.
    pub is_added: bool,
    /// The file was replayed with `--complete`.
    pub is_complete: bool,
    pub first_fed_at: Moment,
}

impl FedFile {
    fn parse(text: &str) -> StoreResult<Self> {
        serde_json::from_str(text).map_err(|_| StoreError::Transient("the list of replayed files is damaged".into()))
    }

    /// `None` for the empty text of an entry that the shelf lacks.
    pub fn parse_entry(text: &str) -> StoreResult<Option<Self>> {
        if text.is_empty() { Ok(None) } else { Self::parse(text).map(Some) }
    }

    pub fn text(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    /// `false` if the file's events all lie before `horizon`.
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

    /// Keeps what another replay of the same file has stored. The name and the content come from the longer copy.
    pub fn merged_with(&self, stored: &Self) -> Self {
        let longer = if stored.content.records > self.content.records { stored } else { self };
        let mut merged = Self {
            dates: stored.dates.clone(),
            span: TimeSpan::around([self.span, stored.span].into_iter().flatten()),
            is_complete: self.is_complete || stored.is_complete,
            first_fed_at: self.first_fed_at.min(stored.first_fed_at),
            ..longer.clone()
        };
        for dates in &self.dates {
            merged.add_dates(*dates);
        }
        merged
    }

    /// The options that replay the file for these dates.
    fn replay_options(&self, dates: DateRange) -> Vec<String> {
        let mut options = self.options.clone();
        options.extend(dates.options());
        if self.is_added {
            options.push("--add".into());
        }
        if self.is_complete {
            options.push("--complete".into());
        }
        options
    }
}

/// Each file under the name of its entry on the shelf.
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

    /// Drops the files whose events all lie before `horizon`.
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
        let names: Vec<&str> = names.into_iter().collect();
        names.join(", ")
    }

    fn oldest_first(&self) -> Vec<&FedFile> {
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

    /// The commands that replay these files once more. Files with the same options share a command, since the files
    /// may overlap.
    pub fn replay_commands(&self) -> Vec<String> {
        let by_path = self.by_path();
        let mut files_by_options: IndexMap<Vec<String>, IndexSet<String>> = IndexMap::new();
        for file in self.oldest_first() {
            for dates in &file.dates {
                files_by_options.entry(file.replay_options(*dates)).or_default().insert(by_path.argument_for(file));
            }
        }

        let mut commands = Vec::new();
        for (options, files) in files_by_options {
            let mut words = vec!["tallyd".to_owned(), "replay".to_owned()];
            words.extend(files);
            words.extend(options);
            commands.push(shell_line(&words));
        }
        commands
    }

    /// The command that rebuilds a projection with these files. A rebuild reads all its files with the same options,
    /// so further commands follow for the files that were read with other options than the oldest file.
    pub fn rebuild_command(&self, projection: &str, options: &[&str]) -> String {
        let read_options = self.oldest_first().first().map(|file| file.options.clone()).unwrap_or_default();
        let in_rebuild = self.only(|_, file| file.options == read_options);
        let after_rebuild = self.only(|_, file| file.options != read_options);

        let by_path = self.by_path();
        let file_arguments: IndexSet<String> =
            in_rebuild.oldest_first().into_iter().map(|file| by_path.argument_for(file)).collect();

        let mut words = Vec::from(["tallyd", "replay", "--rebuild", "--only", projection].map(String::from));
        words.extend(file_arguments);
        words.extend(read_options);
        words.extend(options.iter().map(|option| option.to_string()));
        if !after_rebuild.0.is_empty() && !options.contains(&"--yes") {
            words.push("--yes".into());
        }
        after_rebuild.replayed_after(shell_line(&words))
    }

    /// The commands that rebuild a projection with these files, but replay the files in `cut` only for `dates`.
    pub fn cutting_command(&self, projection: &str, cut: &Self, dates: DateRange, options: &[&str]) -> String {
        let uncut = self.only(|key, _| !cut.0.contains_key(key));
        let mut cut = cut.clone();
        for file in cut.0.values_mut() {
            file.dates = file.dates.iter().filter_map(|replayed| replayed.shared_with(dates)).collect();
        }

        let rebuild = uncut.rebuild_command(projection, &[options, &["--yes"]].concat());
        cut.replayed_after(rebuild)
    }

    /// One line for a shell: `first_command`, and then the commands that replay these files.
    fn replayed_after(&self, first_command: String) -> String {
        let mut commands = vec![first_command];
        commands.extend(self.replay_commands());
        commands.join("; ")
    }
}

struct FilesByPath<'a>(HashMap<&'a str, Vec<&'a FedFile>>);

impl FilesByPath<'_> {
    /// The argument that names a file in a command. If the file's records cannot be found again, the argument is a
    /// placeholder for the user to replace. The command then fails, and does not drop the file's figures.
    fn argument_for(&self, file: &FedFile) -> String {
        let day = DateTime::<Utc>::from(file.first_fed_at).date_naive();
        let Some(path) = &file.path else {
            return format!("THE FILE THAT WAS PIPED IN ON {day}");
        };

        let mut files_at_path = self.0.get(path.as_str()).into_iter().flatten();
        let is_overwritten = files_at_path
            .any(|other| other.first_fed_at > file.first_fed_at && !other.content.starts_like(&file.content));
        if is_overwritten {
            return format!("THE FILE THAT WAS {path} ON {day}");
        }
        path.clone()
    }
}
