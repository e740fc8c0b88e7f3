//! Nets the journal's first packets, and adds the changes and labels to the boards. Each script adds one step.
//!
//! The packets stay in the journal until the last step. Meanwhile the key `applied` says how many packets the pass
//! has, and how far the pass has got. The same packets always give the same order of changes, so any process can net
//! the packets again and go on from there.

mod progress;
mod steps;
mod sums;
mod tallies;
mod updater;

use std::sync::Mutex;

use foldhash::HashMap;
use futures_util::TryStreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::watch;

use self::progress::{Applied, ItemLabel, PassStep, PassSteps};
use self::steps::{Cursor, NetChange, OpenPeriod, RelatedWindow, Steps};
use self::sums::Sums;
use self::tallies::Tallies;
use self::updater::{BoardInStep, Updater};
use super::change_log::{ChangedBoard, Note};
use super::journal::{KeyBytes, NetChanges};
use super::lease::{Backlog, Lease};
use super::queue::QueueReader;
use super::scores::Scorer;
use super::script::{Interruption, Settling};
use super::window::{Registry, Relation};
use super::{keys, label};
use crate::stores::StoreResult;
use crate::stores::redis::{Call, Script, expiry_arg};
use crate::util::{lock, unique_token};

/// A new pass takes no further packets once its net changes reach one of these limits.
const MAX_NET_CHANGES: usize = 200_000;
const MAX_NET_BYTES: usize = 8 << 20;
const LABELS_AT_ONCE: usize = 1000;

struct Pass<'a> {
    lease: &'a Lease<'a>,
    backlog: &'a Backlog,
    reader: &'a QueueReader<'a>,
    /// How many steps Redis has accepted.
    steps_done: watch::Sender<usize>,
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
    let pass = Pass { lease, backlog, reader: &reader, steps_done: watch::Sender::new(0) };
    if lease.layout.scoring().is_plain_sum() {
        pass.run_steps(&Sums, net.sums, &labels, cursor).await?;
    } else {
        pass.run_steps(&Tallies { scorer: Scorer::new(lease.layout) }, net.tallies, &labels, cursor).await?;
    }
    Ok(reader.packets)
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

/// A step's note for the log of changes, as it is stored.
fn note_of<A>(boards: &[BoardInStep<'_, A>], labels: &[ItemLabel]) -> Vec<u8> {
    let mut note = Note { boards: Vec::new(), relabelled: labels.iter().map(|label| label.item.clone()).collect() };
    for BoardInStep { open, board, segment, .. } in boards {
        let mut items = String::new();
        for change in &board.changes {
            items.push_str(&String::from_utf8_lossy(change.item));
            items.push('\0');
        }
        note.boards.push(ChangedBoard { period: open.period.to_string(), segment: segment.clone(), items });
    }
    postcard::to_stdvec(&note).unwrap_or_default()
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
        &self,
        updater: &U,
        amounts: HashMap<KeyBytes, U::Amount>,
        labels: &[ItemLabel],
        cursor: Option<Cursor>,
    ) -> Settling<()> {
        let lease = self.lease;
        let mut changes: Vec<NetChange<U::Amount>> =
            amounts.into_iter().map(|(key, amount)| NetChange { key, amount }).collect();
        changes.sort_unstable_by(|left, right| left.key.as_slice().cmp(right.key.as_slice()));

        let windows = Registry::parse(&self.backlog.windows, lease.layout, self.backlog.now).windows;
        let steps = Steps::new(lease, updater, &changes, &windows, self.backlog.now, cursor).await?;
        let steps = PassSteps::new(steps, labels, self.reader.packets, &self.backlog.applied);
        let steps = Mutex::new(steps);

        // All lanes are polled together. A step that was set aside could hold all of the connection's permits.
        let lanes = FuturesUnordered::new();
        for _ in 0..U::STEPS_AT_ONCE {
            lanes.push(self.run_lane(updater, &steps));
        }
        lanes.try_collect().await
    }

    /// Runs one step after the other, each time the first step that no lane has taken.
    async fn run_lane<U: Updater>(&self, updater: &U, steps: &Mutex<PassSteps<'_, U>>) -> Settling<()> {
        loop {
            // Another lane's call leaves only once the connection's own task has run.
            tokio::task::yield_now().await;
            let Some(step) = lock(steps).next() else { return Ok(()) };
            self.run_step(updater, step).await?;
        }
    }

    /// Makes the step's call while Redis runs the earlier steps, and sends the call once those steps are done.
    async fn run_step<U: Updater>(&self, updater: &U, step: PassStep<'_, U::Amount>) -> Settling<()> {
        let earlier_steps = step.earlier_steps;
        if step.reads_previous_writes {
            self.wait_for_steps(earlier_steps).await;
        }
        let call = self.call_for(updater, step).await?;

        self.wait_for_steps(earlier_steps).await;
        self.lease.renew().await?;
        run(self.lease, updater.script(), &call).await?;
        self.steps_done.send_modify(|steps| *steps += 1);
        Ok(())
    }

    async fn wait_for_steps(&self, count: usize) {
        // The pass holds the sender, so the channel stays open.
        self.steps_done.subscribe().wait_for(|steps| *steps >= count).await.ok();
    }

    /// The call of `apply.lua` for one step.
    async fn call_for<U: Updater>(&self, updater: &U, pass_step: PassStep<'_, U::Amount>) -> StoreResult<Call> {
        let PassStep { step, labels, applied_before, applied_after, .. } = pass_step;
        let boards = BoardInStep::all(self.lease, &step);
        let plans = updater.plan(&boards).await?;

        let Lease { engine, store, layout, .. } = self.lease;
        let keyspace = &store.keyspace;
        let mut call = layout.call(&store.calendar);
        for name in [keys::JOURNAL, keys::APPLIED, keys::LABELS, keys::CHANGE_LOG] {
            call.key(keyspace.key(name));
        }
        call.arg(&self.backlog.windows).arg(self.reader.packets).arg(&self.reader.last_token);
        call.arg(applied_before).arg(applied_after);
        call.arg(if self.backlog.is_followed { note_of(&boards, labels) } else { Vec::new() });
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
        Ok(call)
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
