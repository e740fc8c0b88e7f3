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
const SCOPES: [&str; 5] = ["rankings", "latency", "forms", "status", INGEST];
/// The scopes that may be narrowed as `SCOPE:NAME`.
const NARROWABLE_SCOPES: [&str; 2] = ["rankings", "forms"];

/// Scopes that open something under the present settings.
pub enum Opening {
    Exactly(String),
    /// This text, followed by a value such as a form's id. `placeholder` stands for the value in messages.
    Prefixed {
        prefix: String,
        placeholder: &'static str,
    },
}

impl Opening {
    /// The scopes that need no feature.
    pub fn common() -> Vec<Self> {
        vec![Self::Exactly("status".into()), Self::Exactly(INGEST.into())]
    }

    pub fn includes(&self, scope: &str) -> bool {
        // Only the name after the first colon may be percent-encoded.
        let scope = match scope.split_once(':') {
            Some((scope, name)) => format!("{scope}:{}", percent_decode_str(name).decode_utf8_lossy()),
            None => scope.into(),
        };
        match self {
            Self::Exactly(own) => *own == scope,
            Self::Prefixed { prefix, .. } => {
                scope.strip_prefix(prefix).is_some_and(|value| !value.is_empty() && value.trim() == value)
            }
        }
    }

    pub fn describe(&self) -> String {
        match self {
            Self::Exactly(scope) => scope.clone(),
            Self::Prefixed { prefix, placeholder } => format!("{prefix}{placeholder}"),
        }
    }
}

/// Clones share the secrets, so that every clone sees secrets that are reloaded.
#[derive(Clone)]
pub struct Tokens(Arc<Mutex<Arc<HttpSettings>>>);

/// What a caller's token opens.
pub enum Grant {
    /// Every scope but ingest, since a token that is pasted into browsers must not write.
    Admin,
    /// The scopes, separated by spaces.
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
            None => granted == scope && SCOPES.contains(&scope),
            Some((granted_scope, granted_name)) => {
                let is_same_name = name.is_some_and(|name| percent_decode_str(granted_name).eq(name.bytes()));
                granted_scope == scope && is_same_name && NARROWABLE_SCOPES.contains(&scope)
            }
        })
    }

    /// Whether the token has a scope `SCOPE:NAME` whose name starts with `prefix`.
    pub fn allows_some(&self, scope: &str, prefix: &str) -> bool {
        let Self::Scopes(granted) = self else { return scope != INGEST };
        let mut names = granted.split(' ').filter_map(|granted| granted.strip_prefix(scope)?.strip_prefix(':'));
        names.any(|name| percent_decode_str(name).decode_utf8_lossy().starts_with(prefix))
    }

    pub fn require(&self, scope: &str, name: Option<&str>) -> Result<(), Problem> {
        if !self.allows(scope, name) {
            return Err(Code::Forbidden.because("this route lies outside the token's scope"));
        }
        Ok(())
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

    /// What the request's token may read.
    pub fn grant(&self, headers: &HeaderMap) -> Result<Grant, Problem> {
        let settings = self.settings();
        if !settings.opens_admin_routes() {
            return Err(Code::AdminDisabled.because("neither http.admin_token nor http.jwt_secret is set"));
        }
        identify(&settings, headers)
    }

    pub fn authorize_ingest(&self, headers: &HeaderMap) -> Result<(), Problem> {
        let settings = self.settings();
        if settings.ingest_token.is_none() && settings.jwt_secret.is_none() {
            return Err(Code::Forbidden.because("http.ingest_token is not set"));
        }
        identify(&settings, headers)?.require(INGEST, None)
    }

    /// A JWT for these scopes.
    pub fn issue(&self, scopes: &[String], expires: Moment) -> Result<String, String> {
        let secret = self.settings().jwt_secret.clone().ok_or("http.jwt_secret is not set")?;
        let claims = Claims { scope: scopes.join(" "), exp: expires.seconds() };
        EncodingKey::from_secret(secret.as_bytes())
            .and_then(|key| jsonwebtoken::encode(&Header::new(Algorithm::HS256), &claims, &key))
            .map_err(|error| error.to_string())
    }
}

fn identify(settings: &HttpSettings, headers: &HeaderMap) -> Result<Grant, Problem> {
    let Some(token) = bearer_token(headers) else {
        return Err(Code::Unauthorized.because("send a token as `Authorization: Bearer TOKEN`"));
    };
    if is_among(token, settings.admin_token.as_ref()) {
        return Ok(Grant::Admin);
    }
    if is_among(token, settings.ingest_token.as_ref()) {
        return Ok(Grant::Scopes(INGEST.into()));
    }
    match &settings.jwt_secret {
        Some(secret) => verify_jwt(token, secret),
        None => Err(wrong_token()),
    }
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") { Some(token.trim()) } else { None }
}

/// Each comparison takes constant time.
fn is_among(token: &str, known_tokens: Option<&OneOrMore>) -> bool {
    let Some(known_tokens) = known_tokens else { return false };
    known_tokens.as_slice().iter().any(|known| token.as_bytes().ct_eq(known.as_bytes()).into())
}

fn verify_jwt(token: &str, secret: &str) -> Result<Grant, Problem> {
    let key = DecodingKey::from_secret(secret.as_bytes());
    // This validation accepts no other algorithm, and requires `exp`.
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
            _ => wrong_token(),
        }),
    }
}

fn wrong_token() -> Problem {
    Code::Unauthorized.because("the token is wrong")
}
