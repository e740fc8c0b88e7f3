//! Opens a keyspace of periods, and changes its retention.

use std::sync::Arc;

use super::complete_since::CompleteSince;
use super::index::Change;
use super::layout::Stage;
use super::meta::Meta;
use super::store::{PeriodStore, RedisHold, persist};
use super::{Layout, Retention};
use crate::calendar::{Moment, Period};
use crate::pipeline::{Hold, keep_holding};
use crate::stores::checkpoint::CompareAndSet;
use crate::stores::redis::Call;
use crate::stores::{StoreError, StoreResult};
use crate::util::unique_token;

impl PeriodStore {
    /// Creates or migrates the keyspace, finishes what a killed process began, and raises its retention to
    /// that of the settings.
    pub async fn open(&self) -> StoreResult<Layout> {
        self.verify_eviction_policy().await?;
        self.open_under_own_definition().await
    }

    async fn open_under_own_definition(&self) -> StoreResult<Layout> {
        let layout = self.open_under_any_definition().await?;
        self.mismatch(&layout).await.map_or(Ok(layout), |why| Err(StoreError::Transient(why)))
    }

    pub(super) async fn open_under_any_definition(&self) -> StoreResult<Layout> {
        persist(|| Box::pin(self.open_step())).await
    }

    async fn open_step(&self) -> StoreResult<Option<Layout>> {
        let meta = self.meta().await?;
        match &meta.layout {
            None if meta.format == Some(1) => self.begin_migration(1, None).await?,
            None => self.create(&self.new_layout()).await?,
            Some(layout) => match (&layout.stage, layout.retention.joined(&self.retention)) {
                (Stage::Swapping(token), _) => self.finish_swap(layout, token).await?,
                _ if meta.is_before(self.keyspace.format) => {
                    self.begin_migration(meta.format.unwrap_or_default(), Some(layout)).await?;
                }
                (Stage::Migrating, _) => self.migrate(&meta, layout).await?,
                (Stage::Converting, _) => self.convert(layout).await?,
                // A mistaken declaration must not change what is stored.
                (Stage::Ready, raised) if raised == layout.retention || self.has_other_definition(layout) => {
                    let updates = self.upkeep(&meta, layout);
                    if updates.is_empty() {
                        return Ok(meta.layout);
                    }
                    self.set_meta(layout.call(&self.calendar), &updates).await?;
                    // Under constant evictions there is always more to note.
                    if updates.iter().all(|step| step.field != "layout") {
                        return Ok(meta.layout);
                    }
                }
                (Stage::Ready, raised) => self.change_retention(layout, raised, Change::Extend).await.map(drop)?,
            },
        }
        Ok(None)
    }

    /// What the meta hash has yet to note: evictions, new topics, and whether the figures are public.
    fn upkeep(&self, meta: &Meta, layout: &Layout) -> Vec<CompareAndSet> {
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
        let definitions = layout.definition.as_ref().zip(self.definition.as_ref());
        if let Some(widened) = definitions.and_then(|(stored, own)| stored.with_topics_of(own)) {
            updates.push(layout.update_to(&layout.changed(|new| new.definition = Some(widened))));
        }
        updates
    }

    pub(super) async fn create(&self, layout: &Layout) -> StoreResult<()> {
        if let Some(entry) = &self.catalog {
            entry.catalog.add(&self.name, &entry.tag).await?;
        }
        // The format is compared too, in case a worker of format 1 has begun meanwhile.
        let format: Option<String> =
            self.keyspace.redis.run(redis::cmd("HGET").arg(self.keyspace.key("meta")).arg("format")).await?;
        // Earlier evictions took nothing of this store, unless they took its meta hash and left its checkpoints.
        let mut complete_since = CompleteSince::beginning(&layout.retention, &self.calendar);
        if self.checkpoints().await?.is_empty() {
            complete_since.evictions = self.meta().await?.evictions;
        }
        let updates = [
            CompareAndSet::new(
                "format",
                format.filter(|format| format != "1").unwrap_or_default(),
                self.keyspace.format.to_string(),
            ),
            CompareAndSet::new("layout", "", layout.changed(|_| {}).text()),
            CompareAndSet::new("kept", "", complete_since.text()),
        ];
        self.set_meta(Call::default(), &updates).await.map(drop)
    }

