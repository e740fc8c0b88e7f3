//! An id's state as bytes, in the inbox and in the ledger. No other file knows this layout.
//!
//! ```text
//! entry = hash of the id (12) | size of the state (1, or 255 and 4) | state
//! state = flags (1) | precedence? | floor? | generation? | last day? | line...
//! line  = flags (1) | item | place? | unless excluded: day (2) | time (5) or hour (1) | weight? | segments?
//!         | value? | position?
//! ```
//!
//! The flags say which of the parts marked `?` differ from their usual value, and so are present. Parts without a
//! size are in postcard's encoding. A reservation takes 19 bytes and its accommodation's id.

use serde::{Deserialize, Serialize};
use siphasher::sip128::SipHasher13;

use super::state::{IdHash, IdState, Line, Precedence, TieRule, Worth};
use crate::calendar::hour_of_day;
use crate::pipeline::Place;
use crate::stores::{StoreError, StoreResult};

// The flags of a state.
const TIE_RULE_BITS: u8 = 0b11;
const HAS_PRECEDENCE: u8 = 1 << 2;
const HAS_FLOOR: u8 = 1 << 3;
const HAS_GENERATION: u8 = 1 << 4;
const HAS_LAST_DAY: u8 = 1 << 5;
const IS_IN_CONFLICT: u8 = 1 << 6;

// The flags of a line.
const IS_EXCLUDED: u8 = 1;
const HAS_PLACE: u8 = 1 << 1;
const HAS_TIME: u8 = 1 << 2;
const HAS_WEIGHT: u8 = 1 << 3;
const HAS_SEGMENTS: u8 = 1 << 4;
const HAS_VALUE: u8 = 1 << 5;
const HAS_POSITION: u8 = 1 << 6;

/// In place of a state's size, this byte says that the size follows in four bytes.
const LONG_SIZE: u8 = u8::MAX;
const SHORT_SIZE_BYTES: usize = 1;
const LONG_SIZE_BYTES: usize = 5;

const ID_BYTES: usize = size_of::<IdHash>();
const USUAL_WEIGHT: i64 = 1;

pub struct IdHasher(SipHasher13);

impl IdHasher {
    pub fn new(salt: &str) -> Self {
        let key = u128::from_str_radix(salt, 16).unwrap_or(0);
        Self(SipHasher13::new_with_key(&key.to_be_bytes()))
    }

    pub fn hash(&self, id: &[u8]) -> IdHash {
        let [hash @ .., _, _, _, _] = self.0.hash(id).as_bytes();
        hash
    }
}

pub fn damaged() -> StoreError {
    StoreError::Damaged("a ranking's ids or journal are damaged".into())
}

/// Microseconds since the start of a day, in the five bytes that are stored.
pub fn time_bytes(micros: i64) -> [u8; 5] {
    let [_, _, _, time @ ..] = micros.to_be_bytes();
    time
}

pub fn time_of_bytes(bytes: [u8; 5]) -> i64 {
    bytes.into_iter().fold(0, |micros, byte| (micros << 8) | i64::from(byte))
}

/// Appends a value in postcard's encoding.
#[inline]
pub fn put(out: &mut Vec<u8>, value: &(impl Serialize + ?Sized)) {
    // A write to a vector cannot fail.
    postcard::to_io(value, out).ok();
}

/// Appends a slice in postcard's encoding with one copy. Postcard itself would write the bytes one by one.
#[inline]
pub fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put(out, &bytes.len());
    out.extend_from_slice(bytes);
}

/// Takes a value in postcard's encoding off the front of `bytes`.
#[inline]
pub fn take<'a, T: Deserialize<'a>>(bytes: &mut &'a [u8]) -> Option<T> {
    let (value, rest) = postcard::take_from_bytes(bytes).ok()?;
    *bytes = rest;
    Some(value)
}

#[inline]
pub fn take_array<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    let (array, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(*array)
}

/// Appends `value` and returns `flag`. For the usual value it appends nothing and returns 0.
#[inline]
fn put_unless<T: Serialize + PartialEq>(out: &mut Vec<u8>, value: T, usual: T, flag: u8) -> u8 {
    if value == usual {
        return 0;
    }
    put(out, &value);
    flag
}

