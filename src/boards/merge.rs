//! The one rule for what an id counts for. The merge is pure, and neither the order of an id's states nor their
//! repetition changes its result.

use std::cmp::{Ordering, Reverse};
use std::ops::Range;

use super::state::{ERASED_ITEM, IdHash, IdState, Line, Precedence, TieRule, Worth, line_bytes};
use crate::decode::{MAX_LINE_BYTES, MAX_LINES};
use crate::pipeline::Place;

/// Records of one id that cannot all be right.
pub enum Clash<'a> {
    /// Two records without a version differ in an item. Either side may lack the item.
    Differs { item: &'a str, counted: Vec<Worth<'a>>, other: Vec<Worth<'a>> },
    /// The id has too many lines, so this item is left out.
    TooLarge { item: &'a str, other: Vec<Worth<'a>> },
}

/// Merges `other` into `state`.
pub fn merge<'a>(state: &mut IdState<'a>, other: IdState<'a>) -> Option<Clash<'a>> {
    let were_well_formed = cfg!(debug_assertions) && state.is_well_formed() && other.is_well_formed();
    let generation = state.generation.max(other.generation);
    let last_day = state.last_day.max(other.last_day);

    let clash = match other.precedence.cmp(&state.precedence) {
        Ordering::Less => None,
        Ordering::Greater => {
            *state = other;
            None
        }
        Ordering::Equal => settle_tie(state, other),
    };

    state.generation = generation;
    state.last_day = last_day;
    debug_assert!(!were_well_formed || state.is_well_formed(), "a merge keeps a state well formed");
    clash
}

fn settle_tie<'a>(state: &mut IdState<'a>, other: IdState<'a>) -> Option<Clash<'a>> {
    let floor = state.floor.max(other.floor);
    state.tie_rule = state.tie_rule.max(other.tie_rule);
    state.is_in_conflict |= other.is_in_conflict;

    let clash = match state.tie_rule {
        TieRule::ByItem => unite(state, other),
        TieRule::WholeRecord | TieRule::OneLine => choose_record(state, other),
    };

    state.is_in_conflict |= clash.is_some();
    debug_assert_eq!(state.floor, floor, "a tie ends with the later floor");
    clash
}

/// How a record's lines rank in a tie. The least claim wins, and the fields are compared in order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Claim<'l, 'a> {
    /// The later place in the log wins, where places are kept.
    place: Reverse<Option<Place>>,
    counts_nothing: bool,
    /// The earliest day and time wins.
    earliest: Option<(u16, Option<i64>)>,
    /// The most lines win, as for an order whose file has grown.
    line_count: Reverse<usize>,
    /// A fixed order of the contents decides the remaining ties.
    lines: &'l [Line<'a>],
}

impl<'l, 'a> Claim<'l, 'a> {
    fn new(place: Option<Place>, lines: &'l [Line<'a>]) -> Self {
        let earliest = lines.iter().filter_map(|line| line.worth).map(|worth| (worth.day, worth.time)).min();
        Self {
            place: Reverse(place),
            counts_nothing: earliest.is_none(),
            earliest,
            line_count: Reverse(lines.len()),
            lines,
        }
    }

    /// `lines` are one item's lines, which come from one record.
    fn of_item(lines: &'l [Line<'a>], has_version: bool) -> Self {
        Self::new(has_version.then_some(lines[0].place), lines)
    }
}

/// Keeps the lines of the state whose claim wins.
fn choose_record<'a>(state: &mut IdState<'a>, mut other: IdState<'a>) -> Option<Clash<'a>> {
    if Claim::new(other.floor, &other.lines) < Claim::new(state.floor, &state.lines) {
        state.floor = other.floor;
        std::mem::swap(&mut state.lines, &mut other.lines);
    }

    if state.tie_rule == TieRule::OneLine {
        return None;
    }
    difference(state.precedence, &state.lines, &other.lines)
}

