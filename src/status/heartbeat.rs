//! How a worker tells other processes that it reads a partition, and what is wrong there, if anything.

use std::sync::LazyLock;

use serde::Serialize;
use utoipa::ToSchema;

use crate::stores::StoreResult;
use crate::stores::kafka::Partition;
use crate::stores::redis::{Call, Keyspace, Script};

static SEND: LazyLock<Script> = LazyLock::new(|| {
    Script::new("allow-oom", "while keys_read < #KEYS do redis.call('SET', key(), arg(), 'EX', 8) end")
});

#[derive(Clone, Copy, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum PartitionState {
    Reading,
    /// A record has waited for longer than `worker.max_delay`.
    Behind,
    /// The thread that reads it has not come back from a store or from Kafka.
    Stalled,
    /// It has failed and is being retried, or no worker reads it.
    Stopped,
    /// The heartbeats cannot be read.
    Unknown,
}

impl PartitionState {
    pub fn name(self) -> &'static str {
        ["reading", "behind", "stalled", "stopped", "unknown"][self as usize]
    }
}

/// A state, and its cause unless it is `Reading`.
pub type Beat = (PartitionState, String);

pub const NO_WORKER: &str = "no worker is reading it";

fn key(keyspace: &Keyspace, pipeline: &str, partition: &Partition) -> String {
    keyspace.key(format_args!("{}:{partition}", pipeline))
}

/// Stores nothing but the cause of a `Stopped` partition, and `STATE: cause` for one that waits otherwise.
pub async fn send(
    keyspace: &Keyspace,
    pipeline: &str,
    beats: impl Iterator<Item = (&Partition, &Beat)>,
) -> StoreResult<()> {
    let mut call = Call::default();
    for (partition, (state, cause)) in beats {
        call.key(key(keyspace, pipeline, partition)).arg(match state {
            PartitionState::Reading | PartitionState::Stopped => cause.clone(),
            state => format!("{}: {cause}", state.name()),
        });
    }
    keyspace.run(&SEND, &call).await
}

pub async fn read(keyspace: &Keyspace, pipeline: &str, partitions: &[Partition]) -> Vec<Beat> {
    use PartitionState::*;
    if partitions.is_empty() {
        return Vec::new();
    }
    let keys: Vec<String> = partitions.iter().map(|partition| key(keyspace, pipeline, partition)).collect();
    let parse = |text: Option<String>| {
        let text = text.unwrap_or(NO_WORKER.into());
        let named = |state: PartitionState| Some((state, text.strip_prefix(state.name())?.strip_prefix(": ")?.into()));
        named(Behind).or(named(Stalled)).unwrap_or((if text.is_empty() { Reading } else { Stopped }, text))
    };
    match keyspace.redis.run::<Vec<Option<String>>>(redis::cmd("MGET").arg(keys)).await {
        Ok(texts) => texts.into_iter().map(parse).collect(),
        Err(error) => vec![(Unknown, format!("the workers' heartbeats cannot be read: {error}")); partitions.len()],
    }
}
