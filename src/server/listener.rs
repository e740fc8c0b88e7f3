//! Accepts connections, within bounds on their number, their idleness and the size of a request.

use std::convert::Infallible;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use axum::http::header::{AUTHORIZATION, CONNECTION, ETAG, IF_NONE_MATCH, RETRY_AFTER};
use axum::http::{HeaderValue, Method, Request, StatusCode};
use axum::response::IntoResponse;
use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tower_http::cors::{AllowOrigin, CorsLayer};

use super::gate::Gate;
use crate::config::HttpSettings;
use crate::metrics::METRICS;
use crate::web::Code;

const MAX_CONNECTIONS: usize = 2048;
/// How many connections past the limit are being refused at once.
const MAX_REFUSALS: usize = 256;
const REFUSE_WITHIN: Duration = Duration::from_millis(100);
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(50);
/// Limits the request line and the headers together.
const MAX_HEAD_BYTES: usize = 32 << 10;
/// How long a connection may be idle before its first request.
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// How long any connection may be idle while over half of the connections are taken.
const CROWDED_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a request's body may take to arrive.
pub const BODY_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a request that is under way may go on after the server stops.
const STOP_GRACE: Duration = Duration::from_secs(3);
const CORS_MAX_AGE: Duration = Duration::from_secs(600);
/// These paths are answered even past the limit, so that slow clients cannot get a healthy process restarted.
const PROBES: [&str; 3] = ["/healthz", "/readyz", "/metrics"];

struct Shared {
    gate: Gate,
    cors: Option<CorsLayer>,
    idle_timeout: Duration,
    max_connections: usize,
    connections: Arc<Semaphore>,
}

impl Shared {
    fn is_crowded(&self) -> bool {
        self.connections.available_permits() < self.max_connections / 2
    }
}

/// Returns after `stop`, once the requests under way are answered.
pub async fn serve(listener: TcpListener, gate: Gate, settings: HttpSettings, stop: CancellationToken) {
    // Clients must not take the file descriptors that the stores need.
    let max_files =
        rlimit::increase_nofile_limit(4 * MAX_CONNECTIONS as u64).map_or(usize::MAX, |files| files as usize);
    let max_connections = MAX_CONNECTIONS.min(max_files / 2);
    let refusals = Arc::new(Semaphore::new(MAX_REFUSALS.min(max_files / 8)));
    let shared = Arc::new(Shared {
        gate,
        cors: cors(&settings.cors_origins),
        idle_timeout: settings.idle_timeout,
        max_connections,
        connections: Arc::new(Semaphore::new(max_connections)),
    });

    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        let Ok((stream, _)) = accepted else {
            // Most likely the process is out of file descriptors.
            tokio::time::sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
            continue;
        };

        if let Ok(permit) = shared.connections.clone().try_acquire_owned() {
            let connection = converse(stream, shared.clone(), stop.child_token());
            tokio::spawn(async move {
                connection.await;
                drop(permit);
            });
        } else if let Some(permit) = stop.run_until_cancelled(refusals.clone().acquire_owned()).await {
            METRICS.http_refused.inc();
            let refusal = tokio::time::timeout(REFUSE_WITHIN, refuse(stream, shared.clone()));
            tokio::spawn(async move {
                refusal.await.ok();
                drop(permit);
            });
        }
    }

    drop(listener);
    // All permits are free once every connection has ended.
    shared.connections.acquire_many(max_connections as u32).await.ok();
}

fn cors(origins: &[String]) -> Option<CorsLayer> {
    if origins.is_empty() {
        return None;
    }

    let allowed = if origins.iter().any(|origin| origin == "*") {
        AllowOrigin::any()
    } else {
        AllowOrigin::list(origins.iter().filter_map(|origin| origin.parse().ok()))
    };
    let layer = CorsLayer::new()
        .allow_origin(allowed)
        .allow_methods([Method::GET])
        .max_age(CORS_MAX_AGE)
        .allow_headers([AUTHORIZATION, IF_NONE_MATCH])
        .expose_headers([ETAG, RETRY_AFTER]);
    Some(layer)
}