/// Keeps the items of both states. For an item that both have, it keeps the lines whose claim wins.
fn unite<'a>(state: &mut IdState<'a>, other: IdState<'a>) -> Option<Clash<'a>> {
    if let Some(floor) = other.floor
        && other.floor > state.floor
    {
        state.floor = Some(floor);
        state.lines.retain(|line| line.place >= floor);
    }

    let mut first_clash = None;
    for offered in other.lines.chunk_by(|left, right| left.item == right.item) {
        let offered_place = Some(offered[0].place);
        if offered_place < state.floor {
            continue;
        }

        let range = range_of(&state.lines, offered[0].item);
        let known = &state.lines[range.clone()];
        if !known.is_empty() {
            // Without a version the earliest record wins, although its lines may have places for their score's sake.
            let has_version = state.precedence != Precedence::default();
            if Claim::of_item(known, has_version) <= Claim::of_item(offered, has_version) {
                first_clash = first_clash.or_else(|| difference(state.precedence, known, offered));
                continue;
            }
            first_clash = first_clash.or_else(|| difference(state.precedence, offered, known));
        }

        state.lines.drain(range.clone());
        state.lines.insert_from_slice(range.start, offered);
    }

    keep_within_limits(state).or(first_clash)
}

/// Leaves out the bytewise greatest items of an id that has more lines than one record may have. Writing an id then
/// holds Redis for a few milliseconds at most.
fn keep_within_limits<'a>(state: &mut IdState<'a>) -> Option<Clash<'a>> {
    let first_surplus = first_surplus_line(&state.lines)?;
    let item = state.lines[first_surplus].item;
    let other = worths_of(&state.lines, item);

    let kept_lines = range_of(&state.lines, item).start;
    debug_assert!(kept_lines <= first_surplus || !state.lines.is_sorted(), "no surplus line is kept");
    state.lines.truncate(kept_lines);
    Some(Clash::TooLarge { item, other })
}

/// The index of the first line that lies beyond the limit on lines or on bytes.
fn first_surplus_line(lines: &[Line<'_>]) -> Option<usize> {
    let mut bytes = 0;
    for (index, line) in lines.iter().enumerate() {
        let worth = line.worth.unwrap_or_default();
        bytes += line_bytes(line.item, worth.segments, worth.value.is_some());
        if index >= MAX_LINES || bytes > MAX_LINE_BYTES {
            return Some(index);
        }
    }
    None
}

/// Where an item's lines lie among sorted lines.
fn range_of(lines: &[Line<'_>], item: &str) -> Range<usize> {
    let start = lines.partition_point(|line| line.item < item);
    let end = lines.partition_point(|line| line.item <= item);
    start..end
}

fn worths_of<'a>(lines: &[Line<'a>], item: &str) -> Vec<Worth<'a>> {
    lines[range_of(lines, item)].iter().filter_map(|line| line.worth).collect()
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct TimelessLine<'a> {
    item: &'a str,
    weight: i64,
    segments: &'a str,
    value: Option<IdHash>,
}

/// The lines that count, sorted and without their times.
fn without_times<'a>(lines: &[Line<'a>]) -> Vec<TimelessLine<'a>> {
    let mut timeless = Vec::new();
    for line in lines {
        if let Some(worth) = line.worth {
            timeless.push(TimelessLine {
                item: line.item,
                weight: worth.weight,
                segments: worth.segments,
                value: worth.value,
            });
        }
    }
    timeless.sort_unstable();
    timeless
}

/// Records without a version must agree in all but their times. The clash names the first item in which they differ.
fn difference<'a>(precedence: Precedence, counted: &[Line<'a>], other: &[Line<'a>]) -> Option<Clash<'a>> {
    if precedence != Precedence::default() || counted == other {
        return None;
    }

    // What an erased item's lines held is no longer known. Such lines sort first.
    if [counted, other].iter().any(|lines| lines.first().is_some_and(|line| line.item == ERASED_ITEM)) {
        return None;
    }

    let counted_lines = without_times(counted);
    let other_lines = without_times(other);
    let shared = counted_lines.iter().zip(&other_lines).take_while(|(left, right)| left == right).count();

    let first_unshared = [counted_lines.get(shared), other_lines.get(shared)];
    let item = first_unshared.into_iter().flatten().min()?.item;
    Some(Clash::Differs { item, counted: worths_of(counted, item), other: worths_of(other, item) })
}
