//! Response times as a keyspace of periods. Days hold what lasts, and hours the detail.

use std::collections::BTreeMap;

use async_trait::async_trait;
use chrono::NaiveDate;

use super::days::{read_day, truncation_note};
use super::format_1;
use super::keys::{self, List};
use super::settings::LatencySettings;
use super::writer::Writer;
use crate::calendar::{DateRange, Period, Unit};
use crate::decode::Amount;
use crate::pipeline::Projection;
use crate::pipeline::periods::{Layout, PeriodData, PeriodStore, StagedKeys};
use crate::stores::StoreResult;
use crate::stores::redis::Keyspace;

pub struct Days(pub LatencySettings);

#[async_trait]
impl PeriodData for Days {
    fn writer(&self, store: PeriodStore) -> Box<dyn Projection> {
        let layout = store.new_layout();
        Box::new(Writer::new(store, layout, &self.0))
    }

    /// Not for long enough to tell whether a file was replayed before.
    fn has_ids(&self) -> bool {
        false
    }

    async fn keys(&self, keyspace: &Keyspace, period: Period) -> StoreResult<Vec<String>> {
        let day = period.first_day;
        let services: Vec<String> =
            keyspace.redis.run(redis::cmd("HKEYS").arg(keyspace.key(keys::services(day)))).await?;
        let of_all = |list: List| services.iter().map(move |service| list.name(day, service));
        if period.unit == Unit::Hour {
            return Ok(of_all(List::Detail(period.hour)).collect());
        }
        let others = [
            List::Objectives.name(day, ""),
            keys::format_1(day),
            keys::lacks_detail(day),
            keys::samples(day),
            keys::services(day),
        ];
        Ok(of_all(List::Routes).chain(of_all(List::Slots)).chain(others).collect())
    }

    fn shared_keys(&self) -> &'static [&'static str] {
        &[keys::PENDING, keys::IDS[0], keys::IDS[1], keys::IDS[2]]
    }

    async fn total(
        &self,
        store: &PeriodStore,
        _layout: &Layout,
        period: Period,
    ) -> StoreResult<Option<(String, Amount)>> {
        if period.unit != Unit::Day {
            return Ok(None);
        }
        let stored = read_day(&store.keyspace, period.first_day, false).await?;
        let count: u64 = stored.services.into_values().sum();
        Ok(Some((format!("timings on {}", period.first_day), Amount::whole(count))))
    }

    async fn notes(&self, store: &PeriodStore) -> StoreResult<Vec<String>> {
        let marked = store.index().await?.into_iter().filter(|(_, mark)| mark.starts_with("max_"));
        let days = BTreeMap::from_iter(marked.filter_map(|(name, mark)| Some((Period::parse(&name)?.first_day, mark))));
        Ok(days.iter().rev().take(3).map(|(day, limit)| truncation_note(*day, limit)).collect())
    }

    async fn settle(&self, store: &PeriodStore, layout: &Layout) -> StoreResult<()> {
        Writer::new(store.clone(), layout.clone(), &self.0).write_pending().await
    }

    /// The rebuild has seen the topics' ids too, and has none of a file whose timings it drops.
    async fn merge_shared(&self, _: &PeriodStore, _: &StagedKeys, _: DateRange) -> StoreResult<Vec<(String, String)>> {
        Ok(keys::IDS.map(|name| (name.into(), name.into())).into())
    }

    /// For what a killed process has left.
    async fn tidy(&self, store: &PeriodStore, layout: &Layout) -> StoreResult<()> {
        self.settle(store, layout).await
    }

    fn periods_in_format_1(&self, date: NaiveDate) -> Vec<Period> {
        vec![Period::day(date)]
    }

    async fn migrate(&self, store: &PeriodStore, layout: &Layout, _: &[NaiveDate]) -> StoreResult<()> {
        format_1::migrate(store, layout).await
    }
}
