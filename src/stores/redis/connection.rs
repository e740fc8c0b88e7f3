//! A connection behind a breaker: after one failure every caller is refused at once, until a probe
//! in the background finds Redis answering again.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use futures_util::future::BoxFuture;
use redis::aio::MultiplexedConnection;
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::{AsyncConnectionConfig, Client, Cmd, ConnectionAddr, FromRedisValue, RedisError, RedisResult, Value};
use tokio::sync::Semaphore;

use super::sentinel::Sentinels;
use crate::config::{RedisSettings, UsageError};
use crate::metrics::METRICS;
use crate::stores::{StoreError, StoreResult};
use crate::util::lock;

const PROBE_EVERY: Duration = Duration::from_millis(200);
/// Further commands wait here and not in Redis, where their wait would count as Redis's own slowness.
const MAX_IN_FLIGHT: usize = 8;
const MAX_WAIT: Duration = Duration::from_secs(5);

const ASK_SENTINELS_EVERY: Duration = Duration::from_secs(2);

/// How often a server has turned out to be a replica. A demoted primary still answers reads, so only writers
/// find out; all connections that are older than that are made anew, and may reach its successor.
static DEMOTIONS: AtomicU64 = AtomicU64::new(0);

pub(super) enum Failure {
    /// Redis is unreachable, or the command was not sent.
    NoAnswer(StoreError),
    /// Redis has answered with an error.
    Refused(RedisError),
}

#[derive(Clone)]
pub struct Redis(Arc<Inner>);

struct Inner {
    server: Server,
    timeout: Duration,
    /// In a cluster, picks the shard that the probe asks.
    probe_key: String,
    /// With [`DEMOTIONS`] as it was when this was made.
    connection: tokio::sync::Mutex<Option<(Connection, u64)>>,
    open_because: Mutex<Option<StoreError>>,
    in_flight: Semaphore,
}

enum Server {
    Single(Box<Client>),
    Cluster(Box<ClusterClient>),
    /// With the address that was last connected to.
    Sentinel(Box<Sentinels>, Mutex<Option<ConnectionAddr>>),
}

#[derive(Clone)]
enum Connection {
    Single(MultiplexedConnection),
    Cluster(ClusterConnection),
}

impl Redis {
    /// Connects on first use. `timeout` covers connecting and answering together.
    pub fn new(settings: &RedisSettings, probe_key: String, timeout: Duration) -> Result<Self, UsageError> {
        let server = if settings.url.contains('#') {
            return Err(UsageError("redis.url: certificates are always verified; write a password's # as %23".into()));
        } else if settings.cluster {
            let builder = ClusterClient::builder(settings.url.split(',').map(str::trim));
            // A dead node must not use up the time in which the others could have answered.
            let builder = builder.connection_timeout(timeout / 2).response_timeout(timeout);
            builder.retries(3).min_retry_wait(10).max_retry_wait(50).build().map(Box::new).map(Server::Cluster)
        } else {
            Client::open(settings.url.as_str()).map(Box::new).map(Server::Single)
        };
        let server =
            server.map_err(|_| UsageError("redis.url: must be redis[s]://[USER:PASSWORD@]HOST[:PORT]".into()))?;
        let server = match server {
            Server::Single(client) if !settings.sentinels.is_empty() => {
                Server::Sentinel(Box::new(Sentinels::new(settings, &client)?), Mutex::default())
            }
            server => server,
        };
        let (connection, open_because) = Default::default();
        let in_flight = Semaphore::new(MAX_IN_FLIGHT);
        Ok(Self(Arc::new(Inner { server, timeout, probe_key, connection, open_because, in_flight })))
    }

    pub async fn run<T: FromRedisValue>(&self, command: &Cmd) -> StoreResult<T> {
        parse(self.try_run(command).await)
    }

    /// Boxed and not generic, so that it is compiled once and not for each caller.
    pub(super) fn try_run<'a>(&'a self, command: &'a Cmd) -> BoxFuture<'a, Result<Value, Failure>> {
        Box::pin(async move {
            let _permit = tokio::time::timeout(MAX_WAIT, self.0.in_flight.acquire()).await.map_err(|_| {
                METRICS.http_refused.inc();
                Failure::NoAnswer(StoreError::Overloaded("too many commands are waiting for Redis".into()))
            })?;
            if let Some(error) = lock(&self.0.open_because).clone() {
                return Err(Failure::NoAnswer(error));
            }

            let answer = self.0.send(command, self.0.timeout).await;
            if let Err(Failure::NoAnswer(error)) = &answer
                && lock(&self.0.open_because).replace(error.clone()).is_none()
            {
                tokio::spawn(probe(Arc::downgrade(&self.0)));
            }
            answer
        })
    }
}

