//! Query parameters. A parameter with an empty value counts as absent.

use std::borrow::Cow;
use std::ops::RangeInclusive;

use axum::http::Uri;
use chrono::NaiveDate;

use super::{Code, Problem};
use crate::calendar::{Calendar, Moment, parse_date};
use crate::decode::{Id, TimeRules, Value};

const MAX_OFFSET: usize = 1_000_000_000;

pub struct Query<'a> {
    /// Names and values, as they were parsed.
    pairs: Vec<(Cow<'a, str>, Cow<'a, str>)>,
}

fn invalid(name: &str, cause: impl std::fmt::Display) -> Problem {
    Code::InvalidParameter.because(format!("{name} {cause}"))
}

/// `text` is `None` if that part of the path is not UTF-8.
pub fn id_in_path(name: &str, text: Option<String>) -> Result<String, Problem> {
    let Some(text) = text else { return Err(invalid(name, "is not UTF-8 text")) };
    Id::new(text).map(Id::into_string).map_err(|cause| invalid(name, cause))
}

impl<'a> Query<'a> {
    pub fn parse(uri: &'a Uri) -> Self {
        let pairs = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
        Self { pairs: pairs.filter(|(_, value)| !value.is_empty()).collect() }
    }

    /// For a parameter that may be repeated.
    pub fn values(&self, name: &str) -> impl Iterator<Item = &str> {
        self.pairs.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.as_ref())
    }

    pub fn text(&self, name: &str) -> Result<Option<&str>, Problem> {
        let mut values = self.values(name);
        let first = values.next();
        if values.next().is_some() {
            return Err(invalid(name, "is given more than once"));
        }
        Ok(first)
    }

    pub fn date(&self) -> Result<Option<NaiveDate>, Problem> {
        let Some(text) = self.text("date")? else { return Ok(None) };
        parse_date(text).map(Some).map_err(|cause| invalid("date", cause))
    }

    /// The value without the space around it.
    pub fn word(&self, name: &str, max_bytes: usize) -> Result<Option<&str>, Problem> {
        let Some(value) = self.text(name)?.and_then(Value::cell) else { return Ok(None) };
        value.word(max_bytes).map(Some).map_err(|cause| invalid(name, cause))
    }

    /// A date or a time, written as in events. A date means the start of the calendar's day of that date.
    pub fn moment(&self, name: &str, calendar: &Calendar) -> Result<Option<Moment>, Problem> {
        let Some(text) = self.text(name)? else { return Ok(None) };
        if let Some(moment) = TimeRules::typed(text, calendar.zone) {
            // A date has many forms, but only a date without a time can be followed by a time.
            let is_date = TimeRules::typed(&format!("{text} 00:00"), calendar.zone) == Some(moment);
            if is_date {
                return Ok(Some(calendar.start_of(calendar.local(moment).date_naive(), 0)));
            }
            return Ok(Some(moment));
        }

        // The + of an offset that was not percent-encoded arrives as a space.
        if let Some((time, offset)) = text.rsplit_once(' ')
            && let Some(moment) = TimeRules::typed(&format!("{time}+{offset}"), calendar.zone)
        {
            return Ok(Some(moment));
        }
        Err(invalid(name, "must be a date or a time, such as 2026-08-26T10:00:00+09:00"))
    }

    pub fn number(&self, name: &str, default: usize, range: RangeInclusive<usize>) -> Result<usize, Problem> {
        let number: Option<usize> = match self.text(name)? {
            Some(text) => text.parse().ok(),
            None => Some(default),
        };
        match number {
            Some(number) if range.contains(&number) => Ok(number),
            _ => Err(invalid(name, format_args!("must be from {} to {}", range.start(), range.end()))),
        }
    }

    pub fn limit(&self, default: usize, max: usize) -> Result<usize, Problem> {
        self.number("limit", default, 1..=max)
    }

    pub fn offset(&self) -> Result<usize, Problem> {
        self.number("offset", 0, 0..=MAX_OFFSET)
    }

    pub fn choice<T: Copy>(&self, name: &str, options: &[(&str, T)]) -> Result<Option<T>, Problem> {
        self.text(name)?.map(|text| pick(name, text, options)).transpose()
    }

    /// The choices may be separated by commas, and the parameter may be repeated.
    pub fn choices<T: Copy>(&self, name: &str, options: &[(&str, T)]) -> Result<Vec<T>, Problem> {
        self.values(name).flat_map(|list| list.split(',')).map(|text| pick(name, text.trim(), options)).collect()
    }
}

fn pick<T: Copy>(name: &str, text: &str, options: &[(&str, T)]) -> Result<T, Problem> {
    if let Some((_, value)) = options.iter().find(|(option, _)| option.eq_ignore_ascii_case(text)) {
        return Ok(*value);
    }
    let names: Vec<&str> = options.iter().map(|(option, _)| *option).collect();
    Err(invalid(name, format_args!("must be one of {}", names.join(", "))))
}
