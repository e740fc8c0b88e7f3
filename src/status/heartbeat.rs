//! How a worker tells other processes that it reads a partition, and why it cannot, if it cannot.

use std::sync::LazyLock;

use crate::stores::StoreResult;
use crate::stores::kafka::Partition;
use crate::stores::redis::{Call, Keyspace, Script};

static SEND: LazyLock<Script> = LazyLock::new(|| {
    Script::new("allow-oom", "while keys_read < #KEYS do redis.call('SET', key(), arg(), 'EX', 8) end")
});

fn key(keyspace: &Keyspace, pipeline: &str, partition: &Partition) -> String {
    keyspace.key(format_args!("{}:{partition}", pipeline))
}

pub async fn send(
    keyspace: &Keyspace,
    pipeline: &str,
    states: impl Iterator<Item = (&Partition, Option<&String>)>,
) -> StoreResult<()> {
    let mut call = Call::default();
    for (partition, stopped) in states {
        call.key(key(keyspace, pipeline, partition)).arg(stopped.map_or("", String::as_str));
    }
    keyspace.run(&SEND, &call).await
}

/// Why each partition is not being read; `None` where it is.
pub async fn read(keyspace: &Keyspace, pipeline: &str, partitions: &[Partition]) -> StoreResult<Vec<Option<String>>> {
    if partitions.is_empty() {
        return Ok(Vec::new());
    }
    let keys: Vec<String> = partitions.iter().map(|partition| key(keyspace, pipeline, partition)).collect();
    let beats: Vec<Option<String>> = keyspace.redis.run(redis::cmd("MGET").arg(keys)).await?;
    let stopped = |beat: Option<String>| beat.or(Some("no worker is reading it".into())).filter(|why| !why.is_empty());
    Ok(beats.into_iter().map(stopped).collect())
}
