//! From an earlier format. The first step raises the format, which stops every worker of the earlier format before
//! its next write. All later steps can be repeated, and the last one opens the keyspace to writers.

use std::sync::LazyLock;

use chrono::NaiveDate;

use super::complete_since::CompleteSince;
use super::index::{Change, Listed};
use super::layout::Stage;
use super::meta::Meta;
use super::{Layout, PeriodStore, Retention};
use crate::calendar::{Moment, Period};
use crate::pipeline::fed_files::Stamp;
use crate::stores::StoreResult;
use crate::stores::checkpoint::CompareAndSet;
use crate::stores::redis::{Call, Script};

/// Not through `refusal()`: a rebuild of the earlier format may have the hold, and can no longer swap.
static BEGIN: LazyLock<Script> = LazyLock::new(|| {
    Script::new("allow-oom", "if not (layout_changed() or updates_conflict()) then apply_updates() end")
});
static LIST: LazyLock<Script> = LazyLock::new(|| {
    Script::new("", "if not layout_changed() then while args_read < #ARGV do index(arg(), '') end end")
});

impl PeriodStore {
    /// Format 1 has no `stored` layout.
    pub(super) async fn begin_migration(&self, from: u32, stored: Option<&Layout>) -> StoreResult<()> {
        let layout = match stored {
            Some(stored) if stored.is_ready() => stored.changed(|layout| layout.stage = Stage::Converting),
            // An earlier release was killed in its own migration.
            Some(stored) => stored.clone(),
            None => self.new_layout().changed(|layout| layout.stage = Stage::Migrating),
        };
        let format = self.keyspace.format;
        let updates = [
            CompareAndSet::new("format", from.to_string(), format.to_string()),
            CompareAndSet::new("layout", stored.map_or("", Layout::text), layout.text()),
        ];
        tracing::info!("{}: migrating what Redis holds to format {format}", self.name);
        let mut call = stored.map_or_else(Call::default, |stored| stored.call(&self.calendar));
        self.keyspace.run(&BEGIN, call.compare_and_set(&self.keyspace.key("meta"), &updates)).await
    }

    /// From a format that has a layout.
    pub(super) async fn convert(&self, layout: &Layout) -> StoreResult<()> {
        self.data.migrate(self, layout, &[]).await?;
        self.note_unknown_files().await?;
        let ready = layout.changed(|ready| ready.stage = Stage::Ready);
        self.set_meta(layout.call(&self.calendar), &[layout.update_to(&ready)]).await.map(drop)
    }

    /// An earlier format did not list the files that it was fed.
    async fn note_unknown_files(&self) -> StoreResult<()> {
        let checkpoints = self.keyspace.key("checkpoints");
        let stamp = Stamp::UNKNOWN_FILES.text();
        self.keyspace.redis.run(redis::cmd("HSETNX").arg(checkpoints).arg(Stamp::FIELD).arg(stamp)).await
    }

    /// From format 1.
    pub(super) async fn migrate(&self, meta: &Meta, layout: &Layout) -> StoreResult<()> {
        // These names stay in the index, where nothing else reads them, so that a repeat finds them.
        let dates: Vec<NaiveDate> = self.index().await?.keys().filter_map(|name| name.parse().ok()).collect();
        let periods: Vec<Period> = dates.iter().flat_map(|date| self.data.periods_in_format_1(*date)).collect();
        let retentions = self.retentions_in_use(&periods).await?;
        let of_days = |days: Option<&u32>| {
            let units = periods.iter().map(|period| period.unit);
            let found = days.map(|days| Retention { days: Retention::of(units, *days).days, ..self.retention.clone() });
            found.unwrap_or_else(|| self.retention.clone())
        };
        let shortest = of_days(retentions.iter().min());
        let longest = of_days(retentions.iter().max());

        let mut names: Vec<String> = periods.iter().map(Period::to_string).collect();
        if !self.data.has_ids() {
            names.extend(dates.iter().copied().map(Listed::counted_lines).chain(self.keyspace.names("files:").await?));
        }
        for names in names.chunks(1000) {
            let mut call = Call::expecting(layout.text(), longest.shared_expiry(&self.calendar));
            self.keyspace.run::<()>(&LIST, call.arg(names)).await?;
        }
        let mut working = layout.clone();
        working.retention = longest.clone();
        self.data.migrate(self, &working, &dates).await?;
        self.note_unknown_files().await?;
        self.set_expiries(&working, &longest, Change::Extend).await?;

        let ready = layout.changed(|ready| (ready.stage, ready.retention) = (Stage::Ready, longest));
        let updates = [
            layout.update_to(&ready),
            meta.update_complete_since(&CompleteSince::beginning(&shortest, &self.calendar)),
        ];
        self.set_meta(working.call(&self.calendar), &updates).await.map(drop)
    }

    /// Format 1 did not store its retention, but each key's expiry tells it.
    async fn retentions_in_use(&self, periods: &[Period]) -> StoreResult<Vec<u32>> {
        let none = Retention {
            days: Retention::of(periods.iter().map(|period| period.unit), 0).days,
            ..self.retention.clone()
        };
        let mut retentions = Vec::new();
        for period in periods {
            for name in self.data.keys(&self.keyspace, *period).await? {
                let expiry: i64 =
                    self.keyspace.redis.run(redis::cmd("EXPIRETIME").arg(self.keyspace.key(name))).await?;
                let after_end = expiry * Moment::SECOND - none.expiry(&self.calendar, *period).0;
                retentions.extend(
                    (expiry > 0).then(|| ((after_end + Moment::DAY / 2) / Moment::DAY).clamp(0, 36_500) as u32),
                );
            }
        }
        Ok(retentions)
    }
}
