//! Counts each line of a file at most once in a projection whose events have no id. Each day stores which lines were
//! counted in that day, in the same commit as the counts. A file is recognised by its fingerprint, which also gives the
//! file its place in the log.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Result, bail};
use chrono::NaiveDate;
use encoding_rs::Encoding;
use futures_util::future::try_join_all;
use indicatif::ProgressBar;
use tokio::runtime::Handle;
use xxhash_rust::xxh3::xxh3_128;

use super::file_order::{self, KnownFile};
use super::fingerprint::{CHUNK_RECORDS, Chunk, Fingerprint};
use super::index::IndexEntry;
use super::{Layout, PeriodStore};
use crate::decode::Decoder;
use crate::sources::files::{Block, Ending, Input, Record};
use crate::stores::checkpoint::{CompareAndSet, DataKey};
use crate::stores::redis::Keyspace;
use crate::util::without_log;

/// Each day is a key to write, so a commit must not gather too many days.
const MAX_DAYS_PER_COMMIT: usize = 200;

/// How Redis knows a file.
#[derive(Clone, Copy)]
struct Identity {
    /// The hash of the file's first record.
    first_record: u128,
    /// Numbers the files that have the same first record.
    variant: u32,
    /// No fingerprint was found for the file.
    is_new: bool,
    form: Form,
}

impl Identity {
    fn name(self) -> String {
        format!("{:032x}:{}", self.first_record, self.variant)
    }

    /// The field of a chunk's fingerprint, in the hash of the files that have this first record.
    fn fingerprint_field(self, chunk_number: u64) -> String {
        format!("{}:{chunk_number}", self.variant)
    }

    /// The field of a chunk's bitmap, in a day's hash of counted lines.
    fn bitmap_field(self, chunk_number: u64) -> String {
        format!("{:032x}:{}:{chunk_number}", self.first_record, self.variant)
    }
}

/// What a fingerprint covers of each record.
#[derive(Clone, Copy)]
enum Form {
    /// The decoded text, which is the same however the file is saved. Every new fingerprint has this form.
    Text,
    /// The file's own bytes. A replay without `--encoding` has stored this form, and so has any replay of format 2 or
    /// before.
    Bytes(&'static Encoding),
}

impl Form {
    fn content_of<'r>(self, record: &Record<'r>) -> Cow<'r, [u8]> {
        if let Self::Bytes(encoding) = self
            && let Ok(text) = std::str::from_utf8(record.content)
        {
            let (bytes, ..) = encoding.encode(text);
            return bytes;
        }
        Cow::Borrowed(record.content)
    }

    fn add_record(self, chunk: &mut Chunk, record: &Record<'_>) {
        if record.ending != Ending::Cut {
            chunk.add(&self.content_of(record), record.ending == Ending::Open);
        }
    }

    fn add_block(self, chunk: &mut Chunk, block: &Block) {
        for index in 0..block.len() {
            self.add_record(chunk, &block.record(index));
        }
    }
}

/// The file as far as it has been read, in one form.
struct Candidate {
    form: Form,
    first_record: u128,
    chunk: Chunk,
}

/// A chunk's fingerprint as it was read from Redis.
#[derive(Default)]
struct StoredFingerprint {
    /// What an update has to expect. Empty if nothing is stored.
    bytes: Vec<u8>,
    fingerprint: Fingerprint,
}

/// One file, as one projection remembers it.
pub struct FileMemory<'a> {
    input: &'a Input,
    decoder: &'a Arc<Decoder>,
    runtime: &'a Handle,
    /// Rebuilds share the fingerprints of files, so the fingerprints are among the live keys.
    live: &'a Keyspace,
    /// `false` if the projection's events have ids. Then only the file's place in the log is wanted.
    pub counts_lines: bool,
    /// The forms in which the file may be known, with `Form::Text` first. Empty once there is an `identity`.
    candidates: Vec<Candidate>,
    /// Looked up at the projection's first event, so that a file without events leaves nothing in Redis.
    identity: Option<Identity>,
    /// The current chunk, in the form of the `identity`. Unused until there is an `identity`.
    chunk: Chunk,
    /// Where in the chunk the latest block starts.
    block_start: usize,
    /// The days that a commit of this chunk has tried to write, whether or not the chunk's fingerprint lists them.
    tried_days: BTreeSet<NaiveDate>,
}

