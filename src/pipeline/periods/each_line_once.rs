//! Counts each line of a file at most once in a projection whose events have no id. Which lines a day
//! includes is stored with that day, in the same commit as the counts. The same fingerprint gives a file its place
//! in the log.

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
use super::fingerprint::{CHUNK_RECORDS, Chunk, Stored};
use super::index::Listed;
use super::{Layout, PeriodStore};
use crate::decode::Decoder;
use crate::sources::files::{Block, Ending, Input, Record};
use crate::stores::checkpoint::{CompareAndSet, DataKey};
use crate::stores::redis::Keyspace;
use crate::util::without_log;

/// What Redis knows the file as: its first record, and a number among the files that start so.
#[derive(Clone, Copy)]
struct Identity {
    first_record: u128,
    variant: u32,
    /// No fingerprint was found for it.
    is_new: bool,
    form: Form,
}

/// What a fingerprint covers of each record.
#[derive(Clone, Copy)]
enum Form {
    /// The decoded text, which is the same however the file is saved. Every new fingerprint has this form.
    Text,
    /// The file's own bytes. A replay without `--encoding` has stored those, and so has any replay of format 2 or before.
    Bytes(&'static Encoding),
}

impl Form {
    fn of<'r>(self, record: &Record<'r>) -> Cow<'r, [u8]> {
        let Self::Bytes(encoding) = self else { return record.content.into() };
        std::str::from_utf8(record.content).map_or(record.content.into(), |text| encoding.encode(text).0)
    }

    fn add(self, chunk: &mut Chunk, record: &Record<'_>) {
        if record.ending != Ending::Cut {
            chunk.add(&self.of(record), record.ending == Ending::Open);
        }
    }
}

/// The file as far as it has been read, in one form.
struct Candidate {
    form: Form,
    first_record: u128,
    chunk: Chunk,
}

/// One file, as one projection remembers it.
pub struct FileMemory<'a> {
    input: &'a Input,
    decoder: &'a Arc<Decoder>,
    runtime: &'a Handle,
    /// Rebuilds share the fingerprints of files, so those are among the live keys.
    live: &'a Keyspace,
    /// Otherwise the projection's events have ids, and only the file's place in the log is wanted.
    pub counts_lines: bool,
    /// The forms in which the file may be known, with `Form::Text` first. Empty once there is an `identity`.
    candidates: Vec<Candidate>,
    /// Looked up at the projection's first event, so that a file without any leaves nothing in Redis.
    identity: Option<Identity>,
    /// Is read in the form of the `identity`, once there is one.
    chunk: Chunk,
    /// Where in the chunk the latest block starts.
    block_start: usize,
    /// Days that were tried in this chunk, whether or not its fingerprint lists them.
    tried: BTreeSet<NaiveDate>,
}

/// The lines of the latest block that count already, and those that are being added.
pub struct CountedLines {
    block_start: usize,
    fingerprint: (Vec<u8>, Stored),
    before: BTreeMap<NaiveDate, Vec<u8>>,
    after: BTreeMap<NaiveDate, Vec<u8>>,
    /// Of every day: under another time zone or mapping, a line may have been counted in another.
    any_day: Vec<u8>,
}

impl CountedLines {
    /// The day that the block's line counts in, if it does.
    pub fn day_of(&self, line: usize) -> Option<NaiveDate> {
        self.has(&self.any_day, line).then(|| self.before.keys().copied().find(|day| self.counts_in(line, *day)))?
    }

    /// A line of several events may count in several days.
    pub fn counts_in(&self, line: usize, day: NaiveDate) -> bool {
        self.before.get(&day).is_some_and(|bitmap| self.has(bitmap, line))
    }

    fn has(&self, bitmap: &[u8], line: usize) -> bool {
        let at = self.block_start + line;
        bitmap.get(at / 8).is_some_and(|byte| byte & 1 << (at % 8) != 0)
    }

