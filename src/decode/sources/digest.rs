//! The source `record:`. Its results are stored as ids, so they must never change.

use serde_json::Value as Json;
use xxhash_rust::xxh3::{Xxh3, xxh3_128_with_seed};

/// Of cells with their columns' names, which are distinct. The order of the columns, empty cells and the kind
/// of line break do not matter, so a later export with a further question gives its old rows the same ids.
pub fn of_cells<'a>(cells: impl Iterator<Item = (&'a str, &'a str)>) -> String {
    let digest = |(name, cell): (&str, &str)| {
        let mut hasher = Xxh3::new();
        for word in [name].into_iter().chain(cell.split_whitespace()) {
            hasher.update(word.as_bytes());
            hasher.update(&[0xff]);
        }
        hasher.digest128()
    };
    format!("{:032x}", cells.map(digest).fold(0, u128::wrapping_add))
}

/// Spacing and the order of keys do not matter.
pub fn of_json(json: &str) -> u128 {
    let canonical = serde_json::from_str(json).map(|mut value: Json| {
        value.sort_all_objects();
        value.to_string()
    });
    xxh3_128_with_seed(canonical.as_deref().unwrap_or(json).as_bytes(), 0)
}

/// Elements that are alike stay apart by their place.
pub fn of_element(record: u128, place: usize) -> String {
    format!("{:032x}", record.wrapping_add(place as u128))
}
