//! Which dead letters have been dealt with. Other programs read the topic too, so that is noted in Redis.

use std::sync::LazyLock;

use crate::stores::StoreResult;
use crate::stores::redis::{Call, Keyspace, Script};

static ADD: LazyLock<Script> = LazyLock::new(|| {
    let body = "local name = key()
        redis.call('SADD', name, unpack(ARGV, args_read + 1))
        redis.call('EXPIRE', name, 400 * 86400)";
    Script::new("", body)
});

/// Set: the ids of letters.
const KEY: &str = "resolved";
const IDS_PER_COMMAND: usize = 2000;

pub async fn add(keyspace: &Keyspace, ids: &[u128]) -> StoreResult<()> {
    for ids in ids.chunks(IDS_PER_COMMAND) {
        let mut call = Call::default();
        call.key(keyspace.key(KEY));
        ids.iter().for_each(|id| _ = call.arg(&id.to_be_bytes()[..]));
        keyspace.run::<()>(&ADD, &call).await?;
    }
    Ok(())
}

/// For each id, whether it is resolved.
pub async fn look_up(keyspace: &Keyspace, ids: &[u128]) -> StoreResult<Vec<bool>> {
    let mut found = Vec::new();
    for ids in ids.chunks(IDS_PER_COMMAND) {
        let mut command = redis::cmd("SMISMEMBER");
        command.arg(keyspace.key(KEY));
        ids.iter().for_each(|id| _ = command.arg(&id.to_be_bytes()[..]));
        found.extend(keyspace.redis.run::<Vec<bool>>(&command).await?);
    }
    Ok(found)
}
