//! A line as a score sees it, and the bytes by which lines sort.

use super::tally::MarkKey;
use crate::boards::entry::{time_bytes, time_of_bytes};
use crate::boards::state::{CountedLine, moment_in_day};
use crate::calendar::{Calendar, Moment};
use crate::pipeline::Place;

/// A weight stays below 10^15, and so fits in this many bytes with its sign.
pub const WEIGHT_BYTES: usize = 7;
const WEIGHT_BIAS: i64 = 1 << (8 * WEIGHT_BYTES - 1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HourOfDay {
    pub day: u16,
    pub hour: u8,
}

#[derive(Default)]
pub struct ScoredLine {
    pub weight: i64,
    /// Sorts an earlier line before a later line, and tells lines apart, as far as the ranking needs either.
    pub arrival: MarkKey,
    /// For a distinct value: when the value was last seen before this line.
    pub seen_before: Option<HourOfDay>,
}

/// Bytes that sort as the weights do.
pub fn weight_bytes(weight: i64) -> [u8; WEIGHT_BYTES] {
    let [_, bytes @ ..] = weight.wrapping_add(WEIGHT_BIAS).to_be_bytes();
    bytes
}

pub fn weight_of_bytes(bytes: [u8; WEIGHT_BYTES]) -> i64 {
    bytes.into_iter().fold(0, |biased, byte| (biased << 8) | i64::from(byte)) - WEIGHT_BIAS
}

/// Appends bytes that sort by the line's time, then its place in the log, then its position in its record. The bytes
/// of one line never begin with the bytes of another line, so their inverse sorts the other way.
pub fn put_arrival(key: &mut MarkKey, line: &CountedLine<'_>) {
    key.extend_from_slice(&line.worth.day.to_be_bytes());
    key.extend_from_slice(&time_bytes(line.worth.time.unwrap_or(0)));

    match line.place {
        Place::File { file, record } => put_numbers(key, &[0, file.into(), record]),
        Place::Unknown => put_numbers(key, &[1]),
        Place::Kafka { greatest_time, topic, partition, offset } => {
            put_numbers(key, &[2, greatest_time, topic.into(), partition.into(), offset]);
        }
    }
    put_numbers(key, &[line.position.into()]);
}

/// The line's time, with which its arrival begins.
pub fn time_of_arrival(arrival: &[u8], calendar: &Calendar) -> Option<Moment> {
    let (day, rest) = arrival.split_first_chunk()?;
    let micros = time_of_bytes(*rest.first_chunk()?);
    Some(moment_in_day(u16::from_be_bytes(*day), micros, calendar))
}

/// A small number is one byte. Any other number is a greater byte that gives its length, and then its digits.
fn put_numbers(key: &mut MarkKey, numbers: &[u64]) {
    const LAST_SMALL: u8 = u8::MAX - 8;
    for number in numbers {
        if *number <= LAST_SMALL.into() {
            key.push(*number as u8);
            continue;
        }
        let digits = &number.to_be_bytes()[number.leading_zeros() as usize / 8..];
        key.push(LAST_SMALL + digits.len() as u8);
        key.extend_from_slice(digits);
    }
}

/// Inverts each byte, which reverses the order of such bytes.
pub fn inverse(bytes: &[u8]) -> MarkKey {
    bytes.iter().map(|byte| !byte).collect()
}
