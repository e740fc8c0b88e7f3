//! Opens a keyspace of periods, and changes its retention.

use std::sync::Arc;

use super::complete_since::CompleteSince;
use super::index::ExpiryChange;
use super::layout::Stage;
use super::meta::Meta;
use super::store::{PeriodStore, RedisHold, retry_while_busy};
use super::{Layout, Retention};
use crate::calendar::{Moment, Period};
use crate::pipeline::{Hold, keep_holding};
use crate::stores::checkpoint::CompareAndSet;
use crate::stores::redis::Call;
use crate::stores::{StoreError, StoreResult};
use crate::util::unique_token;

impl PeriodStore {
    /// Creates or migrates the keyspace, finishes what a killed process began, and raises the stored retention to the
    /// retention of the settings.
    pub async fn open(&self) -> StoreResult<Layout> {
        self.verify_eviction_policy().await?;
        self.open_under_own_definition().await
    }

    async fn open_under_own_definition(&self) -> StoreResult<Layout> {
        let layout = self.open_under_any_definition().await?;
        if let Some(why) = self.mismatch(&layout).await {
            return Err(StoreError::Transient(why));
        }
        Ok(layout)
    }

    pub(super) async fn open_under_any_definition(&self) -> StoreResult<Layout> {
        let layout = retry_while_busy(|| Box::pin(self.open_step())).await?;
        debug_assert!(layout.is_ready(), "an opened keyspace is ready");
        Ok(layout)
    }

    /// Does the next thing that the keyspace needs. Returns the layout once the keyspace is open.
    async fn open_step(&self) -> StoreResult<Option<Layout>> {
        let meta = self.meta().await?;
        let Some(layout) = &meta.layout else {
            if meta.format == Some(1) {
                self.begin_migration(1, None).await?;
            } else {
                self.create(&self.new_layout()).await?;
            }
            return Ok(None);
        };

        let raised_retention = layout.retention.joined(&self.retention);
        match &layout.stage {
            Stage::Swapping(token) => self.finish_swap(layout, token).await?,
            _ if meta.is_before(self.keyspace.format) => {
                self.begin_migration(meta.format.unwrap_or_default(), Some(layout)).await?;
            }
            Stage::Migrating => self.migrate_format_1(&meta, layout).await?,
            Stage::Converting => self.with_stored_calendar(layout).migrate_later_format(layout).await?,
            // A mistaken declaration must not change what is stored.
            Stage::Ready if raised_retention != layout.retention && !self.has_other_definition(layout) => {
                self.change_retention(layout, raised_retention, ExpiryChange::Extend).await?;
            }
            Stage::Ready if self.may_lack_erasures(layout) => self.adopt_erasures(layout).await?,
            Stage::Ready => {
                let updates = self.pending_meta_updates(&meta, layout);
                if !updates.is_empty() {
                    self.set_meta(layout.call(&self.calendar), &updates).await?;
                }
                // Only a changed layout calls for another step. Under constant evictions there is always more to note.
                if updates.iter().all(|update| update.field != "layout") {
                    return Ok(meta.layout);
                }
            }
        }
        Ok(None)
    }

    /// The store with the weeks and days that `layout` was counted in. Work on stored figures needs this store, since a
    /// changed declaration may have other weeks and days.
    pub(super) fn with_stored_calendar(&self, layout: &Layout) -> Self {
        Self { calendar: self.calendar.with_boundaries(layout.retention.boundaries), ..self.clone() }
    }

    /// What the meta hash has yet to note: evictions, new topics, and whether the figures are public.
    fn pending_meta_updates(&self, meta: &Meta, layout: &Layout) -> Vec<CompareAndSet> {
        let mut updates = Vec::new();
        let mut complete_since = meta.complete_since();
        if complete_since.has_new_evictions(&meta.evictions) {
            complete_since.note_evictions(&meta.evictions, self.calendar.now());
            updates.push(meta.update_complete_since(&complete_since));
        }
        if self.has_other_definition(layout) {
            return updates;
        }

        if meta.is_public != self.is_public {
            updates.push(meta.update_public(self.is_public));
        }
        if let Some(stored) = &layout.definition
            && let Some(declared) = &self.definition
            && let Some(widened) = stored.with_topics_of(declared)
        {
            let next = layout.changed(|next| next.definition = Some(widened));
            updates.push(layout.update_to(&next));
        }
        updates
    }

    pub(super) async fn create(&self, layout: &Layout) -> StoreResult<()> {
        if let Some(entry) = &self.declared {
            entry.list.add(&self.name, &entry.tag).await?;
        }

        // The format is compared too, and is never expected to be 1. So the updates conflict if a worker of format 1
        // has begun meanwhile.
        let stored_format = self.meta_field("format").await?;
        let expected_format = stored_format.filter(|format| format != "1").unwrap_or_default();

        // Earlier evictions took nothing of this store, unless they took its meta hash and left its checkpoints.
        let mut complete_since = CompleteSince::beginning(&layout.retention, &self.calendar);
        if self.checkpoints().await?.is_empty() {
            complete_since.evictions = self.meta().await?.evictions;
        }

        // `changed` gives a new layout its text.
        let layout_to_store = layout.changed(|_| {});
        let updates = [
            CompareAndSet::new("format", expected_format, self.keyspace.format.to_string()),
            CompareAndSet::new("layout", "", layout_to_store.text()),
            CompareAndSet::new("kept", "", complete_since.text()),
            self.update_reading_zone().await?,
        ];
        self.set_meta(Call::default(), &updates).await?;
        Ok(())
    }

