//! Where in a record a value is found.

#[derive(Clone, PartialEq)]
pub enum Source {
    /// A top-level key or a column, then the keys that lead on from it.
    Body(Vec<String>),
    /// The same, from outside the envelope.
    Outer(Vec<String>),
    Header(String),
    Key(Vec<String>),
    Timestamp,
    /// A CloudEvent's `type`, or `deleted`.
    EnvelopeType,
    /// A CloudEvent's `time`.
    EnvelopeTime,
}

pub fn pointer_steps(pointer: &str) -> Vec<String> {
    pointer.split('/').skip(1).map(|step| step.replace("~1", "/").replace("~0", "~")).collect()
}

pub fn check_source(text: &str) -> Result<(), String> {
    Source::parse(text).map(drop)
}

impl Source {
    pub fn parse(text: &str) -> Result<Self, String> {
        Ok(match text.split_once(':') {
            _ if text.starts_with('/') => Self::Body(pointer_steps(text)),
            Some(("header", name)) if !name.is_empty() => Self::Header(name.into()),
            Some(("key", pointer)) if pointer.is_empty() || pointer.starts_with('/') => {
                Self::Key(pointer_steps(pointer))
            }
            Some(("timestamp", "")) => Self::Timestamp,
            Some(("header" | "key" | "timestamp", _)) => {
                return Err(format!("{text:?} must be header:NAME, key:, key:/POINTER or timestamp:"));
            }
            Some(("outer", inner)) if !inner.starts_with("outer:") => match Self::parse(inner)? {
                Self::Body(steps) => Self::Outer(steps),
                other => other,
            },
            _ if text.is_empty() => return Err("a source is empty".into()),
            _ => Self::Body(vec![text.into()]),
        })
    }
}
