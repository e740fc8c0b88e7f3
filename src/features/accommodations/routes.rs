//! `GET /api/v1/accommodations/popular`, an accommodation's standing, and whether a reservation is counted.

use std::sync::Arc;

use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::http::Uri;
use utoipa_axum::routes;

use super::answer::{Ranking, Standing};
use super::reader::{Asks, Question, Reader};
use crate::boards::{Explainer, Explanation, Interval, Span};
use crate::calendar::{Period, Unit};
use crate::web::{Answer, Code, Problem, Query, Routes, id_in_path};

pub fn routes(reader: Arc<Reader>, explainer: Arc<Explainer>) -> Routes {
    Routes::default().add("ranking", &reader, routes!(popular)).add("ranking", &reader, routes!(standing)).add(
        "ranking",
        &explainer,
        routes!(explain_reservation),
    )
}

fn question(reader: &Reader, query: &Query<'_>, asks: Asks) -> Result<Question, Problem> {
    let span = match query.text("period")? {
        None => Span::Calendar(Unit::Day),
        Some(text) if text.eq_ignore_ascii_case("DAILY") => Span::Calendar(Unit::Day),
        Some(text) if text.eq_ignore_ascii_case("WEEKLY") => Span::Calendar(Unit::Week),
        Some(text) => Span::among(&reader.spans, text)
            .map_err(|names| Code::InvalidParameter.because(format!("period must be one of DAILY, WEEKLY, {names}")))?,
    };
    let calendar = reader.calendar();
    let date = query.date()?;
    let at = query.moment("at", calendar)?;
    if at.is_some() && span != Span::Calendar(Unit::Hour) {
        return Err(Code::InvalidParameter.because(format!("at cannot be given with the period {span}")));
    }
    let interval = match (date, at) {
        (Some(_), _) if !span.is_dated() || span.unit() == Unit::Hour => {
            return Err(Code::InvalidParameter.because(format!("date cannot be given with the period {span}")));
        }
        (Some(date), _) => Interval { span, last: Period::of(span.unit(), date, 0) },
        (None, at) => Interval::at(span, at.unwrap_or_else(|| calendar.now()), calendar),
    };
    Ok(Question { interval, region: query.word("region", 256)?.map(Into::into), asks })
}

/// The most reserved listed accommodations of a period
#[utoipa::path(get, path = "/api/v1/accommodations/popular", tag = "ranking",
    params(
        ("period" = Option<String>, Query, example = "WEEKLY", description = "DAILY (the default), WEEKLY, or one of `ranking.periods`"),
        ("date" = Option<NaiveDate>, Query, description = "Any day of a calendar period; today by default"),
        ("at" = Option<String>, Query, description = "With the period `hour`: any time in it; now by default"),
        ("region" = Option<String>, Query, description = "Only accommodations of this region"),
        ("limit" = Option<u32>, Query, minimum = 1, maximum = 100, description = "10 by default"),
        ("offset" = Option<u32>, Query, maximum = 1_000_000_000, description = "0 by default"),
    ),
    responses((status = 200, description = "The ranking", body = Ranking)))]
async fn popular(State(reader): State<Arc<Reader>>, uri: Uri) -> Result<Answer, Problem> {
    let query = Query::of(&uri);
    reader
        .answer(question(&reader, &query, Asks::Page { offset: query.offset()?, limit: query.limit(10, 100)? })?)
        .await
}

/// Where one accommodation stands among the listed ones
#[utoipa::path(get, path = "/api/v1/accommodations/{id}/standing", tag = "ranking",
    params(
        ("id" = String, Path),
        ("period" = Option<String>, Query, example = "WEEKLY", description = "DAILY (the default), WEEKLY, or one of `ranking.periods`"),
        ("date" = Option<NaiveDate>, Query, description = "Any day of a calendar period; today by default"),
        ("at" = Option<String>, Query, description = "With the period `hour`: any time in it; now by default"),
        ("region" = Option<String>, Query, description = "Among the accommodations of this region"),
    ),
    responses((status = 200, description = "The standing", body = Standing)))]
async fn standing(
    State(reader): State<Arc<Reader>>,
    id: Result<Path<String>, PathRejection>,
    uri: Uri,
) -> Result<Answer, Problem> {
    let id = id_in_path("id", id.ok().map(|Path(id)| id))?;
    reader.answer(question(&reader, &Query::of(&uri), Asks::Standing(id))?).await
}

/// Whether a reservation is counted
#[utoipa::path(get, path = "/api/v1/admin/rankings/reservations/ids/{id}", tag = "ranking",
    params(("id" = String, Path)),
    responses((status = 200, description = "Its state", body = Explanation)))]
async fn explain_reservation(
    State(explainer): State<Arc<Explainer>>,
    id: Result<Path<String>, PathRejection>,
) -> Result<Answer, Problem> {
    let explanation = explainer.look_up(&id_in_path("id", id.ok().map(|Path(id)| id))?).await;
    Ok(Answer::private(&explanation.map_err(|error| Code::Unavailable.because(error.to_string()))?))
}
