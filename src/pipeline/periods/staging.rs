//! A rebuild in Redis. The rebuild fills a keyspace of its own, which lies within the live keyspace.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use chrono::NaiveDate;
use tokio_util::task::AbortOnDropHandle;

use super::index::{INDEX, IndexEntry};
use super::layout::Stage;
use super::meta::Meta;
use super::store::RedisHold;
use super::swap::{PLAN, plan_entry};
use super::{Layout, PeriodStore, StagedKeys};
use crate::calendar::DateRange;
use crate::decode::Amount;
use crate::pipeline::{Hold, Projection, Shelves, Side, Staging};
use crate::stores::checkpoint::{Checkpoints, Commit, CompareAndSet, Shelf};
use crate::stores::{StoreError, StoreResult};
use crate::util::unique_token;

/// The staged key that the swap renames to the live index.
const NEXT_INDEX: &str = "next:periods";
/// How long to keep trying for the answer to a swap that was sent.
const SWAP_PATIENCE: Duration = Duration::from_secs(15);
const SWAP_RETRY_PAUSE: Duration = Duration::from_millis(100);
const RENEW_LEASE_EVERY: Duration = Duration::from_secs(2);

pub struct RedisStaging {
    live: PeriodStore,
    staged: StagedKeys,
    /// The live layout when the rebuild began.
    initial_layout: Layout,
    token: String,
    range: DateRange,
    needs_everything: bool,
    /// How many erased items the staged keys are known to be free of.
    staged_purged: u64,
    lease_renewal: AbortOnDropHandle<()>,
}

/// What the live and the staged index together mean for the swap.
#[derive(Default)]
struct MergedIndex {
    /// The keys of either side that belong to the replaced days.
    replaced_keys: BTreeSet<String>,
    /// The index after the swap, as arguments of `HSET`.
    fields_and_values: Vec<String>,
}

/// A dry run must not open the live keyspace, since opening may change the keyspace.
fn layout_for_dry_run(store: &PeriodStore, meta: Meta) -> StoreResult<Layout> {
    let is_migrated = !meta.is_before(store.keyspace.format);
    match meta.layout {
        Some(layout) if is_migrated && layout.is_ready() => Ok(layout),
        None if is_migrated => Ok(store.new_layout()),
        _ => Err(StoreError::Fatal(format!("{} is not migrated yet; start a worker first", store.name))),
    }
}

/// Renews a rebuild's lease until the handle is dropped.
fn keep_renewing_lease(live: PeriodStore, token: String) -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(tokio::spawn(async move {
        loop {
            tokio::time::sleep(RENEW_LEASE_EVERY).await;
            live.renew_staging(&token).await.ok();
        }
    }))
}

impl RedisStaging {
    pub fn staged_store(&self) -> &PeriodStore {
        &self.staged.store
    }

    pub async fn start(store: &PeriodStore, requested: DateRange, is_dry_run: bool) -> StoreResult<Self> {
        let token = unique_token();
        let mut live = store.clone();
        // Replacing every period is how the zone is changed.
        if requested.is_everything() {
            live.keyspace = live.keyspace.in_any_zone();
        }
        let meta = live.meta().await?;
        let layout =
            if is_dry_run { layout_for_dry_run(store, meta)? } else { live.open_under_any_definition().await? };

        let retention = layout.retention.joined(&store.retention);
        let range = retention.whole_periods(requested, store.calendar.today());
        if let Some(why) = store.mismatch(&layout).await
            && !range.is_everything()
        {
            return Err(StoreError::Fatal(format!("--since and --until cannot be given, since {why}")));
        }
        let needs_everything = store.has_other_definition(&layout) || store.other_zone().await?.is_some();

        live.remove_abandoned_staging(&layout).await?;
        live.renew_staging(&token).await?;
        let lease_renewal = keep_renewing_lease(live.clone(), token.clone());

        let staged_store =
            PeriodStore { keyspace: store.keyspace.staging(&token), retention, declared: None, ..store.clone() };
        let staged_layout = layout.changed(|new| {
            new.retention = staged_store.retention.clone();
            // The days outside a range stay, and so does the definition that they were stored under.
            if range.is_everything() {
                new.definition = staged_store.definition.clone();
            }
            new.revision.clone_from(&token);
        });
        let staged = StagedKeys::create(staged_store, staged_layout).await?;
        let staged_purged = layout.erased;
        Ok(Self { live, staged, initial_layout: layout, token, range, needs_everything, staged_purged, lease_renewal })
    }