    /// Returns whether it was done. It holds commits back, so that no key is written under the old retention.
    async fn change_retention(&self, layout: &Layout, retention: Retention, change: Change) -> StoreResult<bool> {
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

    /// Expiries are extended before the layout says so and shortened after it, so that a process which is
    /// killed in between leaves no period that passes for whole and is gone.
    async fn change_under_hold(
        &self,
        old: &Layout,
        retention: Retention,
        change: Change,
        token: &str,
    ) -> StoreResult<bool> {
        let new = old.changed(|new| {
            new.retention = retention;
            new.revision = unique_token();
            let horizon = (change == Change::Extend).then(|| old.retention.horizon(self.calendar.today()));
            new.expired_before = old.expired_before.max(horizon);
            new.generation = old.generation.saturating_add((change == Change::Extend).into());
        });
        if change == Change::Extend {
            self.data.settle(self, old).await?;
            self.set_expiries(old, &old.retention, Change::Forget).await?;
            self.set_expiries(old, &new.retention, Change::Extend).await?;
        }
        let meta = self.meta().await?;
        let now = self.calendar.now();
        // Events may lie a day ahead, and the shortest kind of period tells best whether any does.
        let stored =
            self.periods().await?.into_iter().filter(|period| Some(period.unit) == old.retention.units().next());
        let latest_event = stored.map(|period| Moment(self.calendar.end(period).0 - 1)).max().unwrap_or(now);
        let latest_event = latest_event.clamp(now, Moment(now.0 + Moment::DAY));
        let mut complete_since = meta.complete_since();
        complete_since.change_retention(
            (&old.retention, &new.retention),
            self.data.has_ids(),
            latest_event,
            &self.calendar,
        );
        let mut call = old.call(&self.calendar);
        call.holding(token);
        if !self.set_meta(call, &[old.update_to(&new), meta.update_complete_since(&complete_since)]).await? {
            return Ok(false);
        }
        if change == Change::Shorten {
            self.set_expiries(&new, &new.retention, Change::Shorten).await?;
        }
        Ok(true)
    }

    /// Says so if more is kept than the settings ask for.
    pub fn retention_note(&self, layout: &Layout) -> Option<String> {
        (self.retention.joined(&layout.retention) != self.retention && !self.has_other_definition(layout)).then(|| {
            format!(
                "{} keeps more than its settings ask for, since another process asked for that; `tallyd prune` shows \
                what could go",
                self.name
            )
        })
    }

    /// What `prune` would do, in words.
    pub async fn surplus(&self) -> StoreResult<Vec<String>> {
        let Some(layout) = self.peek().await?.filter(|layout| !self.has_other_definition(layout)) else {
            return Ok(Vec::new());
        };
        let periods = self.periods().await?;
        let now = self.calendar.now();
        let goes = |period: &&Period| {
            self.retention.expiry(&self.calendar, **period) <= now
                && layout.retention.expiry(&self.calendar, **period) > now
        };
        let mut surplus = Vec::new();
        for (unit, stored) in &layout.retention.days {
            let change = match self.retention.days.get(unit) {
                None => "no longer kept".into(),
                Some(days) if days < stored => format!("kept for {days} days in place of {stored}"),
                Some(_) => continue,
            };
            let going: Vec<&Period> = periods.iter().filter(|period| period.unit == *unit).filter(goes).collect();
            let removal = match going[..] {
                [] => "none goes now".into(),
                [only] => format!("{only} goes"),
                [first, .., last] => format!("{} go, {first} to {last}", going.len()),
            };
            surplus.push(format!("periods of kind {}: {change}; {removal}", unit.name()));
        }
        Ok(surplus)
    }

    /// Lowers the stored retention to that of the settings.
    pub async fn prune(&self) -> StoreResult<()> {
        let attempt = || async {
            let layout = self.open_under_own_definition().await?;
            Ok(self.change_retention(&layout, self.retention.clone(), Change::Shorten).await?.then_some(()))
        };
        persist(attempt).await
    }

    /// A step of background work. `thorough` also walks the index.
    pub async fn tidy(&self, thorough: bool) -> StoreResult<Layout> {
        let layout = self.open_under_any_definition().await?;
        self.remove_abandoned_staging(&layout).await?;
        if thorough {
            self.set_expiries(&layout, &layout.retention, Change::Forget).await?;
        }
        self.data.tidy(self, &layout).await?;
        Ok(layout)
    }
}
