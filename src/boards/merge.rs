//! The one rule for what an id counts for. It is pure, and neither the order of an id's states nor their repetition
//! changes its result.

use std::cmp::{Ordering, Reverse};
use std::ops::Range;

use super::state::{IdState, Line, Precedence, TieRule, Worth, line_bytes};
use crate::decode::{MAX_LINE_BYTES, MAX_LINES};

/// Records of one id that cannot all be right.
pub enum Clash<'a> {
    /// Two records without a version differ in an item. Either side may lack the item.
    Differs { item: &'a str, counted: Vec<Worth<'a>>, other: Vec<Worth<'a>> },
    /// The id has too many lines, so this item is left out.
    TooLarge { item: &'a str, other: Vec<Worth<'a>> },
}

/// Merges `other` into `state`.
pub fn merge<'a>(state: &mut IdState<'a>, other: IdState<'a>) -> Option<Clash<'a>> {
    debug_assert!(state.lines.is_sorted() && other.lines.is_sorted());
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
    debug_assert!(!state.precedence.is_retraction || state.lines.is_empty());
    clash
}

fn settle_tie<'a>(state: &mut IdState<'a>, other: IdState<'a>) -> Option<Clash<'a>> {
    state.tie_rule = state.tie_rule.max(other.tie_rule);
    state.in_conflict |= other.in_conflict;
    let clash = match state.tie_rule {
        TieRule::ByItem => unite(state, other),
        TieRule::WholeRecord | TieRule::OneLine => choose_record(state, other),
    };
    state.in_conflict |= clash.is_some();
    clash
}

fn choose_record<'a>(state: &mut IdState<'a>, mut other: IdState<'a>) -> Option<Clash<'a>> {
    if (Reverse(other.floor), claim(&other.lines)) < (Reverse(state.floor), claim(&state.lines)) {
        state.floor = other.floor;
        std::mem::swap(&mut state.lines, &mut other.lines);
    }
    if state.tie_rule == TieRule::OneLine {
        return None;
    }
    difference(state.precedence, &state.lines, &other.lines)
}

fn unite<'a>(state: &mut IdState<'a>, other: IdState<'a>) -> Option<Clash<'a>> {
    if let Some(floor) = other.floor.filter(|_| other.floor > state.floor) {
        state.floor = Some(floor);
        state.lines.retain(|line| line.place >= floor);
    }

    let mut clash = None;
    for offered in other.lines.chunk_by(|left, right| left.item == right.item) {
        if Some(offered[0].place) < state.floor {
            continue;
        }
        let range = range_of(&state.lines, offered[0].item);
        let known = &state.lines[range.clone()];
        if !known.is_empty() {
            if (Reverse(known[0].place), claim(known)) <= (Reverse(offered[0].place), claim(offered)) {
                clash = clash.or_else(|| difference(state.precedence, known, offered));
                continue;
            }
            clash = clash.or_else(|| difference(state.precedence, offered, known));
        }
        state.lines.drain(range.clone());
        state.lines.insert_from_slice(range.start, offered);
    }
    keep_within_limits(state).or(clash)
}

/// Leaves out the bytewise greatest items of an id that has more lines than one record may, so that writing an id
/// holds Redis for a few milliseconds at most.
fn keep_within_limits<'a>(state: &mut IdState<'a>) -> Option<Clash<'a>> {
    let mut bytes = 0;
    let first_surplus = state.lines.iter().enumerate().position(|(index, line)| {
        bytes += line_bytes(line.item, line.worth.map_or("", |worth| worth.segments));
        index >= MAX_LINES || bytes > MAX_LINE_BYTES
    })?;
    let item = state.lines[first_surplus].item;
    let other = worths(&state.lines, item);
    state.lines.truncate(range_of(&state.lines, item).start);
    Some(Clash::TooLarge { item, other })
}

/// Of two records' lines the least claim wins: the earliest time; then the most lines, as of an order whose file has
/// grown; then a fixed order of the contents.
fn claim<'l, 'a>(lines: &'l [Line<'a>]) -> impl Ord + use<'l, 'a> {
    let earliest = lines.iter().filter_map(|line| line.worth).map(|worth| (worth.day, worth.time)).min();
    (earliest.is_none(), earliest, Reverse(lines.len()), lines)
}

fn range_of(lines: &[Line<'_>], item: &str) -> Range<usize> {
    lines.partition_point(|line| line.item < item)..lines.partition_point(|line| line.item <= item)
}

fn worths<'a>(lines: &[Line<'a>], item: &str) -> Vec<Worth<'a>> {
    lines[range_of(lines, item)].iter().filter_map(|line| line.worth).collect()
}

/// Records without a version must agree in all but their times.
fn difference<'a>(precedence: Precedence, counted: &[Line<'a>], other: &[Line<'a>]) -> Option<Clash<'a>> {
    if precedence != Precedence::default() || counted == other {
        return None;
    }
    let timeless = |lines: &[Line<'a>]| {
        let mut values = Vec::new();
        for line in lines {
            values.extend(line.worth.map(|worth| (line.item, worth.weight, worth.segments)));
        }
        values.sort_unstable();
        values
    };
    let counted_values = timeless(counted);
    let other_values = timeless(other);

    let shared = counted_values.iter().zip(&other_values).take_while(|(left, right)| left == right).count();
    let (item, ..) = *counted_values.get(shared).into_iter().chain(other_values.get(shared)).min()?;
    Some(Clash::Differs { item, counted: worths(counted, item), other: worths(other, item) })
}

/// A line that the boards must gain, or lose if its weight has been negated.
#[derive(Clone, Copy)]
pub struct LineChange<'a> {
    pub item: &'a str,
    pub worth: Worth<'a>,
    pub generation: u16,
}

/// Reports the lines that left and the lines that came between two states of an id. In a new generation every
/// line leaves and comes again, and so enters the periods that have begun since.
pub fn changed_lines<'a>(before: &IdState<'a>, after: &IdState<'a>, mut report: impl FnMut(LineChange<'a>)) {
    let is_same_generation = before.generation == after.generation;
    let mut came = after.counted().peekable();
    let gain = |(item, worth): (&'a str, Worth<'a>)| LineChange { item, worth, generation: after.generation };

    for old in before.counted() {
        while let Some(new) = came.next_if(|new| *new < old) {
            report(gain(new));
        }
        if is_same_generation && came.next_if_eq(&old).is_some() {
            continue;
        }
        let (item, worth) = old;
        report(LineChange { item, worth: Worth { weight: -worth.weight, ..worth }, generation: before.generation });
    }
    came.map(gain).for_each(report);
}