fn http_builder() -> http1::Builder {
    let mut builder = http1::Builder::new();
    builder.max_buf_size(MAX_HEAD_BYTES).header_read_timeout(None);
    builder
}

/// Serves a connection until it ends, is idle for too long, or the server stops.
async fn converse(mut stream: TcpStream, shared: Arc<Shared>, stop: CancellationToken) {
    stream.set_nodelay(true).ok();

    // The counter rises at the start and at the end of each request, so it is odd during a request.
    let activity = &AtomicU64::new(0);
    let has_refused_body = &AtomicBool::new(false);
    let gate = &shared.gate;
    let service = tower::ServiceBuilder::new().option_layer(shared.cors.clone()).service_fn(
        move |request: Request<Incoming>| async move {
            let has_body = !request.body().is_end_stream();
            activity.fetch_add(1, Relaxed);
            let mut response = gate.answer(request).await;
            activity.fetch_add(1, Relaxed);
            if has_body && response.status() >= StatusCode::BAD_REQUEST {
                has_refused_body.store(true, Relaxed);
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            Ok::<_, Infallible>(response)
        },
    );

    let conversation = async {
        let builder = http_builder();
        // The connection borrows the stream until the end of this block.
        {
            let io = TokioIo::new(&mut stream);
            let connection = pin!(builder.serve_connection(io, TowerToHyperService::new(service)));
            run_with_stop_grace(connection, &stop, |connection| connection.graceful_shutdown()).await;
        }
        if has_refused_body.load(Relaxed) {
            let discarding = pin!(discard_rest(&mut stream));
            run_with_stop_grace(discarding, &stop, |_| {}).await;
        }
    };
    let idle = wait_until_idle(&shared, activity);
    tokio::select! {
        biased;
        () = conversation => {}
        () = idle => {}
    }
}

/// Runs `work` to its end. If the server stops first, calls `on_stop` and gives `work` another [`STOP_GRACE`].
async fn run_with_stop_grace<F: Future>(
    mut work: Pin<&mut F>,
    stop: &CancellationToken,
    on_stop: impl FnOnce(Pin<&mut F>),
) {
    if stop.run_until_cancelled(work.as_mut()).await.is_none() {
        on_stop(work.as_mut());
        tokio::time::timeout(STOP_GRACE, work).await.ok();
    }
}

/// Returns once a connection has been idle for too long. `activity` is the counter that [`converse`] raises.
async fn wait_until_idle(shared: &Shared, activity: &AtomicU64) {
    let tick = CROWDED_TIMEOUT.min(shared.idle_timeout / 4);
    let mut previous_count = 0;
    let mut idle_for = Duration::ZERO;
    loop {
        tokio::time::sleep(tick).await;

        let count = activity.load(Relaxed);
        let is_idle = count == previous_count && count.is_multiple_of(2);
        idle_for = if is_idle { idle_for + tick } else { Duration::ZERO };
        previous_count = count;

        let timeout = if shared.is_crowded() {
            CROWDED_TIMEOUT
        } else if count == 0 {
            FIRST_REQUEST_TIMEOUT
        } else {
            shared.idle_timeout
        };
        if idle_for >= timeout.min(shared.idle_timeout) {
            return;
        }
    }
}

/// Reads what a refused client is still sending. If the socket closed first, the client would see a broken pipe, and
/// not the answer.
async fn discard_rest(stream: &mut TcpStream) {
    tokio::time::timeout(BODY_TIMEOUT, tokio::io::copy(stream, &mut tokio::io::sink())).await.ok();
}

/// Answers one request on a connection past the limit.
async fn refuse(stream: TcpStream, shared: Arc<Shared>) {
    let answer = async |request: Request<Incoming>| {
        let response = if PROBES.contains(&request.uri().path()) {
            shared.gate.answer(request).await
        } else {
            Code::Unavailable.because("too many connections are open").into_response()
        };
        Ok::<_, Infallible>(response)
    };

    let mut builder = http_builder();
    builder.keep_alive(false);
    builder.serve_connection(TokioIo::new(stream), hyper::service::service_fn(answer)).await.ok();
}
