//! What the ledger holds for an id, packed so that Lua can compare two states without understanding them.
//!
//! ```text
//! entry  = size of the state (2) | hash of the id (12) | generation (2) | last day touched (2) | state
//! state  = RETRACTED | VERSIONED, inverted version (11), state | TIMED, day (2), time (5), rest
//!          | DATED, day (2), rest | ABSENT
//! rest   = item | NUL | hour | unless they are 1 and none: weight, segments
//! ```
//!
//! Numbers are big-endian. Of two states, the bytewise least wins.

use chrono::{Days, NaiveDate};
use siphasher::sip128::SipHasher13;

use crate::calendar::FIRST_DAY;

const RETRACTED: u8 = 0;
const VERSIONED: u8 = 1;
const TIMED: u8 = 2;
const DATED: u8 = 3;
const ABSENT: u8 = 4;

const HEAD_BYTES: usize = 18;
const VERSION_BYTES: usize = 11;
/// Of what format 1 counted. Any known hour wins over it.
pub const UNKNOWN_HOUR: u8 = u8::MAX;

/// 96 bits: a billion ids collide with a chance of one in 10^11.
pub type IdHash = [u8; 12];

pub struct IdHasher(SipHasher13);

impl IdHasher {
    pub fn new(salt: &str) -> Self {
        Self(SipHasher13::new_with_key(&u128::from_str_radix(salt, 16).unwrap_or(0).to_be_bytes()))
    }

    pub fn hash(&self, id: &[u8]) -> IdHash {
        let [hash @ .., _, _, _, _] = self.0.hash(id).as_bytes();
        hash
    }
}

/// Days since the first; the last is in 2179.
pub fn day_number(day: NaiveDate) -> u16 {
    (day - FIRST_DAY).num_days().clamp(0, u16::MAX.into()) as u16
}

pub fn day_of_number(number: u16) -> NaiveDate {
    FIRST_DAY + Days::new(number.into())
}

/// Microseconds since the start of a day, as they are compared.
pub fn time_bytes(micros: i64) -> [u8; 5] {
    let [_, _, _, time @ ..] = micros.to_be_bytes();
    time
}

/// A contribution with its time placed in the calendar.
#[derive(Clone, Copy)]
pub struct Cell<'a> {
    pub day: u16,
    pub hour: u8,
    pub item: &'a str,
    pub segments: &'a str,
    pub weight: i64,
}

#[derive(Clone, Copy)]
pub enum Stated<'a> {
    /// With the time within the day, if that decides between two.
    Counts(Cell<'a>, Option<i64>),
    Retracted,
    Absent,
}

pub fn write(out: &mut Vec<u8>, id: IdHash, generation: u16, last_day: u16, version: Option<i128>, state: Stated<'_>) {
    let start = out.len();
    out.extend_from_slice(&[0, 0]);
    out.extend_from_slice(&id);
    out.extend_from_slice(&generation.to_be_bytes());
    out.extend_from_slice(&last_day.to_be_bytes());
    if let Some(version) = version {
        const MIDDLE: i128 = 1 << (VERSION_BYTES * 8 - 1);
        out.push(VERSIONED);
        out.extend_from_slice(&(MIDDLE - version.clamp(1 - MIDDLE, MIDDLE)).to_be_bytes()[16 - VERSION_BYTES..]);
    }
    match state {
        Stated::Retracted => out.push(RETRACTED),
        Stated::Absent => out.push(ABSENT),
        Stated::Counts(cell, time) => {
            out.push(if time.is_some() { TIMED } else { DATED });
            out.extend_from_slice(&cell.day.to_be_bytes());
            out.extend(time.into_iter().flat_map(time_bytes));
            out.extend_from_slice(cell.item.as_bytes());
            out.extend_from_slice(&[0, cell.hour]);
            if cell.weight != 1 || !cell.segments.is_empty() {
                postcard::to_io(&cell.weight, &mut *out).ok();
                out.extend_from_slice(cell.segments.as_bytes());
            }
        }
    }
    let size = (out.len() - start - HEAD_BYTES) as u16;
    out[start..start + 2].copy_from_slice(&size.to_be_bytes());
}

#[derive(Clone, Copy)]
pub struct Entry<'a>(pub &'a [u8]);

/// Those that lie one after another, as in a bucket.
pub fn entries(mut bytes: &[u8]) -> impl Iterator<Item = Entry<'_>> {
    std::iter::from_fn(move || {
        let size = usize::from(u16::from_be_bytes(*bytes.first_chunk()?));
        bytes.split_off(..HEAD_BYTES + size).map(Entry)
    })
}

/// The ledger grows by linear hashing: the buckets below a split point have been halved once more.
pub fn bucket_of(id: &[u8], buckets: u32) -> u32 {
    let (hash, level) = (id.first_chunk().copied().map_or(0, u32::from_be_bytes), 1 << buckets.max(1).ilog2());
    let address = hash % (2 * level);
    if address < buckets.max(1) { address } else { address - level }
}

impl<'a> Entry<'a> {
    pub fn id(self) -> &'a [u8] {
        &self.0[2..14]
    }

    pub fn generation(self) -> u16 {
        u16::from_be_bytes([self.0[14], self.0[15]])
    }

    pub fn last_day(self) -> NaiveDate {
        day_of_number(u16::from_be_bytes([self.0[16], self.0[17]]))
    }

    pub fn state(self) -> &'a [u8] {
        &self.0[HEAD_BYTES..]
    }

    /// What it counts, if it does.
    pub fn cell(self) -> Option<Cell<'a>> {
        let state = match self.state() {
            [VERSIONED, rest @ ..] => rest.get(VERSION_BYTES..)?,
            state => state,
        };
        let (day, rest) = match state {
            [TIMED, high, low, _, _, _, _, _, rest @ ..] | [DATED, high, low, rest @ ..] => ([*high, *low], rest),
            _ => return None,
        };
        let (item, [_, hour, rest @ ..]) = rest.split_at(memchr::memchr(0, rest)?) else { return None };
        let (weight, segments) = if rest.is_empty() { (1, rest) } else { postcard::take_from_bytes(rest).ok()? };
        let (item, segments) = (std::str::from_utf8(item).ok()?, std::str::from_utf8(segments).ok()?);
        Some(Cell { day: u16::from_be_bytes(day), hour: *hour, item, segments, weight })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_state_that_should_win_is_the_bytewise_least() {
        let counts =
            |day, time, item| Stated::Counts(Cell { day, hour: 3, item, segments: "a:b\0", weight: -300 }, time);
        let in_order = [
            (None, Stated::Retracted),
            (Some(i128::from(i64::MAX) * 1_000_000), Stated::Absent),
            (Some(2), Stated::Retracted),
            (Some(2), counts(9, None, "z")),
            (Some(2), Stated::Absent),
            (Some(-1), counts(1, None, "a")),
            (None, counts(255, Some(256), "z")),
            (None, counts(256, Some(255), "z")),
            (None, counts(256, Some(256), "a")),
            (None, counts(256, Some(256), "a!")),
        ];
        let mut bytes = Vec::new();
        in_order.iter().for_each(|(version, state)| write(&mut bytes, [7; 12], 1, 2, *version, *state));
        assert!(entries(&bytes).map(Entry::state).is_sorted_by(|a, b| a < b));
        let cell = entries(&bytes).last().unwrap().cell().unwrap();
        assert_eq!((cell.day, cell.hour, cell.item, cell.segments, cell.weight), (256, 3, "a!", "a:b\0", -300));
        assert_eq!(entries(&bytes).filter_map(Entry::cell).count(), 6);
    }
}
