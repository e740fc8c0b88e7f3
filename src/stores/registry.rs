//! A schema registry with Confluent's API. Only its word that it has no such schema rejects a record.

use std::collections::HashMap;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::Deserialize;
use ureq::tls::{RootCerts, TlsConfig, TlsProvider};

use crate::config::UsageError;
use crate::decode::{Failure, Language, SchemaId, SchemaSource, SchemaText};
use crate::util::lock;

const TIMEOUT: Duration = Duration::from_secs(10);
/// How long a reader waits for a schema that is new, and for one whose look-up has been slow or failed. The
/// look-up goes on after that, while the reader sees to its other partitions.
const PATIENCE: (Duration, Duration) = (Duration::from_secs(2), Duration::from_millis(50));
/// After each unknown id, so that a topic of junk causes at most a hundred look-ups a second.
const REST: Duration = Duration::from_millis(10);
const UNKNOWN_FOR: Duration = Duration::from_secs(10);
const MAX_ENTRIES: usize = 2000;
const MAX_REFERENCES: usize = 200;
const MAX_ANSWER_BYTES: u64 = 4 << 20;
/// An id that no schema has. Asking for it takes the same rights as any other.
const PROBE: &str = "schemas/ids/2147483647";
const NO_SUCH_SCHEMA: u32 = 40403;

#[derive(Clone)]
pub struct Registry(Arc<Inner>);

struct Inner {
    /// Without credentials, and without a slash at its end.
    url: String,
    authorization: Option<String>,
    agent: ureq::Agent,
    entries: Mutex<HashMap<SchemaId, Entry>>,
    answered: Condvar,
}

#[derive(Default)]
struct Entry {
    is_being_asked: bool,
    last: Option<(Instant, Result<Arc<SchemaText>, Failure>)>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Registered {
    schema: String,
    schema_type: Option<Language>,
    references: Option<Vec<Reference>>,
}

#[derive(Deserialize)]
struct Reference {
    name: String,
    subject: String,
    version: i64,
}

#[derive(Deserialize)]
struct Refusal {
    error_code: u32,
}

/// Why a request brought no word from the registry on a schema.
struct RequestError {
    /// Of an HTTP answer that was not expected.
    status: Option<u16>,
    cause: String,
}

impl From<String> for RequestError {
    fn from(cause: String) -> Self {
        Self { status: None, cause }
    }
}

impl From<RequestError> for Failure {
    fn from(error: RequestError) -> Self {
        Self::Unavailable(error.cause)
    }
}

impl Registry {
    pub fn new(url: &str) -> Result<Self, UsageError> {
        let is_plain = |url: &url::Url| url.query().is_none() && url.fragment().is_none();
        let mut url = (url::Url::parse(url).ok())
            .filter(|url| matches!(url.scheme(), "http" | "https") && is_plain(url))
            .ok_or_else(|| {
                UsageError::in_settings(
                    "schema_registry.url: must be http[s]://[USER:PASSWORD@]HOST[:PORT][/PATH], with a password's \
                    / ? # and % percent-encoded",
                )
            })?;
        let credentials = format!("{}:{}", url.username(), url.password().unwrap_or_default());
        let authorization = (credentials != ":")
            .then(|| format!("Basic {}", BASE64_STANDARD.encode(Vec::from_iter(percent_decode_str(&credentials)))));
        url.set_username("").and(url.set_password(None)).ok();
        let tls = TlsConfig::builder().provider(TlsProvider::NativeTls).root_certs(RootCerts::PlatformVerifier);
        let config = ureq::Agent::config_builder().tls_config(tls.build()).timeout_global(Some(TIMEOUT));
        let agent = config.http_status_as_error(false).max_redirects(0).proxy(None).build().new_agent();
        let url = url.as_str().trim_end_matches('/').into();
        let entries = Mutex::default();
        let answered = Condvar::new();
        Ok(Self(Arc::new(Inner { url, authorization, agent, entries, answered })))
    }

