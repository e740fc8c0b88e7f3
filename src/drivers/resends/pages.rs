//! The entries of the shelves `Posts` and `Mends`. A page covers many records, and is stored as postcard in base64.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use chrono::NaiveDate;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::calendar::Moment;
use crate::stores::kafka::Partition;
use crate::stores::{StoreError, StoreResult};

/// A request that is repeated within this time takes effect once. The time is measured by Kafka's timestamps.
pub const REPEAT_WINDOW: i64 = Moment::DAY;
const OFFSETS_PER_PAGE: i64 = 256;
/// How much of a group's digest names its page.
const POST_NAME_BYTES: usize = 12;

pub fn decode<T: DeserializeOwned + Default>(text: &str) -> StoreResult<T> {
    if text.is_empty() {
        return Ok(T::default());
    }
    let page = BASE64_STANDARD_NO_PAD.decode(text).ok().and_then(|bytes| postcard::from_bytes(&bytes).ok());
    page.ok_or_else(|| StoreError::Damaged("the list of records that were sent again is damaged".into()))
}

pub fn encode(page: &impl Serialize) -> String {
    BASE64_STANDARD_NO_PAD.encode(postcard::to_stdvec(page).unwrap_or_default())
}

/// Which records of one group of a request have been taken.
#[derive(Default, Serialize, Deserialize)]
pub struct PostPage {
    /// The partition of the first taken record, as `<topic>:<partition>`.
    pub source: String,
    /// The first taken record's Kafka timestamp, in Unix microseconds.
    pub sent_at: i64,
    /// A bit for each record of the group.
    members: Vec<u8>,
}

impl PostPage {
    pub fn name_of(group: u128) -> String {
        BASE64_STANDARD_NO_PAD.encode(&group.to_be_bytes()[..POST_NAME_BYTES])
    }

    /// Whether a record that was sent at this time can repeat the page's request.
    fn is_current(&self, sent_at: Moment) -> bool {
        !self.members.is_empty() && (sent_at.0 - self.sent_at).abs() <= REPEAT_WINDOW
    }

    pub fn has(&self, member: usize, sent_at: Moment) -> bool {
        self.is_current(sent_at) && self.members.get(member / 8).is_some_and(|byte| byte >> (member % 8) & 1 == 1)
    }

    pub fn add(&mut self, member: usize, partition: &Partition, sent_at: Moment) {
        if !self.is_current(sent_at) {
            *self = Self { source: partition.to_string(), sent_at: sent_at.0, members: Vec::new() };
        }
        self.members.resize(self.members.len().max(member / 8 + 1), 0);
        self.members[member / 8] |= 1 << (member % 8);
    }
}

/// A record that was once rejected.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RejectedRecord {
    pub offset: i64,
    /// See `Origin::digest`.
    pub digest: u32,
}

/// What has counted for a rejected record.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Counted {
    /// `false` if the record itself was read again, and accepted.
    pub is_mend: bool,
    pub day: Option<NaiveDate>,
}

/// What has counted for the rejected records among neighbouring offsets of one partition.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct MendPage(pub BTreeMap<RejectedRecord, Counted>);

impl MendPage {
    pub fn name_of(partition: &Partition, offset: i64) -> String {
        format!("{partition}:{}", offset / OFFSETS_PER_PAGE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_request_is_a_repeat_for_a_day() {
        let page: PostPage = decode("A3Q6MAICAAI").unwrap();
        let sent = [(9, 1), (9, Moment::DAY + 1), (9, Moment::DAY + 2), (8, 1)];
        assert_eq!(sent.map(|(member, time)| page.has(member, Moment(time))), [true, true, false, false]);
    }
}
