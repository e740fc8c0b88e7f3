//! Migrates a keyspace from an earlier format. The first step raises the format, which stops every worker of the
//! earlier format before its next write. All later steps can be repeated. The last step opens the keyspace to writers.

use std::sync::LazyLock;

use chrono::NaiveDate;

use super::complete_since::CompleteSince;
use super::index::{ExpiryChange, IndexEntry};
use super::layout::Stage;
use super::meta::Meta;
use super::{Layout, PeriodStore, Retention};
use crate::calendar::{Moment, Period};
use crate::pipeline::fed_files::Stamp;
use crate::stores::StoreResult;
use crate::stores::checkpoint::CompareAndSet;
use crate::stores::redis::{Call, Script};

/// Does not call `refusal()`, and so ignores the hold. A rebuild of the earlier format may have the hold, but can no
/// longer swap.
static BEGIN: LazyLock<Script> = LazyLock::new(|| {
    Script::new("allow-oom", "if not (layout_changed() or updates_conflict()) then apply_updates() end")
});
static ADD_TO_INDEX: LazyLock<Script> = LazyLock::new(|| {
    Script::new("", "if not layout_changed() then while args_read < #ARGV do index(arg(), '') end end")
});

const NAMES_PER_SCRIPT: usize = 1000;
/// The longest retention that is inferred from the expiry of a key.
const MAX_RETENTION_DAYS: i64 = 36_500;

impl PeriodStore {
    /// `stored` is `None` for format 1, which has no layout.
    pub(super) async fn begin_migration(&self, old_format: u32, stored: Option<&Layout>) -> StoreResult<()> {
        let layout = match stored {
            Some(stored) if stored.is_ready() => stored.changed(|layout| layout.stage = Stage::Converting),
            // An earlier release was killed in its own migration.
            Some(stored) => stored.clone(),
            None => self.new_layout().changed(|layout| layout.stage = Stage::Migrating),
        };
        let format = self.keyspace.format;
        let updates = [
            CompareAndSet::new("format", old_format.to_string(), format.to_string()),
            CompareAndSet::new("layout", stored.map_or("", Layout::text), layout.text()),
        ];

        tracing::info!("{}: migrating what Redis holds to format {format}", self.name);
        let mut call = stored.map_or_else(Call::default, |stored| stored.call(&self.calendar));
        call.compare_and_set(&self.keyspace.key("meta"), &updates);
        self.keyspace.run(&BEGIN, &call).await
    }

    /// Migrates from a format that has a layout.
    pub(super) async fn migrate_later_format(&self, layout: &Layout) -> StoreResult<()> {
        self.data.migrate(self, layout, &[]).await?;
        self.note_unknown_files().await?;

        let ready = layout.changed(|ready| ready.stage = Stage::Ready);
        self.set_meta(layout.call(&self.calendar), &[layout.update_to(&ready)]).await?;
        Ok(())
    }

    /// An earlier format did not list the files that it was fed.
    async fn note_unknown_files(&self) -> StoreResult<()> {
        let checkpoints = self.keyspace.key("checkpoints");
        let stamp = Stamp::UNKNOWN_FILES.text();
        self.keyspace.redis.run(redis::cmd("HSETNX").arg(checkpoints).arg(Stamp::FIELD).arg(stamp)).await
    }

    pub(super) async fn migrate_format_1(&self, meta: &Meta, layout: &Layout) -> StoreResult<()> {
        // Format 1 listed dates in the index. The dates stay there, so that a repeated migration finds them. Nothing
        // else reads the dates.
        let dates: Vec<NaiveDate> = self.index().await?.keys().filter_map(|name| name.parse().ok()).collect();
        let periods: Vec<Period> = dates.iter().flat_map(|date| self.data.periods_in_format_1(*date)).collect();

        let days_in_use = self.retention_days_in_use(&periods).await?;
        let retention_for = |days: Option<&u32>| match days {
            Some(days) => self.uniform_retention(&periods, *days),
            None => self.retention.clone(),
        };
        let shortest = retention_for(days_in_use.iter().min());
        let longest = retention_for(days_in_use.iter().max());

        let names = self.index_names_of_format_1(&periods, &dates).await?;
        for chunk in names.chunks(NAMES_PER_SCRIPT) {
            let mut call = Call::expecting(layout.text(), longest.shared_expiry(&self.calendar));
            self.keyspace.run::<()>(&ADD_TO_INDEX, call.arg(chunk)).await?;
        }

        // This copy keeps the stored layout's text, so scripts accept the copy despite its other retention.
        let mut working = layout.clone();
        working.retention = longest.clone();
        self.data.migrate(self, &working, &dates).await?;
        self.note_unknown_files().await?;
        self.set_expiries(&working, &longest, ExpiryChange::Extend).await?;

        let ready = layout.changed(|ready| {
            ready.stage = Stage::Ready;
            ready.retention = longest;
        });
        let complete_since = CompleteSince::beginning(&shortest, &self.calendar);
        let updates = [layout.update_to(&ready), meta.update_complete_since(&complete_since)];
        self.set_meta(working.call(&self.calendar), &updates).await?;
        Ok(())
    }

    /// The names under which the index must list what format 1 stored.
    async fn index_names_of_format_1(&self, periods: &[Period], dates: &[NaiveDate]) -> StoreResult<Vec<String>> {
        let mut names: Vec<String> = periods.iter().map(Period::to_string).collect();
        if !self.data.has_ids() {
            let fingerprint_names = self.keyspace.names("files:").await?;
            names.extend(dates.iter().copied().map(IndexEntry::counted_lines));
            names.extend(fingerprint_names);
        }
        Ok(names)
    }

    /// A retention that keeps every kind of period among `periods` for `days`.
    fn uniform_retention(&self, periods: &[Period], days: u32) -> Retention {
        let units = periods.iter().map(|period| period.unit);
        Retention { days: Retention::of(units, days).days, ..self.retention.clone() }
    }

    /// Format 1 did not store its retention, so this infers the days of retention from the expiry of each key.
    async fn retention_days_in_use(&self, periods: &[Period]) -> StoreResult<Vec<u32>> {
        let zero_retention = self.uniform_retention(periods, 0);
        let mut days_in_use = Vec::new();
        for period in periods {
            for name in self.data.keys(&self.keyspace, *period).await? {
                let expiry_seconds: i64 =
                    self.keyspace.redis.run(redis::cmd("EXPIRETIME").arg(self.keyspace.key(name))).await?;
                // The key is missing, or never expires.
                if expiry_seconds <= 0 {
                    continue;
                }

                let period_end = zero_retention.expiry(&self.calendar, *period);
                let time_after_end = expiry_seconds * Moment::SECOND - period_end.0;
                let rounded_days = (time_after_end + Moment::DAY / 2) / Moment::DAY;
                days_in_use.push(rounded_days.clamp(0, MAX_RETENTION_DAYS) as u32);
            }
        }
        Ok(days_in_use)
    }
}