    /// Blocks.
    pub fn probe(&self) -> Result<(), String> {
        self.0.get(PROBE).map(drop).map_err(|error| error.cause)
    }
}

impl SchemaSource for Registry {
    fn schema(&self, id: SchemaId) -> Result<Arc<SchemaText>, Failure> {
        let mut entries = lock(&self.0.entries);
        if entries.len() >= MAX_ENTRIES {
            // What was found stays, unless that alone is too much.
            let is_found = |entry: &Entry| matches!(entry.last, Some((_, Ok(_))));
            let keeps_found = entries.values().filter(|entry| is_found(entry)).count() < MAX_ENTRIES / 2;
            entries.retain(|_, entry| entry.is_being_asked || (keeps_found && is_found(entry)));
        }
        let entry = entries.entry(id).or_default();
        let patience = match &entry.last {
            Some((_, Ok(schema))) => return Ok(schema.clone()),
            Some((at, Err(unknown @ Failure::Rejected(_)))) if at.elapsed() < UNKNOWN_FOR => {
                return Err(unknown.clone());
            }
            Some((_, Err(Failure::Unavailable(_)))) => PATIENCE.1,
            _ => {
                entry.last = None;
                PATIENCE.0
            }
        };
        if !std::mem::replace(&mut entry.is_being_asked, true) {
            let inner = self.0.clone();
            std::thread::spawn(move || inner.look_up(id));
        }
        let is_open = |entries: &mut HashMap<SchemaId, Entry>| entries.get(&id).is_some_and(|it| it.is_being_asked);
        let waited = self.0.answered.wait_timeout_while(entries, patience, is_open);
        let mut entries = waited.unwrap_or_else(PoisonError::into_inner).0;
        let slow = || (Instant::now(), Err(Failure::Unavailable("the schema registry is slow to answer".into())));
        entries.entry(id).or_default().last.get_or_insert_with(slow).1.clone()
    }
}

impl Inner {
    fn look_up(&self, id: SchemaId) {
        let fetched = self.fetch(id).map(Arc::new);
        if matches!(fetched, Err(Failure::Rejected(_))) {
            std::thread::sleep(REST);
        }
        lock(&self.entries).insert(id, Entry { is_being_asked: false, last: Some((Instant::now(), fetched)) });
        self.answered.notify_all();
    }

    fn fetch(&self, id: SchemaId) -> Result<SchemaText, Failure> {
        let unknown = || Failure::Rejected(format!("the schema registry has no schema {id}"));
        let path = match id {
            // The registry's ids are signed, and it would answer this one with a plain 404.
            SchemaId::Number(number) if i32::try_from(number).is_err() => return Err(unknown()),
            SchemaId::Number(_) => format!("schemas/ids/{id}"),
            SchemaId::Guid(_) => format!("schemas/guids/{id}"),
        };
        let registered = match self.get(&path) {
            // A registry that knows ids, and no such path, has no GUIDs at all.
            Err(RequestError { status: Some(404), .. }) if matches!(id, SchemaId::Guid(_)) => {
                self.get(PROBE).map(|_| None)
            }
            answer => answer,
        };
        let registered = registered?.ok_or_else(unknown)?;
        let language = registered.schema_type.unwrap_or_default();
        let mut references = Vec::new();
        if !matches!(language, Language::Json) {
            self.add_references(&registered, &mut Vec::new(), &mut references)?;
        }
        Ok(SchemaText { language, text: registered.schema, references })
    }

    fn add_references(
        &self,
        of: &Registered,
        seen: &mut Vec<String>,
        all: &mut Vec<(String, String)>,
    ) -> Result<(), RequestError> {
        for Reference { name, subject, version } in of.references.iter().flatten() {
            if seen.contains(name) {
                continue;
            }
            if seen.len() == MAX_REFERENCES {
                return Err(format!("a schema refers to more than {MAX_REFERENCES} others").into());
            }
            seen.push(name.clone());
            let path = format!("subjects/{}/versions/{version}", utf8_percent_encode(subject, NON_ALPHANUMERIC));
            let referred = self.get(&format!("{path}?deleted=true"))?;
            let referred =
                referred.ok_or_else(|| format!("the schema registry lacks {path}, which a schema refers to"))?;
            self.add_references(&referred, seen, all)?;
            all.push((name.clone(), referred.schema));
        }
        Ok(())
    }

    /// `None`: the registry itself says that it has no such schema.
    fn get(&self, path: &str) -> Result<Option<Registered>, RequestError> {
        let mut request = self.agent.get(format!("{}/{path}", self.url));
        if let Some(authorization) = &self.authorization {
            request = request.header("Authorization", authorization);
        }
        let unreachable = |error: ureq::Error| format!("the schema registry is unreachable: {error}");
        let mut response = request.call().map_err(unreachable)?;
        let body = response.body_mut().with_config().limit(MAX_ANSWER_BYTES).read_to_vec().map_err(unreachable)?;
        match response.status().as_u16() {
            200 => serde_json::from_slice(&body)
                .map(Some)
                .map_err(|_| format!("the answer to {path} is no schema; is schema_registry.url right?").into()),
            404 if serde_json::from_slice(&body).is_ok_and(|it: Refusal| it.error_code == NO_SUCH_SCHEMA) => Ok(None),
            status @ (401 | 403) => {
                Err(format!("the schema registry refuses the credentials in schema_registry.url ({status})").into())
            }
            status => Err(RequestError {
                status: Some(status),
                cause: format!("the schema registry answered {status} to {path}"),
            }),
        }
    }
}
