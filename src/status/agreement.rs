//! Workers share out the partitions, so each event is counted by the settings of whichever gets it. They tell
//! each other a digest of those that change meaning. A difference stops nothing, so that settings can be
//! changed one worker at a time, but it is named while it lasts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::app::App;
use crate::metrics::METRICS;
use crate::stores::StoreResult;
use crate::stores::redis::{Call, Keyspace, Script};
use crate::util::unique_token;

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

/// Hash: for each worker, until when it counts as running, a space and its [`SettingDigests`].
const KEY: &str = "settings";

/// By pipeline and setting, a digest.
type SettingDigests = BTreeMap<String, BTreeMap<String, u64>>;

/// By pipeline, the settings in which the workers that run it differ.
pub async fn differences(keyspace: &Keyspace) -> StoreResult<BTreeMap<String, Vec<String>>> {
    let texts: Vec<String> = keyspace.redis.run(redis::cmd("HVALS").arg(keyspace.key(KEY))).await?;
    let workers: Vec<SettingDigests> =
        texts.iter().filter_map(|text| serde_json::from_str(text.split_once(' ')?.1).ok()).collect();
    let differing = |pipeline: &String| {
        let running = Vec::from_iter(workers.iter().filter_map(|worker| worker.get(pipeline)));
        let names: BTreeSet<&String> = running.iter().flat_map(|digests| digests.keys()).collect();
        let differs = |name: &&String| running.iter().any(|digests| digests.get(*name) != running[0].get(*name));
        (pipeline.clone(), names.into_iter().filter(differs).cloned().collect())
    };
    Ok(workers.iter().flat_map(SettingDigests::keys).collect::<BTreeSet<_>>().into_iter().map(differing).collect())
}

/// Runs in each worker until `stop`.
pub async fn announce(app: Arc<App>, stop: CancellationToken) -> StoreResult<()> {
    let meanings: SettingDigests =
        app.pipelines.iter().map(|pipeline| (pipeline.name.clone(), app.shared_settings(pipeline))).collect();
    let worker = unique_token();
    let keyspace = &app.status;
    let mut known = BTreeMap::<String, Vec<String>>::new();
    let mut call = Call::default();
    call.key(keyspace.key(KEY)).arg(&worker).arg(serde_json::json!(meanings).to_string());
    while !stop.is_cancelled() {
        // An unreachable Redis is reported by others.
        if let (Ok(()), Ok(mut found)) = (keyspace.run(&WRITE, &call).await, differences(keyspace).await) {
            for name in meanings.keys() {
                let differing = found.remove(name).unwrap_or_default();
                METRICS.settings_differ.with_label_values(&[name]).set((!differing.is_empty()).into());
                match (
                    known.insert(name.clone(), differing.clone()).unwrap_or_default() == differing,
                    differing.is_empty(),
                ) {
                    (true, _) => {}
                    (false, true) => tracing::info!("{name}: the workers' settings agree again"),
                    (false, false) => tracing::warn!("{name}: {}; `tallyd status` has the mend", describe(&differing)),
                }
            }
        }
        stop.run_until_cancelled(tokio::time::sleep(Duration::from_secs(1))).await;
    }
    keyspace.redis.run::<()>(redis::cmd("HDEL").arg(keyspace.key(KEY)).arg(worker)).await.ok();
    Ok(())
}

pub fn describe(differing: &[String]) -> String {
    format!(
        "the workers' settings differ in {}, so what counts depends on which of them reads a record",
        differing.join(", ")
    )
}
