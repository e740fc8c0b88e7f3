//! The HTTP side: the features' routes, those for operators, and the page.

mod gate;
mod openapi;
mod page;
mod server;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
pub use server::serve;

use crate::app::App;
use crate::features::{accommodations as ranking, forms as statistics, latency};
use crate::metrics::METRICS;
use crate::status::{Health, Status};
use crate::stores::kafka::Kafka;
use crate::web::{Answer, Code, Problem, Recent};

pub fn api_routes(app: &Arc<App>, kafka: &Kafka, health: Arc<Health>) -> Router {
    let (config, calendar, spaces) = (&app.config, &app.calendar, &app.readers);
    let ranking =
        ranking::Reader::new(spaces.ranking.clone(), app.accommodations.clone(), calendar.clone(), &config.ranking);
    let statuses = Arc::new(Statuses { app: app.clone(), kafka: kafka.clone(), recent: Recent::new(Answer::size) });
    let document = Answer::public(&openapi::document());
    let routes = Router::new()
        .route("/api/v1/admin/status", get(status).with_state(statuses))
        .route("/openapi.json", get(async move || document))
        .merge(ranking::router(ranking))
        .merge(latency::router(latency::Reader::new(spaces.latency.clone(), calendar.clone(), &config.latency)))
        .merge(statistics::router(statistics::Reader::new(
            spaces.forms.clone(),
            app.forms.clone(),
            calendar.clone(),
            config,
        )))
        .merge(page::router());
    // With either store there is something to serve, and taking every replica out would serve less.
    with_probes(routes, move || matches!(health.up(), [true, _, _] | [_, true, _]))
}

pub fn worker_routes(health: Arc<Health>) -> Router {
    with_probes(Router::new(), move || health.up() == [true; 3])
}

fn with_probes(routes: Router, is_ready: impl Fn() -> bool + Clone + Send + Sync + 'static) -> Router {
    let ok = || Answer::private(&serde_json::json!({ "status": "ok" }));
    let ready = async move || {
        is_ready().then(ok).ok_or_else(|| Code::Unavailable.because("a store that is needed is unavailable"))
    };
    routes
        .route("/healthz", get(async move || ok()))
        .route("/readyz", get(ready))
        .route(
            "/metrics",
            get(async || ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], METRICS.render())),
        )
        .fallback(async || Code::NotFound.because("there is no such route"))
        .method_not_allowed_fallback(async || Code::MethodNotAllowed.because("every route is read with GET"))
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
