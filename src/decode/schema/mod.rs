//! What a feature reads from records.

pub mod binding;
pub mod fields;

use serde::Serialize;

use self::fields::Fields;
use crate::calendar::Moment;

/// Declares the fields of a feature's events: an enum to read them by, and `Field::specs()` for its schema.
macro_rules! declare_fields {
    ($($variant:ident $name:literal $(($role:ident))?),* $(,)?) => {
        #[derive(Clone, Copy)]
        enum Field { $($variant,)* }

        impl Field {
            fn specs() -> Vec<$crate::decode::FieldSpec> {
                vec![$($crate::decode::FieldSpec::new($name)$(.with_role($crate::decode::Role::$role))?,)*]
            }
        }

        impl From<Field> for usize {
            fn from(field: Field) -> Self {
                field as Self
            }
        }
    };
}
pub(crate) use declare_fields;

#[derive(Clone)]
pub struct FieldSpec {
    pub name: String,
    /// `None` if the field is found under its own name, unless a mapping says otherwise.
    pub sources: Option<Vec<String>>,
    pub role: Role,
    /// The field's sources are defaults, which no setting names.
    pub is_implied: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Plain,
    /// A decimal, so it matters how a table writes decimals.
    Number,
    /// A decimal that a program wrote, so its point is a decimal point even among semicolons.
    Measurement,
    /// When the event happened. If the event does not say, the envelope's time is used.
    EventTime,
    /// An object. A mapping may give its members sources of their own, as `NAME.KEY`.
    Members,
}

impl FieldSpec {
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), sources: None, role: Role::Plain, is_implied: false }
    }

    /// Returns `KEY` if `name` is `NAME.KEY`, a member of this field.
    pub(super) fn member<'a>(&self, name: &'a str) -> Option<&'a str> {
        if self.role != Role::Members {
            return None;
        }
        name.strip_prefix(&self.name)?.strip_prefix('.').filter(|key| !key.is_empty())
    }

    pub fn with_role(self, role: Role) -> Self {
        Self { role, ..self }
    }
}

pub struct EventType {
    pub name: &'static str,
    /// The event needs one field of each group. A table's header is recognised by these fields.
    pub required: &'static [&'static [&'static str]],
}

/// An event that was checked but not stored.
pub struct Inspected<'a> {
    pub time: Option<Moment>,
    /// The Kafka key to publish the event with, where order matters.
    pub key: Option<String>,
    /// Why the event would be ignored, if the reason is worth telling.
    pub ignored: Option<String>,
    /// The size of the event's lines in a store. The sum over a batch's events is limited.
    pub bytes: usize,
    /// The event in tallyd's own shape.
    pub json: Box<dyn FnOnce() -> String + 'a>,
}

impl<'a> Inspected<'a> {
    pub fn new(type_name: &'static str, time: Option<Moment>, event: impl Serialize + 'a) -> Self {
        Self { time, key: None, ignored: None, bytes: 0, json: Box::new(move || typed_json(type_name, &event)) }
    }
}

type Inspect = dyn for<'a> Fn(Fields<'a>) -> Result<Inspected<'a>, String> + Send + Sync;

/// How a reader's records hang together. Each number is the index of a field.
#[derive(Default)]
pub struct Structure {
    pub id: Option<usize>,
    /// The array whose elements `line:` sources read.
    pub lines: Option<usize>,
    /// A table's row that leaves one of these fields empty takes the value of the first row with its id.
    pub inherited: Vec<usize>,
    /// A row with another value in one of these fields does not belong with the rows above it, whatever its id.
    pub distinguishing: Vec<usize>,
    /// Why the reader cannot read change data, if it cannot.
    pub unfit_for_change_data: Option<String>,
    /// For an event that has an effect even when its record is rejected. Gives JSON that is rejected too, and has the
    /// same effect.
    pub salvage: Option<fn(Fields<'_>) -> Option<String>>,
}

/// Which of a topic's records a reader is given.
pub enum Takes {
    /// The events of these types. Each event goes to one reader.
    Events(Vec<EventType>),
    /// All records, whatever their type. A table's header needs one field of each `required` group.
    EveryRecord { required: Vec<Vec<usize>> },
}

pub struct Schema {
    pub fields: Vec<FieldSpec>,
    pub takes: Takes,
    pub structure: Structure,
    pub inspect: Box<Inspect>,
}

impl Schema {
    pub fn of_events(
        fields: Vec<FieldSpec>,
        types: Vec<EventType>,
        inspect: impl for<'a> Fn(Fields<'a>) -> Result<Inspected<'a>, String> + Send + Sync + 'static,
    ) -> Self {
        Self { fields, takes: Takes::Events(types), structure: Structure::default(), inspect: Box::new(inspect) }
    }

    pub fn event_types(&self) -> &[EventType] {
        match &self.takes {
            Takes::Events(types) => types,
            Takes::EveryRecord { .. } => &[],
        }
    }

    pub(in crate::decode) fn takes_events(&self) -> bool {
        matches!(self.takes, Takes::Events(_))
    }

    pub(super) fn field_named(&self, name: &str) -> Option<usize> {
        self.fields.iter().position(|field| field.name == name)
    }
}

/// A JSON object with a `type`, followed by `event`'s fields.
pub fn typed_json(type_name: &str, event: &impl Serialize) -> String {
    #[derive(Serialize)]
    struct Typed<'a, E> {
        r#type: &'a str,
        #[serde(flatten)]
        event: &'a E,
    }
    serde_json::to_string(&Typed { r#type: type_name, event }).unwrap_or_default()
}
