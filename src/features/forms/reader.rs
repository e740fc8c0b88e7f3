//! Reads a form's statistics, cache-aside with leases. Of all the processes that miss a form, only the lease's holder
//! queries the database. Its result is stored only if no eviction came in between.

use std::sync::{Arc, LazyLock, OnceLock};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

use super::answer::{Dimension, Request};
use super::releases::Releases;
use super::settings::{StatisticsSettings, Visibility};
use super::sources::Sources;
use super::statistics::Statistics;
use crate::calendar::Calendar;
use crate::config::Config;
use crate::pipeline::Liveness;
use crate::stores::redis::{Call, Keyspace, Script};
use crate::stores::sql::{READ_TIMEOUT, Select};
use crate::util::unique_token;
use crate::web::{Answer, CacheMeter, Code, Origin, Problem, Recent};

static LOOK_UP: LazyLock<Script> = LazyLock::new(|| Script::new("allow-oom", include_str!("look_up.lua")));
static FILL: LazyLock<Script> = LazyLock::new(|| Script::new("", include_str!("fill.lua")));
/// Only ends a lease. Unlike [`FILL`], it also runs in a full Redis.
static END_LEASE: LazyLock<Script> = LazyLock::new(|| Script::new("allow-oom", include_str!("fill.lua")));
static RENEW: LazyLock<Script> = LazyLock::new(|| Script::new("allow-oom", include_str!("renew.lua")));

/// A lease is short, and is renewed during the query, since readers must wait out the lease of a holder that is gone.
const LEASE_MILLIS: u64 = 800;
const RENEW_EVERY: Duration = Duration::from_millis(200);
/// How often a reader looks for the entry while another process holds the lease.
const POLL_EVERY: Duration = Duration::from_millis(20);

/// In an answer's slot, the bit after those of the dimensions.
const ADMIN_BIT: usize = 1 << Dimension::NAMED.len();
const ANSWER_SLOTS: usize = 2 * ADMIN_BIT;

/// The keys of a form's entry and of its lease, without their prefix. The entry's key is published.
pub fn keys_of(form_id: &str) -> Vec<String> {
    vec![format!("statistics:v1:{form_id}"), format!("lease:{form_id}")]
}

#[derive(Serialize, Deserialize)]
struct Entry {
    /// The settings and the Redis process that the entry is good for. `look_up.lua` needs this field to come first.
    basis: String,
    #[serde(flatten)]
    statistics: Statistics,
}

struct Computed {
    statistics: Statistics,
    /// False if the release store failed. The public breakdown is then withheld for now.
    is_cacheable: bool,
}

struct Fetched {
    statistics: Statistics,
    is_cacheable: bool,
    is_stale: bool,
    origin: Origin,
    /// Each answer is rendered once, into its [`answer_slot`].
    answers: [OnceLock<Answer>; ANSWER_SLOTS],
    /// What the public gets for a private form.
    refusal: OnceCell<Problem>,
}

impl Fetched {
    fn estimated_bytes(&self) -> usize {
        const BASE_BYTES: usize = 8192;
        const BYTES_PER_BUCKET: usize = 512;

        let Statistics { live, days, .. } = &self.statistics;
        let question_buckets: usize = live.questions.iter().map(|question| question.buckets.len()).sum();
        BASE_BYTES + BYTES_PER_BUCKET * (live.faculty.len() + days.len() + question_buckets)
    }
}

/// Has one bit for each dimension that the request names, and one for an admin.
fn answer_slot(request: Request<'_>) -> usize {
    let mut slot = if request.is_admin() { ADMIN_BIT } else { 0 };
    for dimension in request.dimensions {
        slot |= 1 << (*dimension as usize);
    }
    slot
}

