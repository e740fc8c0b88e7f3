//! The options with which `send` and `replay` read files.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use encoding_rs::Encoding;

use crate::app::App;
use crate::config::UsageError;
use crate::decode::{Decoder, Kind};
use crate::sources::files::{Input, Rejects};

#[derive(clap::Args)]
pub struct FileOptions {
    /// JSON Lines, a JSON array, CSV or TSV, gzipped or not; - is standard input
    #[arg(value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// Read the records through [mappings.NAME] of the settings
    #[arg(long, value_name = "NAME")]
    pub mapping: Option<String>,
    /// Give every record this event type, such as reservation.created
    #[arg(long = "type", value_name = "TYPE", value_parser = Kind::named)]
    pub one_type: Option<Kind>,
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

impl FileOptions {
    pub fn decoder(&self, app: &App) -> Result<Decoder, UsageError> {
        let mappings = &app.config.mappings;
        let mut settings = match &self.mapping {
            None => Default::default(),
            Some(name) => mappings.get(name).cloned().ok_or_else(|| {
                let known: Vec<&String> = mappings.keys().collect();
                UsageError(format!("--mapping: the settings have no [mappings.{name}]; they have {known:?}"))
            })?,
        };
        if let Some(kind) = self.one_type {
            (settings.one_type, settings.type_from) = (Some(kind.name().into()), None);
        }
        Decoder::new(&app.config, Some(&settings)).map_err(UsageError)
    }

    /// All are looked for before any is read.
    pub fn inputs(&self) -> Result<Vec<Input>> {
        // Invalid bytes are to be refused, which a decoder would replace.
        let encoding = self.encoding.filter(|encoding| *encoding != encoding_rs::UTF_8);
        self.files.iter().map(|path| Input::new(path, encoding)).collect()
    }

    pub fn rejects(&self) -> Result<Rejects, UsageError> {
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
