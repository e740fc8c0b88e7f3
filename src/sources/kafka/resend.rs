//! The headers that identify a record that may be sent more than once. Such a record is a mended dead letter, or comes
//! from an HTTP request with an `Idempotency-Key`.

use rdkafka::Message;
use rdkafka::message::BorrowedMessage;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::dead_letters::ALWAYS_KEPT_BYTES;
use crate::calendar::Moment;
use crate::decode::Metadata;

const POST: &str = "tallyd.post";
const MEND: &str = "tallyd.mend";

pub enum Resend {
    Post(PostMark),
    Mend(Mend),
}

impl Resend {
    /// A header that cannot be read was not written by tallyd, and means nothing.
    #[inline]
    pub fn of(record: &BorrowedMessage<'_>) -> Option<Self> {
        // Most records have no headers at all.
        record.headers()?;

        if let Some(mark) = record.header(POST).and_then(PostMark::parse) {
            return Some(Self::Post(mark));
        }
        Mend::of(record).map(Self::Mend)
    }
}

/// One record of one request.
#[derive(Clone, Copy)]
pub struct PostMark {
    /// Stands for up to [`Self::GROUP_SIZE`] records of a request that go to one partition.
    pub group: u128,
    /// The record's place in the group.
    pub member: usize,
}

impl PostMark {
    const GROUP_SIZE: usize = 1024;

    /// `request` is a digest of the request's key and body, and `index` the record's place in the body.
    pub fn new(request: u128, index: usize, topic: &str, record_key: Option<&str>) -> Self {
        let group = format!("{request:x}\0{}\0{topic}\0{}", index / Self::GROUP_SIZE, record_key.unwrap_or_default());
        Self { group: xxh3_128(group.as_bytes()), member: index % Self::GROUP_SIZE }
    }

    pub fn header(self) -> (String, Option<Vec<u8>>) {
        (POST.into(), Some(format!("{:x}:{}", self.group, self.member).into()))
    }

    fn parse(header: &[u8]) -> Option<Self> {
        let (group, member) = std::str::from_utf8(header).ok()?.split_once(':')?;
        let group = u128::from_str_radix(group, 16).ok()?;
        let member: usize = member.parse().ok()?;
        if member >= Self::GROUP_SIZE {
            return None;
        }
        Some(Self { group, member })
    }
}

/// Where in its topic a rejected record was.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Origin {
    pub partition: i32,
    pub offset: i64,
    /// A digest of the start of the record's value, since a recreated topic uses its offsets again.
    pub digest: u32,
    /// The greatest timestamp in the partition up to the record, in Unix milliseconds. With this time, a mend takes the
    /// record's place in the log.
    pub log_time: u64,
}

impl Origin {
    /// The digest is stored, so it must never change.
    pub fn digest_of(value: &[u8]) -> u32 {
        xxh3_64(&value[..value.len().min(ALWAYS_KEPT_BYTES)]) as u32
    }
}

/// Which rejected record a mend stands in for, and in which projections.
#[derive(Serialize, Deserialize)]
pub struct Mend {
    pub namespace: String,
    pub projections: Vec<String>,
    pub origin: Origin,
    /// The original's timestamp. The mend's own Kafka timestamp is the time of its sending, so that Kafka's retention
    /// does not delete the mend early.
    pub timestamp: Option<Moment>,
}

impl Mend {
    pub fn of(record: &dyn Metadata) -> Option<Self> {
        serde_json::from_slice(record.header(MEND)?).ok()
    }

    pub fn header(&self) -> (String, Option<Vec<u8>>) {
        (MEND.into(), serde_json::to_vec(self).ok())
    }
}

/// A mended record's key and headers, with the original's timestamp.
pub struct Mended<'a> {
    pub record: &'a dyn Metadata,
    pub timestamp: Option<Moment>,
}

impl Metadata for Mended<'_> {
    fn header(&self, name: &str) -> Option<&[u8]> {
        self.record.header(name)
    }

    fn record_key(&self) -> Option<&[u8]> {
        self.record.record_key()
    }

    fn record_time(&self) -> Option<Moment> {
        self.timestamp
    }
}
