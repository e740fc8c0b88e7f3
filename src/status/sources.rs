//! Which of the sources that the settings name have never had a value, as far as any worker has seen.

use std::sync::LazyLock;

use crate::app::App;
use crate::app::TopicSource;
use crate::pipeline::Pipeline;
use crate::stores::StoreResult;
use crate::stores::redis::{Call, Keyspace, Script};

/// Takes pairs of a field and a flag. A 0 never overwrites a 1.
static NOTE: LazyLock<Script> = LazyLock::new(|| {
    let body = "local name = key()
        while args_read < #ARGV do
          local field, has_had_value = arg(), arg()
          redis.call(has_had_value == '1' and 'HSET' or 'HSETNX', name, field, has_had_value)
        end
        redis.call('EXPIRE', name, 30 * 86400)";
    Script::new("allow-oom", body)
});

/// Hash: 1 for a source that has had a value, or else 0. A source is listed once a record of its topic has been read.
const KEY: &str = "sources";

/// The field names no pipeline, since every pipeline that reads a source of a topic finds the same values there.
fn hash_field(source: &TopicSource) -> String {
    format!("{}:{}", source.topic, source.named.source)
}

/// Stores, for each source, whether the source has had a value.
pub async fn note(keyspace: &Keyspace, sources: Vec<(TopicSource, bool)>) -> StoreResult<()> {
    if sources.is_empty() {
        return Ok(());
    }

    let mut call = Call::default();
    call.key(keyspace.key(KEY));
    for (source, has_had_value) in &sources {
        call.arg(hash_field(source)).arg(has_had_value);
    }
    keyspace.run(&NOTE, &call).await
}

pub async fn unused(app: &App, pipeline: &Pipeline) -> StoreResult<Vec<TopicSource>> {
    let sources = app.named_sources(pipeline)?;
    if sources.is_empty() {
        return Ok(Vec::new());
    }

    let keyspace = &app.status_reader;
    let fields: Vec<String> = sources.iter().map(hash_field).collect();
    let flags: Vec<Option<bool>> = keyspace.redis.run(redis::cmd("HMGET").arg(keyspace.key(KEY)).arg(fields)).await?;

    let mut unused = Vec::new();
    for (source, has_had_value) in sources.iter().zip(flags) {
        if has_had_value == Some(false) {
            unused.push(source.clone());
        }
    }
    Ok(unused)
}
