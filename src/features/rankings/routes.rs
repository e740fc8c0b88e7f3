//! `GET /api/v1/rankings`, and the routes of each.

use std::sync::Arc;

use axum::extract::rejection::PathRejection;
use axum::extract::{Path, Request, State};
use axum::http::header::AUTHORIZATION;
use utoipa_axum::routes;

use super::NAME;
use super::answer::{Board, BoardStanding, RankingList, RankingSummary, ScoreSummary, SegmentList};
use super::parameters::{IntervalParameters, OffsetParameter, SegmentParameter, read_interval, read_segment};
use super::reader::{Declared, Question, Reader, Subject};
use crate::boards::{Explanation, Slice, Span};
use crate::decode::without_zero_fraction;
use crate::web::{Answer, Code, Problem, Query, Routes, id_in_path};

const DEFAULT_ROWS: usize = 10;
const DEFAULT_SEGMENTS: usize = 100;
const MAX_LIMIT: usize = 1000;
const MAX_NEIGHBOURS: usize = 50;

type SharedReader = State<Arc<Reader>>;
/// axum rejects a path that is not UTF-8. The handlers take the rejection, and answer with a [`Problem`].
type NamePath = Result<Path<String>, PathRejection>;
type NameAndIdPath = Result<Path<(String, String)>, PathRejection>;

/// A ranking's name, and an item or an id within the ranking.
struct NameAndId {
    name: Option<String>,
    id: String,
}

pub fn routes(reader: &Arc<Reader>) -> Routes {
    Routes::default()
        .add(NAME, reader, routes!(list_rankings))
        .add(NAME, reader, routes!(board))
        .add(NAME, reader, routes!(item_standing))
        .add(NAME, reader, routes!(segments))
        .add(NAME, reader, routes!(explain))
}

fn read_name(path: NamePath) -> Option<String> {
    path.ok().map(|Path(name)| name)
}

/// `parameter` is what an error calls the id.
fn read_name_and_id(path: NameAndIdPath, parameter: &str) -> Result<NameAndId, Problem> {
    let (name, id) = path.ok().map(|Path(name_and_id)| name_and_id).unzip();
    Ok(NameAndId { name, id: id_in_path(parameter, id)? })
}

/// The ranking's index in [`Reader::rankings`], if the caller may see the ranking.
fn find_ranking(reader: &Reader, name: Option<&str>, request: &Request) -> Result<usize, Problem> {
    let Some(index) = reader.rankings.iter().position(|ranking| Some(ranking.name.as_str()) == name) else {
        return Err(Code::RankingNotFound.because("no ranking of this name is declared"));
    };
    if !reader.rankings[index].declaration.public {
        reader.tokens.grant(request.headers())?.require(NAME, name)?;
    }
    Ok(index)
}

/// Answers a question about one period of a ranking. `read_subject` reads the route's own parameters.
async fn answer_question(
    reader: Arc<Reader>,
    name: Option<String>,
    request: Request,
    read_subject: impl FnOnce(&Declared, &Query<'_>) -> Result<Subject, Problem>,
) -> Result<Answer, Problem> {
    let question = {
        let ranking_index = find_ranking(&reader, name.as_deref(), &request)?;
        let ranking = &reader.rankings[ranking_index];
        let query = Query::parse(request.uri());
        let interval = read_interval(ranking, &query)?;
        let subject = read_subject(ranking, &query)?;
        Question { ranking_index, interval, subject }
    };

    // A request's body is not `Sync`, so only its head is borrowed across the await.
    let (head, _) = request.into_parts();
    reader.answer(question, &head.headers).await
}

/// The declared rankings that the caller may see
#[utoipa::path(get, path = "/api/v1/rankings", tag = "rankings", security((), ("adminToken" = [])),
    responses((status = 200, description = "The rankings, by name", body = RankingList)))]
