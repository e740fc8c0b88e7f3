//! Takes erased items out of a ranking. Only their digests are known, so every bucket, board and label is looked at.
//!
//! The ledgers come first. Once those lack an item, no retraction can bring the item back to a board.

use std::collections::{BTreeSet, HashMap};
use std::sync::LazyLock;
use std::time::Instant;

use super::keys::{self, Ledger};
use super::lease::Lease;
use super::ledger_writer::LedgerWriter;
use super::period_info::PeriodInfo;
use super::scores::Scorer;
use super::script::{Interruption, Settling, script};
use super::settler::{FORCE_AFTER, RETRY_AFTER};
use super::window::Registry;
use super::{Engine, cells};
use crate::calendar::{Moment, Period};
use crate::pipeline::Evictor;
use crate::pipeline::periods::{Layout, PeriodStore};
use crate::sources::kafka::ErasedItems;
use crate::stores::StoreResult;
use crate::stores::redis::Script;

static TAKE_OFF_BOARD: LazyLock<Script> = LazyLock::new(|| script("allow-oom", include_str!("purge.lua")));

/// Replaces an erased item that a period names as its capped score.
const NAMELESS_ITEM: &str = "an erased item";

/// A write that is made under the settler's lease.
#[derive(Clone, Copy)]
enum Step<'a> {
    Buckets { ledger: Ledger, first: u32 },
    Item { period: Period, segment: &'a str, item: &'a [u8] },
}

pub struct Purge<'a> {
    pub engine: &'a Engine,
    pub store: &'a PeriodStore,
    pub layout: &'a Layout,
    pub erased: &'a ErasedItems,
}

