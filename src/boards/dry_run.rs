//! A ledger and one board in memory, which a dry run commits to.

use std::cmp::Reverse;

use foldhash::HashMap;
use serde::Serialize;

use super::batch::Batch;
use super::bucket::{self, Effects};
use super::conflicts::ConflictLog;
use super::entry::IdHash;
use super::journal::{NetChanges, SumKey};
use super::label;
use super::pass::MergePass;
use crate::decode::Amount;
use crate::pipeline::periods::Layout;
use crate::pipeline::{Conflicts, DryRunReport};
use crate::stores::StoreResult;

/// The number of a dry run's only writer.
const WRITER: u32 = 0;
const MAX_LEADERS: usize = 10;

#[derive(Serialize)]
pub struct Leader {
    pub rank: u64,
    pub item: String,
    pub label: Option<String>,
    pub score: Amount,
}

pub fn report(leaders: &[Leader]) -> Option<DryRunReport> {
    let mut rows = Vec::new();
    for Leader { rank, item, label, score } in leaders {
        rows.push(vec![rank.to_string(), item.clone(), score.to_string(), label.clone().unwrap_or_default()]);
    }
    let json = serde_json::value::to_raw_value(leaders).ok()?;
    Some(DryRunReport { json, header: &["RANK", "ITEM", "SCORE", "LABEL"], rows })
}

pub struct DryRun {
    layout: Layout,
    /// Each id has a bucket of its own.
    ledger: HashMap<IdHash, Vec<u8>>,
    totals: NetChanges,
    conflicts: ConflictLog,
}

impl DryRun {
    pub fn new(layout: &Layout) -> Self {
        Self {
            layout: layout.clone(),
            ledger: HashMap::default(),
            totals: NetChanges::new(layout),
            conflicts: ConflictLog::default(),
        }
    }

    pub fn commit(&mut self, batch: &mut Batch) -> StoreResult<()> {
        // In a ledger of one bucket, the part `0..1` has all entries.
        let mut incoming = MergePass::of(WRITER, batch.entries()).sorted(1, 0..1)?;
        incoming.sort_by_key(|offer| offer.entry.id());

        let mut effects = Effects::new(&self.layout);
        for offers in incoming.chunk_by(|left, right| left.entry.id() == right.entry.id()) {
            let stored = self.ledger.entry(*offers[0].entry.id()).or_default();
            *stored = bucket::merge_into(stored, offers, &mut effects)?;
            stored.shrink_to_fit();
        }

        self.totals.add_packet(&effects.journal.bytes())?;
        self.totals.add_packet(&batch.sums_and_labels.packet(&self.layout))?;
        self.conflicts.extend(effects.conflicts.log);
        batch.clear();
        Ok(())
    }

    pub fn conflicts(&self) -> Conflicts {
        self.conflicts.of_writer(WRITER)
    }

    /// The top of a board that sums all days.
    pub fn leaders(&self, label_source: Option<u32>) -> Vec<Leader> {
        let ranked = self.ranked_scores();
        let mut leaders = Vec::new();
        for score in ranked.iter().take(MAX_LEADERS) {
            let item = String::from_utf8_lossy(score.item).into_owned();
            let greater_scores = ranked.partition_point(|other| other.units > score.units);
            leaders.push(Leader {
                rank: greater_scores as u64 + 1,
                label: self.totals.labels.get(&item).and_then(|stored| label::text_under(stored, label_source)),
                item,
                score: Amount { units: score.units, decimals: self.layout.decimals() },
            });
        }
        leaders
    }

    /// Each item's score over all days, the greatest first. A score of 0 is left out.
    fn ranked_scores(&self) -> Vec<ItemScore<'_>> {
        let mut by_item = HashMap::<&[u8], i128>::default();
        for (key, sum) in &self.totals.sums {
            if let Some(key) = SumKey::parse(key) {
                *by_item.entry(key.item).or_default() += sum;
            }
        }
        by_item.retain(|_, units| *units != 0);

        let mut ranked: Vec<ItemScore<'_>> =
            by_item.into_iter().map(|(item, units)| ItemScore { item, units }).collect();
        ranked.sort_unstable_by_key(|score| Reverse((score.units, score.item)));
        ranked
    }
}

struct ItemScore<'a> {
    item: &'a [u8],
    units: i128,
}
