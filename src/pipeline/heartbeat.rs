//! How a worker tells other processes that it reads a partition, and what is wrong there, if anything.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use serde::Serialize;
use utoipa::ToSchema;

use crate::stores::StoreResult;
use crate::stores::kafka::Partition;
use crate::stores::redis::{Call, Keyspace, Script};

/// The roster lists a partition for a minute after a worker last knew of it, whichever worker reads it.
static SEND: LazyLock<Script> = LazyLock::new(|| {
    let body = "local roster, now = key(), now_seconds()
        while keys_read < #KEYS do redis.call('SET', key(), arg(), 'EX', 8) end
        while args_read < #ARGV do redis.call('ZADD', roster, now, arg()) end
        redis.call('ZREMRANGEBYSCORE', roster, 0, now - 60)
        redis.call('EXPIRE', roster, 60)";
    Script::new("allow-oom", body)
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
/// Starts the cause of a partition that is `Behind` through no fault of the worker's.
pub const OPEN_TRANSACTION: &str = "an open transaction";

fn key(keyspace: &Keyspace, pipeline: &str, partition: &Partition) -> String {
    keyspace.key(format_args!("{}:{partition}", pipeline))
}

/// Sorted set: the partitions of the pipeline's topics, by when a worker last named them.
fn roster_key(keyspace: &Keyspace, pipeline: &str) -> String {
    keyspace.key(format_args!("partitions:{pipeline}"))
}

/// The partitions that any worker has named within the last minute.
pub async fn roster(keyspace: &Keyspace, pipeline: &str) -> StoreResult<Vec<Partition>> {
    let names: Vec<String> =
        keyspace.redis.run(redis::cmd("ZRANGE").arg(roster_key(keyspace, pipeline)).arg(0).arg(-1)).await?;
    Ok(names.iter().filter_map(|name| Partition::parse(name)).collect())
}

/// Stores nothing but the cause of a `Stopped` partition, and `STATE: cause` for one that waits otherwise.
pub async fn send(
    keyspace: &Keyspace,
    pipeline: &str,
    beats: impl Iterator<Item = (&Partition, &Beat)>,
    all_partitions: &BTreeSet<Partition>,
) -> StoreResult<()> {
    let mut call = Call::default();
    call.key(roster_key(keyspace, pipeline));
    for (partition, (state, cause)) in beats {
        call.key(key(keyspace, pipeline, partition)).arg(match state {
            PartitionState::Reading | PartitionState::Stopped => cause.clone(),
            state => format!("{}: {cause}", state.name()),
        });
    }
    for partition in all_partitions {
        call.arg(partition.to_string());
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
