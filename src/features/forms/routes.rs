//! `GET /api/v1/forms/{formId}/statistics`, its admin twin, and the list of forms.

use std::sync::Arc;

use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::http::Uri;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::answer::{Audience, Dimension, FormStatistics, Request};
use super::reader::{Reader, no_such_form};
use super::sources::ListedForm;
use crate::decode::Id;
use crate::stores::sql::Select;
use crate::web::{Answer, Code, Problem, Query, Routes};

const DEFAULT_PAGE_SIZE: usize = 50;
const MAX_PAGE_SIZE: usize = 500;
const MAX_SEARCH_BYTES: usize = 2048;

pub fn routes(reader: Arc<Reader>) -> Routes {
    Routes::default()
        .add("statistics", &reader, routes!(public_statistics))
        .add("admin_forms", &reader, routes!(exact_statistics))
        .add("admin_forms", &reader, routes!(forms))
}

type FormId = Result<Path<String>, PathRejection>;

/// Serves both statistics routes. Each route has a handler of its own only to carry its OpenAPI operation.
async fn statistics(reader: Arc<Reader>, id: FormId, uri: Uri, audience: Audience) -> Result<Answer, Problem> {
    let dimensions = Query::parse(&uri).choices("dimensions", &Dimension::NAMED)?;
    let Path(id) = id.map_err(|_| no_such_form())?;
    let form_id = Id::new(id).map_err(|_| no_such_form())?;
    reader.answer(Request { form_id: form_id.as_str(), dimensions: &dimensions, audience }).await
}

/// A form's statistics, with the personal dimensions released in steps
#[utoipa::path(get, path = "/api/v1/forms/{formId}/statistics", tag = "statistics",
    params(
        ("formId" = String, Path),
        ("dimensions" = Option<Vec<Dimension>>, Query, explode = false, description = "All four by default"),
    ),
    responses((status = 200, description = "The statistics", body = FormStatistics)))]
async fn public_statistics(State(reader): State<Arc<Reader>>, id: FormId, uri: Uri) -> Result<Answer, Problem> {
    statistics(reader, id, uri, Audience::Public).await
}

/// A form's statistics: exact, live and never masked
#[utoipa::path(get, path = "/api/v1/admin/forms/{formId}/statistics", tag = "statistics",
    params(
        ("formId" = String, Path),
        ("dimensions" = Option<Vec<Dimension>>, Query, explode = false, description = "All four by default"),
    ),
    responses((status = 200, description = "The statistics", body = FormStatistics)))]
async fn exact_statistics(State(reader): State<Arc<Reader>>, id: FormId, uri: Uri) -> Result<Answer, Problem> {
    statistics(reader, id, uri, Audience::Admin).await
}

#[derive(Serialize, ToSchema)]
struct FormPage {
    forms: Vec<ListedForm>,
    /// The `after` of the next page; null on the last.
    next: Option<String>,
}

/// The forms, in the order of their ids
#[utoipa::path(get, path = "/api/v1/admin/forms", tag = "statistics",
    params(
        ("after" = Option<String>, Query, pattern = r"^[^\x00]*$", description = "The `next` of the page before"),
        ("q" = Option<String>, Query, pattern = r"^[^\x00]*$", description = "A part of the id or the title"),
        ("limit" = Option<u32>, Query, minimum = 1, maximum = 500, description = "50 by default"),
    ),
    responses((status = 200, description = "A page of forms", body = FormPage)))]
async fn forms(State(reader): State<Arc<Reader>>, uri: Uri) -> Result<Answer, Problem> {
    let query = Query::parse(&uri);
    let after = query.text("after")?;
    let limit = query.limit(DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE)?;
    if after.is_some_and(|after| after.contains('\0')) {
        return Err(Code::InvalidParameter.because("after holds a NUL character"));
    }

    // One form beyond the limit shows whether there is a next page.
    let page = Select::Page { after, containing: query.word("q", MAX_SEARCH_BYTES)?, limit: limit + 1 };
    let forms = reader.sources()?.list(page, &reader.calendar, reader.settings.visibility).await;
    let mut forms = forms.map_err(|_| Problem::database_down())?;

    let next = if forms.len() > limit { Some(forms[limit - 1].form_id.clone()) } else { None };
    forms.truncate(limit);
    Ok(Answer::private(&FormPage { forms, next }))
}
