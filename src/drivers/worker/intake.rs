//! Decodes a topic's records for one projection. Several projections may read a topic, and exactly
//! one of them answers for each record: the one of its type, or else the first.

use rdkafka::Message;
use rdkafka::message::BorrowedMessage;

use crate::app::App;
use crate::calendar::Moment;
use crate::config::UsageError;
use crate::decode::{Decoder, Kind, Stream};
use crate::pipeline::{Counts, Projection};

pub struct Intake {
    decoder: Decoder,
    stream: Stream,
    readers: Vec<Stream>,
}

impl Intake {
    pub fn new(app: &App, stream: Stream, topic: &String) -> Result<Self, UsageError> {
        let readers = Stream::ALL.into_iter().filter(|reader| reader.topics(&app.config).contains(topic)).collect();
        Ok(Self { decoder: app.decoder(topic)?, stream, readers })
    }

    fn answers_for(&self, kind: Option<Kind>) -> bool {
        kind.map(Kind::stream).filter(|stream| self.readers.contains(stream)).or(self.readers.first().copied())
            == Some(self.stream)
    }

    /// The error is why the record is this projection's to reject.
    pub fn take(
        &self,
        record: &BorrowedMessage<'_>,
        projection: &mut dyn Projection,
        counts: &mut Counts,
        now: Moment,
    ) -> Result<(), String> {
        match record.payload().map_or(Ok(None), |value| self.decoder.decode(value, record, now)) {
            Ok(Some(event)) if event.kind().stream() == self.stream => counts.add(projection.fold(event, now)),
            Ok(Some(event)) if self.answers_for(Some(event.kind())) => {
                return Err(format!("type: nothing reads {} from this topic", event.kind().name()));
            }
            Ok(None) if self.answers_for(None) => counts.ignored += 1,
            Err(rejection) if self.answers_for(rejection.kind) => return Err(rejection.message),
            _ => {}
        }
        Ok(())
    }
}