impl Purge<'_> {
    pub async fn run(&self) -> Settling<()> {
        for ledger in Ledger::all_of(self.layout.scoring()) {
            self.engine.settle_all(self.store, self.layout).await?;
            let mut next_bucket = Some(0);
            while let Some(first) = next_bucket {
                next_bucket = self.under_lease(Step::Buckets { ledger: *ledger, first }).await?;
            }
        }
        self.engine.settle_all(self.store, self.layout).await?;

        let keyspace = &self.store.keyspace;
        for period in self.store.periods().await? {
            let segments: HashMap<String, u8> = keyspace.scan("ZSCAN", &keys::segments(period)).await?;
            for segment in segments.keys().map(String::as_str).chain([""]) {
                self.purge_board(period, segment).await?;
            }
        }

        for item in self.find("HSCAN", keys::LABELS).await? {
            keyspace.redis.run::<()>(redis::cmd("HDEL").arg(keyspace.key(keys::LABELS)).arg(item)).await?;
        }
        Ok(())
    }

    async fn purge_board(&self, period: Period, segment: &str) -> Settling<()> {
        let board = self.engine.board(period, segment);
        let mut items = self.find("ZSCAN", &board).await?;
        // An item that is not listed may still have a cell.
        if !self.layout.scoring().is_plain_sum() {
            items.extend(self.find("HSCAN", &keys::tallies(&board)).await?);
        }

        for item in &items {
            self.under_lease(Step::Item { period, segment, item }).await?;
        }
        Ok(())
    }

    /// The erased items among the members of a sorted set, or the fields of a hash.
    async fn find(&self, scan_command: &str, name: &str) -> StoreResult<BTreeSet<Vec<u8>>> {
        let mut found = BTreeSet::new();
        let mut cursor = 0;
        loop {
            let (next, page) = self.store.keyspace.scan_page::<Vec<u8>, Vec<u8>>(scan_command, name, cursor).await?;
            found.extend(page.into_iter().map(|(item, _)| item).filter(|item| self.erased.contains(item)));
            cursor = next;
            if cursor == 0 {
                return Ok(found);
            }
        }
    }

    /// Repeats the step until no settler is in its way. Returns the ledger's next bucket, if there is one.
    async fn under_lease(&self, step: Step<'_>) -> Settling<Option<u32>> {
        let started = Instant::now();
        loop {
            let turn = self.engine.settler.turn.lock().await;
            let lease = Lease::new(self.engine, self.store, self.layout);
            let result = self.try_step(&lease, step, started.elapsed() >= FORCE_AFTER).await;
            lease.release().await;
            drop(turn);

            if !matches!(result, Err(Interruption::Overtaken)) {
                return result;
            }
            tokio::time::sleep(RETRY_AFTER).await;
        }
    }

    async fn try_step(&self, lease: &Lease<'_>, step: Step<'_>, is_forced: bool) -> Settling<Option<u32>> {
        lease.take(is_forced).await?;
        match step {
            Step::Buckets { ledger, first } => {
                let mut writer = LedgerWriter::open(ledger, self.store, self.layout, Some(lease)).await?;
                writer.purge(first, self.erased).await
            }
            Step::Item { period, segment, item } => {
                self.take_off_board(period, segment, item).await?;
                Ok(None)
            }
        }
    }

    async fn take_off_board(&self, period: Period, segment: &str, item: &[u8]) -> Settling<()> {
        let keyspace = &self.store.keyspace;
        let board = self.engine.board(period, segment);
        let old_info: Option<String> =
            keyspace.redis.run(redis::cmd("HGET").arg(keyspace.key("periods")).arg(period.to_string())).await?;
        let old_info = old_info.unwrap_or_default();

        let mut info = PeriodInfo::parse(&old_info);
        if segment.is_empty() {
            info.total = info.total.saturating_sub(self.share_of_total(&board, item).await?);
        }
        if info.capped_item.as_ref().is_some_and(|capped| self.erased.contains(capped)) {
            info.capped_item = Some(NAMELESS_ITEM.into());
        }

        let mut call = self.layout.call(&self.store.calendar);
        let names = [keys::tallies(&board), keys::order(&board), keys::spilled_lines(&board), keys::segments(period)];
        call.key(keyspace.key(&board));
        for name in names {
            call.key(keyspace.key(name));
        }
        call.arg(item).arg(segment).arg(period.to_string()).arg(old_info).arg(info.text());
        Interruption::check(&keyspace.run::<String>(&TAKE_OFF_BOARD, &call).await?)
    }

    /// What the item adds to its period's total. Where a board keeps only each item's best line, the item's other lines
    /// stay in the total.
    async fn share_of_total(&self, board: &str, item: &[u8]) -> StoreResult<i128> {
        let keyspace = &self.store.keyspace;
        if self.layout.scoring().is_plain_sum() {
            let score: Option<f64> =
                keyspace.redis.run(redis::cmd("ZSCORE").arg(keyspace.key(board)).arg(item)).await?;
            return Ok(score.unwrap_or(0.0) as i128);
        }
        let cells = cells::read(keyspace, &Scorer::new(self.layout), board, &[item]).await?;
        Ok(cells.first().map_or(0, |cell| cell.tally.count.into()))
    }
}

/// Deletes the logs of changed items, and the keys of the windows that the layout no longer knows.
pub async fn remove_derived_keys(store: &PeriodStore) -> StoreResult<()> {
    let keyspace = &store.keyspace;
    let mut names = Vec::new();
    for name in keyspace.names("").await? {
        if keys::window_of(&name).is_some() {
            names.push(name);
        }
    }

    // The registry is read last, so that it has every window whose keys were found.
    let mut command = redis::cmd("HMGET");
    command.arg(keyspace.key("meta")).arg("layout").arg("windows");
    let (layout, registry): (String, Option<String>) = keyspace.redis.run(&command).await?;
    let windows = Registry::parse(&registry.unwrap_or_default(), &Layout::parse(&layout)?, Moment(0)).windows;
    names.retain(|name| windows.iter().all(|window| keys::window_of(name) != Some(&window.token)));

    names.extend([keys::CHANGE_LOG.into(), Evictor::CHANGES.into()]);
    keyspace.remove(&names).await
}
