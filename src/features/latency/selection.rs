//! Which timings a request asks about.

use chrono::NaiveDate;

use super::chunk::SLOT;
use crate::calendar::{Calendar, Moment, parse_date};
use crate::web::{Code, Problem, Query};

const MAX_DAYS: i64 = 3660;

#[derive(Clone)]
pub struct Selection {
    /// Both on five-minute marks; `to` is excluded.
    pub from: Moment,
    pub to: Moment,
    pub service: Option<String>,
    pub route: Option<String>,
}

/// The five-minute mark at or before that time.
pub fn mark_before(time: Moment) -> Moment {
    Moment(time.0.div_euclid(SLOT) * SLOT)
}

fn names_a_time(text: &str) -> bool {
    text.contains(':') || text.bytes().all(|b| b.is_ascii_digit())
}

impl Selection {
    pub fn between(from: Moment, to: Moment) -> Self {
        Self { from, to, service: None, route: None }
    }

    /// Today by default.
    pub fn of(query: &Query<'_>, calendar: &Calendar) -> Result<Self, Problem> {
        let wrong = |why: &str| Err(Code::InvalidParameter.because(why));
        let bound = |name: &str, days_after: u32| match query.text(name)?.map(parse_date) {
            Some(Ok(day)) => Ok(Some(calendar.start_of(day, days_after))),
            _ => match query.moment(name, calendar)? {
                // A date in another spelling must not pass for its midnight.
                Some(time) if time != mark_before(time) || !query.text(name)?.is_some_and(names_a_time) => {
                    Err(Code::InvalidParameter
                        .because(format!("{name} must be YYYY-MM-DD, or a time on a five-minute mark")))
                }
                time => Ok(time),
            },
        };
        let whole = |day: NaiveDate| (calendar.start_of(day, 0), calendar.start_of(day, 1));
        let (from, to) = match (query.date()?, bound("from", 0)?, bound("to", 1)?) {
            (day, None, None) => whole(day.unwrap_or_else(|| calendar.today())),
            (Some(_), ..) => return wrong("date excludes from and to"),
            (None, None, Some(_)) => return wrong("to needs from"),
            (None, Some(from), to) => (from, to.unwrap_or(whole(calendar.today()).1)),
        };
        if from >= to || to.0 - from.0 > MAX_DAYS * Moment::DAY {
            return wrong("from must be before to, and at most 3,660 days before it");
        }
        Ok(Self { service: query.word("service", 128)?.map(Into::into), ..Self::between(from, to) })
    }

    pub fn with_route(self, query: &Query<'_>) -> Result<Self, Problem> {
        Ok(Self { route: query.text("route")?.map(Into::into), ..self })
    }

    pub fn days(&self, calendar: &Calendar) -> impl Iterator<Item = NaiveDate> + use<> {
        let last = calendar.day_of(Moment(self.to.0 - 1));
        calendar.day_of(self.from).iter_days().take_while(move |day| *day <= last)
    }

    pub fn has_service(&self, service: &str) -> bool {
        self.service.as_ref().is_none_or(|own| own == service)
    }
}
