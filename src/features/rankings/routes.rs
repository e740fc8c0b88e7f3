//! `GET /api/v1/rankings`, and the routes of each.

use std::sync::Arc;

use axum::extract::rejection::PathRejection;
use axum::extract::{Path, Request, State};
use utoipa_axum::routes;

use super::answer::{Board, BoardStanding, RankingList, RankingSummary, SegmentList};
use super::reader::{Asks, Declared, Question, Reader};
use crate::boards::{Explanation, Interval, Slice, Span};
use crate::decode::without_zero_fraction;
use crate::web::{Answer, Code, Problem, Query, Routes, id_in_path};

type Shared = State<Arc<Reader>>;
type Name = Result<Path<String>, PathRejection>;
type NameAndId = Result<Path<(String, String)>, PathRejection>;

pub fn routes(reader: Arc<Reader>) -> Routes {
    let all = [routes!(list_rankings), routes!(board), routes!(item_standing), routes!(segments), routes!(explain)];
    all.into_iter().fold(Routes::default(), |routes, route| routes.add(super::NAME, &reader, route))
}

/// Its place among the rankings, if the caller may see it.
fn find(reader: &Reader, name: Option<&str>, request: &Request) -> Result<usize, Problem> {
    let at = reader.rankings.iter().position(|ranking| Some(ranking.name.as_str()) == name);
    let at = at.ok_or_else(|| Code::RankingNotFound.because("no ranking of this name is declared"))?;
    if !reader.rankings[at].declaration.public {
        reader.tokens.grant(request.headers())?.require(super::NAME, name)?;
    }
    Ok(at)
}

/// `asks` is given the ranking and the query.
fn question(
    reader: &Reader,
    name: Option<&str>,
    request: &Request,
    asks: impl FnOnce(&Declared, &Query<'_>) -> Result<Asks, Problem>,
) -> Result<Question, Problem> {
    let at = find(reader, name, request)?;
    let query = Query::of(request.uri());
    let ranking = &reader.rankings[at];
    let invalid = |detail: String| Code::InvalidParameter.because(detail);
    let span = query.text("period")?.map_or(Ok(ranking.spans[0]), |text| Span::among(&ranking.spans, text));
    let span = span.map_err(|names| invalid(format!("period must be one of {names}")))?;
    let calendar = &ranking.boards.calendar;
    let moment = query.moment("at", calendar)?;
    if moment.is_some() && !span.is_dated() {
        return Err(invalid(format!("at cannot be given with the period {span}")));
    }
    let interval = Interval::at(span, moment.unwrap_or_else(|| calendar.now()), calendar);
    Ok(Question { ranking: at, interval, asks: asks(ranking, &query)? })
}

fn segment(ranking: &Declared, query: &Query<'_>) -> Result<Option<String>, Problem> {
    let fields = &ranking.declaration.segments;
    let segment = query.word("segment", 64 + 1 + 256)?;
    if segment.is_some_and(|segment| segment.split_once(':').is_none_or(|(field, _)| !fields.contains_key(field))) {
        let fields = Vec::from_iter(fields.keys());
        return Err(
            Code::InvalidParameter.because(format!("segment must be FIELD:VALUE, with a field among {fields:?}"))
        );
    }
    Ok(segment.map(Into::into))
}

/// The declared rankings that the caller may see
#[utoipa::path(get, path = "/api/v1/rankings", tag = "rankings", security((), ("adminToken" = [])),
    responses((status = 200, description = "The rankings, by name", body = RankingList)))]
async fn list_rankings(State(reader): Shared, request: Request) -> Result<Answer, Problem> {
    // A wrong token is refused, lest the list pass for a whole one.
    let has_token = request.headers().contains_key(axum::http::header::AUTHORIZATION);
    let grant = has_token.then(|| reader.tokens.grant(request.headers())).transpose()?;
    let is_granted = |name: &str| grant.as_ref().is_some_and(|grant| grant.allows(super::NAME, Some(name)));
    let visible = reader.rankings.iter().filter(|ranking| ranking.declaration.public || is_granted(&ranking.name));
    let rankings = visible.map(|Declared { name, spans, declaration, .. }| RankingSummary {
        name,
        periods: spans.iter().map(Span::to_string).collect(),
        segments: declaration.segments.keys().map(String::as_str).collect(),
        decimals: declaration.decimals.unwrap_or(0),
        public: declaration.public,
    });
    Ok(Answer::private(&RankingList { rankings: rankings.collect() }))
}