    /// Returns whether the retention was changed. Commits are held back meanwhile, so that no key is written under
    /// the old retention.
    async fn change_retention(&self, layout: &Layout, retention: Retention, change: ExpiryChange) -> StoreResult<bool> {
        let hold = Arc::new(RedisHold { keyspace: self.keyspace.clone(), token: unique_token() });
        if !hold.take().await? {
            return Ok(false);
        }

        let changed = tokio::select! {
            changed = self.change_under_hold(layout, retention, change, &hold.token) => changed,
            never = keep_holding(hold.clone()) => match never {},
        };
        hold.release().await?;
        changed
    }

    /// Expiries are extended before the new layout is stored, and shortened afterwards. So a process that is killed in
    /// between leaves no period that counts as complete although its keys are gone.
    async fn change_under_hold(
        &self,
        old: &Layout,
        retention: Retention,
        change: ExpiryChange,
        token: &str,
    ) -> StoreResult<bool> {
        debug_assert!(old.is_ready(), "the retention does not change during a migration or a swap");
        let is_extension = change == ExpiryChange::Extend;
        let new = old.changed(|new| {
            new.retention = retention;
            new.revision = unique_token();
            if is_extension {
                let old_horizon = old.retention.horizon(self.calendar.today());
                new.expired_before = old.expired_before.max(Some(old_horizon));
                new.generation = old.generation.saturating_add(1);
            }
        });

        if is_extension {
            self.data.settle(self, old).await?;
            self.set_expiries(old, &old.retention, ExpiryChange::RemoveExpired).await?;
            self.set_expiries(old, &new.retention, ExpiryChange::Extend).await?;
        }

        let meta = self.meta().await?;
        let latest_event = self.latest_possible_event(&old.retention).await?;
        let has_ids = self.data.has_ids();
        let mut complete_since = meta.complete_since();
        complete_since.change_retention(&old.retention, &new.retention, has_ids, latest_event, &self.calendar);

        let mut call = old.call(&self.calendar);
        call.holding(token);
        let updates = [old.update_to(&new), meta.update_complete_since(&complete_since)];
        if !self.set_meta(call, &updates).await? {
            return Ok(false);
        }

        if change == ExpiryChange::Shorten {
            self.set_expiries(&new, &new.retention, ExpiryChange::Shorten).await?;
        }
        Ok(true)
    }

    /// No stored event is later than this time. Events may lie up to a day ahead, and the shortest kind of period
    /// tells best whether any event does.
    async fn latest_possible_event(&self, retention: &Retention) -> StoreResult<Moment> {
        let now = self.calendar.now();
        let periods = self.periods().await?;
        let shortest_unit = retention.units().next();

        let mut latest = now;
        for period in periods {
            if Some(period.unit) == shortest_unit {
                latest = latest.max(Moment(self.calendar.end(period).0 - 1));
            }
        }
        Ok(latest.min(Moment(now.0 + Moment::DAY)))
    }

    /// A remark for the user, if the stored retention is longer than the settings ask for.
    pub fn retention_note(&self, layout: &Layout) -> Option<String> {
        if self.retention.joined(&layout.retention) == self.retention || self.has_other_definition(layout) {
            return None;
        }
        Some(format!(
            "{} keeps more than its settings ask for, since another process asked for that; `tallyd prune` shows \
            what could go",
            self.name
        ))
    }

    /// What `prune` would do, in words.
    pub async fn surplus(&self) -> StoreResult<Vec<String>> {
        let Some(layout) = self.peek().await? else {
            return Ok(Vec::new());
        };
        if self.has_other_definition(&layout) {
            return Ok(Vec::new());
        }

        let periods = self.periods().await?;
        let now = self.calendar.now();
        let would_be_removed = |period: Period| {
            self.retention.expiry(&self.calendar, period) <= now
                && layout.retention.expiry(&self.calendar, period) > now
        };

        let mut surplus = Vec::new();
        for (unit, stored_days) in &layout.retention.days {
            let change = match self.retention.days.get(unit) {
                None => "no longer kept".to_owned(),
                Some(days) if days < stored_days => format!("kept for {days} days in place of {stored_days}"),
                Some(_) => continue,
            };
            let removed: Vec<Period> =
                periods.iter().copied().filter(|period| period.unit == *unit && would_be_removed(*period)).collect();
            let removal = match removed[..] {
                [] => "none goes now".to_owned(),
                [only] => format!("{only} goes"),
                [first, .., last] => format!("{} go, {first} to {last}", removed.len()),
            };
            surplus.push(format!("periods of kind {}: {change}; {removal}", unit.name()));
        }
        Ok(surplus)
    }

    /// Lowers the stored retention to the retention of the settings.
    pub async fn prune(&self) -> StoreResult<()> {
        let attempt = || async {
            let layout = self.open_under_own_definition().await?;
            let is_done = self.change_retention(&layout, self.retention.clone(), ExpiryChange::Shorten).await?;
            Ok(is_done.then_some(()))
        };
        retry_while_busy(attempt).await
    }

    /// Does a step of background work. A thorough step also walks the index, and removes what has expired.
    pub async fn tidy(&self, is_thorough: bool) -> StoreResult<Layout> {
        let layout = self.open_under_any_definition().await?;
        self.remove_abandoned_staging(&layout).await?;

        let store = self.with_stored_calendar(&layout);
        if is_thorough {
            store.set_expiries(&layout, &layout.retention, ExpiryChange::RemoveExpired).await?;
        }
        store.data.tidy(&store, &layout).await?;
        Ok(layout)
    }
}
