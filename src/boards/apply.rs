//! Nets the journal's first records, and adds the sums and labels to the boards, a step in each script.
//!
//! The records stay in the journal until the last step. Meanwhile the key `applied` says how many records the pass
//! has, and how far it has got. The same records always give the same order of scores, so any process can net them
//! again and go on from there.

use std::sync::LazyLock;

use super::journal::NetChanges;
use super::lease::{Backlog, Lease};
use super::queue::QueueReader;
use super::script::{Interruption, Settling, script, while_waiting};
use super::steps::{BoardSums, Cursor, MAX_COST, OpenPeriod, Step, Steps, Sum};
use super::window::{Registry, Window};
use super::{keys, label};
use crate::calendar::Period;
use crate::stores::StoreResult;
use crate::stores::redis::{Call, Script, expiry_arg};
use crate::util::unique_token;

static APPLY: LazyLock<Script> = LazyLock::new(|| script("", include_str!("apply.lua")));

/// A pass takes no further records once it has so much in memory.
const MAX_NET_CHANGES: usize = 200_000;
const MAX_NET_BYTES: usize = 8 << 20;
/// In changes of a score.
const LABEL_COST: usize = 3;
const LABELS_AT_ONCE: usize = 1000;
/// As in `shared.lua`.
const MAX_SCORE: u128 = 1 << 53;

/// An item, and its label as it is stored.
type ItemLabel = (String, Vec<u8>);

/// The value of the key `applied`.
struct Applied {
    records: usize,
    cursor: Option<Cursor>,
}

impl Applied {
    fn parse(text: &str) -> Option<Self> {
        let words = Vec::from_iter(text.split(' '));
        let cursor = match words[..] {
            [_, _, period, scores] => Some(Cursor { period: Period::parse(period)?, scores: scores.parse().ok()? }),
            _ => None,
        };
        Some(Self { records: words.get(1)?.parse().ok()?, cursor })
    }

    /// The token makes each value differ from all before it.
    fn text(&self) -> String {
        let cursor = self.cursor.map(|cursor| format!(" {} {}", cursor.period, cursor.scores));
        format!("{} {}{}", unique_token(), self.records, cursor.unwrap_or_default())
    }
}

struct Pass<'a> {
    lease: &'a Lease<'a>,
    backlog: &'a Backlog,
    reader: QueueReader<'a>,
    steps: Steps<'a>,
    /// They follow the sums. A pass that is taken over finds the labels that are done no longer newer.
    labels: &'a [ItemLabel],
    /// What the key `applied` holds after the steps so far; `None` once the last step has been made.
    applied: Option<String>,
}

/// Puts the journal's first records on the boards, and returns how many.
pub async fn apply_pass(lease: &Lease<'_>, backlog: &Backlog) -> Settling<usize> {
    let begun = Applied::parse(&backlog.applied);
    let count = begun.as_ref().map_or(backlog.journal_records, |begun| begun.records);
    let mut reader = QueueReader::new(&lease.store.keyspace, keys::JOURNAL);
    let mut net = NetChanges::new(lease.layout);
    while reader.records < count && (begun.is_some() || (net.len() < MAX_NET_CHANGES && net.bytes < MAX_NET_BYTES)) {
        for record in reader.next_page(count).await?.ok_or(Interruption::Overtaken)? {
            net.add_record(&record)?;
        }
    }

    let mut sums: Vec<Sum> = Vec::from_iter(net.sums);
    sums.sort_unstable_by(|(left, _), (right, _)| left.as_slice().cmp(right));
    let labels = newer_labels(lease, Vec::from_iter(net.labels)).await?;
    let windows = Registry::parse(&backlog.windows, lease.layout, backlog.now).0;
    let cursor = begun.and_then(|begun| begun.cursor);
    let steps = Steps::new(lease.store, lease.layout, &sums, &windows, backlog.now, cursor).await?;

    let mut pass = Pass { lease, backlog, reader, steps, labels: &labels, applied: Some(backlog.applied.clone()) };
    let mut next = pass.next_call();
    while let Some(call) = next {
        lease.renew().await?;
        let result;
        (result, next) = while_waiting(run(lease, &call), || pass.next_call()).await;
        result?;
    }
    Ok(pass.reader.records)
}

