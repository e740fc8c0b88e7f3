//! A form's public breakdown is stored when it is first read, and shown unchanged until the next step. Otherwise an
//! edit or a late event could be deduced by comparing two answers within a step.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use super::settings::StatisticsSettings;
use super::statistics::Breakdown;
use super::tally::Tallied;
use crate::stores::redis::{Call, Keyspace, Script};
use crate::stores::sql::{Connection, Database, Param};
use crate::stores::{Outage, StoreResult};

static REPLACE: LazyLock<Script> = LazyLock::new(|| Script::new("", include_str!("replace_release.lua")));

/// How long Redis keeps a release after its last use.
const RETENTION_SECONDS: u64 = 400 * 86_400;

/// In external mode, the key of a release that is not rounded. An erasure deletes this key.
pub fn exact_key(form_id: &str) -> String {
    format!("exact-release:{form_id}")
}

#[derive(Serialize, Deserialize)]
struct Release {
    /// A digest of the breakdown's other inputs: the settings, the number of erasures and the public questions.
    basis: String,
    /// The number of submissions, rounded down to whole steps.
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

    /// Counts the erasures that end a release. Call this before counting the applicants, so that a breakdown which
    /// holds an erased person is never stored under the newer count.
    pub async fn count_erasures(&self, form_id: &str) -> StoreResult<i64> {
        let ReleaseStore::Tables(database) = &self.store else { return Ok(0) };
        if !self.is_exact() || self.step == 1 {
            return Ok(0);
        }

        let count = async |mut connection: Connection| {
            let sql = "select count(*) from tallyd_erased where form_id = $1";
            let erasures = connection.number(sql, &[Param::text(form_id)]).await?;
            connection.release_with(erasures)
        };
        database.read(count).await
    }

    /// Replaces the tally's released breakdown with that of the release that stands.
    ///
    /// Returns `false` if the store failed. The released breakdown is then empty, since a breakdown that is not stored
    /// could differ from the next answer's.
    pub async fn apply(&self, form_id: &str, tallied: &mut Tallied, erasures: i64) -> bool {
        if self.step == 1 {
            return true;
        }

        let basis = format!("{} {} {erasures} {}", self.step, self.round_to, tallied.public_questions);
        let candidate = Release {
            basis: format!("{:016x}", xxhash_rust::xxh3::xxh3_64(basis.as_bytes())),
            submissions: tallied.submissions - tallied.submissions % self.step,
            breakdown: std::mem::take(&mut tallied.statistics.released),
        };
        let standing = self.standing_breakdown(form_id, candidate, tallied.submissions).await;
        self.outage.note(&standing);

        let Ok(breakdown) = standing else { return false };
        tallied.statistics.released = breakdown;
        true
    }

    /// Returns the stored breakdown if its release still stands, and otherwise tries to store `candidate`.
    async fn standing_breakdown(&self, form_id: &str, candidate: Release, submissions: u64) -> StoreResult<Breakdown> {
        let stored_text = self.read(form_id).await?;
        match serde_json::from_str::<Release>(&stored_text) {
            Ok(stored) if stored.still_stands(&candidate.basis, submissions, self.step) => return Ok(stored.breakdown),
            // Before the first whole step there is nothing to store.
            Err(_) if candidate.submissions == 0 => return Ok(candidate.breakdown),
            _ => {}
        }

        // If two processes reach the same step, both show what the first has stored.
        let candidate_text = serde_json::json!(candidate).to_string();
        let winner_text = self.replace(form_id, &stored_text, &candidate_text).await?;
        match serde_json::from_str::<Release>(&winner_text) {
            Ok(winner) if winner.basis == candidate.basis => Ok(winner.breakdown),
            _ => Ok(Breakdown::default()),
        }
    }

    fn key(&self, keyspace: &Keyspace, form_id: &str) -> String {
        keyspace.key(if self.is_exact() { exact_key(form_id) } else { format!("release:{form_id}") })
    }

    /// The stored release as JSON, or the empty text if there is none.
    async fn read(&self, form_id: &str) -> StoreResult<String> {
        match &self.store {
            ReleaseStore::Redis(keyspace) => {
                let mut command = redis::cmd("GETEX");
                command.arg(self.key(keyspace, form_id)).arg("EX").arg(RETENTION_SECONDS);
                Ok(keyspace.redis.run::<Option<String>>(&command).await?.unwrap_or_default())
            }
            ReleaseStore::Tables(database) => database.read(|connection| select_release(connection, form_id)).await,
        }
    }

    /// Stores `release` if the stored release is still `expected`. Returns the release that is stored afterwards.
    async fn replace(&self, form_id: &str, expected: &str, release: &str) -> StoreResult<String> {
        match &self.store {
            ReleaseStore::Redis(keyspace) => {
                let mut call = Call::default();
                call.key(self.key(keyspace, form_id)).arg(expected).arg(release).arg(RETENTION_SECONDS);
                keyspace.run(&REPLACE, &call).await
            }
            ReleaseStore::Tables(database) => {
                let replace = async |mut connection: Connection| {
                    let sql = "insert into tallyd_releases as t (form_id, is_exact, breakdown) values ($1, $2, $3) \
                        on conflict (form_id) do update set is_exact = excluded.is_exact, breakdown = excluded.breakdown \
                        where t.breakdown = $4";
                    let is_exact = Param::int(self.is_exact().into());
                    let params = [Param::text(form_id), is_exact, Param::text(release), Param::text(expected)];
                    connection.execute(sql, &params).await?;
                    select_release(connection, form_id).await
                };
                database.read(replace).await
            }
        }
    }
}

async fn select_release(mut connection: Connection, form_id: &str) -> StoreResult<String> {
    let sql = "select breakdown from tallyd_releases where form_id = $1";
    let release = connection.texts(sql, &[Param::text(form_id)]).await?.concat();
    connection.release_with(release)
}
