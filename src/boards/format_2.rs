//! Converts what format 2 stored. Each step can be repeated, also by two processes at once.
//!
//! ```text
//! entry   = size of the state (2) | hash of the id (12) | generation (2) | last day touched (2) | state
//! state   = RETRACTED | VERSIONED, inverted version (11), state | TIMED, day (2), time (5), rest
//!           | DATED, day (2), rest | ABSENT
//! rest    = item | NUL | hour | unless they are 1 and none: weight, segments
//! journal = token (16) | 0 or 1 | sums | labels | the entries that lost
//! ```
//!
//! The hash `ledger` had buckets of entries, and their number in the field `buckets`. A label had no origin, and a
//! period had no total.

use std::collections::HashMap;
use std::sync::LazyLock;

use super::bucket::bucket_of;
use super::entry::{self, damaged, take, take_array, time_of_bytes};
use super::journal::JournalPacket;
use super::label::{LabelOrigin, StoredLabel};
use super::line_changes::changed_lines;
use super::migration::{Source, drain};
use super::period_info::PeriodInfo;
use super::state::{IdHash, IdState, Line, StoredVersion, Worth};
use super::{Engine, TieRule, keys, queue};
use crate::calendar::Period;
use crate::pipeline::Place;
use crate::pipeline::periods::{Layout, PeriodStore};
use crate::stores::StoreResult;
use crate::stores::redis::{Keyspace, Script};
use crate::util::unique_token;

const OLD_LEDGER: &str = "ledger";
/// A bucket's field is named by its number, in this many bytes.
const BUCKET_NAME_BYTES: usize = 4;

// The kinds of state. Any other value is ABSENT.
const RETRACTED: u8 = 0;
const VERSIONED: u8 = 1;
const TIMED: u8 = 2;
const DATED: u8 = 3;

const VERSION_BYTES: usize = 11;
/// A version was stored as this number minus the version.
const VERSION_BASE: i128 = 1 << (VERSION_BYTES * 8 - 1);

/// Runs `HSET` or `LSET` for each pair of arguments. Nothing else writes during a migration.
static REWRITE: LazyLock<Script> = LazyLock::new(|| {
    let body = "if layout_changed() then return end
        local name, command = key(), arg()
        if redis.call('EXISTS', name) == 0 then return end
        while args_read < #ARGV do redis.call(command, name, arg(), arg()) end";
    Script::new("", body)
});

fn take_entry<'a>(bytes: &mut &'a [u8], tie_rule: TieRule) -> Option<(IdHash, IdState<'a>)> {
    let size = u16::from_be_bytes(take_array(bytes)?);
    let id = take_array(bytes)?;
    let generation = u16::from_be_bytes(take_array(bytes)?);
    let last_day = u16::from_be_bytes(take_array(bytes)?);
    let mut old = bytes.split_off(..usize::from(size))?;
    let mut state = IdState { tie_rule, generation, last_day, ..IdState::default() };

    let mut kind = u8::from_be_bytes(take_array(&mut old)?);
    if kind == VERSIONED {
        state.precedence.version = StoredVersion::Number(take_version(&mut old)?);
        kind = u8::from_be_bytes(take_array(&mut old)?);
    }

    match kind {
        RETRACTED => {
            state.precedence.is_retraction = true;
            if state.precedence.version == StoredVersion::None {
                state.precedence.version = StoredVersion::Final;
            }
        }
        TIMED | DATED => state.lines.push(read_line(old, kind == TIMED)?),
        // ABSENT: the id has no line at this version.
        _ if tie_rule == TieRule::ByItem => state.floor = Some(Place::Unknown),
        _ => {}
    }
    Some((id, state))
}

fn take_version(old: &mut &[u8]) -> Option<i128> {
    let bytes: [u8; VERSION_BYTES] = take_array(old)?;
    let inverted = bytes.into_iter().fold(0, |number: i128, byte| (number << 8) | i128::from(byte));
    Some(VERSION_BASE - inverted)
}

fn read_line(mut old: &[u8], has_time: bool) -> Option<Line<'_>> {
    let day = u16::from_be_bytes(take_array(&mut old)?);
    let time = if has_time { Some(time_of_bytes(take_array(&mut old)?)) } else { None };
    let item_length = memchr::memchr(0, old)?;
    let item = std::str::from_utf8(old.split_off(..item_length)?).ok()?;
    let [_nul, hour] = take_array(&mut old)?;
    let weight = if old.is_empty() { 1 } else { take(&mut old)? };
    let segments = std::str::from_utf8(old).ok()?;
    Some(Line { item, worth: Some(Worth { day, time, hour, weight, segments, value: None }), ..Line::default() })
}

fn convert_bucket(mut old: &[u8], tie_rule: TieRule, out: &mut Vec<u8>) -> StoreResult<()> {
    while !old.is_empty() {
        let (id, state) = take_entry(&mut old, tie_rule).ok_or_else(damaged)?;
        entry::write(out, &id, &state);
    }
    Ok(())
}

