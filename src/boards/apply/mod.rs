//! Nets the journal's first packets, and adds the changes and labels to the boards. Each script adds one step.
//!
//! The packets stay in the journal until the last step. Meanwhile the key `applied` says how many packets the pass
//! has, and how far the pass has got. The same packets always give the same order of changes, so any process can net
//! the packets again and go on from there.

mod steps;
mod sums;
mod tallies;
mod updater;

use foldhash::HashMap;

use self::steps::{Cursor, MAX_COST, NetChange, OpenPeriod, RelatedWindow, Steps};
use self::sums::Sums;
use self::tallies::Tallies;
use self::updater::{BoardInStep, Updater};
use super::journal::{KeyBytes, NetChanges};
use super::lease::{Backlog, Lease};
use super::queue::QueueReader;
use super::scores::Scorer;
use super::script::{Interruption, Settling};
use super::window::{Registry, Relation};
use super::{keys, label};
use crate::calendar::Period;
use crate::stores::StoreResult;
use crate::stores::redis::{Call, Script, expiry_arg};
use crate::util::unique_token;

/// A new pass takes no further packets once its net changes reach one of these limits.
const MAX_NET_CHANGES: usize = 200_000;
const MAX_NET_BYTES: usize = 8 << 20;
/// In the unit of [`MAX_COST`].
const LABEL_COST: usize = 3;
const LABELS_AT_ONCE: usize = 1000;

struct ItemLabel {
    item: String,
    /// As it is stored.
    label: Vec<u8>,
}

/// The value of the key `applied`: a token, the number of packets, and the two parts of the cursor if there is one.
struct Applied {
    packets: usize,
    cursor: Option<Cursor>,
}

impl Applied {
    fn parse(text: &str) -> Option<Self> {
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

struct Pass<'a> {
    lease: &'a Lease<'a>,
    backlog: &'a Backlog,
    reader: QueueReader<'a>,
    /// The labels that are yet to be written. They follow the changes. They need no cursor, because a settler that
    /// takes the pass over finds that the written labels are no longer newer than the stored labels.
    labels: &'a [ItemLabel],
    /// What the key `applied` holds after the steps so far; `None` once the last step has been made.
    applied: Option<String>,
}

/// The call of `apply.lua` for one step.
struct StepCall {
    call: Call,
    /// The next step reads what this step writes.
    ends_within_item: bool,
}

/// Puts the journal's first packets on the boards, and returns their number.
pub async fn apply_pass(lease: &Lease<'_>, backlog: &Backlog) -> Settling<usize> {
    let begun = Applied::parse(&backlog.applied);
    let count = begun.as_ref().map_or(backlog.journal_packets, |begun| begun.packets);
    let mut reader = QueueReader::new(&lease.store.keyspace, keys::JOURNAL);
    let mut net = NetChanges::new(lease.layout);
    // A pass that has begun must have the same packets again, however large they are.
    while reader.packets < count && (begun.is_some() || has_room(&net)) {
        let page = reader.next_page(count).await?.ok_or(Interruption::Overtaken)?;
        for packet in page {
            net.add_packet(&packet)?;
        }
    }

    let labels: Vec<ItemLabel> = net.labels.into_iter().map(|(item, label)| ItemLabel { item, label }).collect();
    let labels = newer_labels(lease, labels).await?;

    let cursor = begun.and_then(|begun| begun.cursor);
    let mut pass = Pass { lease, backlog, reader, labels: &labels, applied: Some(backlog.applied.clone()) };
    if lease.layout.scoring().is_plain_sum() {
        pass.run_steps(&Sums, net.sums, cursor).await?;
    } else {
        pass.run_steps(&Tallies { scorer: Scorer::new(lease.layout) }, net.tallies, cursor).await?;
    }
    Ok(pass.reader.packets)
}

fn has_room(net: &NetChanges) -> bool {
    net.len() < MAX_NET_CHANGES && net.bytes < MAX_NET_BYTES
}

async fn run(lease: &Lease<'_>, script: &Script, call: &Call) -> Settling<()> {
    let (reply, filled_periods): (String, Vec<String>) = lease.store.keyspace.run(script, call).await?;
    for period in filled_periods {
        let name = &lease.store.name;
        tracing::warn!("{name}: {period} has reached max_segments, so its further segments count only overall");
    }
    Interruption::check(&reply)
}

/// Keeps only the labels that replace their item's stored label.
async fn newer_labels(lease: &Lease<'_>, mut labels: Vec<ItemLabel>) -> StoreResult<Vec<ItemLabel>> {
    let keyspace = &lease.store.keyspace;
    let mut newer = Vec::new();
    while !labels.is_empty() {
        let offers = labels.split_off(labels.len().saturating_sub(LABELS_AT_ONCE));
        let mut command = redis::cmd("HMGET");
        command.arg(keyspace.key(keys::LABELS));
        for offer in &offers {
            command.arg(&offer.item);
        }

        let stored: Vec<Vec<u8>> = keyspace.redis.run(&command).await?;
        for (offer, known) in offers.into_iter().zip(stored) {
            if label::replaces(&offer.label, &known) {
                newer.push(offer);
            }
        }
    }
    Ok(newer)
}

impl Pass<'_> {
    async fn run_steps<U: Updater>(
        &mut self,
        updater: &U,
        amounts: HashMap<KeyBytes, U::Amount>,
        cursor: Option<Cursor>,
    ) -> Settling<()> {
        let lease = self.lease;
        let mut changes: Vec<NetChange<U::Amount>> =
            amounts.into_iter().map(|(key, amount)| NetChange { key, amount }).collect();
        changes.sort_unstable_by(|left, right| left.key.as_slice().cmp(right.key.as_slice()));

        let windows = Registry::parse(&self.backlog.windows, lease.layout, self.backlog.now).windows;
        let mut steps = Steps::new(lease, updater, &changes, &windows, self.backlog.now, cursor).await?;

        let mut next_call = self.next_call(updater, &mut steps).await?;
        while let Some(StepCall { call, ends_within_item }) = next_call {
            lease.renew().await?;
            let running = run(lease, updater.script(), &call);
            if ends_within_item {
                running.await?;
                next_call = self.next_call(updater, &mut steps).await?;
                continue;
            }

            // The next call is made while Redis runs this call.
            let (following_call, result) =
                futures_util::future::join(self.next_call(updater, &mut steps), running).await;
            result?;
            next_call = following_call?;
        }
        Ok(())
    }

