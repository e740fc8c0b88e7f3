//! A record's place in the log: a total order of all records, from files and from Kafka.

use serde::{Deserialize, Serialize};

/// The greater place is the later one. The variants and their fields are compared in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Place {
    File {
        /// Rises with each file that a store sees for the first time.
        file: u32,
        /// Counted from 1.
        record: u64,
    },
    /// The place was not stored, as for the records of an earlier format. It sorts after all files and before Kafka.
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

/// A fixed order of topics, which does not depend on the settings.
pub fn topic_order(name: &str) -> u16 {
    xxhash_rust::xxh3::xxh3_64(name.as_bytes()) as u16
}
