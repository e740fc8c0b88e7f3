//! Which dead letters have been dealt with. The marks are stored in Redis, since other programs read the topic too.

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

/// Set: the ids of the resolved letters.
const KEY: &str = "resolved";
const IDS_PER_COMMAND: usize = 2000;
/// A letter is resolved if either of its [`LetterIds`] is in the set.
const IDS_PER_LETTER: usize = 2;

pub async fn add(keyspace: &Keyspace, ids: &[u128]) -> StoreResult<()> {
    for chunk in ids.chunks(IDS_PER_COMMAND) {
        let mut call = Call::default();
        call.key(keyspace.key(KEY));
        for id in chunk {
            call.arg(&id.to_be_bytes()[..]);
        }
        keyspace.run::<()>(&ADD, &call).await?;
    }
    Ok(())
}

/// For each letter, whether it is resolved.
pub async fn look_up(keyspace: &Keyspace, letters: &[LetterIds]) -> StoreResult<Vec<bool>> {
    let mut are_resolved = Vec::new();
    for chunk in letters.chunks(IDS_PER_COMMAND / IDS_PER_LETTER) {
        let mut command = redis::cmd("SMISMEMBER");
        command.arg(keyspace.key(KEY));
        for ids in chunk {
            command.arg(&ids.own.to_be_bytes()[..]).arg(&ids.mended.to_be_bytes()[..]);
        }

        let marks: Vec<bool> = keyspace.redis.run(&command).await?;
        are_resolved.extend(marks.chunks(IDS_PER_LETTER).map(|letter_marks| letter_marks.contains(&true)));
    }
    Ok(are_resolved)
}
