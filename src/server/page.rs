//! The page at `/`, from files that are built into the binary.

use axum::Router;
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY};
use axum::routing::get;
use serde_json::json;

use crate::app::App;
use crate::web::Answer;

/// Names and routes come from events. Trusted Types makes the browser refuse to parse any text as markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

/// An array of each file's URL path and text.
macro_rules! assets {
    ($($name:literal)*) => { [$((concat!("/assets/", $name), include_str!(concat!("page/", $name)))),*] };
}

pub fn router(app: &App) -> Router {
    let setup = Answer::private(&json!({
        "timeZone": app.config.time_zone,
        "features": app.settings.get("features"),
        "rankingPeriods": app.settings.get("ranking").and_then(|ranking| ranking.get("periods")),
    }));
    let mut router = Router::new().route("/setup.json", get(async move || setup));

    let assets = assets!(
        "page.css" "icon.svg" "main.js" "access.js" "address.js" "api.js" "clock.js" "readings.js"
        "dom.js" "format.js" "widgets.js" "controls.js" "panel.js" "caveats.js" "chart.js" "commands.js"
        "downloads.js" "tables.js"
        "rankings.js" "boards.js" "board-controls.js" "rows.js" "details.js" "search.js" "absence.js" "item.js"
        "history.js" "explain.js"
        "latency.js" "timings.js" "curve.js" "changes.js" "objectives.js"
        "forms.js" "statistics.js" "pipeline.js" "conflicts.js" "dead-letters.js"
    );
    for (path, text) in assets {
        router = serve_file(router, path, text);
    }
    serve_file(router, "/", include_str!("page/index.html"))
}

fn serve_file(router: Router, path: &str, text: &'static str) -> Router {
    let content_type = match path.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    };
    let headers = [
        (CONTENT_TYPE, content_type),
        (CONTENT_SECURITY_POLICY, POLICY),
        (REFERRER_POLICY, "no-referrer"),
        (CACHE_CONTROL, "no-cache"),
    ];
    router.route(path, get(async move || (headers, text)))
}