async fn run(lease: &Lease<'_>, call: &Call) -> Settling<()> {
    let (reply, filled): (String, Vec<String>) = lease.store.keyspace.run(&APPLY, call).await?;
    for period in filled {
        let name = &lease.store.name;
        tracing::warn!("{name}: {period} has reached max_segments, so its further segments count only overall");
    }
    Interruption::check(&reply)
}

/// Those of the labels that replace the stored ones.
async fn newer_labels(lease: &Lease<'_>, mut labels: Vec<ItemLabel>) -> StoreResult<Vec<ItemLabel>> {
    let keyspace = &lease.store.keyspace;
    let mut newer = Vec::new();
    while !labels.is_empty() {
        let offered = labels.split_off(labels.len().saturating_sub(LABELS_AT_ONCE));
        let mut command = redis::cmd("HMGET");
        command.arg(keyspace.key(keys::LABELS)).arg(Vec::from_iter(offered.iter().map(|(item, _)| item)));
        let stored: Vec<Vec<u8>> = keyspace.redis.run(&command).await?;
        for (label, known) in offered.into_iter().zip(stored) {
            newer.extend(label::replaces(&label.1, &known).then_some(label));
        }
    }
    Ok(newer)
}

impl Pass<'_> {
    fn next_call(&mut self) -> Option<Call> {
        let applied_before = self.applied.take()?;
        let step = self.steps.next_step();
        let room = if self.steps.is_done() { MAX_COST.saturating_sub(step.cost) / LABEL_COST } else { 0 };
        let labels = self.labels.split_off(..room.min(self.labels.len())).unwrap_or_default();
        if !self.steps.is_done() || !self.labels.is_empty() {
            self.applied = Some(Applied { records: self.reader.records, cursor: self.steps.cursor }.text());
        }

        let Lease { engine, store, layout, .. } = self.lease;
        let keyspace = &store.keyspace;
        let mut call = layout.call(&store.calendar);
        call.key(keyspace.key(keys::JOURNAL)).key(keyspace.key(keys::APPLIED)).key(keyspace.key(keys::LABELS));
        call.arg(&self.backlog.windows).arg(self.reader.records).arg(&self.reader.last_token);
        call.arg(applied_before).arg(self.applied.as_deref().unwrap_or_default());
        call.arg(unique_token()).arg(engine.max_segments).arg(labels.len()).arg(labels);
        self.write_periods(step, &mut call);
        Some(call)
    }

    fn write_periods(&self, step: Step<'_>, call: &mut Call) {
        let keyspace = &self.lease.store.keyspace;
        call.arg(step.periods.len());
        for (OpenPeriod { period, expiry, windows, born, total }, boards) in step.periods {
            call.key(keyspace.key(keys::segments(period)));
            call.arg(period.to_string()).arg(expiry_arg(expiry)).arg(format!("{born}:{total}"));
            call.arg(windows.len());
            for (window, covers) in &windows {
                call.key(keyspace.key(keys::window_progress(&window.token))).arg(expiry_arg(window.expiry)).arg(covers);
            }

            call.arg(boards.len());
            for BoardSums { segment, sums } in boards {
                let segment = String::from_utf8_lossy(segment);
                call.key(keyspace.key(self.lease.engine.board(period, &segment)));
                for (Window { token, .. }, _) in &windows {
                    call.key(keyspace.key(keys::window_board(token, &segment)));
                    call.key(keyspace.key(keys::window_dirty(token, &segment)));
                }
                let are_exact = sums.iter().all(|(sum, _)| sum.unsigned_abs() < MAX_SCORE);
                call.arg(segment.as_ref()).arg(are_exact).arg(sums.len());
                for (sum, item) in sums.iter().rev() {
                    call.arg(sum).arg(item);
                }
            }
        }
    }
}
