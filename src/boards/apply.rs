//! Nets the journal's first packets, and adds the sums and labels to the boards. Each script adds one step.
//!
//! The packets stay in the journal until the last step. Meanwhile the key `applied` says how many packets the pass
//! has, and how far the pass has got. The same packets always give the same order of scores, so any process can net
//! the packets again and go on from there.

use std::sync::LazyLock;

use super::journal::NetChanges;
use super::lease::{Backlog, Lease};
use super::queue::QueueReader;
use super::script::{Interruption, Settling, script, while_waiting};
use super::steps::{BoardSums, Cursor, MAX_COST, OpenPeriod, PeriodSums, RelatedWindow, Steps, Sum};
use super::window::{Registry, Relation};
use super::{keys, label};
use crate::calendar::Period;
use crate::stores::StoreResult;
use crate::stores::redis::{Call, Script, expiry_arg};
use crate::util::unique_token;

static APPLY: LazyLock<Script> = LazyLock::new(|| script("", include_str!("apply.lua")));

/// A new pass takes no further packets once its net changes reach one of these limits.
const MAX_NET_CHANGES: usize = 200_000;
const MAX_NET_BYTES: usize = 8 << 20;
/// In the unit of [`MAX_COST`].
const LABEL_COST: usize = 3;
const LABELS_AT_ONCE: usize = 1000;
/// The same as `MAX_SCORE` in `shared.lua`.
const MAX_SCORE: u128 = 1 << 53;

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
            [period, scores] => Some(Cursor { period: Period::parse(period)?, scores: scores.parse().ok()? }),
            _ => None,
        };
        Some(Self { packets: packets.parse().ok()?, cursor })
    }

    /// The token makes each value differ from all earlier values.
    fn text(&self) -> String {
        let cursor = self.cursor.map(|cursor| format!(" {} {}", cursor.period, cursor.scores));
        format!("{} {}{}", unique_token(), self.packets, cursor.unwrap_or_default())
    }
}

struct Pass<'a> {
    lease: &'a Lease<'a>,
    backlog: &'a Backlog,
    reader: QueueReader<'a>,
    steps: Steps<'a>,
    /// The labels that are yet to be written. They follow the sums. They need no cursor, because a settler that takes
    /// the pass over finds that the written labels are no longer newer than the stored labels.
    labels: &'a [ItemLabel],
    /// What the key `applied` holds after the steps so far; `None` once the last step has been made.
    applied: Option<String>,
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

    let mut sums: Vec<Sum> = net.sums.into_iter().map(|(key, amount)| Sum { key, amount }).collect();
    sums.sort_unstable_by(|left, right| left.key.as_slice().cmp(right.key.as_slice()));
    let labels: Vec<ItemLabel> = net.labels.into_iter().map(|(item, label)| ItemLabel { item, label }).collect();
    let labels = newer_labels(lease, labels).await?;

    let windows = Registry::parse(&backlog.windows, lease.layout, backlog.now).windows;
    let cursor = begun.and_then(|begun| begun.cursor);
    let steps = Steps::new(lease.store, lease.layout, &sums, &windows, backlog.now, cursor).await?;

    // Each call is made while Redis runs the previous call.
    let mut pass = Pass { lease, backlog, reader, steps, labels: &labels, applied: Some(backlog.applied.clone()) };
    let mut next_call = pass.next_call();
    while let Some(call) = next_call {
        lease.renew().await?;
        let (result, following_call) = while_waiting(run(lease, &call), || pass.next_call()).await;
        result?;
        next_call = following_call;
    }
    Ok(pass.reader.packets)
}

fn has_room(net: &NetChanges) -> bool {
    net.len() < MAX_NET_CHANGES && net.bytes < MAX_NET_BYTES
}

async fn run(lease: &Lease<'_>, call: &Call) -> Settling<()> {
    let (reply, filled_periods): (String, Vec<String>) = lease.store.keyspace.run(&APPLY, call).await?;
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
    /// The call of `apply.lua` for the next step; `None` after the last step.
    fn next_call(&mut self) -> Option<Call> {
        let applied_before = self.applied.take()?;
        let step = self.steps.next_step();

        let label_room = if self.steps.is_done() { MAX_COST.saturating_sub(step.cost) / LABEL_COST } else { 0 };
        let (labels, later_labels) = self.labels.split_at(label_room.min(self.labels.len()));
        self.labels = later_labels;

        let is_last_step = self.steps.is_done() && self.labels.is_empty();
        if !is_last_step {
            self.applied = Some(Applied { packets: self.reader.packets, cursor: self.steps.cursor }.text());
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
        for period in &step.periods {
            self.add_period(&mut call, period);
        }
        Some(call)
    }

    fn add_period(&self, call: &mut Call, sums: &PeriodSums<'_>) {
        let keyspace = &self.lease.store.keyspace;
        let OpenPeriod { period, expiry, first_generation, total, .. } = sums.open;
        call.key(keyspace.key(keys::segments(period)));
        call.arg(period.to_string()).arg(expiry_arg(expiry)).arg(format!("{first_generation}:{total}"));

        call.arg(sums.open.windows.len());
        for RelatedWindow { window, relation } in &sums.open.windows {
            call.key(keyspace.key(keys::window_progress(&window.token)));
            call.arg(expiry_arg(window.expiry)).arg(*relation == Relation::Covers);
        }

        call.arg(sums.boards.len());
        for board in &sums.boards {
            self.add_board(call, &sums.open, board);
        }
    }

    fn add_board(&self, call: &mut Call, open: &OpenPeriod<'_>, board: &BoardSums<'_>) {
        let keyspace = &self.lease.store.keyspace;
        let segment = String::from_utf8_lossy(board.segment);
        call.key(keyspace.key(self.lease.engine.board(open.period, &segment)));
        for RelatedWindow { window, .. } in &open.windows {
            call.key(keyspace.key(keys::window_board(&window.token, &segment)));
            call.key(keyspace.key(keys::window_dirty(&window.token, &segment)));
        }

        let are_exact = board.sums.iter().all(|sum| sum.amount.unsigned_abs() < MAX_SCORE);
        call.arg(segment.as_ref()).arg(are_exact).arg(board.sums.len());
        for sum in board.sums.iter().rev() {
            call.arg(sum.amount).arg(sum.item);
        }
    }
}
