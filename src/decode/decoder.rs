//! The one way from a record or a table's row to an event.

use chrono::format::StrftimeItems;
use serde_json::Value as Json;

use super::build::{Builder, Rules};
use super::envelope::{self, Opened};
use super::field::Field;
use super::json::Object;
use super::mapping::{Mapping, Source, descend, descend_text};
use super::value::{Cause, Shape, Value};
use super::{Columns, Event, Kind, Rejection, TimeRules};
use crate::calendar::Moment;
use crate::config::{Config, Envelope, MappingSettings, Mode};

pub const MAX_RECORD_BYTES: usize = 1 << 20;

/// What a Kafka record has beside its value.
pub trait Metadata {
    fn header(&self, _name: &str) -> Option<&[u8]> {
        None
    }

    fn record_key(&self) -> Option<&[u8]> {
        None
    }

    fn record_time(&self) -> Option<Moment> {
        None
    }
}

/// For a line of a file.
pub struct NoMetadata;

impl Metadata for NoMetadata {}

/// `None`: the record is to be ignored.
pub type Decoded<'a> = Result<Option<Event<'a>>, Rejection>;

#[derive(Clone)]
pub struct Decoder {
    rules: Rules,
    mapping: Mapping,
    /// Every field stands under its own name, so the record need not be parsed into a tree.
    flat: bool,
}

impl Decoder {
    pub fn new(config: &Config, settings: Option<&MappingSettings>) -> Result<Self, String> {
        let settings = settings.cloned().unwrap_or_default();
        if settings.time_format.as_ref().is_some_and(|format| StrftimeItems::new(format).parse().is_err()) {
            return Err("time_format: is not a strftime pattern, such as %d/%m/%Y %H:%M".into());
        }
        if settings.time_format.as_ref().is_some_and(|format| format.contains("%Z")) {
            return Err("time_format: %Z cannot be read; write the zone's name as it stands, and set time_zone".into());
        }
        Ok(Self {
            mapping: Mapping::new(&settings)?,
            flat: settings.envelope == Envelope::None && settings.fields.is_empty() && settings.type_from.is_none(),
            rules: Rules {
                times: TimeRules {
                    zone: settings.time_zone.unwrap_or(config.time_zone),
                    format: settings.time_format,
                    epoch_is_local: settings.epoch_is_local,
                },
                duration_power: settings.duration_unit.to_micros(),
                home_zone: config.time_zone,
                external: config.database.mode == Mode::External,
            },
        })
    }

