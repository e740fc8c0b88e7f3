//! The options with which `send` and `replay` read files.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use std::sync::Arc;

use anyhow::Result;
use encoding_rs::Encoding;

use crate::app::App;
use crate::config::{MappingSettings, UsageError};
use crate::drivers::replay::Files;
use crate::pipeline::Pipeline;
use crate::sources::files::{Input, Rejects};

#[derive(clap::Args)]
pub struct FileOptions {
    /// JSON Lines, a JSON array, CSV, TSV, Avro or a log, gzipped or not; - is standard input
    #[arg(value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// Read the records through [mappings.NAME] of the settings
    #[arg(long, value_name = "NAME")]
    pub mapping: Option<String>,
    /// Give every record this event type, such as reservation.created
    #[arg(long = "type", value_name = "TYPE", conflicts_with = "ranking")]
    pub one_type: Option<String>,
    /// The records are for this declared ranking, and are none of tallyd's own events; repeatable
    #[arg(long, value_name = "NAME")]
    ranking: Vec<String>,
    /// Of files without a byte-order mark, such as cp949 or windows-1252 [default: utf-8]
    #[arg(long, value_name = "NAME", value_parser = encoding)]
    encoding: Option<&'static Encoding>,
    /// Save the bad lines there, for mending
    #[arg(long, value_name = "FILE")]
    rejects: Option<PathBuf>,
}

fn encoding(name: &str) -> Result<&'static Encoding, &'static str> {
    // The web's standard knows Windows's code pages by other names.
    let label = match name.to_lowercase().as_str() {
        "cp949" | "ms949" => "euc-kr",
        "cp932" => "shift_jis",
        "cp936" => "gbk",
        "cp950" => "big5",
        "latin-1" => "latin1",
        _ => name,
    };
    Encoding::for_label_no_replacement(label.as_bytes())
        .ok_or("is no encoding that tallyd knows, such as cp949 or utf-16le")
}

pub fn no_readers() -> UsageError {
    UsageError("features is empty, so nothing reads tallyd's own events; name a ranking with --ranking".into())
}

impl FileOptions {
    /// Those that `--ranking` names.
    pub fn rankings(&self, app: &App) -> Result<Vec<Arc<Pipeline>>, UsageError> {
        let declared =
            || app.pipelines.iter().filter_map(|pipeline| Some((pipeline.declared_name.as_deref()?, pipeline)));
        if let Some(unknown) = self.ranking.iter().find(|name| declared().all(|(known, _)| known != *name)) {
            let known = Vec::from_iter(declared().map(|(name, _)| name));
            return Err(UsageError(format!(
                "--ranking: the settings have no [rankings.{unknown}]; they have {known:?}"
            )));
        }
        Ok(declared()
            .filter(|(name, _)| self.ranking.iter().any(|named| named == name))
            .map(|(_, pipeline)| pipeline.clone())
            .collect())
    }

    /// Without `--mapping`, rankings read a file as they read their topics.
    fn mapping(&self, app: &App, rankings: &[Arc<Pipeline>]) -> Result<MappingSettings, UsageError> {
        let mappings = &app.config.mappings;
        let mut of_topics =
            rankings.iter().map(|ranking| ranking.topics.iter().find(|topic| mappings.contains_key(*topic)));
        let first = of_topics.next().flatten();
        if self.mapping.is_none() && of_topics.any(|other| other != first) {
            return Err(UsageError("these rankings' topics have different mappings; choose one with --mapping".into()));
        }
        let mut settings = match self.mapping.as_ref().or(first) {
            None => MappingSettings::default(),
            Some(name) => mappings.get(name).cloned().ok_or_else(|| {
                let known: Vec<&String> = mappings.keys().collect();
                UsageError(format!("--mapping: the settings have no [mappings.{name}]; they have {known:?}"))
            })?,
        };
        if self.one_type.is_some() {
            settings.one_type = self.one_type.clone();
            settings.type_from = None;
        }
        app.decoder(&settings, &[]).map_err(|cause| UsageError(format!("--{cause}")))?;
        Ok(settings)
    }

    /// All files are looked for before any is read. Without `--ranking` they are for `default_rankings`, or if
    /// there are none they hold tallyd's own events.
    pub fn open(&self, app: &App, default_rankings: &[Arc<Pipeline>]) -> Result<Files> {
        let rankings = if self.ranking.is_empty() { default_rankings.to_vec() } else { self.rankings(app)? };
        let mapping = self.mapping(app, &rankings)?;
        let readers = if rankings.is_empty() { app.built_in_pipelines() } else { rankings };
        // Invalid bytes are to be refused, which a decoder would replace.
        let encoding = self.encoding.filter(|encoding| *encoding != encoding_rs::UTF_8);
        let inputs = self.files.iter().map(|path| Input::new(path, encoding)).collect::<Result<_>>()?;
        Ok(Files {
            inputs,
            mapping,
            options: self.reading_options(),
            readers,
            rejects: self.rejects()?,
            surveys: Default::default(),
        })
    }

    /// Those that decide how a file is read, as words of a command line.
    fn reading_options(&self) -> Vec<String> {
        let encoding = self.encoding.map(|encoding| encoding.name().to_lowercase());
        let options =
            [("--mapping", self.mapping.clone()), ("--type", self.one_type.clone()), ("--encoding", encoding)];
        options.into_iter().filter_map(|(name, value)| Some([name.into(), value?])).flatten().collect()
    }

    /// The same, for a command that may read a file twice.
    pub fn rereadable(&self, app: &App, default_rankings: &[Arc<Pipeline>]) -> Result<Files> {
        let files = self.open(app, default_rankings)?;
        if files.readers.is_empty() && !files.inputs.is_empty() {
            return Err(no_readers().into());
        }
        Ok(Files { inputs: files.inputs.into_iter().map(Input::rereadable).collect::<Result<_>>()?, ..files })
    }

    fn rejects(&self) -> Result<Rejects, UsageError> {
        let identity = |path: &PathBuf| {
            let file = std::fs::metadata(if path.as_os_str() == "-" { Path::new("/dev/stdin") } else { path }).ok()?;
            file.is_file().then(|| (file.dev(), file.ino()))
        };
        let target = self.rejects.as_ref().and_then(identity);
        if target.is_some() && self.files.iter().any(|file| identity(file) == target) {
            return Err(UsageError("--rejects: names a file that is being read, which it would overwrite".into()));
        }
        Rejects::new(self.rejects.clone()).map_err(|error| UsageError(format!("--rejects: cannot write it: {error}")))
    }
}
