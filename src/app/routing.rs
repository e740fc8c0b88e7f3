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

/// A rejected record is still published if part of it takes effect. A worker then rejects the record too.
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
    /// The topic, if the user chose one. A record goes there unchanged if any reader accepts the record.
    pub topic: Option<&'a str>,
}

struct Destination<'a> {
    topic: &'a str,
    /// Whether the topic takes the record unchanged. If not, the event is published in tallyd's own shape.
    is_verbatim: bool,
}

impl<'a> Router<'a> {
    /// `is_value` says whether the record's bytes could be a Kafka record's value without any change.
    pub fn route(&self, decoded: &Decoded, rows: &Rows, is_value: bool) -> Routed<'a> {
        match self.outgoing(decoded, rows, is_value) {
            Ok(outgoing) => Routed { outgoing, rejection: None },
            Err(cause) => {
                let salvaged = self.salvage(decoded, rows, is_value);
                Routed { outgoing: salvaged.into_iter().collect(), rejection: Some(cause) }
            }
        }
    }

    /// What to publish for the record, or why the record is rejected.
    fn outgoing(&self, decoded: &Decoded, rows: &Rows, is_value: bool) -> Result<Vec<Outgoing<'a>>, String> {
        let mut outgoing: Vec<Outgoing<'a>> = Vec::new();
        let mut first_rejection = None;
        for reader in 0..self.readers.len() {
            let added = self.add_for_reader(reader, decoded, rows, is_value, &mut outgoing);
            if first_rejection.is_none() {
                first_rejection = added.err();
            }
        }

        // A reader that rejects the record must not keep it from the other readers of a chosen topic.
        let is_accepted_in_topic = self.topic.is_some() && !outgoing.is_empty();
        if let Some(cause) = first_rejection
            && !is_accepted_in_topic
        {
            return Err(cause);
        }

        for pipeline in self.readers.iter().filter(|pipeline| pipeline.is_declared()) {
            let copies = outgoing.iter().filter(|record| pipeline.reads(record.topic)).count();
            if copies > 1 {
                return Err(pipeline.rejection("it would get this record from two topics; use `tallyd replay`".into()));
            }
        }

        // A chosen topic also gets a record that all of its readers ignore.
        if let Some(topic) = self.topic
            && outgoing.is_empty()
        {
            outgoing.push(Outgoing { topic, key: None, value: None });
        }
        Ok(outgoing)
    }

    /// Adds what has to be published so that one reader gets the record's events.
    fn add_for_reader(
        &self,
        reader: usize,
        decoded: &Decoded,
        rows: &Rows,
        is_value: bool,
        outgoing: &mut Vec<Outgoing<'a>>,
    ) -> Result<(), String> {
        let pipeline = &self.readers[reader];
        let events = match self.decoder.share(reader, decoded, rows, self.app.calendar.now()) {
            Share::Events(events) => events,
            Share::Rejected(cause) => return Err(pipeline.rejection(cause)),
            Share::Ignored | Share::Nothing => return Ok(()),
        };

        for event in events {
            let inspected = event.inspect().map_err(|cause| pipeline.rejection(cause))?;
            let Destination { topic, is_verbatim } = self.destination(pipeline, is_value, event.type_name())?;
            // An unchanged record holds all of its events, so a topic gets that record only once.
            if is_verbatim && outgoing.iter().any(|record| record.topic == topic) {
                continue;
            }
            let value = if is_verbatim { None } else { Some((inspected.json)()) };
            outgoing.push(Outgoing { topic, key: inspected.key, value });
        }
        Ok(())
    }

    /// What to publish of a rejected record, if one of its events still has an effect on a reader.
    fn salvage(&self, decoded: &Decoded, rows: &Rows, is_value: bool) -> Option<Outgoing<'a>> {
        for (reader, pipeline) in self.readers.iter().enumerate() {
            let mut events = self.decoder.salvageable(reader, decoded, rows, self.app.calendar.now());
            let Some(event) = events.pop() else { continue };
            let Ok(destination) = self.destination(pipeline, is_value, event.type_name()) else { continue };

            let value = if destination.is_verbatim { None } else { event.salvaged_json() };
            return Some(Outgoing { topic: destination.topic, key: None, value });
        }
        None
    }

    fn destination(&self, pipeline: &'a Pipeline, is_value: bool, type_name: &str) -> Result<Destination<'a>, String> {
        if let Some(topic) = self.topic {
            return Ok(Destination { topic, is_verbatim: true });
        }

        // A topic is read through the mapping of its own name.
        if is_value && let Some(topic) = self.find_topic(pipeline, |topic| Some(topic) == self.mapping) {
            return Ok(Destination { topic, is_verbatim: true });
        }

        let is_verbatim = is_value && self.mapping.is_none();
        if pipeline.is_declared() {
            // A declared ranking's records have no shape of tallyd's own, so they can only go unchanged.
            if is_verbatim && let Some(topic) = self.usual_topic(pipeline) {
                return Ok(Destination { topic, is_verbatim });
            }
            let cause = "none of its topics reads this record as it stands; store it with `tallyd replay`";
            return Err(pipeline.rejection(cause.into()));
        }

        match self.find_topic(pipeline, |topic| !self.has_mapping(topic)) {
            Some(topic) => Ok(Destination { topic, is_verbatim }),
            None => Err(format!("type: the settings have no topic without a mapping for {type_name}")),
        }
    }

    /// Where a declared ranking's records go if the user chose neither a topic nor a mapping.
    fn usual_topic(&self, pipeline: &'a Pipeline) -> Option<&'a str> {
        let is_read_by_all = |topic: &str| self.readers.iter().all(|reader| reader.reads(topic));
        self.find_topic(pipeline, |topic| self.has_mapping(topic))
            .or_else(|| self.find_topic(pipeline, is_read_by_all))
            .or_else(|| self.find_topic(pipeline, |topic| !self.has_mapping(topic)))
    }

    /// The pipeline's first topic that takes text and is wanted.
    fn find_topic(&self, pipeline: &'a Pipeline, is_wanted: impl Fn(&str) -> bool) -> Option<&'a str> {
        pipeline.topics.iter().map(String::as_str).find(|&topic| self.app.takes_text(topic) && is_wanted(topic))
    }

    fn has_mapping(&self, topic: &str) -> bool {
        self.app.config.mappings.contains_key(topic)
    }
}
