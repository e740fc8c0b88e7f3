//! Where in a record a value is found.

/// The field by which Debezium's flattened records say that their row is gone.
pub const DELETED_FLAG: &str = "__deleted";

#[derive(Clone, PartialEq)]
pub enum Source {
    /// A top-level key or a column, then the keys that lead on from it.
    Body(Vec<String>),
    /// Like `Body`, but starts outside the envelope or the element.
    Outer(Vec<String>),
    /// Like `Body`, but starts in one element of a ranking's `lines`.
    Line(Vec<String>),
    Header(String),
    Key(Vec<String>),
    /// The whole key, where it may be the key of a table's row. No setting names this source.
    RowKey,
    Timestamp,
    /// A CloudEvent's `type`, `deleted`, or the name of an Avro record or a Protobuf message.
    EnvelopeType,
    /// A CloudEvent's `time`.
    EnvelopeTime,
    Constant(String),
    /// A template, such as `join:{date} {time}`.
    Join {
        parts: Vec<JoinPart>,
        suffix: String,
    },
    /// A digest of all the record's values.
    Digest,
}

/// A source in a join's template, with the literal text before it.
#[derive(Clone, PartialEq)]
pub struct JoinPart {
    pub prefix: String,
    pub source: Source,
}

/// The unescaped keys of a JSON pointer.
fn pointer_steps(pointer: &str) -> Vec<String> {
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
    if source.reads_line() {
        return Ok(SourceKind::Line);
    }
    let reads_event = source.leaves().iter().any(|leaf| matches!(leaf, Source::Body(_) | Source::Digest));
    Ok(if reads_event { SourceKind::Event } else { SourceKind::Outer })
}

/// The top-level keys that a source reads. `None` if the source also reads anything else, such as a header.
pub fn columns_of(text: &str) -> Option<Vec<String>> {
    let mut columns = Vec::new();
    for leaf in Source::parse(text).ok()?.leaves() {
        match leaf {
            Source::Body(steps) => columns.push(steps.first()?.clone()),
            Source::Constant(_) => {}
            _ => return None,
        }
    }
    Some(columns)
}

impl Source {
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.is_empty() {
            return Err("a source is empty".into());
        }
        if text.starts_with('/') {
            return Ok(Self::Body(pointer_steps(text)));
        }
        Ok(match text.split_once(':') {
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
            Some(("outer", inner)) if !inner.starts_with("outer:") => Self::parse(inner)?.relocated(Self::Outer),
            Some(("line", "")) => Self::Line(Vec::new()),
            Some(("line", inner)) if !inner.starts_with("line:") => Self::parse(inner)?.relocated(Self::Line),
            _ => Self::Body(vec![text.into()]),
        })
    }

    fn parse_join(template: &str) -> Option<Self> {
        let mut pieces = template.split('{');
        let mut literal = pieces.next()?;
        let mut parts = Vec::new();
        for piece in pieces {
            let (source, after) = piece.split_once('}')?;
            parts.push(JoinPart { prefix: literal.into(), source: Self::parse(source).ok()? });
            literal = after;
        }

        if parts.is_empty() {
            return None;
        }
        Some(Self::Join { parts, suffix: literal.into() })
    }

    /// Replaces each `Body` in this source by `variant`, with the same keys.
    fn relocated(self, variant: fn(Vec<String>) -> Self) -> Self {
        match self {
            Self::Body(steps) => variant(steps),
            Self::Join { parts, suffix } => {
                let relocate =
                    |part: JoinPart| JoinPart { prefix: part.prefix, source: part.source.relocated(variant) };
                Self::Join { parts: parts.into_iter().map(relocate).collect(), suffix }
            }
            other => other,
        }
    }

    /// The keys that lead to the value.
    pub fn steps(&self) -> &[String] {
        match self {
            Self::Body(steps) | Self::Outer(steps) | Self::Line(steps) | Self::Key(steps) => steps,
            _ => &[],
        }
    }

    /// The sources that a join is made of, or else this source.
    pub fn leaves(&self) -> Vec<&Self> {
        match self {
            Self::Join { parts, .. } => parts.iter().flat_map(|part| part.source.leaves()).collect(),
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

    /// Whether the source reads the field `name` of a row's key, either in the key or in the row.
    pub fn reads_key_field(&self, name: &str) -> bool {
        match self {
            Self::Join { parts, .. } => parts.iter().any(|part| part.source.reads_key_field(name)),
            Self::Body(steps) | Self::Key(steps) => steps.first().is_none_or(|first| first == name),
            // As in `outer:/after/id`.
            Self::Outer(steps) => steps.iter().take(2).any(|step| step == name),
            _ => false,
        }
    }
}
