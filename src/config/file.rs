//! The files that the settings consist of, or name.

use std::io::Read;
use std::path::Path;

pub fn read_text(path: &Path) -> Result<String, String> {
    let mut text = String::new();
    let read = std::fs::File::open(path).and_then(|file| {
        encoding_rs_io::DecodeReaderBytesBuilder::new()
            .strip_bom(true)
            .build(file)
            .take(16 << 20)
            .read_to_string(&mut text)
    });
    read.map(|_| text).map_err(|error| format!("cannot read {}: {error}", path.display()))
}
