//! For how long Kafka still holds the records of what was erased.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;
use tokio::runtime::Handle;

use crate::cli::output::table;
use crate::stores::kafka::Kafka;

const DAY_MILLIS: u64 = 86_400_000;
/// How `retention.ms` says that records are never deleted.
const FOR_EVER: i64 = -1;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TopicRetention {
    topic: String,
    /// -1 means for ever. Null if the retention cannot be read.
    retention_ms: Option<i64>,
}

/// The retention of these topics, and of the dead-letter topic.
pub fn read(mut names: Vec<String>, kafka: &Kafka, runtime: &Handle) -> Result<Vec<TopicRetention>> {
    names.push(kafka.dead_letter_topic().into());

    let mut settings_by_topic = runtime.block_on(kafka.topic_settings(&names))?;
    let mut topics = Vec::new();
    for topic in names {
        let settings = settings_by_topic.remove(&topic).unwrap_or_default();
        topics.push(TopicRetention { topic, retention_ms: retention_ms(&settings) });
    }
    Ok(topics)
}

fn retention_ms(topic_settings: &BTreeMap<String, String>) -> Option<i64> {
    let never_deletes = topic_settings.get("cleanup.policy").is_some_and(|policy| !policy.contains("delete"));
    if never_deletes {
        return Some(FOR_EVER);
    }
    topic_settings.get("retention.ms")?.parse().ok()
}

impl TopicRetention {
    fn row(&self) -> [String; 2] {
        let retention = match self.retention_ms {
            None => "not known".into(),
            Some(..0) => "for ever".into(),
            Some(millis) => format!("{} days, or until its segment ends", (millis as u64).div_ceil(DAY_MILLIS)),
        };
        [self.topic.clone(), retention]
    }
}

pub fn for_people(topics: &[TopicRetention]) -> String {
    table(["TOPIC", "KEEPS A RECORD"], topics.iter().map(TopicRetention::row))
}
