//! The query parameters that several routes share. The structs only describe them for the OpenAPI document.

use utoipa::IntoParams;

use super::presenter::Declared;
use crate::boards::{Interval, Span};
use crate::decode::without_zero_fraction;
use crate::reader::{Filter, MAX_SEARCH_BYTES, Page, Slice};
use crate::web::{Code, Problem, Query, id_in_path};

/// A field's name, a colon and a value.
const MAX_SEGMENT_BYTES: usize = 64 + 1 + 256;
const MAX_FILTER_VALUE_BYTES: usize = 2048;

const DEFAULT_ROWS: usize = 10;
pub const MAX_LIMIT: usize = 1000;
const MAX_NAMED_ITEMS: usize = 200;

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code, reason = "it describes what `read_interval` reads")]
pub struct IntervalParameters {
    /// One of those declared; the first by default
    period: Option<String>,
    /// A date or a time in a calendar period; now by default
    at: Option<String>,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code, reason = "it describes what `read_segment` reads")]
pub struct SegmentParameter {
    /// FIELD:VALUE
    segment: Option<String>,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code, reason = "it describes what `read_filters` reads")]
pub struct FilterParameter {
    /// FIELD:VALUE, with a field of the ranking's catalog; repeatable for other fields
    filter: Option<Vec<String>>,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code, reason = "it describes what `Query::offset` reads")]
pub struct OffsetParameter {
    /// 0 by default
    #[param(maximum = 1_000_000_000)]
    offset: Option<u32>,
}

fn invalid(cause: impl Into<String>) -> Problem {
    Code::InvalidParameter.because(cause.into())
}

fn read_span(spans: &[Span], query: &Query<'_>) -> Result<Span, Problem> {
    let Some(text) = query.text("period")? else { return Ok(spans[0]) };
    Span::among(spans, text).map_err(|names| invalid(format!("period must be one of {names}")))
}

pub fn read_interval(ranking: &Declared, query: &Query<'_>) -> Result<Interval, Problem> {
    let span = read_span(&ranking.spans, query)?;
    let calendar = ranking.calendar();
    let moment = query.moment("at", calendar)?;
    if moment.is_some() && !span.is_dated() {
        return Err(invalid(format!("at cannot be given with the period {span}")));
    }
    Ok(Interval::at(span, moment.unwrap_or_else(|| calendar.now()), calendar))
}

/// The kind of period that a history is made of.
pub fn read_history_span(ranking: &Declared, query: &Query<'_>) -> Result<Span, Problem> {
    let dated_spans: Vec<Span> = ranking.spans.iter().copied().filter(|span| span.is_dated()).collect();
    if dated_spans.is_empty() {
        return Err(invalid("a history needs a period such as day or week, and this ranking declares none"));
    }
    read_span(&dated_spans, query)
}

/// The segment as it is written, which a token's scope is compared with.
pub fn written_segment<'a>(query: &'a Query<'_>) -> Result<Option<&'a str>, Problem> {
    query.word("segment", MAX_SEGMENT_BYTES)
}

pub fn read_segment(ranking: &Declared, query: &Query<'_>) -> Result<Option<String>, Problem> {
    let Some(segment) = written_segment(query)? else { return Ok(None) };

    let declared = &ranking.declaration.segments;
    let has_declared_field = segment.split_once(':').is_some_and(|(field, _)| declared.contains_key(field));
    if !has_declared_field {
        let fields: Vec<&String> = declared.keys().collect();
        return Err(invalid(format!("segment must be FIELD:VALUE, with a field among {fields:?}")));
    }
    Ok(Some(segment.into()))
}

/// Sorted by field, so that the order in which filters are written makes no other question.
pub fn read_filters(ranking: &Declared, query: &Query<'_>) -> Result<Vec<Filter>, Problem> {
    let mut filters: Vec<Filter> = Vec::new();
    for text in query.values("filter") {
        let Some(fields) = ranking.catalog_fields() else {
            return Err(invalid("filter needs the fields of a catalog, and this ranking has no catalog"));
        };
        let (field, value) = text.split_once(':').unwrap_or((text, ""));
        let filter = Filter { field: field.trim().into(), value: value.trim().into() };

        if !fields.contains(&filter.field) || filter.value.is_empty() {
            return Err(invalid(format!("filter must be FIELD:VALUE, with a field among {fields:?}")));
        }
        if filter.value.len() > MAX_FILTER_VALUE_BYTES {
            return Err(invalid("filter has a value of over 2048 bytes"));
        }
        if filters.iter().any(|earlier| earlier.field == filter.field) {
            return Err(invalid(format!("filter names {} twice; each field may have one value", filter.field)));
        }
        filters.push(filter);
    }
    filters.sort_by(|left, right| left.field.cmp(&right.field));
    Ok(filters)
}

/// An item as records name it. `text` is `None` if the text is not UTF-8.
pub fn read_item(text: Option<String>) -> Result<String, Problem> {
    let item = id_in_path("item", text)?;
    Ok(without_zero_fraction(&item).map(str::to_owned).unwrap_or(item))
}

/// A page of the board, of some named items, or of the items that a search finds.
pub fn read_slice(query: &Query<'_>) -> Result<Slice, Problem> {
    let mut items: Vec<String> =
        query.values("item").map(|text| read_item(Some(text.into()))).collect::<Result<_, _>>()?;
    items.sort_unstable();
    items.dedup();
    if items.len() > MAX_NAMED_ITEMS {
        return Err(invalid("item is given more than 200 times; ask for the rest in another request"));
    }

    let default_limit = if items.is_empty() { DEFAULT_ROWS } else { MAX_NAMED_ITEMS };
    let page = Page { offset: query.offset()?, limit: query.limit(default_limit, MAX_LIMIT)? };
    match query.word("q", MAX_SEARCH_BYTES)? {
        Some(_) if !items.is_empty() => Err(invalid("q cannot be given with item")),
        Some(text) => Ok(Slice::Search { text: text.into(), page }),
        None if items.is_empty() => Ok(Slice::Page(page)),
        None => Ok(Slice::Named { items, page }),
    }
}
