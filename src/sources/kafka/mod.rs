//! Records in Kafka: a place in a partition, the dead-letter topic, and publishing.

mod cursor;
mod dead_letters;
mod early;
mod letter_reader;
mod publisher;

pub use cursor::{Cursor, Obstacle, Sighting};
pub use dead_letters::{DeadLetters, Letter};
pub use early::{EarlyRecords, FirstReadings};
pub use letter_reader::{LetterSummary, StoredLetter, letter_bounds, read_letters};
pub use publisher::{Producer, Publisher};
