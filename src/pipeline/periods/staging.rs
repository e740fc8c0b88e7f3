//! A rebuild in Redis. It fills a keyspace of its own, within the live one.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use chrono::NaiveDate;
use tokio_util::task::AbortOnDropHandle;

use super::index::{INDEX, Listed};
use super::layout::Stage;
use super::store::RedisHold;
use super::swap::PLAN;
use super::{Layout, PeriodStore, StagedKeys};
use crate::calendar::DateRange;
use crate::decode::Amount;
use crate::pipeline::{Hold, Projection, Shelves, Side, Staging};
use crate::stores::checkpoint::{Checkpoints, Commit, CompareAndSet, Shelf};
use crate::stores::{StoreError, StoreResult};
use crate::util::unique_token;

const NEXT_INDEX: &str = "next:periods";
/// For the answer to a swap that was sent.
const SWAP_PATIENCE: Duration = Duration::from_secs(15);

pub struct RedisStaging {
    live: PeriodStore,
    staged: StagedKeys,
    /// The live layout when the rebuild began.
    began: Layout,
    token: String,
    range: DateRange,
    needs_everything: bool,
    lease: AbortOnDropHandle<()>,
}

impl RedisStaging {
    pub fn staged_store(&self) -> &PeriodStore {
        &self.staged.store
    }

    pub async fn start(store: &PeriodStore, asked: DateRange, dry_run: bool) -> StoreResult<Self> {
        let token = unique_token();
        let mut live = store.clone();
        // Replacing every period is how the zone is changed.
        if asked.is_everything() {
            live.keyspace = live.keyspace.in_any_zone();
        }
        let meta = live.meta().await?;
        let is_migrated = !meta.is_before(store.keyspace.format);
        let layout = match meta.layout {
            _ if !dry_run => live.open_under_any_definition().await?,
            Some(layout) if layout.is_ready() && is_migrated => layout,
            None if is_migrated => store.new_layout(),
            _ => return Err(StoreError::Fatal(format!("{} is not migrated yet; start a worker first", store.name))),
        };
        let retention = layout.retention.joined(&store.retention);
        let range = retention.whole_periods(asked, store.calendar.today());
        if let Some(why) = store.mismatch(&layout).await.filter(|_| !range.is_everything()) {
            return Err(StoreError::Fatal(format!("--since and --until cannot be given, since {why}")));
        }
        let needs_everything = store.has_other_definition(&layout) || store.other_zone().await?.is_some();
        live.remove_abandoned_staging(&layout).await?;
        live.renew_staging(&token).await?;
        let leased = live.clone();
        let own = token.clone();
        let lease = AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                tokio::time::sleep(Duration::from_secs(2)).await;
                leased.renew_staging(&own).await.ok();
            }
        }));

        let staged =
            PeriodStore { keyspace: store.keyspace.staging(&token), retention, catalog: None, ..store.clone() };
        let staged_layout = layout.changed(|new| {
            new.retention = staged.retention.clone();
            new.definition = staged.definition.clone();
            new.revision.clone_from(&token);
        });
        let staged = StagedKeys::create(staged, staged_layout).await?;
        Ok(Self { live, staged, began: layout, token, range, needs_everything, lease })
    }

    fn replaces(&self, name: &str) -> bool {
        Listed::parse(name).and_then(Listed::first_day).is_some_and(|day| self.range.contains(day))
    }

    /// Another rebuild may have been swapped in meanwhile, which does this one no harm.
    async fn live_layout(&self) -> StoreResult<Layout> {
        let began = &self.began;
        let now = self.live.open_under_any_definition().await?;
        if now.salt != began.salt {
            self.staged.verify().await?;
        }
        match (&now.salt, now.generation, &now.retention) == (&began.salt, began.generation, &began.retention) {
            true => Ok(now),
            false => Err(StoreError::Fatal("the retention was changed during the rebuild; run it again".into())),
        }
    }

    async fn try_swap(&self, updates: &[CompareAndSet]) -> StoreResult<Commit> {
        let live = &self.live;
        let staged = &self.staged.store;
        let was_made = redis::cmd("HEXISTS").arg(staged.keyspace.key("meta")).arg("swapped").to_owned();
        if live.keyspace.redis.run(&was_made).await? {
            return Ok(Commit::Done);
        }
        let layout = self.live_layout().await?;
        let meta = live.meta().await?;
        let mut kept = meta.complete_since();
        kept.replace(&staged.meta().await?.complete_since(), self.range, &staged.retention, &live.calendar);
        let swapping = self.staged.layout.changed(|swapping| swapping.stage = Stage::Swapping(self.token.clone()));
        let mut call = live.committing(&layout, updates);
        call.holding(&self.token).compare_and_set(&staged.keyspace.key("checkpoints"), &[self.staged.link(0)]);
        // Old keys are left until the swap has ended, so the next opening makes the store public, and not this step.
        let public = meta.update_public(meta.is_public && live.is_public);
        call.compare_and_set(
            &live.keyspace.key("meta"),
            &[layout.update_to(&swapping), meta.update_complete_since(&kept), public],
        );
        let commit = live.swap_step(call, &swapping, &self.token, staged.keyspace.zone).await?;
        if commit != Commit::Done {
            self.staged.verify().await?;
        }
        Ok(commit)
    }
}

