//! The query parameters that several routes share. The structs only describe them for the OpenAPI document.

use utoipa::IntoParams;

use super::reader::Declared;
use crate::boards::{Interval, Span};
use crate::web::{Code, Problem, Query};

/// A field's name, a colon and a value.
const MAX_SEGMENT_BYTES: usize = 64 + 1 + 256;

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
#[expect(dead_code, reason = "it describes what `Query::offset` reads")]
pub struct OffsetParameter {
    /// 0 by default
    #[param(maximum = 1_000_000_000)]
    offset: Option<u32>,
}

pub fn read_interval(ranking: &Declared, query: &Query<'_>) -> Result<Interval, Problem> {
    let invalid = |cause: String| Code::InvalidParameter.because(cause);
    let span = match query.text("period")? {
        None => ranking.spans[0],
        Some(text) => {
            Span::among(&ranking.spans, text).map_err(|names| invalid(format!("period must be one of {names}")))?
        }
    };

    let calendar = &ranking.boards.calendar;
    let moment = query.moment("at", calendar)?;
    if moment.is_some() && !span.is_dated() {
        return Err(invalid(format!("at cannot be given with the period {span}")));
    }
    Ok(Interval::at(span, moment.unwrap_or_else(|| calendar.now()), calendar))
}

pub fn read_segment(ranking: &Declared, query: &Query<'_>) -> Result<Option<String>, Problem> {
    let Some(segment) = query.word("segment", MAX_SEGMENT_BYTES)? else { return Ok(None) };

    let declared = &ranking.declaration.segments;
    let has_declared_field = segment.split_once(':').is_some_and(|(field, _)| declared.contains_key(field));
    if !has_declared_field {
        let fields: Vec<&String> = declared.keys().collect();
        let cause = format!("segment must be FIELD:VALUE, with a field among {fields:?}");
        return Err(Code::InvalidParameter.because(cause));
    }
    Ok(Some(segment.into()))
}