/// The lines of the latest block that count already, and the lines that are being added. Each bitmap has a bit for
/// each line of the chunk.
pub struct CountedLines {
    block_start: usize,
    stored: StoredFingerprint,
    /// Each day's bitmap, as it is stored.
    before: BTreeMap<NaiveDate, Vec<u8>>,
    /// The new bitmap of each day to which lines were added.
    after: BTreeMap<NaiveDate, Vec<u8>>,
    /// The union of the stored bitmaps. Under another time zone or mapping, a line may have counted in another day.
    any_day: Vec<u8>,
}

impl CountedLines {
    /// The day in which a line of the block counts already, if there is such a day.
    pub fn day_of(&self, line: usize) -> Option<NaiveDate> {
        if !self.is_set(&self.any_day, line) {
            return None;
        }
        self.before.keys().copied().find(|day| self.counts_in(line, *day))
    }

    /// A line of several events may count in several days.
    pub fn counts_in(&self, line: usize, day: NaiveDate) -> bool {
        self.before.get(&day).is_some_and(|bitmap| self.is_set(bitmap, line))
    }

    fn is_set(&self, bitmap: &[u8], line: usize) -> bool {
        let bit = self.block_start + line;
        bitmap.get(bit / 8).is_some_and(|byte| byte & (1 << (bit % 8)) != 0)
    }

    pub fn add(&mut self, line: usize, day: NaiveDate) {
        let bit = self.block_start + line;
        let bitmap = self.after.entry(day).or_insert_with(|| self.before.get(&day).cloned().unwrap_or_default());
        bitmap.resize(bitmap.len().max(bit / 8 + 1), 0);
        bitmap[bit / 8] |= 1 << (bit % 8);
    }

    pub fn is_full(&self) -> bool {
        self.after.len() >= MAX_DAYS_PER_COMMIT
    }
}

fn union_of(bitmaps: &BTreeMap<NaiveDate, Vec<u8>>) -> Vec<u8> {
    let mut merged = vec![0u8; CHUNK_RECORDS / 8];
    for bitmap in bitmaps.values() {
        for (merged_byte, byte) in merged.iter_mut().zip(bitmap) {
            *merged_byte |= byte;
        }
    }
    merged
}

impl<'a> FileMemory<'a> {
    pub fn new(input: &'a Input, decoder: &'a Arc<Decoder>, runtime: &'a Handle, live: &'a PeriodStore) -> Self {
        Self {
            input,
            decoder,
            runtime,
            live: &live.keyspace,
            counts_lines: !live.data.has_ids(),
            candidates: Vec::new(),
            identity: None,
            chunk: Chunk::default(),
            block_start: 0,
            tried_days: BTreeSet::new(),
        }
    }

    /// A name that is the same for all copies of the file, however far each copy has grown. `None` before the
    /// projection's first event.
    pub fn name(&self) -> Option<String> {
        self.identity.map(Identity::name)
    }

    /// The file's number in the log of `store`. `None` before the projection's first event.
    pub fn number(&self, store: &PeriodStore, layout: &Layout) -> Result<Option<u32>> {
        let Some(identity) = self.identity else { return Ok(None) };
        let file = KnownFile { identity: identity.name(), name: &self.input.name, is_new: identity.is_new };
        let number = self.runtime.block_on(file_order::number_of(file, store, layout, self.live))?;
        Ok(Some(number))
    }

