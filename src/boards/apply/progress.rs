//! Chains a pass's steps through the key `applied`, and puts the labels after the changes.

use super::steps::{Cursor, MAX_COST, Netting, Step, Steps};
use crate::calendar::Period;
use crate::util::unique_token;

/// In the unit of [`MAX_COST`].
const LABEL_COST: usize = 3;

pub struct ItemLabel {
    pub item: String,
    /// As it is stored.
    pub label: Vec<u8>,
}

/// The value of the key `applied`: a token, the number of packets, and the two parts of the cursor if there is one.
pub struct Applied {
    pub packets: usize,
    pub cursor: Option<Cursor>,
}

impl Applied {
    pub fn parse(text: &str) -> Option<Self> {
        let words: Vec<&str> = text.split(' ').collect();
        let [_token, packets, cursor_words @ ..] = words.as_slice() else { return None };
        let cursor = match cursor_words {
            [period, changes] => Some(Cursor { period: Period::parse(period)?, changes: changes.parse().ok()? }),
            _ => None,
        };
        Some(Self { packets: packets.parse().ok()?, cursor })
    }

    /// The token makes each value differ from all earlier values.
    fn text(&self) -> String {
        let cursor = self.cursor.map(|cursor| format!(" {} {}", cursor.period, cursor.changes));
        format!("{} {}{}", unique_token(), self.packets, cursor.unwrap_or_default())
    }
}

/// A step, and where it stands in its pass.
pub struct PassStep<'a, A> {
    pub step: Step<'a, A>,
    pub labels: &'a [ItemLabel],
    /// What the key `applied` holds before the step, and after it. The last step leaves the key empty.
    pub applied_before: String,
    pub applied_after: String,
    pub earlier_steps: usize,
    /// Whether the step goes on with the previous step's last item.
    pub reads_previous_writes: bool,
}

/// Gives a pass's steps in order.
pub struct PassSteps<'a, N: Netting> {
    steps: Steps<'a, N>,
    /// The labels that are yet to be written. They follow the changes. They need no cursor, because a settler that
    /// takes the pass over finds that the written labels are no longer newer than the stored labels.
    labels: &'a [ItemLabel],
    packets: usize,
    /// What the key `applied` holds after the steps so far; `None` after the last step.
    applied: Option<String>,
    steps_given: usize,
    is_within_item: bool,
}

impl<'a, N: Netting> PassSteps<'a, N> {
    /// `applied` is what the key `applied` holds now.
    pub fn new(steps: Steps<'a, N>, labels: &'a [ItemLabel], packets: usize, applied: &str) -> Self {
        Self { steps, labels, packets, applied: Some(applied.into()), steps_given: 0, is_within_item: false }
    }
}

impl<'a, N: Netting> Iterator for PassSteps<'a, N> {
    type Item = PassStep<'a, N::Amount>;

    fn next(&mut self) -> Option<Self::Item> {
        let applied_before = self.applied.take()?;
        let step = self.steps.next_step();
        let earlier_steps = self.steps_given;
        let reads_previous_writes = self.is_within_item;
        self.is_within_item = step.ends_within_item;
        self.steps_given += 1;

        let label_room = if self.steps.is_done() { MAX_COST.saturating_sub(step.cost) / LABEL_COST } else { 0 };
        let (labels, later_labels) = self.labels.split_at(label_room.min(self.labels.len()));
        self.labels = later_labels;

        let is_last_step = self.steps.is_done() && self.labels.is_empty();
        if !is_last_step {
            self.applied = Some(Applied { packets: self.packets, cursor: self.steps.cursor }.text());
        }
        let applied_after = self.applied.clone().unwrap_or_default();
        Some(PassStep { step, labels, applied_before, applied_after, earlier_steps, reads_previous_writes })
    }
}
