//! Accepts connections, within bounds on their number, their idleness and the size of a request.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use axum::http::header::{AUTHORIZATION, ETAG, IF_NONE_MATCH, RETRY_AFTER};
use axum::http::{Method, Request};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tower_http::cors::{AllowOrigin, CorsLayer};

use super::gate::{Gate, IGNORED_PARAMETERS};
use crate::config::HttpSettings;
use crate::metrics::METRICS;
use crate::web::Code;

const MAX_CONNECTIONS: usize = 2048;
const MAX_REFUSALS: usize = 256;
/// The request line and headers together.
const MAX_HEAD_BYTES: usize = 32 << 10;
const TICK: Duration = Duration::from_secs(5);
/// Longer than the minute for which load balancers keep a connection. One that never sent a request
/// gets two ticks, and any gets one while over half of the connections are taken.
const IDLE_TICKS: u32 = 15;

/// Returns after `stop`, once the requests under way are answered.
pub async fn serve(listener: TcpListener, gate: Gate, settings: HttpSettings, stop: CancellationToken) {
    let (gate, cors) = (Arc::new(gate), cors(&settings.cors_origins));
    let (connections, refusals) = (Arc::new(Semaphore::new(MAX_CONNECTIONS)), Arc::new(Semaphore::new(MAX_REFUSALS)));
    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        let Ok((stream, _)) = accepted else {
            // Out of file descriptors, most likely.
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        if let Ok(permit) = connections.clone().try_acquire_owned() {
            let connection = converse(stream, gate.clone(), cors.clone(), connections.clone(), stop.child_token());
            tokio::spawn(async move { (connection.await, drop(permit)) });
        } else {
            METRICS.http_refused.inc();
            if let Ok(permit) = refusals.clone().try_acquire_owned() {
                tokio::spawn(async move {
                    (tokio::time::timeout(Duration::from_millis(200), refuse(stream)).await, drop(permit))
                });
            }
        }
    }
    drop(listener);
    connections.acquire_many(MAX_CONNECTIONS as u32).await.ok();
}

fn cors(origins: &[String]) -> Option<CorsLayer> {
    let allowed = match origins {
        [] => return None,
        _ if origins.iter().any(|origin| origin == "*") => AllowOrigin::any(),
        _ => AllowOrigin::list(origins.iter().filter_map(|origin| origin.parse().ok())),
    };
    let layer = CorsLayer::new().allow_origin(allowed).allow_methods([Method::GET]).max_age(Duration::from_secs(600));
    Some(layer.allow_headers([AUTHORIZATION, IF_NONE_MATCH]).expose_headers([ETAG, RETRY_AFTER, IGNORED_PARAMETERS]))
}

async fn converse(
    stream: TcpStream,
    gate: Arc<Gate>,
    cors: Option<CorsLayer>,
    connections: Arc<Semaphore>,
    stop: CancellationToken,
) {
    stream.set_nodelay(true).ok();
    // Rises at the start and the end of each request, so it is odd during one.
    let activity = AtomicU64::new(0);
    let (gate, activity) = (&*gate, &activity);
    let service =
        tower::ServiceBuilder::new().option_layer(cors).service_fn(move |request: Request<Incoming>| async move {
            activity.fetch_add(1, Relaxed);
            let response = gate.answer(request).await;
            activity.fetch_add(1, Relaxed);
            Ok::<_, Infallible>(response)
        });
    let mut builder = hyper::server::conn::http1::Builder::new();
    builder.max_buf_size(MAX_HEAD_BYTES).header_read_timeout(None);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(service)));
    let idle = async {
        let (mut seen, mut ticks) = (0, 0);
        loop {
            tokio::time::sleep(TICK).await;
            let now = activity.load(Relaxed);
            (seen, ticks) = (now, if now == seen && now % 2 == 0 { ticks + 1 } else { 0 });
            let crowded = connections.available_permits() < MAX_CONNECTIONS / 2;
            if ticks
                >= if crowded {
                    1
                } else if now == 0 {
                    2
                } else {
                    IDLE_TICKS
                }
            {
                return;
            }
        }
    };
    tokio::select! {
        biased;
        _ = connection.as_mut() => {}
        () = idle => {}
        () = stop.cancelled() => {
            connection.as_mut().graceful_shutdown();
            tokio::time::timeout(Duration::from_secs(3), connection).await.ok();
        }
    }
}

async fn refuse(mut stream: TcpStream) -> std::io::Result<u64> {
    let body = serde_json::to_string(&Code::Unavailable.because("too many connections are open"))?;
    let head = "HTTP/1.1 503 Service Unavailable\r\ncontent-type: application/problem+json\r\nretry-after: 1\r\nconnection: close";
    stream.write_all(format!("{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).as_bytes()).await?;
    stream.shutdown().await?;
    // Closing with the request unread would reset the connection, and the answer with it.
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
}
