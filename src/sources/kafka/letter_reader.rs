//! Reads the dead-letter topic.

use std::collections::HashMap;

use chrono::{DateTime, FixedOffset};
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;
use serde::Serialize;
use utoipa::ToSchema;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use super::dead_letters::{ERROR, LOG_TIME, NAMESPACE, OFFSET, PARTITION, TIMESTAMP, TOPIC, TRUNCATED};
use super::own_topic::{read_to_end, topic_bounds};
use crate::calendar::{Calendar, Moment};
use crate::decode::Metadata;
use crate::stores::StoreError;
use crate::stores::kafka::Kafka;

/// Anybody may write to the topic, so any header may be missing.
pub struct StoredLetter<'a> {
    pub topic: Option<String>,
    pub partition: Option<i32>,
    pub offset: Option<i64>,
    pub rejected_at: Option<Moment>,
    pub error: Option<String>,
    pub truncated: bool,
    pub value: &'a [u8],
    /// The letter itself, which has the rejected record's key and headers.
    pub record: &'a BorrowedMessage<'a>,
}

/// A letter is resolved if either id is marked. The ids are stored, so they must never change.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct LetterIds {
    /// A digest of the letter's record and its error.
    pub own: u128,
    /// A digest of the letter's record and its rejecter. A mend also resolves the errors that a later rebuild finds.
    pub mended: u128,
}

impl LetterIds {
    pub fn new(record_id: u128, error: &str) -> Self {
        let own = record_id ^ xxh3_128_with_seed(error.as_bytes(), 0);
        Self { own, mended: Self::mended(record_id, StoredLetter::rejecter_in(error)) }
    }

    pub fn mended(record_id: u128, rejecter: &str) -> u128 {
        record_id ^ xxh3_128_with_seed(rejecter.as_bytes(), 1)
    }
}

/// A letter without its value.
#[derive(Clone, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct LetterSummary {
    pub topic: Option<String>,
    pub partition: Option<i32>,
    pub offset: Option<i64>,
    pub rejected_at: Option<DateTime<FixedOffset>>,
    pub error: Option<String>,
    pub truncated: bool,
}

fn text_header(record: &BorrowedMessage<'_>, name: &str) -> Option<String> {
    record.header(name).map(|value| String::from_utf8_lossy(value).into_owned())
}

impl<'a> StoredLetter<'a> {
    fn new(record: &'a BorrowedMessage<'a>) -> Self {
        Self {
            topic: text_header(record, TOPIC),
            partition: text_header(record, PARTITION).and_then(|text| text.parse().ok()),
            offset: text_header(record, OFFSET).and_then(|text| text.parse().ok()),
            rejected_at: record.record_time(),
            error: text_header(record, ERROR),
            truncated: record.header(TRUNCATED).is_some(),
            value: record.payload().unwrap_or_default(),
            record,
        }
    }

    /// The same whenever this record is rejected. The id covers the value, since a recreated topic reuses offsets.
    pub fn record_id(&self) -> u128 {
        let origin = serde_json::json!([self.topic, self.partition, self.offset]).to_string();
        xxh3_128_with_seed(self.value, xxh3_64(origin.as_bytes()))
    }

    /// Several rankings may reject one record, each with its own error and so with its own ids.
    pub fn ids(&self) -> LetterIds {
        LetterIds::new(self.record_id(), self.error.as_deref().unwrap_or_default())
    }

    /// A declared ranking or catalog starts its errors with its name. The readers of typed events share the empty name.
    pub fn rejecter_in(error: &str) -> &str {
        match error.split_once(": ") {
            Some((name, _)) if name.starts_with("rankings.") || name.starts_with("catalogs.") => name,
            _ => "",
        }
    }

    pub fn rejecter(&self) -> &str {
        Self::rejecter_in(self.error.as_deref().unwrap_or_default())
    }

    fn number_header(&self, name: &str) -> Option<i64> {
        let text = std::str::from_utf8(self.record.header(name)?).ok()?;
        text.parse().ok()
    }

    /// The rejected record's Kafka timestamp, if the letter has it.
    pub fn timestamp(&self) -> Option<Moment> {
        let millis = self.number_header(TIMESTAMP)?;
        Some(Moment::from_millis(millis).clamp(Moment(0), Moment::LAST_WRITTEN))
    }

    pub fn log_time(&self) -> Option<u64> {
        self.number_header(LOG_TIME)?.try_into().ok()
    }

    pub fn summary(&self, calendar: &Calendar) -> LetterSummary {
        LetterSummary {
            topic: self.topic.clone(),
            partition: self.partition,
            offset: self.offset,
            rejected_at: self.rejected_at.map(|time| calendar.local(time)),
            error: self.error.clone(),
            truncated: self.truncated,
        }
    }
}

/// Visits this namespace's letters, and the letters that name no namespace, as [`read_to_end`] does.
pub fn read_letters<E: From<StoreError>>(
    kafka: &Kafka,
    positions: &mut HashMap<i32, i64>,
    mut visit: impl FnMut(StoredLetter<'_>) -> Result<(), E>,
) -> Result<(), E> {
    let topic = kafka.dead_letter_topic();
    read_to_end(kafka, topic, &topic_bounds(kafka, topic)?, positions, |record| {
        if text_header(record, NAMESPACE).is_none_or(|namespace| namespace == kafka.namespace()) {
            visit(StoredLetter::new(record))?;
        }
        Ok(())
    })
}
