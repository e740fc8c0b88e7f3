//! The page at `/`, from files that are built into the binary.

use axum::Router;
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY};
use axum::routing::get;

/// Names and routes come from events. Trusted Types makes the browser refuse to parse any as markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

macro_rules! assets {
    ($($name:literal)*) => { [$((concat!("/assets/", $name), include_str!(concat!("page/", $name)))),*] };
}

pub fn router() -> Router {
    let assets = assets!(
        "page.css" "icon.svg" "main.js" "api.js" "dom.js" "format.js" "widgets.js" "panel.js" "charts.js"
        "ranking.js" "latency.js" "forms.js" "statistics.js" "pipeline.js"
    );
    assets.into_iter().chain([("/", include_str!("page/index.html"))]).fold(Router::new(), |router, (path, text)| {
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
    })
}