    /// Must be given every block of the file, in order. No block may reach across the end of a chunk.
    ///
    /// Returns whether the block has to be committed, which is so from the projection's first event on.
    pub fn add_block(&mut self, block: &Block, has_events: bool) -> Result<bool> {
        if self.identity.is_none() && self.candidates.is_empty() {
            self.add_candidate(Form::Text, block);
            if let Some(encoding) = self.input.encoding() {
                self.add_candidate(Form::Bytes(encoding), block);
            }
        }

        let is_first_event = has_events && self.identity.is_none();
        if is_first_event {
            self.identify()?;
        }
        let Some(identity) = self.identity else {
            for candidate in &mut self.candidates {
                candidate.chunk.start_next_if_full();
                candidate.form.add_block(&mut candidate.chunk, block);
            }
            return Ok(false);
        };
        debug_assert!(self.candidates.is_empty(), "an identified file is read in one form only");

        let is_new_chunk = self.chunk.start_next_if_full();
        if is_new_chunk {
            self.tried_days.clear();
        }
        if is_first_event || is_new_chunk {
            let stored = self.read_fingerprint(identity, self.chunk.number)?;
            self.chunk.prepare_for(&stored.fingerprint);
        }
        self.block_start = self.chunk.len();
        identity.form.add_block(&mut self.chunk, block);
        Ok(true)
    }

    fn add_candidate(&mut self, form: Form, first_block: &Block) {
        let first_record = xxh3_128(&form.content_of(&first_block.record(0)));
        self.candidates.push(Candidate { form, first_record, chunk: Chunk::default() });
    }

    /// Takes the first form in which the file is known. A new file gets the first candidate's form.
    fn identify(&mut self) -> Result<()> {
        for candidate in std::mem::take(&mut self.candidates) {
            let identity = self.find_identity(candidate.first_record, candidate.form)?;
            if self.identity.is_none() || !identity.is_new {
                self.identity = Some(identity);
                self.chunk = candidate.chunk;
            }
            if !identity.is_new {
                break;
            }
        }
        Ok(())
    }

    fn read_fingerprint(&self, identity: Identity, chunk_number: u64) -> Result<StoredFingerprint> {
        let key = self.live.key(IndexEntry::files(identity.first_record));
        let field = identity.fingerprint_field(chunk_number);
        let bytes: Vec<u8> = self.runtime.block_on(self.live.redis.run(redis::cmd("HGET").arg(&key).arg(field)))?;
        if bytes.is_empty() {
            return Ok(StoredFingerprint::default());
        }

        let Ok(fingerprint) = postcard::from_bytes::<Fingerprint>(&bytes) else {
            bail!("{key} is damaged, so it is not known which lines were counted");
        };
        Ok(StoredFingerprint { bytes, fingerprint })
    }

    /// Looks for the file among the stored files that have the same first record. A new file gets the next variant.
    fn find_identity(&self, first_record: u128, form: Form) -> Result<Identity> {
        let key = self.live.key(IndexEntry::files(first_record));
        let fields: Vec<String> = self.runtime.block_on(self.live.redis.run(redis::cmd("HKEYS").arg(key)))?;
        let mut last_chunk_by_variant: BTreeMap<u32, u64> = BTreeMap::new();
        for (variant, chunk_number) in fields.iter().filter_map(|field| field.split_once(':')) {
            let variant: u32 = variant.parse()?;
            let chunk_number: u64 = chunk_number.parse()?;
            let last_chunk = last_chunk_by_variant.entry(variant).or_default();
            *last_chunk = chunk_number.max(*last_chunk);
        }

        for (&variant, &last_chunk) in &last_chunk_by_variant {
            let identity = Identity { first_record, variant, is_new: false, form };
            if without_log(|| self.is_known_as(identity, last_chunk))? {
                return Ok(identity);
            }
        }

        let next_variant = last_chunk_by_variant.keys().next_back().map_or(0, |last_variant| last_variant + 1);
        Ok(Identity { first_record, variant: next_variant, is_new: true, form })
    }

