//! Reports of records that share an id and contradict each other.

use chrono::NaiveDate;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Conflict {
    pub item: String,
    pub date: NaiveDate,
    /// The item's weights and segments in the record that counts, in words.
    pub counted: String,
    /// The same, in the record that does not count.
    pub other: String,
    /// For people; the wording may change.
    pub message: String,
}

#[derive(Clone, Default, Serialize, ToSchema)]
pub struct Conflicts {
    pub count: u64,
    /// Up to ten, the newest first.
    pub latest: Vec<Conflict>,
}

impl Conflicts {
    pub const MAX_LATEST: usize = 10;

    /// Adds conflicts that were found later.
    pub fn extend(&mut self, newer: Self) {
        self.count += newer.count;
        self.latest.splice(..0, newer.latest);
        self.latest.truncate(Self::MAX_LATEST);
    }
}
