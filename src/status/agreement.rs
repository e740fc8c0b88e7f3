//! Finds out whether the workers agree on their shared settings.
//!
//! Workers share out the partitions, so an event is counted by the settings of the worker that gets the event. Each
//! worker therefore announces a digest of each shared setting. A difference stops nothing, so that settings can be
//! changed one worker at a time. The difference is reported while it lasts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::app::App;
use crate::metrics::METRICS;
use crate::stores::StoreResult;
use crate::stores::redis::{Call, Keyspace, Script};
use crate::util::unique_token;

const ANNOUNCE_INTERVAL: Duration = Duration::from_secs(1);

/// Stores a worker's digests for 8 s, and deletes the entries that have expired.
static WRITE: LazyLock<Script> = LazyLock::new(|| {
    let body = "local name, now = key(), now_seconds()
        redis.call('HSET', name, arg(), (now + 8) .. ' ' .. arg())
        redis.call('EXPIRE', name, 8)
        local all = redis.call('HGETALL', name)
        for i = 1, #all, 2 do
          if tonumber(all[i + 1]:match('^%d+')) < now then redis.call('HDEL', name, all[i]) end
        end";
    Script::new("allow-oom", body)
});

/// Hash: for each worker, an expiry in Unix seconds, a space, and the [`SettingDigests`] as JSON.
const KEY: &str = "settings";

/// A digest of each shared setting, by pipeline and then by setting.
type SettingDigests = BTreeMap<String, BTreeMap<String, u64>>;

/// For each pipeline, the settings in which the pipeline's workers differ.
pub async fn differences(keyspace: &Keyspace) -> StoreResult<BTreeMap<String, Vec<String>>> {
    let entries: Vec<String> = keyspace.redis.run(redis::cmd("HVALS").arg(keyspace.key(KEY))).await?;
    let workers: Vec<SettingDigests> = entries.iter().filter_map(|entry| parse_entry(entry)).collect();

    let pipelines: BTreeSet<&String> = workers.iter().flat_map(SettingDigests::keys).collect();
    Ok(pipelines.into_iter().map(|pipeline| (pipeline.clone(), differing_settings(&workers, pipeline))).collect())
}

fn parse_entry(entry: &str) -> Option<SettingDigests> {
    let (_expiry, json) = entry.split_once(' ')?;
    serde_json::from_str(json).ok()
}

/// Compares only the workers that run the pipeline.
fn differing_settings(workers: &[SettingDigests], pipeline: &str) -> Vec<String> {
    let running: Vec<&BTreeMap<String, u64>> = workers.iter().filter_map(|worker| worker.get(pipeline)).collect();
    let names: BTreeSet<&String> = running.iter().flat_map(|digests| digests.keys()).collect();

    let mut differing = Vec::new();
    for name in names {
        let first_digest = running[0].get(name);
        if running.iter().any(|digests| digests.get(name) != first_digest) {
            differing.push(name.clone());
        }
    }
    differing
}

/// Runs in each worker until `stop`.
pub async fn announce(app: Arc<App>, stop: CancellationToken) -> StoreResult<()> {
    let digests: SettingDigests =
        app.pipelines.iter().map(|pipeline| (pipeline.name.clone(), app.shared_settings(pipeline))).collect();
    let worker_id = unique_token();
    let keyspace = &app.status;
    let mut call = Call::default();
    call.key(keyspace.key(KEY)).arg(&worker_id).arg(serde_json::json!(digests).to_string());

    let mut last_differences: BTreeMap<String, Vec<String>> = BTreeMap::new();
    while !stop.is_cancelled() {
        let written = keyspace.run::<()>(&WRITE, &call).await;
        let found = differences(keyspace).await;
        // Other tasks report an unreachable Redis.
        if let (Ok(()), Ok(mut found)) = (written, found) {
            for name in digests.keys() {
                let differing = found.remove(name).unwrap_or_default();
                let differing_before = last_differences.entry(name.clone()).or_default();
                report(name, differing_before, &differing);
                *differing_before = differing;
            }
        }
        stop.run_until_cancelled(tokio::time::sleep(ANNOUNCE_INTERVAL)).await;
    }

    keyspace.redis.run::<()>(redis::cmd("HDEL").arg(keyspace.key(KEY)).arg(worker_id)).await.ok();
    Ok(())
}

/// Sets the gauge of the pipeline `name`, and logs a change in its differing settings.
fn report(name: &str, differing_before: &[String], differing: &[String]) {
    let has_differences = !differing.is_empty();
    METRICS.settings_differ.with_label_values(&[name]).set(i64::from(has_differences));

    if differing == differing_before {
        return;
    }
    if has_differences {
        tracing::warn!("{name}: {}; `tallyd status` has the mend", describe(differing));
    } else {
        tracing::info!("{name}: the workers' settings agree again");
    }
}

pub fn describe(differing: &[String]) -> String {
    format!(
        "the workers' settings differ in {}, so what counts depends on which of them reads a record",
        differing.join(", ")
    )
}
