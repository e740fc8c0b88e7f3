//! What `tallyd send` does with a line of `dead-letters --export`.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use tokio::runtime::Handle;

use crate::app::App;
use crate::decode::{Decoder, Metadata, Rows, Share, TEXT_HEADER};
use crate::pipeline::Pipeline;
use crate::sources::kafka::{Bytes, ExportedLetter, LetterIds, Mend, Origin, Publication, Publisher};
use crate::status::resolved;
use crate::stores::kafka::Kafka;

/// A topic's readers, and the decoder that they share.
struct Readers {
    pipelines: Vec<Arc<Pipeline>>,
    decoder: Decoder,
}

pub struct Mends<'a> {
    app: &'a App,
    kafka: &'a Kafka,
    runtime: &'a Handle,
    /// By topic.
    are_compacted: HashMap<String, bool>,
    /// By topic.
    readers: HashMap<String, Readers>,
    /// The letters to resolve, once Kafka has their mends.
    mended: Vec<u128>,
    rows: Rows,
}

/// A line's parts, once they are known to be there.
struct Checked<'a> {
    topic: &'a str,
    origin: Origin,
    record_id: u128,
    value: Option<Vec<u8>>,
}

/// How the projections that a line names take its value.
#[derive(Default)]
struct Judgement {
    accepting: Vec<Arc<Pipeline>>,
    causes: Vec<String>,
}

impl<'a> Mends<'a> {
    pub fn new(app: &'a App, kafka: &'a Kafka, runtime: &'a Handle) -> Self {
        Self {
            app,
            kafka,
            runtime,
            are_compacted: HashMap::new(),
            readers: HashMap::new(),
            mended: Vec::new(),
            rows: Rows::default(),
        }
    }

    /// Publishes the record for the projections that accept it now. Returns why the others do not.
    pub fn send(&mut self, letter: &ExportedLetter, publisher: &mut Publisher<'_>) -> Result<Vec<String>> {
        let checked = match self.check(letter) {
            Ok(checked) => checked,
            Err(cause) => return Ok(vec![cause]),
        };
        let Judgement { accepting, causes } = self.judge(letter, &checked)?;
        if accepting.is_empty() {
            return Ok(causes);
        }

        let mend = Mend {
            namespace: self.app.config.namespace.clone(),
            projections: accepting.iter().map(|pipeline| pipeline.name.clone()).collect(),
            origin: checked.origin,
            timestamp: letter.record_time(),
        };
        let headers = letter
            .headers
            .iter()
            .map(|header| (header.name.clone(), header.value.as_ref().map(|value| value.as_slice().into())));
        let text_header = letter.header(TEXT_HEADER).map(|value| (TEXT_HEADER.into(), Some(value.into())));
        publisher.publish(Publication {
            topic: checked.topic,
            partition: Some(checked.origin.partition),
            key: letter.key.as_ref().map(Bytes::as_slice),
            headers: headers.chain(text_header).chain([mend.header()]).collect(),
            value: checked.value.as_deref(),
        })?;
        self.mended.extend(accepting.iter().map(|pipeline| LetterIds::mended(checked.record_id, pipeline.rejecter())));
        Ok(causes)
    }

    fn check<'l>(&mut self, letter: &'l ExportedLetter) -> Result<Checked<'l>, String> {
        let (Some(topic), Some(origin)) = (&letter.topic, letter.origin.filter(|origin| origin.partition >= 0)) else {
            return Err(
                "origin: is missing; if the export had none either, tallyd did not reject this record, so send its \
                value as an event"
                    .into(),
            );
        };
        if letter.truncated {
            return Err("value: was cut short; complete it, and remove \"truncated\" from the line".into());
        }
        if self.app.readers_of(topic).is_empty() {
            return Err("topic: nothing reads it under these settings".into());
        }
        if self.is_compacted(topic) {
            return Err("topic: is compacted, so a mend would take the place of its key's newer records; have the \
                record's source send it again"
                .into());
        }
        let record_id =
            u128::from_str_radix(&letter.dead_letter, 16).or(Err("deadLetter: must stay as it was exported"))?;
        Ok(Checked { topic, origin, record_id, value: letter.value()? })
    }

    /// `false` if the topic's settings cannot be read.
    fn is_compacted(&mut self, topic: &str) -> bool {
        let look_up = || {
            let settings = self.runtime.block_on(self.kafka.topic_settings(&[topic.into()])).ok()?;
            Some(settings.get(topic)?.get("cleanup.policy")?.contains("compact"))
        };
        *self.are_compacted.entry(topic.into()).or_insert_with(|| look_up().unwrap_or(false))
    }

    fn judge(&mut self, letter: &ExportedLetter, checked: &Checked<'_>) -> Result<Judgement> {
        let mut judgement = Judgement::default();
        let pipelines = self.app.readers_of(checked.topic);
        for name in letter.projections.iter().filter(|name| pipelines.iter().all(|pipeline| pipeline.name != **name)) {
            judgement.causes.push(format!("projections: {name:?} does not read this topic under these settings"));
        }
        if letter.projections.is_empty() {
            judgement.causes.push("projections: is empty, so nothing would count this record".into());
        }
        if !self.readers.contains_key(checked.topic) {
            let decoder = self.app.topic_decoder(checked.topic, &pipelines)?;
            self.readers.insert(checked.topic.into(), Readers { pipelines, decoder });
        }

        let Readers { pipelines, decoder } = &self.readers[checked.topic];
        self.rows.clear();
        self.rows.sent_at = letter.record_time();
        let decoded = decoder.decode(checked.value.as_deref(), letter, &mut self.rows).map_err(anyhow::Error::msg)?;
        let mut rejecters = Vec::new();
        let named = pipelines.iter().enumerate().filter(|(_, pipeline)| letter.projections.contains(&pipeline.name));
        for (reader, pipeline) in named.clone() {
            let cause = match decoder.share(reader, &decoded, &self.rows, self.app.calendar.now()) {
                Share::Events(mut events) => events.find_map(|event| event.inspect().err()),
                Share::Rejected(why) => Some(why),
                Share::Ignored | Share::Nothing => None,
            };
            if let Some(why) = cause {
                let value = checked.value.as_deref().unwrap_or_default();
                judgement.causes.push(pipeline.rejection(decoder.explain(why, value, letter)));
                rejecters.push(pipeline.rejecter());
            }
        }
        let accepting =
            named.map(|(_, pipeline)| pipeline).filter(|pipeline| !rejecters.contains(&pipeline.rejecter()));
        judgement.accepting = accepting.cloned().collect();
        Ok(judgement)
    }

    /// Is called once Kafka has all the mends.
    pub fn resolve(&self) -> Result<()> {
        let marked = self.runtime.block_on(resolved::add(&self.app.status, &self.mended));
        marked
            .context("the records were sent, but their dead letters are still open; it is safe to send the file again")
    }
}
