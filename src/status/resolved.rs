//! Which dead letters have been dealt with. Other programs read the topic too, so that is noted in Redis.

use std::sync::LazyLock;

use crate::sources::kafka::LetterIds;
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

/// For each letter, whether it is resolved.
pub async fn look_up(keyspace: &Keyspace, letters: &[LetterIds]) -> StoreResult<Vec<bool>> {
    let mut found = Vec::new();
    for letters in letters.chunks(IDS_PER_COMMAND / 2) {
        let mut command = redis::cmd("SMISMEMBER");
        command.arg(keyspace.key(KEY));
        for LetterIds { own, mended } in letters {
            command.arg(&own.to_be_bytes()[..]).arg(&mended.to_be_bytes()[..]);
        }
        let marks: Vec<bool> = keyspace.redis.run(&command).await?;
        found.extend(marks.chunks(2).map(|either| either.contains(&true)));
    }
    Ok(found)
}