/// The converted entries of the id's bucket in the old ledger; empty once a migration has drained that bucket.
pub async fn unmigrated_entries(keyspace: &Keyspace, id: &IdHash) -> StoreResult<Vec<u8>> {
    let key = keyspace.key(OLD_LEDGER);
    let bucket_count: Option<u32> = keyspace.redis.run(redis::cmd("HGET").arg(&key).arg("buckets")).await?;
    let number = bucket_of(id, bucket_count.unwrap_or(1));
    let old: Vec<u8> = keyspace.redis.run(redis::cmd("HGET").arg(&key).arg(&number.to_be_bytes())).await?;

    let mut entries = Vec::new();
    convert_bucket(&old, TieRule::ByItem, &mut entries)?;
    Ok(entries)
}

struct Migration<'a> {
    engine: &'a Engine,
    store: &'a PeriodStore,
    layout: &'a Layout,
}

pub async fn migrate(engine: &Engine, store: &PeriodStore, layout: &Layout) -> StoreResult<()> {
    let tie_rule = engine.rules.tie_rule().unwrap_or_default();
    let convert = |name: &[u8], bucket: &[u8], out: &mut Vec<u8>| {
        let is_bucket = name.len() == BUCKET_NAME_BYTES;
        if is_bucket { convert_bucket(bucket, tie_rule, out) } else { Ok(()) }
    };
    drain(store, layout, Source::hash(OLD_LEDGER), convert).await?;

    let migration = Migration { engine, store, layout };
    migration.convert_journal().await?;
    migration.convert_labels().await?;
    migration.add_totals().await
}

impl Migration<'_> {
    async fn rewrite(&self, name: &str, command: &str, pairs: &[(Vec<u8>, Vec<u8>)]) -> StoreResult<()> {
        let mut call = self.layout.call(&self.store.calendar);
        call.key(self.store.keyspace.key(name)).arg(command).arg(pairs);
        self.store.keyspace.run(&REWRITE, &call).await
    }

    /// Assumes that the label comes from the source that the settings name now.
    fn converted_label(&self, old: &[u8]) -> Vec<u8> {
        let mut new = Vec::new();
        if let Some(mut label) = StoredLabel::parse(old) {
            label.origin.get_or_insert(LabelOrigin { source: self.engine.rules.label_source(), ..Default::default() });
            label.write(&mut new);
        }
        new
    }

    async fn convert_journal(&self) -> StoreResult<()> {
        let keyspace = &self.store.keyspace;
        for index in 0usize.. {
            let old: Option<Vec<u8>> =
                keyspace.redis.run(redis::cmd("LINDEX").arg(keyspace.key(keys::JOURNAL)).arg(index)).await?;
            let Some(old) = old else { break };

            let is_converted = queue::body_of(&old).is_ok();
            if !is_converted {
                let new = self.converted_packet(&old).ok_or_else(damaged)?;
                self.rewrite(keys::JOURNAL, "LSET", &[(index.to_string().into(), new)]).await?;
            }
        }
        Ok(())
    }

    fn converted_packet(&self, old: &[u8]) -> Option<Vec<u8>> {
        let mut old = old.get(queue::HEAD_BYTES..)?;
        let mut new = JournalPacket::new(self.layout);

        let sums: Vec<(&[u8], i128)> = take(&mut old)?;
        for (key, amount) in sums {
            new.add_sum(key, amount);
        }

        let labels: Vec<(&str, &[u8])> = take(&mut old)?;
        for (item, label) in labels {
            new.add_label(item, &self.converted_label(label));
        }

        while !old.is_empty() {
            let (id, loser) = take_entry(&mut old, TieRule::ByItem)?;
            changed_lines(&loser, &IdState::default(), false, |change| new.add_line(&id, &change));
        }

        // A packet without a change still needs its head, since it keeps its place in the list.
        Some(if new.size() == 0 { queue::packet_of(&[]) } else { new.bytes() })
    }

    async fn convert_labels(&self) -> StoreResult<()> {
        let mut cursor = 0;
        loop {
            let (next_cursor, mut page) =
                self.store.keyspace.scan_page::<Vec<u8>, Vec<u8>>("HSCAN", keys::LABELS, cursor).await?;
            for (_, label) in &mut page {
                *label = self.converted_label(label);
            }
            self.rewrite(keys::LABELS, "HSET", &page).await?;

            if next_cursor == 0 {
                return Ok(());
            }
            cursor = next_cursor;
        }
    }

    async fn add_totals(&self) -> StoreResult<()> {
        for (name, info) in self.store.index().await? {
            let Some(period) = Period::parse(&name) else { continue };
            let PeriodInfo { first_generation, is_full, .. } = PeriodInfo::parse(&info);
            let scores: HashMap<Vec<u8>, f64> =
                self.store.keyspace.scan("ZSCAN", &self.engine.board(period, "")).await?;
            let total: i128 = scores.values().map(|score| *score as i128).sum();

            let info = format!("{first_generation}:{total}:{}:{}", u8::from(is_full), unique_token());
            self.rewrite("periods", "HSET", &[(name.into(), info.into())]).await?;
        }
        Ok(())
    }
}
