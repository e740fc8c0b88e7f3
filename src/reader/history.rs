//! An item's history: its range in a request, and its answer.

use chrono::{DateTime, FixedOffset};
use serde::Serialize;
use utoipa::{IntoParams, ToSchema};

use super::content::{BoardState, Content};
use super::question::{Question, Subject};
use crate::boards::{Interval, Span};
use crate::calendar::Calendar;
use crate::decode::Amount;
use crate::pipeline::Caveats;
use crate::web::{Code, Problem, Query};

const DEFAULT_POINTS: usize = 30;
const MAX_POINTS: usize = 400;

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code, reason = "it describes what `read_history` reads")]
pub struct HistoryParameters {
    /// A date or a time in the first period; 30 periods by default
    from: Option<String>,
    /// A date or a time in the last period; now by default
    to: Option<String>,
}

/// The last period of the item's history, and the subject of its question. `span` is a calendar period.
pub fn read_history(
    item: String,
    span: Span,
    query: &Query<'_>,
    calendar: &Calendar,
) -> Result<(Interval, Subject), Problem> {
    let last = Interval::at(span, query.moment("to", calendar)?.unwrap_or_else(|| calendar.now()), calendar);
    let backwards = std::iter::successors(Some(last.last), |period| Some(calendar.before(*period)));
    let Some(from) = query.moment("from", calendar)? else {
        let first = backwards.take(DEFAULT_POINTS).last().unwrap_or(last.last);
        return Ok((last, Subject::History { item, first }));
    };

    let first = calendar.period_at(span.unit(), from);
    if first > last.last {
        return Err(Code::InvalidParameter.because("from lies after to, which is now by default"));
    }
    if !backwards.take(MAX_POINTS).any(|period| period <= first) {
        let cause = "from and to span more than 400 periods; narrow them, or choose a longer period";
        return Err(Code::InvalidParameter.because(cause));
    }
    Ok((last, Subject::History { item, first }))
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct History<'a> {
    ranking: &'a str,
    item: &'a str,
    period: String,
    segment: Option<&'a str>,
    state: BoardState,
    #[serde(flatten)]
    caveats: &'a Caveats,
    calculated_at: DateTime<FixedOffset>,
    /// One for each period, oldest first.
    points: Vec<HistoryPoint<'a>>,
}

#[derive(Serialize, ToSchema)]
struct HistoryPoint<'a> {
    /// When the period starts.
    from: DateTime<FixedOffset>,
    /// Null if the item has no score in the period, or is not listed. So is `rank`.
    #[schema(value_type = Option<f64>)]
    score: Option<Amount>,
    rank: Option<u64>,
    /// False if the period is not kept whole.
    complete: bool,
    #[serde(flatten)]
    caveats: &'a Caveats,
}

impl<'a> History<'a> {
    pub fn new(
        ranking: &'a str,
        item: &'a str,
        question: &'a Question,
        state: BoardState,
        content: &'a Content,
        calendar: &Calendar,
    ) -> Self {
        let mut points = Vec::new();
        for point in &content.points {
            points.push(HistoryPoint {
                from: calendar.local(point.from),
                score: point.score,
                rank: point.rank,
                complete: point.caveats.is_complete() && state == BoardState::Ok,
                caveats: &point.caveats,
            });
        }
        Self {
            ranking,
            item,
            period: question.interval.span.to_string(),
            segment: question.segment.as_deref(),
            state,
            caveats: &content.caveats,
            calculated_at: content.read_at.unwrap_or_else(|| calendar.stamp()),
            points,
        }
    }
}
