//! Names a file's bad records on standard error, and saves them, as they were, for mending.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use indicatif::ProgressBar;

use super::{Input, Record};

const MAX_NAMED: u64 = 1000;

pub struct Rejects {
    path: Option<PathBuf>,
    /// One file for each shape of input, known by its header: `PATH`, `PATH.2` and so on.
    files: Vec<(Vec<u8>, File)>,
    /// The first row of the latest group of which a row was saved.
    saved_first_row: Vec<u8>,
    pub count: u64,
}

impl Rejects {
    /// Empties the file at once, so that an earlier run's lines never pass for this one's.
    pub fn new(path: Option<PathBuf>) -> std::io::Result<Self> {
        path.as_ref().map(File::create).transpose()?;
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
        let at = self.files.iter().position(|(known, _)| known == header).unwrap_or(self.files.len());
        let path = if at == 0 { path.clone() } else { path.with_added_extension((at + 1).to_string()) };
        let mut save = || {
            if at == self.files.len() {
                let mut file = File::create(&path)?;
                // Says that this is UTF-8, to a spreadsheet and in spite of --encoding.
                if !header.is_empty() || input.encoding().is_some() {
                    file.write_all("\u{feff}".as_bytes())?;
                }
                if !header.is_empty() {
                    file.write_all(&[header, b"\n"].concat())?;
                }
                self.files.push((header.into(), file));
            }
            // Without its group's first row, a later row would lack the values that it takes from there.
            let first_row = record.first_of_group();
            if let Some(first_row) = first_row.filter(|first_row| *first_row != self.saved_first_row) {
                self.files[at].1.write_all(&[first_row, b"\n"].concat())?;
            }
            first_row.unwrap_or(record.raw).clone_into(&mut self.saved_first_row);
            self.files[at].1.write_all(&[record.raw, b"\n"].concat())
        };
        // As text, since a broken pipe would pass for that of standard output, which is no failure.
        save().map_err(|error| anyhow!("cannot write {}: {error}", path.display()))
    }
}
