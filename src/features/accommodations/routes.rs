//! `GET /api/v1/accommodations/popular`

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::Uri;
use axum::routing::get;

use super::reader::{Ranking, Reader};
use super::rules::Period;
use crate::web::{Answer, Problem, Query};

#[derive(utoipa::OpenApi)]
#[openapi(paths(popular))]
pub struct Api;

pub fn router(reader: Arc<Reader>) -> Router {
    Router::new().route("/api/v1/accommodations/popular", get(popular)).with_state(reader)
}

/// The most reserved active accommodations of a day or a week
#[utoipa::path(get, path = "/api/v1/accommodations/popular", tag = "ranking",
    params(
        ("period" = Option<Period>, Query, description = "DAILY by default"),
        ("date" = Option<chrono::NaiveDate>, Query, description = "Any day of the period; today by default"),
        ("limit" = Option<u32>, Query, minimum = 1, maximum = 100, description = "10 by default"),
    ),
    responses((status = 200, description = "The ranking", body = Ranking)))]
async fn popular(State(reader): State<Arc<Reader>>, uri: Uri) -> Result<Answer, Problem> {
    let query = Query::of(&uri);
    let period = query.choice("period", &[("DAILY", Period::Daily), ("WEEKLY", Period::Weekly)])?;
    reader.answer(period.unwrap_or(Period::Daily), query.date()?, query.limit(10, 100)?).await
}
