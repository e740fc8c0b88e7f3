//! Reads the bodies of requests, and bounds the memory that all bodies and their records take at once.

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Body as _;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::metrics::METRICS;
use crate::server::listener::BODY_TIMEOUT;
use crate::web::{Code, Problem};

const MAX_BODY_BYTES: usize = 16 << 20;
/// The room for all the bodies that are being handled, packed and unpacked.
const BODY_BYTES_AT_ONCE: usize = 40 << 20;
/// The room for records on their way to Kafka. It is separate, so that new bodies cannot starve the requests whose
/// bodies are read already.
const RECORD_BYTES_AT_ONCE: usize = 16 << 20;
/// Room is taken in pieces of this size, and a request takes at least one piece.
const PIECE_BYTES: usize = 128 << 10;
/// How long a request waits for room. The wait lets a short burst queue.
const ROOM_TIMEOUT: Duration = Duration::from_millis(500);

/// A permit stands for one piece of memory.
pub struct Room {
    bodies: Arc<Semaphore>,
    records: Arc<Semaphore>,
}

/// The room that one request has. Dropping the share gives the room back.
pub struct Share(OwnedSemaphorePermit);

fn too_large() -> Problem {
    Code::TooLarge.because("the body is over 16 MiB unpacked; send it in parts")
}

fn no_room() -> Problem {
    METRICS.http_refused.inc();
    Code::TooManyRequests.because("too many events are being published; nothing was published of this request")
}

fn pieces(bytes: usize) -> u32 {
    bytes.div_ceil(PIECE_BYTES).max(1) as u32
}

async fn wait_for(room: &Arc<Semaphore>, bytes: usize) -> Result<Share, Problem> {
    match tokio::time::timeout(ROOM_TIMEOUT, room.clone().acquire_many_owned(pieces(bytes))).await {
        Ok(Ok(permit)) => Ok(Share(permit)),
        _ => Err(no_room()),
    }
}

impl Room {
    pub fn new() -> Self {
        Self {
            bodies: Arc::new(Semaphore::new(BODY_BYTES_AT_ONCE / PIECE_BYTES)),
            records: Arc::new(Semaphore::new(RECORD_BYTES_AT_ONCE / PIECE_BYTES)),
        }
    }

    pub async fn for_records(&self, bytes: usize) -> Result<Share, Problem> {
        wait_for(&self.records, bytes).await
    }

    pub async fn read(&self, body: Body) -> Result<(Bytes, Share), Problem> {
        match tokio::time::timeout(BODY_TIMEOUT, self.collect(body)).await {
            Ok(collected) => collected,
            Err(_) => Err(Code::Unavailable.because("the body took over 30 s to arrive; nothing was published of it")),
        }
    }

    async fn collect(&self, mut body: Body) -> Result<(Bytes, Share), Problem> {
        let announced = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
        if announced > MAX_BODY_BYTES {
            return Err(too_large());
        }

        let mut share = wait_for(&self.bodies, announced).await?;
        let mut bytes = Vec::with_capacity(announced);
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|_| Code::InvalidBody.because("the body was cut off"))?;
            let Some(data) = frame.data_ref() else { continue };
            if bytes.len() + data.len() > MAX_BODY_BYTES {
                return Err(too_large());
            }
            share.grow_to(bytes.len() + data.len())?;
            bytes.extend_from_slice(data);
        }
        Ok((bytes.into(), share))
    }
}

impl Share {
    /// Does not wait for room, since requests that each hold a part of the room would wait for each other.
    fn grow_to(&mut self, bytes: usize) -> Result<(), Problem> {
        let lacking = pieces(bytes).saturating_sub(self.0.num_permits() as u32);
        if lacking > 0 {
            let more = self.0.semaphore().clone().try_acquire_many_owned(lacking).map_err(|_| no_room())?;
            self.0.merge(more);
        }
        Ok(())
    }

    /// Blocks the thread. The share grows with the unpacked bytes.
    pub fn unpack(&mut self, gzip: &[u8]) -> Result<Bytes, Problem> {
        let mut decoder = flate2::read::MultiGzDecoder::new(gzip);
        let mut bytes = Vec::new();
        loop {
            let read = decoder.by_ref().take(PIECE_BYTES as u64).read_to_end(&mut bytes);
            let bytes_read =
                read.map_err(|error| Code::InvalidBody.because(format!("the body is not gzip: {error}")))?;
            if bytes.len() > MAX_BODY_BYTES {
                return Err(too_large());
            }
            self.grow_to(gzip.len() + bytes.len())?;
            if bytes_read == 0 {
                return Ok(bytes.into());
            }
        }
    }
}