    pub fn decode<'a>(&self, value: &'a [u8], metadata: &dyn Metadata, now: Moment) -> Decoded<'a> {
        if value.len() > MAX_RECORD_BYTES {
            return Err("the record is over 1 MiB".to_owned().into());
        }
        self.read(value, metadata, now).map_err(|mut rejection| {
            if let Some(hint) = envelope::recognise(value, metadata, self.mapping.envelope) {
                rejection.message = format!("{hint} ({})", rejection.message);
            }
            rejection
        })
    }

    fn read<'a>(&self, value: &'a [u8], metadata: &dyn Metadata, now: Moment) -> Decoded<'a> {
        let text = std::str::from_utf8(value).map_err(|_| "the record is not UTF-8 text".to_owned())?;
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        if self.flat {
            let object = Object::parse(text)?;
            return self.event(None, |field| object.get(field), now);
        }
        let Some(opened) = envelope::open(self.mapping.envelope, text, metadata)? else {
            return Ok(None);
        };
        self.event(opened.deleted.then_some("deleted"), |field| self.mapped(field, &opened, metadata), now)
    }

    fn mapped(&self, field: Field, opened: &Opened, metadata: &dyn Metadata) -> Result<Option<Value<'static>>, Cause> {
        if let (Field::Type, Some(name), false) = (field, &opened.type_name, self.mapping.names(field)) {
            return Ok(Value::new(Shape::Text, name.clone()));
        }
        let text = |bytes: Option<&[u8]>| -> Result<Option<String>, Cause> {
            Ok(bytes.map(|bytes| String::from_utf8(bytes.to_vec())).transpose().or(Err("is not UTF-8 text"))?)
        };
        let converted = matches!(self.mapping.envelope, Envelope::Connect | Envelope::Debezium);
        for source in self.mapping.sources(field) {
            let value = match source {
                Source::Body(steps) => descend(&opened.body, steps),
                Source::Header(name) => text(metadata.header(name))?.and_then(|text| Value::new(Shape::Text, text)),
                Source::Key(steps) => text(metadata.record_key())?.and_then(|key| match serde_json::from_str(&key) {
                    Ok(json @ (Json::Object(_) | Json::String(_))) if converted => {
                        descend(&envelope::without_schema(json), steps)
                    }
                    _ if steps.is_empty() => Value::new(Shape::Text, key),
                    _ => descend_text(&key, steps),
                }),
                // As text with its offset, so that `epoch_is_local` leaves it alone.
                Source::Timestamp => metadata.record_time().and_then(|time| descend(&serde_json::json!(time), &[])),
            };
            if value.is_some() {
                return Ok(value);
            }
        }
        Ok(opened.time.as_ref().filter(|_| field == Field::OccurredAt).and_then(|time| descend(time, &[])))
    }

    fn event<'a>(
        &self,
        forced_type: Option<&str>,
        get: impl Fn(Field) -> Result<Option<Value<'a>>, Cause>,
        now: Moment,
    ) -> Decoded<'a> {
        let kind = match (forced_type, self.mapping.one_type) {
            (Some(name), _) => self.mapping.kind_of(name).map_err(|_| {
                format!("type: the mapping's types do not say what {name:?} is; give it an event type or \"ignore\"")
            })?,
            (None, Some(kind)) => {
                let own = get(Field::Type).ok().flatten();
                let is_own = |other: &Kind| own.as_ref().is_some_and(|own| own.text == other.name());
                if let Some(own) = Kind::ALL.into_iter().find(is_own).filter(|own| *own != kind) {
                    return Err(format!("type: is {}, but all were to be {}", own.name(), kind.name()).into());
                }
                Some(kind)
            }
            (None, None) => {
                let value = get(Field::Type).and_then(|value| value.ok_or("is missing".into()));
                self.mapping.kind_of(value.map_err(|cause| format!("type: {cause}"))?.text.trim())?
            }
        };
        let builder = Builder { rules: &self.rules, now, get };
        kind.map(|kind| builder.build(kind).map_err(|message| Rejection { kind: Some(kind), message })).transpose()
    }

    fn required_columns(&self) -> &'static [&'static [Field]] {
        self.mapping.one_type.map_or(&[&[Field::Type]], |kind| Field::required(kind, self.rules.external))
    }

    /// The columns, if `row` is a header that holds the required ones.
    pub fn columns(&self, row: &[&str]) -> Result<Option<Columns>, String> {
        if self.mapping.one_type.is_some() {
            return Columns::find(&self.mapping, row, self.required_columns());
        }
        // A title row may well say "Type"; a header also has what some event needs.
        let mut found = Kind::ALL.iter().map(|kind| {
            let required = [self.required_columns(), Field::required(*kind, self.rules.external)].concat();
            Columns::find(&self.mapping, row, &required)
        });
        found.find(|columns| !matches!(columns, Ok(None))).unwrap_or(Ok(None))
    }

    /// What [`Self::columns`] looks for, in words.
    pub fn wanted_columns(&self) -> String {
        let names = |group: &&[Field]| {
            let sources = group.iter().flat_map(|field| self.mapping.sources(*field));
            let columns =
                sources.filter_map(|source| if let Source::Body(steps) = source { steps.first() } else { None });
            columns.cloned().collect::<Vec<_>>().join(" or ")
        };
        let wanted = self.required_columns().iter().map(names).collect::<Vec<_>>().join(", ");
        match self.mapping.one_type {
            Some(_) => wanted,
            None => format!("{wanted} and an event's required fields (--type gives all rows one type)"),
        }
    }

    pub fn decode_row<'a>(
        &self,
        columns: &Columns,
        cell: impl Fn(usize) -> Option<&'a str>,
        now: Moment,
    ) -> Decoded<'a> {
        self.event(None, |field| Ok(columns.get(field, &cell)), now)
    }
}
