//! Puts conflicts in words. The ledger keeps a log of the latest conflicts.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::merge::Clash;
use super::state::{Worth, day_of_number};
use crate::decode::Amount;
use crate::pipeline::{Conflict, Conflicts};
use crate::sources::kafka::ErasedItems;

const MAX_WRITERS: usize = 64;
const MAX_VALUE_CHARS: usize = 200;

#[derive(Default, Serialize, Deserialize)]
pub struct ConflictLog {
    /// Each conflict with its writer's number. The newest comes last.
    latest: Vec<(u32, Conflict)>,
    /// How many conflicts each of the latest writers has brought. The newest writer comes last.
    counts: IndexMap<u32, u64>,
}

impl ConflictLog {
    /// A log that cannot be read is empty.
    pub fn parse(bytes: &[u8]) -> Self {
        serde_json::from_slice(bytes).unwrap_or_default()
    }

    pub fn bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).unwrap_or_default()
    }

    pub fn is_empty(&self) -> bool {
        self.counts.is_empty()
    }

    pub fn extend(&mut self, newer: Self) {
        self.latest.extend(newer.latest);
        let surplus_conflicts = self.latest.len().saturating_sub(Conflicts::MAX_LATEST);
        self.latest.drain(..surplus_conflicts);

        for (writer, count) in newer.counts {
            let earlier = self.counts.shift_remove(&writer).unwrap_or(0);
            self.counts.insert(writer, earlier + count);
        }
        let surplus_writers = self.counts.len().saturating_sub(MAX_WRITERS);
        self.counts.drain(..surplus_writers);
    }

    /// Returns whether any conflict named an erased item.
    pub fn remove_erased(&mut self, erased: &ErasedItems) -> bool {
        self.latest.extract_if(.., |(_, conflict)| erased.contains(&conflict.item)).count() > 0
    }

    /// The conflicts that one writer's records have brought.
    pub fn of_writer(&self, writer: u32) -> Conflicts {
        let newest_first = self.latest.iter().rev().filter(|(number, _)| *number == writer);
        Conflicts {
            count: self.counts.get(&writer).copied().unwrap_or(0),
            latest: newest_first.map(|(_, conflict)| conflict.clone()).collect(),
        }
    }

    /// The newest conflict comes first.
    pub fn latest(self) -> Vec<Conflict> {
        self.latest.into_iter().rev().map(|(_, conflict)| conflict).collect()
    }
}

/// Counts every conflict of one write, and puts the first few in words.
pub struct FoundConflicts {
    decimals: u8,
    pub log: ConflictLog,
}

impl FoundConflicts {
    pub fn new(decimals: u8) -> Self {
        Self { decimals, log: ConflictLog::default() }
    }

    #[cold]
    pub fn add(&mut self, writer: u32, clash: &Clash<'_>) {
        *self.log.counts.entry(writer).or_default() += 1;
        if self.log.latest.len() < Conflicts::MAX_LATEST {
            self.log.latest.push((writer, self.describe(clash)));
        }
    }

    fn describe(&self, clash: &Clash<'_>) -> Conflict {
        let (item, counted, other) = match clash {
            Clash::Differs { item, counted, other } => (*item, counted.as_slice(), other),
            Clash::TooLarge { item, other } => (*item, [].as_slice(), other),
        };
        let first_worth = counted.first().or(other.first());
        let date = day_of_number(first_worth.map_or(0, |worth| worth.day));

        let counted = self.in_words(counted);
        let other = self.in_words(other);
        let message = match clash {
            Clash::Differs { .. } => format!(
                "conflict: two records with one id give {item} on {date} as {counted} and as {other}, and only the \
                first of these counts. If one record replaces the other, declare a `version`; if both count, declare \
                an `id` that tells the records apart"
            ),
            Clash::TooLarge { .. } => format!(
                "conflict: one id has over 5,000 lines or 4 MiB, so {other} of {item} on {date} is left out. Declare \
                an `id` that tells the records apart"
            ),
        };
        Conflict { item: item.into(), date, counted, other, message }
    }

    /// As in `2 in country:FR + 1`.
    fn in_words(&self, worths: &[Worth<'_>]) -> String {
        if worths.is_empty() {
            return "nothing".into();
        }

        let mut lines = Vec::new();
        for worth in worths.iter().take(MAX_VALUE_CHARS) {
            let counted = match worth.value {
                Some([first, second, third, ..]) => {
                    format!("the value with the hash {first:02x}{second:02x}{third:02x}")
                }
                None => Amount { units: worth.weight.into(), decimals: self.decimals }.to_string(),
            };
            let segments: Vec<&str> = worth.segments.split_terminator('\0').collect();
            let segments = segments.join(", ");
            lines.push(if segments.is_empty() { counted } else { format!("{counted} in {segments}") });
        }

        let text = lines.join(" + ");
        match text.char_indices().nth(MAX_VALUE_CHARS) {
            Some((end, _)) => format!("{}…", &text[..end]),
            None => text,
        }
    }
}
