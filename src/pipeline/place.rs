//! A record's place in the log: a total order of all that files and Kafka have brought.

use serde::{Deserialize, Serialize};

/// The greater place is the later one. The variants and their fields are compared in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Place {
    File {
        /// Rises with each file that a store sees for the first time.
        file: u32,
        /// From 1.
        record: u64,
    },
    /// The place was not kept. What an earlier format stored lies here, after all files and before Kafka.
    #[default]
    Unknown,
    Kafka {
        /// The greatest timestamp in the partition up to this record, in Unix milliseconds.
        greatest_time: u64,
        /// From [`topic_order`].
        topic: u16,
        partition: u32,
        offset: u64,
    },
}

/// A fixed order of topics, which no change of the settings moves.
pub fn topic_order(name: &str) -> u16 {
    xxhash_rust::xxh3::xxh3_64(name.as_bytes()) as u16
}
