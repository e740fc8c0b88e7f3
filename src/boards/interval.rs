//! What a board covers: a calendar period, or a rolling window of hours or days.

use std::fmt::{self, Display, Formatter};

use crate::calendar::{Calendar, Moment, Period, Unit};
use crate::pipeline::periods::Retention;

const MAX_WINDOW_HOURS: u32 = 168;
const MAX_WINDOW_DAYS: u32 = 90;
/// When clocks go forward, a day has only 23 hours.
const MIN_HOURS_IN_DAY: u32 = 23;

/// An entry of the setting `periods`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Span {
    Calendar(Unit),
    /// A window of this many hours or days.
    Rolling(Unit, u32),
}

impl Span {
    pub fn parse(text: &str) -> Result<Self, String> {
        if let Some(unit) = Unit::named(text) {
            return Ok(Self::Calendar(unit));
        }
        if let Some(hours) = window_length(text, 'h', MAX_WINDOW_HOURS) {
            return Ok(Self::Rolling(Unit::Hour, hours));
        }
        if let Some(days) = window_length(text, 'd', MAX_WINDOW_DAYS) {
            return Ok(Self::Rolling(Unit::Day, days));
        }
        Err(format!("{text:?} is none of hour, day, week, month, year, all, 1h to 168h and 1d to 90d"))
    }

    /// Leaves out repeated spans.
    pub fn parse_all(texts: &[String]) -> Result<Vec<Self>, String> {
        let spans: indexmap::IndexSet<Self> = texts.iter().map(|text| Self::parse(text)).collect::<Result<_, _>>()?;
        Ok(spans.into_iter().collect())
    }

    /// The span among `spans` that a request names, in any letter case. The error lists the names of all `spans`.
    pub fn among(spans: &[Self], text: &str) -> Result<Self, String> {
        if let Ok(span) = Self::parse(&text.to_ascii_lowercase())
            && spans.contains(&span)
        {
            return Ok(span);
        }
        let names: Vec<String> = spans.iter().map(Self::to_string).collect();
        Err(names.join(", "))
    }

    pub fn unit(self) -> Unit {
        match self {
            Self::Calendar(unit) | Self::Rolling(unit, _) => unit,
        }
    }

    /// Whether a request can ask for another period than the current period.
    pub fn is_dated(self) -> bool {
        matches!(self, Self::Calendar(unit) if unit != Unit::All)
    }
}

/// The number in a text such as `24h`. The number must have no sign and no leading zero.
fn window_length(text: &str, suffix: char, max_length: u32) -> Option<u32> {
    let length: u32 = text.strip_suffix(suffix)?.parse().ok()?;
    let is_valid = (1..=max_length).contains(&length) && format!("{length}{suffix}") == text;
    if is_valid { Some(length) } else { None }
}

impl Display for Span {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Calendar(unit) => formatter.write_str(unit.name()),
            Self::Rolling(unit, length) => write!(formatter, "{length}{}", &unit.name()[..1]),
        }
    }
}

/// A window keeps its hours or days for as long as the window itself and the previous window need them.
pub fn retention_for(spans: &[Span], days: u32) -> Retention {
    let mut retention = Retention::default();
    for span in spans {
        let days = match *span {
            Span::Calendar(Unit::All) => 0,
            Span::Calendar(_) => days,
            Span::Rolling(Unit::Hour, length) => length.div_ceil(MIN_HOURS_IN_DAY),
            Span::Rolling(_, length) => length,
        };
        retention.raise(span.unit(), days);
    }
    retention
}

/// How many days before a period of this kind a window that holds the period can begin.
pub fn longest_window_days(unit: Unit) -> u16 {
    match unit {
        Unit::Hour => MAX_WINDOW_HOURS.div_ceil(MIN_HOURS_IN_DAY) as u16,
        Unit::Day => MAX_WINDOW_DAYS as u16,
        _ => 0,
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Interval {
    pub span: Span,
    /// For a window, the hour or day that it ends with.
    pub last: Period,
}

impl Interval {
    pub fn at(span: Span, moment: Moment, calendar: &Calendar) -> Self {
        Self { span, last: calendar.period_at(span.unit(), moment) }
    }

    /// The latest period comes first.
    pub fn periods(self, calendar: &Calendar) -> impl Iterator<Item = Period> + '_ {
        let length = if let Span::Rolling(_, length) = self.span { length } else { 1 };
        std::iter::successors(Some(self.last), |period| Some(calendar.before(*period))).take(length as usize)
    }

    pub fn first(self, calendar: &Calendar) -> Period {
        self.periods(calendar).last().unwrap_or(self.last)
    }

    /// The period before, or the window that ended an hour or a day earlier.
    pub fn previous(self, calendar: &Calendar) -> Option<Self> {
        if self.last.unit == Unit::All {
            return None;
        }
        Some(Self { last: calendar.before(self.last), ..self })
    }

    pub fn next(self, calendar: &Calendar) -> Self {
        Self { last: calendar.after(self.last), ..self }
    }
}
