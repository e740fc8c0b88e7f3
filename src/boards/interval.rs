//! What a board covers: a calendar period, or a rolling window of hours or days.

use std::fmt::{self, Display, Formatter};

use crate::calendar::{Calendar, Moment, Period, Unit};
use crate::pipeline::periods::Retention;

/// An entry of the setting `periods`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Span {
    Calendar(Unit),
    Rolling(Unit, u32),
}

impl Span {
    pub fn parse(text: &str) -> Result<Self, String> {
        let length = |suffix: char, most: u32| {
            text.strip_suffix(suffix)?
                .parse()
                .ok()
                .filter(|n: &u32| (1..=most).contains(n) && format!("{n}{suffix}") == text)
        };
        let rolling = length('h', 168)
            .map(|n| Self::Rolling(Unit::Hour, n))
            .or(length('d', 90).map(|n| Self::Rolling(Unit::Day, n)));
        Unit::named(text)
            .map(Self::Calendar)
            .or(rolling)
            .ok_or_else(|| format!("{text:?} is none of hour, day, week, month, year, all, 1h to 168h and 1d to 90d"))
    }

    /// Without repeats.
    pub fn parse_all(texts: &[String]) -> Result<Vec<Self>, String> {
        let spans: indexmap::IndexSet<Self> = texts.iter().map(|text| Self::parse(text)).collect::<Result<_, _>>()?;
        Ok(spans.into_iter().collect())
    }

    /// The one that a request names, in any letter case; or else the names of all.
    pub fn among(spans: &[Self], text: &str) -> Result<Self, String> {
        let found = Self::parse(&text.to_ascii_lowercase()).ok().filter(|span| spans.contains(span));
        found.ok_or_else(|| spans.iter().map(Self::to_string).collect::<Vec<_>>().join(", "))
    }

    pub fn unit(self) -> Unit {
        let (Self::Calendar(unit) | Self::Rolling(unit, _)) = self;
        unit
    }

    /// Whether there are others than the current one to ask for.
    pub fn is_dated(self) -> bool {
        matches!(self, Self::Calendar(unit) if unit != Unit::All)
    }
}

impl Display for Span {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Calendar(unit) => formatter.write_str(unit.name()),
            Self::Rolling(unit, length) => write!(formatter, "{length}{}", &unit.name()[..1]),
        }
    }
}

/// A window keeps its hours or days for as long as it, and the window before it, need them.
pub fn retention_for(spans: &[Span], days: u32) -> Retention {
    let mut retention = Retention::default();
    for span in spans {
        let days = match *span {
            Span::Calendar(Unit::All) => 0,
            Span::Calendar(_) => days,
            // A day may have only 23 hours.
            Span::Rolling(Unit::Hour, length) => length.div_ceil(23),
            Span::Rolling(_, length) => length,
        };
        retention.raise(span.unit(), days);
    }
    retention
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

    /// The latest first.
    pub fn periods(self, calendar: &Calendar) -> impl Iterator<Item = Period> + '_ {
        let length = if let Span::Rolling(_, length) = self.span { length } else { 1 };
        std::iter::successors(Some(self.last), |period| Some(calendar.before(*period))).take(length as usize)
    }

    pub fn first(self, calendar: &Calendar) -> Period {
        self.periods(calendar).last().unwrap_or(self.last)
    }

    /// The period before, or the window that ended an hour or a day earlier.
    pub fn previous(self, calendar: &Calendar) -> Option<Self> {
        (self.last.unit != Unit::All).then(|| Self { last: calendar.before(self.last), ..self })
    }

    pub fn next(self, calendar: &Calendar) -> Self {
        Self { last: calendar.after(self.last), ..self }
    }
}
