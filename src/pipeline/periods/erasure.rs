//! Keeps erased items out of a keyspace. The set `erased` is the keyspace's copy of the erasure topic.
//!
//! The layout counts the set's digests. So a writer that has missed an erasure commits nothing, and a purge that begins
//! afterwards is final.

use std::sync::{Arc, LazyLock};

use super::store::{RedisHold, retry_while_busy};
use super::store_erasures::{Adoption, StoreErasures};
use super::{Layout, PeriodStore};
use crate::pipeline::{Hold, keep_holding};
use crate::sources::kafka::ErasedItems;
use crate::stores::StoreResult;
use crate::stores::checkpoint::Commit;
use crate::stores::redis::Script;
use crate::util::{lock, unique_token};

static ADD: LazyLock<Script> = LazyLock::new(|| {
    let body = "local refused = refusal()
        if refused then return refused end
        call_chunked('SADD', key(), ARGV, args_read + 1, #ARGV)
        apply_updates()
        return 'done'";
    Script::new("allow-oom", body)
});

const ERASED: &str = "erased";
const DIGESTS_AT_ONCE: usize = 1000;
const WAIT_FOR_OTHER_PURGE: std::time::Duration = std::time::Duration::from_millis(100);

impl PeriodStore {
    /// At least the items that `layout` counts.
    pub async fn erased_items(&self, layout: &Layout) -> StoreResult<ErasedItems> {
        match &self.erasures {
            Some(erasures) if layout.erased > 0 => Ok(ErasedItems::new(erasures.live.members(ERASED).await?)),
            _ => Ok(ErasedItems::default()),
        }
    }

    /// `None` for a rebuild's store too, which keeps the layout that it began with.
    fn own_erasures(&self) -> Option<&StoreErasures> {
        self.erasures.as_ref().filter(|erasures| erasures.live.key(ERASED) == self.keyspace.key(ERASED))
    }

    pub(super) fn may_lack_erasures(&self, layout: &Layout) -> bool {
        let Some(erasures) = self.own_erasures() else { return false };
        let scope_version = erasures.scope.version();
        scope_version > 0 && *lock(&erasures.last_adoption) != Adoption::new(layout, scope_version)
    }

    /// Stores the erasures that this process knows of, unless the layout changes or commits are held meanwhile.
    pub(super) async fn adopt_erasures(&self, layout: &Layout) -> StoreResult<()> {
        let Some(erasures) = self.own_erasures() else { return Ok(()) };
        let scope_version = erasures.scope.version();
        let key = self.keyspace.key(ERASED);

        let mut layout = layout.clone();
        for digests in erasures.scope.digests().chunks(DIGESTS_AT_ONCE) {
            let are_stored: Vec<bool> =
                self.keyspace.redis.run(redis::cmd("SMISMEMBER").arg(&key).arg(digests)).await?;
            let lacking_count = are_stored.iter().filter(|is_stored| !**is_stored).count();
            if lacking_count == 0 {
                continue;
            }

            let next = layout.changed(|next| next.erased += lacking_count as u64);
            let mut call = layout.call(&self.calendar);
            call.compare_and_set(&self.keyspace.key("meta"), &[layout.update_to(&next)]);
            call.key(key.clone()).arg(digests);
            if self.keyspace.commit(&ADD, &call).await? != Commit::Done {
                return Ok(());
            }
            layout = next;
        }
        *lock(&erasures.last_adoption) = Adoption::new(&layout, scope_version);
        Ok(())
    }

    /// Returns once no key holds an erased item. One process purges at a time, and any other process waits.
    pub async fn purge_erased_items(&self) -> StoreResult<()> {
        let turn = Arc::new(RedisHold { keyspace: self.keyspace.nested("purge"), token: unique_token() });
        loop {
            let layout = self.open_under_any_definition().await?;
            if layout.purged == layout.erased {
                return Ok(());
            }
            if !turn.take().await? {
                tokio::time::sleep(WAIT_FOR_OTHER_PURGE).await;
                continue;
            }

            let store = self.with_stored_calendar(&layout);
            let purged = tokio::select! {
                purged = store.purge(&layout) => purged,
                never = keep_holding(turn.clone()) => match never {},
            };
            turn.release().await?;
            purged?;
        }
    }

    /// Stops short if the layout changes.
    async fn purge(&self, layout: &Layout) -> StoreResult<()> {
        let erased = self.erased_items(layout).await?;
        if !self.data.purge(self, layout, &erased).await? {
            return Ok(());
        }

        // Under a new revision, readers derive everything anew from the purged periods.
        let revised = layout.changed(|revised| revised.revision = unique_token());
        if self.replace_layout(layout, &revised).await? {
            self.data.remove_derived_keys(self).await?;
            self.replace_layout(&revised, &revised.changed(|purged| purged.purged = purged.erased)).await?;
        }
        Ok(())
    }

    /// Waits while commits are held. Returns `false` if `layout` is no longer the stored layout.
    async fn replace_layout(&self, layout: &Layout, next: &Layout) -> StoreResult<bool> {
        retry_while_busy(|| async {
            if self.set_meta(layout.call(&self.calendar), &[layout.update_to(next)]).await? {
                return Ok(Some(true));
            }
            let is_held = self.peek().await?.is_some_and(|stored| stored.text() == layout.text());
            Ok(if is_held { None } else { Some(false) })
        })
        .await
    }
}
