//! Query parameters. An empty one is absent, and unknown ones are passed over.

use std::borrow::Cow;

use axum::http::Uri;
use chrono::NaiveDate;

use super::{Code, Problem};
use crate::calendar::parse_date;

pub struct Query<'a>(Vec<(Cow<'a, str>, Cow<'a, str>)>);

fn invalid(name: &str, cause: impl std::fmt::Display) -> Problem {
    Code::InvalidParameter.because(format!("{name} {cause}"))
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

    pub fn limit(&self, default: usize, most: usize) -> Result<usize, Problem> {
        let limit = self.text("limit")?.map_or(Some(default), |text| text.parse().ok());
        limit
            .filter(|limit| (1..=most).contains(limit))
            .ok_or_else(|| invalid("limit", format_args!("must be from 1 to {most}")))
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