/// The reverse of [`put_unless`]: takes a value if `flag` is set, and otherwise returns the usual value.
#[inline]
fn take_or<'a, T: Deserialize<'a>>(bytes: &mut &'a [u8], flag: u8, usual: T) -> Option<T> {
    if flag == 0 { Some(usual) } else { take(bytes) }
}

/// Appends an entry whose state is what `write_state` appends.
#[inline]
pub fn write_framed(out: &mut Vec<u8>, id: &IdHash, write_state: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.extend_from_slice(id);

    // The size is filled in once it is known.
    let size_index = out.len();
    out.push(0);
    let state_index = out.len();
    write_state(out);

    let size = out.len() - state_index;
    if size < LONG_SIZE.into() {
        out[size_index] = size as u8;
    } else {
        out[size_index] = LONG_SIZE;
        out.splice(state_index..state_index, (size as u32).to_be_bytes());
    }
    debug_assert_eq!(first_entry_length(&out[start..]), Some(out.len() - start), "an entry states its own size");
}

/// Appends an id's entry.
pub fn write(out: &mut Vec<u8>, id: &IdHash, state: &IdState<'_>) {
    write_framed(out, id, |out| write_state(out, state));
}

#[inline]
fn write_state(out: &mut Vec<u8>, state: &IdState<'_>) {
    // The flags are filled in once they are known.
    let flags_index = out.len();
    out.push(0);

    let mut flags = state.tie_rule as u8;
    debug_assert!(flags <= TIE_RULE_BITS, "the tie rule fits in its bits");
    flags |= put_unless(out, state.precedence, Precedence::default(), HAS_PRECEDENCE);
    flags |= put_unless(out, state.floor, None, HAS_FLOOR);
    flags |= put_unless(out, state.generation, 0, HAS_GENERATION);
    flags |= put_unless(out, state.last_day, state.latest_day(), HAS_LAST_DAY);
    if state.is_in_conflict {
        flags |= IS_IN_CONFLICT;
    }
    out[flags_index] = flags;

    for line in &state.lines {
        write_line(out, line, state.floor.unwrap_or_default());
    }
}

fn write_line(out: &mut Vec<u8>, line: &Line<'_>, usual_place: Place) {
    // The flags are filled in last.
    let flags_index = out.len();
    out.push(0);

    put(out, line.item);
    let mut flags = put_unless(out, line.place, usual_place, HAS_PLACE);
    let Some(worth) = line.worth else {
        out[flags_index] = flags | IS_EXCLUDED;
        return;
    };

    out.extend_from_slice(&worth.day.to_be_bytes());
    match worth.time {
        Some(time) => {
            // A reader derives the hour from the time.
            flags |= HAS_TIME;
            out.extend_from_slice(&time_bytes(time));
        }
        None => out.push(worth.hour),
    }
    flags |= put_unless(out, worth.weight, USUAL_WEIGHT, HAS_WEIGHT);
    flags |= put_unless(out, worth.segments, "", HAS_SEGMENTS);
    if let Some(value) = &worth.value {
        flags |= HAS_VALUE;
        out.extend_from_slice(value);
    }
    flags |= put_unless(out, line.position, 0, HAS_POSITION);
    out[flags_index] = flags;
}

fn read_state(mut bytes: &[u8]) -> Option<IdState<'_>> {
    let [flags] = take_array(&mut bytes)?;
    let mut state = IdState {
        tie_rule: match flags & TIE_RULE_BITS {
            0 => TieRule::ByItem,
            1 => TieRule::WholeRecord,
            _ => TieRule::OneLine,
        },
        precedence: take_or(&mut bytes, flags & HAS_PRECEDENCE, Precedence::default())?,
        floor: take_or(&mut bytes, flags & HAS_FLOOR, None)?,
        generation: take_or(&mut bytes, flags & HAS_GENERATION, 0)?,
        last_day: take_or(&mut bytes, flags & HAS_LAST_DAY, 0)?,
        is_in_conflict: flags & IS_IN_CONFLICT != 0,
        lines: Default::default(),
    };

    while !bytes.is_empty() {
        state.lines.push(read_line(&mut bytes, state.floor.unwrap_or_default())?);
    }

    if flags & HAS_LAST_DAY == 0 {
        state.last_day = state.latest_day();
    }
    Some(state)
}

