//! Folds records into a batch, and commits the batch to the inbox and the journal.

use async_trait::async_trait;

use super::Engine;
use super::background::{BackgroundSettler, Demand};
use super::batch::{Arrival, Batch};
use super::dry_run::{self, DryRun};
use super::keys::{self, Ledger};
use super::ledger::LedgerView;
use super::queue::{self, APPEND};
use crate::calendar::Moment;
use crate::decode::Fields;
use crate::pipeline::periods::{Layout, PeriodStore};
use crate::pipeline::{Conflicts, DryRunReport, Outcome, Place, Projection};
use crate::stores::StoreResult;
use crate::stores::checkpoint::{Checkpoints, Commit, CompareAndSet};

/// Writers wait while the inbox or the journal has this many packets, which is about 25 MB of entries.
const MAX_WAITING_PACKETS: usize = 96;

pub struct Writer {
    engine: Engine,
    store: PeriodStore,
    layout: Layout,
    /// Marks this writer's entries, and so the conflicts that they bring.
    number: u32,
    batch: Batch,
    /// Whether this writer has committed any entry.
    has_entries: bool,
    /// Present while a commit may be unsettled.
    settler: Option<BackgroundSettler>,
    dry_run: Option<DryRun>,
}

impl Writer {
    pub fn new(engine: Engine, store: PeriodStore) -> Self {
        let layout = store.new_layout();
        let batch = Batch::new(engine.rules.as_ref(), &store.calendar, &layout);
        Self {
            engine,
            store,
            layout,
            number: fastrand::u32(..),
            batch,
            has_entries: false,
            settler: None,
            dry_run: None,
        }
    }

    /// Fails if the settler has failed, so that a backlog which cannot be settled does not grow.
    async fn check_settler(&mut self) -> StoreResult<()> {
        if let Some(settler) = self.settler.take() {
            self.settler = Some(settler.check().await?);
        }
        Ok(())
    }

    fn ask_settler(&mut self, demand: Demand) {
        let start = || BackgroundSettler::start(&self.engine, &self.store, &self.layout);
        self.settler.get_or_insert_with(start).ask(demand);
    }
}

#[async_trait]
impl Projection for Writer {
    async fn open(&mut self) -> StoreResult<()> {
        self.settler = None;
        self.layout = self.store.open().await?;
        self.batch = Batch::new(self.engine.rules.as_ref(), &self.store.calendar, &self.layout);
        self.batch.erased = self.store.erased_items(&self.layout).await?;

        // A ranking that cannot be settled does not open, and so is reported as stopped.
        let is_settled = self.engine.try_settle(&self.store, &self.layout).await?;
        self.ask_settler(if is_settled { Demand::None } else { Demand::Soon });
        Ok(())
    }

    fn fold(&mut self, record: Fields<'_>, place: Place) -> Result<Outcome, String> {
        let Some(change) = self.engine.rules.read(record)? else { return Ok(Outcome::Ignored) };
        Ok(self.batch.add(&change, Arrival { place, now: record.now, is_element: record.is_element() }))
    }

    fn is_full(&self) -> bool {
        self.batch.is_full()
    }

    fn clear(&mut self) {
        self.batch.clear();
    }

    async fn checkpoints(&mut self) -> StoreResult<Checkpoints> {
        self.store.checkpoints().await
    }

    async fn commit(&mut self, updates: &[CompareAndSet]) -> StoreResult<Commit> {
        let entries = queue::packet_of_entries(self.number, self.batch.entries());
        let net_changes = self.batch.net_changes.packet(&self.layout);
        let is_empty = entries.is_empty() && net_changes.is_empty();
        if is_empty && updates.is_empty() {
            return Ok(Commit::Done);
        }

        self.check_settler().await?;
        self.has_entries |= !entries.is_empty();

        let keyspace = &self.store.keyspace;
        let mut call = self.store.committing(&self.layout, updates);
        let inbox = Ledger::of_writers(self.layout.scoring()).inbox();
        call.key(keyspace.key(inbox)).key(keyspace.key(keys::JOURNAL));
        call.arg(entries).arg(net_changes).arg(MAX_WAITING_PACKETS);
        let commit = keyspace.commit(&APPEND, &call).await?;

        match commit {
            Commit::Done if !is_empty => {
                self.batch.clear();
                self.ask_settler(Demand::Soon);
            }
            Commit::Held => self.ask_settler(Demand::Now),
            Commit::Done | Commit::Conflict => {}
        }
        Ok(commit)
    }

    fn has_caught_up(&mut self) {
        if let Some(settler) = &self.settler {
            settler.hurry();
        }
    }

    async fn tick(&mut self) -> StoreResult<()> {
        self.check_settler().await
    }

    async fn finish(&mut self) -> StoreResult<()> {
        if self.settler.is_some() {
            self.engine.settle_all(&self.store, &self.layout).await?;
            self.settler = None;
        }
        Ok(())
    }

    async fn mark_gap(&mut self, until: Moment) -> StoreResult<()> {
        self.store.mark_gap(until).await
    }

    async fn conflicts(&mut self) -> StoreResult<Conflicts> {
        if let Some(dry_run) = &self.dry_run {
            return Ok(dry_run.conflicts());
        }
        if !self.has_entries {
            return Ok(Conflicts::default());
        }
        let ledger = LedgerView::open(Ledger::Ids, &self.store.keyspace).await?;
        Ok(ledger.conflicts.of_writer(self.number))
    }

    fn commit_dry_run(&mut self) -> StoreResult<()> {
        self.dry_run.get_or_insert_with(|| DryRun::new(&self.layout)).commit(&mut self.batch)
    }

    fn dry_run_report(&self) -> Option<DryRunReport> {
        let leaders = self.dry_run.as_ref().map(|dry_run| dry_run.leaders(self.engine.rules.label_source()));
        dry_run::report(&leaders.unwrap_or_default(), self.layout.scoring())
    }
}
