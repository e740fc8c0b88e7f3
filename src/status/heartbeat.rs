//! How a worker tells other processes that it reads a partition, and why it cannot, if it cannot.

use std::sync::LazyLock;

use crate::decode::Stream;
use crate::stores::StoreResult;
use crate::stores::kafka::Partition;
use crate::stores::redis::{Call, Script, Space};

static SEND: LazyLock<Script> = LazyLock::new(|| {
    Script::new("allow-oom", "while keys_read < #KEYS do redis.call('SET', key(), arg(), 'EX', 8) end")
});

fn key(space: &Space, stream: Stream, partition: &Partition) -> String {
    space.key(format_args!("{}:{partition}", stream.name()))
}

pub async fn send(
    space: &Space,
    stream: Stream,
    states: impl Iterator<Item = (&Partition, Option<&String>)>,
) -> StoreResult<()> {
    let mut call = Call::default();
    for (partition, stopped) in states {
        call.key(key(space, stream, partition)).arg(stopped.map_or("", String::as_str));
    }
    space.run(&SEND, &call).await
}

/// Why each partition is not being read; `None` where it is.
pub async fn read(space: &Space, stream: Stream, partitions: &[Partition]) -> StoreResult<Vec<Option<String>>> {
    if partitions.is_empty() {
        return Ok(Vec::new());
    }
    let keys: Vec<String> = partitions.iter().map(|partition| key(space, stream, partition)).collect();
    let beats: Vec<Option<String>> = space.redis.run(redis::cmd("MGET").arg(keys)).await?;
    let stopped = |beat: Option<String>| beat.or(Some("no worker is reading it".into())).filter(|why| !why.is_empty());
    Ok(beats.into_iter().map(stopped).collect())
}
