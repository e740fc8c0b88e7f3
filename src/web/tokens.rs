//! Who may see what is not public, and who may send events.

use std::sync::{Arc, Mutex};

use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

use super::{Code, Problem};
use crate::calendar::Moment;
use crate::config::{HttpSettings, OneOrMore};
use crate::util::lock;

const INGEST: &str = "ingest";
/// The scopes, and whether each may be narrowed as `SCOPE:NAME`.
const SCOPES: [(&str, bool); 5] =
    [("rankings", true), ("latency", false), ("forms", true), ("status", false), (INGEST, false)];

/// Clones share the secrets, so that all see those that are read anew.
#[derive(Clone)]
pub struct Tokens(Arc<Mutex<Arc<HttpSettings>>>);

/// What a caller's token opens.
pub enum Grant {
    /// All but ingest: a token that is pasted into browsers must not write.
    Admin,
    /// Separated by spaces.
    Scopes(String),
}

#[derive(Deserialize, Serialize)]
struct Claims {
    #[serde(default)]
    scope: String,
    #[serde(skip_deserializing)]
    exp: i64,
}

impl Grant {
    pub fn allows(&self, scope: &str, name: Option<&str>) -> bool {
        let Self::Scopes(granted) = self else { return scope != INGEST };
        granted.split(' ').any(|granted| match granted.split_once(':') {
            None => granted == scope && SCOPES.iter().any(|(known, _)| *known == scope),
            Some((granted, only)) => {
                let is_named = name.is_some_and(|name| percent_decode_str(only).eq(name.bytes()));
                granted == scope && is_named && SCOPES.contains(&(scope, true))
            }
        })
    }

    pub fn require(&self, scope: &str, name: Option<&str>) -> Result<(), Problem> {
        let forbidden = || Code::Forbidden.because("this route lies outside the token's scope");
        self.allows(scope, name).then_some(()).ok_or_else(forbidden)
    }
}

impl Tokens {
    pub fn new(settings: &HttpSettings) -> Self {
        Self(Arc::new(Mutex::new(Arc::new(settings.clone()))))
    }

    pub fn replace(&self, settings: HttpSettings) {
        *lock(&self.0) = Arc::new(settings);
    }

    fn settings(&self) -> Arc<HttpSettings> {
        lock(&self.0).clone()
    }

    /// For reading.
    pub fn grant(&self, headers: &HeaderMap) -> Result<Grant, Problem> {
        match self.settings() {
            settings if settings.opens_admin_routes() => identify(&settings, headers),
            _ => Err(Code::AdminDisabled.because("neither http.admin_token nor http.jwt_secret is set")),
        }
    }

    pub fn authorize_ingest(&self, headers: &HeaderMap) -> Result<(), Problem> {
        match self.settings() {
            settings if settings.ingest_token.is_none() && settings.jwt_secret.is_none() => {
                Err(Code::Forbidden.because("http.ingest_token is not set"))
            }
            settings => identify(&settings, headers)?.require(INGEST, None),
        }
    }

    /// A JWT for these scopes.
    pub fn issue(&self, scopes: &[String], expires: Moment) -> Result<String, String> {
        let is_scope = |text: &&String| match text.split_once(':') {
            Some((scope, name)) => !name.is_empty() && SCOPES.contains(&(scope, true)),
            None => SCOPES.iter().any(|(scope, _)| scope == text),
        };
        if let Some(wrong) = scopes.iter().find(|text| !is_scope(text)) {
            return Err(format!(
                "--scope: {wrong:?} is none of rankings, rankings:NAME, latency, forms, forms:ID, status and ingest"
            ));
        }
        let secret = self.settings().jwt_secret.clone().ok_or("http.jwt_secret is not set")?;
        let claims = Claims { scope: scopes.join(" "), exp: expires.seconds() };
        EncodingKey::from_secret(secret.as_bytes())
            .and_then(|key| jsonwebtoken::encode(&Header::new(Algorithm::HS256), &claims, &key))
            .map_err(|error| error.to_string())
    }
}

fn identify(settings: &HttpSettings, headers: &HeaderMap) -> Result<Grant, Problem> {
    let given = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let token = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.trim());
    let token = token.ok_or_else(|| Code::Unauthorized.because("send a token as `Authorization: Bearer TOKEN`"))?;
    let is_among = |known: &Option<OneOrMore>| {
        known.iter().flat_map(OneOrMore::as_slice).any(|known| token.as_bytes().ct_eq(known.as_bytes()).into())
    };
    if is_among(&settings.admin_token) {
        return Ok(Grant::Admin);
    }
    if is_among(&settings.ingest_token) {
        return Ok(Grant::Scopes(INGEST.into()));
    }
    let wrong = || Code::Unauthorized.because("the token is wrong");
    let key = DecodingKey::from_secret(settings.jwt_secret.as_ref().ok_or_else(wrong)?.as_bytes());
    // It takes this algorithm alone, and requires `exp`.
    let mut validation = Validation::new(Algorithm::HS256);
    validation.leeway = 0;
    validation.validate_nbf = true;
    match key.and_then(|key| jsonwebtoken::decode::<Claims>(token, &key, &validation)) {
        Ok(valid) => Ok(Grant::Scopes(valid.claims.scope)),
        Err(error) => Err(match error.kind() {
            ErrorKind::ExpiredSignature => Code::Unauthorized.because("the token has expired"),
            ErrorKind::InvalidAudience => {
                Code::Unauthorized.because("the token has an `aud`, so it is meant for another")
            }
            _ => wrong(),
        }),
    }
}
