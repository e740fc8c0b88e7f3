//! Where in a record a value is found.

/// By which Debezium's flattened records say that their row is gone.
pub const DELETED_FLAG: &str = "__deleted";

#[derive(Clone, PartialEq)]
pub enum Source {
    /// A top-level key or a column, then the keys that lead on from it.
    Body(Vec<String>),
    /// The same, from outside the envelope or the element.
    Outer(Vec<String>),
    /// The same, in one element of a ranking's `lines`.
    Line(Vec<String>),
    Header(String),
    Key(Vec<String>),
    /// The whole key, where it may be the key of a table's row. No setting names it.
    RowKey,
    Timestamp,
    /// A CloudEvent's `type`, `deleted`, or the name of an Avro record or a Protobuf message.
    EnvelopeType,
    /// A CloudEvent's `time`.
    EnvelopeTime,
    Constant(String),
    /// Sources, each after some text, and the text that ends it.
    Join(Vec<(String, Source)>, String),
    /// Of all the record's values.
    Digest,
}

pub fn pointer_steps(pointer: &str) -> Vec<String> {
    pointer.split('/').skip(1).map(|step| step.replace("~1", "/").replace("~0", "~")).collect()
}

/// Which part of a record a source reads.
#[derive(PartialEq)]
pub enum SourceKind {
    Line,
    /// The event, which under `each` is one element.
    Event,
    /// What lies around the event, or nothing at all.
    Outer,
}

pub fn source_kind(text: &str) -> Result<SourceKind, String> {
    let source = Source::parse(text)?;
    Ok(match () {
        () if source.reads_line() => SourceKind::Line,
        () if source.leaves().iter().any(|leaf| matches!(leaf, Source::Body(_) | Source::Digest)) => SourceKind::Event,
        () => SourceKind::Outer,
    })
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
            Some(("type", "")) => Self::EnvelopeType,
            Some(("record", "")) => Self::Digest,
            Some(("value", constant)) if !constant.trim().is_empty() => Self::Constant(constant.into()),
            Some(("value", _)) => return Err("value: must be followed by a text".into()),
            Some(("join", template)) => Self::parse_join(template)
                .ok_or_else(|| format!("{text:?} must have sources in braces, such as join:{{date}} {{time}}"))?,
            Some(("outer", inner)) if !inner.starts_with("outer:") => Self::parse(inner)?.moved(Self::Outer),
            Some(("line", "")) => Self::Line(Vec::new()),
            Some(("line", inner)) if !inner.starts_with("line:") => Self::parse(inner)?.moved(Self::Line),
            _ if text.is_empty() => return Err("a source is empty".into()),
            _ => Self::Body(vec![text.into()]),
        })
    }

    fn parse_join(template: &str) -> Option<Self> {
        let mut pieces = template.split('{');
        let mut parts = Vec::new();
        let mut text = pieces.next()?;
        for piece in pieces {
            let (source, after) = piece.split_once('}')?;
            parts.push((std::mem::replace(&mut text, after).into(), Self::parse(source).ok()?));
        }
        (!parts.is_empty()).then(|| Self::Join(parts, text.into()))
    }

    /// Makes what this source reads in the event be read in another place.
    fn moved(self, to: fn(Vec<String>) -> Self) -> Self {
        match self {
            Self::Body(steps) => to(steps),
            Self::Join(parts, end) => {
                Self::Join(parts.into_iter().map(|(text, source)| (text, source.moved(to))).collect(), end)
            }
            other => other,
        }
    }

    /// The keys that lead to it.
    pub fn steps(&self) -> &[String] {
        match self {
            Self::Body(steps) | Self::Outer(steps) | Self::Line(steps) | Self::Key(steps) => steps,
            _ => &[],
        }
    }

    /// The sources that a join is made of, or else this one.
    pub fn leaves(&self) -> Vec<&Self> {
        match self {
            Self::Join(parts, _) => parts.iter().flat_map(|(_, part)| part.leaves()).collect(),
            leaf => vec![leaf],
        }
    }

    pub fn reads_line(&self) -> bool {
        self.leaves().iter().any(|leaf| matches!(leaf, Self::Line(_)))
    }

    pub fn reads_deleted_flag(&self) -> bool {
        self.leaves()
            .iter()
            .any(|leaf| matches!(leaf, Self::Body(steps) | Self::Outer(steps) if steps == &[DELETED_FLAG]))
    }

    /// Whether it reads this field of a row's key, be that in the key or in the row.
    pub fn reads_key_field(&self, name: &str) -> bool {
        match self {
            Self::Join(parts, _) => parts.iter().any(|(_, part)| part.reads_key_field(name)),
            Self::Body(steps) | Self::Key(steps) => steps.first().is_none_or(|first| first == name),
            // As in `outer:/after/id`.
            Self::Outer(steps) => steps.iter().take(2).any(|step| step == name),
            _ => false,
        }
    }
}
