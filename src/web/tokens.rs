//! Who may see what is not public.

use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use subtle::ConstantTimeEq;

use super::{Code, Problem};
use crate::config::HttpSettings;

#[derive(Clone)]
pub struct Tokens {
    admin: Option<String>,
}

impl Tokens {
    pub fn new(settings: &HttpSettings) -> Self {
        Self { admin: settings.admin_token.clone() }
    }

    pub fn authorize(&self, headers: &HeaderMap) -> Result<(), Problem> {
        let expected = self.admin.as_ref().ok_or_else(|| Code::AdminDisabled.because("http.admin_token is not set"))?;
        let given = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        match given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) {
            Some((_, token)) if token.trim().as_bytes().ct_eq(expected.as_bytes()).into() => Ok(()),
            _ => Err(Code::Unauthorized.because("send the admin token as `Authorization: Bearer TOKEN`")),
        }
    }
}
