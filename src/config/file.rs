//! Reads the settings file, and the files that the settings name.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

const MAX_BYTES: u64 = 16 << 20;

pub fn read_text(path: &Path) -> Result<String, String> {
    read_decoded(path).map_err(|error| format!("cannot read {}: {error}", path.display()))
}

/// A byte-order mark decides the encoding, and is left out of the text.
fn read_decoded(path: &Path) -> std::io::Result<String> {
    let file = File::open(path)?;
    let reader = DecodeReaderBytesBuilder::new().strip_bom(true).build(file);

    let mut text = String::new();
    reader.take(MAX_BYTES).read_to_string(&mut text)?;
    Ok(text)
}
