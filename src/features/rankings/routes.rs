//! `GET /api/v1/rankings`, and the routes of each.

use std::sync::Arc;

use axum::extract::rejection::PathRejection;
use axum::extract::{Path, Request, State};
use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use utoipa_axum::routes;

use super::NAME;
use super::answer::{Board, BoardStanding, RankingList, RankingSummary, ScoreSummary, SegmentList};
use super::parameters::{
    FilterParameter, IntervalParameters, MAX_LIMIT, OffsetParameter, SegmentParameter, read_filters, read_history_span,
    read_interval, read_item, read_segment, read_slice, written_segment,
};
use super::presenter::Declared;
use crate::boards::{Explanation, Interval, Span};
use crate::reader::{History, HistoryParameters, Page, Question, Reader, Slice, Subject, read_history};
use crate::web::{Answer, Code, Problem, Query, Routes, Tokens, id_in_path};

const DEFAULT_SEGMENTS: usize = 100;
const MAX_NEIGHBOURS: usize = 50;

struct Api {
    reader: Arc<Reader<Declared>>,
    tokens: Tokens,
}

type SharedApi = State<Arc<Api>>;
/// axum rejects a path that is not UTF-8. The handlers take the rejection, and answer with a [`Problem`].
type NamePath = Result<Path<String>, PathRejection>;
type NameAndIdPath = Result<Path<(String, String)>, PathRejection>;

pub fn routes(rankings: Vec<Declared>, tokens: &Tokens) -> Routes {
    let api = &Arc::new(Api { reader: Reader::new(NAME, rankings), tokens: tokens.clone() });
    Routes::default()
        .add(NAME, api, routes!(list_rankings))
        .add(NAME, api, routes!(board))
        .add(NAME, api, routes!(item_standing))
        .add(NAME, api, routes!(item_history))
        .add(NAME, api, routes!(segments))
        .add(NAME, api, routes!(explain))
}

fn read_name(path: NamePath) -> Option<String> {
    path.ok().map(|Path(name)| name)
}

/// A ranking's name, and an item or an id within the ranking.
fn read_name_and_id(path: NameAndIdPath) -> (Option<String>, Option<String>) {
    path.ok().map(|Path(name_and_id)| name_and_id).unzip()
}

impl Api {
    /// The ranking's index in [`Reader::rankings`].
    fn find_ranking(&self, name: Option<&str>) -> Result<usize, Problem> {
        let index = self.reader.rankings.iter().position(|ranking| Some(ranking.name.as_str()) == name);
        index.ok_or_else(|| Code::RankingNotFound.because("no ranking of this name is declared"))
    }

    /// Lets in a token for the whole ranking, and a token for the segment that the request names. The gate has refused
    /// `segment` on the routes whose answers do not keep to one segment.
    fn admit(&self, ranking: &Declared, head: &Parts) -> Result<(), Problem> {
        let grant = self.tokens.grant(&head.headers)?;
        if grant.allows(NAME, Some(&ranking.name)) {
            return Ok(());
        }
        let query = Query::parse(&head.uri);
        let segment = written_segment(&query).unwrap_or_default();
        grant.require(NAME, segment.map(|segment| format!("{}/{segment}", ranking.name)).as_deref())
    }

    /// `read_subject` reads the route's own parameters.
    async fn answer(
        &self,
        name: Option<String>,
        head: Parts,
        read_subject: impl FnOnce(&Declared, &Query<'_>) -> Result<(Interval, Subject), Problem>,
    ) -> Result<Answer, Problem> {
        let ranking_index = self.find_ranking(name.as_deref())?;
        let ranking = &self.reader.rankings[ranking_index];
        if !ranking.declaration.public {
            self.admit(ranking, &head)?;
        }

        let query = Query::parse(&head.uri);
        let (interval, subject) = read_subject(ranking, &query)?;
        let segment = read_segment(ranking, &query)?;
        let filters = read_filters(ranking, &query)?;
        let question = Question { ranking_index, interval, segment, filters, subject };
        self.reader.answer(question, || self.admit(ranking, &head)).await
    }
}

/// The declared rankings that the caller may see
#[utoipa::path(get, path = "/api/v1/rankings", tag = "rankings", security((), ("adminToken" = [])),
    responses((status = 200, description = "The rankings, by name", body = RankingList)))]