    /// Reads the file again, and compares each chunk with the fingerprint that is stored for `identity`.
    fn is_known_as(&self, identity: Identity, last_chunk: u64) -> Result<bool> {
        let mut records = self.input.open(self.decoder, &ProgressBar::hidden())?;
        let mut chunk = Chunk::default();
        while chunk.number <= last_chunk {
            let fingerprint = self.read_fingerprint(identity, chunk.number)?.fingerprint;
            chunk.prepare_for(&fingerprint);
            while chunk.len() < CHUNK_RECORDS {
                // An error is ignored here. The replay itself reports the error when it reaches that record.
                let Ok(Some(record)) = records.next() else { break };
                identity.form.add_record(&mut chunk, &record);
            }

            if !chunk.agrees_with(&fingerprint) {
                return Ok(false);
            }
            chunk.start_next();
        }
        Ok(true)
    }

    /// Reads which lines of the latest block count already. `None` before the projection's first event.
    pub fn counted(&self, store: &PeriodStore) -> Result<Option<CountedLines>> {
        let Some(identity) = self.identity else { return Ok(None) };
        let stored = self.read_fingerprint(identity, self.chunk.number)?;
        if !self.chunk.agrees_with(&stored.fingerprint) {
            bail!("it changed while it was read, or a file that starts alike is being replayed; run this again");
        }

        let keyspace = &store.keyspace;
        let field = identity.bitmap_field(self.chunk.number);
        let read_bitmap = async |day: &NaiveDate| {
            let key = keyspace.key(IndexEntry::counted_lines(*day));
            let reply = keyspace.redis.run(redis::cmd("HGET").arg(key).arg(&field)).await;
            reply.map(|bitmap: Vec<u8>| (*day, bitmap))
        };
        let days = stored.fingerprint.days.union(&self.tried_days);
        let bitmaps = self.runtime.block_on(try_join_all(days.map(read_bitmap)))?;
        let before: BTreeMap<NaiveDate, Vec<u8>> = bitmaps.into_iter().collect();

        let any_day = union_of(&before);
        Ok(Some(CountedLines { block_start: self.block_start, stored, before, after: BTreeMap::new(), any_day }))
    }

    /// The updates to commit together with the added lines. The updates conflict if another replay of this file has
    /// committed since `lines` were read.
    pub fn updates(&mut self, lines: CountedLines, store: &PeriodStore, layout: &Layout) -> Result<Vec<CompareAndSet>> {
        let Some(identity) = self.identity else { return Ok(Vec::new()) };
        debug_assert_eq!(lines.block_start, self.block_start, "the lines belong to the latest block");
        let CountedLines { stored, mut before, after, .. } = lines;
        self.tried_days.extend(after.keys());

        let fingerprint = self.chunk.next_fingerprint(&stored.fingerprint, after.keys().copied());
        let fingerprint_bytes = postcard::to_stdvec(&fingerprint)?;
        let name = IndexEntry::files(identity.first_record);
        let expiry = layout.retention.shared_expiry(&store.calendar);
        let hash = DataKey { key: self.live.key(&name), name, expiry };
        let update = CompareAndSet::new(identity.fingerprint_field(self.chunk.number), stored.bytes, fingerprint_bytes);
        let mut updates = vec![CompareAndSet { hash: Some(hash), ..update }];

        for (day, bitmap) in after {
            let name = IndexEntry::counted_lines(day);
            let expiry = layout.retention.last_expiry(&store.calendar, day);
            let hash = DataKey { key: store.keyspace.key(&name), name, expiry };
            let stored_bitmap = before.remove(&day).unwrap_or_default();
            let update = CompareAndSet::new(identity.bitmap_field(self.chunk.number), stored_bitmap, bitmap);
            updates.push(CompareAndSet { hash: Some(hash), ..update });
        }
        Ok(updates)
    }
}
