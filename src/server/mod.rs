//! The HTTP side: the features' routes, those for operators, and the page.

mod gate;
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
use crate::web::{Answer, Code, Problem, Recent, Routes, UnknownParameters};

fn all_routes(app: &Arc<App>, kafka: &Kafka) -> Routes {
    let statuses = Arc::new(Statuses { app: app.clone(), kafka: kafka.clone(), recent: Recent::new(Answer::size) });
    app.routes.clone().add("status", UnknownParameters::Skipped, &statuses, routes!(status))
}

pub fn api(app: &Arc<App>, kafka: &Kafka, health: Arc<Health>) -> Gate {
    let (routes, has_database) = (all_routes(app, kafka), app.database.is_some());
    let document = Answer::public(&openapi::document(&routes));
    // With either store there is something to serve, and taking every replica out would serve less.
    let probes = probes(move || health.up()[0] || (has_database && health.up()[1]));
    Gate::new(
        &routes.list,
        probes.route("/openapi.json", get(async move || document)).merge(page::router()),
        app.tokens.clone(),
    )
}

/// What a lone worker serves.
pub fn worker_probes(app: &App, health: Arc<Health>) -> Gate {
    Gate::new(&[], probes(move || health.up() == [true; 3]), app.tokens.clone())
}

fn probes(is_ready: impl Fn() -> bool + Clone + Send + Sync + 'static) -> Router {
    let ok = || Answer::private(&serde_json::json!({ "status": "ok" }));
    let ready = async move || {
        is_ready().then(ok).ok_or_else(|| Code::Unavailable.because("a store that is needed is unavailable"))
    };
    let metrics = async || ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], METRICS.render());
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
    let (app, kafka) = (statuses.app.clone(), statuses.kafka.clone());
    let read = async move { Ok(Answer::private(&Status::read(&app, &kafka).await)) };
    statuses.recent.get((), |()| read).await.map(Arc::unwrap_or_clone)
}
