//! One ranking's keys, as a keyspace of periods needs to know them.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use async_trait::async_trait;
use chrono::NaiveDate;

use super::entry::day_number;
use super::writer::Writer;
use super::{Rules, format_1, keys, merge};
use crate::calendar::{DateRange, Period, Unit};
use crate::decode::Amount;
use crate::pipeline::Projection;
use crate::pipeline::periods::{Layout, PeriodData, PeriodStore, StagedKeys};
use crate::stores::redis::{Keyspace, Script};
use crate::stores::{StoreError, StoreResult};

static SWEEP: LazyLock<Script> = LazyLock::new(|| Script::new("allow-oom", include_str!("sweep.lua")));

#[derive(Clone)]
pub struct Engine {
    pub rules: Arc<dyn Rules>,
    /// The key of a period's overall board, without its prefix.
    pub board_name: fn(Period) -> String,
    pub max_segments: u32,
    /// As in "reservations in the week of 2026-08-24".
    pub total_of: String,
    /// Two threads that settle at once would only undo each other's work.
    pub(super) settling: Arc<tokio::sync::Mutex<()>>,
}

impl Engine {
    pub fn new(rules: Arc<dyn Rules>, total_of: &str) -> Self {
        let (total_of, settling) = (total_of.into(), Arc::default());
        Self { rules, board_name: |period| period.to_string(), max_segments: 0, total_of, settling }
    }

    /// `segment` is empty for the overall board.
    pub(super) fn board(&self, period: Period, segment: &str) -> String {
        if segment.is_empty() { (self.board_name)(period) } else { keys::segment_board(period, segment) }
    }
}

#[async_trait]
impl PeriodData for Engine {
    fn writer(&self, store: PeriodStore) -> Box<dyn Projection> {
        Box::new(Writer::new(self.clone(), store))
    }

    fn has_ids(&self) -> bool {
        self.rules.has_ids()
    }

    async fn keys(&self, keyspace: &Keyspace, period: Period) -> StoreResult<Vec<String>> {
        let segments: HashMap<String, u8> = keyspace.scan("ZSCAN", &keys::segments(period)).await?;
        let boards = segments.keys().map(String::as_str).chain([""]).map(|segment| self.board(period, segment));
        Ok(boards.chain([keys::segments(period)]).collect())
    }

    fn shared_keys(&self) -> &'static [&'static str] {
        &[keys::LEDGER, keys::JOURNAL, keys::LABELS]
    }

    async fn total(
        &self,
        store: &PeriodStore,
        layout: &Layout,
        period: Period,
    ) -> StoreResult<Option<(String, Amount)>> {
        let in_order = [Unit::Week, Unit::Day, Unit::Month, Unit::Year, Unit::Hour];
        let compared = in_order.into_iter().find(|unit| layout.retention.days.contains_key(unit));
        let what = match period.unit {
            Unit::All => format!("{} of all time", self.total_of),
            unit if Some(unit) != compared => return Ok(None),
            Unit::Hour => format!("{} in hour {:02} of {}", self.total_of, period.hour, period.first_day),
            unit => format!("{} in the {} of {}", self.total_of, unit.name(), period.first_day),
        };
        let scores: HashMap<Vec<u8>, f64> = store.keyspace.scan("ZSCAN", &self.board(period, "")).await?;
        Ok(Some((
            what,
            Amount { units: scores.values().map(|score| *score as i128).sum(), decimals: layout.decimals() },
        )))
    }

    async fn settle(&self, store: &PeriodStore, layout: &Layout) -> StoreResult<()> {
        for _ in 0..20 {
            if self.settle_journal(store, layout).await? {
                return Ok(());
            }
        }
        Err(StoreError::Transient("the ranking's journal does not become empty".into()))
    }

    /// It also settles what a killed process has left.
    async fn tidy(&self, store: &PeriodStore, layout: &Layout) -> StoreResult<()> {
        let mut call = layout.call(&store.calendar);
        call.key(store.keyspace.key(keys::LEDGER)).key(store.keyspace.key(keys::LABELS));
        let horizon = layout.retention.horizon(store.calendar.day_of(store.safe_now().await?));
        store.keyspace.run::<()>(&SWEEP, call.arg(day_number(horizon))).await?;
        self.settle_journal(store, layout).await.map(drop)
    }

    async fn merge_shared(
        &self,
        live: &PeriodStore,
        staged: &StagedKeys,
        range: DateRange,
    ) -> StoreResult<Vec<(String, String)>> {
        merge::merge(&live.keyspace, staged, range).await
    }

    fn periods_in_format_1(&self, monday: NaiveDate) -> Vec<Period> {
        monday.iter_days().take(7).map(Period::day).chain([Period::of(Unit::Week, monday, 0)]).collect()
    }

    async fn migrate(&self, store: &PeriodStore, layout: &Layout, mondays: &[NaiveDate]) -> StoreResult<()> {
        format_1::migrate(store, layout, mondays).await
    }
}