    pub fn add(&mut self, line: usize, day: NaiveDate) {
        let at = self.block_start + line;
        let bitmap = self.after.entry(day).or_insert_with(|| self.before.get(&day).cloned().unwrap_or_default());
        bitmap.resize(bitmap.len().max(at / 8 + 1), 0);
        bitmap[at / 8] |= 1 << (at % 8);
    }

    /// Each day is a key to write, so a commit must not gather too many.
    pub fn is_full(&self) -> bool {
        self.after.len() >= 200
    }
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
            tried: BTreeSet::new(),
        }
    }

    /// The same for all copies of the file, however far each has grown; `None` before the projection's first event.
    pub fn name(&self) -> Option<String> {
        self.identity.map(|Identity { first_record, variant, .. }| format!("{first_record:032x}:{variant}"))
    }

    /// The file's number in the log of `store`; `None` before the projection's first event.
    pub fn number(&self, store: &PeriodStore, layout: &Layout) -> Result<Option<u32>> {
        let Some((identity, Identity { is_new, .. })) = self.name().zip(self.identity) else { return Ok(None) };
        let file = KnownFile { identity, name: &self.input.name, is_new };
        Ok(Some(self.runtime.block_on(file_order::number_of(file, store, layout, self.live))?))
    }

    /// Is given every block of the file, in order. None may reach across the end of a chunk. Returns whether
    /// the block has to be committed, which it has from the projection's first event on.
    pub fn pass(&mut self, block: &Block, has_events: bool) -> Result<bool> {
        if self.identity.is_none() && self.candidates.is_empty() {
            let forms = [Form::Text].into_iter().chain(self.input.encoding().map(Form::Bytes));
            self.candidates.extend(forms.map(|form| Candidate {
                form,
                first_record: xxh3_128(&form.of(&block.record(0))),
                chunk: Chunk::default(),
            }));
        }
        let is_first_event = has_events && self.identity.is_none();
        if is_first_event {
            self.identify()?;
        }
        let Some(identity) = self.identity else {
            for Candidate { form, chunk, .. } in &mut self.candidates {
                chunk.next_if_full();
                (0..block.len()).for_each(|at| form.add(chunk, &block.record(at)));
            }
            return Ok(false);
        };

        let starts_chunk = self.chunk.next_if_full();
        if starts_chunk {
            self.tried.clear();
        }
        if is_first_event || starts_chunk {
            self.chunk.expect(&self.fingerprint(identity, self.chunk.number)?.1);
        }
        self.block_start = self.chunk.len();
        (0..block.len()).for_each(|at| identity.form.add(&mut self.chunk, &block.record(at)));
        Ok(true)
    }

    /// Takes the first form in which the file is known, or else the first of all.
    fn identify(&mut self) -> Result<()> {
        for candidate in std::mem::take(&mut self.candidates) {
            let identity = self.find(candidate.first_record, candidate.form)?;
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

    fn fingerprint(&self, identity: Identity, chunk: u64) -> Result<(Vec<u8>, Stored)> {
        let key = self.live.key(Listed::files(identity.first_record));
        let field = format!("{}:{chunk}", identity.variant);
        let bytes: Vec<u8> = self.runtime.block_on(self.live.redis.run(redis::cmd("HGET").arg(&key).arg(field)))?;
        match postcard::from_bytes(&bytes) {
            Ok(stored) => Ok((bytes, stored)),
            Err(_) if bytes.is_empty() => Ok(Default::default()),
            Err(_) => bail!("{key} is damaged, so it is not known which lines were counted"),
        }
    }

    fn find(&self, first_record: u128, form: Form) -> Result<Identity> {
        let key = self.live.key(Listed::files(first_record));
        let fields: Vec<String> = self.runtime.block_on(self.live.redis.run(redis::cmd("HKEYS").arg(key)))?;
        let mut last_chunks: BTreeMap<u32, u64> = BTreeMap::new();
        for (variant, chunk) in fields.iter().filter_map(|field| field.split_once(':')) {
            let last = last_chunks.entry(variant.parse()?).or_default();
            *last = chunk.parse::<u64>()?.max(*last);
        }
        for (&variant, &last_chunk) in &last_chunks {
            let identity = Identity { first_record, variant, is_new: false, form };
            if without_log(|| self.is_known_as(identity, last_chunk))? {
                return Ok(identity);
            }
        }
        Ok(Identity {
            first_record,
            variant: last_chunks.keys().next_back().map_or(0, |last| last + 1),
            is_new: true,
            form,
        })
    }

    /// Reads the file again.
    fn is_known_as(&self, identity: Identity, last_chunk: u64) -> Result<bool> {
        let mut records = self.input.open(self.decoder, &ProgressBar::hidden())?;
        let mut chunk = Chunk::default();
        while chunk.number <= last_chunk {
            let (_, stored) = self.fingerprint(identity, chunk.number)?;
            chunk.expect(&stored);
            while chunk.len() < CHUNK_RECORDS {
                // The main reading reports an error when it gets there.
                let Ok(Some(record)) = records.next() else { break };
                identity.form.add(&mut chunk, &record);
            }
            if chunk.first_difference(&stored).is_some() {
                return Ok(false);
            }
            chunk.next();
        }
        Ok(true)
    }

    fn bitmap_field(&self, identity: Identity) -> String {
        format!("{:032x}:{}:{}", identity.first_record, identity.variant, self.chunk.number)
    }

    /// `None` before the projection's first event.
    pub fn counted(&self, store: &PeriodStore) -> Result<Option<CountedLines>> {
        let Some(identity) = self.identity else { return Ok(None) };
        let fingerprint = self.fingerprint(identity, self.chunk.number)?;
        if self.chunk.first_difference(&fingerprint.1).is_some() {
            bail!("it changed while it was read, or a file that starts alike is being replayed; run this again");
        }
        let keyspace = &store.keyspace;
        let field = self.bitmap_field(identity);
        let read = async |day: &NaiveDate| {
            let bitmap =
                keyspace.redis.run(redis::cmd("HGET").arg(keyspace.key(Listed::counted_lines(*day))).arg(&field)).await;
            bitmap.map(|bitmap: Vec<u8>| (*day, bitmap))
        };
        let before =
            BTreeMap::from_iter(self.runtime.block_on(try_join_all(fingerprint.1.days.union(&self.tried).map(read)))?);
        let mut any_day = vec![0u8; CHUNK_RECORDS / 8];
        before.values().for_each(|bitmap| any_day.iter_mut().zip(bitmap).for_each(|(all, byte)| *all |= byte));
        Ok(Some(CountedLines { block_start: self.block_start, fingerprint, before, after: BTreeMap::new(), any_day }))
    }

    /// What to commit together with the added lines. It conflicts if another replay of this file got in between.
    pub fn updates(&mut self, lines: CountedLines, store: &PeriodStore, layout: &Layout) -> Result<Vec<CompareAndSet>> {
        let Some(identity) = self.identity else { return Ok(Vec::new()) };
        let CountedLines { fingerprint: (bytes, stored), mut before, after, .. } = lines;
        self.tried.extend(after.keys());
        let next = postcard::to_stdvec(&self.chunk.extend(&stored, after.keys().copied()))?;
        let name = Listed::files(identity.first_record);
        let hash = DataKey { key: self.live.key(&name), name, expiry: layout.retention.shared_expiry(&store.calendar) };
        let field = format!("{}:{}", identity.variant, self.chunk.number);
        let mut updates = vec![CompareAndSet { hash: Some(hash), ..CompareAndSet::new(field, bytes, next) }];
        for (day, bitmap) in after {
            let name = Listed::counted_lines(day);
            let expiry = layout.retention.last_expiry(&store.calendar, day);
            let step = CompareAndSet::new(self.bitmap_field(identity), before.remove(&day).unwrap_or_default(), bitmap);
            updates
                .push(CompareAndSet { hash: Some(DataKey { key: store.keyspace.key(&name), name, expiry }), ..step });
        }
        Ok(updates)
    }
}
