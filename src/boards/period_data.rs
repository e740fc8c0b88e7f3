//! What a keyspace of periods needs to know about one ranking.

use std::collections::HashMap;

use async_trait::async_trait;
use chrono::NaiveDate;

use super::keys::Ledger;
use super::ledger::LedgerView;
use super::period_info::PeriodInfo;
use super::purge::{self, Purge};
use super::script::Interruption;
use super::writer::Writer;
use super::{Engine, format_1, format_2, keys, queue, range_merge};
use crate::calendar::{DateRange, Period, Unit};
use crate::decode::Amount;
use crate::pipeline::periods::{CappedScore, FILE_ORDER, Layout, PeriodData, PeriodStore, StagedKeys};
use crate::pipeline::{Conflicts, Projection};
use crate::sources::kafka::ErasedItems;
use crate::stores::StoreResult;
use crate::stores::redis::Keyspace;

/// A rebuild compares the totals of all time, and of the first of these kinds of period that the ranking has.
const COMPARED_UNITS: [Unit; 5] = [Unit::Week, Unit::Day, Unit::Month, Unit::Year, Unit::Hour];

#[async_trait]
impl PeriodData for Engine {
    fn writer(&self, store: PeriodStore) -> Box<dyn Projection> {
        Box::new(Writer::new(self.clone(), store))
    }

    fn has_ids(&self) -> bool {
        self.rules.tie_rule().is_some()
    }

    fn uses_places(&self, is_change_data: bool) -> bool {
        self.rules.uses_places(is_change_data)
    }

    async fn keys(&self, keyspace: &Keyspace, period: Period) -> StoreResult<Vec<String>> {
        let segments: HashMap<String, u8> = keyspace.scan("ZSCAN", &keys::segments(period)).await?;
        let mut names: Vec<String> = segments.keys().map(|segment| self.board(period, segment)).collect();
        names.push(self.board(period, ""));

        // The stored scoring decides, since the settings may have another scoring by now.
        let layout: Option<String> =
            keyspace.redis.run(redis::cmd("HGET").arg(keyspace.key("meta")).arg("layout")).await?;
        let layout = layout.as_deref().map(Layout::parse).transpose()?;
        if layout.is_some_and(|layout| !layout.scoring().is_plain_sum()) {
            for board in names.clone() {
                names.extend([keys::tallies(&board), keys::spilled_lines(&board), keys::order(&board)]);
            }
        }

        names.push(keys::segments(period));
        Ok(names)
    }

    fn shared_keys(&self) -> &'static [&'static str] {
        &[
            keys::INBOX,
            keys::LEDGER,
            keys::SIGHTINGS,
            keys::VALUES,
            keys::JOURNAL,
            keys::APPLIED,
            keys::LABELS,
            FILE_ORDER,
        ]
    }

    async fn total(
        &self,
        store: &PeriodStore,
        layout: &Layout,
        period: Period,
    ) -> StoreResult<Option<(String, Amount)>> {
        let compared_unit = COMPARED_UNITS.into_iter().find(|unit| layout.retention.days.contains_key(unit));
        let scoring = layout.scoring();
        // A count of values is compared with a sum that took each value once a day.
        let is_total_of_scores = scoring.is_plain_sum() || scoring.kind.counts_values();
        let counted = if is_total_of_scores { self.total_of.clone() } else { format!("lines of {}", self.total_of) };
        let description = match period.unit {
            Unit::All => format!("{counted} of all time"),
            unit if Some(unit) != compared_unit => return Ok(None),
            Unit::Hour => format!("{counted} in hour {:02} of {}", period.hour, period.first_day),
            unit => format!("{counted} in the {} of {}", unit.name(), period.first_day),
        };

        let mut infos = PeriodInfo::read(&store.keyspace, &[period]).await?;
        let units = infos.pop().flatten().map_or(0, |info| info.total);
        let decimals = if scoring.is_plain_sum() { layout.decimals() } else { 0 };
        Ok(Some((description, Amount { units, decimals })))
    }

    async fn conflicts(&self, store: &PeriodStore) -> StoreResult<Option<Conflicts>> {
        if !self.has_ids() {
            return Ok(None);
        }

        let ledger = LedgerView::open(Ledger::Ids, &store.keyspace).await?;
        let count = ledger.header.ids_in_conflict;
        if count == 0 {
            return Ok(Some(Conflicts::default()));
        }
        Ok(Some(Conflicts { count, latest: ledger.conflicts.latest() }))
    }

    async fn capped_scores(&self, store: &PeriodStore, layout: &Layout) -> StoreResult<Vec<CappedScore>> {
        let mut capped = Vec::new();
        for (name, info) in store.index().await? {
            let Some(period) = Period::parse(&name) else { continue };
            let Some(item) = PeriodInfo::parse(&info).capped_item else { continue };
            if layout.retention.expiry(&store.calendar, period) > store.calendar.now() {
                capped.push(CappedScore { item, period });
            }
        }
        capped.sort();
        Ok(capped)
    }

    async fn settle(&self, store: &PeriodStore, layout: &Layout) -> StoreResult<()> {
        self.settle_all(store, layout).await
    }

    async fn is_settled(&self, keyspace: &Keyspace) -> StoreResult<bool> {
        queue::are_empty(keyspace).await
    }

    /// Sweeps, and also settles what a killed process has left.
    async fn tidy(&self, store: &PeriodStore, layout: &Layout) -> StoreResult<()> {
        self.sweep(store, layout).await?;

        // While this process's writers have work, they choose when to settle.
        if self.settler.idle_time().await > self.gather_time() * 3 / 2 {
            self.try_settle(store, layout).await?;
        }
        Ok(())
    }

    async fn purge(&self, store: &PeriodStore, layout: &Layout, erased: &ErasedItems) -> StoreResult<bool> {
        match (Purge { engine: self, store, layout, erased }).run().await {
            Ok(()) => Ok(true),
            Err(Interruption::Outdated | Interruption::Overtaken) => Ok(false),
            Err(Interruption::Failed(error)) => Err(error),
        }
    }

    async fn remove_derived_keys(&self, store: &PeriodStore) -> StoreResult<()> {
        purge::remove_derived_keys(store).await
    }

    async fn merge_shared(
        &self,
        live: &PeriodStore,
        staged: &StagedKeys,
        range: DateRange,
    ) -> StoreResult<Vec<(String, String)>> {
        range_merge::merge_ledgers(&live.keyspace, staged, range).await
    }

    fn periods_in_format_1(&self, monday: NaiveDate) -> Vec<Period> {
        let mut periods: Vec<Period> = monday.iter_days().take(7).map(Period::day).collect();
        periods.push(Period { unit: Unit::Week, first_day: monday, hour: 0 });
        periods
    }

    async fn migrate(&self, store: &PeriodStore, layout: &Layout, mondays: &[NaiveDate]) -> StoreResult<()> {
        format_1::migrate(store, layout, mondays).await?;
        format_2::migrate(self, store, layout).await
    }
}
