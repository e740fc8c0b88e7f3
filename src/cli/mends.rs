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

pub struct Mends<'a> {
    app: &'a App,
    kafka: &'a Kafka,
    runtime: &'a Handle,
    is_compacted_by_topic: HashMap<String, bool>,
    /// For each topic, the decoder that its readers share.
    decoders: HashMap<String, Decoder>,
    /// The ids of the letters to resolve once Kafka has their mends.
    mended_ids: Vec<u128>,
    rows: Rows,
}

/// The parts of a line that has passed [`Mends::check`].
struct CheckedLetter<'a> {
    topic: &'a str,
    origin: Origin,
    record_id: u128,
    value: Option<Vec<u8>>,
}

/// Which of the projections that a line names accept its value, and why the other projections do not.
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
            is_compacted_by_topic: HashMap::new(),
            decoders: HashMap::new(),
            mended_ids: Vec::new(),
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
        publisher.publish(Publication {
            topic: checked.topic,
            partition: Some(checked.origin.partition),
            key: letter.key.as_ref().map(Bytes::as_slice),
            headers: headers_for(letter, &mend),
            value: checked.value.as_deref(),
        })?;

        for pipeline in &accepting {
            self.mended_ids.push(LetterIds::mended(checked.record_id, pipeline.rejecter()));
        }
        Ok(causes)
    }

    /// The error says why the line cannot be sent to any projection.
    fn check<'l>(&mut self, letter: &'l ExportedLetter) -> Result<CheckedLetter<'l>, String> {
        let origin = letter.origin.filter(|origin| origin.partition >= 0);
        let (Some(topic), Some(origin)) = (&letter.topic, origin) else {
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
        Ok(CheckedLetter { topic, origin, record_id, value: letter.value()? })
    }

    /// `false` if the topic's settings cannot be read.
    fn is_compacted(&mut self, topic: &str) -> bool {
        if let Some(is_compacted) = self.is_compacted_by_topic.get(topic) {
            return *is_compacted;
        }

        let settings_by_topic = self.runtime.block_on(self.kafka.topic_settings(&[topic.into()])).unwrap_or_default();
        let policy = settings_by_topic.get(topic).and_then(|settings| settings.get("cleanup.policy"));
        let is_compacted = policy.is_some_and(|policy| policy.contains("compact"));
        self.is_compacted_by_topic.insert(topic.into(), is_compacted);
        is_compacted
    }

    fn judge(&mut self, letter: &ExportedLetter, checked: &CheckedLetter<'_>) -> Result<Judgement> {
        let pipelines = self.app.readers_of(checked.topic);
        let mut causes = check_projection_names(letter, &pipelines);

        if !self.decoders.contains_key(checked.topic) {
            let decoder = self.app.topic_decoder(checked.topic, &pipelines)?;
            self.decoders.insert(checked.topic.into(), decoder);
        }
        let decoder = &self.decoders[checked.topic];
        self.rows.clear();
        self.rows.sent_at = letter.record_time();
        let decoded = decoder.decode(checked.value.as_deref(), letter, &mut self.rows)?;

        let mut accepting = Vec::new();
        let mut rejecters = Vec::new();
        for (reader, pipeline) in pipelines.iter().enumerate() {
            if !letter.projections.contains(&pipeline.name) {
                continue;
            }
            let rejection = match decoder.share(reader, &decoded, &self.rows, self.app.calendar.now()) {
                Share::Events(mut events) => events.find_map(|event| event.inspect().err()),
                Share::Rejected(cause) => Some(cause),
                Share::Ignored | Share::Nothing => None,
            };
            if let Some(cause) = rejection {
                let value = checked.value.as_deref().unwrap_or_default();
                causes.push(pipeline.rejection(decoder.explain(cause, value, letter)));
                rejecters.push(pipeline.rejecter());
            } else {
                accepting.push(Arc::clone(pipeline));
            }
        }

        // The built-in pipelines share one rejecter, since any of them rejects a record for all of them.
        accepting.retain(|pipeline| !rejecters.contains(&pipeline.rejecter()));
        Ok(Judgement { accepting, causes })
    }

    /// Marks the mended letters as resolved. Call this once Kafka has all the mends.
    pub fn resolve(&self) -> Result<()> {
        self.runtime
            .block_on(resolved::add(&self.app.status, &self.mended_ids))
            .context("the records were sent, but their dead letters are still open; it is safe to send the file again")
    }
}

/// What is wrong with the line's list of projections, given the pipelines that read the line's topic.
fn check_projection_names(letter: &ExportedLetter, pipelines: &[Arc<Pipeline>]) -> Vec<String> {
    let mut causes = Vec::new();
    for name in &letter.projections {
        if pipelines.iter().all(|pipeline| pipeline.name != *name) {
            causes.push(format!("projections: {name:?} does not read this topic under these settings"));
        }
    }
    if letter.projections.is_empty() {
        causes.push("projections: is empty, so nothing would count this record".into());
    }
    causes
}

/// The original record's headers, followed by tallyd's own.
fn headers_for(letter: &ExportedLetter, mend: &Mend) -> Vec<(String, Option<Vec<u8>>)> {
    let mut headers = Vec::new();
    for header in &letter.headers {
        let value = header.value.as_ref().map(|value| value.as_slice().to_vec());
        headers.push((header.name.clone(), value));
    }
    if let Some(value) = letter.header(TEXT_HEADER) {
        headers.push((TEXT_HEADER.to_owned(), Some(value.to_vec())));
    }
    headers.push(mend.header());
    headers
}