    /// Takes out of the staged keys the items that were erased while the rebuild ran.
    async fn purge_staged(&mut self) -> StoreResult<()> {
        let Some(layout) = self.live.peek().await? else { return Ok(()) };
        if layout.erased > self.initial_layout.erased {
            let erased = self.live.erased_items(&layout).await?;
            self.live.data.purge(&self.staged.store, &self.staged.layout, &erased).await?;
            self.staged_purged = layout.erased;
        }
        Ok(())
    }

    /// Settles the live side, and returns the plan's entries for the keys that periods share.
    async fn plan_shared_keys(&self) -> StoreResult<Vec<String>> {
        let live = &self.live;
        let layout = live.peek().await?.unwrap_or_else(|| self.initial_layout.clone());
        let settling = live.data.settle(&live.with_stored_calendar(&layout), &layout).await;

        // A rebuild of everything ignores a failure to settle. That failure may be the reason for the rebuild.
        if self.range.is_everything() {
            return Ok(live.data.shared_keys().iter().map(|name| plan_entry(name, name)).collect());
        }

        let merging = live.data.merge_shared(live, &self.staged, self.range).await;
        settling?;
        let renames = merging?;
        Ok(renames.iter().map(|(staged_name, live_name)| plan_entry(staged_name, live_name)).collect())
    }

    /// The next index has the staged entries for the replaced days, and the live entries for all other days.
    async fn merge_indexes(&self) -> StoreResult<MergedIndex> {
        let mut merged = MergedIndex::default();
        for side in [Side::Live, Side::Staged] {
            let store = self.store_of(side);
            for (name, value) in store.index().await? {
                let Some(entry) = IndexEntry::parse(&name) else { continue };
                let is_replaced = entry.first_day().is_some_and(|day| self.range.contains(day));
                if is_replaced {
                    let keys = store.keys_of(&name).await?;
                    merged.replaced_keys.extend(keys);
                }

                let is_in_next_index = match (entry, side) {
                    // Both sides keep their fingerprints of files among the live keys.
                    (IndexEntry::Files, _) => true,
                    (_, Side::Staged) => is_replaced,
                    (_, Side::Live) => !is_replaced,
                };
                if is_in_next_index {
                    merged.fields_and_values.extend([name, value]);
                }
            }
        }
        Ok(merged)
    }

    fn store_of(&self, side: Side) -> &PeriodStore {
        match side {
            Side::Live => &self.live,
            Side::Staged => &self.staged.store,
        }
    }

    /// The current live layout, if this rebuild still fits the layout. Another rebuild may have been swapped in
    /// meanwhile, which does this rebuild no harm.
    async fn live_layout(&self) -> StoreResult<Layout> {
        let initial = &self.initial_layout;
        let current = self.live.open_under_any_definition().await?;

        let is_new_keyspace = current.salt != initial.salt;
        if is_new_keyspace {
            self.staged.verify().await?;
        }
        if is_new_keyspace || current.generation != initial.generation || current.retention != initial.retention {
            return Err(StoreError::Fatal("the retention was changed during the rebuild; run it again".into()));
        }
        Ok(current)
    }