fn read_line<'a>(bytes: &mut &'a [u8], usual_place: Place) -> Option<Line<'a>> {
    let [flags] = take_array(bytes)?;
    let item = take(bytes)?;
    let place = take_or(bytes, flags & HAS_PLACE, usual_place)?;
    if flags & IS_EXCLUDED != 0 {
        return Some(Line { item, worth: None, place, position: 0 });
    }

    let day = u16::from_be_bytes(take_array(bytes)?);
    let time = if flags & HAS_TIME != 0 { Some(time_of_bytes(take_array(bytes)?)) } else { None };
    let hour = match time {
        Some(time) => hour_of_day(time),
        None => u8::from_be_bytes(take_array(bytes)?),
    };
    let weight = take_or(bytes, flags & HAS_WEIGHT, USUAL_WEIGHT)?;
    let segments = take_or(bytes, flags & HAS_SEGMENTS, "")?;
    let value = if flags & HAS_VALUE != 0 { Some(take_array(bytes)?) } else { None };
    let position = take_or(bytes, flags & HAS_POSITION, 0)?;
    Some(Line { item, worth: Some(Worth { day, time, hour, weight, segments, value }), place, position })
}

/// The length that the first entry of `bytes` claims to have; `None` if the bytes end before its size.
#[inline]
fn first_entry_length(bytes: &[u8]) -> Option<usize> {
    match bytes.get(ID_BYTES..)? {
        [LONG_SIZE, rest @ ..] => {
            let size = u32::from_be_bytes(*rest.first_chunk()?);
            Some(ID_BYTES + LONG_SIZE_BYTES + size as usize)
        }
        [size, ..] => Some(ID_BYTES + SHORT_SIZE_BYTES + usize::from(*size)),
        [] => None,
    }
}

/// The bytes of one whole entry.
#[derive(Clone, Copy)]
pub struct Entry<'a>(&'a [u8]);

impl<'a> Entry<'a> {
    /// Takes the first entry off `bytes`. Returns `None` if `bytes` is empty.
    #[inline]
    pub fn take(bytes: &mut &'a [u8]) -> StoreResult<Option<Self>> {
        if bytes.is_empty() {
            return Ok(None);
        }
        let length = first_entry_length(bytes).ok_or_else(damaged)?;
        let entry = bytes.split_off(..length).ok_or_else(damaged)?;
        Ok(Some(Self(entry)))
    }

    #[inline]
    pub fn id(self) -> &'a IdHash {
        debug_assert!(self.0.len() > ID_BYTES, "an entry has an id and a size");
        self.0.first_chunk().unwrap_or(&[0; ID_BYTES])
    }

    /// The id as a number. The numbers sort as the ids' bytes do, and are faster to compare.
    #[inline]
    pub fn sort_key(self) -> u128 {
        let mut bytes = [0; 16];
        bytes[..ID_BYTES].copy_from_slice(self.id());
        u128::from_be_bytes(bytes)
    }

    pub fn bytes(self) -> &'a [u8] {
        self.0
    }

    #[inline]
    pub fn state_bytes(self) -> &'a [u8] {
        match &self.0[ID_BYTES..] {
            [LONG_SIZE, _, _, _, _, state @ ..] | [_, state @ ..] => state,
            [] => &[],
        }
    }

    pub fn state(self) -> StoreResult<IdState<'a>> {
        read_state(self.state_bytes()).ok_or_else(damaged)
    }
}

/// The entries that lie one after another, as in a bucket.
pub fn entries(mut bytes: &[u8]) -> StoreResult<Vec<Entry<'_>>> {
    let mut entries = Vec::new();
    while let Some(entry) = Entry::take(&mut bytes)? {
        entries.push(entry);
    }
    Ok(entries)
}
