//! Which of the sources that the settings name have never had a value, as far as any worker has seen.

use std::sync::LazyLock;

use serde::Serialize;
use utoipa::ToSchema;

use crate::app::App;
use crate::decode::NamedSource;
use crate::pipeline::Pipeline;
use crate::stores::StoreResult;
use crate::stores::redis::{Call, Keyspace, Script};

static NOTE: LazyLock<Script> = LazyLock::new(|| {
    let body = "local name = key()
        while args_read < #ARGV do
          local field, has_had_value = arg(), arg()
          redis.call(has_had_value == '1' and 'HSET' or 'HSETNX', name, field, has_had_value)
        end
        redis.call('EXPIRE', name, 30 * 86400)";
    Script::new("allow-oom", body)
});

/// Hash: for each source of a topic of which a record has been read, 1 if it has had a value, or 0.
const KEY: &str = "sources";

#[derive(Serialize, ToSchema)]
pub struct TopicSource {
    pub topic: String,
    #[serde(flatten)]
    pub named: NamedSource,
}

impl TopicSource {
    /// Whoever reads a source of a topic finds the same there.
    fn name(&self) -> String {
        format!("{}:{}", self.topic, self.named.source)
    }
}

pub async fn note(keyspace: &Keyspace, sources: Vec<(TopicSource, bool)>) -> StoreResult<()> {
    let mut call = Call::default();
    call.key(keyspace.key(KEY));
    for (source, has_had_value) in &sources {
        call.arg(source.name()).arg(has_had_value);
    }
    if sources.is_empty() { Ok(()) } else { keyspace.run(&NOTE, &call).await }
}

pub async fn unused(app: &App, pipeline: &Pipeline) -> StoreResult<Vec<TopicSource>> {
    let named = app.named_sources(pipeline)?.iter().cloned();
    let sources = Vec::from_iter(named.map(|(topic, named)| TopicSource { topic, named }));
    if sources.is_empty() {
        return Ok(sources);
    }
    let keyspace = &app.status_reader;
    let names = Vec::from_iter(sources.iter().map(TopicSource::name));
    let seen: Vec<Option<bool>> = keyspace.redis.run(redis::cmd("HMGET").arg(keyspace.key(KEY)).arg(names)).await?;
    Ok(sources.into_iter().zip(seen).filter(|(_, seen)| *seen == Some(false)).map(|(source, _)| source).collect())
}
