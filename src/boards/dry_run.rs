//! The ledgers and one board in memory, which a dry run commits to.

use std::cmp::Ordering;

use foldhash::HashMap;
use serde::Serialize;

use super::batch::Batch;
use super::bucket::{self, Effects};
use super::conflicts::ConflictLog;
use super::journal::{ChangeKey, NetChanges};
use super::keys::Ledger;
use super::label;
use super::pass::MergePass;
use super::scores::{Listing, Scorer, Tally};
use super::state::IdHash;
use crate::calendar::{FIRST_DAY, Period, Unit};
use crate::decode::Amount;
use crate::pipeline::periods::{Layout, Scoring};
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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<i64>,
}

pub fn report(leaders: &[Leader], scoring: Scoring) -> Option<DryRunReport> {
    let mut rows = Vec::new();
    for Leader { rank, item, label, score, count } in leaders {
        let mut row = vec![rank.to_string(), item.clone(), score.to_string()];
        row.extend(count.map(|count| count.to_string()));
        row.push(label.clone().unwrap_or_default());
        rows.push(row);
    }

    let header: &[&str] = if scoring.shows_count() {
        &["RANK", "ITEM", "SCORE", "COUNT", "LABEL"]
    } else {
        &["RANK", "ITEM", "SCORE", "LABEL"]
    };
    let json = serde_json::value::to_raw_value(leaders).ok()?;
    Some(DryRunReport { json, header, rows })
}

/// Each entry has a bucket of its own.
type Buckets = HashMap<IdHash, Vec<u8>>;

pub struct DryRun {
    layout: Layout,
    ids: Buckets,
    values: Buckets,
    totals: NetChanges,
    conflicts: ConflictLog,
}

impl DryRun {
    pub fn new(layout: &Layout) -> Self {
        Self {
            layout: layout.clone(),
            ids: Buckets::default(),
            values: Buckets::default(),
            totals: NetChanges::new(layout),
            conflicts: ConflictLog::default(),
        }
    }

    pub fn commit(&mut self, batch: &mut Batch) -> StoreResult<()> {
        let mut effects = Effects::new(&self.layout);
        self.merge(Ledger::of_writers(self.layout.scoring()), batch.entries(), &mut effects)?;
        let sightings = std::mem::take(&mut effects.outbox.sightings);
        self.merge(Ledger::Values, &sightings, &mut effects)?;

        self.totals.add_packet(&effects.outbox.journal.bytes())?;
        self.totals.add_packet(&batch.net_changes.packet(&self.layout))?;
        self.conflicts.extend(effects.conflicts.log);
        batch.clear();
        Ok(())
    }

    fn merge(&mut self, ledger: Ledger, entries: &[u8], effects: &mut Effects) -> StoreResult<()> {
        let buckets = match ledger {
            Ledger::Ids => &mut self.ids,
            Ledger::Values => &mut self.values,
        };

        // In a ledger of one bucket, the part `0..1` has all entries.
        let mut incoming = MergePass::of(WRITER, entries).sorted(1, 0..1)?;
        incoming.sort_by_key(|offer| offer.entry.id());
        for offers in incoming.chunk_by(|left, right| left.entry.id() == right.entry.id()) {
            let stored = buckets.entry(*offers[0].entry.id()).or_default();
            *stored = bucket::merge_into(ledger, stored, offers, effects)?;
            stored.shrink_to_fit();
        }
        Ok(())
    }

    pub fn conflicts(&self) -> Conflicts {
        self.conflicts.of_writer(WRITER)
    }

    /// The top of the overall board of all time.
    pub fn leaders(&self, label_source: Option<u32>) -> Vec<Leader> {
        let scoring = self.layout.scoring();
        let mut ranked = self.listed_items();
        ranked.sort_unstable_by(|left, right| left.compare(right, scoring));

        let mut leaders = Vec::new();
        for (index, listed) in ranked.iter().take(MAX_LEADERS).enumerate() {
            let item = String::from_utf8_lossy(listed.item).into_owned();
            let first_of_tie = ranked.iter().position(|other| other.listing.units == listed.listing.units);
            let items_ahead = if scoring.breaks_ties { index } else { first_of_tie.unwrap_or(index) };
            leaders.push(Leader {
                rank: items_ahead as u64 + 1,
                label: self.totals.labels.get(&item).and_then(|stored| label::text_under(stored, label_source)),
                item,
                score: Amount { units: listed.listing.units, decimals: self.layout.decimals() },
                count: scoring.shows_count().then_some(listed.count),
            });
        }
        leaders
    }

    fn listed_items(&self) -> Vec<ListedItem<'_>> {
        let scorer = Scorer::new(&self.layout);
        let mut by_item = HashMap::<&[u8], Tally>::default();
        for (key, sum) in &self.totals.sums {
            let Some(key) = ChangeKey::parse(key) else { continue };
            by_item.entry(key.item).or_default().add(&Tally { count: 1, sum: *sum, ..Tally::default() });
        }
        for (key, tally) in &self.totals.tallies {
            let Some(key) = ChangeKey::parse(key) else { continue };
            if key.boards().any(<[u8]>::is_empty) {
                scorer.add(by_item.entry(key.item).or_default(), tally);
            }
        }

        let all_time = Period { unit: Unit::All, first_day: FIRST_DAY, hour: 0 };
        let mut listed = Vec::new();
        for (item, mut tally) in by_item {
            scorer.confine(&mut tally, all_time);
            if let Some(listing) = scorer.listing(&tally) {
                listed.push(ListedItem { item, listing, count: tally.count });
            }
        }
        listed
    }
}

struct ListedItem<'a> {
    item: &'a [u8],
    listing: Listing,
    count: i64,
}

impl ListedItem<'_> {
    /// The item that a board lists first is the lesser.
    fn compare(&self, other: &Self, scoring: Scoring) -> Ordering {
        let in_board_order = |order: Ordering| if scoring.is_ascending { order } else { order.reverse() };
        in_board_order(self.listing.units.cmp(&other.listing.units))
            .then_with(|| self.listing.arrival.cmp(&other.listing.arrival))
            .then_with(|| in_board_order(self.item.cmp(other.item)))
    }
}
