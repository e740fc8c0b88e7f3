//! Checks a record as a worker would, and says where to publish it.

use std::sync::Arc;

use super::App;
use crate::decode::{Decoded, Decoder, Rows, Share};
use crate::pipeline::Pipeline;

/// A record to publish. Without a `value`, the original bytes are sent.
pub struct Outgoing<'a> {
    pub topic: &'a str,
    pub key: Option<String>,
    pub value: Option<String>,
}

/// A rejected record may be published all the same, if part of it takes effect. A worker then rejects it too.
pub struct Routed<'a> {
    pub outgoing: Vec<Outgoing<'a>>,
    pub rejection: Option<String>,
}

pub struct Router<'a> {
    pub app: &'a App,
    pub readers: &'a [Arc<Pipeline>],
    pub decoder: &'a Decoder,
    /// The name of the decoder's mapping, if the user chose one.
    pub mapping: Option<&'a str>,
    /// Where a record goes as it stands if any reader accepts it, if the user chose a topic.
    pub topic: Option<&'a str>,
}

impl<'a> Router<'a> {
    /// `is_value`: the record could be a Kafka record's value as it stands.
    pub fn route(&self, decoded: &Decoded, rows: &Rows, is_value: bool) -> Routed<'a> {
        match self.outgoing(decoded, rows, is_value) {
            Ok(outgoing) => Routed { outgoing, rejection: None },
            Err(why) => {
                Routed { outgoing: self.salvage(decoded, rows, is_value).into_iter().collect(), rejection: Some(why) }
            }
        }
    }

    fn salvage(&self, decoded: &Decoded, rows: &Rows, is_value: bool) -> Option<Outgoing<'a>> {
        self.readers.iter().enumerate().find_map(|(reader, pipeline)| {
            let event = self.decoder.salvageable(reader, decoded, rows, self.app.calendar.now()).pop()?;
            let (topic, as_it_stands) = self.destination(pipeline, is_value, event.type_name()).ok()?;
            Some(Outgoing { topic, key: None, value: event.salvaged_json().filter(|_| !as_it_stands) })
        })
    }

    /// Adds where the record goes for one reader's sake.
    fn add_for(
        &self,
        reader: usize,
        decoded: &Decoded,
        rows: &Rows,
        is_value: bool,
        all: &mut Vec<Outgoing<'a>>,
    ) -> Result<(), String> {
        let pipeline = &self.readers[reader];
        let events = match self.decoder.share(reader, decoded, rows, self.app.calendar.now()) {
            Share::Events(events) => events,
            Share::Rejected(why) => return Err(pipeline.rejection(why)),
            Share::Ignored | Share::Nothing => return Ok(()),
        };
        for event in events {
            let inspected = event.inspect().map_err(|why| pipeline.rejection(why))?;
            let (topic, as_it_stands) = self.destination(pipeline, is_value, event.type_name())?;
            if !as_it_stands || all.iter().all(|other| other.topic != topic) {
                all.push(Outgoing { topic, key: inspected.key, value: (!as_it_stands).then(inspected.json) });
            }
        }
        Ok(())
    }

    fn outgoing(&self, decoded: &Decoded, rows: &Rows, is_value: bool) -> Result<Vec<Outgoing<'a>>, String> {
        let mut all = Vec::<Outgoing<'a>>::new();
        let mut rejection = None;
        for reader in 0..self.readers.len() {
            rejection = rejection.or(self.add_for(reader, decoded, rows, is_value, &mut all).err());
        }
        // Among a topic's readers, one that rejects the record must not keep it from the others.
        if let Some(why) = rejection.filter(|_| self.topic.is_none() || all.is_empty()) {
            return Err(why);
        }
        let gets_it_twice =
            |it: &&Arc<Pipeline>| it.is_declared() && all.iter().filter(|out| it.reads(out.topic)).count() > 1;
        if let Some(pipeline) = self.readers.iter().find(gets_it_twice) {
            return Err(pipeline.rejection("it would get this record from two topics; use `tallyd replay`".into()));
        }
        all.extend(self.topic.filter(|_| all.is_empty()).map(|topic| Outgoing { topic, key: None, value: None }));
        Ok(all)
    }

    /// The topic, and whether that reads the record as it stands; if not, it goes in tallyd's own shape.
    fn destination(&self, pipeline: &'a Pipeline, is_value: bool, type_name: &str) -> Result<(&'a str, bool), String> {
        if let Some(topic) = self.topic {
            return Ok((topic, true));
        }
        let is_mapped = |topic: &&str| self.app.config.mappings.contains_key(*topic);
        let topics = pipeline.topics.iter().map(String::as_str).filter(|topic| self.app.takes_text(topic));
        let of_mapping = topics.clone().find(|topic| is_value && Some(*topic) == self.mapping);
        let unmapped = topics.clone().find(|topic| !is_mapped(topic));
        if pipeline.is_declared() {
            let is_shared = |topic: &&str| self.readers.iter().all(|it| it.reads(topic));
            let usual = topics.clone().find(is_mapped).or(topics.clone().find(is_shared)).or(unmapped);
            let usual = usual.filter(|_| is_value && self.mapping.is_none());
            let why = "none of its topics reads this record as it stands; store it with `tallyd replay`";
            return of_mapping.or(usual).map(|topic| (topic, true)).ok_or_else(|| pipeline.rejection(why.into()));
        }
        match (of_mapping, unmapped) {
            (Some(topic), _) => Ok((topic, true)),
            (None, Some(topic)) => Ok((topic, is_value && self.mapping.is_none())),
            (None, None) => Err(format!("type: the settings have no topic without a mapping for {type_name}")),
        }
    }
}
