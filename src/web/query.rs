//! Query parameters. An empty one is absent.

use std::borrow::Cow;
use std::ops::RangeInclusive;

use axum::http::Uri;
use chrono::NaiveDate;

use super::{Code, Problem};
use crate::calendar::{Calendar, Moment, parse_date};
use crate::decode::{Id, TimeRules, Value};

pub struct Query<'a>(Vec<(Cow<'a, str>, Cow<'a, str>)>);

fn invalid(name: &str, cause: impl std::fmt::Display) -> Problem {
    Code::InvalidParameter.because(format!("{name} {cause}"))
}

/// `None`: that part of the path is not UTF-8.
pub fn id_in_path(name: &str, text: Option<String>) -> Result<String, Problem> {
    text.ok_or("is not UTF-8 text").and_then(Id::new).map(Id::into_string).map_err(|cause| invalid(name, cause))
}

impl<'a> Query<'a> {
    pub fn of(uri: &'a Uri) -> Self {
        let pairs = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
        Self(pairs.filter(|(_, value)| !value.is_empty()).collect())
    }

    fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.as_ref())
    }

    pub fn text(&self, name: &str) -> Result<Option<&str>, Problem> {
        let mut values = self.all(name);
        match (values.next(), values.next()) {
            (_, Some(_)) => Err(invalid(name, "is given more than once")),
            (value, None) => Ok(value),
        }
    }

    pub fn date(&self) -> Result<Option<NaiveDate>, Problem> {
        self.text("date")?.map(|text| parse_date(text).map_err(|cause| invalid("date", cause))).transpose()
    }

    /// Without space around it.
    pub fn word(&self, name: &str, max_bytes: usize) -> Result<Option<&str>, Problem> {
        self.text(name)?
            .and_then(Value::cell)
            .map(|value| value.word(max_bytes))
            .transpose()
            .map_err(|cause| invalid(name, cause))
    }

    /// A date or a time, written as in events.
    pub fn moment(&self, name: &str, calendar: &Calendar) -> Result<Option<Moment>, Problem> {
        let Some(text) = self.text(name)? else { return Ok(None) };
        let read = |text: &str| TimeRules::typed(text, calendar.zone);
        // The + of an offset that was not percent-encoded arrives as a space.
        let moment =
            read(text).or_else(|| text.rsplit_once(' ').and_then(|(time, offset)| read(&format!("{time}+{offset}"))));
        moment.map(Some).ok_or_else(|| invalid(name, "must be a date or a time, such as 2026-08-26T10:00:00+09:00"))
    }

    pub fn number(&self, name: &str, default: usize, range: RangeInclusive<usize>) -> Result<usize, Problem> {
        let number =
            self.text(name)?.map_or(Some(default), |text| text.parse().ok()).filter(|number| range.contains(number));
        number.ok_or_else(|| invalid(name, format_args!("must be from {} to {}", range.start(), range.end())))
    }

    pub fn limit(&self, default: usize, most: usize) -> Result<usize, Problem> {
        self.number("limit", default, 1..=most)
    }

    pub fn offset(&self) -> Result<usize, Problem> {
        self.number("offset", 0, 0..=1_000_000_000)
    }

    pub fn choice<T: Copy>(&self, name: &str, options: &[(&str, T)]) -> Result<Option<T>, Problem> {
        self.text(name)?.map(|text| pick(name, text, options)).transpose()
    }

    /// Comma-separated, or repeated.
    pub fn choices<T: Copy>(&self, name: &str, options: &[(&str, T)]) -> Result<Vec<T>, Problem> {
        self.all(name).flat_map(|list| list.split(',')).map(|text| pick(name, text.trim(), options)).collect()
    }
}

fn pick<T: Copy>(name: &str, text: &str, options: &[(&str, T)]) -> Result<T, Problem> {
    let found = options.iter().find(|(option, _)| option.eq_ignore_ascii_case(text));
    found.map(|(_, value)| *value).ok_or_else(|| {
        let names: Vec<&str> = options.iter().map(|(option, _)| *option).collect();
        invalid(name, format_args!("must be one of {}", names.join(", ")))
    })
}