    async fn try_swap(&self, updates: &[CompareAndSet]) -> StoreResult<Commit> {
        let live = &self.live;
        let staged = &self.staged.store;
        let staged_meta_key = staged.keyspace.key("meta");
        let is_swapped: bool =
            live.keyspace.redis.run(redis::cmd("HEXISTS").arg(staged_meta_key).arg("swapped")).await?;
        if is_swapped {
            return Ok(Commit::Done);
        }

        let layout = self.live_layout().await?;
        let meta = live.meta().await?;
        let staged_meta = staged.meta().await?;
        let mut complete_since = meta.complete_since();
        complete_since.replace(&staged_meta.complete_since(), self.range, &staged.retention, &live.calendar);

        let swapping = self.staged.layout.changed(|swapping| {
            swapping.stage = Stage::Swapping(self.token.clone());
            swapping.erased = layout.erased;
            // If an item was erased since the staged keys were purged, the keyspace is purged again after the swap.
            swapping.purged = layout.purged.min(self.staged_purged);
        });
        let meta_updates = [
            layout.update_to(&swapping),
            meta.update_complete_since(&complete_since),
            // Old keys remain until the swap has ended, so only the next opening may make the store public.
            meta.update_public(meta.is_public && live.is_public),
        ];
        let mut call = live.committing(&layout, updates);
        call.holding(&self.token);
        call.compare_and_set(&staged.keyspace.key("checkpoints"), &[self.staged.chain_check()]);
        call.compare_and_set(&live.keyspace.key("meta"), &meta_updates);
        if self.range.is_everything() {
            call.compare_and_set(&live.keyspace.key("meta"), &[live.update_reading_zone().await?]);
        }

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
        let horizon = self.staged.store.retention.horizon(self.live.calendar.today());
        self.range.since.max(Some(horizon))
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
        self.live.data.settle(&self.staged.store, &self.staged.layout).await?;
        self.purge_staged().await?;

        let mut plan = self.plan_shared_keys().await?;
        for name in Shelf::NAMES {
            plan.push(plan_entry(name, name));
        }
        let index = self.merge_indexes().await?;
        for name in &index.replaced_keys {
            plan.push(plan_entry(name, name));
        }
        plan.push(plan_entry(NEXT_INDEX, INDEX));

        self.staged.clear(NEXT_INDEX).await?;
        self.staged.append(NEXT_INDEX, "HSET", &index.fields_and_values).await?;
        self.staged.clear(PLAN).await?;
        self.staged.append(PLAN, "RPUSH", &plan).await?;
        self.staged.verify_settled().await
    }

    async fn totals(&self, side: Side) -> StoreResult<Vec<(String, Amount)>> {
        let store = self.store_of(side);
        let Some(layout) = store.peek().await? else { return Ok(Vec::new()) };
        let store = &store.with_stored_calendar(&layout);
        store.data.settle(store, &layout).await.ok();

        let mut totals = Vec::new();
        for period in store.periods().await? {
            let is_compared = self.range.contains(period.first_day)
                && layout.retention.expiry(&store.calendar, period) > store.calendar.now();
            if is_compared && let Some(total) = store.data.total(store, &layout, period).await? {
                totals.push(total);
            }
        }
        Ok(totals)
    }

    async fn swap(&mut self, updates: &[CompareAndSet]) -> StoreResult<Commit> {
        let started = Instant::now();
        loop {
            match self.try_swap(updates).await {
                Err(StoreError::Transient(_)) if started.elapsed() < SWAP_PATIENCE => {
                    tokio::time::sleep(SWAP_RETRY_PAUSE).await;
                }
                Ok(Commit::Done) => {
                    // Opening the keyspace makes the remaining renames.
                    let layout = self.live.open_under_any_definition().await?;
                    // The merge of the ledgers may have left corrections, and a ranking of files has no worker to apply
                    // them.
                    if !self.range.is_everything()
                        && let Err(error) = self.live.data.settle(&self.live, &layout).await
                    {
                        tracing::warn!(
                            "{} is rebuilt, but its last corrections wait for a worker or a replay: {error}",
                            self.live.name
                        );
                    }
                    return Ok(Commit::Done);
                }
                refused_or_failed => return refused_or_failed,
            }
        }
    }

    async fn discard(&mut self) -> StoreResult<()> {
        self.lease_renewal.abort();
        self.hold().release().await?;

        let layout = self.live.peek().await?.unwrap_or_else(|| self.live.new_layout());
        if layout.is_swapping_in(&self.token) {
            // The next writer finishes the swap, and needs the staged keys for that.
            return Ok(());
        }
        self.live.remove_staging(&layout, &self.token, true).await
    }
}