    /// `None` after the last step.
    async fn next_call<U: Updater>(&mut self, updater: &U, steps: &mut Steps<'_, U>) -> StoreResult<Option<StepCall>> {
        let Some(applied_before) = self.applied.take() else { return Ok(None) };
        // The previous call must be under way while this call is made, and leaves only once the connection's task has
        // run. But a plan's reads must leave first, or they would wait behind that call.
        if !U::READS_BOARDS {
            tokio::task::yield_now().await;
        }

        let step = steps.next_step();
        let boards = BoardInStep::all(self.lease, &step);
        let plans = updater.plan(&boards).await?;

        let label_room = if steps.is_done() { MAX_COST.saturating_sub(step.cost) / LABEL_COST } else { 0 };
        let (labels, later_labels) = self.labels.split_at(label_room.min(self.labels.len()));
        self.labels = later_labels;

        let is_last_step = steps.is_done() && self.labels.is_empty();
        if !is_last_step {
            self.applied = Some(Applied { packets: self.reader.packets, cursor: steps.cursor }.text());
        }

        let Lease { engine, store, layout, .. } = self.lease;
        let keyspace = &store.keyspace;
        let mut call = layout.call(&store.calendar);
        call.key(keyspace.key(keys::JOURNAL)).key(keyspace.key(keys::APPLIED)).key(keyspace.key(keys::LABELS));
        call.arg(&self.backlog.windows).arg(self.reader.packets).arg(&self.reader.last_token);
        call.arg(applied_before).arg(self.applied.as_deref().unwrap_or_default());
        call.arg(unique_token()).arg(engine.max_segments);

        call.arg(labels.len());
        for ItemLabel { item, label } in labels {
            call.arg(item).arg(label);
        }

        call.arg(step.periods.len());
        let mut planned_boards = boards.iter().zip(plans);
        for period in &step.periods {
            self.add_period(&mut call, &period.open);
            call.arg(period.boards.len());
            for (board, plan) in planned_boards.by_ref().take(period.boards.len()) {
                call.key(keyspace.key(&board.name)).arg(&board.segment);
                updater.add_to_call(&mut call, board, plan);
            }
        }
        Ok(Some(StepCall { call, ends_within_item: step.ends_within_item }))
    }

    fn add_period(&self, call: &mut Call, open: &OpenPeriod<'_>) {
        let keyspace = &self.lease.store.keyspace;
        let OpenPeriod { period, expiry, first_generation, total, .. } = *open;
        call.key(keyspace.key(keys::segments(period)));
        call.arg(period.to_string()).arg(expiry_arg(expiry)).arg(format!("{first_generation}:{total}"));

        call.arg(open.windows.len());
        for RelatedWindow { window, relation } in &open.windows {
            call.key(keyspace.key(keys::window_progress(&window.token)));
            call.arg(expiry_arg(window.expiry));
            match relation {
                Relation::Covers { age } => call.arg(&[*age]),
                Relation::Borders => call.arg(""),
            };
        }
    }
}
