//! The HTTP side: the features' routes, the operators' routes, ingest, and the page.

mod dead_letters;
mod gate;
mod ingest;
mod listener;
mod openapi;
mod page;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
pub use gate::Gate;
pub use listener::serve;
use utoipa_axum::routes;

use crate::app::App;
use crate::metrics::METRICS;
use crate::status::{Health, Status};
use crate::stores::kafka::Kafka;
use crate::web::{Answer, Code, Problem, Recent, Routes};

fn all_routes(app: &Arc<App>, kafka: &Kafka) -> Routes {
    let statuses = Arc::new(Statuses { app: app.clone(), kafka: kafka.clone(), recent: Recent::new(Answer::size) });
    let letters = dead_letters::Letters::new(app, kafka);
    ingest::routes(app.routes.clone(), app, kafka).add("status", &statuses, routes!(status)).add(
        "status",
        &letters,
        routes!(dead_letters::dead_letters),
    )
}

pub fn api(app: &Arc<App>, kafka: &Kafka, health: Arc<Health>) -> Gate {
    let routes = all_routes(app, kafka);
    let document = Answer::public(&openapi::document(&routes));
    let undeclared =
        probes(move || health.can_serve()).route("/openapi.json", get(async move || document)).merge(page::router(app));
    Gate::new(&routes.list, undeclared, app.tokens.clone())
}

/// What a worker serves when it runs without the API.
pub fn worker_probes(app: &App, health: Arc<Health>) -> Gate {
    Gate::new(&[], probes(move || health.can_work()), app.tokens.clone())
}

fn probes(is_ready: impl Fn() -> bool + Clone + Send + Sync + 'static) -> Router {
    let ok = || Answer::private(&serde_json::json!({ "status": "ok" }));
    let ready = async move || {
        if is_ready() { Ok(ok()) } else { Err(Code::Unavailable.because("a store that is needed is unavailable")) }
    };
    let metrics = async || ([(CONTENT_TYPE, crate::metrics::TEXT_FORMAT)], METRICS.render());

    Router::new()
        .route("/healthz", get(async move || ok()))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
}

struct Statuses {
    app: Arc<App>,
    kafka: Kafka,
    recent: Recent<(), Answer>,
}

/// Each store's state, and each partition's position, lag and gaps
#[utoipa::path(get, path = "/api/v1/admin/status", tag = "status",
    responses((status = 200, description = "The state of the pipeline", body = Status)))]
async fn status(State(statuses): State<Arc<Statuses>>) -> Result<Answer, Problem> {
    let app = statuses.app.clone();
    let kafka = statuses.kafka.clone();
    let read = async move { Ok(Answer::private(&Status::read(&app, &kafka).await)) };
    statuses.recent.get((), |()| read).await.map(Arc::unwrap_or_clone)
}
