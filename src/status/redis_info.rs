//! What Redis says of itself in `INFO`, which works where hosts forbid `CONFIG`.

use std::collections::HashMap;

use crate::pipeline::periods::eviction_risk;
use crate::stores::StoreResult;
use crate::stores::redis::Keyspace;

pub struct RedisInfo(HashMap<String, String>);

impl RedisInfo {
    /// Returns the server's answer, or in a cluster the answer of each primary.
    pub async fn read(keyspace: &Keyspace) -> StoreResult<Vec<Self>> {
        let texts: Vec<String> = match keyspace.redis.run(&redis::cmd("INFO")).await? {
            redis::Value::Map(nodes) => {
                nodes.into_iter().filter_map(|(_, text)| redis::from_redis_value(text).ok()).collect()
            }
            text => redis::from_redis_value(text).into_iter().collect(),
        };
        Ok(texts.iter().map(|text| Self::parse(text)).collect())
    }

    fn parse(text: &str) -> Self {
        let fields = text.lines().filter_map(|line| line.split_once(':'));
        Self(fields.map(|(name, value)| (name.to_owned(), value.to_owned())).collect())
    }

    /// Empty if Redis does not report the field.
    pub fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    pub fn eviction_risk(&self) -> Option<String> {
        eviction_risk(self.get("maxmemory"), self.get("maxmemory_policy"))
    }
}
