//! Reads a form's statistics, cache-aside with leases: of all processes that miss a form, one queries, and
//! what it read is stored only if no eviction came in between.

use std::sync::{Arc, LazyLock, OnceLock};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

use super::answer::Dimension;
use super::releases::Releases;
use super::settings::{StatisticsSettings, Visibility};
use super::sources::Sources;
use super::tally::Statistics;
use crate::calendar::Calendar;
use crate::config::Config;
use crate::pipeline::Liveness;
use crate::stores::redis::{Call, Keyspace, Script};
use crate::stores::sql::{READ_TIMEOUT, Select};
use crate::util::unique_token;
use crate::web::{Answer, CacheMeter, Code, Origin, Problem, Recent};

static LOOK_UP: LazyLock<Script> = LazyLock::new(|| Script::new("allow-oom", include_str!("look_up.lua")));
static FILL: LazyLock<Script> = LazyLock::new(|| Script::new("", include_str!("fill.lua")));
static RELEASE: LazyLock<Script> = LazyLock::new(|| Script::new("allow-oom", include_str!("fill.lua")));
static RENEW: LazyLock<Script> = LazyLock::new(|| {
    let body = "local _, lease = key(), key() if redis.call('GET', lease) == arg() then redis.call('PEXPIRE', lease, arg()) end";
    Script::new("allow-oom", body)
});

/// Short, and renewed during the query, since readers wait out the lease of a holder that is gone.
const LEASE_MILLIS: u64 = 800;
const RENEW_EVERY: Duration = Duration::from_millis(200);
const ASK_AGAIN: Duration = Duration::from_millis(20);

/// A form's entry, which is published, and its lease; without their prefix.
pub fn keys_of(form_id: &str) -> Vec<String> {
    vec![format!("statistics:v1:{form_id}"), format!("lease:{form_id}")]
}

#[derive(Serialize, Deserialize)]
struct Entry {
    /// The settings and the Redis process that it is good for. First, since a script compares it.
    basis: String,
    #[serde(flatten)]
    statistics: Statistics,
}

struct Computed {
    statistics: Statistics,
    /// Otherwise the public breakdown is withheld for now, and nobody may keep the statistics.
    is_lasting: bool,
}

struct Fetched {
    statistics: Statistics,
    is_lasting: bool,
    is_stale: bool,
    origin: Origin,
    /// One bit for each dimension, and one for admin.
    answers: [OnceLock<Answer>; 32],
    /// What the public gets of a private form.
    refusal: OnceCell<Problem>,
}

pub struct Reader {
    keyspace: Keyspace,
    /// `None` in external mode without the queries.
    sources: Option<Sources>,
    releases: Releases,
    liveness: Liveness,
    pub(super) calendar: Calendar,
    pub(super) settings: StatisticsSettings,
    fingerprint: String,
    recent: Recent<String, Fetched>,
    meter: CacheMeter,
}

impl Reader {
    pub fn new(
        keyspace: Keyspace,
        sources: Option<Sources>,
        releases: Releases,
        liveness: Liveness,
        calendar: Calendar,
        config: &Config,
        settings: &StatisticsSettings,
    ) -> Arc<Self> {
        let database = &config.database;
        let inputs = (
            config.time_zone,
            settings.release_step,
            settings.round_to,
            database.mode,
            database.time_zone,
            &database.queries,
        );
        let fingerprint = xxhash_rust::xxh3::xxh3_64(serde_json::json!(inputs).to_string().as_bytes());
        Arc::new(Self {
            keyspace,
            sources,
            releases,
            liveness,
            calendar,
            settings: settings.clone(),
            fingerprint: format!("{fingerprint:016x}"),
            recent: Recent::new(|fetched| {
                let Statistics { live, days, .. } = &fetched.statistics;
                8192 + 512
                    * (live.faculty.len()
                        + days.len()
                        + live.questions.iter().map(|it| it.buckets.len()).sum::<usize>())
            }),
            meter: CacheMeter::new(super::NAME),
        })
    }

    pub(super) fn sources(&self) -> Result<&Sources, Problem> {
        let missing =
            || Code::NotFound.because("statistics need database.queries.forms and database.queries.applications");
        self.sources.as_ref().ok_or_else(missing)
    }

    /// No `dimensions` means all.
    pub(super) async fn answer(
        self: &Arc<Self>,
        id: &str,
        dimensions: &[Dimension],
        admin: bool,
    ) -> Result<Answer, Problem> {
        let fetched = self.recent.get(id.to_owned(), |id| self.clone().fetch(id.clone())).await?;
        if !admin && fetched.statistics.visibility.unwrap_or(self.settings.visibility) != Visibility::Public {
            return Err(Box::pin(fetched.refusal.get_or_init(|| self.as_if_unknown(id))).await.clone());
        }
        self.meter.count(&fetched.origin);
        let slot = dimensions.iter().fold(usize::from(admin) << 4, |bits, dimension| bits | 1 << *dimension as usize);
        let render = || {
            let wanted = |dimension: Dimension| dimensions.is_empty() || dimensions.contains(&dimension);
            let answer =
                fetched.statistics.answer(id, wanted, &self.settings, admin, fetched.is_stale, self.calendar.today());
            if admin || fetched.is_stale || !fetched.is_lasting {
                Answer::private(&answer)
            } else {
                Answer::public(&answer)
            }
        };
        Ok(fetched.answers[slot].get_or_init(render).clone())
    }

