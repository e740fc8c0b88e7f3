//! What the boards gain and lose when an id's state changes.

use std::cmp::Ordering;

use super::state::{CountedLine, ERASED_ITEM, IdState};
use crate::pipeline::Place;

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Gain,
    Loss,
}

#[derive(Clone, Copy)]
pub struct LineChange<'a> {
    pub line: CountedLine<'a>,
    pub generation: u16,
    pub direction: Direction,
}

/// Reports each element that only one of two sorted sequences has.
#[inline]
pub fn differences<T: Ord>(
    mut before: impl Iterator<Item = T>,
    mut after: impl Iterator<Item = T>,
    mut report: impl FnMut(&T, Direction),
) {
    let mut next_old = before.next();
    let mut next_new = after.next();
    while let (Some(old), Some(new)) = (&next_old, &next_new) {
        let order = old.cmp(new);
        match order {
            Ordering::Less => report(old, Direction::Loss),
            Ordering::Greater => report(new, Direction::Gain),
            Ordering::Equal => {}
        }
        if order.is_le() {
            next_old = before.next();
        }
        if order.is_ge() {
            next_new = after.next();
        }
    }

    while let Some(old) = &next_old {
        report(old, Direction::Loss);
        next_old = before.next();
    }
    while let Some(new) = &next_new {
        report(new, Direction::Gain);
        next_new = after.next();
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct LineOfGeneration<'a> {
    line: CountedLine<'a>,
    generation: u16,
}

/// Reports the lines that left and the lines that came between two states of an id. In a new generation every
/// line leaves and comes again, and so enters the periods that have begun since. So does a line whose record has a new
/// place, if `places_matter`.
#[inline]
pub fn changed_lines<'a>(
    before: &IdState<'a>,
    after: &IdState<'a>,
    places_matter: bool,
    mut report: impl FnMut(LineChange<'a>),
) {
    let compared = |mut line: CountedLine<'a>, generation: u16| {
        if !places_matter {
            line.place = Place::Unknown;
        }
        LineOfGeneration { line, generation }
    };

    let old_lines = before.counted().map(|line| compared(line, before.generation));
    let new_lines = after.counted().map(|line| compared(line, after.generation));
    differences(old_lines, new_lines, |changed, direction| {
        if changed.line.item != ERASED_ITEM {
            report(LineChange { line: changed.line, generation: changed.generation, direction });
        }
    });
}
