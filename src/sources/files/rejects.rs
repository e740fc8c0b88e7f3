//! Names a file's bad records on standard error, and saves them, as they were, for mending.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use indicatif::ProgressBar;

use super::{Input, Record, UTF8_BOM};

/// The most records that are named on standard error.
const MAX_NAMED: u64 = 1000;

struct RejectsFile {
    header: Vec<u8>,
    file: File,
}

pub struct Rejects {
    path: Option<PathBuf>,
    /// One file for each shape of input, known by its header: `PATH`, `PATH.2` and so on.
    files: Vec<RejectsFile>,
    /// The first row of the latest group of which a row was saved.
    saved_first_row: Vec<u8>,
    pub count: u64,
}

impl Rejects {
    /// Empties the file at once, so that an earlier run's lines never pass for this run's lines.
    pub fn new(path: Option<PathBuf>) -> std::io::Result<Self> {
        if let Some(path) = &path {
            File::create(path)?;
        }
        Ok(Self { path, files: Vec::new(), saved_first_row: Vec::new(), count: 0 })
    }

    pub fn add(
        &mut self,
        input: &Input,
        header: &[u8],
        record: &Record<'_>,
        why: &str,
        progress: &ProgressBar,
    ) -> Result<()> {
        self.count += 1;
        if self.count <= MAX_NAMED {
            progress.suspend(|| writeln!(std::io::stderr(), "{}, line {}: {why}", input.name, record.line)).ok();
        } else if self.count == MAX_NAMED + 1 {
            progress
                .suspend(|| writeln!(std::io::stderr(), "Further bad lines are only counted, and saved by --rejects."))
                .ok();
        }

        let Some(path) = &self.path else { return Ok(()) };
        let index = self.files.iter().position(|file| file.header == header).unwrap_or(self.files.len());
        let path = if index == 0 { path.clone() } else { path.with_added_extension((index + 1).to_string()) };

        // The error is turned into text. A broken pipe would otherwise pass for a closed standard output, which is no
        // failure.
        let cannot_write = |error: std::io::Error| anyhow!("cannot write {}: {error}", path.display());
        if index == self.files.len() {
            self.files.push(RejectsFile::create(&path, header, input).map_err(cannot_write)?);
        }
        self.save(index, record).map_err(cannot_write)
    }

    fn save(&mut self, file_index: usize, record: &Record<'_>) -> std::io::Result<()> {
        let file = &mut self.files[file_index];

        // Without its group's first row, a later row would lack the values that it takes from the first row.
        let first_row = record.first_of_group();
        if let Some(first_row) = first_row
            && first_row != self.saved_first_row.as_slice()
        {
            file.write_line(first_row)?;
        }
        first_row.unwrap_or(record.raw).clone_into(&mut self.saved_first_row);

        file.write_line(record.raw)
    }
}

impl RejectsFile {
    fn create(path: &Path, header: &[u8], input: &Input) -> std::io::Result<Self> {
        let mut created = Self { header: header.into(), file: File::create(path)? };
        // The byte-order mark tells a spreadsheet that the file is UTF-8. The mark also overrules --encoding.
        if !header.is_empty() || input.encoding().is_some() {
            created.file.write_all(UTF8_BOM)?;
        }
        if !header.is_empty() {
            created.write_line(header)?;
        }
        Ok(created)
    }

    fn write_line(&mut self, line: &[u8]) -> std::io::Result<()> {
        self.file.write_all(&[line, b"\n"].concat())
    }
}
