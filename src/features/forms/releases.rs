//! A form's public breakdown is stored when it is first read, and shown unchanged until the next step. Otherwise an
//! edit or a late event could be read off between two steps.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use super::settings::StatisticsSettings;
use super::tally::{Breakdown, Tallied};
use crate::stores::redis::{Call, Keyspace, Script};
use crate::stores::sql::{Connection, Database, Param};
use crate::stores::{Outage, StoreResult};

/// Replaces the release if it is still the expected one, and returns the one that stands then.
static REPLACE: LazyLock<Script> = LazyLock::new(|| {
    let body = "local name, expected, release = key(), arg(), arg()
        local stored = redis.call('GET', name) or ''
        if stored ~= expected then return stored end
        redis.call('SET', name, release, 'EX', arg())
        return release";
    Script::new("", body)
});

/// In Redis, after it was last needed.
const KEPT_SECONDS: u64 = 400 * 86_400;

/// In external mode, the key of a release that is not rounded. An erasure deletes it.
pub fn exact_key(form_id: &str) -> String {
    format!("exact-release:{form_id}")
}

#[derive(Serialize, Deserialize)]
struct Release {
    /// A digest of all else on which the breakdown depends: the settings, and the public questions.
    basis: String,
    /// The whole steps' submissions.
    submissions: u64,
    breakdown: Breakdown,
}

impl Release {
    /// Only erasures and rebuilds lower the submissions. Once a whole step has gone, the old breakdown would mislead.
    fn still_stands(&self, basis: &str, submissions: u64, step: u64) -> bool {
        self.basis == basis && submissions.abs_diff(self.submissions) < step
    }
}

pub enum ReleaseStore {
    Tables(Database),
    /// In external mode, where tallyd has no tables.
    Redis(Keyspace),
}

pub struct Releases {
    store: ReleaseStore,
    step: u64,
    round_to: u32,
    outage: Outage,
}

impl Releases {
    pub fn new(store: ReleaseStore, settings: &StatisticsSettings) -> Self {
        let outage = Outage::new("storing a form's public breakdown");
        Self { store, step: settings.release_step.into(), round_to: settings.round_to, outage }
    }

    fn is_exact(&self) -> bool {
        self.round_to == 1
    }

    /// The erasures that end a release. They are counted before the applicants, so that a breakdown which holds an
    /// erased person is never stored under the newer count.
    pub async fn erasures(&self, form_id: &str) -> StoreResult<i64> {
        let ReleaseStore::Tables(database) = &self.store else { return Ok(0) };
        if !self.is_exact() || self.step == 1 {
            return Ok(0);
        }
        let count = async |mut connection: Connection| {
            let sql = "select count(*) from tallyd_erased where form_id = $1";
            let erasures = connection.number(sql, &[Param::text(form_id)]).await?;
            connection.finish(erasures)
        };
        database.read(count).await
    }

    /// Puts the release that stands in the place of the tally's own. Returns `false` if the store failed: the
    /// breakdown is then empty, since one that is not stored could differ from the next.
    pub async fn hold(&self, form_id: &str, tallied: &mut Tallied, erasures: i64) -> bool {
        if self.step == 1 {
            return true;
        }
        let basis = format!("{} {} {erasures} {}", self.step, self.round_to, tallied.public_questions);
        let candidate = Release {
            basis: format!("{:016x}", xxhash_rust::xxh3::xxh3_64(basis.as_bytes())),
            submissions: tallied.submissions - tallied.submissions % self.step,
            breakdown: std::mem::take(&mut tallied.statistics.released),
        };
        let standing = self.standing(form_id, candidate, tallied.submissions).await;
        self.outage.note(&standing);
        standing.map(|breakdown| tallied.statistics.released = breakdown).is_ok()
    }

    async fn standing(&self, form_id: &str, candidate: Release, submissions: u64) -> StoreResult<Breakdown> {
        let stored_text = self.read(form_id).await?;
        match serde_json::from_str::<Release>(&stored_text) {
            Ok(stored) if stored.still_stands(&candidate.basis, submissions, self.step) => return Ok(stored.breakdown),
            Err(_) if candidate.submissions == 0 => return Ok(candidate.breakdown),
            _ => {}
        }
        // Of two processes that come to the same step, both show what the first has stored.
        let winner = self.replace(form_id, &stored_text, &serde_json::json!(candidate).to_string()).await?;
        let winner = serde_json::from_str::<Release>(&winner).ok().filter(|winner| winner.basis == candidate.basis);
        Ok(winner.map(|winner| winner.breakdown).unwrap_or_default())
    }

    fn key(&self, keyspace: &Keyspace, form_id: &str) -> String {
        keyspace.key(if self.is_exact() { exact_key(form_id) } else { format!("release:{form_id}") })
    }

    /// Empty if there is none.
    async fn read(&self, form_id: &str) -> StoreResult<String> {
        match &self.store {
            ReleaseStore::Redis(keyspace) => {
                let read = redis::cmd("GETEX").arg(self.key(keyspace, form_id)).arg("EX").arg(KEPT_SECONDS).to_owned();
                Ok(keyspace.redis.run::<Option<String>>(&read).await?.unwrap_or_default())
            }
            ReleaseStore::Tables(database) => database.read(|connection| select(connection, form_id)).await,
        }
    }

    /// Returns the release that stands afterwards.
    async fn replace(&self, form_id: &str, expected: &str, release: &str) -> StoreResult<String> {
        match &self.store {
            ReleaseStore::Redis(keyspace) => {
                let mut call = Call::default();
                call.key(self.key(keyspace, form_id)).arg(expected).arg(release).arg(KEPT_SECONDS);
                keyspace.run(&REPLACE, &call).await
            }
            ReleaseStore::Tables(database) => {
                let replace = async |mut connection: Connection| {
                    let sql = "insert into tallyd_releases as t (form_id, is_exact, breakdown) values ($1, $2, $3) \
                        on conflict (form_id) do update set is_exact = excluded.is_exact, breakdown = excluded.breakdown \
                        where t.breakdown = $4";
                    let is_exact = Param::int(self.is_exact().into());
                    connection
                        .execute(sql, &[Param::text(form_id), is_exact, Param::text(release), Param::text(expected)])
                        .await?;
                    select(connection, form_id).await
                };
                database.read(replace).await
            }
        }
    }
}

async fn select(mut connection: Connection, form_id: &str) -> StoreResult<String> {
    let sql = "select breakdown from tallyd_releases where form_id = $1";
    let release = connection.texts(sql, &[Param::text(form_id)]).await?.concat();
    connection.finish(release)
}
