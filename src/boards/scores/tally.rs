//! What some lines of one item amount to. A change is a tally too, whose numbers are negative for lines that left.

use smallvec::SmallVec;

use crate::boards::entry::{put, put_bytes, take};

pub type MarkKey = SmallVec<[u8; 24]>;

/// What a score remembers of a line beyond its count and its weight. For a score that picks a line, the best line has
/// the least key.
#[derive(Clone, Debug, PartialEq)]
pub struct Mark {
    pub key: MarkKey,
    /// How many lines have this key.
    pub count: i64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tally {
    pub count: i64,
    pub sum: i128,
    /// Once the tally is netted, the marks are sorted, no two have the same key, and none has a count of 0.
    pub marks: SmallVec<[Mark; 1]>,
}

impl Tally {
    /// The tally of one line with this weight.
    pub fn weighing(weight: i64) -> Self {
        Self { count: 1, sum: weight.into(), marks: SmallVec::new() }
    }

    /// The tally of one line with this mark.
    pub fn marked(key: MarkKey) -> Self {
        Self { count: 1, sum: 0, marks: [Mark { key, count: 1 }].into() }
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0 && self.sum == 0 && self.marks.is_empty()
    }

    /// The least key of a netted tally.
    pub fn best(&self) -> Option<&[u8]> {
        self.marks.first().map(|mark| mark.key.as_slice())
    }

    pub fn negate(&mut self) {
        self.count = -self.count;
        self.sum = -self.sum;
        for mark in &mut self.marks {
            mark.count = -mark.count;
        }
    }

    /// Adds all of `other`. The result is not netted.
    pub fn add(&mut self, other: &Self) {
        self.add_numbers(other);
        for mark in &other.marks {
            // Netting before the marks need more memory keeps repeated keys from piling up.
            if self.marks.len() == self.marks.capacity() {
                self.net();
                self.marks.reserve(self.marks.len());
            }
            self.marks.push(mark.clone());
        }
    }

    /// Adds `other`, and keeps only the least mark. Both tallies are netted, and have lost no line.
    #[inline]
    pub fn add_best(&mut self, other: &Self) {
        self.add_numbers(other);
        if let Some(offered) = other.marks.first()
            && self.best().is_none_or(|best| offered.key.as_slice() < best)
        {
            self.marks = [offered.clone()].into();
        }
    }

    #[inline]
    pub fn add_numbers(&mut self, other: &Self) {
        self.count = self.count.saturating_add(other.count);
        self.sum = self.sum.saturating_add(other.sum);
    }

    pub fn net(&mut self) {
        if self.marks.len() > 1 {
            self.marks.sort_by(|left, right| left.key.as_slice().cmp(right.key.as_slice()));
            self.marks.dedup_by(|mark, kept| {
                let is_same = mark.key == kept.key;
                if is_same {
                    kept.count = kept.count.saturating_add(mark.count);
                }
                is_same
            });
        }
        self.marks.retain(|mark| mark.count != 0);
    }

    /// Appends the count, the sum and the marks, in postcard's encoding.
    pub fn write(&self, out: &mut Vec<u8>) {
        put(out, &(self.count, self.sum, self.marks.len()));
        for mark in &self.marks {
            put_bytes(out, &mark.key);
            put(out, &mark.count);
        }
    }

    /// Takes a tally off the front of `bytes`.
    pub fn take(bytes: &mut &[u8]) -> Option<Self> {
        let mut tally = Self { count: take(bytes)?, sum: take(bytes)?, marks: SmallVec::new() };
        let mark_count: usize = take(bytes)?;
        for _ in 0..mark_count {
            tally.marks.push(Mark { key: MarkKey::from_slice(take(bytes)?), count: take(bytes)? });
        }
        Some(tally)
    }
}
