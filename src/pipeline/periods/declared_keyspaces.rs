//! The keyspaces that users have declared, so that a keyspace can be found when its declaration is gone.

use std::collections::BTreeMap;

use crate::stores::StoreResult;
use crate::stores::redis::Keyspace;

const KEY: &str = "declared";

/// A hash in the wrapped keyspace maps the name of each declared keyspace to its hash tag.
#[derive(Clone)]
pub struct DeclaredKeyspaces(pub Keyspace);

#[derive(Clone)]
pub struct DeclaredKeyspace {
    pub list: DeclaredKeyspaces,
    pub tag: String,
}

impl DeclaredKeyspaces {
    pub(super) async fn add(&self, name: &str, tag: &str) -> StoreResult<()> {
        self.0.redis.run(redis::cmd("HSET").arg(self.0.key(KEY)).arg(name).arg(tag)).await
    }

    pub async fn list(&self) -> StoreResult<BTreeMap<String, String>> {
        self.0.redis.run(redis::cmd("HGETALL").arg(self.0.key(KEY))).await
    }

    pub async fn remove(&self, name: &str, keyspace: &Keyspace) -> StoreResult<()> {
        // The layout is spoiled first, so that what a killed process leaves neither looks complete nor takes commits.
        let meta_key = keyspace.key("meta");
        let spoiled_layout = "it is being removed; run `tallyd prune --yes` again";
        keyspace.redis.run::<()>(redis::cmd("HSET").arg(&meta_key).arg("layout").arg(spoiled_layout)).await?;

        keyspace.remove_all_but("meta").await?;
        keyspace.redis.run::<()>(redis::cmd("UNLINK").arg(meta_key)).await?;
        self.0.redis.run(redis::cmd("HDEL").arg(self.0.key(KEY)).arg(name)).await
    }
}
