//! Which timings a request asks about.

use chrono::NaiveDate;

use super::chunk::SLOT;
use super::event::MAX_SERVICE_BYTES;
use crate::calendar::{Calendar, Moment, parse_date};
use crate::web::{Code, Problem, Query};

const MAX_DAYS: i64 = 3660;

#[derive(Clone)]
pub struct Selection {
    /// On a five-minute mark.
    pub from: Moment,
    /// On a five-minute mark, and excluded.
    pub to: Moment,
    pub service: Option<String>,
    pub route: Option<String>,
}

impl Selection {
    pub fn between(from: Moment, to: Moment) -> Self {
        Self { from, to, service: None, route: None }
    }

    /// Reads `date`, `from`, `to` and `service`. The range is today by default.
    pub fn of(query: &Query<'_>, calendar: &Calendar) -> Result<Self, Problem> {
        let invalid = |cause: &str| Code::InvalidParameter.because(cause);
        let date = query.date()?;
        let from = read_bound(query, "from", 0, calendar)?;
        let to = read_bound(query, "to", 1, calendar)?;

        let selection = match (date, from, to) {
            (_, None, None) => {
                let day = date.unwrap_or_else(|| calendar.today());
                Self::between(calendar.start_of(day, 0), calendar.start_of(day, 1))
            }
            (Some(_), ..) => return Err(invalid("date excludes from and to")),
            (None, None, Some(_)) => return Err(invalid("to needs from")),
            (None, Some(from), Some(to)) => Self::between(from, to),
            (None, Some(from), None) => Self::between(from, calendar.start_of(calendar.today(), 1)),
        };
        if selection.from >= selection.to || selection.micros() > MAX_DAYS * Moment::DAY {
            return Err(invalid("from must be before to, and at most 3,660 days before it"));
        }
        Ok(Self { service: read_service(query)?, ..selection })
    }

    pub fn with_route(self, query: &Query<'_>) -> Result<Self, Problem> {
        Ok(Self { route: query.text("route")?.map(String::from), ..self })
    }

    /// The length of the range.
    pub fn micros(&self) -> i64 {
        self.to.0 - self.from.0
    }

    pub fn days(&self, calendar: &Calendar) -> impl Iterator<Item = NaiveDate> + use<> {
        let last = calendar.day_of(Moment(self.to.0 - 1));
        calendar.day_of(self.from).iter_days().take_while(move |day| *day <= last)
    }

    pub fn has_time(&self, time: Moment) -> bool {
        (self.from..self.to).contains(&time)
    }

    pub fn has_service(&self, service: &str) -> bool {
        self.service.as_ref().is_none_or(|selected| selected == service)
    }

    pub fn has_route(&self, route: &str) -> bool {
        self.route.as_ref().is_none_or(|selected| selected == route)
    }
}

/// The five-minute mark at or before `time`.
pub fn mark_before(time: Moment) -> Moment {
    Moment(time.0.div_euclid(SLOT) * SLOT)
}

pub fn read_service(query: &Query<'_>) -> Result<Option<String>, Problem> {
    Ok(query.word("service", MAX_SERVICE_BYTES)?.map(String::from))
}

/// Reads `from` or `to`. A date stands for the start of the day that lies `days_after` days after that date.
fn read_bound(query: &Query<'_>, name: &str, days_after: u32, calendar: &Calendar) -> Result<Option<Moment>, Problem> {
    let Some(text) = query.text(name)? else { return Ok(None) };
    if let Ok(day) = parse_date(text) {
        return Ok(Some(calendar.start_of(day, days_after)));
    }

    let Some(time) = query.moment(name, calendar)? else { return Ok(None) };
    // A date in another spelling must not pass for its midnight.
    let is_written_as_time = text.contains(':') || text.bytes().all(|byte| byte.is_ascii_digit());
    if time != mark_before(time) || !is_written_as_time {
        let cause = format!("{name} must be YYYY-MM-DD, or a time on a five-minute mark");
        return Err(Code::InvalidParameter.because(cause));
    }
    Ok(Some(time))
}
