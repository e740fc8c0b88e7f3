//! The source `record:`. Its results are stored as ids, so they must never change.

use serde_json::Value as Json;
use xxhash_rust::xxh3::{Xxh3, xxh3_128_with_seed};

/// Ends each word of a cell. UTF-8 text never holds this byte.
const WORD_END: u8 = 0xff;

/// The digest of a table's row. Each cell comes after its column's name, and the names are distinct.
///
/// The order of the columns, empty cells and the kind of line break do not matter. So a later export with a further
/// question gives its old rows the same ids.
pub fn of_cells<'a>(cells: impl Iterator<Item = (&'a str, &'a str)>) -> String {
    let mut sum: u128 = 0;
    for (name, cell) in cells {
        let mut hasher = Xxh3::new();
        for word in std::iter::once(name).chain(cell.split_whitespace()) {
            hasher.update(word.as_bytes());
            hasher.update(&[WORD_END]);
        }
        sum = sum.wrapping_add(hasher.digest128());
    }
    format!("{sum:032x}")
}

/// The digest of a record. Spacing and the order of keys do not matter.
pub fn of_json(json: &str) -> u128 {
    let canonical = serde_json::from_str(json).map(|mut value: Json| {
        value.sort_all_objects();
        value.to_string()
    });
    xxh3_128_with_seed(canonical.as_deref().unwrap_or(json).as_bytes(), 0)
}

/// The digest of one event in a record. Equal elements of a batch differ by their index.
pub fn of_element(record_digest: u128, index: usize) -> String {
    format!("{:032x}", record_digest.wrapping_add(index as u128))
}
