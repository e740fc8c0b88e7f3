//! The query parameters that several routes share. The structs only describe them for the OpenAPI document.

use chrono::NaiveDate;
use utoipa::IntoParams;

use crate::web::{Problem, Query};

const DEFAULT_ROUTE_LIMIT: usize = 50;
const MAX_ROUTE_LIMIT: usize = 2000;

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code, reason = "it describes what `Selection::of` reads")]
pub struct SelectionParameters {
    /// Today by default
    date: Option<NaiveDate>,
    /// In place of date: a date, or a time on a five-minute mark
    from: Option<String>,
    /// A date, included, or a time on a five-minute mark, excluded; today by default
    to: Option<String>,
    /// All by default
    service: Option<String>,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code, reason = "it describes what `Selection::with_route` reads")]
pub struct RouteParameter {
    /// A name as in the list of routes
    route: Option<String>,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code, reason = "it describes what `route_limit` reads")]
pub struct LimitParameter {
    /// 50 by default
    #[param(minimum = 1, maximum = 2000)]
    limit: Option<u32>,
}

/// How many routes an answer may list.
pub fn route_limit(query: &Query<'_>) -> Result<usize, Problem> {
    query.limit(DEFAULT_ROUTE_LIMIT, MAX_ROUTE_LIMIT)
}
