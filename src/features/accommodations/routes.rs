//! `GET /api/v1/accommodations/popular`, an accommodation's standing and history, and whether a reservation is counted.

use std::sync::Arc;

use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::http::Uri;
use utoipa_axum::routes;

use super::answer::{Ranking, Standing};
use super::listing::REGION_FIELD;
use super::presenter::Accommodations;
use super::table::MAX_REGION_BYTES;
use crate::boards::{Explainer, Explanation, Interval, Span};
use crate::calendar::{Calendar, Unit};
use crate::reader::{
    Filter, History, HistoryParameters, MAX_SEARCH_BYTES, Page, Question, Reader, Slice, Subject, read_history,
};
use crate::web::{Answer, Code, Problem, Query, Routes, id_in_path};

const DEFAULT_LIMIT: usize = 10;
const MAX_LIMIT: usize = 100;

type SharedReader = Arc<Reader<Accommodations>>;

pub fn routes(accommodations: Accommodations, explainer: Arc<Explainer>) -> Routes {
    let reader = Reader::new(super::NAME, vec![accommodations]);
    Routes::default()
        .add("ranking", &reader, routes!(popular))
        .add("ranking", &reader, routes!(standing))
        .add("ranking", &reader, routes!(accommodation_history))
        .add("ranking", &explainer, routes!(explain_reservation))
}

async fn answer_rows(reader: &SharedReader, query: &Query<'_>, slice: Slice) -> Result<Answer, Problem> {
    let accommodations = &reader.rankings[0];
    let span = read_span(&accommodations.spans, query)?;
    let interval = read_interval(span, query, accommodations.calendar())?;
    answer(reader, query, interval, Subject::Rows(slice)).await
}

async fn answer(
    reader: &SharedReader,
    query: &Query<'_>,
    interval: Interval,
    subject: Subject,
) -> Result<Answer, Problem> {
    let accommodations = &reader.rankings[0];
    let region = query.word("region", MAX_REGION_BYTES)?;
    if accommodations.source.is_none() && !accommodations.settings.list_unknown {
        return Err(Code::NotFound.because("the ranking needs database.queries.accommodations"));
    }

    let filters = Vec::from_iter(region.map(|region| Filter { field: REGION_FIELD.into(), value: region.into() }));
    let question = Question { ranking_index: 0, interval, segment: None, filters, subject };
    reader.answer(question, || Ok(())).await
}

fn read_span(spans: &[Span], query: &Query<'_>) -> Result<Span, Problem> {
    match query.text("period")? {
        None => Ok(Span::Calendar(Unit::Day)),
        Some(text) if text.eq_ignore_ascii_case("DAILY") => Ok(Span::Calendar(Unit::Day)),
        Some(text) if text.eq_ignore_ascii_case("WEEKLY") => Ok(Span::Calendar(Unit::Week)),
        Some(text) => Span::among(spans, text)
            .map_err(|names| Code::InvalidParameter.because(format!("period must be one of DAILY, WEEKLY, {names}"))),
    }
}

/// The interval that the parameter `date` or `at` names, or else the current interval.
fn read_interval(span: Span, query: &Query<'_>, calendar: &Calendar) -> Result<Interval, Problem> {
    let date = query.date()?;
    let moment = query.moment("at", calendar)?;
    if moment.is_some() && span != Span::Calendar(Unit::Hour) {
        return Err(Code::InvalidParameter.because(format!("at cannot be given with the period {span}")));
    }

    let Some(date) = date else {
        return Ok(Interval::at(span, moment.unwrap_or_else(|| calendar.now()), calendar));
    };
    if !span.is_dated() || span.unit() == Unit::Hour {
        return Err(Code::InvalidParameter.because(format!("date cannot be given with the period {span}")));
    }
    Ok(Interval { span, last: calendar.period_of(span.unit(), date, 0) })
}

fn read_id(path: Result<Path<String>, PathRejection>) -> Result<String, Problem> {
    id_in_path("id", path.ok().map(|Path(id)| id))
}

/// The most reserved listed accommodations of a period
#[utoipa::path(get, path = "/api/v1/accommodations/popular", tag = "ranking",
    params(
        ("period" = Option<String>, Query, example = "WEEKLY", description = "DAILY (the default), WEEKLY, or one of `ranking.periods`"),
        ("date" = Option<NaiveDate>, Query, description = "Any day of a calendar period; today by default"),
        ("at" = Option<String>, Query, description = "With the period `hour`: any time in it; now by default"),
        ("region" = Option<String>, Query, description = "Only accommodations of this region"),
        ("q" = Option<String>, Query, description = "Only the accommodations whose name or id holds this text, in any letter case"),
        ("limit" = Option<u32>, Query, minimum = 1, maximum = 100, description = "10 by default"),
        ("offset" = Option<u32>, Query, maximum = 1_000_000_000, description = "0 by default"),
    ),
    responses((status = 200, description = "The ranking", body = Ranking)))]
async fn popular(State(reader): State<SharedReader>, uri: Uri) -> Result<Answer, Problem> {
    let query = Query::parse(&uri);
    let page = Page { offset: query.offset()?, limit: query.limit(DEFAULT_LIMIT, MAX_LIMIT)? };
    let slice = match query.word("q", MAX_SEARCH_BYTES)? {
        Some(text) => Slice::Search { text: text.into(), page },
        None => Slice::Page(page),
    };
    answer_rows(&reader, &query, slice).await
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
    State(reader): State<SharedReader>,
    id: Result<Path<String>, PathRejection>,
    uri: Uri,
) -> Result<Answer, Problem> {
    answer_rows(&reader, &Query::parse(&uri), Slice::Around { item: read_id(id)?, neighbours: 0 }).await
}

/// One accommodation's score and rank, period by period
#[utoipa::path(get, path = "/api/v1/accommodations/{id}/history", tag = "ranking",
    params(
        ("id" = String, Path),
        ("period" = Option<String>, Query, example = "WEEKLY", description = "DAILY (the default), WEEKLY, or a calendar period of `ranking.periods`"),
        HistoryParameters,
        ("region" = Option<String>, Query, description = "Among the accommodations of this region"),
    ),
    responses((status = 200, description = "Up to 400 periods", body = History)))]
async fn accommodation_history(
    State(reader): State<SharedReader>,
    id: Result<Path<String>, PathRejection>,
    uri: Uri,
) -> Result<Answer, Problem> {
    let query = Query::parse(&uri);
    let accommodations = &reader.rankings[0];
    let dated_spans: Vec<Span> = accommodations.spans.iter().copied().filter(|span| span.is_dated()).collect();
    let span = read_span(&dated_spans, &query)?;

    let (last, subject) = read_history(read_id(id)?, span, &query, accommodations.calendar())?;
    answer(&reader, &query, last, subject).await
}

/// Whether a reservation is counted
#[utoipa::path(get, path = "/api/v1/admin/rankings/reservations/ids/{id}", tag = "ranking",
    params(("id" = String, Path)),
    responses((status = 200, description = "Its state", body = Explanation)))]
async fn explain_reservation(
    State(explainer): State<Arc<Explainer>>,
    id: Result<Path<String>, PathRejection>,
) -> Result<Answer, Problem> {
    let id = read_id(id)?;
    let explanation = explainer.look_up(&id).await.map_err(|error| Code::Unavailable.because(error.to_string()))?;
    Ok(Answer::private(&explanation))
}
