//! Counts each timing of one file at most once. Timings have no id, so which lines a day includes is
//! stored with that day, in the same script as the counts.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use chrono::NaiveDate;
use futures_util::future::try_join_all;
use indicatif::ProgressBar;
use tokio::runtime::Handle;

use super::fingerprint::{CHUNK_RECORDS, Chunk, Stored};
use super::when_not_held;
use crate::app::App;
use crate::decode::Decoder;
use crate::features::latency::{Request, Writer, keys};
use crate::pipeline::{Periods, Projection};
use crate::sources::files::{Ending, Input, Record};
use crate::stores::checkpoint::Commit;
use crate::stores::redis::{Call, Space};

/// With fewer lines in common, two files are more likely neighbours than versions of each other.
const WARN_OF_SHARED_LINES: u64 = 2;

/// What Redis knows the file as: its first record, and a number among the files that start so.
struct Identity {
    first_record: u128,
    variant: u32,
}

pub struct Timings<'a> {
    app: &'a App,
    input: &'a Input,
    decoder: &'a Decoder,
    runtime: &'a Handle,
    first_record: Option<u128>,
    /// Looked up at the first timing, so that a file without any leaves nothing in Redis.
    identity: Option<Identity>,
    chunk: Chunk,
    /// Each with its place in the chunk and the end of its route in `routes`.
    pending: Vec<(usize, Request, usize)>,
    routes: String,
    pub already_counted: u64,
}

impl<'a> Timings<'a> {
    pub fn new(app: &'a App, input: &'a Input, decoder: &'a Decoder, runtime: &'a Handle) -> Self {
        let (first_record, identity, chunk, pending, routes, already_counted) = Default::default();
        Self { app, input, decoder, runtime, first_record, identity, chunk, pending, routes, already_counted }
    }

    /// Is given every record of the file, in order.
    pub fn pass(&mut self, record: &Record<'_>, writer: &mut Writer) -> Result<()> {
        if self.chunk.len() == CHUNK_RECORDS {
            self.commit(writer)?;
            self.chunk.next();
            if let Some(identity) = &self.identity {
                self.chunk.expect(&self.stored(identity, self.chunk.number)?.1);
            }
        }
        self.first_record.get_or_insert_with(|| xxhash_rust::xxh3::xxh3_128(&original(self.input, record)));
        add(&mut self.chunk, self.input, record);
        Ok(())
    }

    /// Called before [`Self::pass`] for a record that is a timing, counted now or not.
    pub fn identify(&mut self, record: &Record<'_>) -> Result<()> {
        if self.identity.is_none() {
            let first_record =
                self.first_record.unwrap_or_else(|| xxhash_rust::xxh3::xxh3_128(&original(self.input, record)));
            let identity = self.find(first_record)?;
            self.chunk.expect(&self.stored(&identity, self.chunk.number)?.1);
            self.identity = Some(identity);
        }
        Ok(())
    }

    /// The record that was passed last is to be counted.
    pub fn count(&mut self, request: Request, route: &str) {
        self.routes.push_str(route);
        self.pending.push((self.chunk.len() - 1, request, self.routes.len()));
    }

    /// Fingerprints are shared by rebuilds, so they are among the live keys.
    fn space(&self) -> &Space {
        &self.app.writers.latency
    }

    fn stored(&self, identity: &Identity, chunk: u64) -> Result<(Vec<u8>, Stored)> {
        let (key, field) =
            (self.space().key(keys::files(identity.first_record)), format!("{}:{chunk}", identity.variant));
        let bytes: Vec<u8> = self.runtime.block_on(self.space().redis.run(redis::cmd("HGET").arg(&key).arg(field)))?;
        match postcard::from_bytes(&bytes) {
            Ok(stored) => Ok((bytes, stored)),
            Err(_) if bytes.is_empty() => Ok(Default::default()),
            Err(_) => bail!("{key} is damaged, so it is not known which lines were counted"),
        }
    }

    fn find(&self, first_record: u128) -> Result<Identity> {
        let key = self.space().key(keys::files(first_record));
        let fields: Vec<String> = self.runtime.block_on(self.space().redis.run(redis::cmd("HKEYS").arg(key)))?;
        let mut last_chunks: BTreeMap<u32, u64> = BTreeMap::new();
        for (variant, chunk) in fields.iter().filter_map(|field| field.split_once(':')) {
            let last = last_chunks.entry(variant.parse()?).or_default();
            *last = chunk.parse::<u64>()?.max(*last);
        }
        let mut shared = 0;
        for (&variant, &last_chunk) in &last_chunks {
            let identity = Identity { first_record, variant };
            match self.shared_records(&identity, last_chunk)? {
                None => return Ok(identity),
                Some(records) => shared = shared.max(records),
            }
        }
        if shared >= WARN_OF_SHARED_LINES {
            tracing::warn!(
                "{} starts with the same {shared} records as a file replayed before, then differs. It is another file, \
                so all its timings count; if it is an edited copy, mend the counts with `replay --rebuild`.",
                self.input.name
            );
        }
        Ok(Identity { first_record, variant: last_chunks.keys().next_back().map_or(0, |last| last + 1) })
    }

