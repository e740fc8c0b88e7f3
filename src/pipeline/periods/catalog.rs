//! The keyspaces that users have declared, so that one can be found when its declaration is gone.

use std::collections::BTreeMap;

use crate::stores::StoreResult;
use crate::stores::redis::Keyspace;

const KEY: &str = "declared";

/// A hash in this keyspace has each one's name and hash tag.
#[derive(Clone)]
pub struct Catalog(pub Keyspace);

#[derive(Clone)]
pub struct CatalogEntry {
    pub catalog: Catalog,
    pub tag: String,
}

impl Catalog {
    pub(super) async fn add(&self, name: &str, tag: &str) -> StoreResult<()> {
        self.0.redis.run(redis::cmd("HSET").arg(self.0.key(KEY)).arg(name).arg(tag)).await
    }

    pub async fn list(&self) -> StoreResult<BTreeMap<String, String>> {
        self.0.redis.run(redis::cmd("HGETALL").arg(self.0.key(KEY))).await
    }

    pub async fn remove(&self, name: &str, keyspace: &Keyspace) -> StoreResult<()> {
        // First, so that what a killed process leaves neither passes for whole nor takes commits.
        let meta = keyspace.key("meta");
        let stopped = "it is being removed; run `tallyd prune --yes` again";
        keyspace.redis.run::<()>(redis::cmd("HSET").arg(&meta).arg("layout").arg(stopped)).await?;
        keyspace.remove_all_but("meta").await?;
        keyspace.redis.run::<()>(redis::cmd("UNLINK").arg(meta)).await?;
        self.0.redis.run(redis::cmd("HDEL").arg(self.0.key(KEY)).arg(name)).await
    }
}