pub(super) fn parse<T: FromRedisValue>(answer: Result<Value, Failure>) -> StoreResult<T> {
    match answer {
        Ok(value) => T::from_redis_value(value).map_err(|error| refusal(&error.into())),
        Err(Failure::Refused(error)) => Err(refusal(&error)),
        Err(Failure::NoAnswer(error)) => Err(error),
    }
}

impl Inner {
    async fn send(self: &Arc<Self>, command: &Cmd, timeout: Duration) -> Result<Value, Failure> {
        let attempt = async {
            match self.connected().await? {
                Connection::Single(mut connection) => command.query_async(&mut connection).await,
                Connection::Cluster(mut connection) => command.query_async(&mut connection).await,
            }
        };
        let cause = match tokio::time::timeout(timeout, attempt).await {
            Err(_) => format!("no answer within {} ms", timeout.as_millis()),
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => match error.code() {
                None | Some("LOADING" | "BUSY" | "CLUSTERDOWN" | "MASTERDOWN") => error.to_string(),
                code => {
                    if code == Some("READONLY") {
                        DEMOTIONS.fetch_add(1, Relaxed);
                    }
                    return Err(Failure::Refused(error));
                }
            },
        };
        Err(Failure::NoAnswer(StoreError::Transient(format!("Redis is unreachable: {cause}"))))
    }

    async fn connected(self: &Arc<Self>) -> RedisResult<Connection> {
        let mut slot = self.connection.lock().await;
        let demotions = DEMOTIONS.load(Relaxed);
        if let Some((connection, _)) = slot.as_ref().filter(|(_, made_at)| *made_at == demotions) {
            return Ok(connection.clone());
        }
        let single = async |client: &Client| {
            let config = AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
            client.get_multiplexed_async_connection_with_config(&config).await.map(Connection::Single)
        };
        let connection = match &self.server {
            Server::Single(client) => single(client).await?,
            Server::Cluster(client) => Connection::Cluster(Box::pin(client.get_async_connection()).await?),
            Server::Sentinel(sentinels, address) => {
                let client = Box::pin(sentinels.primary()).await?;
                if lock(address).replace(client.get_connection_info().addr().clone()).is_none() {
                    tokio::spawn(follow_sentinels(Arc::downgrade(self)));
                }
                single(&client).await?
            }
        };
        Ok(slot.insert((connection, demotions)).0.clone())
    }
}

/// A primary that the sentinels cannot reach is replaced without being told, and goes on taking writes.
async fn follow_sentinels(redis: Weak<Inner>) {
    loop {
        tokio::time::sleep(ASK_SENTINELS_EVERY).await;
        let Some(redis) = redis.upgrade() else { return };
        if let Server::Sentinel(sentinels, address) = &redis.server
            && let Ok(primary) = sentinels.primary().await
            && lock(address).as_ref() != Some(primary.get_connection_info().addr())
        {
            redis.connection.lock().await.take();
        }
    }
}

async fn probe(redis: Weak<Inner>) {
    while let Some(redis) = redis.upgrade() {
        redis.connection.lock().await.take();
        // Nobody waits for the probe, so a slow handshake may take longer than a reader would allow.
        let failure = match redis.send(redis::cmd("EXISTS").arg(&redis.probe_key), redis.timeout * 4).await {
            Err(Failure::NoAnswer(error)) => Some(error),
            _ => None,
        };
        let recovered = failure.is_none();
        *lock(&redis.open_because) = failure;
        if recovered {
            return;
        }
        tokio::time::sleep(PROBE_EVERY).await;
    }
}

fn refusal(error: &RedisError) -> StoreError {
    // Redis adds the script's hash and line to what a script said.
    let detail = error.detail().and_then(|detail| detail.split(" script: ").next());
    let detail = detail.map_or_else(|| error.to_string(), str::to_owned);
    match error.code() {
        Some("MISMATCH") => StoreError::Fatal(detail),
        Some("OOM") => StoreError::Transient("Redis is full (OOM): raise maxmemory or free some".into()),
        Some("READONLY") => StoreError::Transient("Redis is a read-only replica (READONLY)".into()),
        Some("MOVED") => StoreError::Transient("Redis is a cluster: set redis.cluster = true".into()),
        code => StoreError::Transient(format!("Redis refused: {} {detail}", code.unwrap_or_default())),
    }
}