#[async_trait]
impl Staging for RedisStaging {
    fn projection(&self) -> Box<dyn Projection> {
        self.staged.projection()
    }

    fn shelves(&self) -> Arc<dyn Shelves> {
        Arc::new(self.staged.store.clone())
    }

    fn needs_everything(&self) -> bool {
        self.needs_everything
    }

    fn range(&self) -> DateRange {
        self.range
    }

    fn first_day(&self) -> Option<NaiveDate> {
        self.range.since.max(Some(self.staged.store.retention.horizon(self.live.calendar.today())))
    }

    fn next_start(&self, day: NaiveDate) -> Option<NaiveDate> {
        self.staged.store.retention.next_start(day, self.live.calendar.today())
    }

    fn hold(&self) -> Arc<dyn Hold> {
        Arc::new(RedisHold { keyspace: self.live.keyspace.clone(), token: self.token.clone() })
    }

    async fn live_checkpoints(&self) -> StoreResult<Checkpoints> {
        self.live.checkpoints().await
    }

    async fn prepare(&mut self) -> StoreResult<()> {
        let live = &self.live;
        let staged = &self.staged.store;
        let data = &self.live.data;
        data.settle(staged, &self.staged.layout).await?;
        let layout = live.peek().await?.unwrap_or_else(|| self.began.clone());
        // What has stopped the live side may be the reason for a rebuild of everything.
        let settled = data.settle(live, &layout).await;
        let mut renames: Vec<(String, String)> = match self.range.is_everything() {
            true => data.shared_keys().iter().map(|name| ((*name).into(), (*name).into())).collect(),
            false => settled.and(data.merge_shared(live, &self.staged, self.range).await)?,
        };
        renames.extend(Shelf::NAMES.map(|name| (name.into(), name.into())));
        let mut keys = BTreeSet::new();
        let mut index = Vec::new();
        for (side, store) in [(Side::Live, live), (Side::Staged, staged)] {
            for (name, value) in store.index().await? {
                let is_replaced = self.replaces(&name);
                let listed = Listed::parse(&name);
                if is_replaced {
                    keys.extend(store.keys_of(&name).await?);
                }
                // Both sides keep their fingerprints of files among the live keys.
                if matches!(listed, Some(Listed::Files)) || (listed.is_some() && is_replaced == (side == Side::Staged))
                {
                    index.extend([name, value]);
                }
            }
        }
        renames.extend(keys.into_iter().map(|name| (name.clone(), name)).chain([(NEXT_INDEX.into(), INDEX.into())]));
        let plan: Vec<String> = renames.iter().map(|(from, to)| format!("{from}\0{to}")).collect();
        for (name, command, values) in [(NEXT_INDEX, "HSET", index), (PLAN, "RPUSH", plan)] {
            self.staged.clear(name).await?;
            self.staged.append(name, command, &values).await?;
        }
        self.staged.verify_settled().await
    }

    async fn totals(&self, side: Side) -> StoreResult<Vec<(String, Amount)>> {
        let store = if side == Side::Live { &self.live } else { &self.staged.store };
        let Some(layout) = store.peek().await? else { return Ok(Vec::new()) };
        store.data.settle(store, &layout).await.ok();
        let mut totals = Vec::new();
        for period in store.periods().await? {
            if self.range.contains(period.first_day)
                && layout.retention.expiry(&store.calendar, period) > store.calendar.now()
            {
                totals.extend(store.data.total(store, &layout, period).await?);
            }
        }
        Ok(totals)
    }

    async fn swap(&mut self, updates: &[CompareAndSet]) -> StoreResult<Commit> {
        let started = Instant::now();
        loop {
            match self.try_swap(updates).await {
                Err(StoreError::Transient(_)) if started.elapsed() < SWAP_PATIENCE => {
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
                Ok(Commit::Done) => return self.live.open_under_any_definition().await.map(|_| Commit::Done),
                other => return other,
            }
        }
    }

    async fn discard(&mut self) -> StoreResult<()> {
        self.lease.abort();
        self.hold().release().await?;
        match self.live.peek().await?.unwrap_or_else(|| self.live.new_layout()) {
            // The next writer finishes that swap.
            layout if layout.stage == Stage::Swapping(self.token.clone()) => Ok(()),
            layout => self.live.remove_staging(&layout, &self.token, true).await,
        }
    }
}
