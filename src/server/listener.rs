//! Accepts connections, within bounds on their number, their idleness and the size of a request.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use axum::http::header::{AUTHORIZATION, CONNECTION, ETAG, IF_NONE_MATCH, RETRY_AFTER};
use axum::http::{HeaderValue, Method, Request, StatusCode};
use axum::response::IntoResponse;
use hyper::body::{Body, Incoming};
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
const MAX_REFUSALS: usize = 256;
const REFUSE_WITHIN: Duration = Duration::from_millis(100);
/// The request line and headers together.
const MAX_HEAD_BYTES: usize = 32 << 10;
/// For a connection that has yet to send a request, and for any while over half of the connections are taken.
const FIRST_REQUEST: Duration = Duration::from_secs(10);
const CROWDED: Duration = Duration::from_secs(5);
/// For a request's body to arrive.
pub const BODY_TIMEOUT: Duration = Duration::from_secs(30);
/// For a request that is under way when the server stops.
const STOP_GRACE: Duration = Duration::from_secs(3);
/// Answered even past the limit, so that slow clients cannot get a healthy process restarted.
const PROBES: [&str; 3] = ["/healthz", "/readyz", "/metrics"];

struct Shared {
    gate: Gate,
    cors: Option<CorsLayer>,
    idle_timeout: Duration,
    most: usize,
    connections: Arc<Semaphore>,
}

/// Returns after `stop`, once the requests under way are answered.
pub async fn serve(listener: TcpListener, gate: Gate, settings: HttpSettings, stop: CancellationToken) {
    // Clients must not take the file descriptors that the stores need.
    let files = rlimit::increase_nofile_limit(4 * MAX_CONNECTIONS as u64).map_or(usize::MAX, |files| files as usize);
    let most = MAX_CONNECTIONS.min(files / 2);
    let refusals = Arc::new(Semaphore::new(MAX_REFUSALS.min(files / 8)));
    let cors = cors(&settings.cors_origins);
    let connections = Arc::new(Semaphore::new(most));
    let shared = Arc::new(Shared { gate, cors, idle_timeout: settings.idle_timeout, most, connections });
    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        let Ok((stream, _)) = accepted else {
            // Out of file descriptors, most likely.
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        if let Ok(permit) = shared.connections.clone().try_acquire_owned() {
            let connection = converse(stream, shared.clone(), stop.child_token());
            tokio::spawn(async move { (connection.await, drop(permit)) });
        } else if let Some(permit) = stop.run_until_cancelled(refusals.clone().acquire_owned()).await {
            METRICS.http_refused.inc();
            let refusal = tokio::time::timeout(REFUSE_WITHIN, refuse(stream, shared.clone()));
            tokio::spawn(async move { (refusal.await.ok(), drop(permit)) });
        }
    }
    drop(listener);
    shared.connections.acquire_many(most as u32).await.ok();
}

fn cors(origins: &[String]) -> Option<CorsLayer> {
    let allowed = match origins {
        [] => return None,
        _ if origins.iter().any(|origin| origin == "*") => AllowOrigin::any(),
        _ => AllowOrigin::list(origins.iter().filter_map(|origin| origin.parse().ok())),
    };
    let layer = CorsLayer::new().allow_origin(allowed).allow_methods([Method::GET]).max_age(Duration::from_secs(600));
    Some(layer.allow_headers([AUTHORIZATION, IF_NONE_MATCH]).expose_headers([ETAG, RETRY_AFTER]))
}

async fn converse(mut stream: TcpStream, shared: Arc<Shared>, stop: CancellationToken) {
    stream.set_nodelay(true).ok();
    // Rises at the start and the end of each request, so it is odd during one.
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
        let mut builder = hyper::server::conn::http1::Builder::new();
        builder.max_buf_size(MAX_HEAD_BYTES).header_read_timeout(None);
        {
            let io = TokioIo::new(&mut stream);
            let mut connection = pin!(builder.serve_connection(io, TowerToHyperService::new(service)));
            if stop.run_until_cancelled(connection.as_mut()).await.is_none() {
                connection.as_mut().graceful_shutdown();
                tokio::time::timeout(STOP_GRACE, connection).await.ok();
            }
        }
        if has_refused_body.load(Relaxed) {
            let mut discarding = pin!(discard_rest(&mut stream));
            if stop.run_until_cancelled(discarding.as_mut()).await.is_none() {
                tokio::time::timeout(STOP_GRACE, discarding).await.ok();
            }
        }
    };
    let idle = async {
        let tick = CROWDED.min(shared.idle_timeout / 4);
        let mut seen = 0;
        let mut idle = Duration::ZERO;
        loop {
            tokio::time::sleep(tick).await;
            let now = activity.load(Relaxed);
            idle = if now == seen && now.is_multiple_of(2) { idle + tick } else { Duration::ZERO };
            seen = now;
            let limit = match now {
                _ if shared.connections.available_permits() < shared.most / 2 => CROWDED,
                0 => FIRST_REQUEST,
                _ => shared.idle_timeout,
            };
            if idle >= limit.min(shared.idle_timeout) {
                return;
            }
        }
    };
    tokio::select! {
        biased;
        () = conversation => {}
        () = idle => {}
    }
}

/// Reads what a refused client is still sending. If the socket closed first, the client would see a broken pipe, and
/// not the answer.
async fn discard_rest(stream: &mut TcpStream) {
    tokio::time::timeout(BODY_TIMEOUT, tokio::io::copy(stream, &mut tokio::io::sink())).await.ok();
}

/// Answers one request.
async fn refuse(stream: TcpStream, shared: Arc<Shared>) {
    let answer = async |request: Request<Incoming>| {
        Ok::<_, Infallible>(match PROBES.contains(&request.uri().path()) {
            true => shared.gate.answer(request).await,
            false => Code::Unavailable.because("too many connections are open").into_response(),
        })
    };
    let mut builder = hyper::server::conn::http1::Builder::new();
    builder.max_buf_size(MAX_HEAD_BYTES).header_read_timeout(None).keep_alive(false);
    builder.serve_connection(TokioIo::new(stream), hyper::service::service_fn(answer)).await.ok();
}