async fn list_rankings(State(reader): SharedReader, request: Request) -> Result<Answer, Problem> {
    // A wrong token is refused. Otherwise the caller would take the public rankings for the whole list.
    let has_token = request.headers().contains_key(AUTHORIZATION);
    let grant = if has_token { Some(reader.tokens.grant(request.headers())?) } else { None };
    let is_granted = |name: &str| grant.as_ref().is_some_and(|grant| grant.allows(NAME, Some(name)));

    let mut rankings = Vec::new();
    for Declared { name, spans, declaration, .. } in &reader.rankings {
        if declaration.public || is_granted(name) {
            rankings.push(RankingSummary {
                name,
                periods: spans.iter().map(Span::to_string).collect(),
                segments: declaration.segments.keys().map(String::as_str).collect(),
                score: ScoreSummary::of(declaration),
                order: declaration.order(),
                decimals: declaration.decimals().unwrap_or(0),
                public: declaration.public,
            });
        }
    }
    Ok(Answer::private(&RankingList { rankings }))
}

/// A page of a declared ranking
#[utoipa::path(get, path = "/api/v1/rankings/{name}", tag = "rankings", security((), ("adminToken" = [])),
    params(
        ("name" = String, Path),
        IntervalParameters,
        SegmentParameter,
        ("limit" = Option<u32>, Query, minimum = 1, maximum = 1000, description = "10 by default"),
        OffsetParameter,
    ),
    responses((status = 200, description = "The page", body = Board)))]
async fn board(State(reader): SharedReader, path: NamePath, request: Request) -> Result<Answer, Problem> {
    answer_question(reader, read_name(path), request, |ranking, query| {
        let slice = Slice::Page { offset: query.offset()?, limit: query.limit(DEFAULT_ROWS, MAX_LIMIT)? };
        Ok(Subject::Rows { segment: read_segment(ranking, query)?, slice })
    })
    .await
}

/// Where one item stands, and its neighbours
#[utoipa::path(get, path = "/api/v1/rankings/{name}/items/{item}", tag = "rankings", security((), ("adminToken" = [])),
    params(
        ("name" = String, Path),
        ("item" = String, Path),
        IntervalParameters,
        SegmentParameter,
        ("around" = Option<u32>, Query, maximum = 50, description = "Neighbours on each side; 0 by default"),
    ),
    responses((status = 200, description = "The standing", body = BoardStanding)))]
async fn item_standing(State(reader): SharedReader, path: NameAndIdPath, request: Request) -> Result<Answer, Problem> {
    let NameAndId { name, id } = read_name_and_id(path, "item")?;
    let item = without_zero_fraction(&id).unwrap_or(&id).to_owned();

    answer_question(reader, name, request, move |ranking, query| {
        let slice = Slice::Around(item, query.number("around", 0, 0..=MAX_NEIGHBOURS)?);
        Ok(Subject::Rows { segment: read_segment(ranking, query)?, slice })
    })
    .await
}

/// The segments that have a score in a period
#[utoipa::path(get, path = "/api/v1/rankings/{name}/segments", tag = "rankings", security((), ("adminToken" = [])),
    params(
        ("name" = String, Path),
        IntervalParameters,
        ("limit" = Option<u32>, Query, minimum = 1, maximum = 1000, description = "100 by default"),
        OffsetParameter,
    ),
    responses((status = 200, description = "A page of segments, in bytewise order", body = SegmentList)))]
async fn segments(State(reader): SharedReader, path: NamePath, request: Request) -> Result<Answer, Problem> {
    answer_question(reader, read_name(path), request, |_, query| {
        Ok(Subject::Segments { offset: query.offset()?, limit: query.limit(DEFAULT_SEGMENTS, MAX_LIMIT)? })
    })
    .await
}

/// Whether an id is counted
#[utoipa::path(get, path = "/api/v1/admin/rankings/{name}/ids/{id}", tag = "rankings",
    params(("name" = String, Path), ("id" = String, Path)),
    responses((status = 200, description = "Its state", body = Explanation)))]
async fn explain(State(reader): SharedReader, path: NameAndIdPath, request: Request) -> Result<Answer, Problem> {
    let NameAndId { name, id } = read_name_and_id(path, "id")?;
    let ranking_index = find_ranking(&reader, name.as_deref(), &request)?;
    let Some(explainer) = &reader.rankings[ranking_index].explainer else {
        return Err(Code::InvalidParameter.because("this ranking has no id"));
    };

    let explanation = explainer.look_up(&id).await.map_err(|error| Code::Unavailable.because(error.to_string()))?;
    Ok(Answer::private(&explanation))
}