    /// Reads the file again. `None`: it is the known one; otherwise how many records they share.
    fn shared_records(&self, identity: &Identity, last_chunk: u64) -> Result<Option<u64>> {
        let (mut records, mut chunk) = (self.input.open(self.decoder, &ProgressBar::hidden())?, Chunk::default());
        while chunk.number <= last_chunk {
            let (_, stored) = self.stored(identity, chunk.number)?;
            chunk.expect(&stored);
            while chunk.len() < CHUNK_RECORDS {
                // The main reading reports an error when it gets there.
                let Ok(Some(record)) = records.next() else { break };
                add(&mut chunk, self.input, &record);
            }
            if let Some(at) = chunk.first_difference(&stored) {
                return Ok(Some(chunk.number * CHUNK_RECORDS as u64 + at as u64));
            }
            chunk.next();
        }
        Ok(None)
    }

    pub fn commit(&mut self, writer: &mut Writer) -> Result<()> {
        let Some(identity) = &self.identity else { return Ok(()) };
        let (mut done, mut recorded) = (0, false);
        while done < self.pending.len() || !recorded {
            if let Some((reached, known)) = self.commit_from(done, identity, writer)? {
                (done, recorded) = (reached, true);
                self.already_counted += known;
            }
        }
        self.pending.clear();
        self.routes.clear();
        Ok(())
    }

    /// Commits one batch, and returns where it ended and how many of its lines were counted before;
    /// `None` if another replay of this file got in between.
    fn commit_from(&self, start: usize, identity: &Identity, writer: &mut Writer) -> Result<Option<(usize, u64)>> {
        let (stored_bytes, stored) = self.stored(identity, self.chunk.number)?;
        if self.chunk.first_difference(&stored).is_some() {
            bail!("it changed while it was read, or a file that starts alike is being replayed; run this again");
        }
        let space = writer.space().clone();
        let field = format!("{:032x}:{}:{}", identity.first_record, identity.variant, self.chunk.number);
        let read = async |day: &NaiveDate| {
            let bitmap =
                space.redis.run(redis::cmd("HGET").arg(space.key(keys::counted_lines(*day))).arg(&field)).await;
            bitmap.map(|bitmap: Vec<u8>| (*day, bitmap))
        };
        let days: BTreeSet<NaiveDate> =
            self.pending[start..].iter().map(|(_, request, _)| request.day).chain(stored.days.clone()).collect();
        let before: BTreeMap<NaiveDate, Vec<u8>> =
            self.runtime.block_on(try_join_all(days.iter().map(read)))?.into_iter().collect();
        // Of every day: under another time zone or mapping, a line may have been counted in another.
        let mut counted = vec![0u8; CHUNK_RECORDS / 8];
        before.values().for_each(|bitmap| counted.iter_mut().zip(bitmap).for_each(|(all, byte)| *all |= byte));

        writer.clear();
        let (mut after, mut end, mut known) = (BTreeMap::<NaiveDate, Vec<u8>>::new(), start, 0);
        while let Some(&(at, request, route_end)) = self.pending.get(end).filter(|_| !writer.is_full()) {
            if counted[at / 8] & 1 << (at % 8) == 0 {
                let bitmap = after.entry(request.day).or_insert_with(|| before[&request.day].clone());
                bitmap.resize(bitmap.len().max(at / 8 + 1), 0);
                bitmap[at / 8] |= 1 << (at % 8);
                writer.add(request, &self.routes[end.checked_sub(1).map_or(0, |last| self.pending[last].2)..route_end]);
            } else {
                known += 1;
            }
            end += 1;
        }

        let (key, next) =
            (self.space().key(keys::files(identity.first_record)), self.chunk.extend(&stored, after.keys().copied()));
        let expiry = writer.expiry(next.days.last().copied().unwrap_or_default().max(self.app.calendar.today()));
        let next = postcard::to_stdvec(&next)?;
        let commit = when_not_held(|| {
            let mut call = Call::default();
            call.swap(key.clone(), &format!("{}:{}", identity.variant, self.chunk.number), &stored_bytes, &next);
            for (day, bitmap) in &after {
                call.swap(space.key(keys::counted_lines(*day)), &field, &before[day], bitmap);
            }
            self.runtime.block_on(writer.commit_with(call, Some((key.clone(), expiry))))
        })?;
        Ok((commit == Commit::Done).then_some((end, known)))
    }
}

/// In the file's own encoding, so that `--encoding` does not change what a file is.
fn original<'r>(input: &Input, record: &Record<'r>) -> std::borrow::Cow<'r, [u8]> {
    let encoded =
        input.encoding().and_then(|encoding| Some(encoding.encode(std::str::from_utf8(record.content).ok()?).0));
    encoded.unwrap_or(record.content.into())
}

fn add(chunk: &mut Chunk, input: &Input, record: &Record<'_>) {
    if record.ending != Ending::Cut {
        chunk.add(&original(input, record), record.ending == Ending::Open);
    }
}