/// A digest of the settings that a cached entry depends on.
fn fingerprint(config: &Config, settings: &StatisticsSettings) -> String {
    let database = &config.database;
    let inputs = (
        config.time_zone,
        settings.release_step,
        settings.round_to,
        database.mode,
        database.time_zone,
        &database.queries,
    );
    let digest = xxhash_rust::xxh3::xxh3_64(serde_json::json!(inputs).to_string().as_bytes());
    format!("{digest:016x}")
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
        Arc::new(Self {
            keyspace,
            sources,
            releases,
            liveness,
            calendar,
            settings: settings.clone(),
            fingerprint: fingerprint(config, settings),
            recent: Recent::new(Fetched::estimated_bytes),
            meter: CacheMeter::new(super::NAME),
        })
    }

    pub(super) fn sources(&self) -> Result<&Sources, Problem> {
        let missing =
            || Code::NotFound.because("statistics need database.queries.forms and database.queries.applications");
        self.sources.as_ref().ok_or_else(missing)
    }

    pub(super) async fn answer(self: &Arc<Self>, request: Request<'_>) -> Result<Answer, Problem> {
        let form_id = request.form_id;
        let fetched = self.recent.get(form_id.to_owned(), |form_id| self.clone().fetch(form_id.clone())).await?;

        let visibility = fetched.statistics.visibility.unwrap_or(self.settings.visibility);
        if visibility == Visibility::Private && !request.is_admin() {
            let refusal = Box::pin(fetched.refusal.get_or_init(|| self.as_if_unknown(form_id))).await;
            return Err(refusal.clone());
        }

        self.meter.count(&fetched.origin);
        let answer = fetched.answers[answer_slot(request)].get_or_init(|| self.render(&fetched, request));
        Ok(answer.clone())
    }

    fn render(&self, fetched: &Fetched, request: Request<'_>) -> Answer {
        let body = fetched.statistics.answer(request, &self.settings, fetched.is_stale, self.calendar.today());
        if request.is_admin() || fetched.is_stale || !fetched.is_cacheable {
            Answer::private(&body)
        } else {
            Answer::public(&body)
        }
    }

    /// A request for an unknown form queries the database, and so fails during an outage. A request for a private form
    /// must fail in the same way, or an outage would reveal that the form exists.
    async fn as_if_unknown(&self, form_id: &str) -> Problem {
        let Some(sources) = &self.sources else { return no_such_form() };
        let looked_up = sources.forms.each(Select::Keys(&[form_id]), |_| Ok(())).await;
        if looked_up.is_ok() { no_such_form() } else { Problem::database_down() }
    }

    /// A script call with the keys of the form's entry and lease.
    fn call(&self, form_id: &str) -> Call {
        let mut call = Call::default();
        for key in keys_of(form_id) {
            call.key(self.keyspace.key(key));
        }
        call
    }

    async fn fetch(self: Arc<Self>, form_id: String) -> Result<Fetched, Problem> {
        let (computed, origin) = self.look_up(&form_id).await?;
        // Without Redis no heartbeat can be read, and yet workers go on writing to the database.
        let is_stale = !origin.is_fallback() && self.liveness.is_stale().await;
        Ok(Fetched {
            statistics: computed.statistics,
            is_cacheable: computed.is_cacheable,
            is_stale,
            origin,
            answers: Default::default(),
            refusal: OnceCell::new(),
        })
    }

    /// Takes the statistics from Redis, computes them under the lease, or waits for the lease's holder.
    async fn look_up(&self, form_id: &str) -> Result<(Computed, Origin), Problem> {
        // Without the queries, not even a cached entry is served.
        self.sources()?;

        let token = unique_token();
        let started = Instant::now();
        let mut is_damaged = false;
        loop {
            let mut call = self.call(form_id);
            call.arg(&self.fingerprint).arg(is_damaged).arg(&token).arg(LEASE_MILLIS);
            let Ok((reply, text)) = self.keyspace.run::<(String, Vec<u8>)>(&LOOK_UP, &call).await else {
                return Ok((self.compute(form_id).await?, Origin::fallback()));
            };

            match reply.as_str() {
                "hit" => match serde_json::from_slice::<Entry>(&text) {
                    Ok(Entry { statistics, .. }) => {
                        return Ok((Computed { statistics, is_cacheable: true }, Origin::cached()));
                    }
                    Err(_) => is_damaged = true,
                },
                "leased" => {
                    let basis = String::from_utf8_lossy(&text).into();
                    return Ok((self.fill(form_id, &token, basis).await?, Origin::computed()));
                }
                // Others may keep winning the lease of a form that is evicted faster than it is filled.
                _ if started.elapsed() > READ_TIMEOUT => {
                    return Ok((self.compute(form_id).await?, Origin::computed()));
                }
                _ => {
                    // The lease's holder will replace a damaged entry.
                    is_damaged = false;
                    tokio::time::sleep(POLL_EVERY).await;
                }
            }
        }
    }

    /// Computes the statistics from the database, without the cache.
    async fn compute(&self, form_id: &str) -> Result<Computed, Problem> {
        let erasures = self.releases.count_erasures(form_id).await.map_err(|_| Problem::database_down())?;
        let tallied = self.sources()?.tally(form_id, &self.calendar, &self.settings).await;
        let mut tallied = tallied.map_err(|_| Problem::database_down())?.ok_or_else(no_such_form)?;
        let is_cacheable = self.releases.apply(form_id, &mut tallied, erasures).await;
        Ok(Computed { statistics: tallied.statistics, is_cacheable })
    }

    /// Computes the statistics while renewing the lease, and then caches them.
    async fn fill(&self, form_id: &str, token: &str, basis: String) -> Result<Computed, Problem> {
        let renew = async {
            loop {
                tokio::time::sleep(RENEW_EVERY).await;
                self.keyspace.run::<()>(&RENEW, self.call(form_id).arg(token).arg(LEASE_MILLIS)).await.ok();
            }
        };
        let computed: Result<Computed, Problem> = tokio::select! {
            computed = self.compute(form_id) => computed,
            never = renew => never,
        };

        match computed {
            Ok(Computed { statistics, is_cacheable: true }) if self.ttl_millis() > 0 => {
                let entry = Entry { basis, statistics };
                let text = serde_json::to_string(&entry).unwrap_or_default();
                self.end_lease(form_id, token, &text).await;
                Ok(Computed { statistics: entry.statistics, is_cacheable: true })
            }
            uncached => {
                self.end_lease(form_id, token, "").await;
                uncached
            }
        }
    }

    /// Also stores `entry`, unless that is empty. A failure is ignored: the answer is good either way, and a lease
    /// that cannot be ended runs out.
    async fn end_lease(&self, form_id: &str, token: &str, entry: &str) {
        let ttl_millis = self.ttl_millis();
        let filled = self.keyspace.run::<()>(&FILL, self.call(form_id).arg(token).arg(entry).arg(ttl_millis)).await;
        if filled.is_err() {
            self.keyspace.run::<()>(&END_LEASE, self.call(form_id).arg(token).arg("").arg(ttl_millis)).await.ok();
        }
    }

    fn ttl_millis(&self) -> u64 {
        self.settings.cache_ttl.as_millis() as u64
    }
}

pub(super) fn no_such_form() -> Problem {
    Code::FormNotFound.because("there is no form with this id")
}