    /// An unknown form is looked for in the database. A private one must fail with it too, or an outage would show it.
    async fn as_if_unknown(&self, id: &str) -> Problem {
        let Some(sources) = &self.sources else { return no_such_form() };
        let looked_up = sources.forms.each(Select::Keys(&[id]), |_| Ok(())).await;
        if looked_up.is_ok() { no_such_form() } else { Problem::database_down() }
    }

    fn call(&self, id: &str) -> Call {
        let mut call = Call::default();
        for key in keys_of(id) {
            call.key(self.keyspace.key(key));
        }
        call
    }

    async fn fetch(self: Arc<Self>, id: String) -> Result<Fetched, Problem> {
        let (Computed { statistics, is_lasting }, origin) = self.look_up(&id).await?;
        // Without Redis no heartbeat can be read, and yet workers go on writing to the database.
        let is_stale = !origin.is_fallback() && self.liveness.is_stale().await;
        Ok(Fetched { statistics, is_lasting, is_stale, origin, answers: Default::default(), refusal: OnceCell::new() })
    }

    async fn look_up(&self, id: &str) -> Result<(Computed, Origin), Problem> {
        self.sources()?;
        let token = unique_token();
        let started = Instant::now();
        let mut damaged = false;
        loop {
            let mut call = self.call(id);
            call.arg(&self.fingerprint).arg(damaged).arg(&token).arg(LEASE_MILLIS);
            let Ok((reply, text)) = self.keyspace.run::<(String, Vec<u8>)>(&LOOK_UP, &call).await else {
                return Ok((self.compute(id).await?, Origin::fallback()));
            };
            match reply.as_str() {
                "hit" => match serde_json::from_slice::<Entry>(&text) {
                    Ok(Entry { statistics, .. }) => {
                        return Ok((Computed { statistics, is_lasting: true }, Origin::new(false)));
                    }
                    Err(_) => damaged = true,
                },
                "leased" => {
                    let basis = String::from_utf8_lossy(&text).into();
                    return Ok((self.fill(id, &token, basis).await?, Origin::new(true)));
                }
                // Others may keep winning the lease of a form that is evicted faster than it is filled.
                _ if started.elapsed() > READ_TIMEOUT => {
                    return Ok((self.compute(id).await?, Origin::new(true)));
                }
                _ => {
                    damaged = false;
                    tokio::time::sleep(ASK_AGAIN).await;
                }
            }
        }
    }

    async fn compute(&self, id: &str) -> Result<Computed, Problem> {
        let erasures = self.releases.erasures(id).await.map_err(|_| Problem::database_down())?;
        let tallied = self.sources()?.compute(id, &self.calendar, &self.settings).await;
        let mut tallied = tallied.map_err(|_| Problem::database_down())?.ok_or_else(no_such_form)?;
        let is_lasting = self.releases.hold(id, &mut tallied, erasures).await;
        Ok(Computed { statistics: tallied.statistics, is_lasting })
    }

    async fn fill(&self, id: &str, token: &str, basis: String) -> Result<Computed, Problem> {
        let renew = async {
            loop {
                tokio::time::sleep(RENEW_EVERY).await;
                self.keyspace.run::<()>(&RENEW, self.call(id).arg(token).arg(LEASE_MILLIS)).await.ok();
            }
        };
        let computed = tokio::select! {
            computed = self.compute(id) => computed,
            never = renew => never,
        };
        let is_lasting = computed.as_ref().is_ok_and(|computed| computed.is_lasting);
        let entry = computed.map(|computed| Entry { basis, statistics: computed.statistics });
        let ttl = self.settings.cache_ttl.as_millis() as u64;
        let text =
            entry.as_ref().ok().filter(|_| ttl > 0 && is_lasting).and_then(|entry| serde_json::to_string(entry).ok());
        let write = async |script: &Script, text: &str| {
            self.keyspace.run::<()>(script, self.call(id).arg(token).arg(text).arg(ttl)).await
        };
        // The answer is good either way, and a lease that cannot be ended runs out.
        if write(&FILL, &text.unwrap_or_default()).await.is_err() {
            write(&RELEASE, "").await.ok();
        }
        Ok(Computed { statistics: entry?.statistics, is_lasting })
    }
}

pub(super) fn no_such_form() -> Problem {
    Code::FormNotFound.because("there is no form with this id")
}