async fn list_rankings(State(api): SharedApi, headers: HeaderMap) -> Result<Answer, Problem> {
    // A wrong token is refused. Otherwise the caller would take the public rankings for the whole list.
    let grant = if headers.contains_key(AUTHORIZATION) { Some(api.tokens.grant(&headers)?) } else { None };

    let mut rankings = Vec::new();
    for ranking in &api.reader.rankings {
        let Declared { name, spans, declaration, .. } = ranking;
        let is_open = declaration.public || grant.as_ref().is_some_and(|grant| grant.allows(NAME, Some(name)));
        let has_granted_segment =
            |field: &str| grant.as_ref().is_some_and(|grant| grant.allows_some(NAME, &format!("{name}/{field}:")));
        let segments: Vec<&str> = declaration
            .segments
            .keys()
            .map(String::as_str)
            .filter(|field| is_open || has_granted_segment(field))
            .collect();

        if is_open || !segments.is_empty() {
            rankings.push(RankingSummary {
                name,
                periods: spans.iter().map(Span::to_string).collect(),
                segments,
                fields: ranking.catalog_fields(),
                score: ScoreSummary::of(declaration),
                order: declaration.order(),
                ties: declaration.ties,
                min_count: declaration.min_count,
                has_ids: ranking.explainer.is_some(),
                decimals: declaration.decimals().unwrap_or(0),
                public: declaration.public,
            });
        }
    }
    Ok(Answer::private(&RankingList { rankings }))
}

/// A page of a declared ranking, some named items, or the items that a search finds
#[utoipa::path(get, path = "/api/v1/rankings/{name}", tag = "rankings", security((), ("adminToken" = [])),
    params(
        ("name" = String, Path),
        IntervalParameters,
        SegmentParameter,
        FilterParameter,
        ("item" = Option<Vec<String>>, Query, description = "Only the rows of these items; up to 200"),
        ("q" = Option<String>, Query, description = "Only the rows whose label or id holds this text, in any letter case"),
        ("limit" = Option<u32>, Query, minimum = 1, maximum = 1000, description = "10 by default, and 200 with `item`"),
        OffsetParameter,
    ),
    responses((status = 200, description = "The page", body = Board)))]
async fn board(State(api): SharedApi, path: NamePath, request: Request) -> Result<Answer, Problem> {
    api.answer(read_name(path), request.into_parts().0, |ranking, query| {
        Ok((read_interval(ranking, query)?, Subject::Rows(read_slice(query)?)))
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
        FilterParameter,
        ("around" = Option<u32>, Query, maximum = 50, description = "Neighbours on each side; 0 by default"),
    ),
    responses((status = 200, description = "The standing", body = BoardStanding)))]
async fn item_standing(State(api): SharedApi, path: NameAndIdPath, request: Request) -> Result<Answer, Problem> {
    let (name, item) = read_name_and_id(path);
    let item = read_item(item)?;
    api.answer(name, request.into_parts().0, move |ranking, query| {
        let neighbours = query.number("around", 0, 0..=MAX_NEIGHBOURS)?;
        Ok((read_interval(ranking, query)?, Subject::Rows(Slice::Around { item, neighbours })))
    })
    .await
}

/// One item's score and rank, period by period
#[utoipa::path(get, path = "/api/v1/rankings/{name}/items/{item}/history", tag = "rankings",
    security((), ("adminToken" = [])),
    params(
        ("name" = String, Path),
        ("item" = String, Path),
        ("period" = Option<String>, Query, description = "A declared hour, day, week, month or year; the first by default"),
        HistoryParameters,
        SegmentParameter,
        FilterParameter,
    ),
    responses((status = 200, description = "Up to 400 periods", body = History)))]
async fn item_history(State(api): SharedApi, path: NameAndIdPath, request: Request) -> Result<Answer, Problem> {
    let (name, item) = read_name_and_id(path);
    let item = read_item(item)?;
    api.answer(name, request.into_parts().0, move |ranking, query| {
        read_history(item, read_history_span(ranking, query)?, query, ranking.calendar())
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
async fn segments(State(api): SharedApi, path: NamePath, request: Request) -> Result<Answer, Problem> {
    api.answer(read_name(path), request.into_parts().0, |ranking, query| {
        let page = Page { offset: query.offset()?, limit: query.limit(DEFAULT_SEGMENTS, MAX_LIMIT)? };
        Ok((read_interval(ranking, query)?, Subject::Segments(page)))
    })
    .await
}

/// Whether an id is counted
#[utoipa::path(get, path = "/api/v1/admin/rankings/{name}/ids/{id}", tag = "rankings",
    params(("name" = String, Path), ("id" = String, Path)),
    responses((status = 200, description = "Its state", body = Explanation)))]
async fn explain(State(api): SharedApi, path: NameAndIdPath) -> Result<Answer, Problem> {
    let (name, id) = read_name_and_id(path);
    let id = id_in_path("id", id)?;
    let Some(explainer) = &api.reader.rankings[api.find_ranking(name.as_deref())?].explainer else {
        return Err(Code::InvalidParameter.because("this ranking has no id"));
    };

    let explanation = explainer.look_up(&id).await.map_err(|error| Code::Unavailable.because(error.to_string()))?;
    Ok(Answer::private(&explanation))
}
