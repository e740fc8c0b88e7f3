//! Standard output: tables for people, one JSON value for programs.

use std::io::Write;

use anyhow::Result;
use serde::Serialize;

use crate::pipeline::Conflicts;
use crate::terminal::{printable, printable_json};

#[derive(Clone, Copy, clap::Args)]
pub struct Format {
    /// Print one JSON value
    #[arg(long)]
    pub json: bool,
}

impl Format {
    pub fn print<T: Serialize>(self, value: &T, for_people: impl FnOnce(&T) -> String) -> Result<()> {
        let text = if self.json { printable_json(&serde_json::to_string_pretty(value)?) } else { for_people(value) };
        writeln!(std::io::stdout(), "{}", text.trim_end())?;
        Ok(())
    }
}

pub fn table<'a>(header: impl AsRef<[&'a str]>, rows: impl IntoIterator<Item = impl AsRef<[String]>>) -> String {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(header.as_ref());
    for row in rows {
        table.add_row(row.as_ref().iter().map(|cell| printable(cell)));
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

/// Shows an unknown value as a dash, so that it does not look like zero.
pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

/// The latest conflicts, indented to stand below the line that gives their count.
pub fn conflict_lines(conflicts: &Conflicts) -> impl Iterator<Item = String> {
    conflicts.latest.iter().map(|conflict| format!("  {}", conflict.message))
}