/// A page of a declared ranking
#[utoipa::path(get, path = "/api/v1/rankings/{name}", tag = "rankings", security((), ("adminToken" = [])),
    params(
        ("name" = String, Path),
        ("period" = Option<String>, Query, description = "One of those declared; the first by default"),
        ("at" = Option<String>, Query, description = "A date or a time in a calendar period; now by default"),
        ("segment" = Option<String>, Query, description = "FIELD:VALUE"),
        ("limit" = Option<u32>, Query, minimum = 1, maximum = 1000, description = "10 by default"),
        ("offset" = Option<u32>, Query, maximum = 1_000_000_000, description = "0 by default"),
    ),
    responses((status = 200, description = "The page", body = Board)))]
async fn board(State(reader): Shared, name: Name, request: Request) -> Result<Answer, Problem> {
    let question = question(&reader, name.as_ref().ok().map(|name| name.as_str()), &request, |ranking, query| {
        let slice = Slice::Page { offset: query.offset()?, limit: query.limit(10, 1000)? };
        Ok(Asks::Rows { segment: segment(ranking, query)?, slice })
    });
    let (head, _) = request.into_parts();
    reader.answer(question?, &head.headers).await
}

/// Where one item stands, and its neighbours
#[utoipa::path(get, path = "/api/v1/rankings/{name}/items/{item}", tag = "rankings", security((), ("adminToken" = [])),
    params(
        ("name" = String, Path),
        ("item" = String, Path),
        ("period" = Option<String>, Query, description = "One of those declared; the first by default"),
        ("at" = Option<String>, Query, description = "A date or a time in a calendar period; now by default"),
        ("segment" = Option<String>, Query, description = "FIELD:VALUE"),
        ("around" = Option<u32>, Query, maximum = 50, description = "Neighbours on each side; 0 by default"),
    ),
    responses((status = 200, description = "The standing", body = BoardStanding)))]
async fn item_standing(State(reader): Shared, path: NameAndId, request: Request) -> Result<Answer, Problem> {
    let (name, item) = path.ok().map(|Path(both)| both).unzip();
    let item = id_in_path("item", item)?;
    let item = without_zero_fraction(&item).unwrap_or(&item).to_owned();
    let question = question(&reader, name.as_deref(), &request, |ranking, query| {
        let slice = Slice::Around(item, query.number("around", 0, 0..=50)?);
        Ok(Asks::Rows { segment: segment(ranking, query)?, slice })
    });
    let (head, _) = request.into_parts();
    reader.answer(question?, &head.headers).await
}

/// The segments that have a score in a period
#[utoipa::path(get, path = "/api/v1/rankings/{name}/segments", tag = "rankings", security((), ("adminToken" = [])),
    params(
        ("name" = String, Path),
        ("period" = Option<String>, Query, description = "One of those declared; the first by default"),
        ("at" = Option<String>, Query, description = "A date or a time in a calendar period; now by default"),
        ("limit" = Option<u32>, Query, minimum = 1, maximum = 1000, description = "100 by default"),
        ("offset" = Option<u32>, Query, maximum = 1_000_000_000, description = "0 by default"),
    ),
    responses((status = 200, description = "A page of segments, in bytewise order", body = SegmentList)))]
async fn segments(State(reader): Shared, name: Name, request: Request) -> Result<Answer, Problem> {
    let question = question(&reader, name.as_ref().ok().map(|name| name.as_str()), &request, |_, query| {
        Ok(Asks::Segments { offset: query.offset()?, limit: query.limit(100, 1000)? })
    });
    let (head, _) = request.into_parts();
    reader.answer(question?, &head.headers).await
}

/// Whether an id is counted
#[utoipa::path(get, path = "/api/v1/admin/rankings/{name}/ids/{id}", tag = "rankings",
    params(("name" = String, Path), ("id" = String, Path)),
    responses((status = 200, description = "Its state", body = Explanation)))]
async fn explain(State(reader): Shared, path: NameAndId, request: Request) -> Result<Answer, Problem> {
    let (name, id) = path.ok().map(|Path(both)| both).unzip();
    let id = id_in_path("id", id)?;
    let ranking = &reader.rankings[find(&reader, name.as_deref(), &request)?];
    let explainer =
        ranking.explainer.as_ref().ok_or_else(|| Code::InvalidParameter.because("this ranking has no id"))?;
    Ok(Answer::private(&explainer.look_up(&id).await.map_err(|error| Code::Unavailable.because(error.to_string()))?))
}
